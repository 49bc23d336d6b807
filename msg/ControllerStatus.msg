# One step of the controller. The stamp is the step's time; the window is the last one received.
std_msgs/Header header  # stamp: the end of the window, on the ROS clock
int64 t_us              # the end of the window, on the sensor clock
uint64 sequence         # counts windows, lost ones too
int64 sent_ns           # the monotonic clock at publication, to measure latency

string state            # not_ready, ready, flying, handing_back or handed_back
string reason           # why it is not ready, or why the last flight ended
string fault            # empty when healthy

# The control law's setpoint, also in shadow mode. NaN outside a flight.
float64 roll_rad
float64 pitch_rad
float64 throttle
float64 hover_thrust

# Estimates. Forward and right refer to the heading at takeover; NaN outside a flight.
float64 forward_m
float64 right_m
float64 forward_m_s
float64 right_m_s
float64 height_m
string height_source    # range, dist_bottom, z, divergence or none
