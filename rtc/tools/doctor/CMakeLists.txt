tau0_module(doctor USES tau0_bench tau0_controller)
