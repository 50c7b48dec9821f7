tau0_module(algebra USES tau0_base)
