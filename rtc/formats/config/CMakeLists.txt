tau0_module(config USES tau0_algebra tau0_arrays tau0_derived tau0_realtime nlohmann_json::nlohmann_json)
