# All but main and the GPU runtime, so that the tests can build the same program on a host-run GPU.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
tau0_module(cli ${sources}
            USES tau0_analysis tau0_aot tau0_bench tau0_calibration tau0_controller tau0_doctor tau0_geometry
            tau0_offline tau0_optical_gain tau0_prediction tau0_reconstruction tau0_simulation tau0_tuning CLI11::CLI11)
set_source_files_properties(arguments.cpp PROPERTIES COMPILE_DEFINITIONS TAU0_VERSION="${PROJECT_VERSION}")

add_executable(tau0 main.cpp)
target_link_libraries(tau0 PRIVATE tau0_cli tau0_cuda_device)
add_dependencies(tau0 tau0_c tau0_decode)  # So that whatever builds the program can be run and installed.
install(TARGETS tau0)
