"""`tau0 calibrate geometry` on a few frames of each kind that real benches give. test_full_geometry.py has more."""

import geometry_trials as trials
import numpy as np
import pytest
from frames import Found, SpotGrid, expose, pupil_light
from geometry_trials import mask_of


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    "trial", [trials.overscan, trials.bad_pixels, trials.hexagonal, trials.small_spots, trials.metadata]
)
def test_seeded_frames(bench, trial, seed):
    trial(bench, seed)


@pytest.mark.parametrize("seed", range(5, 5 + len(trials.CLEAN_FRAMES)))
def test_no_good_pixel_is_masked(bench, seed):
    trials.good_pixels(bench, seed)


def test_metadata_in_a_dark_and_above_quad_cells_makes_no_cell(bench):
    random = np.random.default_rng(0)
    light = trials.displaced_quad_cells(random)[0]
    light = light[light.any(axis=1).argmax() - 2 :]
    frame, dark = expose(light), expose(0 * light, 1)
    corners = Found(bench, frame, "shack-hartmann").corners()
    frame[:2], dark[:2] = random.integers(0, 65536, (2, 2, light.shape[1]))
    np.save(bench.folder / "dark.npy", dark)
    for options in [(), ("--dark", bench.folder / "dark.npy")]:
        assert np.array_equal(Found(bench, frame, "shack-hartmann", *options).corners(), corners)


@pytest.mark.parametrize("guard", range(3))
def test_quad_cells(bench, guard):
    trials.quad_cells(bench, 0, guard)


@pytest.mark.parametrize("seed", [*range(len(trials.DARK_PATTERNS)), 48])
def test_a_frame_without_light_is_refused_with_the_cause(bench, seed):
    trials.no_light(bench, seed)


def refusal(bench, frame, *options):
    np.save(bench.folder / "frame.npy", frame)
    arguments = ("frame.npy", "--type", "shack-hartmann", "--out", "out", *options)
    return bench.tau0("calibrate", "geometry", *arguments, status=2, cwd=bench.folder)


def test_metadata_hides_no_saturation(bench):
    frame = expose(SpotGrid(across=8, pitch=12, fwhm=3).light(200000)).clip(max=4095)
    frame[-2:] = np.random.default_rng(0).integers(0, 65536, frame[-2:].shape)
    assert "pixels reach 4095" in refusal(bench, frame)


@pytest.mark.parametrize("option", ["--pitch", "--window"])
def test_a_flat_rectangle_of_quad_cells_needs_an_option(bench, option):
    frame = expose(np.pad(np.full((16, 20), 800), [(4, 5), (3, 6)]))
    assert "give --pitch 2" in refusal(bench, frame)
    found = Found(bench, frame, "shack-hartmann", option, 2)
    assert found.sensor["grid"] == {"count": [10, 8], "origin": [3, 4], "pitch": 2, "valid": "valid.fits"}
    assert (found.sensor["window"], found.valid.all()) == (2, True)


def test_a_smooth_outline_does_not_tell_the_quad_cells(bench):
    frame = expose(pupil_light((40, 40), [(19.5, 19.5)], 30, [3000]))
    assert "which 2 × 2 pixels" in refusal(bench, frame, "--pitch", 2)


def test_a_small_lit_disc_is_light(bench):
    assert "no square grid" in refusal(bench, expose(np.pad(pupil_light((20, 20), [(9.5, 9.5)], 16, [500]), 140)))


def test_a_few_spots_of_one_pixel_are_found_and_a_hot_pixel_between_them_is_masked(bench):
    grid = SpotGrid(across=5, pitch=30, fwhm=0.2, margin=25, shift=(0.5, 0.5), is_square=True)
    frame = expose(grid.light(600), read_noise=3)
    frame[103, 104] += 600
    found = Found(bench, frame, "shack-hartmann")
    assert np.abs(found.window_centres() - grid.centres.reshape(-1, 2)).max() <= 0.5
    assert np.argwhere(mask_of(found)).tolist() == [[103, 104]]


def test_a_dark_removes_a_steady_hot_pixel_and_shows_the_faulty_ones(bench):
    grid = SpotGrid(across=6, pitch=10, fwhm=3, margin=0, is_square=True)

    def cube(light, first):
        frames = np.array([expose(light, first + index) for index in range(16)])
        frames[:, 0, 0] = 190 + first + np.arange(16)
        frames[:, 12, 31] += 3000
        frames[:, 21, 8] = 4095
        frames[::3, 40, 41] += 400
        frames[5, 50, 11] += 2000  # A cosmic ray.
        return frames

    np.save(bench.folder / "dark.npy", cube(np.zeros((60, 60)), 0)[np.arange(16) != 5])
    frames = cube(grid.light(5000), 16)
    found = Found(bench, frames, "shack-hartmann", "--dark", bench.folder / "dark.npy")
    assert np.argwhere(mask_of(found)).tolist() == [[0, 0], [21, 8], [40, 41]]
    assert np.abs(found.slopes()).max() < 0.1
    found = Found(bench, frames, "shack-hartmann")
    assert np.argwhere(mask_of(found)).tolist() == [[0, 0], [12, 31], [21, 8], [40, 41]]
    assert np.abs(found.slopes()).max() < 0.1
    del found.sensor["bad_pixels"]
    assert np.sum(np.abs(found.slopes()) > 0.5) >= 4


def test_restless_spots_of_one_pixel_are_not_masked(bench):
    random = np.random.default_rng(0)
    lenslets = trials.Lenslets(random, pitch=9.8, across=8, fwhm=0.4)
    centres, frames = lenslets.centres, []
    for index in range(16):
        lenslets.centres = centres + random.normal(0, 0.5, centres.shape)
        frames.append(lenslets.frame(index))
    lenslets.centres = centres
    found = Found(bench, np.array(frames), "shack-hartmann")
    lenslets.check(found)
    assert not mask_of(found).any()


@pytest.mark.parametrize("frames_high", [3, 8, 11, 13, 14])
def test_a_pixel_with_two_levels_is_masked_whatever_their_shares(bench, frames_high):
    light = SpotGrid(across=6, pitch=10, fwhm=3, margin=0, is_square=True).light(5000)
    frames = np.array([expose(light, seed) for seed in range(16)])
    frames[:frames_high, 20, 31] += 600
    assert np.argwhere(mask_of(Found(bench, frames, "shack-hartmann"))).tolist() == [[20, 31]]


def test_spots_of_one_pixel_in_an_unsteady_light_are_not_masked(bench):
    light = SpotGrid(across=4, pitch=21, fwhm=0.2, is_square=True).light(2000)
    found = Found(bench, np.array([expose(light * (seed % 2), seed) for seed in range(16)]), "shack-hartmann")
    assert (found.valid.sum(), mask_of(found).any()) == (16, False)


def test_a_hot_pixel_in_a_pyramid_s_pupil_is_masked(bench):
    centres = np.array([[15.5, 17.5], [41.5, 17.5], [15.5, 43.5], [41.5, 43.5]])
    frame = expose(pupil_light((62, 58), centres, 20, np.full(4, 300)))
    frame[[20, 2], [12, 2]] += 5000
    assert np.argwhere(mask_of(Found(bench, frame, "pyramid"))).tolist() == [[20, 12]]
