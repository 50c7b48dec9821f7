tau0_module(offline USES tau0_controller)
