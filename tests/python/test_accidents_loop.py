"""A frozen camera, a loop that runs away, held frames and the mirror's walks, each beside its near miss."""

import os
import signal
from contextlib import closing

import numpy as np
import pytest
import tau0
from accidents import ACTUATORS, MATRIX, ROUNDING, WALK_STEP, Rig, interaction, largest_step
from harness import eventually
from ranks import needs_mpi, processes_of

SENSORS = pytest.mark.parametrize(
    "kind",
    ["shack-hartmann", *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("pyramid", "pixels", "slopes"))],
)
FLAT = np.linspace(-0.2, 0.2, ACTUATORS, dtype="f4")


@pytest.fixture
def rig(bench):
    with closing(Rig(bench)) as made:
        yield made


@SENSORS
def test_a_healthy_loop_has_the_commands_of_plain_arithmetic(rig, kind):
    rig.use(kind)
    rig.start("--closed").play(1)
    uncorrected = rig.status()["residual"]
    rig.play(300)
    rig.assert_untroubled()
    assert rig.status()["residual"] < 0.6 * uncorrected
    assert np.array_equal(rig.commands, rig.process())


@SENSORS
@pytest.mark.parametrize("is_noisy", [True, False], ids=["noisy", "noiseless"])
def test_a_frozen_camera_is_noticed_before_the_limit_and_opens_the_loop(rig, kind, is_noisy):
    rig.use(kind)
    rig.is_noisy, rig.config["rate_hz"] = is_noisy, 200
    rig.start("--closed", record=is_noisy).play(60)
    rig.is_frozen = True
    rig.play(60)
    assert '"wfs" is frozen' in rig.alarms()
    rig.play(200)
    assert rig.status()["loop"] == "open"
    assert "frozen" in rig.status()["reason"]
    assert np.abs(rig.commands).max() < 1
    assert not rig.shape.any()
    if is_noisy:
        rig.verify()


def test_a_camera_that_is_frozen_before_the_closing_is_noticed(rig):
    rig.start().play(20)
    rig.is_frozen = True
    rig.play(20)
    rig.rtc.close_loop()
    assert np.abs(rig.play(100)).max() < 1
    assert "frozen" in rig.alarms()


def test_a_short_freeze_leaves_the_loop_closed(rig):
    rig.start("--closed").play(1)
    uncorrected = rig.status()["residual"]
    rig.play(60)
    rig.is_frozen = True
    rig.play(50)
    rig.is_frozen = False
    rig.play(100)
    assert (rig.status()["loop"], rig.alarms()) == ("closed", "")
    assert rig.status()["residual"] < 0.6 * uncorrected


@SENSORS
@pytest.mark.parametrize("is_noisy", [True, False], ids=["noisy", "noiseless"])
def test_a_steady_lamp_is_no_frozen_camera(rig, kind, is_noisy):
    rig.use(kind)
    rig.wind, rig.is_noisy = 0, is_noisy
    rig.start("--closed").play(300)
    rig.assert_untroubled()
    assert np.array_equal(rig.commands, rig.process())


def test_a_frozen_frames_of_0_turns_the_guard_off(rig):
    rig.config["safety"] = {"frozen_frames": 0}
    rig.start("--closed").play(60)
    rig.is_frozen = True
    rig.play(40)
    assert "frozen" not in rig.alarms()
    assert np.array_equal(rig.commands, rig.process())


def spoil(rig, cause):
    if cause == "sign":
        rig.interaction = -rig.interaction
    elif cause == "gain":
        rig.config["controller"]["gain"] = 1.2  # With two frames of delay, 1 is the most.
    else:
        rig.interaction = interaction(**{"rotation": {"degrees": 25}, "shift": {"shift": 1.0}}[cause])


@pytest.mark.parametrize("kind", [pytest.param("shack-hartmann", marks=pytest.mark.slow), "pyramid"])
@pytest.mark.parametrize("cause", ["sign", "gain", "rotation", "shift"])
@pytest.mark.parametrize("max_step", [None, pytest.param(0.1, marks=pytest.mark.slow)])
def test_a_runaway_opens_the_loop_within_300_frames(rig, kind, cause, max_step):
    rig.use(kind)
    rig.mirror["max_step"] = max_step
    spoil(rig, cause)
    rig.start("--closed").play(300)
    status = rig.status()
    assert status["loop"] == "open"
    assert '"dm"' in status["reason"]
    assert "check the matrix's sign, the gain and the registration" in rig.alarms()
    assert not rig.play(21)[-1].any()


