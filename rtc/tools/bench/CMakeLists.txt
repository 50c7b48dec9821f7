tau0_module(bench USES tau0_algebra tau0_cpu tau0_cuda tau0_ranks tau0_reference tau0_supervisor)
