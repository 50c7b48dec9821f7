"""HCIPy plays the telescope, turbulence, sensor and mirror of bench-sh, and `tau0 run` closes the loop in lock-step.

python hcipy_loop.py build/tau0 FOLDER [--seed N] [--frames N] [--record]
"""

import argparse
import subprocess
from collections import deque
from pathlib import Path
from typing import Any

import hcipy
import numpy as np
import tau0
from astropy.io import fits
from numpy.typing import NDArray

Array = NDArray[Any]

DIAMETER_M, LENSLETS, WINDOW = 8.0, 16, 8
PITCH_M = DIAMETER_M / LENSLETS
PIXEL_RAD = np.radians(0.25 / 3600)
SAMPLES_PER_PIXEL = 2
SENSING_M, SCIENCE_M = 700e-9, 1650e-9
PHOTONS, LAMP_PHOTONS, READ_NOISE, BIAS = 2000, 40_000, 1, 100
UNIT_M = 3e-6  # The optical path for a command of 1.
POKE = 0.05
PERIOD_S, DELAY_FRAMES, SETTLE_FRAMES = 1e-3, 2, 100


class Optics:
    """A wavefront is given as its optical path over the pupil, in metres."""

    def __init__(self, actuator_mask: Array, seed: int) -> None:
        grid = hcipy.make_pupil_grid(LENSLETS * WINDOW * SAMPLES_PER_PIXEL, DIAMETER_M)
        self._pupil = hcipy.make_circular_aperture(DIAMETER_M)(grid)
        strength = hcipy.Cn_squared_from_fried_parameter(0.15, 500e-9)
        self._layer = hcipy.InfiniteAtmosphericLayer(grid, strength, L0=25, velocity=10, seed=seed)
        influences = hcipy.make_gaussian_influence_functions(grid, LENSLETS + 1, PITCH_M, crosstalk=0.3)
        self._influences = influences.transformation_matrix[:, np.flatnonzero(actuator_mask)]
        focal_length_m = PITCH_M / WINDOW / PIXEL_RAD
        lenslets = hcipy.MicroLensArray(grid, hcipy.make_pupil_grid(LENSLETS, DIAMETER_M), focal_length_m)
        self._sensor = hcipy.ShackHartmannWavefrontSensorOptics(grid, lenslets)

    def air(self, time_s: float) -> Array:
        self._layer.evolve_until(time_s)
        return np.asarray(self._layer.phase_for(2 * np.pi))  # At that wavelength, the phase is the path.

    def mirror(self, command: Array) -> Array:
        return np.asarray(self._influences @ (UNIT_M * command))

    def spots(self, path_m: Array) -> Array:
        """Each pixel's light, as a share of what passes one whole lenslet."""
        light = hcipy.Wavefront(self._pupil * np.exp(2j * np.pi * path_m / SENSING_M), SENSING_M)
        pixels = hcipy.subsample_field(self._sensor(light).power, SAMPLES_PER_PIXEL, statistic="sum")
        return np.asarray(pixels / PITCH_M**2)

    def strehl(self, path_m: Array) -> float:
        """The light on the axis, over a perfect star's. Its mean is a long exposure's Strehl ratio."""
        return float(abs(np.exp(2j * np.pi * path_m[self._pupil > 0] / SCIENCE_M).mean()) ** 2)


def calibrate(program: Path, folder: Path, rtc: tau0.Controller, link: tau0.LockStep, optics: Optics) -> None:
    """Push and pull each actuator under a lamp, and invert the slopes that the controller measures."""
    pokes = POKE * np.eye(rtc.system()["actuators"])
    shapes = [0 * pokes[0], *pokes, *-pokes]
    for shape in shapes:
        link.step(BIAS + LAMP_PHOTONS * optics.spots(optics.mirror(shape)))
    slopes = rtc.take(len(shapes), first_frame=0).slopes
    pushed, pulled = np.split(slopes[1:], 2)
    interaction, matrix = folder / "interaction.npy", folder / "matrix.fits"
    np.save(interaction, (pushed - pulled).T / (2 * POKE))
    subprocess.run([program, "calibrate", "reconstructor", interaction, "--out", matrix], check=True)
    rtc.set({"sensors[0].reference": slopes[0], "reconstructor.matrix": matrix})


def observe(rtc: tau0.Controller, link: tau0.LockStep, optics: Optics, frames: int, seed: int) -> dict[str, float]:
    """Close the loop on the sky, and return the Strehl ratio without the mirror and with it."""
    random = np.random.default_rng([seed, 1])
    commands = deque([link.command] * DELAY_FRAMES)
    ratios = []
    rtc.close_loop()
    for frame in range(SETTLE_FRAMES + frames):
        air = optics.air(frame * PERIOD_S)
        residual = air + optics.mirror(commands.popleft())
        photons = random.poisson(PHOTONS * optics.spots(residual))
        commands.append(link.step(BIAS + random.normal(photons, READ_NOISE)))
        ratios.append((optics.strehl(air), optics.strehl(residual)))
    return dict(zip(("open", "closed"), np.mean(ratios[SETTLE_FRAMES:], axis=0).tolist(), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the tau0 program")
    parser.add_argument("folder", type=Path, help="a new folder for the configuration and the results")
    parser.add_argument("--seed", type=int, default=1, help="for the turbulence and the noise")
    parser.add_argument("--frames", type=int, default=700, help="of the exposure")
    parser.add_argument("--record", action="store_true", help="keep the telemetry in FOLDER/recording")
    options = parser.parse_args()
    program, folder = options.program, options.folder

    subprocess.run([program, "init", "bench-sh", folder, "--optics"], check=True, stdout=subprocess.DEVNULL)
    optics = Optics(fits.getdata(folder / "actuators.fits"), options.seed)
    outputs = ["--out", folder, *(["--record", folder / "recording"] if options.record else [])]
    with tau0.launch(folder / "config.json", "--engine", "cpu", *outputs, program=program) as (rtc, link):
        rtc.set({"sensors[0].dark": BIAS, "sensors[0].threshold": 3 * READ_NOISE})
        calibrate(program, folder, rtc, link, optics)
        strehl = observe(rtc, link, optics, options.frames, options.seed)
    print(f"Strehl ratio at {SCIENCE_M * 1e6:g} µm: {strehl['open']:.3f} open, {strehl['closed']:.3f} closed")


if __name__ == "__main__":
    main()
