"""Light that goes, wholly or in part, and light that is only faint."""

from contextlib import closing

import numpy as np
import pytest
from accidents import ACROSS, FAINT_PHOTONS, IMAGE_SENSORS, ROUNDING, WALK_STEP, Rig, largest_step
from harness import eventually
from ranks import needs_mpi

SENSORS = pytest.mark.parametrize("kind", IMAGE_SENSORS)
ONE_SENSOR_IN_THE_GATE = pytest.mark.parametrize(
    "kind", [pytest.param(kind, marks=[pytest.mark.slow] * (kind != "shack-hartmann")) for kind in IMAGE_SENSORS]
)
CALIBRATED_OR_NOT = pytest.mark.parametrize("has_min_flux", [False, True], ids=["no-min_flux", "min_flux"])


@pytest.fixture
def rig(bench):
    with closing(Rig(bench)) as made:
        yield made


def close_on_a_star(rig, starts_closed=True, **options):
    rig.start(*["--closed"] * starts_closed, **options)
    if not starts_closed:
        rig.play(12)
        rig.rtc.close_loop()
    rig.play(40)
    rig.assert_untroubled()


def check_short_gap(rig):
    photons, rig.photons = rig.photons, 0
    assert len(rig.play(1)) == 0
    assert "light is gone" in rig.alarms()
    assert len(rig.play(49)) == 0
    assert rig.status()["loop"] == "closed"
    assert '"wfs"' in rig.alarms()
    assert "light is gone" in rig.controller.wait_for("light is gone")
    rig.photons = photons
    assert len(rig.play(60)) == 60
    assert (rig.status()["loop"], rig.alarms()) == ("closed", "")


@SENSORS
@CALIBRATED_OR_NOT
@pytest.mark.parametrize(
    ("starts_closed", "hot_pixels"),
    [pytest.param(True, 0, marks=pytest.mark.slow), (False, 3)],
    ids=["clean", "hot-pixels"],
)
def test_a_short_gap_is_held_with_an_alarm_and_the_loop_goes_on(rig, kind, has_min_flux, starts_closed, hot_pixels):
    rig.use(kind, has_min_flux)
    rig.hot_pixels = hot_pixels
    if hot_pixels:
        rig.photons = 20_000 if kind == "shack-hartmann" else 10_000  # So that the loop still works with them.
    close_on_a_star(rig, starts_closed)
    check_short_gap(rig)


@ONE_SENSOR_IN_THE_GATE
@CALIBRATED_OR_NOT
def test_a_faint_star_trips_nothing_and_its_loss_is_noticed(rig, kind, has_min_flux):
    rig.use(kind, has_min_flux)
    rig.photons = FAINT_PHOTONS
    close_on_a_star(rig)
    rig.play(400)
    rig.assert_untroubled()
    assert np.array_equal(rig.commands, rig.process())
    check_short_gap(rig)


@ONE_SENSOR_IN_THE_GATE
def test_noise_without_any_threshold_is_no_star(rig, kind):
    rig.use(kind)
    del rig.sensor["threshold"]
    close_on_a_star(rig)
    check_short_gap(rig)


@pytest.mark.slow
@SENSORS
@pytest.mark.parametrize(("has_min_flux", "least"), [(False, 300), (True, FAINT_PHOTONS)])
def test_a_star_that_dims_and_flickers_trips_nothing(rig, kind, has_min_flux, least):
    rig.use(kind, has_min_flux)
    close_on_a_star(rig)
    random = np.random.default_rng(1)
    for photons in [*np.geomspace(2000, least, 100), 2000, *[least] * 50]:
        rig.photons = photons * random.lognormal(0, 0.1, (ACROSS, ACROSS))
        rig.play(1)
    rig.assert_untroubled()
    assert np.array_equal(rig.commands, rig.process())


@ONE_SENSOR_IN_THE_GATE
@pytest.mark.parametrize("hot_pixels", [0, 1])
def test_a_calibrated_loop_that_is_closed_in_the_dark_makes_no_command_from_it(rig, kind, hot_pixels):
    rig.use(kind, has_min_flux=True)
    rig.photons, rig.hot_pixels = 0, hot_pixels
    rig.start().play(12)
    rig.rtc.close_loop()
    assert not rig.play(100).any()
    assert "light is gone" in rig.alarms()


@ONE_SENSOR_IN_THE_GATE
def test_light_that_goes_once_it_has_been_measured_is_missed(rig, kind):
    rig.use(kind)
    rig.start().play(20)
    rig.rtc.close_loop()
    rig.play(8)
    rig.photons = 0
    assert len(rig.play(50)) == 0


@ONE_SENSOR_IN_THE_GATE
def test_a_long_gap_opens_the_loop_and_the_recording_verifies(rig, kind):
    rig.use(kind)
    rig.config["rate_hz"] = 200
    close_on_a_star(rig, record=True)
    before, rig.photons = rig.shape, 0
    walk = rig.play(260)
    status = rig.status()
    assert status["loop"] == "open"
    assert "light is gone" in status["reason"]
    assert "light is gone" in rig.alarms()
    assert len(walk) == 60
    assert np.all(np.diff(np.abs([before, *walk]), axis=0) <= 0)
    assert largest_step([before, *walk]) <= WALK_STEP + ROUNDING
    rig.photons = 2000
    assert not rig.play(30).any()
    assert rig.status()["loop"] == "open"
    rig.rtc.close_loop()
    assert rig.play(30)[-1].any()
    assert rig.alarms() == ""
    rig.verify()
    assert "light is gone" in str(rig.report()["interventions"])


