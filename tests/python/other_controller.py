"""Another controller's loop, closed in numpy, and its telemetry as plain arrays or as aotpy writes it."""

import functools
import json
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import aotpy
import numpy as np
from astropy.io import fits
from harness import PROGRAM
from numpy.typing import NDArray
from scipy import ndimage

Array = NDArray[Any]
PIXEL_ARCSEC, PITCH_M, WINDOW = 0.5, 0.5, 8
ARCSEC = np.radians(1 / 3600)


def disc(side: int) -> Array:
    return np.hypot(*(np.mgrid[:side, :side] - (side - 1) / 2)) < side / 2


@dataclass(frozen=True)
class Loop:
    """A Shack-Hartmann and a mirror in Fried's geometry. Without `r0_m`, the disturbance is a slow drift."""

    across: int = 8
    rate_hz: float = 500
    delay: int = 2
    gain: float = 0.4
    leak: float = 0.01
    noise: float = 0.02
    vibration_hz: float = 37
    r0_m: float | None = None
    frames: int = 2000
    seed: int = 1

    @functools.cached_property
    def valid(self) -> Array:
        return disc(self.across)

    @functools.cached_property
    def interaction(self) -> Array:
        apart = (np.argwhere(self.valid) + 0.5)[:, None] - np.argwhere(disc(self.across + 1))
        influence = np.exp(-(apart**2).sum(2) / 1.2)
        return -np.vstack([apart[..., 1] * influence, apart[..., 0] * influence])

    @functools.cached_property
    def matrix(self) -> Array:
        return np.linalg.pinv(self.interaction, 0.15)

    def _turbulence(self, r0_m: float, random: np.random.Generator) -> Array:
        """The subapertures' mean gradients, in pixels, of a frozen von Kármán screen."""
        size, step_m = 768, PITCH_M / 4
        fy, fx = np.meshgrid(*[np.fft.fftfreq(size, step_m)] * 2, indexing="ij")
        power = 0.023 * r0_m ** (-5 / 3) * (fx**2 + fy**2 + 25.0**-2) ** (-11 / 6)
        screen = np.fft.fft2(random.normal(size=(size, size))) * np.sqrt(power) / step_m
        screen *= 500e-9 * 1j * np.sinc(fx * PITCH_M) * np.sinc(fy * PITCH_M) / ARCSEC / PIXEL_ARCSEC
        wind = np.array([5.0, 11.0])[:, None, None] * np.arange(self.frames)[:, None] / self.rate_hz
        points = (np.argwhere(self.valid).T[:, None] * PITCH_M + wind) / step_m
        return np.hstack(
            [ndimage.map_coordinates(np.fft.ifft2(screen * f).real, points, mode="grid-wrap") for f in (fx, fy)]
        )

    @functools.cached_property
    def disturbance(self) -> Array:
        random = np.random.default_rng(self.seed)
        slopes, actuators = self.interaction.shape
        if self.r0_m:
            base = self._turbulence(self.r0_m, random)
        else:
            drift = random.normal(0, 0.02, (self.frames, actuators))
            for k in range(1, self.frames):
                drift[k] += 0.99 * drift[k - 1]
            base = drift @ self.interaction.T
        line = 0.1 * np.sin(2 * np.pi * self.vibration_hz * np.arange(self.frames) / self.rate_hz)
        return base + np.outer(line, np.repeat([1.0, 0.0], slopes // 2))

    def run(
        self,
        gain: Any = None,
        matrix: Any = None,
        numerator: Any = (1,),
        denominator: Any = None,
        limit: float = np.inf,
    ) -> tuple[Array, Array, Array]:
        """The slopes, the commands made from them, and the slopes without their noise. `gain` may differ by frame."""
        gains = np.broadcast_to(self.gain if gain is None else gain, self.frames)
        matrix = self.matrix if matrix is None else matrix
        feedback = -np.array([self.leak - 1] if denominator is None else denominator[1:])
        noise = np.random.default_rng([self.seed, 1]).normal(0, self.noise, self.disturbance.shape)
        past = 10
        commands, inputs = np.zeros((2, past + self.frames, len(matrix)))
        true = np.zeros_like(noise)
        for k in range(self.frames):
            now = past + k
            true[k] = self.disturbance[k] + self.interaction @ commands[now - self.delay]
            inputs[now] = -gains[k] * (matrix @ (true[k] + noise[k]))
            wanted = (
                feedback @ commands[now - 1 : now - 1 - len(feedback) : -1]
                + numerator @ inputs[now : now - len(numerator) : -1]
            )
            commands[now] = np.clip(wanted, -limit, limit)
        return true + noise, commands[past:], true

    @functools.cached_property
    def slopes(self) -> Array:
        return self.run()[0]

    @functools.cached_property
    def commands(self) -> Array:
        return self.run()[1]

    def arrays(self, folder: Path, **changes: Any) -> list[Any]:
        """Write them, and return the arguments. A change to None leaves that one out."""
        own = {"slopes": self.slopes, "commands": self.commands, "interaction": self.interaction} | changes
        folder.mkdir(exist_ok=True)
        arguments: list[Any] = ["--rate", self.rate_hz]
        for name, values in own.items():
            if values is not None:
                fits.writeto(folder / f"{name}.fits", np.asarray(values, "f4"), overwrite=True)
                arguments += [f"--{name.replace('_', '-')}", folder / f"{name}.fits"]
        return arguments

    def geometry(self, folder: Path) -> list[Any]:
        np.save(folder / "grid.npy", self.valid)
        sizes = ["--diameter", self.across * PITCH_M, "--pixel-arcsec", PIXEL_ARCSEC, "--window", WINDOW]
        return ["--grid", folder / "grid.npy", *sizes]

    def aot(self) -> aotpy.AOSystem:
        sizes = {"diameter_m": self.across * PITCH_M, "pixel_rad": PIXEL_ARCSEC * ARCSEC, "window": WINDOW}
        return aot_system(self.slopes, self.commands, self.interaction, self.valid, rate_hz=self.rate_hz, **sizes)


def image(name: str, values: Array, **keys: Any) -> aotpy.Image:
    return aotpy.Image(name, np.asarray(values, "f4"), **keys)


def by_subaperture(interaction: Array) -> Array:
    """From slopes x actuators to AOT's subapertures x 2 x actuators."""
    return interaction.reshape(2, len(interaction) // 2, -1).swapaxes(0, 1)


def aot_system(
    slopes: Array,
    commands: Array,
    interaction: Array,
    valid: Array,
    *,
    rate_hz: float,
    diameter_m: float,
    pixel_rad: float,
    window: int,
) -> aotpy.AOSystem:
    """The slopes are in pixels and the commands in micrometres, which the file has in metres. It has no control law."""
    numbers = 70_000 + np.arange(len(slopes))
    time = aotpy.Time("loop time", timestamps=list(1.8e9 + numbers / rate_hz), frame_numbers=numbers.tolist())
    telescope = aotpy.MainTelescope("telescope", enclosing_diameter=diameter_m, inscribed_diameter=diameter_m)
    star = aotpy.NaturalGuideStar("star")
    sensor = aotpy.ShackHartmann(
        "wfs",
        source=star,
        n_valid_subapertures=int(valid.sum()),
        measurements=image("Gradients", slopes.reshape(len(slopes), 2, -1), unit="pix", time=time),
        subaperture_mask=aotpy.Image("Mask", np.where(valid, np.cumsum(valid).reshape(valid.shape) - 1, -1)),
        subaperture_size=float(window),
        detector=aotpy.Detector("camera", pixel_scale=pixel_rad),
    )
    mirror = aotpy.DeformableMirror("dm", telescope=telescope, n_valid_actuators=commands.shape[1])
    loop = aotpy.ControlLoop(
        "main loop",
        input_sensor=sensor,
        commanded_corrector=mirror,
        time=time,
        framerate=float(rate_hz),
        commands=image("DM positions", 1e-6 * commands, unit="m"),
        interaction_matrix=image("Interaction", 1e6 * by_subaperture(interaction)),
    )
    parts = {"sources": [star], "wavefront_sensors": [sensor], "wavefront_correctors": [mirror], "loops": [loop]}
    return aotpy.AOSystem(ao_mode="SCAO", main_telescope=telescope, **parts)


def written(system: aotpy.AOSystem, folder: Path) -> Path:
    system.write_to_file(folder / "night.fits", overwrite=True)
    return folder / "night.fits"


def tau0(*arguments: Any, status: int = 0, wrapper: tuple[str, ...] = ()) -> str:
    command = [str(word) for word in (*wrapper, PROGRAM, *arguments)]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
    assert done.returncode == status, done.stdout
    return done.stdout


def results(command: str, folder: Path, *arguments: Any) -> dict[str, Any]:
    """What `analyze` or `optimize` writes, with its limits as one text."""
    tau0(command, *arguments, "--out", folder / command)
    found = json.loads((folder / command / ("analysis.json" if command == "analyze" else "optimize.json")).read_text())
    return found | {"limits": "\n".join(found["limits"])}


def figures(analysis: dict[str, Any]) -> dict[str, float]:
    """Its main estimates, with those in the commands' unit as ratios."""
    keys = ("r0_m", "wind_speed_m_s", "bandwidth_hz")
    found = {key: analysis[key]["value"] for key in keys if analysis[key]}
    noise = analysis["noise_rms"]["value"]
    found["residual"] = analysis["residual_rms"]["value"] / noise
    found["open loop"] = float(np.linalg.norm(analysis["modes"]["open_loop_rms"])) / noise
    for line in analysis["vibrations"][:1]:
        found |= {"vibration_hz": line["frequency_hz"]["value"], "vibration": line["rms"]["value"] / noise}
    return found


def proposed_run(loop: Loop, folder: Path, proposal: dict[str, Any]) -> tuple[Array, Array, Array]:
    settings = dict(word.split("=", 1) for word in proposal["settings"])
    law = proposal["proposed"]
    matrix = fits.getdata(folder / "optimize" / "tuned-matrix.fits")
    return loop.run(float(settings["controller.gain"]), matrix, law["numerator"], law["denominator"])
