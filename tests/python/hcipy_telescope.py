"""An 8 m telescope with HCIPy's turbulence and mirror and 12 x 12 lenslets, whose loop tau0 or a numpy law closes.

Paths are in metres and commands in micrometres. The same `Sky` gives the same turbulence in every run.
"""

import contextlib
import functools
import json
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import hcipy
import numpy as np
import tau0
from harness import Bench
from numpy.typing import NDArray

Array = NDArray[Any]
Law = Callable[[Array], Array]

DIAMETER_M, LENSLETS, SAMPLES, WINDOW = 8.0, 12, 6, 8  # The last two are across one lenslet.
PITCH_M = DIAMETER_M / LENSLETS
SENSING_M, SCIENCE_M, UNIT_M = 700e-9, 1650e-9, 1e-6
PIXEL_RAD = SENSING_M / PITCH_M * SAMPLES / WINDOW
RATE_HZ, DELAY_FRAMES, SETTLE_FRAMES = 1000, 2, 200
BRIGHT, FAINT = 2000, 30  # Photons in a frame, through one whole lenslet.
READ_NOISE, THRESHOLD, BIAS = 0.3, 0.6, 100
COUNTS_PER_ELECTRON = 10
LEAK = 0.005


@dataclass(frozen=True)
class Sky:
    """Each layer is its share of the turbulence, and its wind's x and y in m/s."""

    layers: tuple[tuple[float, float, float], ...]
    seed: int = 1
    r0_m: float = 0.2
    reversal_frame: int | None = None  # From it on, each wind blows the other way.


FAST_WIND = ((1, 26, 15),)
SLOW_WIND = ((1, 7, 4),)
THREE_LAYERS = ((0.5, 8, 3), (0.3, -6, 14), (0.2, 24, -10))


@dataclass(frozen=True)
class Vibration:
    frequency_hz: float
    rms_m: float  # Of the path, over the pupil and in time.
    direction_deg: float = 0


def _interpolation(shift: float, size: int) -> Array:
    """The matrix that takes the middle of size + 6 samples, shifted by under one, by Lagrange's polynomial."""
    nodes = np.arange(-3, 4)
    weights = np.where(np.eye(7), 1, (shift - nodes) / (nodes[:, None] - nodes + np.eye(7))).prod(axis=1)
    matrix = np.zeros((size, size + 6))
    matrix[np.arange(size)[:, None], np.arange(size)[:, None] + np.arange(7)] = weights
    return matrix


@functools.lru_cache(maxsize=4)
def turbulence(sky: Sky, frames: int) -> Array:
    """Frames x samples. HCIPy moves each layer by whole samples, as its own interpolation takes ten times as long."""
    size, step_m = LENSLETS * SAMPLES, PITCH_M / SAMPLES
    grid = hcipy.make_pupil_grid(size + 6, (size + 6) * step_m)
    strength = hcipy.Cn_squared_from_fried_parameter(sky.r0_m, 500e-9)
    paths = np.zeros((frames, size, size), np.float32)
    for index, (share, *wind) in enumerate(sky.layers):
        layer = hcipy.InfiniteAtmosphericLayer(
            grid, share * strength, 25, np.array(wind, float), use_interpolation=False, seed=10 * sky.seed + index
        )
        for frame in range(frames):
            if frame == sky.reversal_frame:
                layer.velocity = -layer.velocity
            layer.evolve_until(frame / RATE_HZ)
            x, y = layer.center / step_m - np.round(layer.center / grid.delta)
            screen = np.asarray(layer.phase_for(2 * np.pi).shaped)  # At that wavelength, the phase is the path.
            paths[frame] += _interpolation(y, size) @ screen @ _interpolation(x, size).T
    return paths.reshape(frames, -1)


def _phasor(path_m: Array, wavelength_m: float) -> Array:
    phase = path_m * np.float32(2 * np.pi / wavelength_m)
    return np.cos(phase) + 1j * np.sin(phase)


@functools.cache
def _arrivals() -> Array:
    return np.cumsum(np.random.default_rng(0).standard_exponential(1 << 22))


def _count_photons(means: Array, random: np.random.Generator) -> Array:
    """Poisson counts, from a stretch of one Poisson process.

    Like means give like counts, so that two laws meet nearly the same noise and can be compared in a short run.
    """
    edges = np.cumsum(np.append(0, means))
    start = random.uniform(0, _arrivals()[-1] / 2)
    assert start + edges[-1] < _arrivals()[-1]
    return np.diff(np.searchsorted(_arrivals(), start + edges)).reshape(means.shape)


