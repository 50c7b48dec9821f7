tau0_module(bench USES tau0_algebra tau0_controller tau0_reference tau0_sim)
