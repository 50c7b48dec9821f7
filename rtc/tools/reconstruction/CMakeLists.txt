tau0_module(reconstruction USES tau0_algebra tau0_config tau0_report)
target_compile_options(tau0_reconstruction PRIVATE -fno-math-errno)  # So that loops with a square root are vectorised.
