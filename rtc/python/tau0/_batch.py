"""Decodes a batch of telemetry, as docs/control.md lays it out."""

import struct
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ._documents import System
from ._errors import FormatError, require_format
from ._frames import Frames
from ._guards import GUARD_BITS, dark_slopes

HEAD = struct.Struct("<4sI3Q4IQ")
ENTRY = np.dtype(
    [(name, "<i8") for name in ("serial", "version", "utc_ns", "first_pixel_ns", "last_pixel_ns", "sent_ns")]
    + [(name, "<u4") for name in ("frame", "count", "dark_windows", "saturated")]
    + [("residual", "<f4"), ("closed_frames", "<u4")]
    + [(name, "u1") for name in ("outcome", "mode", "sensor", "flags")]
    + [("reserved", "V4")]
)
WHOLE_FIELDS = [name for name in ENTRY.names or () if ENTRY[name] in ("<i8", "<u4")]
PICTURE_HEAD_BYTES = 16
PIXEL_TYPES = {"u8": "u1", "u16": "<u2", "i16": "<i2", "f32": "<f4"}  # In the order of their codes.
OUTCOMES = np.array(
    ["sent", "incomplete", "missing", "dark", "non_finite", "parked", "absent", "skipped", "lapped", "plugin"]
)
MODES = np.array(["open", "closed", "hold", "parked"])
NO_SENSOR = 255
LATE, SEND_FAILED = 1, 2


class Head(NamedTuple):
    run: int
    next: int
    missed: int
    entries: int
    entry_bytes: int
    pictures: int
    ended: int
    picture_bytes: int


def padded(size: int) -> int:
    return -(-size // 8) * 8


def read_head(batch: bytearray) -> Head:
    if len(batch) < HEAD.size or not batch.startswith(b"tau0"):
        raise FormatError("the answer is not a batch of tau0's telemetry")
    _, found, *fields = HEAD.unpack_from(batch)
    require_format(found, "the telemetry")
    head = Head(*fields)
    size = HEAD.size + head.entries * head.entry_bytes + head.pictures * head.picture_bytes
    if len(batch) != size:
        raise FormatError(f"a batch of telemetry has {len(batch)} bytes, but its head says {size}")
    return head


def read_pictures(batch: bytearray, head: Head, system: System) -> NDArray[np.object_]:
    pixels = np.full(head.entries, None)
    for start in range(HEAD.size + head.entries * head.entry_bytes, len(batch), head.picture_bytes):
        images: list[NDArray[Any]] = []
        at = start + PICTURE_HEAD_BYTES
        for sensor in system["sensors"]:
            images.append(np.ndarray((sensor["height"], sensor["width"]), PIXEL_TYPES[sensor["pixel_type"]], batch, at))
            at += padded(images[-1].nbytes)
        (serial,) = struct.unpack_from("<Q", batch, start)
        pixels[serial - (head.next - head.entries)] = tuple(images)  # A batch has no gap within it.
    return pixels


def read_frames(batch: bytearray, head: Head, system: System, missed: int) -> Frames:
    """The entries, of which there must be some. Their arrays and pixels are views of the batch."""

    def floats(at: int, count: int) -> NDArray[np.float32]:
        if head.entry_bytes == ENTRY.itemsize or count == 0:
            return np.empty((head.entries, 0), np.float32)
        return np.ndarray((head.entries, count), "<f4", batch, HEAD.size + ENTRY.itemsize + at, (head.entry_bytes, 4))

    entries: NDArray[np.void] = np.ndarray(head.entries, ENTRY, batch, HEAD.size, (head.entry_bytes,))
    sensor = entries["sensor"].astype(np.int64)
    slopes = floats(0, system["slopes"])
    modes = system.get("modes", 0)  # Release 0.1.0 has no such key.
    command_at = padded(4 * system["slopes"])
    modes_at = command_at + padded(4 * system["actuators"])
    return Frames(
        **{name: entries[name].astype(np.int64) for name in WHOLE_FIELDS},
        missed=np.where(np.arange(head.entries) == 0, missed, 0),
        outcome=OUTCOMES[entries["outcome"]],
        mode=MODES[entries["mode"]],
        residual=entries["residual"].copy(),
        sensor=np.where(sensor == NO_SENSOR, -1, sensor),
        late=entries["flags"] & LATE != 0,
        send_failed=entries["flags"] & SEND_FAILED != 0,
        guard=(entries["flags"] & GUARD_BITS).astype(np.int64),
        slopes=slopes,
        command=floats(command_at, system["actuators"]),
        dark=dark_slopes(slopes, system["sensors"]),
        pixels=read_pictures(batch, head, system),
        modal_residual=floats(modes_at, modes),
        modal_command=floats(modes_at + 4 * modes, modes),
    )
