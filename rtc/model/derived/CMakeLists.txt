tau0_module(derived USES tau0_model tau0_algebra)
