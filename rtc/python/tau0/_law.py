"""A Python function as the control law: the other end of rtc/realtime/stages/python_law.cpp."""

import contextlib
import dataclasses
import os
import socket
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._config import read_config
from ._errors import InputError, LinkError, StateError
from ._local import address_of, connect_to

LIBRARY = "python"
REQUEST = struct.Struct("=Q4I")
ANSWER = struct.Struct("=Q2I")


@dataclasses.dataclass(frozen=True, eq=False)
class LawInput:
    """One frame of a closed loop. The arrays are the law's to keep. All but `slopes` have a value for each output."""

    frame: int
    closed_frames: int
    """Commands since the loop closed. At 0, forget the past."""
    slopes: NDArray[np.float32]
    residual: NDArray[np.float32]
    """The control matrix times the slopes."""
    state: NDArray[np.float32]
    """The last command less its base, after the limits; or the modes' coefficients."""
    gain: NDArray[np.float32]
    retention: NDArray[np.float32]
    """The integrator would want `retention * state - gain * residual`."""


Law: TypeAlias = Callable[[LawInput], ArrayLike | None]


def python_plugin(config: dict[str, Any]) -> dict[str, Any] | None:
    plugins = config.get("plugins")
    entries = [entry for entry in plugins if isinstance(entry, dict)] if isinstance(plugins, list) else []
    return next((entry for entry in entries if entry.get("library") == LIBRARY), None)


def wanted_state(result: ArrayLike, outputs: int) -> NDArray[np.float32]:
    try:
        values = np.asarray(result)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"the control law's result is not an array: {error}") from None
    if values.shape != (outputs,) or values.dtype.kind not in "uif":
        raise InputError(
            f"the control law returned {values.dtype} of the shape {values.shape}, but needs {outputs} real numbers",
            "that is one for each row of the control matrix",
        )
    return values.astype(np.float32, copy=False)


class LawServer:
    """Answers the requests of the controller that runs `config`, until the stack closes."""

    def __init__(self, stack: contextlib.ExitStack, config: Path, law: Law) -> None:
        plugin = python_plugin(read_config(config))
        if plugin is None:
            raise InputError(
                f"{config} has no Python control law", 'add "plugins": [{"name": "law", "library": "python"}]'
            )
        folder = config.parent.stat()
        name = f"tau0-law-1-{folder.st_dev:x}-{folder.st_ino:x}-{plugin.get('argument', '')}"
        try:  # A second one would else wait in line, and take the mirrors over when the first ends.
            stack.enter_context(socket.socket(socket.AF_UNIX)).bind(address_of("claimed-" + name))
        except OSError as error:
            raise StateError(f"cannot be the control law of {config}: {error}", "stop the other one first") from None
        self.connection = stack.enter_context(socket.socket(socket.AF_UNIX))
        if not connect_to(self.connection, name):
            raise LinkError(
                f"no controller of this user runs {config}", "start tau0 run, and wait until it says that it is ready"
            )
        self._law = law
        self._request, self._received = bytearray(REQUEST.size), 0

    def serve(self) -> bool:
        """Wait for some of a request, and answer it if it is whole. Return False once the controller has ended."""
        try:
            size = self.connection.recv_into(memoryview(self._request)[self._received :])
        except ConnectionError:
            return False
        self._received += size
        if self._received == len(self._request) == REQUEST.size:  # The first head tells the size of all.
            *_, slopes, outputs = REQUEST.unpack(self._request)
            self._request += bytes(4 * (slopes + 4 * outputs))
        elif self._received == len(self._request):
            request, self._request, self._received = self._request, bytearray(len(self._request)), 0
            self._answer(request)
        return size > 0

    def _answer(self, request: bytearray) -> None:
        serial, frame, closed_frames, slopes, outputs = REQUEST.unpack_from(request)
        values = np.frombuffer(request, np.float32, offset=REQUEST.size)
        wanted = None
        try:
            result = self._law(LawInput(frame, closed_frames, values[:slopes], *values[slopes:].reshape(4, outputs)))
            wanted = None if result is None else wanted_state(result, outputs)
        finally:  # After an exception too, so that the controller does not wait for its deadline.
            body = bytes(4 * outputs) if wanted is None else wanted.tobytes()
            with contextlib.suppress(ConnectionError):  # The next read finds that out.
                self.connection.sendall(ANSWER.pack(serial, outputs, wanted is None) + body, socket.MSG_NOSIGNAL)


def run_law(config: str | os.PathLike[str], law: Law) -> None:
    """Be the control law of the controller that runs `config`, and return when that ends.

    `law` gets a `LawInput` for each frame of a closed loop. It returns the wanted state, or None to hold the frame.
    An exception from it holds the frame and ends this call.
    """
    with contextlib.ExitStack() as stack:
        server = LawServer(stack, Path(config), law)
        while server.serve():
            pass
