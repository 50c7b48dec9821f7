tau0_module(reconstruction USES tau0_algebra tau0_config)
