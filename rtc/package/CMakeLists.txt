# What is installed beside the program and the C library, and the Debian package of it all.
set(data ${CMAKE_INSTALL_DATADIR})
install(FILES ${PROJECT_BINARY_DIR}/config.schema.json tau0.service DESTINATION ${data}/tau0)
install(DIRECTORY ../python DESTINATION ${data}/tau0 PATTERN __pycache__ EXCLUDE)
install(FILES completion.bash DESTINATION ${data}/bash-completion/completions RENAME tau0)
# zsh looks in site-functions under /usr/local, but Debian's only in vendor-completions under /usr.
install(FILES completion.zsh DESTINATION ${data}/zsh/site-functions RENAME _tau0)
install(FILES completion.zsh DESTINATION ${data}/zsh/vendor-completions RENAME _tau0)

# As they lie in the checkout, so that the links between them hold.
install(FILES ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/LICENSE TYPE DOC)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs TYPE DOC PATTERN __pycache__ EXCLUDE)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE TYPE DOC RENAME copyright)

set(CPACK_GENERATOR DEB)
set(CPACK_SOURCE_GENERATOR "")
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The tau0 authors")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "real-time controller for adaptive optics")
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION "tau0 turns wavefront-sensor frames into commands for deformable mirrors, and
reports its latency and jitter. This package has the program, its simulator,
the C library for cameras and mirrors, and the manual.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)  # It also has ldconfig run.
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# dpkg-shlibdeps cannot see what is loaded later. NVIDIA's driver and cuBLAS are too, but tau0 runs without them.
set(CPACK_DEBIAN_PACKAGE_DEPENDS libopenblas0)
if(verbs_FOUND)
  set(CPACK_DEBIAN_PACKAGE_RECOMMENDS ibverbs-providers)
endif()
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "bash-completion, libscalapack-openmpi-dev")  # The latter for tomography on ranks.
include(CPack)
