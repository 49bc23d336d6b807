# The flags that speck_flow does not read only keep their room.
uint64 timestamp
uint8[15] unread_before
bool cs_opt_flow
uint8[74] unread_after
