# Every flight starts from these parameters; `params_file:=` or `--params` overrides them.
# docs/parameters.md lists them all, with their ranges.

/**/speck_reader:
  ros__parameters:
    noise_filter: "off"

/**/mean_flow:
  ros__parameters:
    weighting: confidence  # or plain, the paper's mean

/**/controller:
  ros__parameters:
    # A real flight does not start until you have measured these four. The simulator fills in
    # its own.
    # hover_thrust: 0.45
    # camera_yaw_deg: 0.0
    # camera_mirrored: false
    # focal_px: 100.0

    duration_s: 20.0
    speed_m_s: 0.5
    geofence_m: 12.0
    ceiling_m: 4.0
    max_tilt_deg: 15.0
    law: velocity  # or plain, the paper's
