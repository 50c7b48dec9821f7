"""Seeded interaction matrices: those that a mirror which is off leaves, and sound ones that were measured on modes."""

from math import comb

import numpy as np
from inversion import disc, fried, places

NOISES = ["white", "unequal", "jitter", "drift", "camera rows", "turbulence", "times modes"]
BASES = ["zernike", "kl", "fourier"]


def zernike(z, n, m):
    half = (n - abs(m)) // 2
    terms = ((-1) ** k * comb(n - k, k) * comb(n - 2 * k, half - k) * abs(z) ** (n - 2 * k) for k in range(half + 1))
    return np.sqrt((n + 1) * (2 if m else 1)) * sum(terms) * (np.sin if m < 0 else np.cos)(abs(m) * np.angle(z))


def zernike_slopes(across, orders):
    z = (np.argwhere(disc(across, across / 2)) - (across - 1) / 2) @ [1j, 1] / (across / 2)
    columns = [
        np.concatenate([zernike(z + step, n, m) - zernike(z - step, n, m) for step in (1e-4, 1e-4j)]) / 2e-4
        for n in orders
        for m in range(-n, n + 1, 2)
    ]
    return np.transpose(columns)


def karhunen_loeve(grid):
    """Return the modes of Kolmogorov turbulence, actuators × modes, and their variances."""
    x, y = places(grid)
    centring = np.eye(len(x)) - 1 / len(x)
    variances, modes = np.linalg.eigh(-centring @ np.hypot(x - x[:, None], y - y[:, None]) ** (5 / 3) @ centring)
    return modes[:, :0:-1], variances[:0:-1]


def log_uniform(random, low, high):
    return np.exp(random.uniform(np.log(low), np.log(high)))


def noise_matrix(kind, seed):
    """All but white noise is unequal between slopes, and all that slopes share is 0.1 to 30 times the rest."""
    random = np.random.default_rng(seed)
    across = random.integers(6, 21)
    zonal, grid = fried(across)
    slopes, columns = len(zonal), round(log_uniform(random, 4, min(zonal.shape)))
    matrix = random.standard_normal((slopes, columns))
    if kind != "white":
        matrix *= np.exp(random.normal(0, random.uniform(0, 0.8), (slopes, 1)))
    shared = np.zeros_like(matrix)
    if kind == "unequal":
        matrix *= np.exp(random.normal(0, random.uniform(0, 0.8), columns))
    elif kind == "jitter":
        shared = zernike_slopes(across, [1]) @ random.standard_normal((2, columns))
    elif kind == "drift":
        patterns = np.c_[zernike_slopes(across, [1, 2])[:, [0, 1, 3]], random.standard_normal(slopes)]
        shared = patterns @ random.standard_normal((4, columns)).cumsum(1)
    elif kind == "camera rows":
        rows = np.nonzero(disc(across, across / 2))[0]
        shared[slopes // 2 :] = random.standard_normal((across, columns))[rows]
    elif kind == "turbulence":
        modes, variances = karhunen_loeve(grid)
        shared = zonal @ (modes * np.sqrt(variances)) @ random.standard_normal((len(variances), columns))
    elif kind == "times modes":
        # Like a mirror's modes-to-commands matrix, they are not orthogonal.
        modes = karhunen_loeve(grid)[0]
        columns = min(columns, modes.shape[1])
        modes = modes[:, :columns] * np.exp(random.normal(0, 1, (len(modes), 1)))
        matrix = np.linalg.norm(matrix, axis=1)[:, None] * random.standard_normal((slopes, len(modes))) @ modes
    if shared.any():
        matrix += log_uniform(random, 0.1, 30) * shared / shared.std()
    return matrix * log_uniform(random, 1e-6, 1e6)


def modal_matrix(kind, seed):
    """Return it with its modes, if those are known. The noise is up to a third of the weakest mode's slopes."""
    random = np.random.default_rng(seed)
    across = random.integers(6, 25)
    zonal, grid = fried(across)
    modes = None
    if kind == "zernike":
        matrix = zernike_slopes(across, range(1, 2 * across // 3 + 1))
    elif kind == "kl":
        modes = karhunen_loeve(grid)[0][:, : len(zonal) // 3]
    else:
        reach = np.arange(-(across // 3), across // 3 + 1)
        waves = sorted((complex(u, v) for u in reach for v in reach if (u, v) > (0, 0)), key=abs)
        phases = 2 * np.pi / across * np.transpose(places(grid)) @ [np.real(waves), np.imag(waves)]
        modes = np.stack([np.cos(phases), np.sin(phases)], axis=-1).reshape(len(phases), -1)
        modes = modes[:, : len(zonal) // 6]
    if modes is not None:
        matrix = zonal @ modes
    count = round(log_uniform(random, 2, matrix.shape[1]))
    matrix = matrix[:, :count]
    matrix = matrix + random.normal(0, log_uniform(random, 1e-3, 0.3), matrix.shape) * np.sqrt(
        np.mean(matrix**2, 0).min()
    )
    # The unit of a mode is the lab's choice: its rms, its peak, or what the atmosphere has of it.
    units = np.arange(1, count + 1) ** -random.choice([0, 0, 0.5, 1])
    if random.random() < 0.3:
        matrix = matrix.reshape(2, -1, count).swapaxes(0, 1).reshape(-1, count)
    return matrix * units * log_uniform(random, 1e-6, 1e6), None if modes is None else modes[:, :count] * units


def is_refused_as_noise(invert, matrix):
    invert.tau0("calibrate", "reconstructor", matrix, "--out", "r.fits", status=None)
    return "is pure noise, as when the mirror does not move" in invert.said


def keeps_every_mode(invert, kind, seed):
    """Whether or not the command is told that the columns are modes."""
    matrix, modes = modal_matrix(kind, seed)
    for options in [()] if modes is None else [(), ("--measured-on", modes)]:
        invert.tau0("calibrate", "reconstructor", matrix, *options, "--out", "r.fits", status=None)
        if f"{matrix.shape[1]} of {matrix.shape[1]} kept" not in invert.said:
            return False
    return True


def switch_mirror_off(optics, kind, seed):
    """Leave a numpy bench with only noise, of which what the slopes share changes over 1 to 100 frames."""
    random = np.random.default_rng(seed)
    modes, variances = karhunen_loeve(np.ones((7, 7)))
    patterns = (
        optics.responses[0] @ (modes * np.sqrt(variances))[:, : {"white": 0, "jitter": 2, "turbulence": 48}[kind]]
    )
    patterns *= log_uniform(random, 0.01, 0.3) / max(np.linalg.norm(patterns) / np.sqrt(len(patterns)), 1e-9)
    memory, state = 1 - 1 / log_uniform(random, 1, 100), np.zeros(patterns.shape[1])

    def disturb():
        state[:] = memory * state + np.sqrt(1 - memory**2) * random.standard_normal(len(state))
        optics.aberration = patterns @ state

    optics.responses[0] = 0 * optics.responses[0]
    optics.random, optics.before_frame = random, disturb
