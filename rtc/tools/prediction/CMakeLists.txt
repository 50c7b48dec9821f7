tau0_module(prediction USES tau0_algebra PkgConfig::kissfft)
