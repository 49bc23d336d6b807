# Optical flow on side x side cells that tile the 128x128 image.
std_msgs/Header header  # stamp: the end of the window, on the ROS clock
int64 t_us              # the end of the window, on the sensor clock
uint64 sequence         # counts windows, lost ones too
int64 sent_ns           # the monotonic clock at publication, to measure latency

uint16 side
float32[] flow_px_s     # u (right) then v (down); row, column
float32[] confidence    # 0 to 1; row, column

# The integrals of u, v and half the divergence, minus the displacement that the drift estimator
# measures against its map of the floor.
float64 drift_u_px
float64 drift_v_px
float64 drift_zoom
