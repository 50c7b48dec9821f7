find_package(ZLIB REQUIRED)
pkg_check_modules(tiff REQUIRED IMPORTED_TARGET libtiff-4>=4.1)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(tau0_decode ${sources})
set_target_properties(tau0_decode PROPERTIES OUTPUT_NAME tau0-decode)
target_link_libraries(tau0_decode PRIVATE tau0_arrays nlohmann_json::nlohmann_json PkgConfig::png PkgConfig::tiff
                      ZLIB::ZLIB)
install(TARGETS tau0_decode)

# conda-forge has no file for pkg-config with HDF5, which matio's asks for. So these are looked for beside libtiff.
function(tau0_decode_with library header subfolder)
  find_path(${library}_headers ${header} HINTS ${tiff_PREFIX}/include PATH_SUFFIXES ${subfolder} REQUIRED)
  find_library(${library}_library ${library} HINTS ${tiff_LIBDIR} PATH_SUFFIXES ${subfolder} REQUIRED)
  target_include_directories(tau0_decode SYSTEM PRIVATE ${${library}_headers})
  target_link_libraries(tau0_decode PRIVATE ${${library}_library})
endfunction()
tau0_decode_with(hdf5 hdf5.h hdf5/serial)
tau0_decode_with(matio matio.h "")
if(TAU0_BMP)
  tau0_decode_with(stb stb_image.h stb)
  target_compile_definitions(tau0_decode PRIVATE TAU0_HAS_STB)
endif()
