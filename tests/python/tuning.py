"""Observations for tau0 optimize: their true Strehl ratio, a proposal, and what a line comes to in the slopes."""

import json

import numpy as np
import tau0
from astropy.io import fits
from observing import Observation, analyze, result_of
from optical_bench import OpticalBench

# Of the small bench, since the simulator is never faster than its rate. So is its wind ten times as fast.
RATE_HZ = 10_000
LINE_HZ = 483


class ScienceObservation(Observation):
    """An observation whose science camera is read, and which takes a proposal as its configuration."""

    def __init__(self, folder, calibration):
        super().__init__(folder, calibration)
        self.config["sensors"][0]["min_flux"] = 0

    def sim(self, *arguments):
        exposure = ["--out", self.folder / "star", "--settle-frames", 200] if "--frames" in arguments else []
        return super().sim(*exposure, *arguments)

    @property
    def strehl(self):
        return json.loads((self.folder / "star" / "strehl.json").read_text())["closed"]

    @property
    def slopes(self):
        return fits.getdata(self.recording / "frames-000000.fits")["SLOPES"].astype(float)

    @property
    def model(self):
        return ["--optics", self.folder / "optics.json", "--interaction", self.interaction]

    def shake(self, *lines):
        """Each is a frequency in Hz, and an rms in arcseconds."""
        self.optics["telescope"]["vibrations"] = [
            {"frequency_hz": hz, "rms_arcsec": rms, "direction_deg": 70 * i} for i, (hz, rms) in enumerate(lines)
        ]

    def adopt(self, proposal):
        settings = dict(word.split("=", 1) for word in proposal["settings"])
        self.config["reconstructor"]["matrix"] = settings["reconstructor.matrix"]
        self.config["controller"] = {key: json.loads(settings[f"controller.{key}"]) for key in ("gain", "leak")}
        for key in ("numerator", "denominator"):
            self.config["mirrors"][0][key] = json.loads(settings[f"mirrors[0].{key}"])


def shrink(bench):
    """Make it a 3 m telescope with 6 x 6 windows."""
    np.save(bench.folder / "grid.npy", np.hypot(*np.mgrid[-3:4, -3:4]) < 3.7)
    np.save(bench.folder / "valid.npy", np.hypot(*np.mgrid[-2.5:3, -2.5:3]) < 3)
    bench.config |= {"rate_hz": RATE_HZ, "telemetry": {"seconds": 20}}
    bench.config["sensors"][0] |= {"width": 48, "height": 48, "grid": {"count": [6, 6], "valid": "valid.npy"}}
    bench.config["mirrors"][0]["actuators"] = 45
    bench.optics["telescope"]["diameter_m"] = 3
    bench.optics["mirrors"][0]["grid"] = "grid.npy"
    bench.optics["atmosphere"]["layers"][0]["wind_m_s"] = 100


def calibrate_small(folder):
    """Return the folder of the small bench's calibration, from pokes without noise."""
    with OpticalBench(folder) as bench:
        shrink(bench)
        bench.light.write_text("lamp")
        bench.optics["sensors"] = [{"pixel_arcsec": 0.25, "bias": 100}]
        bench.config["sensors"][0] |= {"pixel_type": "f32", "dark": 100, "threshold": 15}
        np.save(folder / "pokes.npy", 0.01 * np.vstack([np.eye(45), -np.eye(45)]))
        bench.config["disturbance"] = {"sequence": "pokes.npy"}
        slopes = bench.play(92).slopes.astype(float)
    interaction = (slopes[2:47] - slopes[47:]).T / 0.02
    arrays = {"dark": np.full((48, 48), 100.0), "reference": slopes[0], "interaction": interaction}
    for name, array in (arrays | {"matrix": np.linalg.pinv(interaction, 0.05)}).items():
        fits.writeto(folder / f"{name}.fits", array)
    sensor = {"dark": "dark.fits", "reference": "reference.fits"}
    (folder / "config.json").write_text(json.dumps({"sensors": [sensor], "controller": bench.config["controller"]}))
    return folder


