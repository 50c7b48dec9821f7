"""A disk that a test can fill: a tmpfs in a mount namespace that only the wrapped program has."""

import contextlib
import os
import subprocess
from pathlib import Path

import pytest


def small_disk(folder, size):
    """Return the wrapper for a program that is to find such a disk at this new folder."""
    folder.mkdir()
    wrapper = ["unshare", "-Urm", "sh", "-c", f'mount -t tmpfs -o size={size} none {folder} && exec "$@"', "-"]
    if subprocess.run([*wrapper, "true"], capture_output=True).returncode != 0:
        pytest.skip("no small disk can be mounted here")
    return wrapper


@contextlib.contextmanager
def held_open(process, folder):
    """Give a path to the process's disk, which any process can use, and which outlasts that one."""
    descriptor = os.open(f"/proc/{process.popen.pid}/root{folder}", os.O_RDONLY)
    try:
        yield Path(f"/proc/{os.getpid()}/fd/{descriptor}")
    finally:
        os.close(descriptor)


def fill(disk):
    """Return the file that has taken all the room."""
    ballast = disk / "ballast"
    with ballast.open("wb", buffering=0) as file, pytest.raises(OSError, match="No space left"):  # noqa: PT012
        while True:
            file.write(bytes(4096))
    return ballast
