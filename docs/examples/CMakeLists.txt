# Builds the C examples against an installed tau0:
#   cmake -S docs/examples -B examples -DCMAKE_PREFIX_PATH=PREFIX && cmake --build examples
cmake_minimum_required(VERSION 3.16)
project(tau0_examples LANGUAGES C)
find_package(tau0 0.1 REQUIRED)

foreach(name camera mirror)
  add_executable(${name} ${name}.c)
  target_link_libraries(${name} PRIVATE tau0::tau0)
endforeach()

foreach(name centroid integrator)
  add_library(${name} MODULE ${name}_plugin.c)
  target_link_libraries(${name} PRIVATE tau0::plugin)
  set_target_properties(${name} PROPERTIES PREFIX "")
endforeach()
