"""From a recording to a predictor in a running loop, on a row of actuators that a wind blows along."""

import contextlib
from collections import deque

import numpy as np
import pytest
import ranks
import scipy.signal
import tau0
from harness import HOST_GPU_PROGRAM, PROGRAM, eventually
from numpy.testing import assert_allclose
from tuning import optimize

ACTUATORS, DELAY, FADED_IN = 12, 2, 60
INTERACTION = np.random.default_rng(0).normal(size=(2 * ACTUATORS, ACTUATORS))


def frozen_flow(frames, seed, wind=1):
    """A smooth screen that moves by a third of the actuators' pitch in each frame."""
    screen = scipy.signal.lfilter([0.01], np.poly([0.95, 0.7]), np.random.default_rng(seed).normal(size=frames + 300))
    return screen[200 + np.arange(frames)[:, None] + 3 * np.arange(ACTUATORS)[::wind]]


class Row:
    """In `unit`s of command. `sensor_gain` is how much the slopes show of the mirror."""

    def __init__(self, bench, unit=1, modal=False):
        self.bench, self.unit, self.sensor_gain = bench, unit, 1
        basis = np.linalg.qr(INTERACTION[:ACTUATORS])[0] * unit if modal else np.eye(ACTUATORS)
        arrays = {
            "interaction": INTERACTION / unit,
            "basis": basis,
            "matrix": np.linalg.pinv(INTERACTION / unit @ basis),
        }
        for name, values in arrays.items():
            np.save(bench.folder / name, values)
        self.known = ["--interaction", bench.folder / "interaction.npy", "--delay", DELAY]
        bench.config = {
            "format": 1,
            "rate_hz": 1000,
            "frame_timeout_us": 600_000_000,
            "sensors": [{"name": "wfs", "type": "slopes", "count": 2 * ACTUATORS}],
            "reconstructor": {"matrix": "matrix.npy"} | ({"modes": "basis.npy"} if modal else {}),
            "controller": {"gain": 0.4, "leak": 0.002},
            "mirrors": [{"name": "dm", "actuators": ACTUATORS, "limit": 100 * unit}],
            "telemetry": {"seconds": 20},
        }

    @contextlib.contextmanager
    def running(self, *options, engine="cpu"):
        program = HOST_GPU_PROGRAM if engine == "cuda" else PROGRAM
        with tau0.launch(self.bench.save(), "--engine", engine, "--closed", *options, program=program) as (
            self.rtc,
            self._link,
        ):
            self.bench.address = self.rtc._link.address
            self._commands, self._random = deque([np.zeros(ACTUATORS)] * DELAY), np.random.default_rng(5)
            yield

    def play(self, screens, noise=1e-3):
        """Return the residuals and the commands."""
        results = []
        for screen in screens:
            residual = screen + self.sensor_gain * self._commands.popleft()
            slopes = INTERACTION @ residual + noise * self._random.normal(size=2 * ACTUATORS)
            self._commands.append(self._link.step(slopes) / self.unit)
            results.append((residual, self._commands[-1]))
        return np.swapaxes(results, 0, 1)

    def learn(self, screens, option="--predictor", noise=1e-3):
        with self.running("--record", self.bench.folder / "learnt"):
            self.play(screens, noise)
        return optimize(self.bench.folder / "out", self.bench.folder / "learnt", *self.known, option)

    def wait_for_fallback(self):
        eventually(lambda: self.rtc.status()["parameters"]["controller.predictor.enabled"] is False)
        return eventually(lambda: self.rtc.status()["alarms"])[0]["text"]


@pytest.mark.parametrize(
    ("unit", "modal", "engine"),
    [(1e-8, False, "cpu"), (1e4, True, "cpu"), pytest.param(1, True, "cuda", marks=pytest.mark.slow)],
)
def test_it_is_learnt_in_any_unit_turned_on_without_a_jump_and_replayed(bench, unit, modal, engine):
    row, screens = Row(bench, unit, modal), frozen_flow(700, seed=2)
    learnt = row.learn(frozen_flow(2000, seed=1))
    assert learnt["worthwhile"]
    expected = learnt["proposed"]["residual_rms"] / learnt["in_force"]["residual_rms"]
    with row.running("--record", bench.folder / "night", "--record-pixels", "1", engine=engine):
        before, first = row.play(screens[:300])
        bench.ctl("set", *learnt["settings"])
        after, second = row.play(screens[300:600])
        row.play(np.full((3, ACTUATORS), np.nan))
        row.rtc.set({"controller.gain": 0.3})
        row.play(screens[600:])
        assert not row.rtc.status()["alarms"]
    assert after[FADED_IN:].std() < 0.4 * before[50:].std()
    assert after[FADED_IN:].std() / before[50:].std() == pytest.approx(expected, rel=0.4)
    steps = np.linalg.norm(np.diff([*first, *second], axis=0), axis=1)
    assert steps[299 : 300 + FADED_IN].max() < 1.5 * steps[50:299].max()
    program = HOST_GPU_PROGRAM if engine == "cuda" else PROGRAM
    assert "700 commands confirmed" in bench.tau0("replay", bench.folder / "night", "--verify", program=program)


@pytest.fixture
def row(bench):
    """With a predictor in its configuration."""
    made = Row(bench)
    settings = dict(word.split("=") for word in made.learn(frozen_flow(2000, seed=1))["settings"])
    keys = {key.split(".")[2]: value for key, value in settings.items() if value.endswith(".fits")}
    bench.config["controller"] |= {"gain": float(settings["controller.gain"]), "predictor": keys}
    return made