@pytest.mark.slow
@pytest.mark.parametrize("ramp_frames", [None, 40])
def test_the_gain_comes_back_with_the_ramp(rig, ramp_frames):
    if ramp_frames:
        rig.config["safety"] = {"ramp_frames": ramp_frames}
    close_on_a_star(rig)
    rig.photons = 0
    rig.play(30)
    before, first, rig.photons = rig.shape, rig.number, 2000
    commands = np.array([before, *rig.play(50)])
    full = -0.4 * rig.telemetry(first).slopes @ rig.rtc.get("reconstructor.matrix").T
    ramp = ((commands[1:] - 0.99 * commands[:-1]) * full).sum(axis=1) / (full**2).sum(axis=1)
    assert ramp[0] == pytest.approx(0, abs=1e-4)
    assert ramp[-1] == pytest.approx(1, abs=1e-4)
    # The gain rises in seven steps.
    np.testing.assert_allclose(ramp, np.minimum(np.arange(50) / (ramp_frames or 14), 1), atol=1 / 7)


@CALIBRATED_OR_NOT
@pytest.mark.parametrize("columns", [pytest.param(1, marks=pytest.mark.slow), 5], ids=["few", "most"])
def test_dark_windows_contribute_nothing_and_are_marked_and_counted(rig, has_min_flux, columns):
    rig.use("shack-hartmann", has_min_flux)
    rig.sensor["reference"] = rig.array("reference", np.full(2 * ACROSS**2, 0.01))
    close_on_a_star(rig, record=True)
    is_dark = np.broadcast_to(np.arange(ACROSS) < columns, (ACROSS, ACROSS))
    first, rig.photons = rig.number, 2000 * ~is_dark
    assert np.abs(rig.play(60)).max() < 1
    frames = rig.telemetry(first)
    is_marked = (frames.slopes == 0) & np.signbit(frames.slopes)
    assert np.all(is_marked == np.tile(is_dark.ravel(), 2))
    assert np.all(frames.dark_windows == is_dark.sum())
    assert ("most windows of sensor" in rig.alarms()) == (columns == 5)
    rig.photons = 2000
    rig.play(30)
    assert (rig.status()["loop"], rig.alarms()) == ("closed", "")
    rig.verify()
    assert rig.report()["dark_windows"] == 60 * is_dark.sum()


@ONE_SENSOR_IN_THE_GATE
def test_a_min_light_of_0_turns_the_guard_off(rig, kind):
    rig.use(kind)
    del rig.sensor["threshold"]
    rig.config["safety"] = {"min_light": 0}
    close_on_a_star(rig)
    rig.photons = 0
    assert len(rig.play(20)) == 20
    assert np.array_equal(rig.commands, rig.process())


@pytest.mark.parametrize(("unsent_frames", "loop"), [(0, "closed"), (30, "open")])
def test_unsent_frames_sets_the_longest_gap(rig, unsent_frames, loop):
    rig.config |= {"rate_hz": 200, "safety": {"unsent_frames": unsent_frames}}
    close_on_a_star(rig)
    rig.photons = 0
    assert len(rig.play(250)) == (220 if unsent_frames else 0)
    assert rig.status()["loop"] == loop
    assert "light is gone" in rig.alarms()


@pytest.mark.slow
def test_the_cuda_engine_holds_too_and_its_recording_verifies(rig):
    rig.use("pyramid")
    rig.config["safety"] = {"unsent_frames": 10}  # The host-run GPU is slow.
    rig.hot_pixels = 1
    rig.start("--closed", engine="cuda", record=True)
    for rig.photons, count, sent in ((2000, 12, 12), (0, 5, 0), (2000, 6, 6), (0, 15, 5)):
        assert len(rig.play(count)) == sent
    assert "light is gone" in rig.status()["reason"]
    assert largest_step(rig.commands[-6:]) <= WALK_STEP + ROUNDING
    rig.verify("cuda")


@pytest.mark.real_time
@SENSORS
def test_without_lock_step_the_light_is_known_from_the_closing_on(rig, kind):
    rig.use(kind)
    rig.use_the_clock(rate_hz=50)
    rig.start(record=True).play(20)
    rig.rtc.close_loop()
    rig.play(2)
    rig.photons = 0
    assert len(rig.play(50)) == 0
    eventually(lambda: "light is gone" in rig.alarms())
    rig.verify()


@pytest.mark.slow
@needs_mpi
@pytest.mark.parametrize("dark_rank", [0, 1])
def test_a_rank_that_loses_its_light_holds_the_loop(rig, dark_rank):
    rig.add_second_camera()
    rig.config["rate_hz"] = 200
    rig.sensor["rank"], rig.config["sensors"][1]["rank"] = dark_rank, 1 - dark_rank
    rig.start(ranks=2).play(20)
    rig.rtc.close_loop()
    assert len(rig.play(40)) == 40
    rig.photons = 0
    assert len(rig.play(50)) == 0
    eventually(lambda: "light is gone" in rig.alarms())
    rig.photons = 2000
    assert len(rig.play(60)) == 60
    eventually(lambda: rig.alarms() == "")
    rig.photons = 0
    assert len(rig.play(200)) == 0
    eventually(lambda: rig.status()["loop"] == "open")
    assert largest_step([rig.shape, *rig.play(20)]) <= WALK_STEP + ROUNDING
    assert not rig.shape.any()
