"""A truth sensor's slow loop, closed on a linear system whose laser has a bias that the truth sensor does not see."""

import contextlib

import numpy as np
import pytest
import tau0
from harness import PROGRAM
from numpy.testing import assert_allclose, assert_array_equal

LASER, TRUTH, ACTUATORS, LIMIT = 12, 8, 4, 4
FRAMES, SETTLING = 10, 20
PERIOD = FRAMES + SETTLING
OFFSET = "sensors[0].truth_offset"
SIDES = np.array([-1, 1]), np.array([-1, 1])[:, None, None]  # Of a quad cell, in x and in y.


class System:
    """Both sensors send slopes. The truth sensor's rows of its own matrix are there, as a user may leave them."""

    def __init__(self, bench, **truth):
        random = np.random.default_rng(0)
        self.bench = bench
        self.laser, self.truth = (0.3 * random.normal(size=(count, ACTUATORS)) for count in (LASER, TRUTH))
        self.aberration = 0.3 * random.normal(size=ACTUATORS)
        self.false_shape = 0.2 * random.normal(size=ACTUATORS)
        self.command = np.zeros(ACTUATORS)
        self.noise = 0
        self.random = random
        np.save(bench.folder / "r.npy", np.hstack([np.linalg.pinv(self.laser), np.zeros((ACTUATORS, TRUTH))]))
        np.save(bench.folder / "t.npy", np.vstack([self.laser, self.truth]) @ np.linalg.pinv(self.truth))
        self.law = {"matrix": "t.npy", "gain": 0.5, "frames": FRAMES} | truth
        bench.config = {
            "format": 1,
            "rate_hz": 1000,
            "sensors": [
                {"name": "laser", "type": "slopes", "count": LASER},
                {"name": "star", "type": "slopes", "count": TRUTH, "truth": self.law},
            ],
            "reconstructor": {"matrix": "r.npy"},
            "controller": {"gain": 0.6},
            "mirrors": [{"name": "dm", "actuators": ACTUATORS, "limit": LIMIT}],
            "safety": {"walk_share": 1, "frozen_frames": 0},
        }

    @contextlib.contextmanager
    def running(self, *options, config=None):
        arguments = ("--closed", "--engine", "cpu", *options)
        with tau0.launch(config or self.bench.save(), *arguments, program=PROGRAM) as (self.rtc, self.link):
            self.command = np.zeros(ACTUATORS)
            yield self.rtc

    def run(self, frames, star=None):
        """Return the shape that the science camera is left with."""
        for _ in range(frames):
            shape = self.aberration + self.command
            seen = self.truth @ shape + self.noise * self.random.normal(size=TRUTH)
            self.command = self.link.step(self.laser @ (shape + self.false_shape), seen if star is None else star)
        return self.aberration + self.command

    def status(self):
        (loop,) = self.rtc.status()["slow_loops"]
        return loop


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def test_a_bias_of_the_laser_is_taken_out_at_the_rate_of_the_gain(bench):
    system = System(bench)
    with system.running() as rtc:
        assert_allclose(system.run(PERIOD - 1), -system.false_shape, atol=1e-5)
        assert system.status() == {
            "kind": "truth",
            "sensor": "star",
            "frames": FRAMES,
            "averaged": FRAMES - 1,
            "updates": 0,
            "last": None,
            "offset_rms": 0,
        }
        for update in range(1, 13):
            assert_allclose(system.run(PERIOD), -system.false_shape * 0.5**update, atol=1e-5)
        assert_allclose(rtc.get(OFFSET), system.laser @ system.false_shape, atol=1e-4)
        assert not rtc.get("sensors[0].reference").any()
        with pytest.raises(tau0.InputError, match="is not set"):
            rtc.get("sensors[1].truth_offset")
        status, loop = rtc.status(), system.status()
        assert (loop["updates"], loop["last"]["version"]) == (12, status["version"])
        assert loop["offset_rms"] == pytest.approx(rms(rtc.get(OFFSET)))
        assert not status["alarms"]
        assert not [event for event in status["events"] if event["kind"] == "setting"]
        text = bench.tau0("ctl", "--at", rtc._link.address, "status")
        assert f"truth       star: 9 of 10 frames averaged; update 12 at {loop['last']['utc']}; offset 0." in text


def test_a_run_repeats_and_its_recording_replays(bench):
    def record(name):
        system = System(bench)
        system.noise = 0.05
        with system.running("--record", bench.folder / name, "--record-pixels", "1") as rtc:
            system.run(5 * PERIOD + 1)
            offset = rtc.get(OFFSET)
        return tau0.Recording(bench.folder / name), offset

    (one, offset), (other, _) = record("one"), record("other")
    assert_array_equal(one.frames["command"], other.frames["command"])
    _, *changes = one.changes.values()
    assert [change.first_frame for change in changes] == [PERIOD * update for update in range(1, 6)]
    assert changes[-1].reason == "slow loops: truth of sensors[1]"
    assert_array_equal(changes[-1][OFFSET], offset)
    assert changes[-1]["sensors[1].truth.gain"] == 0.5
    assert "sensors[0].truth.gain" not in changes[-1]
    assert f"{5 * PERIOD + 1} commands confirmed" in bench.tau0("replay", bench.folder / "one", "--verify")


