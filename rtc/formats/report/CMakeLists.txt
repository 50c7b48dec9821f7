tau0_module(report USES tau0_config tau0_monitoring)
