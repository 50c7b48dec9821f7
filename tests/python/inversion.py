"""What the tests of `tau0 calibrate reconstructor` share: a way to call it, and a mirror's response in numpy."""

import json
import subprocess

import numpy as np
from astropy.io import fits
from harness import PROGRAM

EARLIER = b'an earlier reconstructor, with TAU0FMT or "slaved": in it'


class Inverter:
    """Runs the program in a folder. An array among the arguments becomes a file."""

    def __init__(self, folder):
        self.folder = folder
        self.out = folder / "r.fits"
        self.said = ""

    def tau0(self, *arguments, status=0):
        """Without a status, it may accept its input or refuse it."""
        words = []
        for index, argument in enumerate(arguments):
            if isinstance(argument, np.ndarray):
                np.save(self.folder / f"input{index}.npy", argument)
            words.append(f"input{index}.npy" if isinstance(argument, np.ndarray) else str(argument))
        done = subprocess.run([PROGRAM, *words], cwd=self.folder, capture_output=True, text=True, check=False)
        self.said = done.stdout + done.stderr
        assert done.returncode in ((0, 2) if status is None else (status,)), self.said

    def __call__(self, *arguments):
        self.tau0("calibrate", "reconstructor", *arguments, "--out", self.out.name)
        self.report = json.loads((self.folder / "r.fits.json").read_text())
        return self.read(self.out.name)

    def read(self, name):
        return fits.getdata(self.folder / name, memmap=False).astype(float)

    def refuses(self, *arguments, saying):
        earlier = (self.out, self.folder / "r.fits.json")
        for path in earlier:
            path.write_bytes(EARLIER)
        self.tau0("calibrate", "reconstructor", *arguments, "--out", self.out.name, status=2)
        for words in saying:
            assert words in self.said
        assert all(path.read_bytes() == EARLIER for path in earlier)
        assert not list(self.folder.glob("*.partial"))


def disc(side, radius):
    y, x = np.indices((side, side)) - (side - 1) / 2
    return np.hypot(x, y) <= radius


def places(mask):
    """Return x and y of a mask's cells, from its centre."""
    y, x = np.nonzero(mask)
    return x - (mask.shape[1] - 1) / 2, y - (mask.shape[0] - 1) / 2


def fried(across):
    """Return the interaction matrix and the grid of a mirror with an actuator at each corner of a window."""
    windows = disc(across, across / 2)
    grid = np.zeros((across + 1, across + 1), bool)
    for y in (0, 1):
        for x in (0, 1):
            grid[y : y + across, x : x + across] |= windows
    x, y = (window[:, None] - actuator for window, actuator in zip(places(windows), places(grid), strict=True))

    def rise(distance):
        return 0.3 ** (distance + 0.5) ** 2 - 0.3 ** (distance - 0.5) ** 2

    def mean(distance):
        return sum(0.3 ** (distance + step) ** 2 for step in (-1 / 3, 0, 1 / 3)) / 3

    return np.vstack([rise(x) * mean(y), rise(y) * mean(x)]).astype(np.float32), grid.astype(np.uint8)


def assert_close(found, wanted, share=1e-5):
    assert found.shape == wanted.shape
    assert np.abs(found - wanted).max() < share * np.abs(wanted).max()
