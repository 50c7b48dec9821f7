"""The simulated pyramid in a modal loop, and its true optical gains, which rest on the simulator and numpy alone."""

import json

import numpy as np
import tau0
from astropy.io import fits
from observing import Observation
from optical_bench import OpticalBench

MODES = 200


def pupil(bench):
    """Return x and y of points in the pupil, in radii, and the path in nm that each actuator makes there."""
    mirror, radius = bench.optics["mirrors"][0], bench.optics["telescope"]["diameter_m"] / 2
    y, x = (np.mgrid[:48, :48] - 23.5) / 24
    x, y = x[np.hypot(x, y) < 1], y[np.hypot(x, y) < 1]
    grid = fits.getdata(bench.folder / mirror["grid"])
    rows, columns = np.array(np.nonzero(grid)) - (len(grid) - 1) / 2
    pitches = radius / mirror["pitch_m"]
    squares = (pitches * x[:, None] - columns) ** 2 + (pitches * y[:, None] - rows) ** 2
    return x, y, 1e9 * mirror["unit_m"] * mirror["coupling"] ** squares


def karhunen_loeve(bench):
    """Return modes of 1 nm rms."""
    x, y, paths = pupil(bench)
    left, sizes, right = np.linalg.svd(paths - paths.mean(axis=0), full_matrices=False)
    kept = sizes > 0.02 * sizes[0]
    structure = np.hypot(1.001 * (x - x[:, None]), y - y[:, None]) ** (5 / 3)
    order = np.linalg.eigh(left[:, kept].T @ structure @ left[:, kept])[1][:, :MODES]
    return right[kept].T / sizes[kept] @ order * np.sqrt(len(x))


def calibrate_pyramid(folder):
    """Return a folder with the basis, its matrix and the reference, from pokes without noise."""
    with OpticalBench(folder, "bench-pyramid") as bench:
        basis = karhunen_loeve(bench)
        bench.light.write_text("lamp")
        bench.optics["sensors"] = [{"modulation": 3, "bias": 100}]
        bench.config["sensors"][0] |= {"pixel_type": "f32", "dark": 100}
        np.save(folder / "pokes.npy", 5 * np.vstack([basis.T, -basis.T]))
        bench.config["disturbance"] = {"sequence": "pokes.npy"}
        slopes = bench.play(2 * MODES + 2).slopes.astype(float)
    matrix = np.linalg.pinv((slopes[2 : MODES + 2] - slopes[MODES + 2 :]).T / 10)
    for name, array in {"basis": basis, "matrix": matrix, "zonal": basis @ matrix, "reference": slopes[0]}.items():
        np.save(folder / f"{name}.npy", array)
    return folder


class PyramidObservation(Observation):
    def __init__(self, folder, calibration, r0_m=0.15):
        super().__init__(folder, preset="bench-pyramid")
        self.basis, self.matrix = np.load(calibration / "basis.npy"), np.load(calibration / "matrix.npy")
        self.config["reconstructor"] = {
            "matrix": str(calibration / "matrix.npy"),
            "modes": str(calibration / "basis.npy"),
        }
        self.config["sensors"][0]["reference"] = str(calibration / "reference.npy")
        self.config["mirrors"][0] |= {"limit": 5, "max_step": 5}  # The sky has no end, and would reach the preset's.
        self.optics["atmosphere"]["r0_m"] = r0_m

    def calibrate_gains(self, *arguments, options=()):
        """Run tau0 calibrate optical-gain on a closed loop, keep its gains in `config`, and return its output."""
        controller = self.run("--closed", *options)
        simulator = self.sim()
        self.wait_for_frames(50)
        output = self.tau0("calibrate", "optical-gain", "--at", self.address, *arguments)
        for key in ("optical_gain", "modal_gain"):
            self.config["controller"][key] = tau0.connect(self.address).get(f"controller.{key}").tolist()
        for process in (simulator, controller):
            process.popen.terminate()
            process.ends_with(0)
        print(output)
        return output

    def compensate(self):
        self.calibrate_gains("--apply", "--frames", 2048)

    def strehl(self, frames=1500):
        controller = self.run("--closed")
        self.sim("--frames", frames, "--out", self.folder / "science").ends_with(0)
        controller.popen.terminate()
        controller.ends_with(0)
        return json.loads((self.folder / "science" / "strehl.json").read_text())["closed"]

    def poked_gains(self, commands, modes, first=150, size=3):
        """Play a closed loop's commands again in open loop, under the same turbulence, and so with the same residual.

        Each frame has one of the modes added, in one run pushed and in the other pulled.
        """
        poked = np.resize(modes, len(commands))
        seen = []
        for sign in (1, -1):
            np.save(self.folder / "replayed.npy", commands + sign * size * self.basis.T[poked])
            self.config["disturbance"] = {"sequence": "replayed.npy"}
            slopes = self.play(len(commands)).slopes
            seen.append((slopes[2:] * self.matrix[poked[:-2]]).sum(axis=1))
        del self.config["disturbance"]
        gains, poked = (seen[0] - seen[1])[first:] / (2 * size), poked[first:-2]
        return np.array([gains[poked == mode].mean() for mode in modes])
