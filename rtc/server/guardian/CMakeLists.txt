tau0_module(guardian USES tau0_config tau0_monitoring tau0_shm PkgConfig::xxhash)