class Telescope:
    """Calibrated on a lamp: `interaction` is slopes x actuators, and `matrix` its truncated inverse."""

    def __init__(self, photons: float = BRIGHT, vibrations: tuple[Vibration, ...] = ()) -> None:
        self.photons, self.vibrations = photons, vibrations
        grid = hcipy.make_pupil_grid(LENSLETS * SAMPLES, DIAMETER_M)
        self.pupil = np.asarray(hcipy.make_circular_aperture(DIAMETER_M)(grid)) > 0
        self.valid = self.pupil.reshape(LENSLETS, SAMPLES, LENSLETS, SAMPLES).mean(axis=(1, 3)) > 0.5
        across = np.arange(LENSLETS + 1) - LENSLETS / 2
        self.actuator_mask = np.hypot(across, across[:, None]) < (LENSLETS + 1) / 2
        influences = hcipy.make_gaussian_influence_functions(grid, LENSLETS + 1, PITCH_M, crosstalk=0.3)
        columns = influences.transformation_matrix.toarray()[:, self.actuator_mask.ravel()]
        self.influences = (UNIT_M * columns).astype(np.float32)  # Samples x actuators.
        self.actuators = columns.shape[1]
        self.tilts = (np.stack([grid.x, grid.y]) / np.std(grid.x[self.pupil])).astype(np.float32)
        self._places = np.arange(WINDOW) - (WINDOW - 1) / 2
        angles = -2j * np.pi * np.outer(self._places, np.arange(SAMPLES)) / WINDOW
        self._fraunhofer = (np.kron(np.exp(angles), np.exp(angles)).T / (WINDOW * SAMPLES)).astype(np.complex64)
        pokes = 0.05 * np.eye(self.actuators, dtype=np.float32)
        pushed, pulled = (
            np.array([self._centroids(self._spots(self.influences @ poke)) for poke in sign * pokes])
            for sign in (1, -1)
        )
        self.interaction = (pushed - pulled).T / 0.1
        self.matrix = np.linalg.pinv(self.interaction, 0.03)

    def _spots(self, path_m: Array) -> Array:
        """Valid lenslets x pixels, as shares of the light through a whole lenslet."""
        light = (self.pupil * _phasor(path_m, SENSING_M)).reshape(LENSLETS, SAMPLES, LENSLETS, SAMPLES)
        return np.abs(light.swapaxes(1, 2)[self.valid].reshape(-1, SAMPLES**2) @ self._fraunhofer) ** 2

    def _centroids(self, spots: Array) -> Array:
        moments = np.stack([np.tile(self._places, WINDOW), np.repeat(self._places, WINDOW)]) @ spots.T
        return (moments / np.maximum(spots.sum(axis=1), 1e-9)).ravel()

    def slopes(self, pixels: Array) -> Array:
        """What tau0 measures in a frame."""
        windows = pixels.reshape(LENSLETS, WINDOW, LENSLETS, WINDOW).swapaxes(1, 2)[self.valid].reshape(-1, WINDOW**2)
        return self._centroids(np.maximum(windows - (BIAS + COUNTS_PER_ELECTRON * THRESHOLD), 0.0))

    def _frame(self, path_m: Array, random: np.random.Generator) -> Array:
        spots = self._spots(path_m)
        electrons = _count_photons(self.photons * spots, random)
        electrons = electrons + READ_NOISE * random.standard_normal(spots.shape, np.float32)
        pixels = np.full((LENSLETS, LENSLETS, WINDOW**2), BIAS, "<u2")
        pixels[self.valid] = np.rint(BIAS + COUNTS_PER_ELECTRON * electrons)
        return pixels.reshape(LENSLETS, LENSLETS, WINDOW, WINDOW).swapaxes(1, 2).reshape(LENSLETS * WINDOW, -1)

    def residuals(self, sky: Sky, frames: int, exchange: Law) -> Iterator[Array]:
        """Close the loop through a function from a frame's pixels to a command, and yield each path in the pupil."""
        random = np.random.default_rng([sky.seed, 1])
        commands = deque([np.zeros(self.actuators, np.float32)] * DELAY_FRAMES)
        for frame, air in enumerate(turbulence(sky, frames)):
            path_m = air + self.influences @ commands.popleft()
            for line in self.vibrations:
                angle = np.radians(line.direction_deg)
                now_m = np.sqrt(2) * line.rms_m * np.sin(2 * np.pi * line.frequency_hz * frame / RATE_HZ)
                path_m += np.float32([now_m * np.cos(angle), now_m * np.sin(angle)]) @ self.tilts
            commands.append(np.array(exchange(self._frame(path_m, random)), np.float32))
            yield path_m[self.pupil]

    def observe(self, sky: Sky, frames: int, exchange: Law) -> Array:
        """Each frame's light on the axis, over a perfect star's. See `strehl`."""
        return np.array([abs(_phasor(path, SCIENCE_M).mean()) ** 2 for path in self.residuals(sky, frames, exchange)])

    def through(self, law: Law) -> Law:
        """The `exchange` for a law from slopes to a command."""
        return lambda pixels: law(self.slopes(pixels))

    def integrator(self, gain: float, leak: float = LEAK, matrix: Array | None = None) -> Law:
        """The `exchange` for tau0's default law, in numpy."""
        command, scaled = np.zeros(self.actuators), gain * (self.matrix if matrix is None else matrix)

        def law(slopes: Array) -> Array:
            command[:] = (1 - leak) * command - scaled @ slopes
            return command

        return self.through(law)


