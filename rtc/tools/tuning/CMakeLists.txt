tau0_module(tuning USES tau0_analysis tau0_reconstruction PkgConfig::kissfft)
