"""A table that may lie in many files, of which only what is indexed gets read."""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ._errors import FormatError, require_format

ITERATION_BYTES = 4 << 20
VECTORS = ("slopes", "command", "modal_residual", "modal_command")  # They keep their axis even if it has one value.
UNSIGNED_ZERO = 32768


class Segment:
    """One FITS table of a recording, with the rows that it had when it was opened.

    astropy reads the headers and lays out the rows, but only those rows are mapped. Its own mapping would convert a
    whole column of unsigned pixels to give one picture, and would take in the room that a running recorder has yet to
    give back.
    """

    def __init__(self, path: Path) -> None:
        from astropy.io import fits  # Here, since it is slow to import and only recordings need it.

        self.path = path
        try:
            with path.open("rb") as file:
                require_format(fits.Header.fromfile(file).get("TAU0FMT"), path)
                header = fits.Header.fromfile(file)
                self._offset = file.tell()
                size = os.fstat(file.fileno()).st_size
            numbers = {header[f"TTYPE{n}"].lower(): n for n in range(1, header["TFIELDS"] + 1)}
            columns = [
                fits.Column(name, header[f"TFORM{n}"], dim=header.get(f"TDIM{n}")) for name, n in numbers.items()
            ]
            self._row = fits.ColDefs(columns).dtype.newbyteorder(">")
            if self._row.itemsize != header["NAXIS1"]:
                raise ValueError("its columns do not fill its rows")
            stated = header["NAXIS2"]
        except (OSError, EOFError, ValueError, KeyError, fits.VerifyError) as error:
            raise FormatError(f"cannot read {path}: {str(error) or 'it ends within its header'}") from None
        self.names = tuple(numbers)
        self._unsigned = {name for name, n in numbers.items() if header.get(f"TZERO{n}") == UNSIGNED_ZERO}
        self.rows: int = min(stated, (size - self._offset) // self._row.itemsize)
        if self.rows < stated:
            warnings.warn(f"{path} is cut short: it has {self.rows} of its {stated} rows", stacklevel=2)

    def stored(self, name: str, start: int, stop: int) -> NDArray[Any]:
        """A column's values as they lie in the file, which stays open only as long as they are held."""
        rows: NDArray[Any] = np.empty(0, self._row)
        if stop > start:
            try:
                rows = np.memmap(self.path, self._row, "r", self._offset + start * self._row.itemsize, stop - start)
            except (OSError, ValueError) as error:
                raise FormatError(f"cannot read {self.path}: {error}") from None
        values = np.asarray(rows[name])
        return values[:, np.newaxis] if name in VECTORS and values.ndim == 1 else values

    def decoded(self, name: str, stored: NDArray[Any]) -> NDArray[Any]:
        """A copy as numpy would have it."""
        if stored.dtype.kind == "S":
            return stored.astype(str)
        if name in self._unsigned:
            return stored.astype(np.uint16) ^ np.uint16(UNSIGNED_ZERO)
        return stored.astype(stored.dtype.newbyteorder("="))


class Column:
    """Indexed like an array, it reads those values into one. `numpy.asarray` reads it all.

    The rows are picked independently of the other axes: `slopes[[1, 5], [0, 2]]` is 2 × 2.
    """

    def __init__(self, name: str, segments: Sequence[Segment], empty: NDArray[Any]) -> None:
        self._name = name
        self._segments = segments
        self._empty = empty
        self._starts = np.cumsum([0, *(segment.rows for segment in segments)])
        self.shape: tuple[int, ...] = (int(self._starts[-1]), *empty.shape[1:])
        self.dtype: np.dtype[Any] = empty.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<Column {self._name}: {' × '.join(map(str, self.shape))} of {self.dtype}>"

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a column cannot become an array without a copy")
        return np.asarray(self[:], dtype)

    # Else `outcome == "sent"` would quietly be False.
    def __eq__(self, other: object) -> Any:
        return self[:] == other

    def __ne__(self, other: object) -> Any:
        return self[:] != other

    def __iter__(self) -> Iterator[Any]:
        step = max(1, ITERATION_BYTES // (self.dtype.itemsize * int(np.prod(self.shape[1:]))))
        for start in range(0, len(self), step):
            yield from self[start : start + step]

    def __getitem__(self, index: Any) -> Any:
        first, *others = index if isinstance(index, tuple) else (index,)
        if first is Ellipsis:
            first, others = (others[0], others[1:]) if len(others) == len(self.shape) else (slice(None), [..., *others])
        rows = self._rows(first)
        values = self._read(rows.reshape(-1), (slice(None), *others))
        return values.reshape(rows.shape + values.shape[1:])[()]

    def _rows(self, index: Any) -> NDArray[np.intp]:
        if isinstance(index, slice):
            return np.arange(*index.indices(len(self)))
        rows = np.asarray(index)
        if rows.dtype == bool and rows.shape == (len(self),):
            return np.flatnonzero(rows)
        if rows.size > 0 and rows.dtype.kind not in "iu":
            raise IndexError(f"rows are picked by whole numbers, a slice, or a mask of {len(self)} values")
        rows = rows.astype(np.intp)
        if np.any((rows < -len(self)) | (rows >= len(self))):
            raise IndexError(f"{self._name} has only {len(self)} rows")
        return np.where(rows < 0, rows + len(self), rows)

    def _read(self, rows: NDArray[np.intp], axes: tuple[Any, ...]) -> NDArray[Any]:
        values = np.empty((len(rows), *self._empty[axes].shape[1:]), self.dtype)
        order = np.argsort(rows, kind="stable")
        bounds = np.searchsorted(rows[order], self._starts)
        for number in np.flatnonzero(np.diff(bounds)).tolist():
            segment = self._segments[number]
            places = order[bounds[number] : bounds[number + 1]]
            own = rows[places] - self._starts[number]
            stored = segment.stored(self._name, int(own[0]), int(own[-1]) + 1)
            values[places] = segment.decoded(self._name, stored[axes][own - own[0]])
        return values


class DerivedColumn(Column):
    """One that no file has: `compute` makes its values for some rows."""

    def __init__(self, name: str, segments: Sequence[Segment], compute: Callable[[NDArray[np.intp]], Any]) -> None:
        super().__init__(name, segments, compute(np.empty(0, np.intp)))
        self._compute = compute

    def _read(self, rows: NDArray[np.intp], axes: tuple[Any, ...]) -> NDArray[Any]:
        values = np.empty((len(rows), *self._empty[axes].shape[1:]), self.dtype)
        step = max(1, ITERATION_BYTES // (8 * int(np.prod(self.shape[1:]))))
        for start in range(0, len(rows), step):
            values[start : start + step] = self._compute(rows[start : start + step])[axes]
        return values


class Table:
    """The columns of docs/recording.md by their names, in lower case or capitals. Its length is its count of rows."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._segments = [Segment(path) for path in paths]
        self.names: tuple[str, ...] = self._segments[0].names if paths else ()
        """Those of its columns. There are none if the table has no file."""

    def __len__(self) -> int:
        return sum(segment.rows for segment in self._segments)

    def __repr__(self) -> str:
        return f"<Table: {len(self)} rows of {', '.join(self.names) or 'nothing'}>"

    def __contains__(self, name: str) -> bool:
        return name.lower() in self.names

    def __getitem__(self, name: str) -> Column:
        if not isinstance(name, str):
            raise TypeError('a table is indexed by the name of a column, and that by rows: table["frame"][:10]')
        name = name.lower()
        if not self._segments:
            return Column(name, [], np.empty(0))
        if name not in self.names:
            raise KeyError(f"there is no column {name}, but {', '.join(self.names)}")
        first = self._segments[0]
        return Column(name, self._segments, first.decoded(name, first.stored(name, 0, 0)))
