tau0_module(base USES Threads::Threads fmt::fmt PkgConfig::xxhash ${CMAKE_DL_LIBS})
# For the C library, which must not need xxHash.
set_target_properties(tau0_base PROPERTIES POSITION_INDEPENDENT_CODE ON)
set_source_files_properties(disk_cache.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
