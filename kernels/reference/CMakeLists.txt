tau0_module(reference calibrate.cpp filter.cpp limit.cpp measure.cpp modes.cpp predictor.cpp project.cpp
            reconstruct.cpp reference_engine.cpp reference_model.cpp sensor_terms.cpp USES tau0_realtime)
