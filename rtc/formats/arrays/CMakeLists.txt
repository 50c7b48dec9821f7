find_package(ZLIB REQUIRED)
tau0_module(arrays USES Iconv::Iconv tau0_model PkgConfig::cfitsio PkgConfig::png ZLIB::ZLIB)
