add_library(tau0_c SHARED tau0.cpp)
target_link_libraries(tau0_c PRIVATE tau0_shm)
target_link_options(tau0_c PRIVATE -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(tau0_c PROPERTIES OUTPUT_NAME tau0 SOVERSION 0 PUBLIC_HEADER "tau0.h;${PROJECT_SOURCE_DIR}/rtc/model/tau0_plugin.h")

# The file finds its prefix from where it lies, so that `cmake --install --prefix` needs no new build.
file(RELATIVE_PATH headers_from_libraries ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(tau0.pc.in tau0.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/tau0.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

# For find_package(tau0): tau0::tau0 is the C library, and tau0::plugin the headers alone.
add_library(tau0_plugin_header INTERFACE)
set_target_properties(tau0_c PROPERTIES EXPORT_NAME tau0)
set_target_properties(tau0_plugin_header PROPERTIES EXPORT_NAME plugin)
install(TARGETS tau0_c tau0_plugin_header EXPORT tau0 INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT tau0 NAMESPACE tau0:: FILE tau0Config.cmake DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/tau0)
include(CMakePackageConfigHelpers)
write_basic_package_version_file(tau0ConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/tau0ConfigVersion.cmake DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/tau0)
