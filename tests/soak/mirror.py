"""A mirror on a UDP port, which checks each command that it gets."""

import socket
import struct
from collections.abc import Callable

import numpy as np
from audit import Command, require

HEADER = struct.Struct(">IHHHHIdHHHH")
ROUNDING = 1e-6  # A full step is a little short, so that f32 cannot make it too long.


class Mirror:
    def __init__(self, settings: dict, deliver: Callable[[Command], None]) -> None:
        """It takes a mirror of the configuration, and makes itself the sink."""
        self.limit: float = settings["limit"]
        self.max_step: float = settings["max_step"]
        self.safe_shape = np.full(settings["actuators"], settings["safe_shape"], np.float32)
        self.shape = self.safe_shape
        self.commands = 0
        self.at_limit = 0
        self.peak = 0.0
        self.largest_step = 0.0
        self._deliver = deliver
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 << 20)
        self._socket.bind(("127.0.0.1", 0))
        self._socket.setblocking(False)
        settings["sink"] = "udp://{}:{}".format(*self._socket.getsockname())

    def close(self) -> None:
        self._socket.close()

    def is_safe(self) -> bool:
        return np.array_equal(self.shape, self.safe_shape)

    def drain(self) -> None:
        while True:
            try:
                packet = self._socket.recv(1 << 16)  # On loopback a command fits into one.
            except BlockingIOError:
                return
            self.take(HEADER.unpack_from(packet)[5], packet[HEADER.size :])

    def take(self, frame: int, values: bytes) -> None:
        require(len(values) == self.shape.nbytes, f"the command of frame {frame} has {len(values)} bytes")
        shape = np.frombuffer(values, "<f4")
        peak = float(np.abs(shape).max())
        require(np.isfinite(peak), f"the command of frame {frame} is not finite")
        limit = self.limit
        require(peak <= limit, f"the command of frame {frame} reaches {peak}, past the limit of {limit}")
        move = shape - self.shape
        step = float(np.abs(move).max())
        require(step <= self.max_step, f"the command of frame {frame} moves by {step}, past max_step")
        # The supervisor parks the mirror, or takes it to the open loop's shape, along a straight line.
        gaps = [goal - self.shape for goal in (self.safe_shape, 0)]
        walks = [gap / max(np.abs(gap).max() / self.max_step, 1) for gap in gaps]
        is_walk = step > 0 and any(np.abs(move - walk).max() <= ROUNDING for walk in walks)
        self._deliver(Command(frame, values, is_walk))
        self.shape = shape
        self.commands += 1
        self.at_limit += peak == limit
        self.peak = max(self.peak, peak)
        self.largest_step = max(self.largest_step, step)
