"""The modes' spectra and tau0 optimize on a small, fast bench: the arithmetic, a live controller, and bad input."""

import json
import shlex
import shutil

import numpy as np
import pytest
from astropy.io import fits
from observing import Observation, analyze
from tuning import LINE_HZ, RATE_HZ, SmallObservation, apply_with_wrong_delay, calibrate_small, line_db, optimize


@pytest.fixture(scope="module")
def calibration(tmp_path_factory):
    return calibrate_small(tmp_path_factory.mktemp("calibration"))


@pytest.fixture
def observation(tmp_path, calibration):
    with SmallObservation(tmp_path, calibration) as observation:
        yield observation


@pytest.fixture(scope="module")
def recorded(tmp_path_factory, calibration):
    with SmallObservation(tmp_path_factory.mktemp("recorded"), calibration) as observation:
        observation.observe(2200)
    return observation


def rejection(design, gain, cycles, delay=2):
    z = np.exp(-2j * np.pi * np.asarray(cycles))
    filtered = np.polyval(design["numerator"][::-1], z) / np.polyval(design["denominator"][::-1], z)
    return 1 / np.abs(1 + gain * z**delay * filtered)


def test_an_analysis_has_the_line_the_rejection_and_the_image(tmp_path, recorded):
    found = analyze(tmp_path, recorded.recording, *recorded.model)
    (line,) = found["vibrations"]
    assert line["frequency_hz"]["value"] == pytest.approx(LINE_HZ, abs=2)
    assert line["rms"]["value"] == pytest.approx(0.02 * 4848 * 3 / 4, rel=0.1)
    integrator = {"numerator": [1], "denominator": [1, -0.99]}
    assert line["residual_rms"]["value"] / line["rms"]["value"] == pytest.approx(
        rejection(integrator, 0.4, LINE_HZ / RATE_HZ), rel=0.03
    )
    curve = found["rejection"]
    analytic = 20 * np.log10(rejection(integrator, 0.4, np.array(curve["frequency_hz"]) / RATE_HZ))
    np.testing.assert_allclose(curve["expected_db"][3:], analytic[3:], atol=0.3)
    np.testing.assert_allclose(curve["measured_db"][3:], analytic[3:], atol=1.5)
    assert found["strehl"]["value"] == pytest.approx(recorded.strehl, abs=0.05)
    assert fits.getdata(tmp_path / "psf.fits")[64, 64] == pytest.approx(found["strehl"]["value"], rel=1e-4)
    assert not any("noise floor" in limit for limit in found["limits"])


@pytest.mark.parametrize(("margin", "has_optics"), [(0.5, True), (0.7, False)])
def test_a_proposal_keeps_its_margin_and_its_matrix_has_the_gains(tmp_path, recorded, margin, has_optics):
    model = recorded.model if has_optics else ["--interaction", recorded.interaction, "--delay", 2]
    proposal = optimize(tmp_path, recorded.recording, *model, "--margin", margin)
    design, cycles = proposal["proposed"], np.linspace(0, 0.5, 20_001)
    assert proposal["vibrations"][0]["new_notch"]
    for gain in np.linspace(0.01, max(design["gains"]), 30):
        assert 1 / rejection(design, gain, cycles).max() > 0.98 * margin
        poles = np.roots(np.append(design["denominator"], 0) + gain * np.append([0, 0], design["numerator"]))
        assert np.abs(poles).max() < 1
    modes, matrix = (fits.getdata(tmp_path / f"tuned-{name}.fits").astype(float) for name in ("modes", "matrix"))
    coupling = np.linalg.pinv(modes) @ matrix @ fits.getdata(recorded.interaction) @ modes
    np.testing.assert_allclose(coupling * max(design["gains"]), np.diag(design["gains"]), atol=1e-3)


def test_without_notches_the_filter_stays(tmp_path, recorded):
    proposal = optimize(tmp_path, recorded.recording, *recorded.model, "--notches", 0)
    assert {"controller.leak=0.01", "mirrors[0].denominator=[1,-1]"} < set(proposal["settings"])


@pytest.mark.real_time
def test_it_applies_a_notch_in_one_update(tmp_path, observation):
    loop, arguments = observation.start()
    version, before = loop.status()["version"], loop.take(500).slopes
    trial = optimize(tmp_path / "out", *arguments, "--apply")["trial"]
    assert (trial["outcome"], trial["version"], loop.status()["version"]) == ("kept", version + 1, version + 1)
    assert trial["after_rms"]["value"] < 0.8 * trial["before_rms"]["value"]
    assert line_db(before, LINE_HZ / RATE_HZ) - line_db(loop.take(500).slopes, LINE_HZ / RATE_HZ) >= 10


