tau0_module(fourier USES Eigen3::Eigen)
# GCC otherwise tests each complex product for NaN, and packs single values into vectors, which takes 1.6 times as long.
target_compile_options(tau0_fourier PRIVATE "$<$<CXX_COMPILER_ID:GNU>:-fcx-limited-range;-fno-tree-vectorize>")
