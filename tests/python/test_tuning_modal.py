"""tau0 analyze and tau0 optimize on a modal loop, whose operator has changed blocks, leaks and offsets."""

import shlex

import numpy as np
import pytest
import tau0
from astropy.io import fits
from harness import eventually
from observing import Observation, analyze, limits
from tuning import LINE_HZ, RATE_HZ, ModalObservation, SmallObservation, calibrate_small, optimize

FRAMES = 2200
MODAL_GAIN = np.linspace(1, 0.6, 36)


@pytest.fixture(scope="module")
def calibration(tmp_path_factory):
    return calibrate_small(tmp_path_factory.mktemp("calibration"))


@pytest.fixture(scope="module")
def observed(tmp_path_factory, calibration):
    """A recording, and its controller, which still runs and holds the same frames."""
    with ModalObservation(tmp_path_factory.mktemp("observed"), calibration) as observation:
        observation.config["controller"] |= {"modal_gain": list(MODAL_GAIN), "ncpa": [0, 0, 0.1] + [0] * 33}
        observation.config["offsets"] = [
            {"name": "flat", "mirror": observation.config["mirrors"][0]["name"], "shape": 0.01}
        ]
        for block, settings in zip(
            observation.config["blocks"], [{"gain": 0.5}, {"leak": 0.03}, {"closed": False}], strict=True
        ):
            block |= settings
        observation.config["safety"] = {"ramp_frames": 0}
        controller = observation.run("--record", observation.recording, "--closed")
        observation.sim("--frames", FRAMES, "--seed", 1).ends_with(0)
        eventually(lambda: tau0.connect(observation.address).status()["frames"]["total"] >= FRAMES)
        live = ["--at", observation.address, "--frames", FRAMES, *observation.model]
        observation.live_analysis = analyze(observation.folder / "live", *live)
        controller.popen.terminate()
        controller.ends_with(0)
    return observation


def rms(values):
    return np.sqrt(np.mean(np.square(values, dtype=float), axis=0))


def test_an_analysis_is_in_the_loops_own_modes(tmp_path, observed):
    found = analyze(tmp_path, observed.recording, *observed.model)
    modes, rows = found["modes"], fits.getdata(observed.recording / "frames-000000.fits")[150:]
    np.testing.assert_allclose(
        fits.getdata(tmp_path / "modes.fits") * modes["per_coefficient"], observed.basis, atol=1e-5
    )
    np.testing.assert_allclose(modes["commanded_rms"], rms(rows["MODAL_COMMAND"]) * modes["per_coefficient"], rtol=0.01)
    residuals = rms(rows["MODAL_RESIDUAL"]) * modes["per_coefficient"]
    np.testing.assert_allclose(modes["residual_rms"], residuals, rtol=0.25)
    np.testing.assert_allclose(modes["open_loop_rms"][26:], modes["residual_rms"][26:], rtol=0.01)
    assert [(block["name"], block["closed"]) for block in found["blocks"]] == [
        ("tilt", True),
        ("low", True),
        ("high", False),
    ]
    assert found["blocks"][1]["residual_rms"] == pytest.approx(np.linalg.norm(residuals[2:26]), rel=0.05)
    assert "<th>low</th>" in (tmp_path / "analysis.html").read_text()

    # Each mode's PSDs differ by the rejection of its own gain and leak, and so do those that the analysis expects.
    open_loop, residual = fits.getdata(tmp_path / "spectra.fits").astype(float)
    z = np.exp(-1j * np.linspace(0, np.pi, residual.shape[1]))
    gains = 0.4 * MODAL_GAIN * np.repeat([0.5, 1, 0], [2, 24, 10])
    retention = 0.99 * np.repeat([1, 0.97, 0.95], [2, 24, 10])
    expected = open_loop / np.abs(1 + gains[:, None] * z**2 / (1 - retention[:, None] * z)) ** 2
    np.testing.assert_allclose(residual[:, 4:].sum(axis=1), expected[:, 4:].sum(axis=1), rtol=0.1)
    np.testing.assert_allclose(found["rejection"]["expected_db"][1:], found["rejection"]["measured_db"][1:], atol=0.5)

    assert found["vibrations"][0]["frequency_hz"]["value"] == pytest.approx(LINE_HZ, abs=2)
    assert found["r0_m"]["value"] == pytest.approx(observed.optics["atmosphere"]["r0_m"], rel=0.15)
    assert "noise floor" not in limits(found)


def test_a_running_controller_gives_the_same_analysis_as_its_recording(tmp_path, observed):
    found, live = analyze(tmp_path, observed.recording, *observed.model), observed.live_analysis
    for key in ("open_loop_rms", "residual_rms", "commanded_rms"):
        np.testing.assert_allclose(live["modes"][key], found["modes"][key], rtol=1e-3)
    np.testing.assert_allclose(live["rejection"]["expected_db"], found["rejection"]["expected_db"], atol=0.01)
    assert live["r0_m"] == pytest.approx(found["r0_m"], rel=1e-3)


