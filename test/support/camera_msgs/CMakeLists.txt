# The layouts of event_camera_msgs/EventPacket and dvs_msgs/EventArray, for the tests' camera.
cmake_minimum_required(VERSION 3.16)
project(camera_msgs)

find_package(ament_cmake REQUIRED)
find_package(rosidl_default_generators REQUIRED)
find_package(std_msgs REQUIRED)
rosidl_generate_interfaces(${PROJECT_NAME} msg/Event.msg msg/EventArray.msg msg/EventPacket.msg
  DEPENDENCIES std_msgs)
ament_package()
