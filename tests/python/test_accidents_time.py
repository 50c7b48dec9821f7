"""Accidents that take wall time: silent cameras, a controller that stands still, cameras out of step, a lost link."""

import os
import re
import signal
import socket
import subprocess
import time
from contextlib import closing

import numpy as np
import pytest
import tau0
from accidents import ACTUATORS, ROUNDING, WALK_STEP, Rig, largest_step
from harness import eventually
from ranks import pause

pytestmark = pytest.mark.real_time
FLAT = np.linspace(-0.2, 0.2, ACTUATORS, dtype="f4")


@pytest.fixture
def rig(bench):
    with closing(Rig(bench)) as made:
        made.use("slopes")
        made.use_the_clock(rate_hz=200)
        yield made


def within(seconds, condition):
    deadline = time.monotonic() + seconds
    eventually(lambda: condition() or time.monotonic() > deadline)
    assert condition()


def bend(rig, record=False, **mirror):
    """Close the loop on a steady aberration that takes the mirror far from its flat."""
    rig.seeing, rig.wind = 0.6, 0
    rig.mirror |= {"offset": rig.array("flat", FLAT)} | mirror
    rig.start("--closed", record=record).play(60)
    assert np.abs(rig.shape - FLAT).max() > 0.6
    del rig.commands[:-1]


def has_walked_to(rig, shape, step=WALK_STEP):
    rig.receive()
    assert len(rig.commands) == 1 or largest_step(rig.commands) <= step + ROUNDING
    return np.all(rig.shape == np.float32(shape))


def pace(rig, count, periods=1):
    """The first sensor's slopes tell the exposure's time, as the second's do."""
    start = time.monotonic()
    for index in range(count):
        rig.time += 1
        rig.emit(np.eye(1, rig.sensor["count"], dtype="<f4")[0] * rig.time)
        time.sleep(max(start + (index + 1) * periods / rig.config["rate_hz"] - time.monotonic(), 0))
        rig.receive()


def test_a_closed_loop_without_a_camera_says_so(rig):
    rig.start("--closed")
    within(4, lambda: '"wfs" has sent no frame' in rig.alarms())
    assert rig.sensor["source"] in rig.alarms()
    rig.controller.wait_for("has sent no frame")
    rig.play(30)
    within(1, lambda: rig.alarms() == "")
    assert rig.status()["loop"] == "closed"


def test_a_dead_camera_raises_an_alarm_and_open_still_moves_the_mirror(rig):
    bend(rig, record=True)
    within(1, lambda: '"wfs" is silent' in rig.alarms())
    assert '"wfs" is silent' in rig.bench.tau0("ctl", "--at", rig.bench.address, "status")
    assert rig.status()["loop"] == "closed"
    rig.bench.ctl("open")
    within(1, lambda: has_walked_to(rig, FLAT))
    within(1, lambda: rig.status()["loop"] == "open")
    within(1, lambda: '"wfs" is silent' in rig.alarms())
    assert np.all(rig.play(20) == FLAT)
    rig.verify()


def test_open_moves_the_mirror_while_every_frame_is_held(rig):
    bend(rig)
    not_finite = np.full_like(rig.pictures[-1], np.nan)
    rig.play(20, not_finite)
    rig.rtc.open_loop()
    within(2, lambda: rig.play(1, not_finite) is not None and has_walked_to(rig, FLAT))
    within(1, lambda: rig.play(1, not_finite) is not None and rig.status()["loop"] == "open")
    assert "not finite" in rig.alarms()


@pytest.mark.parametrize(
    ("keys", "shape", "step"),
    [({}, FLAT, WALK_STEP), ({"safe_shape": 0.3, "max_step": 0.05}, 0.3, 0.05)],
    ids=["default", "safe_shape"],
)
def test_lasting_silence_parks_the_mirror_and_frames_bring_it_back_open(rig, keys, shape, step):
    bend(rig, record=True, **keys)
    within(4, lambda: has_walked_to(rig, shape, step))
    assert rig.status()["loop"] == "parked"
    assert '"wfs" has been silent' in rig.alarms()
    within(2, lambda: len(rig.play(1)) and rig.status()["loop"] == "open")
    rig.play(30)
    assert has_walked_to(rig, FLAT, step)
    within(1, lambda: rig.alarms() == "")
    rig.verify()


def test_keep_shape_leaves_a_parked_mirror_as_it_is(rig):
    bend(rig, keep_shape=True)
    within(4, lambda: rig.status()["loop"] == "parked")
    time.sleep(0.2)
    assert has_walked_to(rig, rig.commands[0])


@pytest.mark.parametrize(("safety", "silent_s"), [({}, 1), ({"silence_us": 0}, 3)], ids=["short", "turned-off"])
def test_a_silence_that_is_allowed_leaves_the_loop_closed(rig, safety, silent_s):
    rig.config["safety"] = safety
    bend(rig)
    time.sleep(silent_s)
    assert '"wfs" is silent' in rig.alarms()
    assert len(rig.receive()) == 0
    assert len(rig.play(30)) == 30
    within(1, lambda: rig.alarms() == "")
    assert rig.status()["loop"] == "closed"


@pytest.mark.parametrize(
    ("safety", "stopped_s", "loop"),
    [({}, 0.3, "closed"), ({}, 2.5, "open"), ({"silence_us": 300_000, "unsent_frames": 1000}, 0.8, "open")],
    ids=["short", "long", "silence_us"],
)
def test_a_controller_that_stood_still_for_long_opens_and_says_so(rig, safety, stopped_s, loop):
    rig.config["safety"] = safety
    bend(rig)
    pause(rig.controller.popen.pid)
    try:
        for _ in range(round(200 * stopped_s)):
            rig.emit(rig.pictures[-1 - rig.number % 8])
            time.sleep(0.005)
    finally:
        os.kill(rig.controller.popen.pid, signal.SIGCONT)
    within(2, lambda: len(rig.play(30)) and rig.status()["loop"] == loop)
    assert (rig.alarms() != "") == (loop == "open")
    rig.stop()
    assert bool(rig.report()["interventions"]) == (loop == "open")