@pytest.mark.parametrize(
    "pause",
    [
        lambda rtc: rtc.open_loop(),
        lambda rtc: rtc.hold_loop(),
        lambda rtc: rtc.open_mirrors("dm"),
        lambda rtc: rtc.set({"controller.gain": 0}),
        lambda rtc: rtc.set({"sensors[1].truth.gain": 0}),
        lambda rtc: rtc.set({"sensors[1].truth.matrix": None}),
        lambda rtc: rtc.set({"disturbance.sequence": np.full((999, ACTUATORS), 0.1), "disturbance.first_frame": 9}),
    ],
)
def test_nothing_is_integrated_unless_the_loop_corrects_undisturbed(bench, pause):
    system = System(bench)
    with system.running() as rtc:
        system.run(3)
        pause(rtc)
        system.run(3 * PERIOD)
        assert (system.status()["averaged"], system.status()["updates"]) == (0, 0)


def test_a_slow_star_counts_by_its_own_frames_and_may_go_dark_or_silent(bench):
    system = System(bench, gain=1, frames=5)
    star = {"type": "shack-hartmann", "width": 4, "height": 4, "window": 2, "grid": {"count": [2, 2]}, "rate_hz": 250}
    bench.config["sensors"][1] = star | {"name": "star", "pixel_type": "f32", "truth": system.law}

    def quad_cells(slopes):
        x, y = (0.5 + axis.reshape(2, 1, 2, 1) * side for axis, side in zip(slopes.reshape(2, 4), SIDES, strict=True))
        return (1000 * x * y).reshape(4, 4)

    def run(frames, light=1):
        for frame in range(frames):
            shape = system.aberration + system.command
            image = None if light is None or frame % 4 else light * quad_cells(system.truth @ shape)
            system.command = system.link.step(system.laser @ (shape + system.false_shape), image)
            assert system.link.outcome == "sent"
        return system.aberration + system.command

    with system.running("--record", bench.folder / "night", "--record-pixels", "1"):
        run(SETTLING + 6 + 10)
        assert system.status()["averaged"] == 3
        assert_allclose(run(200, light=0), -system.false_shape, atol=1e-5)
        assert (system.status()["averaged"], system.status()["updates"]) == (3, 0)
        run(100, light=None)
        assert (system.status()["averaged"], system.status()["updates"]) == (3, 0)
        assert_allclose(run(210), 0, atol=1e-4)  # It fades in for the first 110.
    assert "546 commands confirmed" in bench.tau0("replay", bench.folder / "night", "--verify")


def test_a_frozen_truth_sensor_is_given_up(bench):
    system = System(bench)
    system.noise = 1e-3
    del bench.config["safety"]["frozen_frames"]
    with system.running() as rtc:
        system.run(2 * PERIOD)
        stuck = system.truth @ [0.5, 0, 0.1, 0]
        system.run(3 * PERIOD, star=stuck)
        assert rtc.status()["sensors"][1]["state"] == "frozen"
        updates = system.status()["updates"]
        system.run(5 * PERIOD, star=stuck)
        assert system.status()["updates"] == updates


def test_a_closed_jitter_mirror_does_not_stand_in_for_an_open_dm(bench):
    system = System(bench)
    np.save(bench.folder / "r.npy", np.vstack([np.load(bench.folder / "r.npy"), np.zeros((2, LASER + TRUTH))]))
    bench.config["mirrors"][0]["closed"] = False
    bench.config["mirrors"].append({"name": "jitter", "actuators": 2, "limit": 1})
    with system.running():
        for _ in range(3 * PERIOD):
            system.link.step(np.ones(LASER), np.ones(TRUTH))
        assert (system.status()["averaged"], system.status()["updates"]) == (0, 0)


def test_frames_that_were_not_sent_do_not_count(bench):
    system = System(bench)
    with system.running():
        system.run(SETTLING + 4)
        for _ in range(PERIOD):
            system.link.step(np.full(LASER, np.nan), np.ones(TRUTH))
        assert (system.link.outcome, system.status()["averaged"]) == ("non_finite", 4)


