# The soak with random accidents. It links nothing of tau0, so that its checks are independent.
if(TAU0_SANITIZE)
  return()  # A sanitizer's controller cannot keep its rate.
endif()

tau0_test_program(accident_soak accidents/main.cpp
                  USES nlohmann_json::nlohmann_json fmt::fmt httplib::httplib PkgConfig::cfitsio Threads::Threads)
target_compile_options(accident_soak PRIVATE -O1)  # Its time goes to system calls, and the compiler's to the JSON library.
set(soak ${PROJECT_SOURCE_DIR}/tests/in-namespace $<TARGET_FILE:accident_soak> $<TARGET_FILE:tau0>)
tau0_test(accidents.catches accidents ${soak} 300000 1 --sabotage)
tau0_test(accidents.soak accidents ${soak} 10000000 1)
set_tests_properties(accidents.catches accidents.soak PROPERTIES RUN_SERIAL ON)
