"""`tau0 calibrate geometry`: a small case of each kind of frame, its options, and what it refuses."""

import numpy as np
import pytest
from astropy.io import fits
from frames import Found, SpotGrid, check_spots, expose, lit_share, pupil_light

PUPILS = np.array([[15.5, 17.5], [41.5, 17.5], [15.5, 43.5], [41.5, 43.5]])


def four_pupils(level=300):
    return pupil_light((62, 58), PUPILS, 20, np.full(4, level), obstruction=0.3)


@pytest.mark.parametrize(("fwhm", "shift"), [(2, (0, 0)), (0.7, (0, 0)), (0.5, (0.45, -0.45)), (2, (-1.2, 0.9))])
def test_windows_that_touch_the_edge_keep_their_whole_pitch(bench, fwhm, shift):
    grid = SpotGrid(across=16, pitch=8, fwhm=fwhm, margin=0, shift=shift)
    found = Found(bench, expose(grid.light(2000), hot_share=0.001), "shack-hartmann")
    assert found.sensor["grid"] == {"count": [16, 16], "origin": [0, 0], "pitch": 8, "valid": "valid.fits"}
    assert found.sensor["window"] == 8
    assert np.array_equal(found.valid, grid.share > 0.5)


def test_the_slopes_of_a_rotated_grid_lead_to_its_spots(bench):
    grid = SpotGrid(across=9, pitch=11.37, degrees=-7, fwhm=3, obstruction=0.3, shift=(4.3, -2.8))
    found = Found(bench, expose(grid.light(20000), pedestal=-180, dtype=np.int16), "shack-hartmann")
    truth = grid.centres.reshape(-1, 2)[check_spots(found, grid)]
    assert (found.sensor["pixel_type"], found.sensor["window"]) == ("i16", 11)
    assert found.sensor["dark"] == pytest.approx(-180, abs=1)
    assert np.abs(found.window_centres() + found.slopes().reshape(2, -1).T - truth).max() < 0.1
    assert np.abs(fits.getdata(found.folder / "spots.fits") - truth).max() < 0.1
    assert (found.folder / "overlay.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("fwhm", [0.2, 2, 5])
def test_a_square_array_without_noise(bench, fwhm):
    grid = SpotGrid(across=7, pitch=9, fwhm=fwhm, is_square=True)
    found = Found(bench, grid.light(1e-9), "shack-hartmann")
    assert found.sensor["grid"] == {"count": [7, 7], "origin": [10, 10], "pitch": 9, "valid": "valid.fits"}
    assert found.valid.all()
    assert found.sensor["pixel_type"] == "f32"
    assert "--pixel-type" in found.output


def test_a_cube_and_a_dark_bring_out_spots_that_one_frame_hides(bench):
    grid = SpotGrid(across=8, pitch=7.6)
    pattern = np.random.default_rng(1).normal(100, 15, (grid.side, grid.side))
    cube = np.array([expose(grid.light(25), seed, pattern, 3, dtype=np.uint8) for seed in range(100)])
    np.save(bench.folder / "dark.npy", pattern)
    refusal(bench, cube[0], "shack-hartmann")
    found = Found(bench, cube, "shack-hartmann", "--dark", bench.folder / "dark.npy")
    check_spots(found, grid)
    assert found.sensor["pixel_type"] == "u8"
    assert found.sensor["threshold"] == pytest.approx(9, rel=0.25)
    assert np.allclose(fits.getdata(found.folder / found.sensor["dark"]), pattern)
    assert Found(bench, cube, "shack-hartmann", "--dark", found.folder / "dark.fits").sensor == found.sensor


def test_a_fixed_pattern_does_not_count_once_for_each_frame_of_a_cube(bench):
    grid = SpotGrid(across=8, pitch=12)
    pattern = np.random.default_rng(1).normal(100, 4, (grid.side, grid.side))
    cube = np.array([expose(grid.light(1000), seed, pattern, 3) for seed in range(25)])
    assert Found(bench, cube, "shack-hartmann").sensor["threshold"] == pytest.approx(3 * np.hypot(4, 3), rel=0.25)


def test_options_override_what_it_would_choose(bench):
    grid = SpotGrid(across=10, pitch=9.5)
    options = ["--window", 6, "--least-light", 0.9, "--pixel-type", "i16", "--name", 'a "b"', "--source", "shm://wfs"]
    found = Found(bench, expose(grid.light(50000)), "shack-hartmann", *options)
    assert [found.sensor[key] for key in ("window", "pixel_type", "name", "source")] == [6, "i16", 'a "b"', "shm://wfs"]
    assert np.array_equal(found.valid, grid.share > 0.9)
    assert np.abs(found.slopes()).max() < 0.8


def test_two_by_two_spots_need_their_pitch(bench):
    grid = SpotGrid(across=2, pitch=20, fwhm=4, is_square=True)
    frame = expose(grid.light(20000))
    refusal(bench, frame, "shack-hartmann")
    assert len(check_spots(Found(bench, frame, "shack-hartmann", "--pitch", 19), grid)) == 4


def test_spots_at_the_edge_are_left_out_with_a_warning(bench):
    frame = expose(SpotGrid(across=6, pitch=12, margin=0, is_square=True).light(5000))
    found = Found(bench, frame[:, 4:], "shack-hartmann")
    assert found.valid.shape == (6, 5)
    assert "6 spots are left out" in found.output


def test_a_hot_column_makes_no_spots(bench):
    grid = SpotGrid(across=8, pitch=9, margin=20)
    frame = expose(grid.light(2000))
    frame[:, 15] += 3000
    check_spots(Found(bench, frame, "shack-hartmann"), grid)


def test_a_pyramid(bench):
    found = Found(bench, expose(four_pupils(3000), hot_share=0.002), "pyramid")
    assert found.sensor["pupils"] == (PUPILS - 9.5).tolist()
    share = lit_share(*(np.indices((20, 20)) - 9.5), 10, 0.3)
    assert found.valid[share > 0.7].all()
    assert not found.valid[share < 0.1].any()
    assert np.median(np.abs(found.slopes())) < 0.02


def test_lit_pixels(bench):
    light = pupil_light((40, 50), [(27, 18)], 24, [1.0])
    found = Found(bench, expose(200 * light, hot_share=0.002), "pixels")
    assert found.valid[light > 0.8].all()
    assert not found.valid[light < 0.1].any()
    assert found.slopes().mean() == pytest.approx(1)


def refusal(bench, frame, kind, *options):
    """Return the message, having checked that earlier files are as they were."""
    out = bench.folder / "earlier"
    out.mkdir(exist_ok=True)
    earlier = {out / name: name for name in ("sensor.json", "valid.fits", "overlay.png")}
    for path, text in earlier.items():
        path.write_text(text)
    np.save(bench.folder / "bad.npy", frame)
    output = bench.tau0(
        "calibrate", "geometry", bench.folder / "bad.npy", "--type", kind, "--out", out, *options, status=2
    )
    assert {path: path.read_text() for path in out.iterdir()} == earlier
    return output


@pytest.mark.parametrize("kind", ["shack-hartmann", "pyramid", "pixels"])
def test_frames_that_show_nothing_of_use(bench, kind):
    light = SpotGrid(across=6).light(1000) if kind == "shack-hartmann" else four_pupils()
    assert "no light" in refusal(bench, np.zeros(light.shape), kind)
    assert "no light" in refusal(bench, expose(0 * light, hot_share=0.003), kind)
    assert "saturated" in refusal(bench, np.full(light.shape, 65535, np.uint16), kind)
    assert "reach 4095" in refusal(bench, np.minimum(expose(30 * light), 4095), kind)
    assert "reach 3000" in refusal(bench, np.minimum(expose(300 * light), 3000), kind)
    light[3, 5] = np.nan
    assert "nan at [3, 5]" in refusal(bench, light, kind)


def test_the_wrong_type_is_named(bench):
    assert "use --type pyramid" in refusal(bench, expose(four_pupils()), "shack-hartmann")
    assert "use --type shack-hartmann" in refusal(bench, expose(SpotGrid().light(2000)), "pyramid")
    one_pupil = expose(pupil_light((60, 60), [(30, 30)], 44, [500]))
    assert "four round pupils" in refusal(bench, one_pupil, "pyramid")
    assert "no square grid" in refusal(bench, one_pupil, "shack-hartmann")


def test_arguments_that_do_not_fit_the_frame(bench):
    frame = expose(SpotGrid(across=6).light(2000))
    np.save(bench.folder / "dark.npy", np.zeros((20, 30)))
    assert "20 × 30" in refusal(bench, frame, "shack-hartmann", "--dark", bench.folder / "dark.npy")
    assert "pitch near 14" in refusal(bench, frame, "shack-hartmann", "--pitch", 14)
    assert "lower --window" in refusal(bench, frame, "shack-hartmann", "--window", 100)
    assert "shack-hartmann only" in refusal(bench, frame, "pyramid", "--window", 4)
    assert "height × width" in refusal(bench, frame[0], "shack-hartmann")
