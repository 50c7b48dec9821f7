tau0_module(doctor USES tau0_config tau0_cpu tau0_supervisor)
