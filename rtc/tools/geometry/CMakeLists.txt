tau0_module(geometry USES tau0_arrays PkgConfig::kissfft)
