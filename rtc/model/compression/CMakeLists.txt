tau0_module(compression USES tau0_model tau0_algebra)
