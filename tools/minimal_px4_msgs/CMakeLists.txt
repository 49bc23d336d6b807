# The messages of PX4 1.17 that speck_flow uses, for simulation where px4_msgs is not installed.
cmake_minimum_required(VERSION 3.16)
project(px4_msgs)

find_package(ament_cmake REQUIRED)
find_package(rosidl_default_generators REQUIRED)
file(GLOB messages RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" CONFIGURE_DEPENDS msg/*.msg)
rosidl_generate_interfaces(${PROJECT_NAME} ${messages})
ament_package()