@pytest.mark.parametrize("modal", [False, True])
@pytest.mark.parametrize("bound", ["max_share", "max_slope"])
def test_a_truth_sensor_that_is_stuck_moves_the_mirror_only_so_far(bench, bound, modal):
    system = System(bench, gain=1, **({"max_slope": 0.05} if bound == "max_slope" else {}))
    system.aberration = system.false_shape = np.zeros(ACTUATORS)
    if modal:
        basis = system.random.normal(size=(ACTUATORS, ACTUATORS))
        np.save(bench.folder / "b.npy", basis)
        np.save(bench.folder / "r.npy", np.linalg.solve(basis, np.load(bench.folder / "r.npy")))
        bench.config["reconstructor"]["modes"] = "b.npy"
    with system.running() as rtc:
        shape = system.run(8 * PERIOD - 1, star=system.truth @ [0.3, 0, 0.1, 0])
        if bound == "max_share":
            assert_allclose(shape, [-LIMIT / 4, 0, -LIMIT / 12, 0], atol=1e-4)
        else:
            assert abs(rtc.get(OFFSET)).max() == pytest.approx(0.05)
        (alarm,) = rtc.status()["alarm_history"]
        assert f'"star" is held at sensors[1].truth.{bound}' in alarm["text"]
        assert rtc.status()["alarms"]
        rtc.set({OFFSET: None})
        assert_allclose(system.run(SETTLING), 0, atol=1e-5)
        assert not rtc.status()["alarms"]


def test_an_operators_changes_stay_and_only_those_that_outdate_the_mean_restart_it(bench):
    system = System(bench)
    with system.running() as rtc:
        for frame in range(PERIOD):
            rtc.set({"controller.gain": 0.5 + frame / 1000})
            system.run(1)
        assert system.status()["updates"] == 1
        assert rtc.status()["parameters"]["controller.gain"] == 0.5 + (PERIOD - 1) / 1000
        system.run(PERIOD - 1)
        own = np.linspace(-0.1, 0.1, LASER, dtype="f4")
        rtc.set({OFFSET: own})
        system.run(PERIOD - 1)
        assert_array_equal(rtc.get(OFFSET), own)
        system.run(1)
        assert system.status()["updates"] == 2


def test_a_saved_state_has_the_offset_and_a_load_puts_it_back(bench):
    system = System(bench, gain=1)
    saved = bench.folder / "saved"
    with system.running() as rtc:
        system.run(PERIOD)
        offset = rtc.get(OFFSET)
        bench.tau0("ctl", "--at", rtc._link.address, "save", saved)
        rtc.set({OFFSET: None})
        bench.tau0("ctl", "--at", rtc._link.address, "load", saved)
        assert_array_equal(rtc.get(OFFSET), offset)
    with system.running(config=saved / "config.json"):
        assert_allclose(system.run(SETTLING), 0, atol=1e-5)


def test_it_runs_without_a_control_port(bench):
    system = System(bench, gain=1)
    bench.config = tau0._launch.disconnected(bench.config, bench._tag)
    bench.spawn("run", bench.save(), "--closed", "--engine", "cpu").wait_for("ready")
    with tau0.LockStep(bench.path) as system.link:
        assert_allclose(system.run(PERIOD + SETTLING), 0, atol=1e-5)


def test_the_defaults(bench):
    system = System(bench)
    system.law.clear()
    with system.running() as rtc:
        assert system.status()["frames"] == 0
        assert [sensor["truth"] for sensor in rtc.system()["sensors"]] == [False, True]
        rtc.set({"sensors.star.truth.matrix": bench.folder / "t.npy"})
        system.run(1)
        assert system.status()["frames"] == 10_000
        with pytest.raises(tau0.InputError, match=r"sensors\[0\].truth.gain: unknown key"):
            rtc.set({"sensors[0].truth.gain": 0.1})


@pytest.mark.parametrize(
    ("law", "array", "words"),
    [
        ({}, np.ones((TRUTH, LASER + TRUTH)), ["truth.matrix", "is 8 × 20", "needs 20 × 8", "transposed"]),
        ({}, np.ones((LASER, TRUTH)), ["needs 20 × 8 (all sensors' slopes × this sensor's)"]),
        ({}, np.full((LASER + TRUTH, TRUTH), np.nan), ["truth.matrix", "NaN"]),
        ({"gain": 1.5}, None, ["truth.gain", "from 0 to 1"]),
        ({"frames": 0}, None, ["truth.frames"]),
        ({"limit": 1}, None, ["truth", "limit", "max_slope"]),
    ],
)
def test_a_bad_law_is_refused(bench, law, array, words):
    System(bench, **law)
    if array is not None:
        np.save(bench.folder / "t.npy", array)
    output = bench.tau0("run", bench.save(), status=2)
    assert all(word in output for word in words), output


def test_a_truth_sensor_needs_another(bench):
    System(bench)
    bench.config["sensors"][0]["truth"] = {}
    assert "there is no other" in bench.tau0("run", bench.save(), status=2)
