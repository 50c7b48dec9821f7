tau0_module(shm command_channel.cpp frame_channel.cpp segment.cpp USES tau0_realtime fmt::fmt rt)
set_target_properties(tau0_shm PROPERTIES POSITION_INDEPENDENT_CODE ON)  # For the C library.
