tau0_module(monitoring USES tau0_realtime)
