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


class Camera:
    """A seeded Shack-Hartmann sensor with random frames, and the commands that they give from a FITS file."""

    def __init__(self, folder, seed=0, kind="u2", count=None, shape=None):
        random = np.random.default_rng(seed)
        height, width = shape or (random.integers(12, 20), random.integers(21, 40))
        self.folder = folder
        limits = np.iinfo("i2" if kind == "f4" else kind)
        size = (count or random.integers(5, 10), height, width)
        self.frames = random.uniform(limits.min, limits.max + 1, size).astype(kind)
        self.matrix = random.normal(size=(5, 18)).astype("f4")
        self.config = slopes_system(18, 5, "matrix.fits")
        self.config["sensors"][0] = {
            "name": "wfs",
            "type": "shack-hartmann",
            "width": int(width),
            "height": int(height),
            "pixel_type": {"u1": "u8", "u2": "u16", "i2": "i16", "f4": "f32"}[kind],
            "window": 4,
            "grid": {"count": [3, 3]},
        }
        fits.writeto(folder / "matrix.fits", self.matrix, overwrite=True)
        fits.writeto(folder / "frames.fits", self.frames, overwrite=True)
        self.expected = self.commands("frames.fits")
        assert np.all(np.any(self.expected, axis=1))

    def arguments(self, name):
        (self.folder / "config.json").write_text(json.dumps(self.config))
        return "process", self.folder / "config.json", f"{self.folder}/{name}", "--out", self.folder / "out"

    def commands(self, name):
        tau0(*self.arguments(name), "--engine", "cpu")
        return fits.getdata(self.folder / "out" / "commands.fits", memmap=False)

    def check(self, name, frames=None):
        np.testing.assert_array_equal(self.commands(name), self.expected[:frames])

    def refuses(self, name, *words):
        output = tau0(*self.arguments(name), status=2)
        assert all(word in output for word in words), output
        assert all(line.startswith(("engine: ", "error: ", "hint: ")) for line in output.splitlines()), output


def padded(content, filler=b"\0"):
    return content + filler * (-len(content) % 2880)


def unit(cards, data=b"", filler=b" ", end="END"):
    header = b"".join(card.encode("latin-1").ljust(80, filler) for card in [*cards, end])
    return padded(header, filler) + padded(data)