def strehl(ratios: Array) -> float:
    """Of the long exposure that starts once the loop has settled."""
    return float(np.mean(ratios[SETTLE_FRAMES:]))


class TelescopeBench(Bench):
    """A calibrated lock-step configuration for a telescope, zonal or on so many Karhunen-Loève modes.

    Change `config` before `loop`. `interaction` and `optics` are the files for --interaction and --optics.
    """

    def __init__(self, folder: Path, telescope: Telescope, gain: float = 0.4, modes: int = 0) -> None:
        super().__init__(folder)
        self.interaction, self.optics = self.folder / "imat.npy", self.folder / "telescope.json"
        self.recording = self.folder / "recording"
        arrays = {"imat": telescope.interaction, "matrix": telescope.matrix}
        for name, array in (arrays | {"valid": telescope.valid, "grid": telescope.actuator_mask}).items():
            np.save(self.folder / f"{name}.npy", array)
        sensor = {
            "name": "wfs",
            "type": "shack-hartmann",
            "source": self.config["sensors"][0]["source"],
            "width": LENSLETS * WINDOW,
            "height": LENSLETS * WINDOW,
            "window": WINDOW,
            "grid": {"count": [LENSLETS, LENSLETS], "valid": "valid.npy"},
            "dark": BIAS,
            "threshold": COUNTS_PER_ELECTRON * THRESHOLD,
        }
        mirror = {
            "name": "dm",
            "actuators": telescope.actuators,
            "limit": 20,
            "sink": self.config["mirrors"][0]["sink"],
        }
        self.config["safety"]["ramp_frames"] = 0
        del self.config["simulator"]
        self.config |= {
            "rate_hz": RATE_HZ,
            "lock_step": True,
            "sensors": [sensor],
            "mirrors": [mirror],
            "reconstructor": {"matrix": "matrix.npy"},
            "controller": {"gain": gain, "leak": LEAK},
            "telemetry": {"seconds": 20},
        }
        optics = {
            "format": 1,
            "telescope": {"diameter_m": DIAMETER_M},
            "atmosphere": {"r0_m": 0.2, "layers": [{"altitude_m": 0, "share": 1}]},
            "sensors": [{"wavelength_nm": 1e9 * SENSING_M, "pixel_arcsec": 3600 * np.degrees(PIXEL_RAD)}],
            "mirrors": [{"pitch_m": PITCH_M, "grid": "grid.npy", "unit_m": UNIT_M, "delay_frames": DELAY_FRAMES}],
        }
        self.optics.write_text(json.dumps(optics))
        if modes:
            files = ["--out", self.folder / "modal.fits", "--save-modes", self.folder / "modes.fits"]
            basis = ["--config", self.save(), "--optics", self.optics, "--basis", "kl", "--keep", modes]
            self.tau0("calibrate", "reconstructor", self.interaction, *files, *basis)
            self.config["reconstructor"] = {"matrix": "modal.fits", "modes": "modes.fits"}

    @contextlib.contextmanager
    def loop(self, *settings: str, record: bool = False) -> Iterator[Law]:
        """Run tau0, give it these words of `ctl set`, close its loop, and yield the `exchange`."""
        controller = self.run(*(["--record", self.recording] if record else []))
        if settings:
            self.ctl("set", *settings)
        tau0.connect(self.address).close_loop()
        with tau0.LockStep(self.path) as link:
            yield link.step
        controller.popen.terminate()
        controller.ends_with(0)
