"""A bench with simulated optics, and measurements of its loop's dynamics that rest on numpy alone."""

import json
import uuid
from pathlib import Path

import numpy as np
import tau0
from harness import Bench

LINES_HZ = [2, 4, 10, 20, 40, 70, 100, 130, 170, 250, 350, 450]


class OpticalBench(Bench):
    """Change `config` and `optics` before starting anything."""

    def __init__(self, folder, preset="bench-sh"):
        self.folder = Path(folder)
        self.address = None
        self._processes = []
        self._mirror_states = []
        self.tau0("init", preset, self.folder, "--optics")
        self.path = self.folder / "config.json"
        self.light = self.folder / "light"
        self._tag = "test-" + uuid.uuid4().hex[:12]
        self.config = json.loads(self.path.read_text().replace(f"shm://{preset}", f"shm://{self._tag}"))
        self.config["telemetry"] = {"seconds": 30}
        self.optics = json.loads((self.folder / "optics.json").read_text())

    def sim(self, *arguments):
        (self.folder / "optics.json").write_text(json.dumps(self.optics))
        return super().sim("--optics", self.folder / "optics.json", "--light-switch", self.light, *arguments)

    def play(self, count, *arguments):
        """Run a controller and the simulator for so many frames, and return their telemetry."""
        controller = self.run(*arguments)
        self.sim("--frames", count).ends_with(0)
        frames = tau0.connect(self.address).take(count, first_frame=0)
        controller.popen.terminate()
        controller.ends_with(0)
        assert frames.sent.all()
        return frames


def rejection_db(bench, matrix):
    """Return the measured and the analytic rejection at LINES_HZ, of vibrations without turbulence."""
    bench.optics["atmosphere"]["r0_m"] = 1e6
    bench.optics["telescope"]["vibrations"] = [
        {"frequency_hz": line, "rms_arcsec": 0.004, "direction_deg": 40 * line % 360} for line in LINES_HZ
    ]
    waves = np.exp(-2j * np.pi * np.outer(LINES_HZ, np.arange(500)) / 1000)
    opened = waves @ bench.play(500).slopes @ matrix.T
    closed = waves @ bench.play(600, "--closed").slopes[100:] @ matrix.T
    # Along the open loop's own pattern, so that noise in the other modes does not count.
    measured = np.abs((closed * opened.conj()).sum(axis=1)) / (np.abs(opened) ** 2).sum(axis=1)
    z = np.exp(2j * np.pi * np.array(LINES_HZ) / 1000)
    law = bench.config["controller"]
    loop = law["gain"] * z ** -bench.optics["mirrors"][0]["delay_frames"] / (1 - (1 - law["leak"]) / z)
    return 20 * np.log10(measured), -20 * np.log10(np.abs(1 + loop))


def growth(bench, gain):
    """Return by how much the ringing after a small kick grows over 100 frames, in a loop without a leak."""
    bench.optics["atmosphere"]["r0_m"] = 1e6
    bench.config["controller"] = {"gain": gain}
    bench.config["safety"] = {}
    actuators = bench.config["mirrors"][0]["actuators"]
    np.save(bench.folder / "kick.npy", 1e-4 * np.random.default_rng(1).normal(size=(1, actuators)))
    bench.config["disturbance"] = {"sequence": "kick.npy", "first_frame": 5}
    slopes = bench.play(160, "--closed").slopes
    return slopes[130:160].std(axis=0).mean() / slopes[30:60].std(axis=0).mean()
