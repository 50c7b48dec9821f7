tau0_module(control USES tau0_config tau0_monitoring httplib::httplib)
