"""Asks a controller on this machine how a frame ended, by the protocol of rtc/realtime/transport/frame_ack.hpp."""

import os
import select
import socket
import struct
from collections.abc import Iterable

from ._batch import OUTCOMES
from ._errors import LinkError, StateError
from ._law import LawServer
from ._local import connect_to

REQUEST = struct.Struct("=I")
ACK = struct.Struct("=IB??x")


def string_hash(key: bytes) -> int:
    """std::hash<std::string> of 64-bit libstdc++, which is MurmurHash64A."""
    factor, mask = 0xC6A4A7935BD1E995, (1 << 64) - 1
    value = 0xC70F6907 ^ len(key) * factor & mask
    for at in range(0, len(key), 8):
        word = int.from_bytes(key[at : at + 8], "little")
        if at + 8 <= len(key):
            word = word * factor & mask
            word = (word ^ word >> 47) * factor & mask
        value = (value ^ word) * factor & mask
    value = (value ^ value >> 47) * factor & mask
    return value ^ value >> 47


class Acks:
    def __init__(
        self, connection: socket.socket, addresses: Iterable[str], timeout_s: float, law: LawServer | None
    ) -> None:
        """`addresses` are the sources and then the sinks. The law is served while an answer is awaited."""
        key = str(os.stat("/dev/shm").st_dev) + "".join(addresses)
        if not connect_to(connection, f"tau0-ack-1-{string_hash(key.encode())}"):
            raise LinkError(
                "no controller of this user runs with these sources and sinks",
                "start tau0 run with the same configuration, and wait until it says that it is ready",
            )
        self._connection = connection
        self._timeout_s = timeout_s
        self._law = law
        self._is_due = False
        self._poll = select.poll()
        self._poll.register(connection, select.POLLIN)
        if law is not None:
            self._poll.register(law.connection, select.POLLIN)

    def settle(self) -> None:
        """Wait out a request that an exception broke off. The controller answers for one frame at a time."""
        if self._is_due:
            self._receive()

    def outcome_of(self, frame: int) -> str:
        try:
            self._connection.send(REQUEST.pack(frame), socket.MSG_NOSIGNAL)
        except OSError:
            raise self._ended() from None
        self._is_due = True
        _, outcome, has_ended, _ = ACK.unpack(self._receive())
        if not has_ended:
            raise StateError(f"the controller has not dealt with frame {frame}", "see the alarms in its status")
        return str(OUTCOMES[outcome])

    def _wait(self) -> None:
        while ready := dict(self._poll.poll(1000 * self._timeout_s)):
            if self._connection.fileno() in ready or (self._law is not None and not self._law.serve()):
                return
        raise LinkError(
            f"the controller has not answered for {self._timeout_s:g} s", "see whether its process is stopped"
        )

    def _receive(self) -> bytes:
        self._wait()
        try:
            answer = self._connection.recv(ACK.size, socket.MSG_DONTWAIT)
        except OSError:
            raise self._ended() from None
        self._is_due = False
        if not answer:
            raise self._ended()
        return answer

    @staticmethod
    def _ended() -> LinkError:
        return LinkError("the controller has ended", "see its log; a new run needs a new LockStep")
