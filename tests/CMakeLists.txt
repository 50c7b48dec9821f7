find_package(doctest REQUIRED)

# doctest keeps __FILE__, which would hide ccache's results from a checkout in another folder.
add_compile_options(-fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=)

function(tau0_test_program name)
  cmake_parse_arguments(program "" "" USES ${ARGN})
  add_executable(${name} ${program_UNPARSED_ARGUMENTS})
  target_link_libraries(${name} PRIVATE ${program_USES})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  if(name MATCHES "_tests$" AND NOT TAU0_SANITIZE)
    target_compile_options(${name} PRIVATE -O1)  # Compiling the cases takes longer than running them.
  endif()
endfunction()

include(parts.cmake)

file(GLOB host_gpu_sources CONFIGURE_DEPENDS host_gpu/*.cpp)
list(FILTER host_gpu_sources EXCLUDE REGEX "/main\\.cpp$")
tau0_module(host_gpu ${host_gpu_sources} USES tau0_realtime)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
tau0_module(testing ${support_sources} USES tau0_datagram tau0_arrays tau0_derived tau0_reference doctest::doctest)
set_source_files_properties(support/testing.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)  # It implements doctest.
target_compile_definitions(tau0_testing PRIVATE TAU0_HAS_ARAVIS=$<BOOL:${aravis_FOUND}> TAU0_HAS_VERBS=$<BOOL:${verbs_FOUND}>
                                                TAU0_HAS_ISIO=$<BOOL:${isio_FOUND}>)

# Engines.
file(GLOB contract_sources CONFIGURE_DEPENDS contract/*.cpp)
tau0_test_program(contract_tests ${contract_sources} USES tau0_testing tau0_cpu tau0_cuda tau0_cuda_device tau0_host_gpu)
foreach(engine reference cpu-portable cpu-avx2 cpu-avx512)
  tau0_doctest(contract.${engine} gate contract_tests --engine=${engine} SOURCES ${contract_sources})
endforeach()
tau0_doctest(contract.cpu-threads gate contract_tests --engine=cpu-threads SOURCES ${contract_sources} RACES)
foreach(engine gpu gpu-launch gpu-graph)
  tau0_doctest(contract.${engine} gpu contract_tests --engine=${engine})
endforeach()
# A host thread for each GPU thread is slow, and slower still where each launch starts them anew. So the gate has a case for
# each kernel and hand-off, and the others are NAME.slow. Under a sanitizer, the launches would take ten minutes.
set(kernel_cases "*by hand*,*fetch*,f16 cancels*,*offload*,*has piston*,*staged set*,*not finite*,*parked*,*loop stops*,*winds up*,*new basis*,*follow one another*,silent optional*")
set(persistent_cases "${kernel_cases},*largest window,*correlation finds*,*filter has a gain*,*does not ring*,*is behind*,*disturbance*,a shared loop*")
tau0_doctest(contract.host-gpu gate contract_tests --engine=host-gpu "--test-case=${persistent_cases}" RACES)
tau0_doctest(contract.host-gpu.slow slow contract_tests --engine=host-gpu "--test-case-exclude=${persistent_cases}")
tau0_doctest(contract.host-gpu-narrow slow contract_tests --engine=host-gpu-narrow)
foreach(engine host-gpu-launch host-gpu-graph)
  tau0_doctest(contract.${engine} gate contract_tests --engine=${engine} "--test-case=${kernel_cases}")
  if(NOT TAU0_SANITIZE)
    tau0_doctest(contract.${engine}.slow slow contract_tests --engine=${engine} "--test-case-exclude=${kernel_cases}")
  endif()
endforeach()
if(TAU0_SANITIZE MATCHES thread)
  foreach(defect unordered-barrier relaxed-device-acquire relaxed-system-acquire relaxed-acknowledgement)
    tau0_doctest(catches.${defect} gate contract_tests --engine=host-gpu-${defect} "--test-case=a frame worked out by hand" RACES)
    set_tests_properties(catches.${defect} PROPERTIES PASS_REGULAR_EXPRESSION "ThreadSanitizer: data race"
                                                      ENVIRONMENT TSAN_OPTIONS=halt_on_error=1)
  endforeach()
endif()

# Transports. Aravis has timeouts and a heartbeat on the wall clock.
set(transport_sources transport/contract_test.cpp transport/isio_test.cpp transport/link_under_test.cpp)
tau0_test_program(transport_tests ${transport_sources} USES tau0_testing tau0_cli tau0_cuda_device tau0_host_gpu)
function(tau0_transport_tests part)
  foreach(transport ${ARGN})
    tau0_doctest(transport.${transport} ${part} transport_tests --test-suite=contract --transport=${transport}
                 SOURCES ${transport_sources})
  endforeach()
endfunction()
tau0_transport_tests(gate shm udp udp-gpu multicast doorbell doorbell-gpu doorbell-gpu-slot doorbell-gpu-notified isio isio-gpu)
tau0_transport_tests(real-time gige gige-gpu)
tau0_transport_tests(rdma rdma rdma-gpu rdma-gpu-flush)
tau0_transport_tests(gpu doorbell-gpu-real doorbell-gpu-real-slot rdma-gpu-real udp-gpu-real gige-gpu-real)
tau0_doctest(transport.isio-streams gate transport_tests --test-suite=isio)
if(isio_FOUND)
  # A site's camera and DM, which python/isio_streams.py loads. Python cannot load what has a sanitizer.
  add_library(isio_peer MODULE transport/isio_peer.cpp)
  target_link_libraries(isio_peer PRIVATE PkgConfig::isio)
  target_compile_options(isio_peer PRIVATE -fno-sanitize=all)
  target_link_options(isio_peer PRIVATE -fno-sanitize=all)
  add_dependencies(gate isio_peer)
else()
  file(REMOVE ${CMAKE_CURRENT_BINARY_DIR}/libisio_peer.so)  # The tests know by it whether the build has the library.
endif()
function(tau0_library_tests library part)
  if(${library}_FOUND)
    target_sources(transport_tests PRIVATE transport/${library}_test.cpp)
    tau0_doctest(transport.${library} ${part} transport_tests --test-suite=${library})
  else()
    tau0_test(transport.${library} ${part} sh -c "echo 'skipped: this build has no ${library}' && exit 77")
  endif()
endfunction()
tau0_library_tests(aravis real-time)
tau0_library_tests(verbs rdma)
if(verbs_FOUND)
  # Programs of their own: one adds a device before librdmacm looks for any, and the other replaces that library.
  tau0_test_program(static_wire_tests transport/static_wire_test.cpp USES tau0_testing tau0_rdma)
  tau0_doctest(transport.static-wire rdma static_wire_tests)
  tau0_test_program(device_reset_tests transport/device_reset_test.cpp USES tau0_testing tau0_rdma)
  tau0_doctest(transport.device-reset gate device_reset_tests)
endif()

# Commands that the GPU kernel posts. A model of the card takes the place of the RDMA libraries, so it is a program of its own.
if(verbs_FOUND)
  tau0_test_program(mlx5_tests mlx5/card_model.cpp mlx5/kernel_test.cpp mlx5/protocol_test.cpp
                    USES tau0_testing tau0_rdma tau0_cuda tau0_cuda_device tau0_host_gpu)
  set_source_files_properties(mlx5/card_model.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)  # It defines C functions.
  target_link_options(mlx5_tests PRIVATE -rdynamic)
  tau0_doctest(transport.mlx5 gate mlx5_tests)
  tau0_doctest(transport.mlx5-gpu-real gpu mlx5_tests --test-suite=kernel --gpu=real)
endif()

# The kernel's packet assembler.
set(packet_sources packets/assembler_test.cpp packets/fed_loop.cpp packets/socket_test.cpp)
tau0_test_program(packet_tests ${packet_sources}
                  USES tau0_testing tau0_cuda tau0_cuda_device tau0_gige_wire tau0_host_gpu tau0_udp)
tau0_doctest(packets.host-gpu gate packet_tests --test-suite=packets SOURCES ${packet_sources} RACES)
tau0_doctest(packets.gpu gpu packet_tests --test-suite=packets,packet-rate --gpu=real)
if(verbs_FOUND)
  target_sources(transport_tests PRIVATE transport/card_queue_test.cpp)
  tau0_doctest(transport.card-queue rdma transport_tests --test-suite=card-queue)
endif()

# Units: a test for each file.
file(GLOB unit_sources CONFIGURE_DEPENDS unit/*_test.cpp)
if(TAU0_SANITIZE MATCHES thread)
  # A program of their own, so that the gate need not build all libraries a second time.
  set(ring_sources frame_loop shm telemetry)
  list(TRANSFORM ring_sources REPLACE ".+" ${CMAKE_CURRENT_SOURCE_DIR}/unit/\\0_test.cpp)
  list(REMOVE_ITEM unit_sources ${ring_sources})
  tau0_test_program(ring_tests ${ring_sources} USES tau0_testing tau0_shm tau0_monitoring)
endif()
tau0_test_program(unit_tests ${unit_sources} USES tau0_testing tau0_cli tau0_c tau0_host_gpu tau0_prediction)
foreach(file ${ring_sources} ${unit_sources})
  string(REGEX REPLACE ".*/(.+)_test\\.cpp" "\\1" suite ${file})
  set(cases --source-file=*/${suite}_test.cpp --test-suite-exclude=pci)
  if(file IN_LIST ring_sources)
    tau0_doctest(unit.${suite} gate ring_tests ${cases} SOURCES ${file} RACES)
  elseif(TAU0_SANITIZE AND suite STREQUAL optics)
    # The statistics of thousands of screens would take a sanitizer many minutes, and a few screens run the same code.
    tau0_doctest(unit.optics slow unit_tests ${cases} "--test-case-exclude=*structure function*,*its cone*")
  else()
    tau0_doctest(unit.${suite} gate unit_tests ${cases} SOURCES ${file})
  endif()
endforeach()
tau0_doctest(unit.pci rdma unit_tests --test-suite=pci)

# The program, as real processes.
tau0_test_program(tau0_on_host_gpu host_gpu/main.cpp USES tau0_cli tau0_host_gpu)
file(GLOB program_sources CONFIGURE_DEPENDS program/*.cpp)
list(FILTER program_sources EXCLUDE REGEX "/allocation_test\\.cpp$")
tau0_test_program(program_tests ${program_sources} USES tau0_testing tau0_cli tau0_cuda_device tau0_host_gpu)
add_dependencies(program_tests tau0 tau0_on_host_gpu)
set(TAU0_CASES ${PROJECT_SOURCE_DIR}/../shared/cases CACHE PATH "The cases with real telescope frames, if there are any")
function(tau0_program_tests part)
  foreach(suite ${ARGN})
    tau0_doctest(program.${suite} ${part} program_tests --test-suite=${suite} --cases=${TAU0_CASES} --tau0=$<TARGET_FILE:tau0>
                 --tau0-on-host-gpu=$<TARGET_FILE:tau0_on_host_gpu> SOURCES program/${suite}_test.cpp)
  endforeach()
endfunction()
tau0_program_tests(gate cli loop network)
tau0_program_tests(real-time gige)
tau0_program_tests(cases cases-gige)
tau0_program_tests(rdma rdma)
if(NOT TAU0_SANITIZE MATCHES thread)  # The contract suite runs the same engines' threads.
  tau0_program_tests(gate bench)
  tau0_program_tests(cases cases)
endif()

# A sanitizer has nothing to find in the browser or the Python package. The full-size tests run the code that the small
# ones do, and would take a sanitizer too long. ThreadSanitizer gets those that drive the controller's own threads:
# control, ranks, recording and report.
if(TAU0_SANITIZE MATCHES thread)
  set(left_out "page.*|package.*|full_.*|analysis|aot.*|calibration|earlier_calibrations|flux_limit|matrix_noise|memory_limits|doctor|files.*|geometry.*|importing|laws|optical_gain|optics|plugin.*|reconstructor|tomography.*|tuning.*")
elseif(TAU0_SANITIZE)
  set(left_out "page.*|package.*|full_.*")
endif()
file(GLOB python_tests CONFIGURE_DEPENDS python/test_*.py)
foreach(file ${python_tests})
  string(REGEX REPLACE ".*/test_(.*)\\.py" "\\1" name ${file})
  if(NOT name MATCHES "^(${left_out})$")
    tau0_pytest(python.${name} ${file})
  endif()
endforeach()

# A sanitizer replaces the allocator, adds to the memory in use, and makes a benchmark meaningless.
if(NOT TAU0_SANITIZE)
  tau0_test_program(allocation_tests program/allocation_test.cpp USES tau0_testing tau0_cli tau0_host_gpu)
  tau0_doctest(program.allocation gate allocation_tests --test-case-exclude=*ImageStreamIO)
  tau0_doctest(program.allocation-isio gate allocation_tests --test-case=*ImageStreamIO)
  tau0_program_tests(slow memory)
  tau0_test(program.examples gate ${CMAKE_CURRENT_SOURCE_DIR}/check-examples ${PROJECT_BINARY_DIR} ${PROJECT_SOURCE_DIR})
  tau0_test(kernel.compiled gpu ${CMAKE_CURRENT_SOURCE_DIR}/check-kernel ${PROJECT_SOURCE_DIR} ${TAU0_NVCC})
  tau0_test(kernel.unusable-nvcc gpu ${CMAKE_CURRENT_SOURCE_DIR}/check-unusable-nvcc ${PROJECT_SOURCE_DIR} ${TAU0_NVCC})

  tau0_test(tables gate $<TARGET_FILE:tau0_tables> check ${PROJECT_SOURCE_DIR} PROGRAM tau0_tables)

  tau0_test_program(udp_benchmark benchmark/udp_benchmark.cpp USES tau0_udp)
  tau0_test_program(correlator_benchmark benchmark/correlator_benchmark.cpp USES tau0_analysis)
  if(isio_FOUND)
    tau0_test_program(round_trip_benchmark benchmark/round_trip_benchmark.cpp USES tau0_shm PkgConfig::isio)
  endif()
endif()

add_subdirectory(fuzz)
add_subdirectory(soak)
