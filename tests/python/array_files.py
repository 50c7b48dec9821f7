"""Asks the program what it reads from a file, and writes FITS without a library's tidiness."""

import json
import subprocess

import numpy as np
from astropy.io import fits
from harness import HANG_LIMIT_S, PROGRAM


def tau0(*arguments, status=0):
    done = subprocess.run([PROGRAM, *arguments], capture_output=True, timeout=HANG_LIMIT_S, check=False)
    output = (done.stdout + done.stderr).decode()
    assert done.returncode == status, output
    return output


def slopes_system(slopes, actuators, matrix):
    """Its command is minus the matrix times the frame."""
    return {
        "format": 1,
        "rate_hz": 1000,
        "sensors": [{"name": "wfs", "type": "slopes", "count": slopes}],
        "reconstructor": {"matrix": str(matrix)},
        "controller": {"gain": 1, "leak": 1},
        "mirrors": [{"name": "dm", "actuators": actuators, "limit": 3e38}],
    }


class Reader:
    """Gives the values in f32, as rows × columns."""

    def __init__(self, folder):
        self.folder = folder
        self.path = folder / "array"

    def _process(self, config, frames, status):
        (self.folder / "config.json").write_text(json.dumps(config))
        arguments = (self.folder / "config.json", frames, "--out", self.folder / "out", "--engine", "cpu")
        return tau0("process", *arguments, status=status)

    def as_matrix(self, name, rows, columns, status=0):
        np.save(self.folder / "identity.npy", np.eye(columns, dtype="f4"))
        output = self._process(slopes_system(columns, rows, name), self.folder / "identity.npy", status)
        return output if status else -fits.getdata(self.folder / "out" / "commands.fits", memmap=False).T

    def as_frames(self, name, columns):
        np.save(self.folder / "zeros.npy", np.zeros((1, columns), "f4"))
        self._process(slopes_system(columns, 1, "zeros.npy"), name, 0)
        return fits.getdata(self.folder / "out" / "slopes.fits", memmap=False)

    def check(self, expected, content=None, extension=""):
        """A matrix and frames are read in different ways: as floats, and as doubles."""
        if content is not None:
            self.path.write_bytes(content)
        expected = np.asarray(expected).astype("f4")
        rows = expected.reshape(len(expected), -1)
        np.testing.assert_array_equal(self.as_matrix(f"{self.path}{extension}", *rows.shape), rows)
        if expected.ndim == 2:
            np.testing.assert_array_equal(self.as_frames(f"{self.path}{extension}", rows.shape[1]), rows)

    def refuses(self, words, content=None, shape=(3, 4)):
        if content is not None:
            self.path.write_bytes(content)
        output = self.as_matrix(self.path, *shape, status=2)
        for word in [str(self.path), *words]:
            assert word in output, output


def padded(content, filler=b"\0"):
    return content + filler * (-len(content) % 2880)


def unit(cards, data=b"", filler=b" ", end="END"):
    header = b"".join(card.encode("latin-1").ljust(80, filler) for card in [*cards, end])
    return padded(header, filler) + padded(data)
