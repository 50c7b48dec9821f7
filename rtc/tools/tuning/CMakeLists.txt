tau0_module(tuning USES tau0_analysis)
