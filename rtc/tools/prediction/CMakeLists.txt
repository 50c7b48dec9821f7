tau0_module(prediction USES tau0_tuning PkgConfig::kissfft)
