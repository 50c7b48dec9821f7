"""A Shack-Hartmann camera on a bad UDP link, which notes what it did with each frame."""

import random
import socket
import time
from collections import Counter
from pathlib import Path

import numpy as np
from audit import FrameAudit, Transmission
from mirror import HEADER
from ports import reserve_port

PAYLOAD_BYTES = 8192
PICTURES = 32
SLOW_FRAME_S = 0.5  # Half of the timeout.
UNPROVEN_FRAMES = 2  # After a jump in the numbers, only the third frame is believed.


def paint(sensor: dict, shifts: np.ndarray, flux: float) -> list[bytes]:
    """The packets of a frame whose spots are shifted by `shifts[axis, row, column]`."""
    side = sensor["window"]
    y, x = np.exp(-0.5 * (np.arange(side) - (side - 1) / 2 - shifts[..., None]) ** 2)
    data = (flux * np.einsum("rcy,rcx->rycx", y, x) + (100 if flux else 0)).astype("<u2").tobytes()
    return [data[at : at + PAYLOAD_BYTES] for at in range(0, len(data), PAYLOAD_BYTES)]


class Camera:
    """It is blind to the mirror, so a closed loop keeps running into its limits."""

    def __init__(self, sensor: dict, audit: FrameAudit) -> None:
        """It takes a sensor of the configuration, and makes itself the source."""
        self.loss = 0.001
        self.is_dark = False
        self.made = 0
        self.lost_packets = 0
        self.transmissions: Counter[Transmission] = Counter()
        self._ledger = audit
        self._number = 0
        self._unproven = 0
        self._to_lose = 0
        self._random = random.Random(1)
        shifts = np.random.default_rng(1).normal(0, 0.3, (PICTURES, 2, *sensor["grid"]["count"]))
        self._pictures = [paint(sensor, each, 1000) for each in shifts]
        self._darkness = paint(sensor, shifts[0], 0)
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.bind(("127.0.0.1", 0))
        self._address = ("127.0.0.1", reserve_port())
        sensor["source"] = "udp://{}:{}".format(*self._address)

    def close(self) -> None:
        self._socket.close()

    def is_read(self) -> bool:
        """Whether the controller's socket is empty, as the kernel has it."""
        port = f":{self._address[1]:04X}"
        rows = [line.split() for line in Path("/proc/net/udp").read_text().splitlines()]
        queues = [int(row[4].split(":")[1], 16) for row in rows if row[1].endswith(port)]
        return bool(queues) and not any(queues)

    def renumber(self, number: int) -> None:
        self._number = number
        self._unproven = UNPROVEN_FRAMES

    def lose_frames(self, count: int) -> None:
        self._to_lose = count

    def send(self, loss: float | None = None, most_packets: int | None = None) -> None:
        """Make the next frame. One in a hundred has its packets out of order."""
        picture = self._darkness if self.is_dark else self._pictures[self.made % PICTURES]
        if self._to_lose > 0:
            self._to_lose -= 1
            loss = 1
        loss = self.loss if loss is None else loss
        kept = [index for index in range(len(picture)) if self._random.random() >= loss][:most_packets]
        if self._random.random() < 0.01:
            self._random.shuffle(kept)
        transmission = (
            Transmission.WHOLE if len(kept) == len(picture) else Transmission.PARTIAL if kept else Transmission.LOST
        )
        self.transmissions[transmission] += 1
        self.lost_packets += len(picture) - len(kept)

        # The lock keeps the frame from being judged before it is noted, which is once its time is known.
        with self._ledger.lock:
            begun = time.monotonic()
            for index in kept:
                head = HEADER.pack(0, 0, 0, 0, 1, self._number, 0, index + 1, len(picture), len(picture[index]), 0)
                self._socket.sendto(head + picture[index], self._address)
            is_doubtful = self._unproven > 0 or time.monotonic() - begun > SLOW_FRAME_S
            self._ledger.frames.append(
                (
                    self._number,
                    Transmission.DOUBTFUL if transmission is Transmission.WHOLE and is_doubtful else transmission,
                )
            )
        self._unproven = max(0, self._unproven - 1)
        self._number = (self._number + 1) % 2**32
        self.made += 1
