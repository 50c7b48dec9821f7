add_library(tau0_c SHARED tau0.cpp)
target_link_libraries(tau0_c PRIVATE tau0_shm)
target_link_options(tau0_c PRIVATE -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(tau0_c PROPERTIES OUTPUT_NAME tau0 SOVERSION 0 PUBLIC_HEADER "tau0.h;${PROJECT_SOURCE_DIR}/rtc/model/tau0_plugin.h")

# The file finds its prefix from where it lies, so that `cmake --install --prefix` needs no new build.
file(RELATIVE_PATH headers_from_libraries ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(tau0.pc.in tau0.pc @ONLY)
install(TARGETS tau0_c)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/tau0.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
