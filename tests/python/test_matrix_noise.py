"""`tau0 calibrate reconstructor` refuses noise, and takes no sound matrix for it."""

import numpy as np
import pytest
from inversion import Inverter, assert_close, disc, fried
from matrix_trials import BASES, is_refused_as_noise, keeps_every_mode, noise_matrix, switch_mirror_off, zernike_slopes

ZONAL, GRID = fried(8)


@pytest.fixture
def invert(tmp_path):
    return Inverter(tmp_path)


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def unequal(count, spread):
    return np.exp(spread * noise(count))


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


@pytest.mark.parametrize("kind", ["white", "unequal", "jitter", "drift"])
@pytest.mark.parametrize("seed", range(5))
def test_noise_is_refused_with_few_columns_and_with_jitter_or_drift(invert, kind, seed):
    assert is_refused_as_noise(invert, noise_matrix(kind, seed))


@pytest.mark.parametrize(("kind", "step"), [("white", "all"), ("jitter", "interaction"), ("turbulence", "interaction")])
def test_a_measurement_with_the_mirror_off_is_refused(lab, kind, step):
    switch_mirror_off(lab.build(["slopes"]), kind, 0)
    lab.start()
    assert "does not move" in lab.calibrate(step, "--out", "out", status=1)


def test_noise_is_refused_on_any_basis_unless_it_is_meant(invert):
    matrix = noise(*ZONAL.shape) * unequal(len(ZONAL), 0.5)[:, None]
    modes = noise(ZONAL.shape[1], 25)
    for arguments in (["--kl", "--grid", GRID], ["--slave", 0.9, "--grid", GRID], ["--modes", modes], ["--keep", 9]):
        assert "pure noise" in refusal(invert, matrix, *arguments)
    assert "pure noise" in refusal(invert, matrix[:, :25], "--measured-on", modes)
    assert_close(invert(matrix, "--noise", 0), np.linalg.pinv(matrix))


def correlated_modes(actuators, count):
    return noise(actuators, count) * unequal(actuators, 1)[:, None] * unequal(count, 0.5)


@pytest.mark.parametrize("count", [30, 100, 195])
def test_noise_that_was_multiplied_by_modes_is_refused_if_they_are_given(invert, count):
    modes = correlated_modes(241, count)
    matrix = unequal(416, 0.5)[:, None] * noise(416, 241) @ modes
    assert "multiplied by modes" in refusal(invert, matrix, "--measured-on", modes)
    invert(matrix)
    assert "is only noise, as when the mirror does not move" in invert.said


def test_with_few_modes_it_gets_a_warning(invert):
    invert(noise(416, 241) @ correlated_modes(241, 12))
    assert "is only noise, as when the mirror does not move, unless it is synthetic or its slopes" in invert.said


@pytest.mark.parametrize("count", [12, 24, 60])
@pytest.mark.parametrize("size", [0, 0.1])
def test_sound_modes_are_not_refused_with_their_slopes_in_any_order(invert, count, size):
    matrix = fried(16)[0] @ correlated_modes(241, count)
    matrix += size * matrix.std(0) * noise(*matrix.shape)
    invert(matrix)
    assert "noise" not in "".join(line for line in invert.said.splitlines() if "warning" in line)
    invert(np.random.default_rng(0).permutation(matrix))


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


@pytest.mark.parametrize("kind", BASES)
@pytest.mark.parametrize("seed", [0, 5, 8, 13])
def test_every_mode_is_kept_whatever_its_unit(invert, kind, seed):
    assert keeps_every_mode(invert, kind, seed)


def test_weak_modes_are_inverted_exactly_but_one_that_is_only_noise_is_not(invert):
    matrix = zernike_slopes(14, range(1, 6)) * np.logspace(0, -3, 20)
    assert_close(invert(matrix) @ matrix, np.eye(20), 1e-3)
    invert(np.c_[matrix, 1e-4 * noise(len(matrix))])
    assert invert.report["kept"] == 20


def test_slopes_in_the_order_of_a_cameras_outputs_are_no_noise(invert):
    matrix = zernike_slopes(14, range(1, 3))
    invert(matrix.reshape(8, -1, 5).swapaxes(0, 1).reshape(-1, 5) + 0.1 * noise(*matrix.shape))
    assert invert.report["kept"] == 5


def test_a_mostly_dead_mirror_still_shows_its_noise(invert):
    invert(ZONAL * (np.arange(69) < 14) + 0.01 * noise(*ZONAL.shape))
    assert invert.report["dead"] == list(range(14, 69))
