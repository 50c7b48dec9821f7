tau0_module(aot USES tau0_recording)