class SmallObservation(ScienceObservation):
    def __init__(self, folder, calibration):
        super().__init__(folder, calibration)
        shrink(self)
        self.config["mirrors"][0]["limit"] = 3  # The sky has no end, so sooner or later it would reach the preset's.
        self.shake((LINE_HZ, 0.02))

    def start(self):
        """Close the loop on a sky without end, and return it with the arguments that tune it."""
        self.run("--closed")
        self.sim()
        self.wait_for_frames(300)
        return tau0.connect(self.address), ["--at", self.address, *self.model, "--frames", 2000]


class ModalObservation(SmallObservation):
    """The small bench with 36 Karhunen-Loève modes of its actuators, of unequal sizes, in three blocks."""

    def __init__(self, folder, calibration):
        super().__init__(folder, calibration)
        y, x = np.nonzero(np.load(self.folder / "grid.npy"))
        structure, flat = np.hypot(1.001 * (x - x[:, None]), y - y[:, None]) ** (5 / 3), np.eye(45) - 1 / 45
        self.basis = np.linalg.eigh(flat @ structure @ flat)[1][:, :36] * np.linspace(1, 2, 36)
        np.save(self.folder / "basis.npy", self.basis)
        np.save(self.folder / "modal-matrix.npy", np.linalg.pinv(fits.getdata(self.interaction) @ self.basis))
        self.config["reconstructor"] = {"matrix": "modal-matrix.npy", "modes": "basis.npy"}
        self.config["blocks"] = [{"name": "tilt", "count": 2}, {"name": "low", "count": 24}, {"name": "high"}]

    @property
    def model(self):
        return ["--optics", self.folder / "optics.json"]


def apply_with_wrong_delay(observation, out):
    """Apply gains for a far shorter delay than the loop has, check that all is put back, and return the reason."""
    observation.optics["mirrors"][0]["delay_frames"] = 4
    observation.config["controller"]["gain"] = 0.15
    loop, arguments = observation.start()
    parameters, matrix = loop.status()["parameters"], loop.get("reconstructor.matrix")
    assert "went back" in optimize(out, *arguments, "--apply", "--delay", 1, "--notches", 0, "--margin", 0.1, status=1)
    assert loop.status()["parameters"] == parameters
    np.testing.assert_array_equal(loop.get("reconstructor.matrix"), matrix)
    return json.loads((out / "optimize.json").read_text())["trial"]["reason"]


def optimize(out, *arguments, status=0):
    return result_of("optimize", "optimize.json", out, *arguments, status=status)


def line_db(slopes, cycles):
    """Return the power of a sine in the mean slopes, at so many cycles per frame."""
    tilts = slopes.reshape(len(slopes), 2, -1).mean(axis=2)
    wave = np.hanning(len(tilts)) * np.exp(-2j * np.pi * cycles * np.arange(len(tilts)))
    return 10 * np.log10((np.abs(wave @ tilts / len(tilts)) ** 2).sum())


def faint_star(folder, calibration, photons, seeds, gains, frames):
    """Optimise with the first seed. Return the true Strehl ratios with the second: of each gain, and of the result."""

    def observation(name, gain):
        bench = ScienceObservation(folder / name, calibration)
        bench.optics["sensors"][0]["photons"] = photons
        bench.config["controller"]["gain"] = gain
        return bench

    def strehl(bench):
        with bench:
            bench.observe(frames, seeds[1])
        return bench.strehl

    with observation("first", 0.25) as first:
        proposal = optimize(folder / "proposal", *first.observe(frames, seeds[0]))
    tuned = observation("tuned", 0)
    tuned.adopt(proposal)
    return [strehl(observation(f"gain-{gain}", gain)) for gain in gains], strehl(tuned), proposal


def notch(folder, calibration, seed, *lines):
    """Return an analysis, a proposal, by how many dB that cuts each line, and the Strehl ratios before and after."""
    with ScienceObservation(folder / "before", calibration) as before:
        before.shake(*lines)
        arguments = before.observe(3000, seed)
    found, proposal = analyze(folder / "analysis", *arguments), optimize(folder / "proposal", *arguments)
    with ScienceObservation(folder / "after", calibration) as after:
        after.shake(*lines)
        after.adopt(proposal)
        after.observe(2000, seed)
    cuts_db = [line_db(before.slopes[500:], hz / 1000) - line_db(after.slopes[500:], hz / 1000) for hz, _ in lines]
    return found, proposal, cuts_db, before.strehl, after.strehl
