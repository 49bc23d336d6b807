# Field names of the PX4 messages that the controller uses, by release of px4_msgs. A number in
# brackets is an array's length.
VehicleAttitudeSetpoint:
  - releases: ["1.14", "1.15"]
    version: 0
    fields: timestamp roll_body pitch_body yaw_body yaw_sp_move_rate q_d[4] thrust_body[3] reset_integral fw_control_yaw_wheel
  - releases: ["1.16"]
    version: 0
    fields: timestamp yaw_sp_move_rate q_d[4] thrust_body[3] reset_integral fw_control_yaw_wheel
  - releases: ["1.17", "1.18"]
    version: 1
    fields: timestamp yaw_sp_move_rate q_d[4] thrust_body[3]
OffboardControlMode:
  - releases: ["1.14"]
    version: 0
    fields: timestamp position velocity acceleration attitude body_rate actuator
  - releases: ["1.15", "1.16", "1.17", "1.18"]
    version: 0
    fields: timestamp position velocity acceleration attitude body_rate thrust_and_torque direct_actuator
VehicleCommand:
  - releases: ["1.14"]
    version: 0
    fields: timestamp param1 param2 param3 param4 param5 param6 param7 command target_system target_component source_system source_component confirmation from_external
  - releases: ["1.15"]
    version: 0
    fields: timestamp param1 param2 param3 param4 param5 param6 param7 command target_system target_component source_system source_component confirmation from_external
  - releases: ["1.16", "1.17", "1.18"]
    version: 0
    fields: timestamp param1 param2 param3 param4 param5 param6 param7 command target_system target_component source_system source_component confirmation from_external
VehicleStatus:
  - releases: ["1.14"]
    version: 0
    fields: timestamp armed_time takeoff_time arming_state latest_arming_reason latest_disarming_reason nav_state_timestamp nav_state_user_intention nav_state failure_detector_status hil_state vehicle_type failsafe failsafe_and_user_took_over gcs_connection_lost gcs_connection_lost_counter high_latency_data_link_lost is_vtol is_vtol_tailsitter in_transition_mode in_transition_to_fw system_type system_id component_id safety_button_available safety_off power_input_valid usb_connected open_drone_id_system_present open_drone_id_system_healthy parachute_system_present parachute_system_healthy avoidance_system_required avoidance_system_valid rc_calibration_in_progress calibration_enabled pre_flight_checks_pass
  - releases: ["1.15"]
    version: 0
    fields: timestamp armed_time takeoff_time arming_state latest_arming_reason latest_disarming_reason nav_state_timestamp nav_state_user_intention nav_state executor_in_charge valid_nav_states_mask can_set_nav_states_mask failure_detector_status hil_state vehicle_type failsafe failsafe_and_user_took_over failsafe_defer_state gcs_connection_lost gcs_connection_lost_counter high_latency_data_link_lost is_vtol is_vtol_tailsitter in_transition_mode in_transition_to_fw system_type system_id component_id safety_button_available safety_off power_input_valid usb_connected open_drone_id_system_present open_drone_id_system_healthy parachute_system_present parachute_system_healthy avoidance_system_required avoidance_system_valid rc_calibration_in_progress calibration_enabled pre_flight_checks_pass
  - releases: ["1.16", "1.17"]
    version: 1
    fields: timestamp armed_time takeoff_time arming_state latest_arming_reason latest_disarming_reason nav_state_timestamp nav_state_user_intention nav_state executor_in_charge valid_nav_states_mask can_set_nav_states_mask failure_detector_status hil_state vehicle_type failsafe failsafe_and_user_took_over failsafe_defer_state gcs_connection_lost gcs_connection_lost_counter high_latency_data_link_lost is_vtol is_vtol_tailsitter in_transition_mode in_transition_to_fw system_type system_id component_id safety_button_available safety_off power_input_valid usb_connected open_drone_id_system_present open_drone_id_system_healthy parachute_system_present parachute_system_healthy rc_calibration_in_progress calibration_enabled pre_flight_checks_pass
  - releases: ["1.18"]
    version: 4
    fields: timestamp armed_time takeoff_time arming_state latest_arming_reason latest_disarming_reason nav_state_timestamp nav_state_user_intention nav_state executor_in_charge nav_state_display accepts_offboard_setpoints valid_nav_states_mask can_set_nav_states_mask hil_state vehicle_type failsafe failsafe_and_user_took_over failsafe_defer_state gcs_connection_lost gcs_connection_lost_counter high_latency_data_link_lost is_vtol is_vtol_tailsitter in_transition_mode in_transition_to_fw system_type system_id component_id safety_button_available safety_off power_input_valid usb_connected open_drone_id_system_present open_drone_id_system_healthy parachute_system_present parachute_system_healthy traffic_avoidance_system_present rc_calibration_in_progress calibration_enabled pre_flight_checks_pass
