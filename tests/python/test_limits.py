"""The limits of real mirrors, checked at the mirror's end: ranges, neighbours, total stroke, and idle actuators."""

import json
from contextlib import closing

import numpy as np
import pytest
from accidents import ACTUATORS, GRID, MATRIX, NEIGHBOURS, ROUNDING, Rig, largest_step
from ports import reserve_port

LOWS = np.linspace(-0.5, -0.1, ACTUATORS, dtype="f4")
HIGHS = np.linspace(0.15, 0.6, ACTUATORS, dtype="f4")
IDLE = [3, 17, 34]
HOW = pytest.mark.parametrize(
    "is_live", [pytest.param(False, marks=pytest.mark.slow), True], ids=["configured", "live"]
)


@pytest.fixture
def rig(bench):
    with closing(Rig(bench)) as made:
        made.use("slopes")
        made.seeing = 0.3
        made.mirror["grid"] = made.array("grid", GRID)
        # These loops live at their limits.
        made.config["safety"] = {"saturated_frames": 0, "runaway_frames": 0}
        yield made


def set_live(rig, status=0, **keys):
    """Through tau0 ctl, which takes a file by its path."""
    words = [
        f"mirrors[0].{key}={rig.bench.folder / value if isinstance(value, str) else json.dumps(value)}"
        for key, value in keys.items()
    ]
    return rig.bench.ctl("set", *words, status=status)


def close_with(rig, is_live, engine="cpu", **keys):
    if not is_live:
        rig.mirror |= keys
        if "range" in keys:
            del rig.mirror["limit"]
    rig.start(record=True, engine=engine)
    if is_live:
        set_live(rig, **keys)
    rig.rtc.close_loop()


def live_through(rig):
    """Return every command of a closed loop, a disturbance, an opening, a second closing and a stop."""
    rig.play(120)
    kicks = np.random.default_rng(2).normal(0, 2, (10, ACTUATORS))
    rig.rtc.set({"disturbance.sequence": kicks, "disturbance.first_frame": rig.number})
    rig.play(30)
    rig.rtc.open_loop()
    rig.play(30)
    rig.rtc.set({"disturbance.sequence": kicks, "disturbance.first_frame": rig.number})
    rig.play(15)
    rig.rtc.close_loop()
    rig.play(30)
    assert rig.status()["loop"] == "closed"
    rig.verify()
    return np.array(rig.commands, float)


def differences(commands):
    return np.abs(np.asarray(commands, float)[:, NEIGHBOURS] @ [1, -1])


@HOW
def test_a_one_sided_range_holds_and_sets_the_walk(rig, is_live):
    close_with(rig, is_live, range=[0, 0.7], offset=0.35)
    commands = live_through(rig)
    assert commands.min() == 0
    assert 0.7 - ROUNDING < commands.max() <= 0.7
    assert largest_step(commands[149:180]) <= 0.035 + ROUNDING
    assert largest_step(commands[224:]) <= 0.035 + ROUNDING
    assert np.all(commands[-1] == np.float32(0.35))


@HOW
def test_each_actuator_keeps_to_its_own_range(rig, is_live):
    ends = rig.array("ends", [LOWS, HIGHS]) if is_live else [rig.array("lows", LOWS), rig.array("highs", HIGHS)]
    close_with(rig, is_live, range=ends)
    commands = live_through(rig)
    assert np.array_equal(commands.min(axis=0), LOWS)
    assert np.array_equal(commands.max(axis=0), HIGHS)
    assert np.all(np.abs(np.diff(commands[224:], axis=0)) <= 0.05 * (HIGHS - LOWS) + ROUNDING)


@HOW
def test_neighbours_differ_by_no_more_than_max_difference(rig, is_live):
    close_with(rig, is_live, max_difference=0.15, safe_shape=0.5)
    assert 0.145 < differences(live_through(rig)).max() <= 0.15
    assert np.all(rig.shape == 0.5)


