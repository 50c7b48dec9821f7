# Only the controller's hold on a camera needs Aravis.
tau0_module(gige_wire camera_registers.cpp gvcp.cpp gvsp.cpp USES tau0_datagram)
if(aravis_FOUND)
  tau0_module(gige control.cpp simulated_camera.cpp source.cpp USES tau0_gige_wire PkgConfig::aravis)
else()
  message(STATUS "tau0: building without Aravis, so without gige:// sources")
  tau0_module(gige no_aravis.cpp simulated_camera.cpp USES tau0_gige_wire)
endif()
