# They are linted and compiled with "all", so that they keep up, and linked only where scripts/fuzz provides libFuzzer.
add_custom_target(fuzzers)
function(tau0_fuzzer parser)
  if(TAU0_SANITIZE MATCHES fuzzer)
    tau0_test_program(fuzz_${parser} ${parser}.cpp ${ARGN} -fsanitize=fuzzer)
  else()
    add_library(fuzz_${parser} OBJECT ${parser}.cpp)
  endif()
  add_dependencies(fuzzers fuzz_${parser})
endfunction()

foreach(parser capture gvcp gvsp handshake udp)
  tau0_fuzzer(${parser} USES tau0_capture_layers tau0_gige_wire tau0_rdma_ring tau0_udp)
endforeach()
foreach(parser fits npy text)
  tau0_fuzzer(${parser} USES tau0_arrays)
endforeach()
# The one file, since the rest of its module would double the time to build.
tau0_fuzzer(json ${PROJECT_SOURCE_DIR}/rtc/formats/config/json_node.cpp USES tau0_arrays nlohmann_json::nlohmann_json)
