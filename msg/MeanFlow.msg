# The global image motion, including the camera's rotation.
std_msgs/Header header  # stamp: the end of the window, on the ROS clock
int64 t_us              # the end of the window, on the sensor clock
uint64 sequence         # counts windows, lost ones too
int64 sent_ns           # the monotonic clock at publication, to measure latency

float64 u_px_s          # rightward, at the image's centre
float64 v_px_s          # downward
float64 divergence_per_s
float64 roll_rad_s      # clockwise in the image
float64 confidence      # 0 to 1

# The integrals of u, v and half the divergence, minus the displacement that the drift estimator
# measures against its map of the floor.
float64 drift_u_px
float64 drift_v_px
float64 drift_zoom
