tau0_module(prediction USES tau0_tuning tau0_fourier)
