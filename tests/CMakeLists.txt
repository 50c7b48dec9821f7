find_package(doctest REQUIRED)

tau0_module(host_gpu host_gpu/host_queue.cpp host_gpu/host_runtime.cpp USES tau0_realtime)
tau0_module(systems support/systems.cpp USES tau0_realtime)
tau0_module(testing support/addresses.cpp support/packets.cpp support/rig.cpp support/scratch.cpp support/testing.cpp
            USES tau0_datagram tau0_arrays tau0_reference tau0_systems doctest::doctest)
set_source_files_properties(support/testing.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)  # It implements doctest.
set_source_files_properties(support/addresses.cpp PROPERTIES COMPILE_DEFINITIONS
                            "TAU0_HAS_ARAVIS=$<BOOL:${aravis_FOUND}>;TAU0_HAS_VERBS=$<BOOL:${verbs_FOUND}>")

function(tau0_test_program name)
  cmake_parse_arguments(program "" "" USES ${ARGN})
  add_executable(${name} ${program_UNPARSED_ARGUMENTS})
  target_link_libraries(${name} PRIVATE ${program_USES})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endfunction()

# ThreadSanitizer cannot start under the address randomisation of recent kernels.
if(TAU0_SANITIZE)
  set(launcher setarch -R)
endif()
# By its name, a test runs in a network namespace of its own, or is one of those that scripts/test-rdma runs.
function(tau0_test name program)
  if(name MATCHES "multicast|gige|aravis")
    list(PREPEND launcher ${CMAKE_CURRENT_SOURCE_DIR}/in-namespace)
  endif()
  add_test(NAME ${name} COMMAND ${launcher} $<TARGET_FILE:${program}> ${ARGN})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 1500)
  if(name MATCHES "rdma|verbs|pci" AND NOT name MATCHES "real")
    set_tests_properties(${name} PROPERTIES LABELS device)
  endif()
endfunction()

tau0_test_program(contract_tests contract/arithmetic_test.cpp contract/arrival_test.cpp contract/centroider_test.cpp
                  contract/engine_under_test.cpp contract/law_test.cpp contract/operation_test.cpp contract/safety_test.cpp
                  contract/sharing_test.cpp USES tau0_testing tau0_cpu tau0_cuda tau0_cuda_device tau0_host_gpu)
foreach(engine reference cpu-portable cpu-avx2 cpu-avx512 cpu-threads host-gpu host-gpu-narrow host-gpu-launch
        host-gpu-graph gpu gpu-launch gpu-graph)
  # These start host threads for each launch, which under a sanitizer takes ten minutes. So there they run a case
  # for each of their kernels and hand-offs.
  set(cases "*")
  if(TAU0_SANITIZE AND engine MATCHES "^host-gpu-(launch|graph)")
    set(cases "*by hand*,*fetch*,f16 cancels*,*offload*,*has piston*,*staged set*,*not finite*,*parked*,*loop stops*")
  endif()
  tau0_test(contract.${engine} contract_tests --engine=${engine} "--test-case=${cases}")
endforeach()
if(TAU0_SANITIZE MATCHES thread)
  foreach(defect unordered-barrier relaxed-device-acquire relaxed-system-acquire)
    tau0_test(catches.${defect} contract_tests --engine=host-gpu-${defect} "--test-case=a frame worked out by hand")
    set_tests_properties(catches.${defect} PROPERTIES PASS_REGULAR_EXPRESSION "ThreadSanitizer: data race"
                                                      ENVIRONMENT TSAN_OPTIONS=halt_on_error=1)
  endforeach()
endif()

tau0_test_program(transport_tests transport/contract_test.cpp transport/link_under_test.cpp
                  USES tau0_testing tau0_cli tau0_cuda_device tau0_host_gpu)
foreach(transport shm udp multicast gige doorbell doorbell-gpu doorbell-gpu-notified doorbell-gpu-real rdma rdma-gpu
        rdma-gpu-flush rdma-gpu-real)
  tau0_test(transport.${transport} transport_tests --test-suite=contract --transport=${transport})
endforeach()
foreach(library aravis verbs)
  if(${library}_FOUND)
    target_sources(transport_tests PRIVATE transport/${library}_test.cpp)
    tau0_test(transport.${library} transport_tests --test-suite=${library})
  else()
    add_test(NAME transport.${library} COMMAND sh -c "echo 'skipped: this build has no ${library}'; exit 77")
    set_tests_properties(transport.${library} PROPERTIES SKIP_RETURN_CODE 77)
  endif()