def test_an_interaction_matrix_in_actuators_or_in_modes_changes_nothing(tmp_path, observed):
    np.save(tmp_path / "in-modes.npy", fits.getdata(observed.interaction) @ observed.basis)
    without = analyze(tmp_path, observed.recording, *observed.model)
    for name in (observed.interaction, tmp_path / "in-modes.npy"):
        found = analyze(tmp_path, observed.recording, *observed.model, "--interaction", name)
        np.testing.assert_allclose(found["modes"]["open_loop_rms"], without["modes"]["open_loop_rms"], rtol=0.01)
        assert found["r0_m"]["value"] == pytest.approx(without["r0_m"]["value"], rel=0.03)


def test_a_proposal_has_only_the_modal_gains_of_the_closed_blocks(tmp_path, observed, calibration):
    proposal = optimize(tmp_path / "out", observed.recording, *observed.model, "--margin", 0.5)
    assert proposal["settings"] == [f"controller.modal_gain={tmp_path / 'out' / 'tuned-gains.fits'}"]
    assert "there is no new notch, since some modes are not tuned" in limits(proposal)
    assert proposal["proposed"]["residual_rms"] <= proposal["single"]["residual_rms"]
    # The first block's gain of 0.5 is in neither: it acts on top, and so the block may be turned up again.
    gains = fits.getdata(tmp_path / "out" / "tuned-gains.fits")
    np.testing.assert_allclose(0.4 * MODAL_GAIN[:26], proposal["in_force"]["gains"][:26], rtol=1e-3)
    np.testing.assert_allclose(0.4 * gains[:26], proposal["proposed"]["gains"][:26], rtol=1e-3)
    np.testing.assert_array_equal(gains[26:], np.float32(MODAL_GAIN[26:]))
    z = np.exp(-1j * np.linspace(1e-3, np.pi, 2000))
    retention = 0.99 * np.repeat([1, 0.97], [2, 24])
    assert np.abs(1 + 0.4 * gains[:26, None] * z**2 / (1 - retention[:, None] * z)).min() > 0.49

    with ModalObservation(tmp_path / "live", calibration) as observation:
        observation.run()
        before = observation.ctl("status")["parameters"]
        again = ["--margin", 0.5, "--out", tmp_path / "again"]
        output = observation.tau0("optimize", observed.recording, *observed.model, *again)
        observation.ctl(*shlex.split(output.splitlines()[-1])[2:])
        np.testing.assert_array_equal(tau0.connect(observation.address).get("controller.modal_gain"), gains)
        assert observation.ctl("status")["parameters"] == before
        observation.ctl("set", *(f"blocks.{name}.closed=false" for name in ("tilt", "low", "high")))
        assert "there is nothing to tune" in optimize(tmp_path, "--at", observation.address, status=2)


def test_a_new_ncpa_is_no_turbulence_and_a_new_optical_gain_no_new_law(tmp_path, calibration):
    with ModalObservation(tmp_path, calibration) as observation:
        observation.optics["atmosphere"]["r0_m"] = 1e6
        observation.shake()
        observation.config["controller"]["optical_gain"] = 2
        controller = observation.run("--record", observation.recording, "--closed")
        Observation.sim(observation, "--frames", 1100).ends_with(0)
        observation.ctl("set", f"controller.ncpa={[0, 0, 0, 0.05] + [0] * 32}", "controller.optical_gain=1")
        Observation.sim(observation, "--frames", 1100).ends_with(0)
        eventually(lambda: tau0.connect(observation.address).status()["frames"]["total"] >= 2200)
        controller.popen.terminate()
        controller.ends_with(0)
    found = analyze(tmp_path / "out", observation.recording, *observation.model)
    modes = found["modes"]
    assert modes["open_loop_rms"][3] < 0.2 * 0.05 * modes["per_coefficient"][3]
    assert "the control law changed" not in limits(found)


def test_a_zonal_mirrors_gain_is_in_the_expected_rejection(tmp_path, calibration):
    with SmallObservation(tmp_path, calibration) as observation:
        observation.config["mirrors"][0]["gain"] = 0.5
        curve = analyze(tmp_path / "out", *observation.observe(1100))["rejection"]
    z = np.exp(-2j * np.pi * np.array(curve["frequency_hz"]) / RATE_HZ)
    np.testing.assert_allclose(
        curve["expected_db"][3:], -20 * np.log10(np.abs(1 + 0.2 * z**2 / (1 - 0.99 * z)))[3:], atol=0.3
    )
