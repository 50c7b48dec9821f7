find_package(ZLIB REQUIRED)
tau0_module(arrays USES Iconv::Iconv tau0_model PkgConfig::cfitsio PkgConfig::png ZLIB::ZLIB)
target_link_libraries(tau0_arrays PRIVATE Eigen3::Eigen)
