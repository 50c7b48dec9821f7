"""Python as the cameras and the mirrors of a controller on this machine, one frame at a time."""

import contextlib
import os
import socket
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._acks import Acks
from ._batch import PIXEL_TYPES
from ._config import read_config
from ._errors import InputError, StateError
from ._frames import FRAME_NUMBERS
from ._law import Law, LawServer
from ._shm import FrameRing, Mailbox

PACKED_BITS = {"mono10p": 10, "mono12p": 12, "mono10packed": 12, "mono12packed": 12}


class Camera:
    def __init__(self, stack: contextlib.ExitStack, sensor: dict[str, Any], loop_rate_hz: float) -> None:
        has_slopes = sensor["type"] == "slopes"
        self.name: str = sensor["name"]
        self.offset = int(sensor.get("frame_offset", 0))
        self.is_slow: bool = round(loop_rate_hz / sensor.get("rate_hz", loop_rate_hz)) > 1
        self.is_optional = bool(sensor.get("optional"))
        self._pixel_type: str = "f32" if has_slopes else sensor.get("pixel_type", "u16")
        self._shape = (1, int(sensor["count"])) if has_slopes else (int(sensor["height"]), int(sensor["width"]))
        if "readout" in sensor:
            self._take_raw_frames(sensor["readout"])
        self.ring = FrameRing(stack, sensor["source"], self._pixel_type, self._shape)

    def _take_raw_frames(self, readout: dict[str, Any]) -> None:
        width = int(readout.get("width", self._shape[1]))
        header_rows = readout.get("header_rows", 0) + readout.get("header_pixels", 0) // width
        if bits := PACKED_BITS.get(readout.get("packing", "").lower()):
            self._pixel_type, width = "u8", width * bits // 8
        self._shape = (int(readout.get("height", self._shape[0] + header_rows)), width)

    def next_number(self, loop_frame: int) -> int:
        """A slow camera counts its own frames."""
        if not self.is_slow:
            return (loop_frame + self.offset) % FRAME_NUMBERS
        latest = self.ring.latest()
        return 0 if latest is None else (latest + 1) % FRAME_NUMBERS

    def pixels_of(self, image: ArrayLike) -> NDArray[Any]:
        """Round an image to the sensor's pixel type, or raise InputError."""
        try:
            values = np.asarray(image)
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"sensor {self.name}: the frame is not an array: {error}") from None
        if values.dtype.kind not in "uif":
            raise InputError(f"sensor {self.name}: the frame has the type {values.dtype}, but needs real numbers")
        height, width = self._shape
        if values.shape not in (self._shape, (height * width,)):
            raise InputError(
                f"sensor {self.name}: the frame has the shape {values.shape}, but needs {self._shape} or "
                f"({height * width},)",
                "it looks transposed; an image is indexed [y, x]" if values.shape == (width, height) else "",
            )
        kind = np.dtype(PIXEL_TYPES[self._pixel_type])
        if kind.kind == "f":  # What is not finite passes, as from a real source, and the controller holds the frame.
            checked, high = values[np.isfinite(values)], float(np.finfo(kind).max)
            low = -high
        else:
            checked = values = np.rint(values) if values.dtype.kind == "f" else values
            low, high = np.iinfo(kind).min, np.iinfo(kind).max
        least, most = float(checked.min(initial=0)), float(checked.max(initial=0))
        if not (low <= least and most <= high):
            raise InputError(
                f"sensor {self.name}: the frame has the value {most if low <= least else least:g}, but "
                f"{self._pixel_type} holds {low:g} to {high:g}",
                "add a bias and clip the frame, as a detector does",
            )
        return np.ascontiguousarray(values, kind)