def test_a_live_analysis_begins_after_the_last_change(tmp_path, observation):
    observation.run("--closed")
    Observation.sim(observation, "--frames", 500).ends_with(0)
    observation.ctl("set", "controller.gain=0.3")
    Observation.sim(observation, "--frames", 500).ends_with(0)
    assert analyze(tmp_path / "out", "--at", observation.address, "--frames", 400)["frames"]["used"] > 390


def test_the_command_that_a_proposal_prints_applies_it(tmp_path, recorded, observation):
    observation.run()
    output = observation.tau0("optimize", recorded.recording, *recorded.model, "--out", tmp_path / "two words")
    observation.ctl(*shlex.split(output.splitlines()[-1])[2:])
    design = json.loads((tmp_path / "two words" / "optimize.json").read_text())["proposed"]
    parameters = observation.ctl("status")["parameters"]
    assert parameters["controller.gain"] == max(design["gains"])
    np.testing.assert_array_equal(np.float32(parameters["mirrors[0].denominator"]), np.float32(design["denominator"]))


@pytest.mark.real_time
def test_it_goes_back_when_a_wrong_delay_makes_the_loop_run_away(tmp_path, observation):
    assert "the residual ran away" in apply_with_wrong_delay(observation, tmp_path / "out")


def test_apply_needs_a_closed_loop_and_a_measured_model(tmp_path, recorded, observation):
    observation.run()
    live = ["--at", observation.address, "--apply"]
    assert "the loop is not closed" in optimize(tmp_path, *live, *recorded.model, status=1)
    observation.ctl("close")
    assert "--apply needs the interaction matrix" in optimize(tmp_path, *live, "--delay", 2, status=2)
    assert "--apply needs the loop's delay" in optimize(
        tmp_path, *live, "--interaction", observation.interaction, status=2
    )
    assert "needs a running controller" in optimize(tmp_path, recorded.recording, "--apply", status=2)
    assert "--apply" in optimize(tmp_path, recorded.recording, "--continuous", status=2)
    observation.ctl("set", f"controller.pseudo_open_loop.interaction={observation.interaction}")
    assert "pseudo open" in optimize(tmp_path, *live, *recorded.model, status=2)


def altered(recorded, folder, change):
    shutil.copytree(recorded.recording, folder)
    with fits.open(folder / "frames-000000.fits", mode="update") as frames:
        change(frames[1].data)
    return folder


def test_bad_telemetry_is_refused_or_its_limit_is_stated(tmp_path, recorded):
    def limits(*arguments):
        found = analyze(tmp_path / "out", *arguments)
        return found, " ".join(found["limits"])

    def cut(rows):
        for first in range(400, len(rows), 400):
            rows["OUTCOME"][first : first + 10] = "dark"

    def saturate(rows):
        rows["SATURATED"] = 20

    def touch(rows):
        rows["SATURATED"][::20] = 20

    gaps = altered(recorded, tmp_path / "gaps", cut)
    for source in ([recorded.recording, "--frames", 600], [gaps]):
        assert "too short, or has too many gaps" in optimize(tmp_path / "out", *source, *recorded.model, status=2)
        found, text = limits(*source, *recorded.model)
        assert (found["vibrations"], found["strehl"]) == (None, None)
        assert "longest unbroken run" in text

    saturated = altered(recorded, tmp_path / "saturated", saturate)
    assert "a mirror was saturated" in optimize(tmp_path / "out", saturated, *recorded.model, status=2)

    touched = optimize(tmp_path / "out", altered(recorded, tmp_path / "touched", touch), *recorded.model)
    assert not touched["vibrations"][0]["new_notch"]
    assert "there is no new notch" in touched["limits"][0]

    found, text = limits(recorded.recording)
    assert found["vibrations"][0]["frequency_hz"]["value"] == pytest.approx(LINE_HZ, abs=2)
    assert (found["strehl"], found["modes"]["unit"]) == (None, "command")
    assert "no Strehl ratio: the telescope's and the mirrors' dimensions are missing" in text

    interaction = fits.getdata(recorded.interaction).astype(float)
    for wrong in (-interaction, np.random.default_rng(1).permutation(interaction)):
        np.save(tmp_path / "wrong.npy", wrong)
        output = optimize(tmp_path / "out", recorded.recording, "--interaction", tmp_path / "wrong.npy", status=2)
        assert "does not undo the interaction matrix" in output
    for delay in (1, 3):
        _, text = limits(recorded.recording, *recorded.model, "--delay", delay)
        assert "the delay is probably wrong" in text
