# The live page is built into the program.
set(page_files index.html page.css page.js alarms.js answer.js calibration.js canvas.js client.js controls.js feed.js
               history.js image.js layout.js maps.js modes.js panel.js parts.js periodogram.js plots.js recording.js
               signals.js spectrum.js status.js storage.js telemetry.js text.js windows.js)
set(page_entries "")
foreach(name ${page_files})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page/${name})
  file(READ page/${name} content)
  string(APPEND page_entries "      {\"${name}\", R\"tau0_page(${content})tau0_page\"},\n")
endforeach()
configure_file(page_files.cpp.in page_files.cpp @ONLY)
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/page_files.cpp PROPERTIES COMPILE_OPTIONS -Wno-overlength-strings)

tau0_module(http USES tau0_control tau0_supervisor)
target_sources(tau0_http PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/page_files.cpp)
