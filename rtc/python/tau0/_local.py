"""Connections to a controller's Unix sockets, which are in the abstract namespace and for its own user only."""

import os
import socket
import struct

PEER = struct.Struct("iII")
NAME_BYTES = 108


def address_of(name: str) -> bytes:
    return b"\0" + name.encode().ljust(NAME_BYTES - 1, b"\0")


def connect_to(connection: socket.socket, name: str) -> bool:
    """Whether a process of this user listens there."""
    try:
        connection.connect(address_of(name))
    except OSError:
        return False
    _, user, _ = PEER.unpack(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, PEER.size))
    return bool(user == os.geteuid())
