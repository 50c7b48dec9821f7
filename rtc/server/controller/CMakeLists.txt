tau0_module(controller USES tau0_cpu tau0_cuda tau0_doorbell tau0_gige tau0_guardian tau0_http tau0_isio tau0_ranks
            tau0_rdma tau0_recording tau0_shm tau0_supervisor tau0_udp)
