tau0_module(reference reference_centroids.cpp reference_engine.cpp reference_model.cpp USES tau0_realtime)
