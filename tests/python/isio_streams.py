"""A site's ImageStreamIO streams, which the site's library creates, writes and reads. They lie in a private folder."""

import atexit
import ctypes
import fcntl
import functools
import os
import shutil
import struct
import tempfile
from pathlib import Path

import numpy as np
from harness import HANG_LIMIT_S, PROGRAM, eventually

PEER = PROGRAM.parent / "tests" / "libisio_peer.so"
TYPES = {1: "u1", 3: "u2", 4: "i2", 9: "f4", 10: "f8"}
HISTORY = 256


@functools.cache
def folder():
    """The library reads MILK_SHM_DIR only once."""
    os.environ["MILK_SHM_DIR"] = made = tempfile.mkdtemp(prefix="isio-test-", dir="/dev/shm")
    atexit.register(shutil.rmtree, made)
    return Path(made)


@functools.cache
def peer():
    folder()
    library = ctypes.CDLL(PEER)
    library.peer_create.restype = library.peer_open.restype = ctypes.c_void_p
    library.peer_read.restype = ctypes.c_bool
    return library


def path_of(name):
    return folder() / f"{name}.im.shm"


class Stream:
    """With a shape, in numpy's order, it creates or replaces the stream; three axes make a circular buffer."""

    def __init__(self, name, shape=None, dtype="f4", history=0):
        self.path = path_of(name)
        if shape is None:
            image = peer().peer_open(name.encode())
        else:
            code = {value: key for key, value in TYPES.items()}[dtype]
            sizes = (ctypes.c_uint32 * 3)(*reversed(shape))
            mask = os.umask(0)
            image = peer().peer_create(name.encode(), len(shape), sizes, code, history)
            os.umask(mask)
        assert image, name
        self._image = ctypes.c_void_p(image)
        width, height, _, code, *_ = self._describe()
        self.shape, self.dtype = (height or 1, width), np.dtype(TYPES[code])

    def __del__(self):
        peer().peer_close(self._image)

    def _describe(self):
        words = (ctypes.c_uint64 * 6)()
        peer().peer_describe(self._image, words)
        return list(words)

    @property
    def count(self):
        return self._describe()[4]

    @property
    def frame(self):
        return self._describe()[5]

    def wait_for_controller(self):
        """Until tau0 has attached to it, and so locks its first byte."""
        probe = struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, 0, 1, 0)
        with self.path.open("r+b") as file:
            eventually(lambda: fcntl.fcntl(file, fcntl.F_OFD_GETLK, probe)[0] != fcntl.F_UNLCK)
        return self

    def write(self, values, skipped=0):
        data = np.broadcast_to(values, self.shape).astype(self.dtype).tobytes()
        peer().peer_write(self._image, data, ctypes.c_size_t(len(data)), ctypes.c_int64(skipped))

    def write_unfinished(self):
        peer().peer_write_unfinished(self._image)

    def flood(self, frames):
        peer().peer_flood(self._image, frames)

    def read(self, limit_s=0):
        values = np.empty(self.shape, self.dtype)
        assert peer().peer_read(self._image, values.ctypes, limit_s), "no post came"
        return values

    def receive(self):
        """After a post to its semaphore."""
        return self.read(HANG_LIMIT_S)

    def history(self):
        """All that it was sent, if it was created with `history`."""
        assert self.count < HISTORY
        rows = np.empty((self.count, *self.shape), self.dtype)
        for count, row in enumerate(rows, 1):
            peer().peer_recall(self._image, ctypes.c_uint64(count), row.ctypes)
        return rows
