"""HTTP to one controller, with a connection for each request. http.client heeds no proxy and follows no redirect."""

import contextlib
import http.client
import json
import re
from collections.abc import Iterable
from typing import Any

from ._errors import (
    AccessError,
    Error,
    FormatError,
    InputError,
    LinkError,
    NoListenerError,
    StateError,
    require_format,
)
from ._form import Form

CONNECT_TIMEOUT_S = 10
ANSWER_TIMEOUT_S = 30
# The largest matrices take a while to check and to pack, and a stop waits for the mirrors and the recording.
LONG_TIMEOUT_S = 600
READ_ATTEMPTS = 3

BREAKS = (OSError, http.client.HTTPException)
REFUSALS: dict[int, type[Error]] = {401: AccessError, 403: AccessError, 409: StateError}


class Link:
    def __init__(self, address: str, token: str, timeout_s: float | None = None) -> None:
        """`timeout_s` takes the place of each of the usual waits."""
        parts = re.fullmatch(r"(?:http://)?((?:\[([0-9A-Za-z:.%]+)\]|([\w.-]+)):(\d{1,5}))/?", address, re.ASCII)
        if not parts or not 0 < int(parts[4]) < 65536:
            raise InputError(f'found "{address}", but needs ADDRESS:PORT, such as 127.0.0.1:7070 or [::1]:7070')
        if not re.fullmatch(r"[!-~]*", token):
            raise InputError("a token needs printable ASCII characters, without spaces")
        self.address = parts[1]
        self._host = parts[2] or parts[3]
        self._port = int(parts[4])
        self._timeout_s = timeout_s
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}

    def read(self, path: str) -> bytearray:
        """GET, which is repeated if it breaks off: the controller drops the connection of a process that is paused."""
        for _ in range(READ_ATTEMPTS):
            try:
                return self._exchange("GET", path, {}, (), ANSWER_TIMEOUT_S)
            except BREAKS as error:
                cause = error
        raise LinkError(f"the connection to {self.address} broke off: {cause}") from cause

    def document(self, path: str) -> Any:
        return self._parse(self.read(path))

    def change(self, path: str, form: Form | None = None, *, is_long: bool = False) -> Any:
        """POST, which is never repeated: the first one may have been carried out."""
        headers = {"Content-Length": str(form.size), "Content-Type": form.type} if form else {"Content-Length": "0"}
        timeout_s = LONG_TIMEOUT_S if is_long else ANSWER_TIMEOUT_S
        try:
            return self._parse(self._exchange("POST", path, headers, form or (), timeout_s))
        except BREAKS as error:
            raise LinkError(
                f"the connection to {self.address} broke off: {error}", "see the status for whether the change was made"
            ) from error

    def _connect(self) -> http.client.HTTPConnection:
        connection = http.client.HTTPConnection(self._host, self._port, timeout=self._timeout_s or CONNECT_TIMEOUT_S)
        try:
            connection.connect()
        except (OSError, UnicodeError) as error:
            kind = NoListenerError if isinstance(error, ConnectionRefusedError) else LinkError
            raise kind(
                f"no controller answers at {self.address}: {error}", "start it with --control ADDRESS:PORT"
            ) from None
        return connection

    def _exchange(
        self, method: str, path: str, headers: dict[str, str], body: Iterable[bytes | memoryview], timeout_s: float
    ) -> bytearray:
        with contextlib.closing(self._connect()) as connection:
            connection.sock.settimeout(self._timeout_s or timeout_s)
            # A controller that refuses a body does not read it to its end, but its reason may still be here.
            with contextlib.suppress(ConnectionError):
                connection.request(method, path, headers=self._headers | headers)
                for piece in body:
                    connection.send(piece)
            with connection.getresponse() as response:
                if response.length is None:
                    raise self._not_tau0()
                content = bytearray(response.length)  # So that arrays can lie in it, and be written to.
                rest = memoryview(content)
                while rest and (size := response.readinto(rest)):
                    rest = rest[size:]
                if rest:
                    raise http.client.HTTPException(f"the answer lacks its last {len(rest)} bytes")
        if response.status == 200:
            return content
        refusal = self._parse(content)
        kind = REFUSALS.get(response.status, InputError if response.status < 500 else Error)
        raise kind(refusal.get("error", f"status {response.status}"), refusal.get("hint", ""))

    def _parse(self, content: bytearray) -> Any:
        try:
            document = json.loads(content)
            found = document["format"]
        except (ValueError, TypeError, KeyError):
            raise self._not_tau0() from None
        require_format(found, f"the controller at {self.address}")
        return document

    def _not_tau0(self) -> FormatError:
        return FormatError(f"what answers at {self.address} is not tau0")
