"""`tau0 calibrate reconstructor` refuses noise, and takes no sound matrix for it."""

from math import comb

import numpy as np
import pytest
from inversion import Inverter, assert_close, disc, fried

ZONAL, GRID = fried(8)


@pytest.fixture
def invert(tmp_path):
    return Inverter(tmp_path)


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def unequal(count, spread):
    return np.exp(spread * noise(count))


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


def refusal(invert, *arguments):
    invert.tau0("calibrate", "reconstructor", *arguments, "--out", "r.fits", status=2)
    assert not list(invert.folder.glob("r.fits*"))
    return invert.said


@pytest.mark.parametrize("shape", [(240, 60), (64, 64), (416, 241), (300, 20), (2000, 40)])
@pytest.mark.parametrize(("of_slopes", "of_columns"), [(0, 0), (0.5, 0), (1.5, 0), (0.5, 0.7)])
def test_noise_is_refused_however_unequal(invert, shape, of_slopes, of_columns):
    matrix = noise(*shape) * unequal(shape[0], of_slopes)[:, None] * unequal(shape[1], of_columns)
    said = refusal(invert, matrix)
    assert "is pure noise, as when the mirror does not move" in said
    assert "--noise 0" in said


def test_noise_is_refused_on_any_basis_unless_it_is_meant(invert):
    matrix = noise(*ZONAL.shape) * unequal(len(ZONAL), 0.5)[:, None]
    modes = noise(ZONAL.shape[1], 25)
    for arguments in (["--kl", "--grid", GRID], ["--slave", 0.9, "--grid", GRID], ["--modes", modes], ["--keep", 9]):
        assert "pure noise" in refusal(invert, matrix, *arguments)
    assert "pure noise" in refusal(invert, matrix[:, :25], "--measured-on", modes)
    assert_close(invert(matrix, "--noise", 0), np.linalg.pinv(matrix))


def hadamard_measured():
    signs = np.ones((1, 1))
    for _ in range(6):
        signs = np.kron(signs, [[1, 1], [1, -1]])
    return ZONAL[:, :64] @ signs


def pyramid_like():
    """Without modulation, each actuator shows along its whole row and column, as 1/distance."""
    x, y = (cells[:, None] - cells[::2] for cells in np.nonzero(disc(10, 5)))
    return np.vstack([np.exp(-(y**2)) / (x + 0.5), np.exp(-(x**2)) / (y + 0.5)])


SOUND = {
    "weak": lambda: fried(16)[0] + 0.15 * noise(416, 241),
    "Hadamard": hadamard_measured,
    "mixed at random": lambda: ZONAL @ np.linalg.qr(noise(69, 69))[0][:, :40],
    "interleaved": lambda: hadamard_measured().reshape(2, 52, 64).swapaxes(0, 1).reshape(104, 64),
    "pyramid": pyramid_like,
    "orthogonal and square": lambda: np.linalg.qr(noise(64, 64))[0],
    "diagonal": lambda: np.eye(60) + 0.02 * noise(60, 60),
    "small": lambda: noise(24, 12),
}


@pytest.mark.parametrize("kind", SOUND)
def test_sound_matrices_are_not_taken_for_noise(invert, kind):
    matrix = SOUND[kind]()
    invert(matrix)
    assert "warning" not in invert.said
    assert invert.report["kept"] >= 0.9 * matrix.shape[1]


@pytest.mark.parametrize(
    ("across", "orders"),
    [(14, range(1, 6)), (12, range(1, 7)), (20, range(2, 9)), (30, range(1, 13)), (14, range(1, 2))],
)
@pytest.mark.parametrize("size", [0.01, 0.1])
def test_every_zernike_mode_is_kept(invert, across, orders, size):
    matrix = zernike_slopes(across, orders)
    matrix += size * noise(*matrix.shape)
    assert_close(invert(matrix), np.linalg.pinv(matrix), 1e-4)
    assert (invert.report["kept"], invert.report["dead"]) == (matrix.shape[1], [])


def test_a_mostly_dead_mirror_still_shows_its_noise(invert):
    invert(ZONAL * (np.arange(69) < 14) + 0.01 * noise(*ZONAL.shape))
    assert invert.report["dead"] == list(range(14, 69))
