# The channels that speck_flow does not move only keep their room.
uint32 MESSAGE_VERSION = 0
uint64 timestamp
uint64 timestamp_sample
bool valid
uint8 data_source
float32 roll
float32 pitch
float32 yaw
float32 throttle
uint8[32] unused