@HOW
def test_the_total_stroke_stays_within_max_stroke(rig, is_live):
    close_with(rig, is_live, max_stroke=8, safe_shape=rig.array("safe", np.arange(ACTUATORS) < 7))
    assert 7.5 < np.abs(live_through(rig)).sum(axis=1).max() <= 8
    assert rig.shape.sum() == 7


@pytest.mark.parametrize("engine", ["cpu", pytest.param("cuda", marks=pytest.mark.slow)])
def test_all_limits_hold_together(rig, engine):
    keys = {"max_difference": 0.2, "max_stroke": 9, "max_step": 0.05, "disabled": IDLE[:1], "slaved": IDLE[1:]}
    close_with(rig, False, engine, range=[-0.2, 0.5], **keys)
    rig.play(150)
    rig.rtc.open_loop()
    rig.play(5)
    rig.verify(engine)
    commands = np.array(rig.commands, float)
    assert -0.2 <= commands.min() < commands.max() <= 0.5
    assert differences(commands).max() <= 0.2
    assert np.abs(commands).sum(axis=1).max() <= 9
    assert largest_step(commands) <= 0.05
    assert not commands[:, IDLE[0]].any()


@pytest.mark.parametrize("keys", [{"max_difference": 3}, {"max_stroke": 1000}, {"range": [-1, 1]}], ids=str)
def test_a_limit_that_is_far_off_changes_no_bit(rig, keys):
    rig.seeing = 0.1
    rig.start("--closed")
    set_live(rig, **keys)
    assert np.array_equal(rig.play(100), rig.process())


@pytest.mark.slow
@pytest.mark.parametrize("keys", [{"range": [-0.2, 0.3]}, {"max_difference": 0.15}, {"max_stroke": 6}], ids=str)
def test_no_limit_winds_the_integrator_up(rig, keys):
    rig.wind, rig.seeing = 0, 0.05
    rig.config["controller"]["leak"] = 0.02
    close_with(rig, False, **keys)
    rig.play(30)
    rig.seeing = 2
    rig.play(300)
    assert rig.telemetry().saturated[-1] > 0
    rig.seeing = 0.02
    rig.play(20)
    frames = rig.telemetry()
    assert frames.saturated[-1] == 0
    assert frames.residual[-1] < 0.02 * frames.residual[-30]


@HOW
def test_a_disabled_actuator_stays_at_its_offset(rig, is_live):
    mask = np.isin(np.arange(ACTUATORS), IDLE)
    close_with(rig, is_live, disabled=IDLE if is_live else rig.array("mask", mask), offset=0.05)
    commands = live_through(rig)
    assert np.all(commands[:, IDLE] == np.float32(0.05))
    assert np.all(commands[:, ~mask].std(axis=0) > 0.05)


def test_an_actuator_that_is_disabled_in_closed_loop_walks_there_and_can_come_back(rig):
    rig.wind = 0
    close_with(rig, False)
    worst = int(np.abs(rig.play(40)[-1]).argmax())
    before = rig.shape[worst]
    set_live(rig, disabled=[worst])
    path = [before, *rig.play(20)[:, worst]]
    assert abs(before) > 0.3
    assert largest_step(path) <= 0.1 + ROUNDING
    assert path[-1] == 0
    set_live(rig, disabled=None)
    assert rig.play(60)[-1, worst] / before > 0.5
    rig.verify()


@HOW
def test_a_slaved_actuator_follows_its_neighbours(rig, is_live):
    rig.seeing = 0.1  # So that no slave has to move faster than it may walk.
    close_with(rig, is_live, slaved=IDLE)
    commands = rig.play(100)
    for slave in IDLE:
        masters = NEIGHBOURS[NEIGHBOURS[:, 0] == slave, 1]
        np.testing.assert_allclose(commands[1:, slave], commands[:-1, masters].mean(axis=1), atol=ROUNDING)
        assert commands[:, slave].std() > 0.01
    rig.verify()