class LockStep:
    """Attaches to the controller that runs `config`, which needs `"lock_step": true` and shm:// addresses.

    It is for one thread at a time. A controller that does not answer for `timeout_s` raises LinkError. A `law`,
    as for `run_law`, is called within `step`.
    """

    frame: int | None
    """The number of the latest frame, as the telemetry has it."""
    outcome: str | None
    """How that frame ended: "sent", or why it was held."""
    mirrors: dict[str, slice]
    """Each mirror's part of a command, by its name."""

    def __init__(self, config: str | os.PathLike[str], *, law: Law | None = None, timeout_s: float = 120) -> None:
        document = read_config(Path(config))
        sensors, mirrors = document["sensors"], document["mirrors"]
        addresses = [sensor.get("source") for sensor in sensors] + [mirror.get("sink") for mirror in mirrors]
        hint = "change that, or let tau0.launch start a controller on a copy that has it"
        for address in addresses:
            if not str(address).startswith("shm://"):
                raise InputError(f"{config}: found the address {address}, but LockStep needs shm://NAME", hint)
        if document.get("lock_step") is not True:
            raise InputError(f'{config}: LockStep needs "lock_step": true, or a pause would park the mirrors', hint)
        with contextlib.ExitStack() as stack:
            connection = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
            connection.settimeout(timeout_s)
            server = None if law is None else LawServer(stack, Path(config), law)
            self._acks = Acks(connection, addresses, timeout_s, server)
            try:
                self._cameras = [Camera(stack, sensor, document["rate_hz"]) for sensor in sensors]
                self._mailboxes = [Mailbox(stack, mirror["sink"], int(mirror["actuators"])) for mirror in mirrors]
                self.mirrors, first = {}, 0
                for mirror in mirrors:
                    self.mirrors[mirror["name"]] = slice(first, first := first + int(mirror["actuators"]))
            except KeyError as key:
                raise InputError(f"{config}: the key {key} is missing", "give the file that tau0 run has") from None
            self._stack = stack.pop_all()
        self.frame = self.outcome = None
        matched = [camera for camera in self._cameras if not camera.is_slow]
        latest = [(number, camera) for camera in matched if (number := camera.ring.latest()) is not None]
        self._next = max(((number + 1 - camera.offset) % FRAME_NUMBERS for number, camera in latest), default=0)

    def step(self, *images: ArrayLike | None) -> NDArray[np.float32]:
        """Send one frame from each sensor, wait until the controller has dealt with it, and return `command`.

        An image is height × width, or flat. It is rounded to the sensor's pixel type, and has to fit that. A
        sensor with a `readout` takes its raw frame, and if that is packed, its rows of bytes. A slow sensor
        takes None between its frames, and an optional one while it is silent.
        """
        self._require_open()
        if len(images) != len(self._cameras):
            names = ", ".join(camera.name for camera in self._cameras)
            raise InputError(f"step was given {len(images)} images, but needs one for each sensor: {names}")
        frames = {}
        for camera, image in zip(self._cameras, images, strict=True):
            if image is not None:
                frames[camera] = camera.pixels_of(image)
            elif not (camera.is_slow or camera.is_optional):
                raise InputError(f"sensor {camera.name}: the frame is None, but the sensor is not slow or optional")
        if all(camera.is_slow for camera in frames):
            raise InputError("step was given no image of a sensor at the loop's rate, so there would be no frame")
        self._acks.settle()
        self.frame, self.outcome = self._next, None
        self._next = (self.frame + 1) % FRAME_NUMBERS
        for is_slow in (True, False):
            numbers = {camera: camera.next_number(self.frame) for camera in frames if camera.is_slow == is_slow}
            for camera, number in numbers.items():
                camera.ring.begin(number, frames[camera])
            for camera, number in numbers.items():
                camera.ring.publish(number)
        self.outcome = self._acks.outcome_of(self.frame)
        return self.command

    @property
    def command(self) -> NDArray[np.float32]:
        """The shape of all mirrors now, as a new array. A held frame leaves it as it was, and it starts as zeros."""
        self._require_open()
        return np.concatenate([mailbox.newest() for mailbox in self._mailboxes])

    def close(self) -> None:
        """Detach. The controller goes on, and another camera may attach."""
        self._stack.close()
        self._cameras, self._mailboxes = [], []

    def __enter__(self) -> "LockStep":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _require_open(self) -> None:
        if not self._cameras:
            raise StateError("this LockStep has been closed")
