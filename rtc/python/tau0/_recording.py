"""A folder that --record or --dump has written, or is writing."""

import json
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _guards
from ._changes import Change, load_array
from ._documents import modes_of
from ._errors import FormatError, InputError, require_format
from ._table import Column, DerivedColumn, Table

DESCRIPTION = "recording.json"


def read_description(folder: Path) -> dict[str, Any]:
    path = folder / DESCRIPTION
    if not os.path.isfile(path):
        raise InputError(
            f"{folder} holds no recording: there is no {DESCRIPTION}",
            "name the folder that --record was given, or a fault-NNNN folder in it",
        )
    try:
        description = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise FormatError(f"cannot read {path}: {error}") from None
    require_format(description.get("format") if isinstance(description, dict) else None, path)
    return dict(description)


def read_completeness(folder: Path) -> tuple[bool | None, dict[str, int]]:
    """Whether it was closed, and what it lost. The recordings of tau0 0.1.0 do not tell."""
    path = folder / "completeness.json"
    try:
        # The recorder empties the file if it has a loss to note and the disk refuses even that.
        state = json.loads(path.read_bytes() or '{"closed": false, "lost": {"files": 1}}')
        return state["closed"], {name: count for name, count in state["lost"].items() if count}
    except FileNotFoundError:
        return None, {}
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise FormatError(f"cannot read {path}: {error}") from None


def segments(folder: Path, stem: str) -> list[Path]:
    # A writer that has just opened a file, or was killed then, leaves it empty.
    return [path for path in sorted(folder.glob(f"{stem}-{'[0-9]' * 6}.fits")) if path.stat().st_size > 0]


class FrameTable(Table):
    """The frames, with the columns that live `Frames` decode too."""

    def __init__(self, paths: Sequence[Path], description: Mapping[str, Any]) -> None:
        super().__init__(paths)
        self._description = description
        self._derived: dict[str, Callable[[NDArray[np.intp]], Any]] = {
            "guard": self._guard,
            "gain_share": lambda rows: _guards.gain_share(self._guard(rows)),
            "walking": lambda rows: _guards.is_walking(self._guard(rows)),
            "muted": lambda rows: _guards.is_muted(self._guard(rows)),
            "dark": self._dark,
        }

    def __contains__(self, name: str) -> bool:
        return super().__contains__(name) or (bool(self.names) and name.lower() in self._derived)

    def __getitem__(self, name: str) -> Column:
        if isinstance(name, str) and name in self and name.lower() not in self.names:
            return DerivedColumn(name.lower(), self._segments, self._derived[name.lower()])
        return super().__getitem__(name)

    def _guard(self, rows: NDArray[np.intp]) -> Any:
        return self["guard"][rows] if "guard" in self.names else np.zeros(len(rows), np.int64)

    def _dark(self, rows: NDArray[np.intp]) -> Any:
        dark = _guards.dark_slopes(self["slopes"][rows], self._description["sensors"], "guard" in self.names)
        return dark & ((self["outcome"][rows] == "sent") & (self["dark_windows"][rows] > 0))[:, np.newaxis]


class Recording:
    """What the folder holds at this moment. Open it again to see what a running controller has added since.

    Only the headers are read now, and no file is kept open.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).absolute()
        self.description = read_description(self.folder)
        """All of recording.json."""
        closed, lost = read_completeness(self.folder)
        self.closed = closed
        """False while its controller runs, or if that was killed. None if the recording does not tell."""
        self.lost = lost
        """What it lacks, such as `{"rows": 666}`; empty if no loss was counted."""
        if lost:
            warnings.warn(f"{self.folder} is not whole: it has lost {lost}", stacklevel=2)
        # First, so that each of its rows finds its pixels.
        self.frames: Table = FrameTable(segments(self.folder, "frames"), self.description)
        self.pixels = Table(segments(self.folder, "pixels"))
        self.events = Table([self.folder / "events.fits"])
        self.takeovers = Table([self.folder / "takeovers.fits"])
        self._changes = Table([self.folder / "changes.fits"])
        # A dump's description is written last.
        self._faults = [path.parent for path in sorted(self.folder.glob(f"fault-*/{DESCRIPTION}"))]

    def __repr__(self) -> str:
        return f"<Recording in {self.folder}: {len(self.frames)} rows of frames>"

    @cached_property
    def changes(self) -> dict[int, Change]:
        """The parameter sets by their versions, in order."""
        columns = [self._changes[name][:].tolist() for name in self._changes.names]
        rows = (dict(zip(self._changes.names, values, strict=True)) for values in zip(*columns, strict=True))
        return {row["version"]: Change(self.folder, self.description, row) for row in rows}

    @cached_property
    def faults(self) -> list["Recording"]:
        """The dumps that are finished, in order. Each has its reason in `description["fault"]`."""
        return [Recording(folder) for folder in self._faults]

    def modes_of(self, block: str) -> slice:
        """A block's part of any array that has a value for each mode."""
        return modes_of(self.description, block)

    def sites(self, sensor: int = 0) -> NDArray[np.int64]:
        """Each window's first pixel, or each valid pixel, as `[x, y]` in slope order."""
        return load_array(self.folder, self.description["sensors"][sensor]["sites"]).astype(np.int64)
