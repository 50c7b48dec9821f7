"""A camera's and a mirror's end of shm://, for lock-step. docs/formats.md has the layouts."""

import contextlib
import fcntl
import mmap
import os
import struct
import threading
import time
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._batch import PIXEL_TYPES
from ._errors import FormatError, InputError, LinkError, StateError

HEADER = struct.Struct("<8sQQ4I")
FILE_LOCK = struct.Struct("hhqqi4x")
BODY_AT, SLOTS = 4096, 8
FRAMES, COMMANDS = 1, 2
HEAD, BEGUN, ORIGIN = range(3)
LOW_16, LOW_32 = 0xFFFF, 0xFFFF_FFFF


def fence() -> None:
    """Keep earlier stores before later ones. Python has no fence, but a release and then an acquire is one."""
    lock = threading.Lock()
    lock.acquire()
    lock.release()
    lock.acquire()


def stride_of(size: int) -> int:
    return -(-size // 64) * 64 + 64


def attach(stack: contextlib.ExitStack, address: str, shape: tuple[int, ...]) -> NDArray[np.uint8]:
    """Return the segment's body. `shape` is as in its header. A camera has the segment until the stack closes."""
    path = "/dev/shm/tau0." + address.removeprefix("shm://").removeprefix("/")
    try:
        file = os.open(path, os.O_RDWR)
        stack.callback(os.close, file)
        memory = mmap.mmap(file, 0)
        magic, version, is_open, *found = HEADER.unpack_from(memory)
    except (OSError, ValueError, struct.error) as error:
        raise LinkError(f"cannot attach to {address}: {error}", "wait until tau0 run says that it is ready") from None
    if not is_open:
        raise LinkError(f"{address} is not open yet", "wait until tau0 run says that it is ready")
    if (magic, version) != (b"tau0-shm", 1):
        raise FormatError(f"{address} does not have tau0's layout version 1", "use the same release on both sides")
    if tuple(found) != shape:
        raise InputError(
            f"the controller's {address} has another size or pixel type", "give both sides the same configuration"
        )
    if shape[0] == FRAMES:
        try:
            fcntl.fcntl(file, fcntl.F_OFD_SETLK, FILE_LOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, 1, 1, 0))
        except OSError:
            raise StateError(f"{address} has a camera already", "stop the other one first") from None
        # The mapping shares the lock, and lasts for as long as any array lies in it.
        stack.callback(fcntl.fcntl, file, fcntl.F_OFD_SETLK, FILE_LOCK.pack(fcntl.F_UNLCK, os.SEEK_SET, 1, 1, 0))
    return np.frombuffer(memory, np.uint8, offset=BODY_AT)


class FrameRing:
    """It goes on in the epoch of any earlier camera, so that a new script is no restart and loses no frame."""

    def __init__(self, stack: contextlib.ExitStack, address: str, pixel_type: str, shape: tuple[int, int]) -> None:
        self._body = attach(stack, address, (FRAMES, list(PIXEL_TYPES).index(pixel_type), shape[1], shape[0]))
        self._words = self._body[:640].view("<u8")
        self._rows = shape[0]

    def latest(self) -> int | None:
        """The number of the newest frame that any camera has begun."""
        head = int(self._words[HEAD])
        return head >> 32 if head else None

    def begin(self, number: int, pixels: NDArray[Any]) -> None:
        """Write the frame, but announce none of its rows."""
        words, slot = self._words, number % SLOTS
        epoch, begun = int(words[HEAD]) >> 16 & LOW_16, int(words[BEGUN]) + 1
        if epoch == 0:
            epoch, words[ORIGIN] = 1, number << 32 | (begun - 1) & LOW_32
        progress = number << 32 | epoch << 16
        words[BEGUN] = begun
        words[8 + 8 * slot] = progress
        words[9 + 8 * slot] = time.monotonic_ns()
        fence()
        start = 640 + stride_of(pixels.nbytes) * slot
        self._body[start : start + pixels.nbytes] = pixels.reshape(-1).view(np.uint8)
        words[HEAD] = progress | begun & LOW_16

    def publish(self, number: int) -> None:
        at = 8 + 8 * (number % SLOTS)
        self._words[at + 2] = time.monotonic_ns()
        fence()
        self._words[at] = int(self._words[at]) | self._rows


class Mailbox:
    def __init__(self, stack: contextlib.ExitStack, address: str, actuators: int) -> None:
        self._body = attach(stack, address, (COMMANDS, list(PIXEL_TYPES).index("f32"), actuators, 1))
        self._words = self._body.view("<u8")
        self._actuators = actuators

    def newest(self) -> NDArray[np.float32]:
        """Zeros before the first command."""
        while count := int(self._words[0]):
            start = 64 + stride_of(4 * self._actuators) * (count % SLOTS)
            fence()
            command = self._body[start + 64 : start + 64 + 4 * self._actuators].view("<f4").copy()
            fence()
            if self._words[start // 8] == count:
                return command
        return np.zeros(self._actuators, np.float32)
