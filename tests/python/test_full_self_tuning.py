"""tau0 optimize --apply on a modal loop, on the simulated optics: what it gains, and when it goes back."""

import json
import re
import signal

import numpy as np
import pytest
import tau0
from harness import eventually
from observing import Observation, analyze, calibrate
from tuning import (
    LINE_HZ,
    RATE_HZ,
    ModalObservation,
    ScienceObservation,
    apply_with_wrong_delay,
    calibrate_small,
    line_db,
    optimize,
)

pytestmark = pytest.mark.optics


@pytest.fixture(scope="module")
def small_calibration(tmp_path_factory):
    return calibrate_small(tmp_path_factory.mktemp("small"))


@pytest.fixture
def observation(tmp_path, small_calibration):
    with ModalObservation(tmp_path, small_calibration) as observation:
        observation.shake()
        yield observation


def test_an_analysis_gives_the_same_totals_for_modes_that_overlap(tmp_path, small_calibration):
    totals = []
    for mixing in (np.eye(36), np.eye(36) + 0.7 * np.eye(36, k=1)):
        with ModalObservation(tmp_path / str(len(totals)), small_calibration) as observation:
            np.save(observation.folder / "basis.npy", observation.basis @ mixing)
            matrix = observation.folder / "modal-matrix.npy"
            np.save(matrix, np.linalg.solve(mixing, np.load(matrix)))
            found = analyze(observation.folder / "out", *observation.observe(2200))
        totals.append([found[key]["value"] for key in ("noise_rms", "residual_rms")])
    np.testing.assert_allclose(*totals, rtol=0.03)


def rounds_of(tuner):
    """Return how each of its rounds has ended so far."""
    assert tuner.popen.poll() is None, tuner.output()
    return re.findall(r"^(applied|unchanged|went back|gave way)", tuner.output(), re.MULTILINE)


def wait_for_rounds(tuner, count):
    """Wait until so many more have ended."""
    for wanted in range(len(rounds_of(tuner)) + 1, len(rounds_of(tuner)) + count + 1):
        while len(rounds_of(tuner)) < wanted:
            before = tuner.output()
            eventually(lambda before=before: tuner.output() != before or tuner.popen.poll() is not None)


def test_on_a_faint_star_in_changing_seeing_it_ends_above_the_best_single_gain(tmp_path):
    calibration = calibrate(tmp_path / "calibration", options=["--basis", "kl"])
    first_r0_m, last_r0_m = 0.12, 0.25

    def faint_star(name, gain):
        bench = ScienceObservation(tmp_path / name, calibration)
        bench.config["reconstructor"]["modes"] = str(calibration / "modes.fits")
        bench.optics["sensors"][0]["photons"] = 12
        bench.optics["atmosphere"]["r0_m"] = last_r0_m
        bench.config["controller"]["gain"] = gain
        bench.config["mirrors"][0]["limit"] = 3
        return bench

    with faint_star("night", 0.2) as night:
        changes = [{"time_s": 5.5, "r0_m": first_r0_m}, {"time_s": 7.5, "r0_m": last_r0_m}]
        night.optics["atmosphere"] |= {"r0_m": first_r0_m, "changes": changes}
        night.run("--closed")
        night.sim()
        loop = tau0.connect(night.address)
        tuner = night.spawn(
            "optimize", "--at", night.address, *night.model[:2], "--apply", "--continuous", "--frames", 5000
        )
        wait_for_rounds(tuner, 1)
        in_bad_seeing = 0.2 * loop.get("controller.modal_gain")
        wait_for_rounds(tuner, 1)
        at_the_end = 0.2 * loop.get("controller.modal_gain")
        print(tuner.output(), f"median gains: {np.median(in_bad_seeing):.3f}, then {np.median(at_the_end):.3f}")
    assert np.median(at_the_end) < 0.9 * np.median(in_bad_seeing)

    def strehl(name, gains):
        """In the last seeing, and on turbulence that the tuning has not seen."""
        with faint_star(name, 1) as bench:
            bench.config["controller"]["modal_gain"] = gains
            bench.observe(4000, seed=2)
        return bench.strehl

    singles = {gain: strehl(f"gain-{gain}", gain) for gain in (0.075, 0.1, 0.135)}
    tuned = strehl("tuned", at_the_end.tolist())
    print(f"Strehl ratios: {tuned:.4f} self-tuned, and for each single gain {singles}")
    assert max(singles, key=singles.get) == 0.1, "the best single gain is to lie between those tried"
    assert tuned > max(singles.values())


def test_it_backs_out_of_gains_that_make_the_loop_run_away(tmp_path, observation):
    observation.config["controller"]["modal_gain"] = gains = np.linspace(1, 0.8, 36, dtype="f4").tolist()
    assert "the residual ran away" in apply_with_wrong_delay(observation, tmp_path / "out")
    assert tau0.connect(observation.address).get("controller.modal_gain").tolist() == gains


