tau0_module(capture_layers capture_layers.cpp)
tau0_module(sim answers.cpp camera_path.cpp capture.cpp captured_stream.cpp least_squares.cpp
            linear_optics.cpp network.cpp pacer.cpp painter.cpp preset_files.cpp preset_optics.cpp presets.cpp replay.cpp scene.cpp
            simulator.cpp USES tau0_algebra tau0_capture_layers tau0_config tau0_gige_wire tau0_udp PkgConfig::pcap)
tau0_module(optics optics/arithmetic.cpp optics/beam.cpp optics/counter_rng.cpp optics/light_switch.cpp optics/optical_scene.cpp
            optics/pupil.cpp optics/pyramid.cpp optics/science_camera.cpp optics/science_files.cpp optics/screen.cpp
            optics/shack_hartmann.cpp USES tau0_algebra tau0_config PkgConfig::kissfft)
