"""The accidents of test_accidents_*.py, with seeded sensors, light, turbulence, gains and times."""

from contextlib import closing

import numpy as np
import pytest
from accidents import ACROSS, IMAGE_SENSORS, ROUNDING, WALK_STEP, Rig, largest_step
from test_accidents_time import check_recovered_or_told, pace, start_two_cameras

pytestmark = pytest.mark.slow


@pytest.fixture(params=range(12))
def seed(request):
    return request.param


@pytest.fixture
def random(seed):
    return np.random.default_rng(seed)


@pytest.fixture
def rig(bench, seed, random):
    with closing(Rig(bench, seed)) as made:
        made.use(IMAGE_SENSORS[seed % 3], has_min_flux=seed % 2 == 1)
        made.photons, made.seeing = 10 ** random.uniform(2.5, 4), random.uniform(0.05, 0.25)
        made.config["controller"]["gain"] = random.uniform(0.2, 0.5)
        yield made


def run_well(rig, random):
    commands = rig.start("--closed").play(random.integers(60, 150))
    rig.assert_untroubled()
    return np.abs(commands).max()


def test_the_mirror_rests_when_the_shutter_closes(rig, random):
    run_well(rig, random)
    before, rig.photons = np.abs(rig.shape), 0
    assert (np.abs(rig.play(200)) <= before).all()
    assert "light is gone" in rig.alarms()


def test_lost_spots_do_not_drive_the_mirror(rig, random):
    rig.use("shack-hartmann", has_min_flux="min_flux" in rig.sensor)
    usual = run_well(rig, random)
    rig.photons *= random.permutation(ACROSS**2).reshape(ACROSS, ACROSS) >= random.uniform(0.6, 0.95) * ACROSS**2
    assert np.abs(rig.play(200)).max(initial=0) <= 1.5 * usual
    assert "dark" in rig.alarms()


def test_a_frozen_camera_is_noticed_before_the_limit(rig, random):
    run_well(rig, random)
    rig.is_frozen = True
    sizes = np.abs(rig.play(200)).max(axis=1)
    # The pixels sensor is so noisy here that one frame can ask for a fifth of the range, and frozen_frames is 5.
    assert sizes[6 if rig.sensor["type"] == "pixels" else 0 :].max() < 1
    assert "frozen" in rig.alarms()


def test_a_wrong_sign_opens_the_loop(rig):
    rig.interaction = -rig.interaction
    rig.start("--closed").play(300)
    assert rig.status()["loop"] == "open"
    assert not rig.play(21)[-1].any()


def test_the_right_sign_stays_closed_in_strong_turbulence_and_a_stop_leaves_the_mirror_flat(rig, random):
    rig.seeing = random.uniform(0.5, 0.8)
    assert np.abs(rig.start("--closed").play(400)).max() == 1
    assert rig.status()["loop"] == "closed"
    walk = [rig.shape, *rig.stop()]
    assert not walk[-1].any()
    assert largest_step(walk) <= WALK_STEP + ROUNDING


@pytest.mark.real_time
def test_a_camera_that_starts_again_from_0_is_matched_or_named(rig, random):
    rig.use("slopes")
    rig.use_the_clock(rate_hz=200)
    start_two_cameras(rig)
    rig.number = int(10 ** random.uniform(0, 9))
    rig.start("--closed", record=True)
    pace(rig, random.integers(20, 60))
    rig.second_ahead = -rig.number
    pace(rig, 30)
    check_recovered_or_told(rig)
