tau0_module(datagram address.cpp datagram_source.cpp frame_assembler.cpp host_watch.cpp next_hop.cpp overflow_count.cpp
                     reassembler.cpp sender.cpp sender_filter.cpp socket.cpp
            USES tau0_realtime fmt::fmt)
