# Camera events from a simulator, in time order.
std_msgs/Header header  # stamp: the end of the window, on the ROS clock
int64 t_us              # the end of the window, on the sensor clock
uint64 sequence         # counts windows, lost ones too
int64 sent_ns           # the monotonic clock at publication, to measure latency

int64 since_us          # the start of the window
uint32[] offset_us      # from since_us
uint16[] x
uint16[] y
uint8[] polarity        # 1 is ON
