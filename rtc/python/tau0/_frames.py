"""Telemetry as a user holds it: one entry, or many with an array for each field."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from . import _guards

FRAME_NUMBERS = 1 << 32


@dataclasses.dataclass(frozen=True, eq=False)
class Frame:
    """One entry of the telemetry: a frame, or a run of `count` dropped ones. docs/python.md explains the fields."""

    serial: int
    frame: int
    count: int
    missed: int
    version: int
    outcome: str
    mode: str
    utc_ns: int
    first_pixel_ns: int
    last_pixel_ns: int
    sent_ns: int
    residual: float
    closed_frames: int
    dark_windows: int
    saturated: int
    sensor: int
    late: bool
    send_failed: bool
    guard: int
    slopes: NDArray[np.float32] = dataclasses.field(repr=False)
    command: NDArray[np.float32] = dataclasses.field(repr=False)
    dark: NDArray[np.bool_] = dataclasses.field(repr=False)
    pixels: tuple[NDArray[Any], ...] | None = dataclasses.field(repr=False)
    modal_residual: NDArray[np.float32] = dataclasses.field(repr=False)
    modal_command: NDArray[np.float32] = dataclasses.field(repr=False)

    @property
    def sent(self) -> bool:
        return self.outcome == "sent"

    @property
    def gain_share(self) -> float:
        return float(_guards.gain_share(self.guard))

    @property
    def walking(self) -> bool:
        return bool(_guards.is_walking(self.guard))

    @property
    def muted(self) -> bool:
        return bool(_guards.is_muted(self.guard))


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Frames:
    """Entries with the fields of `Frame`, each as an array whose first axis counts them.

    An index gives a `Frame`. A slice, a mask or an array of indices gives `Frames`.
    """

    serial: NDArray[np.int64]
    frame: NDArray[np.int64]
    count: NDArray[np.int64]
    missed: NDArray[np.int64]
    version: NDArray[np.int64]
    outcome: NDArray[np.str_]
    mode: NDArray[np.str_]
    utc_ns: NDArray[np.int64]
    first_pixel_ns: NDArray[np.int64]
    last_pixel_ns: NDArray[np.int64]
    sent_ns: NDArray[np.int64]
    residual: NDArray[np.float32]
    closed_frames: NDArray[np.int64]
    dark_windows: NDArray[np.int64]
    saturated: NDArray[np.int64]
    sensor: NDArray[np.int64]
    late: NDArray[np.bool_]
    send_failed: NDArray[np.bool_]
    guard: NDArray[np.int64]
    slopes: NDArray[np.float32]
    command: NDArray[np.float32]
    dark: NDArray[np.bool_]
    pixels: NDArray[np.object_]
    modal_residual: NDArray[np.float32]
    modal_command: NDArray[np.float32]

    @property
    def sent(self) -> NDArray[np.bool_]:
        """Which entries had a command sent. The others have zero slopes, so leave them out of a mean."""
        return np.asarray(self.outcome == "sent")

    @property
    def gain_share(self) -> NDArray[np.float64]:
        """What the guards left of the gain, from 0 to 1. The ramp after closing comes on top."""
        return np.asarray(_guards.gain_share(self.guard))

    @property
    def walking(self) -> NDArray[np.bool_]:
        """Whether no actuator could move by more than its walk's step."""
        return np.asarray(_guards.is_walking(self.guard))

    @property
    def muted(self) -> NDArray[np.bool_]:
        """Whether a guard kept the disturbance from playing."""
        return np.asarray(_guards.is_muted(self.guard))

    @property
    def has_pixels(self) -> NDArray[np.bool_]:
        return np.array([images is not None for images in self.pixels], dtype=bool)

    def images(self, sensor: int = 0) -> NDArray[Any]:
        """One sensor's raw pixels, as `[entry, y, x]`, of the entries that have them."""
        images = [images[sensor] for images in self.pixels if images is not None]
        return np.stack(images) if images else np.empty((0, 0, 0))

    def __len__(self) -> int:
        return len(self.serial)

    @overload
    def __getitem__(self, rows: int | np.integer[Any]) -> Frame: ...
    @overload
    def __getitem__(self, rows: slice | Sequence[int] | NDArray[Any]) -> "Frames": ...
    def __getitem__(self, rows: Any) -> "Frame | Frames":
        picked = {name: column[rows] for name, column in vars(self).items()}
        if not isinstance(rows, int | np.integer):
            return Frames(**picked)
        plain: dict[str, Any] = {name: value.item() for name, value in picked.items() if isinstance(value, np.generic)}
        return Frame(**picked | plain)

    def __iter__(self) -> Iterator[Frame]:
        return (self[row] for row in range(len(self)))

    def __repr__(self) -> str:
        span = f", frames {self.frame[0]} to {self.frame[-1] + self.count[-1] - 1}" if len(self) else ""
        return f"<Frames: {len(self)} entries{span}>"


def distance(start: Any, end: Any) -> Any:
    """How many frames `end` lies after `start`, or before it if negative. Frame numbers wrap."""
    return (end - start + FRAME_NUMBERS // 2) % FRAME_NUMBERS - FRAME_NUMBERS // 2


def join(parts: Sequence[Frames]) -> Frames:
    return Frames(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in vars(parts[0])})


def without_first(frames: Frames, count: int) -> Frames:
    """What is left after so many frame numbers, which may end within a run of dropped frames."""
    ends = np.cumsum(frames.count)
    row = int(np.searchsorted(ends, count, side="right"))
    rest = frames[row:]
    if len(rest) == 0 or ends[row] - rest.count[0] == count:
        return rest
    rest = dataclasses.replace(rest, frame=rest.frame.copy(), count=rest.count.copy(), missed=rest.missed.copy())
    rest.frame[0] = (rest.frame[0] + rest.count[0] - (ends[row] - count)) % FRAME_NUMBERS
    rest.count[0] = ends[row] - count
    rest.missed[0] = 0
    return rest


def one_row_each(frames: Frames, count: int) -> Frames:
    """Up to so many of the first frame numbers, with a run of dropped frames spread over as many rows."""
    if np.all(frames.count[:count] == 1):
        return frames[:count]
    ends = np.cumsum(frames.count)
    places = np.arange(min(count, ends[-1]))
    rows = np.searchsorted(ends, places, side="right")
    within = places - (ends - frames.count)[rows]
    spread = frames[rows]
    return dataclasses.replace(
        spread,
        frame=(spread.frame + within) % FRAME_NUMBERS,
        count=np.ones_like(spread.count),
        missed=np.where(within == 0, spread.missed, 0),
    )
