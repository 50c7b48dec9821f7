"""Settings as a multipart form. Its size is known ahead, and its arrays and files are read only as it is sent."""

import io
import json
import os
import re
import secrets
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._errors import InputError

Value: TypeAlias = ArrayLike | str | os.PathLike[str] | None

PIECE_BYTES = 1 << 20
UNQUOTABLE = re.compile(r'[\x00-\x1f";]')


class Content(NamedTuple):
    """A part's bytes: `start`, and then `size` more from `pieces`."""

    start: bytes
    file_name: str = ""
    size: int = 0
    pieces: Callable[[], Iterator[bytes | memoryview]] = lambda: iter(())


def array_pieces(array: NDArray[Any]) -> Iterator[bytes | memoryview]:
    if array.flags.c_contiguous:
        whole = array.reshape(-1).view(np.uint8).data
        for at in range(0, len(whole), PIECE_BYTES):
            yield whole[at : at + PIECE_BYTES]
    else:
        count = PIECE_BYTES // array.itemsize
        for piece in np.nditer(array, flags=["external_loop", "buffered"], order="C", buffersize=count):
            yield np.asarray(piece).tobytes()


def array_content(array: NDArray[Any]) -> Content:
    fields = np.lib.format.header_data_from_array_1_0(array)
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, fields)
    stored = array.T if fields["fortran_order"] else array
    return Content(header.getvalue(), "array.npy", array.nbytes, lambda: array_pieces(stored))


def file_pieces(key: str, path: Path, size: int) -> Iterator[bytes]:
    try:
        with path.open("rb") as file:
            while size > 0:
                piece = file.read(min(size, PIECE_BYTES))
                if not piece:
                    raise InputError(f"{key}: {path} became shorter while it was sent, so nothing was changed")
                size -= len(piece)
                yield piece
    except OSError as error:
        raise InputError(f"{key}: cannot read {path}: {error.strerror}") from None


def file_content(key: str, name: str) -> Content:
    # As in the configuration, "name.h5[group/set]" picks an array. The controller takes that from the part's file name.
    file = name if os.path.isfile(name) else re.sub(r"\[[^][]*\]$", "", name)
    path = Path(file)
    if not os.path.isfile(path):
        raise InputError(f"{key}: there is no file {name}", "a text names a file with an array")
    size = path.stat().st_size
    shown = UNQUOTABLE.sub("?", path.name + name.removeprefix(file))
    return Content(b"", shown, size, lambda: file_pieces(key, path, size))


def is_mirrors(key: str, *ends: str) -> bool:
    """A plug-in's parameter may have any name."""
    return key.startswith("mirrors") and key.endswith(ends)


def is_list(key: str, array: NDArray[Any]) -> bool:
    """Whether it is a range's two ends or the numbers of actuators, and not a value for each actuator."""
    if is_mirrors(key, ".range"):
        return array.shape == (2,)
    if not is_mirrors(key, ".disabled", ".slaved") or array.ndim != 1:
        return False
    if array.dtype.kind in "iu" and len(np.unique(array)) < len(array):
        raise InputError(f"{key}: the list has an actuator twice", "if it is a mask, give it as bool")
    return array.dtype.kind in "iu" or len(array) == 0


def content_of(key: str, value: Value) -> Content:
    if value is None:
        return Content(b"null")
    if isinstance(value, str | os.PathLike):
        return file_content(key, os.fspath(value))
    if np.ma.is_masked(value):
        raise InputError(f"{key}: the array has masked values", "fill them first")
    try:
        is_pair = is_mirrors(key, ".range") and isinstance(value, list | tuple) and len(value) == 2
        array = np.asarray(np.broadcast_arrays(*cast(Any, value)) if is_pair else value)
    except ValueError as error:
        raise InputError(f"{key}: {error}") from None
    if array.dtype.kind not in "biuf" or array.itemsize > 8:
        raise InputError(
            f"{key}: found {type(value).__name__} of {array.dtype}, but needs real numbers of up to 64 bits, "
            "a path or None"
        )
    if array.ndim == 0 or is_list(key, array):
        return Content(json.dumps(array.tolist(), separators=(",", ":")).encode())
    return array_content(array)


class Form:
    def __init__(self, settings: Mapping[str, Value]) -> None:
        if not settings:
            raise InputError("there is nothing to set")
        boundary = "tau0" + secrets.token_hex(16)
        self.type = f"multipart/form-data; boundary={boundary}"
        self._parts: list[tuple[bytes, Content]] = []
        for key, value in settings.items():
            if not isinstance(key, str) or not key or UNQUOTABLE.search(key):
                raise InputError(f"{key!r} is not a key", 'a key is like "controller.gain" or "mirrors[0].offset"')
            content = content_of(key, value)
            file = f'; filename="{content.file_name}"' if content.file_name else ""
            head = f'--{boundary}\r\nContent-Disposition: form-data; name="{key}"{file}\r\n\r\n'
            self._parts.append((head.encode(errors="replace") + content.start, content))
        self._end = f"--{boundary}--\r\n".encode()
        sizes = {key: len(head) + content.size + 2 for key, (head, content) in zip(settings, self._parts, strict=True)}
        self.size = sum(sizes.values()) + len(self._end)
        self.largest_key = max(sizes, key=sizes.__getitem__)

    def __iter__(self) -> Iterator[bytes | memoryview]:
        for head, content in self._parts:
            yield head
            yield from content.pieces()
            yield b"\r\n"
        yield self._end