def test_a_disturbance_that_a_silence_interrupts_never_plays_again(rig):
    rig.config["safety"] = {"silence_us": 500_000}
    rig.number = 300
    rig.start().play(10)
    rig.rtc.set({"disturbance.sequence": np.full((200, ACTUATORS), 0.5), "disturbance.first_frame": 310})
    assert np.all(rig.play(150) == 0.5)
    within(2, lambda: rig.receive() is not None and not rig.shape.any())
    rig.renumber(0)
    assert not rig.play(600).any()
    status = rig.status()
    assert (status["loop"], status["disturbance"]) == ("open", None)
    assert "disturbance was dropped" in str(status["events"])


def test_the_watchdog_opens_a_runaway_by_itself(rig):
    rig.interaction = -rig.interaction
    rig.start("--closed")
    for _ in range(300):
        rig.play(1)
        time.sleep(0.001)
    assert rig.status()["loop"] == "open"


def start_two_cameras(rig):
    rig.add_second_camera()
    rig.config |= {"rate_hz": 50, "controller": {"gain": 1e-6}}
    rig.number = 1000


def mixed_frames(rig):
    rig.stop()
    frames = tau0.Recording(rig.recording).frames
    slopes = np.asarray(frames["slopes"])[np.asarray(frames["outcome"]) == "sent"]
    return np.count_nonzero(slopes[:, 0] != slopes[:, -1])


def check_recovered_or_told(rig, periods=1):
    sent = len(rig.commands)
    pace(rig, 20, periods)
    alarms = rig.alarms()
    assert mixed_frames(rig) == 0
    if len(rig.commands) - sent < 10:
        assert re.search(r'sensor "(second|wfs)".*restart them together, or set frame_offset', alarms)


@pytest.mark.parametrize("ahead", [1, -1, 3, -3, 7, 500, -500])
def test_cameras_that_count_differently_are_never_mixed(rig, ahead):
    start_two_cameras(rig)
    rig.second_ahead = ahead
    rig.start("--closed", record=True)
    pace(rig, 30)
    check_recovered_or_told(rig)


@pytest.mark.parametrize("ahead", [1, -1])
def test_cameras_that_are_slower_than_rate_hz_are_not_mixed_either(rig, ahead):
    start_two_cameras(rig)
    rig.second_ahead = ahead
    rig.start("--closed", record=True)
    check_recovered_or_told(rig, periods=1.5)


@pytest.mark.parametrize("ahead", [-1020, -2, 2])
def test_a_camera_that_renumbers_is_never_mixed_with_the_other(rig, ahead):
    start_two_cameras(rig)
    rig.start("--closed", record=True)
    pace(rig, 20)
    assert len(rig.commands) >= 15
    rig.second_ahead = ahead
    pace(rig, 30)
    check_recovered_or_told(rig)


def test_cameras_that_are_matched_by_frame_offset_and_restart_together_trip_nothing(rig):
    start_two_cameras(rig)
    rig.second_ahead = rig.config["sensors"][1]["frame_offset"] = 3
    rig.start("--closed", record=True)
    pace(rig, 20)
    rig.number = 0
    pace(rig, 30)
    assert (rig.status()["loop"], rig.alarms()) == ("closed", "")
    assert len(rig.commands) >= 45
    assert mixed_frames(rig) == 0


def test_a_max_skew_of_0_matches_by_number_alone(rig):
    start_two_cameras(rig)
    rig.second_ahead, rig.config["safety"] = 1, {"max_skew": 0}
    rig.start("--closed", record=True)
    pace(rig, 20)
    assert mixed_frames(rig) >= 15


@pytest.mark.hosts
@pytest.mark.parametrize(("max_step", "refused_frames"), [(None, 50), (0.02, 50), (None, 250)])
def test_a_mirror_that_refused_commands_goes_on_from_the_last_that_it_took(rig, max_step, refused_frames):
    if "TAU0_IN_NAMESPACE" not in os.environ:
        pytest.skip("run this through tests/in-namespace")

    def address(action):
        subprocess.run(["ip", "address", action, "10.78.0.2/32", "dev", "lo"], check=True)

    def is_refused():
        return len(rig.play(1)) == 0

    address("replace")
    rig.socket.close()
    rig.socket = socket.socket(type=socket.SOCK_DGRAM)
    rig.socket.bind(("10.78.0.2", 0))
    rig.config["lock_step"] = True
    bend(rig, record=True, max_step=max_step, sink="udp://{}:{}".format(*rig.socket.getsockname()))
    address("delete")
    eventually(is_refused)
    before, rig.seeing = rig.shape, -0.6
    assert len(rig.play(refused_frames)) == 0
    assert '"dm" refuses commands' in rig.alarms()
    assert rig.status()["loop"] == ("closed" if refused_frames == 50 else "open")
    address("replace")
    while is_refused():
        time.sleep(0.05)
    assert rig.answered == rig.number - 1
    assert largest_step([before, rig.shape]) <= (max_step or WALK_STEP) + ROUNDING
    rig.play(100)
    assert '"dm" refuses commands' not in rig.alarms()
    if max_step or refused_frames > 50:
        assert largest_step(rig.commands) <= (max_step or WALK_STEP) + ROUNDING
    assert np.abs(rig.shape - before).max() > 0.5
    rig.verify()
