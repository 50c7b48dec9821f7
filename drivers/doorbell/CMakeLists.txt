tau0_module(doorbell doorbell.cpp window.cpp USES tau0_realtime fmt::fmt)