VehicleControlMode:
  - releases: ["1.14"]
    version: 0
    fields: timestamp flag_armed flag_multicopter_position_control_enabled flag_control_manual_enabled flag_control_auto_enabled flag_control_offboard_enabled flag_control_rates_enabled flag_control_attitude_enabled flag_control_acceleration_enabled flag_control_velocity_enabled flag_control_position_enabled flag_control_altitude_enabled flag_control_climb_rate_enabled flag_control_termination_enabled
  - releases: ["1.15"]
    version: 0
    fields: timestamp flag_armed flag_multicopter_position_control_enabled flag_control_manual_enabled flag_control_auto_enabled flag_control_offboard_enabled flag_control_position_enabled flag_control_velocity_enabled flag_control_altitude_enabled flag_control_climb_rate_enabled flag_control_acceleration_enabled flag_control_attitude_enabled flag_control_rates_enabled flag_control_allocation_enabled flag_control_termination_enabled source_id
  - releases: ["1.16", "1.17"]
    version: 0
    fields: timestamp flag_armed flag_multicopter_position_control_enabled flag_control_manual_enabled flag_control_auto_enabled flag_control_offboard_enabled flag_control_position_enabled flag_control_velocity_enabled flag_control_altitude_enabled flag_control_climb_rate_enabled flag_control_acceleration_enabled flag_control_attitude_enabled flag_control_rates_enabled flag_control_allocation_enabled flag_control_termination_enabled source_id
  - releases: ["1.18"]
    version: 0
    fields: timestamp flag_armed flag_multicopter_position_control_enabled flag_control_manual_enabled flag_control_auto_enabled flag_control_offboard_enabled flag_control_position_enabled flag_control_velocity_enabled flag_control_altitude_enabled flag_control_climb_rate_enabled flag_control_attitude_enabled flag_control_rates_enabled flag_control_allocation_enabled
VehicleAttitude:
  - releases: ["1.14", "1.15"]
    version: 0
    fields: timestamp timestamp_sample q[4] delta_q_reset[4] quat_reset_counter
  - releases: ["1.16", "1.17", "1.18"]
    version: 0
    fields: timestamp timestamp_sample q[4] delta_q_reset[4] quat_reset_counter
SensorCombined:
  - releases: ["1.14", "1.15", "1.16", "1.17", "1.18"]
    version: 0
    fields: timestamp gyro_rad[3] gyro_integral_dt accelerometer_timestamp_relative accelerometer_m_s2[3] accelerometer_integral_dt accelerometer_clipping gyro_clipping accel_calibration_count gyro_calibration_count
VehicleLocalPosition:
  - releases: ["1.14"]
    version: 0
    fields: timestamp timestamp_sample xy_valid z_valid v_xy_valid v_z_valid x y z delta_xy[2] xy_reset_counter delta_z z_reset_counter vx vy vz z_deriv delta_vxy[2] vxy_reset_counter delta_vz vz_reset_counter ax ay az heading delta_heading heading_reset_counter heading_good_for_control xy_global z_global ref_timestamp ref_lat ref_lon ref_alt dist_bottom dist_bottom_valid dist_bottom_sensor_bitfield eph epv evh evv dead_reckoning vxy_max vz_max hagl_min hagl_max
  - releases: ["1.15"]
    version: 0
    fields: timestamp timestamp_sample xy_valid z_valid v_xy_valid v_z_valid x y z delta_xy[2] xy_reset_counter delta_z z_reset_counter vx vy vz z_deriv delta_vxy[2] vxy_reset_counter delta_vz vz_reset_counter ax ay az heading heading_var unaided_heading delta_heading heading_reset_counter heading_good_for_control tilt_var xy_global z_global ref_timestamp ref_lat ref_lon ref_alt dist_bottom dist_bottom_valid dist_bottom_sensor_bitfield eph epv evh evv dead_reckoning vxy_max vz_max hagl_min hagl_max
  - releases: ["1.16"]
    version: 0
    fields: timestamp timestamp_sample xy_valid z_valid v_xy_valid v_z_valid x y z delta_xy[2] xy_reset_counter delta_z z_reset_counter vx vy vz z_deriv delta_vxy[2] vxy_reset_counter delta_vz vz_reset_counter ax ay az heading heading_var unaided_heading delta_heading heading_reset_counter heading_good_for_control tilt_var xy_global z_global ref_timestamp ref_lat ref_lon ref_alt dist_bottom_valid dist_bottom dist_bottom_var delta_dist_bottom dist_bottom_reset_counter dist_bottom_sensor_bitfield eph epv evh evv dead_reckoning vxy_max vz_max hagl_min hagl_max_z hagl_max_xy
  - releases: ["1.17", "1.18"]
    version: 1
    fields: timestamp timestamp_sample xy_valid z_valid v_xy_valid v_z_valid x y z delta_xy[2] xy_reset_counter delta_z z_reset_counter vx vy vz z_deriv delta_vxy[2] vxy_reset_counter delta_vz vz_reset_counter ax ay az heading heading_var unaided_heading delta_heading heading_reset_counter heading_good_for_control tilt_var xy_global z_global ref_timestamp ref_lat ref_lon ref_alt dist_bottom_valid dist_bottom dist_bottom_var delta_dist_bottom dist_bottom_reset_counter dist_bottom_sensor_bitfield eph epv evh evv dead_reckoning vxy_max vz_max hagl_min hagl_max_z hagl_max_xy
DistanceSensor:
  - releases: ["1.14", "1.15"]
    version: 0
    fields: timestamp device_id min_distance max_distance current_distance variance signal_quality type h_fov v_fov q[4] orientation
  - releases: ["1.16", "1.17", "1.18"]
    version: 0
    fields: timestamp device_id min_distance max_distance current_distance variance signal_quality type h_fov v_fov q[4] orientation mode
HoverThrustEstimate:
  - releases: ["1.14", "1.15", "1.16", "1.17", "1.18"]
    version: 0
    fields: timestamp timestamp_sample hover_thrust hover_thrust_var accel_innov accel_innov_var accel_innov_test_ratio accel_noise_var valid
