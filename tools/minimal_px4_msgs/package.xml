<?xml version="1.0"?>
<package format="3">
  <name>px4_msgs</name>
  <version>1.17.0</version>
  <description>A subset of px4_msgs, for speck_flow's simulator only</description>
  <maintainer email="maintainers@example.com">speck_flow maintainers</maintainer>
  <license>Apache-2.0</license>
  <buildtool_depend>ament_cmake</buildtool_depend>
  <buildtool_depend>rosidl_default_generators</buildtool_depend>
  <member_of_group>rosidl_interface_packages</member_of_group>
  <export><build_type>ament_cmake</build_type></export>
</package>
