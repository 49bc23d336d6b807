# The controller's inputs since its last step, and its outputs. A replay runs on these.
std_msgs/Header header  # stamp: the end of the window, on the ROS clock
int64 t_us              # the end of the window, on the sensor clock
uint64 sequence         # counts windows, lost ones too
int64 sent_ns           # the monotonic clock at publication, to measure latency

uint64 step             # counts from 0, to detect lost messages
string calls            # JSON; see docs/logs.md

string state
bool heartbeat
string mode_request     # empty when there is none
float64[4] q            # the attitude setpoint, w, x, y, z; all zero outside a flight
float64 throttle
