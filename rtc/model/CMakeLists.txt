file(GLOB sources CONFIGURE_DEPENDS *.cpp packed/*.cpp table/*.cpp)
tau0_module(model ${sources} USES tau0_base)
set_target_properties(tau0_model PROPERTIES POSITION_INDEPENDENT_CODE ON)  # For the C library.
