tau0_module(base USES Threads::Threads fmt::fmt ${CMAKE_DL_LIBS})
set_target_properties(tau0_base PROPERTIES POSITION_INDEPENDENT_CODE ON)  # For the C library.
