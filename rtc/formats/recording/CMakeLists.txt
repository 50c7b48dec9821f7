tau0_module(recording USES tau0_config tau0_monitoring PkgConfig::xxhash)
