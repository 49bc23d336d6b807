# The simulator's ground truth. No flight node subscribes to it.
std_msgs/Header header  # stamp: the end of the window, on the ROS clock
int64 t_us              # the end of the window, on the sensor clock
uint64 sequence         # counts windows, lost ones too
int64 sent_ns           # the monotonic clock at publication, to measure latency

float64[3] position_ned_m
float64[4] q            # w, x, y, z; body FRD to world NED
float64 u_px_s          # the exact flow, averaged over the image
float64 v_px_s