def test_it_backs_out_of_gains_that_are_only_worse(tmp_path, observation):
    observation.optics["mirrors"][0]["delay_frames"] = 3
    observation.config["controller"]["gain"] = 0.4
    observation.config["blocks"][2]["closed"] = False  # Whose turbulence must not hide the others' residual.
    loop, arguments = observation.start()
    output = optimize(tmp_path / "out", *arguments, "--apply", "--delay", 1, "--margin", 0.71, "--notches", 0, status=1)
    assert re.search("went back +the measured residual grew", output), output
    assert (loop.get("controller.modal_gain") == 1).all()


def test_seeing_that_worsens_in_a_trial_is_not_taken_for_a_failure(tmp_path, observation):
    # The turbulence's variance doubles in each 1,500 frames.
    changes = [{"time_s": n * 1000 / RATE_HZ, "r0_m": 4 * 2 ** (-0.4 * n)} for n in range(1, 14)]
    observation.optics["atmosphere"] |= {"r0_m": 4, "changes": changes}
    observation.optics["sensors"][0]["photons"] = 100_000
    observation.config["controller"]["gain"] = 0.32
    loop, arguments = observation.start()
    version = loop.status()["version"]
    trial = optimize(tmp_path / "out", *arguments, "--apply", "--notches", 0)["trial"]
    assert (trial["outcome"], trial["version"]) == ("kept", version + 3)
    assert "no less with the old parameters" in trial["reason"]
    assert np.median(loop.get("controller.modal_gain")) > 1.1


def test_it_finds_the_delay_and_leaves_the_operators_settings_alone(observation):
    observation.optics["sensors"][0]["photons"] = 20
    observation.optics["mirrors"][0]["delay_frames"] = 3
    observation.config["controller"] |= {"gain": 0.3, "modal_limit": 50}
    observation.config["blocks"][0]["gain"] = 0.5
    observation.config["blocks"][2]["closed"] = False
    loop = observation.start()[0]
    parameters, matrix = loop.status()["parameters"], loop.get("reconstructor.matrix")
    tuner = observation.spawn("optimize", "--at", observation.address, "--apply", "--continuous", "--frames", 3000)
    wait_for_rounds(tuner, 1)
    assert float(re.search(r"^delay +(\S+) frames", tuner.output(), re.MULTILINE)[1]) == pytest.approx(3, abs=0.25)
    gains = loop.get("controller.modal_gain")
    assert np.median(gains[:26]) < 0.8
    assert (gains[26:] == 1).all()
    assert loop.status()["parameters"] == parameters

    observation.ctl("set", "controller.gain=0.1")
    wait_for_rounds(tuner, 2)
    tuner.popen.send_signal(signal.SIGINT)
    assert "26 modes were turned up or down" in tuner.ends_with(0)
    assert np.median(loop.get("controller.modal_gain")[:26] / gains[:26]) < 1.7, "3 would undo the lower loop gain"
    np.testing.assert_array_equal(loop.get("reconstructor.matrix"), matrix)


def test_a_notch_goes_into_the_filter(tmp_path, observation):
    observation.shake((LINE_HZ, 0.02))
    loop, arguments = observation.start()
    before = loop.take(500).slopes
    proposal = optimize(tmp_path / "out", *arguments, "--apply")
    assert proposal["trial"]["outcome"] == "kept"
    assert not any(word.startswith(("reconstructor.", "controller.gain=")) for word in proposal["settings"])
    assert line_db(before, LINE_HZ / RATE_HZ) - line_db(loop.take(500).slopes, LINE_HZ / RATE_HZ) >= 10


def test_a_trial_that_a_block_disturbs_goes_back_and_keeps_the_block(tmp_path, observation):
    observation.optics["atmosphere"]["r0_m"] = 1e6
    observation.run("--closed")
    loop = tau0.connect(observation.address)
    version = loop.status()["version"]
    arguments = ["--at", observation.address, *observation.model, "--frames", 4400, "--out", tmp_path / "out"]
    tuner = observation.spawn("optimize", *arguments, "--apply")
    while loop.status()["version"] == version:  # Each burst has fewer frames than a trial takes.
        assert tuner.popen.poll() is None, tuner.output()
        Observation.sim(observation, "--frames", 2200).ends_with(0)
    observation.ctl("set", "blocks.high.gain=0.5")
    Observation.sim(observation, "--frames", 50).ends_with(0)
    tuner.ends_with(1)
    assert json.loads((tmp_path / "out" / "optimize.json").read_text())["trial"]["outcome"] == "went back"
    assert (loop.get("controller.modal_gain") == 1).all()
    assert loop.status()["parameters"]["blocks[2].gain"] == 0.5
