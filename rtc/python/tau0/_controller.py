"""What an operator can ask of a running controller."""

import io
import os
from collections.abc import Mapping, Sequence
from typing import cast
from urllib.parse import quote, urlencode

import numpy as np
from numpy.typing import NDArray

from ._documents import Receipt, Recorded, Status, System, index_of, modes_of
from ._errors import FormatError, InputError
from ._form import Form, Value
from ._frames import Frames
from ._link import Link
from ._stream import Stream

DEFAULT_ADDRESS = "127.0.0.1:7070"
SMALL_FORM_BYTES = 1 << 20  # Every controller takes this much.
MOST_HEADER_BYTES = 4096


def with_own_conventions(settings: Mapping[str, Value]) -> dict[str, Value]:
    """Declare that arrays lie as `get` gives them, or the configuration's conventions would scramble them unnoticed.

    One key is enough, since an array that comes with any takes none from the configuration.
    """
    own: dict[str, Value] = {}
    for key, value in settings.items():
        if not isinstance(key, str) or isinstance(value, str | os.PathLike):
            continue
        if key == "reconstructor.matrix" or key.endswith(".matrix_without"):
            own["reconstructor.transpose"] = False
        elif key.startswith("sensors") and key.endswith(".reference"):
            own[key + "_valid_slopes"] = None
    return {**settings, **{key: value for key, value in own.items() if key not in settings}}


class Controller:
    """Made by `connect`. It holds no connection, so there is nothing to close, and threads may share it."""

    def __init__(self, link: Link) -> None:
        self._link = link

    def __repr__(self) -> str:
        return f"<Controller at {self._link.address}>"

    def status(self) -> Status:
        return cast(Status, self._link.document("/v1/status"))

    def system(self) -> System:
        return cast(System, self._link.document("/v1/system"))

    def set(self, settings: Mapping[str, Value], *, force: bool = False) -> Receipt:
        """Change all these keys between two frames, or none of them.

        A value is a number, a bool, None, an array, or the path of a file with an array on this machine.
        A `range` is `(low, high)`. `disabled` and `slaved` take actuators' numbers, or a mask of bool or float.
        A key with a value for each mode also takes one number for all. A gain above 2 needs `force`.
        """
        form = Form(with_own_conventions(settings))
        # A controller that refuses a body does not read it, and its reason could be lost with the connection.
        if form.size > SMALL_FORM_BYTES and form.size > (limit := self.status()["max_body_bytes"]):
            raise InputError(
                f"{form.largest_key}: the upload has {form.size} bytes, but this controller's limit is {limit}",
                "that is enough for all of its arrays in double precision: check the shape",
            )
        path = "/v1/parameters?force=1" if force else "/v1/parameters"
        return cast(Receipt, self._link.change(path, form, is_long=True))

    def get(self, key: str) -> NDArray[np.float32]:
        """The array in force. The numbers are in the status, under "parameters"."""
        content = self._link.read("/v1/arrays/" + quote(key, safe=""))
        header = io.BytesIO(content[:MOST_HEADER_BYTES])
        try:
            np.lib.format.read_magic(header)
            shape, _, kind = np.lib.format.read_array_header_1_0(header)
            return np.frombuffer(content, kind, offset=header.tell()).reshape(shape)
        except ValueError as error:
            raise FormatError(f"{key}: the answer is not an array: {error}") from None

    # Not `open` and `close`: whoever meant to close a connection would set the mirrors in motion.
    def open_loop(self) -> Receipt:
        """Zero the state. The mirrors walk to their base."""
        return cast(Receipt, self._link.change("/v1/open"))

    def close_loop(self) -> Receipt:
        """Start the control law, up the gain ramp."""
        return cast(Receipt, self._link.change("/v1/close"))

    def hold_loop(self) -> Receipt:
        """Freeze the state. The other command channels still act."""
        return cast(Receipt, self._link.change("/v1/hold"))

    def close_blocks(self, *names: str) -> Receipt:
        """Close these blocks of modes together. If the whole loop is open, they wait for `close_loop`."""
        return self._set_closed("block", names, True)

    def open_blocks(self, *names: str) -> Receipt:
        """Let these blocks fade to zero, while the other modes go on."""
        return self._set_closed("block", names, False)

    def close_mirrors(self, *names: str) -> Receipt:
        """Close these mirrors together. If the whole loop is open, they wait for `close_loop`."""
        return self._set_closed("mirror", names, True)

    def open_mirrors(self, *names: str) -> Receipt:
        """Let these mirrors fade to their base, while the others go on."""
        return self._set_closed("mirror", names, False)

    def _set_closed(self, kind: str, names: Sequence[str], is_closed: bool) -> Receipt:
        system = self.system()
        return self.set({f"{kind}s[{index_of(system, kind, name)}].closed": is_closed for name in names})

    def modes_of(self, block: str) -> slice:
        """A block's part of any array that has a value for each mode."""
        return modes_of(self.system(), block)

    def stop(self) -> Status:
        """End the run, and return once the mirrors are safe and the recording is closed."""
        return cast(Status, self._link.change("/v1/stop", is_long=True))

    def start_recording(self, name: str | None = None, *, pixels_every: int = 0) -> Recorded:
        """Record each frame from now on, in a new folder of the controller's --record-root. By default, the time is
        its name. With `pixels_every`, each whole frame whose number is a multiple of it has its pixels."""
        return self._record("start", name=name, pixels=pixels_every)

    def stop_recording(self) -> Recorded:
        """Return once the recording is closed."""
        return self._record("stop")

    def record_last(self, name: str | None = None, *, seconds: float | None = None) -> Recorded:
        """Save the last seconds as a recording, or by default all that the telemetry still has."""
        return self._record("last", name=name, seconds=seconds)

    def _record(self, action: str, **options: object) -> Recorded:
        query = urlencode({name: value for name, value in options.items() if value is not None}, quote_via=quote)
        return cast(Recorded, self._link.change(f"/v1/record/{action}?{query}".rstrip("?"), is_long=True))

    def stream(
        self,
        *,
        first_frame: int | None = None,
        pixels_every: int = 0,
        arrays: bool = True,
        timeout_s: float | None = None,
    ) -> Stream:
        """Follow the telemetry from now on, or from `first_frame`, which may have passed or be yet to come.

        With `pixels_every`, each whole frame whose number is a multiple of it has its pixels. Without `arrays`, slopes,
        commands and modes are empty. If no frame comes for `timeout_s`, reading raises StateError.
        """
        return Stream(self._link, first_frame, pixels_every, arrays, timeout_s)

    def take(
        self,
        count: int,
        *,
        first_frame: int | None = None,
        pixels_every: int = 0,
        arrays: bool = True,
        timeout_s: float | None = 30,
    ) -> Frames:
        """The first `count` frames of a new `stream`, with a row for each frame number, sent or not."""
        stream = self.stream(first_frame=first_frame, pixels_every=pixels_every, arrays=arrays, timeout_s=timeout_s)
        return stream.take(count)


def link_to(address: str | None, token: str | None, timeout_s: float | None = None) -> Link:
    if address is None:
        address = os.environ.get("TAU0_AT") or DEFAULT_ADDRESS
    return Link(address, (os.environ.get("TAU0_TOKEN", "") if token is None else token).strip(), timeout_s)


def connect(address: str | None = None, token: str | None = None) -> Controller:
    """Check that a controller answers at the address that it was given with --control.

    The address is by default that of TAU0_AT, or else 127.0.0.1:7070. The token is by default that of TAU0_TOKEN.
    """
    controller = Controller(link_to(address, token))
    controller.status()
    return controller
