# One step of a replay and of the original. NaN outside a flight. No vehicle subscribes to it.
std_msgs/Header header  # stamp: when it was replayed
float64 t_s             # since the first step

float64 roll_deg
float64 pitch_deg
float64 throttle
float64 original_roll_deg
float64 original_pitch_deg
float64 original_throttle
