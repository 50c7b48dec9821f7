"""`tau0 calibrate geometry` on real frames, and on many seeded ones."""

import json
import os
import re

import numpy as np
import pytest
from astropy.io import fits
from frames import Found, SpotGrid, check_spots, corners_of, expose, nearest, pupil_light, shared_file
from geometry_trials import TRIALS

pytestmark = pytest.mark.slow
SEEDS = int(os.environ.get("TAU0_GEOMETRY_SEEDS", "24"))


def figure(found, name):
    return float(re.search(name + r" (-?[\d.]+)", found.output)[1])


@pytest.mark.parametrize("seed", range(SEEDS))
def test_spots_of_any_pitch_rotation_and_noise(bench, seed):
    random = np.random.default_rng(seed)
    pitch = np.exp(random.uniform(np.log(4.5), np.log(32)))
    across = int(random.integers(6, min(24, 360 / pitch)))
    grid = SpotGrid(
        across=across,
        pitch=pitch,
        degrees=random.choice([0, 2, 40]) * random.uniform(-1, 1),
        fwhm=np.exp(random.uniform(np.log(max(0.7, pitch / 12)), np.log(pitch / 2))),
        obstruction=random.choice([0, 0.3]),
        margin=round(pitch) + 20,
        shift=tuple(random.uniform(-20, 20, 2)),
    )
    read_noise = random.uniform(1, 10)
    photons = max(400, 20 * pitch * read_noise) * 10 ** random.uniform(0, 1)
    hot_share = random.choice([0, 0.002])
    frame = expose(grid.light(photons), seed, random.uniform(-300, 1500), read_noise, hot_share, np.int16)
    found = Found(bench, frame, "shack-hartmann")
    check_spots(found, grid)
    assert abs(figure(found, "pitch") - pitch) * across < 0.6
    assert abs(np.radians(figure(found, "rotation") - grid.degrees)) * across * pitch < 0.6
    arguments = (found.frame, "--type", "pyramid", "--out", found.folder)
    assert seed % 4 or "use --type shack-hartmann" in bench.tau0("calibrate", "geometry", *arguments, status=2)


@pytest.mark.parametrize("seed", range(SEEDS // 2))
def test_pupils_of_any_size_place_and_balance(bench, seed):
    random = np.random.default_rng(seed)
    diameter = np.exp(random.uniform(np.log(12), np.log(70)))
    apart = diameter * random.uniform(1.05, 2) + 3
    side = round(apart + diameter) + 30
    centres = side / 2 + random.uniform(-10, 10, 2) + random.uniform(-1, 1, (4, 2))
    centres += apart / 2 * np.array([[-1, -1], [1, -1], [-1, 1], [1, 1]])
    obstruction = random.choice([0, 0.3])
    level = 10 ** random.uniform(1.8, 3.5)
    light = pupil_light((side, side), centres, diameter, level * random.uniform(0.6, 1.4, 4), obstruction)
    light += level * pupil_light((side, side), centres, 1.3 * diameter, np.full(4, random.uniform(0, 0.15)))
    found = Found(bench, expose(light, seed, hot_share=random.choice([0, 0.003])), "pyramid")

    printed = np.array(re.findall(r"\(([\d.]+), ([\d.]+)\)", found.output), float)
    assert np.abs(printed - centres).max() < 0.3
    middles = np.array(found.sensor["pupils"]) + np.argwhere(found.valid).mean(axis=0)[::-1]
    assert np.abs(middles - centres).max() < 0.9
    area = np.pi / 4 * diameter**2 * (1 - obstruction**2)
    assert abs(found.valid.sum() - area) < 0.5 * np.pi * diameter
    arguments = (found.frame, "--type", "shack-hartmann", "--out", found.folder)
    assert "use --type pyramid" in bench.tau0("calibrate", "geometry", *arguments, status=2)


@pytest.mark.parametrize("seed", range(2, SEEDS))
@pytest.mark.parametrize("trial", TRIALS)
def test_what_real_benches_show(bench, trial, seed):
    trial(bench, seed)


def case(name):
    path = shared_file(f"cases/{name}/config.json")
    return json.loads(path.read_text())["sensors"][0], path.parent


@pytest.mark.parametrize(
    ("file", "name", "pitch", "pixel_type", "form"),
    [
        ("mmt_mmirs_sh_ref.fits", "mmt-rotated", 21.0, "u16", "corners"),
        ("mmt_f5_sh_sky.fits", "mmt-sky", 30.4, "i16", "grid"),
    ],
)
@pytest.mark.cases
def test_mmt_spots(bench, file, name, pitch, pixel_type, form):
    found = Found(bench, shared_file("public/" + file), "shack-hartmann")
    assert found.sensor["pixel_type"] == pixel_type
    assert form in found.sensor
    assert figure(found, "pitch") == pytest.approx(pitch, abs=0.15)
    sensor, folder = case(name)
    theirs = corners_of(sensor, folder) + (sensor["window"] - 1) / 2
    _, gaps = nearest(found.window_centres(), theirs)
    assert np.sum(gaps <= 2.5) >= 0.97 * max(len(gaps), len(theirs))
    assert np.sqrt(np.mean(found.slopes() ** 2)) < 0.05 * pitch


@pytest.mark.parametrize("form", ["normalised", "raw", "raw with its dark"])
@pytest.mark.cases
def test_scexao_pupils(bench, form):
    frame = shared_file("public/scexao_pyr_ref.fits")
    dark = shared_file("public/scexao_pyr_dark.fits")
    if form != "normalised":
        frame = expose(np.maximum(fits.getdata(frame), 0) * 2e7, pedestal=fits.getdata(dark))
    found = Found(bench, frame, "pyramid", *(["--dark", dark] if "dark" in form else []))
    sensor, folder = case("scexao-pyramid")
    theirs = np.load(folder / sensor["valid"])
    for ours_first, their_first in zip(found.sensor["pupils"], sensor["pupils"], strict=True):
        ours = set(map(tuple, np.argwhere(found.valid) + ours_first[::-1]))
        wanted = set(map(tuple, np.argwhere(theirs) + their_first[::-1]))
        assert len(ours & wanted) >= 0.98 * len(wanted)
        assert len(ours) <= 1.2 * len(wanted)
    assert not found.valid[len(found.valid) // 2, len(found.valid) // 2]
    assert np.sqrt(np.mean(found.slopes() ** 2)) < 0.25


@pytest.mark.parametrize("kind", ["shack-hartmann", "pyramid", "pixels"])
@pytest.mark.cases
def test_a_real_dark_shows_nothing(bench, kind):
    dark = shared_file("public/scexao_pyr_dark.fits")
    arguments = (dark, "--type", kind, "--out", bench.folder / "out")
    assert "shows no light" in bench.tau0("calibrate", "geometry", *arguments, status=2)
