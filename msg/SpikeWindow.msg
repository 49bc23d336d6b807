# The encoder's spike counts in one window.
std_msgs/Header header  # stamp: the end of the window, on the ROS clock
int64 t_us              # the end of the window, on the sensor clock
uint64 sequence         # counts windows, lost ones too
int64 sent_ns           # the monotonic clock at publication, to measure latency

uint16 channels
uint16 side
uint16[] counts         # channel, row, column
