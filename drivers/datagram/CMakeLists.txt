tau0_module(datagram address.cpp datagram_source.cpp frame_assembler.cpp reassembler.cpp sender.cpp socket.cpp
            USES tau0_realtime fmt::fmt)
