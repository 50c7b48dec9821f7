"""Noisy frames of spots that are elongated 4 to 1, and the slope errors of tau0's centroiders on them."""

import numpy as np
from astropy.io import fits

SIDE, WINDOWS, FWHM, BIAS = 16, 4, 2, 100
ANGLES = np.radians([0, 25, 45, 110])
JITTER, STEP = 0.2, 0.3  # In pixels: the spots' rms motion, and the shift that measures a gain.


def spots(shifts):
    """For each shift in x and y: a window for each angle, with a flux of 1."""
    fine = (np.arange(4 * SIDE) + 0.5) / 4 - SIDE / 2
    x, y = (np.subtract.outer(grid, np.reshape(shifts, (-1, 2))[:, k]).T for k, grid in enumerate([fine, fine]))
    x, y, angle = x[:, None, None, :], y[:, None, :, None], ANGLES[:, None, None]
    sigma = FWHM / np.sqrt(8 * np.log(2))
    along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    light = np.exp(-((along / 4) ** 2 + across**2) / (2 * sigma**2)) / (8 * np.pi * sigma**2)
    return light.reshape(-1, WINDOWS, SIDE, 4, SIDE, 4).mean((3, 5))


def measure(bench, windows, **keys):
    """The slopes of `tau0 process`, as frames × windows × axes."""
    for name, value in keys.items():
        if isinstance(value, np.ndarray):
            np.save(bench.folder / f"{name}.npy", value)
            keys[name] = f"{name}.npy"
    np.save(bench.folder / "frames.npy", (windows + BIAS).swapaxes(1, 2).reshape(-1, SIDE, WINDOWS * SIDE).astype("f4"))
    np.save(bench.folder / "zeros.npy", np.zeros((1, 2 * WINDOWS)))
    sensor = {"name": "wfs", "type": "shack-hartmann", "width": WINDOWS * SIDE, "height": SIDE, "window": SIDE}
    sensor |= {"pixel_type": "f32", "dark": BIAS, "grid": {"count": [WINDOWS, 1]}}
    bench.config = {
        "format": 1,
        "rate_hz": 1000,
        "sensors": [sensor | keys],
        "reconstructor": {"matrix": "zeros.npy"},
        "controller": {"gain": 0},
        "mirrors": [{"name": "dm", "actuators": 1, "limit": 1}],
    }
    out = bench.folder / "out"
    bench.tau0("process", bench.save(), bench.folder / "frames.npy", "--engine", "cpu", "--out", out)
    return fits.getdata(out / "slopes.fits").reshape(-1, 2, WINDOWS).swapaxes(1, 2).astype(float)


def slope_errors(bench, photons, read_noise, frames=1000, seed=1):
    """The rms errors in pixels of the matched filter and of the best centre of gravity, and that one's threshold in
    read noises. Each window's slopes are divided by its own gains, which come from shifts with the same noise."""
    random = np.random.default_rng(seed)
    shifts = random.normal(0, JITTER, (50, 2))
    light = np.tile(photons * spots(shifts), (frames // 50, 1, 1, 1))
    shifts = np.tile(shifts, (frames // 50, 1))[:, None]
    earlier, moving = (random.poisson(light) + random.normal(0, read_noise, light.shape) for _ in range(2))
    stepped = photons * spots(STEP * np.array([[1, 0], [0, 1], [-1, 0], [0, -1]]))[:, None]
    stepped = stepped + random.normal(size=light.shape) * np.sqrt(stepped + read_noise**2)
    windows = np.concatenate([moving, *stepped])

    def error(**keys):
        slopes = measure(bench, windows, **keys).reshape(5, frames, WINDOWS, 2)
        gains = (slopes[1:3] - slopes[3:]).mean(1).swapaxes(0, 1) / (2 * STEP)
        misses = np.einsum("fwi,wij->fwj", slopes[0], np.linalg.inv(gains)) - shifts
        return np.sqrt(misses.var(0).mean())

    matched = error(centroider="matched-filter", spot=earlier.mean(0), read_noise=read_noise)
    return matched, *min((error(threshold=sigmas * read_noise), sigmas) for sigmas in np.arange(0, 3.6, 0.25))
