tau0_module(geometry USES tau0_arrays tau0_fourier)