def test_an_oscillation_that_saturates_little_opens_the_loop(rig):
    rig.use("pyramid")
    rig.config["controller"]["gain"] = 1.02
    rig.start("--closed").play(300)
    assert "the loop ran away" in rig.status()["reason"]
    assert np.mean(np.abs(rig.commands[70:120]) == 1) < 0.1


@pytest.mark.slow
@pytest.mark.parametrize("change", [{"reconstructor.matrix": -MATRIX}, {"controller.gain": 1.2}], ids=["sign", "gain"])
def test_a_slip_on_a_running_loop_opens_it_and_the_recording_verifies(rig, change):
    rig.start("--closed", record=True).play(100)
    rig.rtc.set(change)
    rig.play(300)
    assert rig.status()["loop"] == "open"
    rig.rtc.set({"reconstructor.matrix": MATRIX, "controller.gain": 0.4})
    rig.rtc.close_loop()
    rig.play(150)
    assert (rig.status()["loop"], rig.alarms()) == ("closed", "")
    rig.verify()
    assert len(tau0.Recording(rig.recording).faults) == len(rig.report()["interventions"]) == 1


@pytest.mark.parametrize("kind", [pytest.param("shack-hartmann", marks=pytest.mark.slow), "pyramid"])
@pytest.mark.parametrize("calm_frames", [0, 100], ids=["from-the-start", "worsening"])
def test_a_loop_that_clips_in_bad_seeing_stays_closed(rig, kind, calm_frames):
    rig.use(kind)
    rig.seeing = 0.1
    rig.start("--closed").play(calm_frames)
    for rig.seeing in np.linspace(0.1 if calm_frames else 0.65, 0.65, 50):
        rig.play(1)
    rig.play(500)
    rig.assert_untroubled()
    assert np.mean(np.abs(rig.commands[-500:]) == 1) > 0.05
    assert np.array_equal(rig.commands, rig.process())


@pytest.mark.slow
@pytest.mark.parametrize("key", ["runaway_frames", "saturated_frames"])
def test_either_guard_opens_a_wrong_sign_without_the_other(rig, key):
    rig.config["safety"] = {key: 0}
    spoil(rig, "sign")
    rig.start("--closed").play(300)
    assert rig.status()["loop"] == "open"
    assert ("ran away" in rig.alarms()) == (key == "saturated_frames")


@pytest.mark.slow
def test_with_both_keys_0_a_runaway_goes_on(rig):
    rig.config["safety"] = {"runaway_frames": 0, "saturated_frames": 0}
    spoil(rig, "sign")
    rig.start("--closed").play(300)
    rig.assert_untroubled()
    assert np.array_equal(rig.commands, rig.process())


def test_a_gain_above_2_needs_force(rig):
    rig.start("--closed").play(20)
    version = rig.status()["version"]
    for gain in ("2.001", "30", "1e38"):
        assert "--force" in rig.bench.ctl("set", f"controller.gain={gain}", "controller.leak=0.5", status=2)
    with pytest.raises(tau0.InputError, match=r"controller\.gain: found 30"):
        rig.rtc.set({"controller.gain": 30})
    assert rig.status()["version"] == version
    rig.bench.ctl("set", "controller.gain=2")
    rig.bench.ctl("set", "--force", "controller.gain=30")
    rig.bench.ctl("set", "controller.leak=0.02")
    assert rig.status()["parameters"]["controller.gain"] == 30
    assert np.abs(rig.play(300)).max() <= 1
    assert rig.status()["loop"] == "open"


def test_held_frames_raise_an_alarm_that_says_why_and_open_the_loop(rig):
    rig.use("slopes")
    rig.config["rate_hz"] = 200
    rig.start("--closed", record=True).play(30)
    not_finite = np.full_like(rig.pictures[-1], np.nan)
    rig.play(3, not_finite)
    rig.play(30)
    assert rig.alarms() == ""
    assert len(rig.play(20, not_finite)) == 0
    for text in (rig.alarms(), rig.bench.tau0("ctl", "--at", rig.bench.address, "status")):
        assert "no commands leave" in text
        assert '"wfs" gives values that are not finite' in text
    rig.controller.wait_for("not finite")
    rig.play(180, not_finite)
    assert rig.status()["loop"] == "open"
    assert largest_step([rig.shape, *rig.play(20)]) <= WALK_STEP + ROUNDING
    rig.verify()


