tau0_module(control USES tau0_config tau0_monitoring PkgConfig::httplib)
