tau0_module(optical_gain USES tau0_analysis)