def test_it_falls_back_if_the_wind_turns_or_the_mirror_is_not_seen(row):
    screens = frozen_flow(400, seed=2)
    with row.running("--record", row.bench.folder / "night", "--record-pixels", "1"):
        row.play([*screens, *screens[::-1]])
        assert "predictor was turned off" in row.wait_for_fallback()
        row.rtc.set({"controller.predictor.enabled": True})
        assert not row.rtc.status()["alarms"]
        row.play(screens)
        row.rtc.set({"reconstructor.matrix": np.load(row.bench.folder / "matrix.npy")})
        assert row.rtc.status()["parameters"]["controller.predictor.enabled"] is False

        row.rtc.set({"controller.predictor.enabled": True, "controller.leak": 0.5})
        row.sensor_gain = 0
        commands = row.play(frozen_flow(900, seed=3))[1]
        assert "commands swing" in row.wait_for_fallback()
        assert np.abs(commands).max() < 0.1 * row.bench.config["mirrors"][0]["limit"]
    assert "2100 commands confirmed" in row.bench.tau0("replay", row.bench.folder / "night", "--verify")


@pytest.mark.slow
def test_a_stream_of_changes_does_not_excuse_swings_for_ever(row):
    with row.running():
        row.sensor_gain = 0
        for n, screens in enumerate(np.split(frozen_flow(6000, seed=3), 600)):
            row.rtc.set({"controller.leak": 0.5 + 0.001 * (n % 2)})
            row.play(screens)
        assert "commands swing" in row.wait_for_fallback()


def test_where_nothing_can_be_predicted_it_proposes_the_integrator(bench):
    walk = np.cumsum(np.random.default_rng(1).normal(0, 0.003, (2000, ACTUATORS)), axis=0)
    learnt = Row(bench).learn(walk, noise=0.05)
    assert learnt["predictor"] is None
    assert learnt["settings"] == [
        f"controller.gain={learnt['single']['gain']:.4g}",
        "controller.predictor.enabled=false",
    ]
    assert 0.1 < learnt["single"]["gain"] < 0.3


@pytest.mark.parametrize("modal", [False, True])
def test_lqg_alone_takes_out_a_vibration(bench, modal):
    row, wave = Row(bench, modal=modal), np.sin(2 * np.pi * 0.13 * np.arange(2000))[:, None]
    line = 0.2 * wave * np.linalg.qr(INTERACTION[:ACTUATORS])[0][:, 0]
    learnt = row.learn(0.1 * frozen_flow(2000, seed=1) + line, "--lqg=1")
    assert learnt["predictor"]["lqg"][0]["lines"][0]["frequency_hz"] == pytest.approx(130, abs=1)
    with row.running():
        bench.ctl("set", *learnt["settings"])
        left = row.play(0.1 * frozen_flow(600, seed=2) + line[:600])[0]
    tone = np.exp(2j * np.pi * 0.13 * np.arange(400))
    assert np.linalg.norm(tone @ left[200:]) < 0.1 * np.linalg.norm(tone @ line[200:600])


def test_bad_input_names_its_cause(bench):
    row = Row(bench)
    with row.running("--record", bench.folder / "short"):
        row.play(frozen_flow(300, seed=1))
        given = {
            "weights": np.ones((ACTUATORS, 1, 2)),
            "sources": np.zeros((ACTUATORS, 1)),
            "newest": np.ones(ACTUATORS),
        }
        for change, words in [
            ({}, "needs controller.predictor.interaction too"),
            ({"interaction": INTERACTION.T}, "24 × 12"),
            ({"interaction": INTERACTION, "weights": np.ones((ACTUATORS, 1, 17))}, "up to 16 frames"),
            ({"interaction": INTERACTION, "states": np.ones((1, ACTUATORS + 1))}, "unit circle"),
        ]:
            with pytest.raises(tau0.InputError, match=words):
                row.rtc.set({f"controller.predictor.{key}": value for key, value in (given | change).items()})
    for options, words in [
        ([], "needs 1500 frames"),
        (["--delay", 9], "up to 8 frames"),
        (["--margin", 0.3], "excludes"),
    ]:
        assert words in optimize(bench.folder / "out", bench.folder / "short", "--predictor", *options, status=2)
    assert not (bench.folder / "out" / "optimize.json").exists()


@ranks.needs_mpi
@pytest.mark.slow
def test_ranks_give_the_predicted_commands_of_one_process(bench):
    system, random = ranks.System(bench, frames=FADED_IN), np.random.default_rng(3)
    integrated, count = system.process()[1], ranks.ACTUATORS
    arrays = {
        "weights": random.uniform(-0.03, 0.03, (count, 3, 5)),
        "sources": random.integers(0, count + 1, (count, 3)),
        "newest": random.uniform(0.2, 0.5, count),
        "states": random.uniform(-0.1, 0.1, (1, count + 1)),
    }
    for name, values in arrays.items():
        np.save(bench.folder / name, values)
    bench.config["controller"]["predictor"] = {name: f"{name}.npy" for name in [*arrays, "interaction"]}
    predicted = system.process()[1]
    assert not np.allclose(predicted, integrated, atol=0.1)
    assert_allclose(system.process(2)[1], predicted, atol=1e-5, rtol=0)
