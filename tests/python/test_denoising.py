"""`tau0 calibrate reconstructor` removes the noise far from each actuator's influence, and nothing but noise."""

import numpy as np
import pytest
from inversion import Inverter, assert_close, disc, fried, places

ACROSS, NOISE = 18, 0.005
ZONAL, GRID = fried(ACROSS)
SLOPES, ACTUATORS = ZONAL.shape
WINDOWS = places(disc(ACROSS, ACROSS / 2))
X, Y = (window[:, None] - actuator for window, actuator in zip(WINDOWS, places(GRID), strict=True))
PITCHES = np.tile(np.maximum(abs(X), abs(Y)), (2, 1))
TILTS = np.kron(np.eye(2), np.ones((SLOPES // 2, 1)))
MIDDLE = ACTUATORS // 2


@pytest.fixture
def invert(tmp_path):
    return Inverter(tmp_path)


def noise(*shape):
    return NOISE * np.random.default_rng(shape).standard_normal(shape)


def denoised(invert, matrix, *arguments):
    invert(matrix.astype(np.float32), "--save-denoised", "d.fits", *arguments)
    return invert.read("d.fits")


def measure(invert, truth):
    """Return a noisy measurement of it, and what is inverted of that."""
    measured = (truth + noise(*truth.shape)).astype(np.float32)
    return measured, denoised(invert, measured, "--condition", 50)


def slopes_of(influence, x=X, y=Y):
    return np.vstack([influence(x + 0.5, y) - influence(x - 0.5, y), influence(x, y + 0.5) - influence(x, y - 0.5)])


def gaussian(coupling):
    return lambda x, y: coupling ** (x**2 + y**2)


BIMORPH = slopes_of(lambda x, y: -np.log(4 + x**2 + y**2))
PYRAMID = np.vstack([0.3 ** (Y**2) / X, 0.3 ** (X**2) / Y]) / 2


def test_far_entries_become_zero_and_near_ones_stay(invert):
    measured = (ZONAL + noise(*ZONAL.shape)).astype(np.float32)
    clean = denoised(invert, measured, "--save-interaction", "as-measured.fits")
    assert np.array_equal(invert.read("as-measured.fits"), measured)
    assert np.array_equal(clean[PITCHES < 3], measured[PITCHES < 3])
    assert not clean[PITCHES > 5].any()
    report = invert.report["denoised"]
    assert report["share"] == pytest.approx((clean == 0).mean(), abs=1e-4)
    assert report["rms"] == pytest.approx(NOISE, rel=0.01)
    assert (report["patterns"], report["whole_actuators"], report["whole_slopes"]) == (0, [], [])
    assert f"from the {100 * report['share']:.1f}% of the entries" in invert.said
    assert 1 < report["noise_floor"] / np.linalg.norm(clean - ZONAL, 2) < 1.3


def test_the_reconstructor_has_low_rank_far_from_its_diagonal(invert):
    def far_rank(matrix):
        block = matrix[places(GRID)[0] < -3][:, np.tile(WINDOWS[0] > 3, 2)]
        return np.linalg.matrix_rank(block, 1e-4 * np.linalg.norm(matrix, 2))

    measured = ZONAL + noise(*ZONAL.shape)
    assert far_rank(invert(measured)) < 25
    assert far_rank(invert(measured, "--no-denoise")) > 60


def test_modes_come_out_of_the_noise_but_piston_and_waffle_do_not(invert):
    measured = ZONAL + 3 * noise(*ZONAL.shape)
    tilt = places(GRID)[0]
    assert tilt @ invert(measured) @ ZONAL @ tilt / (tilt @ tilt) == pytest.approx(1, abs=0.1)
    assert ACTUATORS - 20 < invert.report["kept"] <= ACTUATORS - 2
    assert tilt @ invert(measured, "--no-denoise") @ ZONAL @ tilt / (tilt @ tilt) < 0.5


def test_a_small_mirrors_greater_noise_is_not_taken_for_modes(invert):
    truth = np.hstack([ZONAL, 0.03 * TILTS])
    measured = truth + np.hstack([noise(SLOPES, ACTUATORS), 4 * noise(SLOPES, 2)])
    gains = np.sort(np.linalg.eigvals(invert(measured) @ truth).real)
    assert invert.report["denoised"]["share"] > 0.5
    assert gains[-invert.report["kept"] :].min() > 0.5


def test_it_can_be_turned_off(invert):
    measured = ZONAL + noise(*ZONAL.shape)
    assert_close(invert(measured, "--no-denoise", "--condition", 1e4), np.linalg.pinv(measured))
    assert invert.report["denoised"] is None
    assert "denoised" not in invert.said


def test_the_order_of_slopes_and_actuators_does_not_matter(invert):
    rows, columns = (np.random.default_rng(1).permutation(count) for count in ZONAL.shape)
    _, clean = measure(invert, ZONAL[rows][:, columns])
    assert clean[PITCHES[rows][:, columns] < 3].all()
    assert not clean[PITCHES[rows][:, columns] > 5].any()


@pytest.mark.parametrize(("pitch", "shift"), [(1, 0), (0.93, 0.2)])
def test_actuators_need_not_be_at_the_corners_of_subapertures(invert, pitch, shift):
    windows = places(disc(25, 12.5))
    x, y = (window[:, None] - pitch * window + shift for window in windows)
    _, clean = measure(invert, slopes_of(gaussian(0.2), x, y))
    pitches = np.tile(np.maximum(abs(x), abs(y)), (2, 1))
    assert clean[pitches < 2.5].all()
    assert (clean[pitches > 7] == 0).mean() > 0.95


def test_noise_may_differ_between_slopes_and_between_mirrors(invert):
    sizes = np.exp(0.7 * noise(SLOPES, 1) / NOISE) * np.where(np.arange(ACTUATORS) < MIDDLE, 0.1, 0.4)
    clean = denoised(invert, ZONAL + sizes * noise(*ZONAL.shape))
    assert clean[PITCHES < 3].all()
    assert not clean[PITCHES > 5].any()


def test_what_is_left_out_takes_no_part(invert):
    measured = ZONAL + noise(*ZONAL.shape)
    measured[7], measured[:, 9] = np.nan, np.nan
    clean = denoised(invert, measured, "--slope-mask", np.arange(SLOPES) != 7, "--ignore", 9)
    assert np.array_equal(np.isnan(clean), np.isnan(measured))
    assert not np.nan_to_num(clean)[PITCHES > 5].any()


@pytest.mark.parametrize("stated", [(), ("--noise", NOISE)])
@pytest.mark.parametrize("truth", [ZONAL, ZONAL + 0.01 * TILTS[:, :1], slopes_of(gaussian(0.7)), PYRAMID])
def test_a_matrix_without_noise_stays(invert, truth, stated):
    assert np.array_equal(denoised(invert, truth, "--condition", 50, *stated), truth.astype(np.float32))


def test_what_exceeds_the_stated_noise_stays(invert):
    measured = (ZONAL + noise(*ZONAL.shape)).astype(np.float32)
    assert np.array_equal(denoised(invert, measured, "--noise", NOISE / 2), measured)
    assert "not denoised" in invert.said


def test_a_modal_matrix_stays(invert):
    modes = np.linalg.qr(noise(ACTUATORS, 100))[0]
    measured = (ZONAL @ modes + noise(SLOPES, 100)).astype(np.float32)
    assert np.array_equal(denoised(invert, measured, "--measured-on", modes, "--noise", NOISE), measured)
    assert "denoised" not in invert.said
    assert np.array_equal(denoised(invert, measured), measured)


BROAD_COLUMNS = {
    "tip-tilt": 0.1 * TILTS,
    "bimorph": 0.2 * BIMORPH[:, ::20],
    "an actuator that tilts the mirror by less than the noise": ZONAL[:, [MIDDLE]] + 0.5 * NOISE * TILTS[:, :1],
    "an actuator with a rough response": ZONAL[:, [MIDDLE]] + noise(SLOPES, 1),
}


@pytest.mark.parametrize("kind", BROAD_COLUMNS)
def test_broad_columns_stay_whole(invert, kind):
    measured, clean = measure(invert, np.hstack([ZONAL, BROAD_COLUMNS[kind]]))
    assert np.array_equal(clean[:, ACTUATORS:], measured[:, ACTUATORS:])
    assert invert.report["denoised"]["whole_actuators"] == list(range(ACTUATORS, measured.shape[1]))
    assert not clean[:, :ACTUATORS][PITCHES > 5].any()


def test_the_slopes_of_a_low_order_sensor_stay_whole(invert):
    weak = NOISE * places(GRID)[0] / 4
    tilt = 10 * ZONAL[: SLOPES // 2].mean(0)
    measured, clean = measure(invert, np.vstack([ZONAL, weak, weak + ZONAL[100], tilt]))
    assert np.array_equal(clean[SLOPES:], measured[SLOPES:])
    assert invert.report["denoised"]["whole_slopes"] == [SLOPES, SLOPES + 1, SLOPES + 2]


@pytest.mark.parametrize(
    ("weights", "patterns"),
    [(np.full((2, ACTUATORS), 0.03 * NOISE), 1), (0.5 * noise(2, ACTUATORS), 2), (5 * noise(2, ACTUATORS), 2)],
)
def test_a_tilt_that_all_actuators_cause_stays(invert, weights, patterns):
    tilt = TILTS @ weights * (PITCHES > 5)
    _, clean = measure(invert, ZONAL + TILTS @ weights)
    assert (clean * tilt).sum() / (tilt * tilt).sum() == pytest.approx(1, abs=0.2)
    found = invert.report["denoised"]["patterns"]
    assert found in (patterns, patterns + 1)
    # Each pattern is fitted with a value for each slope and each actuator.
    assert np.linalg.norm(clean * (PITCHES > 5) - tilt) < 1.2 * NOISE * np.sqrt(found * (SLOPES + ACTUATORS))


WIDE = {
    "a coupling of 0.5": slopes_of(gaussian(0.5)),
    "bimorph": BIMORPH,
    "a skirt far below the noise": ZONAL + 0.006 * slopes_of(gaussian(0.97)),
    "pyramid": PYRAMID,
    "wings below the noise": ZONAL + 0.02 * PYRAMID,
    "two sensors and two altitudes": np.block([[ZONAL, slopes_of(gaussian(0.3), X + shift)] for shift in (-1.3, 1.3)]),
}


@pytest.mark.parametrize("kind", WIDE)
def test_wide_influence_loses_far_less_than_the_noise(invert, kind):
    measured, clean = measure(invert, WIDE[kind])
    lost = WIDE[kind] * (clean != measured)
    assert np.linalg.norm(lost, 2) < 0.1 * np.linalg.norm(measured - WIDE[kind], 2)
