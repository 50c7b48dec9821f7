"""tau0 optimize against the best single gain, on the small bench in a fast wind. Lock-step makes each run repeat."""

import numpy as np
import pytest
from astropy.io import fits
from observing import limits
from tuning import SmallObservation, calibrate_small, optimize


@pytest.fixture(scope="module")
def calibration(tmp_path_factory):
    return calibrate_small(tmp_path_factory.mktemp("calibration"))


def observed(folder, calibration, frames, gain, matrix=None):
    with SmallObservation(folder, calibration) as observation:
        observation.optics["atmosphere"]["layers"][0]["wind_m_s"] = 200
        observation.config["rate_hz"] = 4000  # So that is 50 m/s at 1 kHz.
        observation.shake()
        observation.config["controller"]["gain"] = gain
        if matrix:
            observation.config["reconstructor"]["matrix"] = str(matrix)
        observation.observe(frames)
    return observation


@pytest.fixture(scope="module")
def recorded(tmp_path_factory, calibration):
    return observed(tmp_path_factory.mktemp("recorded"), calibration, 1900, 0.4)


def largest_pole(gain, delay):
    return np.abs(np.roots([1, -0.99, *[0] * (delay - 2), gain])).max()


def test_the_proposal_is_as_sharp_as_the_best_single_gain(tmp_path, recorded, calibration):
    proposal = optimize(tmp_path / "out", recorded.recording, *recorded.model)
    assert 0.25 <= proposal["proposed"]["margin"] < 0.4
    gain, matrix = max(proposal["proposed"]["gains"]), tmp_path / "out" / "tuned-matrix.fits"
    tuned = observed(tmp_path / "tuned", calibration, 600, gain, matrix).strehl
    # Of the gains from 0.55 to 0.8, that is the best. At 0.44, which has a margin of 0.5, the ratio is 0.02 lower.
    best = observed(tmp_path / "single", calibration, 600, 0.64).strehl
    assert tuned > best - 0.002


def test_a_margin_that_is_given_holds_and_an_assumed_delay_leaves_room_for_another_frame(tmp_path, recorded):
    bounded = optimize(tmp_path, recorded.recording, *recorded.model, "--margin", 0.5)
    assert min(bounded[law]["margin"] for law in ("single", "proposed")) >= 0.5
    assert "a lower --margin may give a smaller residual" in limits(bounded)
    gain = max(optimize(tmp_path, recorded.recording)["proposed"]["gains"])
    assert gain > 0.55
    assert largest_pole(gain, delay=3) < 1


def test_a_delay_that_the_telemetry_contradicts_gets_the_full_margin(tmp_path, recorded):
    proposal = optimize(tmp_path, recorded.recording, *recorded.model, "--delay", 1)
    assert "probably wrong" in limits(proposal)
    assert proposal["proposed"]["margin"] >= 0.5


@pytest.mark.slow
def test_a_regularised_matrix_keeps_its_shape(tmp_path, calibration):
    interaction = fits.getdata(calibration / "interaction.fits").astype(float)
    squares = interaction.T @ interaction
    damped = np.linalg.solve(squares + 0.04 * np.linalg.norm(squares, 2) * np.eye(45), interaction.T)
    np.save(tmp_path / "damped.npy", damped)
    run = observed(tmp_path / "run", calibration, 1900, 0.4, tmp_path / "damped.npy")
    proposal = optimize(tmp_path / "out", run.recording, *run.model)
    assert "the matrix mixes the modes" in limits(proposal)
    tuned = fits.getdata(tmp_path / "out" / "tuned-matrix.fits").astype(float)
    np.testing.assert_allclose(tuned / np.linalg.norm(tuned), damped / np.linalg.norm(damped), atol=1e-6)
    gain = float(dict(word.split("=") for word in proposal["settings"])["controller.gain"])
    assert 0.55 < gain * np.abs(np.linalg.eigvals(tuned @ interaction)).max() < 0.73  # That has a margin of 0.25.