def bend(rig, **mirror):
    """Close the loop on a steady aberration that takes the mirror far from its flat."""
    rig.use("slopes")
    rig.seeing, rig.wind = 0.6, 0
    rig.mirror |= {"offset": rig.array("flat", FLAT)} | mirror
    rig.start("--closed").play(60)
    assert np.abs(rig.shape - FLAT).max() > 0.6
    return rig.shape


STEPS = pytest.mark.parametrize(
    ("keys", "safety", "step"),
    [
        ({}, {}, WALK_STEP),
        ({"max_step": 0.25}, {}, 0.25),
        ({"max_step": 0.03}, {}, 0.03),
        ({}, {"walk_share": 0.01}, 0.02),
    ],
    ids=["default", "large-max_step", "small-max_step", "walk_share"],
)


@STEPS
def test_opening_walks_to_the_offset(rig, keys, safety, step):
    rig.config["safety"] = safety
    before = bend(rig, safe_shape=0.3, **keys)
    rig.rtc.open_loop()
    walk = rig.play(70)
    assert largest_step([before, *walk]) == pytest.approx(step, abs=ROUNDING, rel=0.003)
    assert largest_step([before, *walk]) <= step + ROUNDING
    assert np.array_equal(walk[-1], FLAT)


@STEPS
@pytest.mark.parametrize("safe_shape", [None, 0.3])
def test_stopping_walks_to_the_safe_shape_or_else_the_offset(rig, keys, safety, step, safe_shape):
    rig.config["safety"] = safety
    before = bend(rig, safe_shape=safe_shape, **keys)
    walk = rig.stop()
    assert largest_step([before, *walk]) <= step + ROUNDING
    assert np.all(walk[-1] == np.float32(safe_shape or FLAT))


def test_a_signal_walks_too(rig):
    before = bend(rig)
    rig.controller.popen.terminate()
    rig.controller.ends_with(0)
    assert largest_step([before, *rig.receive()]) <= WALK_STEP + ROUNDING
    assert np.array_equal(rig.shape, FLAT)


def test_a_stop_during_the_opening_goes_on_from_there(rig):
    before = bend(rig)
    rig.rtc.open_loop()
    assert largest_step([before, *rig.play(2), *rig.stop()]) <= WALK_STEP + ROUNDING
    assert np.array_equal(rig.shape, FLAT)


def test_keep_shape_leaves_the_mirror_at_a_stop(rig):
    before = bend(rig, keep_shape=True)
    rig.stop()
    assert np.array_equal(rig.shape, before)


def test_a_walk_share_of_1_opens_at_once(rig):
    rig.config["safety"] = {"walk_share": 1}
    bend(rig)
    rig.rtc.open_loop()
    assert np.array_equal(rig.play(1)[0], FLAT)


@needs_mpi
@pytest.mark.parametrize(
    "blow",
    [pytest.param(signal.SIGKILL, marks=pytest.mark.slow), pytest.param(signal.SIGSTOP, marks=pytest.mark.real_time)],
    ids=["killed", "hung"],
)
def test_the_mirror_parks_when_the_first_rank_is_lost(rig, blow):
    rig.add_second_camera()
    rig.start("--closed", ranks=2).play(40)
    assert np.abs(rig.shape).max() > WALK_STEP
    os.kill(processes_of(rig.controller)[0], blow)
    eventually(lambda: len(rig.receive(0.1)) and not rig.shape.any())
    assert largest_step(rig.commands[39:]) <= WALK_STEP + ROUNDING


def test_an_open_loop_that_has_arrived_takes_a_poke_at_once(rig):
    bend(rig)
    rig.rtc.open_loop()
    rig.play(25)
    rig.rtc.set({"mirrors[0].user_offset": 0.5})
    assert np.array_equal(rig.play(1)[0], FLAT + np.float32(0.5))


@pytest.mark.parametrize(
    "played_frames", [150, pytest.param(250, marks=pytest.mark.slow)], ids=["interrupted", "ended"]
)
def test_a_disturbance_never_plays_again_after_a_restart(rig, played_frames):
    rig.number = 300
    rig.start().play(10)
    rig.rtc.set({"disturbance.sequence": np.full((200, ACTUATORS), 0.5), "disturbance.first_frame": 310})
    assert np.all(rig.play(played_frames)[:150] == 0.5)
    rig.renumber(0)
    assert not rig.play(400)[10:].any()
    status = rig.status()
    assert status["disturbance"] is None
    assert ("disturbance was dropped" in str(status["events"])) == (played_frames == 150)
