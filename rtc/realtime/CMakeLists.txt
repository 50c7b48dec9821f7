file(GLOB sources CONFIGURE_DEPENDS loop/*.cpp rings/*.cpp stages/*.cpp transport/*.cpp)
tau0_module(realtime ${sources} USES tau0_model)
set_target_properties(tau0_realtime PROPERTIES POSITION_INDEPENDENT_CODE ON)  # For the C library.