@pytest.mark.slow
@pytest.mark.parametrize("key", ["disabled", "slaved"])
def test_piston_removal_and_offloads_leave_idle_actuators_alone(rig, key):
    rig.wind = 0
    rig.mirror["remove_piston"] = True
    offload = {"from": "dm", "matrix": rig.array("offload", np.eye(ACTUATORS)[[IDLE[0], 20]]), "gain": 0.01}
    stage = {
        "name": "stage",
        "actuators": 2,
        "limit": 1,
        "offload": offload,
        "sink": f"udp://127.0.0.1:{reserve_port()}",
    }
    rig.config["mirrors"].append(stage)
    rig.array("matrix", np.pad(MATRIX, ((0, 2), (0, 0))))
    close_with(rig, True, **{key: IDLE})
    rig.play(100)
    command = rig.telemetry().command[-1]
    assert np.delete(command[:ACTUATORS], IDLE).mean() == pytest.approx(0, abs=1e-3)
    assert command[IDLE].any() == (key == "slaved")
    assert command[-2] == 0 != command[-1]
    rig.verify()


BAD_LIMITS = [
    ({"range": [1, 0]}, "mirrors[0].range", "not below its high"),
    ({"range": [0.5]}, "mirrors[0].range", "2"),
    ({"range": [0.1, 1]}, "mirrors[0].range", "offset"),
    ({"range": [0, 1], "safe_shape": -0.5}, "mirrors[0].safe_shape", "range of 0 to 1"),
    ({"max_difference": -1}, "mirrors[0].max_difference", "at least 0"),
    ({"max_difference": 0.1, "offset": "spike.npy"}, "mirrors[0].offset", "max_difference is 0.1"),
    ({"max_stroke": 5, "safe_shape": 0.5}, "mirrors[0].safe_shape", "max_stroke is 5"),
    ({"disabled": [ACTUATORS]}, "mirrors[0].disabled", f"to {ACTUATORS - 1}"),
    ({"disabled": [1.5]}, "mirrors[0].disabled", "whole"),
    ({"slaved": "spike.npy"}, "mirrors[0].slaved", "other than 0 and 1"),
]


def test_a_bad_limit_is_refused_by_its_key_and_changes_nothing(rig):
    rig.array("spike", 0.5 * (np.arange(ACTUATORS) == 30))
    version = rig.start().status()["version"]
    for keys, *texts in BAD_LIMITS:
        mirror = {key: value for key, value in rig.mirror.items() if key != "limit" or "range" not in keys} | keys
        (path := rig.bench.folder / "bad.json").write_text(json.dumps(rig.config | {"mirrors": [mirror]}))
        for output in (rig.bench.tau0("run", path, status=2), set_live(rig, status=2, **keys)):
            assert all(text in output for text in texts), output
    assert rig.status()["version"] == version


@pytest.mark.parametrize(
    ("keys", "text"),
    [({"max_difference": 0.1}, '"grid"'), ({"slaved": [3]}, '"grid"'), ({"range": [0, 1]}, 'the place of "limit"')],
)
def test_a_limit_that_the_mirror_cannot_have_is_refused_with_its_cure(rig, keys, text):
    del rig.mirror["grid"]
    if "range" not in keys:
        assert text in set_live(rig.start(), status=2, **keys)
    rig.mirror |= keys
    assert text in rig.bench.tau0("run", rig.bench.save(), status=2)


@pytest.mark.parametrize("keys", [{"range": [-0.1, 0.1]}, {"max_difference": 0.05}, {"max_stroke": 2}], ids=str)
def test_a_limit_that_the_present_command_breaks_is_refused(rig, keys):
    close_with(rig, False, max_step=0.05)
    rig.play(40)
    assert "open the loop first" in set_live(rig, status=1, **keys)
    rig.rtc.open_loop()
    rig.play(25)
    set_live(rig, **keys)
