tau0_module(cpu cpu_processor.cpp cpu_engine.cpp fold_banks.cpp law.cpp law_state.cpp modal_frame.cpp
            plugin_instance.cpp routines.cpp routines_portable.cpp strip_bank.cpp table_banks.cpp
            USES tau0_realtime tau0_compression)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_sources(tau0_cpu PRIVATE routines_avx2.cpp routines_avx512.cpp)
  set_source_files_properties(routines_avx2.cpp PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma;-mf16c")
  set_source_files_properties(routines_avx512.cpp PROPERTIES COMPILE_OPTIONS "-mavx512f;-mavx512vl;-mavx512bw;-mfma;-mf16c")
endif()
