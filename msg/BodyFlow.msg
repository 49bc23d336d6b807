# One sensor's flow in the vehicle's frame. Positive along the named axis; includes rotation.
std_msgs/Header header  # stamp: the time of reception, on the ROS clock
int64 t_us              # the end of the span, on the sensor's clock
uint64 sequence         # counts messages
int64 sent_ns           # the monotonic clock at publication

int64 span_us
float64 forward_rad_s
float64 right_rad_s
float64 quality         # 0 to 1
float64 distance_m      # to the floor; NaN where the sensor measures none