endforeach()

# Each file is a suite of that name.
file(GLOB unit_sources CONFIGURE_DEPENDS unit/*_test.cpp)
list(TRANSFORM unit_sources REPLACE ".*/(.+)_test\\.cpp" "\\1" OUTPUT_VARIABLE unit_suites)
tau0_test_program(unit_tests ${unit_sources} USES tau0_testing tau0_cli tau0_c tau0_host_gpu)
foreach(suite ${unit_suites})
  # The statistics of thousands of screens would take a sanitizer many minutes, and a few screens run the same code.
  set(exclusion "")
  if(TAU0_SANITIZE AND suite STREQUAL optics)
    set(exclusion "--test-case-exclude=*structure function*,*its cone*")
  endif()
  tau0_test(unit.${suite} unit_tests --test-suite=${suite} ${exclusion})
endforeach()
tau0_test(unit.pci unit_tests --test-suite=pci)

tau0_test_program(tau0_on_host_gpu host_gpu/main.cpp USES tau0_cli tau0_host_gpu)
tau0_test_program(program_tests program/bench_test.cpp program/cases_test.cpp program/cli_test.cpp program/loop_test.cpp
                  program/network_test.cpp program/program.cpp
                  USES tau0_testing tau0_cli tau0_cuda_device tau0_host_gpu)
set(TAU0_CASES ${PROJECT_SOURCE_DIR}/../shared/cases CACHE PATH "The cases with real telescope frames, if there are any")
set(program_suites bench cases cases-gige cli gige loop network rdma)
if(NOT TAU0_SANITIZE)
  list(APPEND program_suites memory)  # A sanitizer's own would be counted.
endif()
if(TAU0_SANITIZE MATCHES thread)
  list(REMOVE_ITEM program_suites bench cases)  # The contract suite runs the same engines' threads.
endif()
foreach(suite ${program_suites})
  tau0_test(program.${suite} program_tests --test-suite=${suite} --cases=${TAU0_CASES} --tau0=$<TARGET_FILE:tau0>
            --tau0-on-host-gpu=$<TARGET_FILE:tau0_on_host_gpu>)
endforeach()

# Each file is a test. A sanitizer has nothing to find in the browser or the Python package. The full-size tests run the
# code that the small ones do, and would take a sanitizer too long. ThreadSanitizer gets those that drive the
# controller's own threads: control, recording and report.
if(TAU0_SANITIZE MATCHES thread)
  set(left_out "page|package.*|full_.*|analysis|aot.*|calibration|doctor|files.*|geometry|importing|laws|optics|reconstructor|tomography|tuning")
elseif(TAU0_SANITIZE)
  set(left_out "page|package.*|full_.*")
endif()
file(GLOB python_tests CONFIGURE_DEPENDS python/test_*.py)
foreach(file ${python_tests})
  string(REGEX REPLACE ".*/test_(.*)\\.py" "\\1" name ${file})
  if(NOT name MATCHES "^(${left_out})$")
    set(python_launcher ${launcher})
    if(name STREQUAL full_hosts)
      list(PREPEND python_launcher ${CMAKE_CURRENT_SOURCE_DIR}/in-namespace)
    endif()
    add_test(NAME python.${name} COMMAND ${python_launcher} ${CMAKE_CURRENT_SOURCE_DIR}/check-python $<TARGET_FILE:tau0> ${file})
    set_tests_properties(python.${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 1500
                         ENVIRONMENT TSAN_OPTIONS=suppressions=${CMAKE_CURRENT_SOURCE_DIR}/thread-suppressions)
  endif()
endforeach()

# A sanitizer replaces the allocator itself, and makes a benchmark meaningless.
if(NOT TAU0_SANITIZE)
  tau0_test_program(allocation_tests program/allocation_test.cpp USES tau0_testing tau0_cli tau0_host_gpu)
  tau0_test(program.allocation allocation_tests)

  add_test(NAME kernel.compiled COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check-kernel "${TAU0_NVCC}" ${PROJECT_SOURCE_DIR})
  set_tests_properties(kernel.compiled PROPERTIES SKIP_RETURN_CODE 77)

  add_test(NAME program.examples COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check-examples ${PROJECT_BINARY_DIR} ${PROJECT_SOURCE_DIR})

  tau0_test_program(udp_benchmark benchmark/udp_benchmark.cpp USES tau0_udp)
  tau0_test_program(correlator_benchmark benchmark/correlator_benchmark.cpp USES tau0_analysis)
endif()

add_subdirectory(fuzz)
