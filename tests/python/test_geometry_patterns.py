"""`tau0 calibrate geometry` tells light from the detector's own levels: overscan, amplifiers, columns and rows."""

import numpy as np
import pytest
from frames import Found, SpotGrid, check_spots, expose, pupil_light

KINDS = ["shack-hartmann", "pyramid", "pixels"]
PUPILS = np.array([[35.5, 37.5], [61.5, 37.5], [35.5, 63.5], [61.5, 63.5]])
SIDES = {
    "left": lambda count: np.s_[:, :count],
    "right": lambda count: np.s_[:, -count:],
    "top": lambda count: np.s_[:count],
    "bottom": lambda count: np.s_[-count:],
}


def zones(shape, levels):
    y, x = np.indices(shape)
    return levels[y * len(levels) // shape[0], x * levels.shape[1] // shape[1]]


PATTERNS = {
    "four amplifiers": lambda random, shape: zones(shape, random.uniform(0, 90, (2, 2))),
    "amplifiers that add up": lambda _, shape: zones(shape, np.array([[0, 30], [55, 85]])),
    "eight amplifiers": lambda random, shape: zones(shape, random.uniform(0, 90, (2, 4))),
    "eight, turned": lambda random, shape: zones(shape, random.uniform(0, 90, (4, 2))),
    "columns": lambda random, shape: random.normal(0, 20, (1, shape[1])),
    "rows": lambda random, shape: random.normal(0, 20, (shape[0], 1)),
    "both": lambda random, shape: random.normal(0, 15, (shape[0], 1)) + random.normal(0, 15, shape[1]),
    "columns in halves": lambda random, shape: zones(shape, random.normal(0, 20, (2, shape[1]))),
    "a weave": lambda _, shape: 20.0 * (np.indices(shape) % 8 == 3).sum(0),
    "a strong weave": lambda _, shape: 80.0 * (np.indices(shape) % 8 == 3).sum(0),
}


def with_overscan(frame, sides, count, level):
    """The strips have a level of their own, which does not add up in a corner."""
    frame = frame.copy()
    strip = expose(np.zeros(frame.shape), 77, level)
    for side in sides.split():
        frame[SIDES[side](count)] = strip[SIDES[side](count)]
    return frame


def check_no_light(bench, frame):
    np.save(bench.folder / "dark.npy", frame)
    for kind in KINDS:
        arguments = (bench.folder / "dark.npy", "--type", kind, "--out", bench.folder / "found")
        assert "shows no light" in bench.tau0("calibrate", "geometry", *arguments, status=2)
    assert not (bench.folder / "found").exists()


@pytest.mark.parametrize("shape", [(200, 200), (72, 110)])
@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_dark_with_a_pattern_has_no_light(bench, pattern, shape):
    levels = PATTERNS[pattern](np.random.default_rng(shape), shape)
    check_no_light(bench, expose(np.zeros(shape), pedestal=200 + levels, read_noise=3))


def test_a_dark_with_overscan_has_no_light(bench):
    check_no_light(bench, with_overscan(expose(np.zeros((90, 120))), "left top", 6, 900))


OVERSCANS = [
    ("right", 8, 800),
    ("right", 2, 4200),
    ("left", 5, 1500),
    ("top", 8, 800),
    ("bottom", 1, 30000),
    ("left right top bottom", 4, 1000),
    ("right bottom", 10, 20),
    ("left", 7, 65535),
]


@pytest.mark.parametrize(("sides", "count", "level"), OVERSCANS)
def test_overscan_makes_no_spots_and_hides_none(bench, sides, count, level):
    grid = SpotGrid(across=10, pitch=12, degrees=count % 3, fwhm=3.3, margin=16 + count)
    found = Found(bench, with_overscan(expose(grid.light(8000), count), sides, count, level), "shack-hartmann")
    check_spots(found, grid)
    assert found.sensor["dark"] == pytest.approx(200, abs=1)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["pyramid", "pixels"])
@pytest.mark.parametrize(("sides", "count", "level"), OVERSCANS)
def test_overscan_changes_no_pupil(bench, kind, sides, count, level):
    frame = expose(pupil_light((100, 96), PUPILS, 20, np.full(4, 300), obstruction=0.3))
    plain = Found(bench, frame, kind)
    found = Found(bench, with_overscan(frame, sides, count, level), kind)
    assert found.sensor.get("pupils") == plain.sensor.get("pupils")
    assert np.sum(found.valid != plain.valid) <= 0.01 * plain.valid.sum()
    assert found.sensor["dark"] == pytest.approx(200, abs=1)


@pytest.mark.parametrize("pattern", [name for name in PATTERNS if "weave" not in name])
def test_spots_on_a_pattern_are_found(bench, pattern):
    grid = SpotGrid(across=9, pitch=11, fwhm=3, margin=25)
    levels = PATTERNS[pattern](np.random.default_rng(4), (grid.side, grid.side))
    check_spots(Found(bench, expose(grid.light(8000), pedestal=200 + levels), "shack-hartmann"), grid)


def test_a_bright_band_beside_the_spots_makes_none(bench):
    grid = SpotGrid(across=10, pitch=12, fwhm=3.3, margin=30)
    levels = np.full((grid.side, grid.side), 200)
    levels[:, 18:24] += 150
    check_spots(Found(bench, expose(grid.light(8000), pedestal=levels), "shack-hartmann"), grid)


@pytest.mark.parametrize("lit", [np.s_[:30, :40], np.s_[:, 20:45], np.s_[10:50, 15:60]])
def test_a_lit_rectangle_is_no_amplifier(bench, lit):
    light = np.zeros((60, 80))
    light[lit] = 300
    found = Found(bench, expose(light), "pixels")
    assert np.sum(found.valid != (light > 0)) <= 4  # The corners.
