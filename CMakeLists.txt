cmake_minimum_required(VERSION 3.16)
project(speck_flow)

option(INSTALL_LIBRARY "Off where the Python library runs from the checkout" ON)

find_package(ament_cmake REQUIRED)
find_package(rosidl_default_generators REQUIRED)
find_package(std_msgs REQUIRED)

file(GLOB messages RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" CONFIGURE_DEPENDS msg/*.msg)
rosidl_generate_interfaces(${PROJECT_NAME} ${messages} DEPENDENCIES std_msgs)

# ament_python_install_package would clash with the package that holds the generated messages.
if(INSTALL_LIBRARY)
  install(DIRECTORY speck_flow DESTINATION "${PYTHON_INSTALL_DIR}" PATTERN __pycache__ EXCLUDE)
endif()

function(install_program name module destination)
  configure_file(resource/program.in "configured/${name}" @ONLY)
  # --symlink-install links to the file without setting its mode, so it must be executable already.
  file(COPY "${CMAKE_CURRENT_BINARY_DIR}/configured/${name}" DESTINATION programs
    FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE
    WORLD_READ WORLD_EXECUTE)
  install(PROGRAMS "${CMAKE_CURRENT_BINARY_DIR}/programs/${name}" DESTINATION "${destination}")
endfunction()

foreach(node speck_reader flow_estimator mean_flow controller simulator
    flow_sensor sitl_camera sitl_pilot flow_comparer replayer)
  install_program(${node} speck_flow.ros.nodes.${node} lib/${PROJECT_NAME})
endforeach()
install_program(speck-flow speck_flow.cli.main bin)

install(DIRECTORY launch config DESTINATION share/${PROJECT_NAME} PATTERN __pycache__ EXCLUDE)

ament_export_dependencies(rosidl_default_runtime)
ament_package()
