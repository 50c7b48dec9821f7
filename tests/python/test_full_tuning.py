"""Vibration lines, the Strehl ratio, modal gains and notches on bench-sh, against the simulator's truth; and the slower
cases of the small bench.
"""

import signal

import numpy as np
import pytest
import tau0
from astropy.io import fits
from harness import eventually
from observing import Observation, analyze, calibrate
from tuning import (
    LINE_HZ,
    RATE_HZ,
    ScienceObservation,
    SmallObservation,
    calibrate_small,
    faint_star,
    line_db,
    notch,
    optimize,
)

pytestmark = pytest.mark.optics


@pytest.fixture(scope="module")
def calibration(tmp_path_factory):
    return calibrate(tmp_path_factory.mktemp("calibration"))


def test_two_lines_are_found_and_notched(tmp_path, calibration):
    found, proposal, cuts_db, before, after = notch(tmp_path, calibration, 1, (48, 0.005), (121.3, 0.002))
    lines = found["vibrations"]
    assert [line["frequency_hz"]["value"] for line in lines] == pytest.approx([48, 121.3], abs=0.3)
    # A tilt of θ rms has θ·D/4 of optical path.
    assert [line["rms"]["value"] for line in lines] == pytest.approx([48.5, 19.4], rel=0.1)
    assert [line["mode"] for line in lines] == [0, 1]
    assert found["strehl"]["value"] == pytest.approx(before, abs=0.03)
    assert [line["new_notch"] for line in proposal["vibrations"]] == [True, True]
    assert min(cuts_db) >= 10
    assert after > before + 0.01


@pytest.mark.parametrize(("r0_m", "wind_m_s", "photons"), [(0.08, 20, 2000), (0.25, 5, 30)])
def test_the_long_exposure_is_the_science_cameras(tmp_path, calibration, r0_m, wind_m_s, photons):
    with ScienceObservation(tmp_path, calibration) as observation:
        observation.optics["atmosphere"]["r0_m"] = r0_m
        observation.optics["atmosphere"]["layers"][0]["wind_m_s"] = wind_m_s
        observation.optics["sensors"][0]["photons"] = photons
        found = analyze(tmp_path / "out", *observation.observe(2500, seed=2))
    assert found["strehl"]["value"] == pytest.approx(observation.strehl, abs=0.05)
    assert 0.002 < found["strehl"]["error"] < 0.06
    assert found["vibrations"] == []
    if photons < 100:  # The threshold cuts off a faint spot's wings.
        assert found["optical_gain"]["value"] > 1.2
    image, truth = fits.getdata(tmp_path / "out" / "psf.fits"), fits.getdata(tmp_path / "star" / "psf.fits")[0]
    radius = np.hypot(*np.mgrid[-64:64, -64:64]) / 2
    for inner, outer in [(0, 1), (1, 4), (4, 8), (8, 14), (14, 24)]:
        ring = (radius >= inner) & (radius < outer)
        # Beyond the mirror's reach the halo follows the r0 that was found, whose own error other tests bound.
        of_r0 = (r0_m / found["r0_m"]["value"]) ** (5 / 3) if inner >= 8 else 1
        assert image[ring].sum() == pytest.approx(of_r0 * truth[ring].sum(), rel=0.3), f"from {inner} λ/D"


def test_on_a_faint_star_modal_gains_beat_the_best_single_gain(tmp_path, calibration):
    singles, tuned, proposal = faint_star(tmp_path, calibration, 18, (2, 2), [0.095, 0.13, 0.17], frames=4000)
    print(f"Strehl ratios: {tuned:.4f} tuned, and for each single gain {singles}")
    assert singles[1] > max(singles[0], singles[2]), "the best single gain is to lie between those tried"
    assert tuned > singles[1] + 0.004
    gains = proposal["proposed"]["gains"]
    assert np.mean(gains[:10]) > 1.4 * np.mean(gains[-100:])


@pytest.fixture(scope="module")
def small_calibration(tmp_path_factory):
    return calibrate_small(tmp_path_factory.mktemp("small"))


@pytest.fixture
def observation(tmp_path, small_calibration):
    with SmallObservation(tmp_path, small_calibration) as observation:
        yield observation


def test_without_turbulence_the_spectra_are_the_noise(tmp_path, observation):
    observation.optics["atmosphere"]["r0_m"] = 1e6
    observation.shake()
    found = analyze(tmp_path / "out", *observation.observe(1700, closed=False))
    response = fits.getdata(observation.interaction) @ fits.getdata(tmp_path / "out" / "modes.fits")
    modes = observation.slopes @ np.linalg.pinv(response).T
    np.testing.assert_allclose(found["modes"]["noise_rms"], modes.std(axis=0), rtol=0.2)
    assert found["noise_rms"]["value"] == pytest.approx(np.linalg.norm(modes.std(axis=0)), rel=0.04)
    assert fits.getdata(tmp_path / "out" / "spectra.fits")[0].sum() == pytest.approx((modes**2).mean(0).sum(), rel=0.08)
    assert (found["vibrations"], found["rejection"]) == ([], None)
    assert "no rejection: the loop was never closed" in found["limits"]


def test_it_proposes_then_applies_and_then_leaves_the_loop_alone(tmp_path, observation):
    np.save(tmp_path / "transposed.npy", fits.getdata(observation.config["reconstructor"]["matrix"]).T)
    observation.config["reconstructor"] = {"matrix": "transposed.npy", "transpose": True}
    loop, arguments = observation.start()
    version, before = loop.status()["version"], loop.take(1000).slopes
    assert "nothing was changed" in observation.tau0("optimize", *arguments)
    assert loop.status()["version"] == version

    tuner = observation.spawn("optimize", *arguments, "--apply", "--continuous", "--out", tmp_path / "out")
    tuner.wait_for("applied")
    eventually(lambda: "unchanged" in tuner.output().split("applied", 1)[1] or tuner.popen.poll() is not None)
    tuner.popen.send_signal(signal.SIGINT)
    tuner.ends_with(0)
    assert loop.status()["loop"] == "closed"
    assert line_db(before, LINE_HZ / RATE_HZ) - line_db(loop.take(1500).slopes[500:], LINE_HZ / RATE_HZ) >= 10


@pytest.mark.parametrize("event", ["signal", "open", "gain"])
def test_a_trial_that_is_disturbed_goes_back_or_gives_way(observation, event):
    observation.optics["atmosphere"]["r0_m"] = 1e6
    observation.run("--closed")
    loop = tau0.connect(observation.address)
    parameters, version = loop.status()["parameters"], loop.status()["version"]

    def burst():
        """Send enough frames for a spectrum, but fewer than a trial takes."""
        Observation.sim(observation, "--frames", 2200).ends_with(0)

    tuner = observation.spawn("optimize", "--at", observation.address, *observation.model, "--frames", 4400, "--apply")
    while loop.status()["version"] == version:
        assert tuner.popen.poll() is None, tuner.output()
        burst()
    if event == "signal":
        tuner.popen.send_signal(signal.SIGINT)
    else:
        observation.ctl(*(["open"] if event == "open" else ["set", "controller.gain=0.2"]))
        Observation.sim(observation, "--frames", 50).ends_with(0)
    output, status = tuner.ends_with(1), loop.status()
    assert status["loop"] == ("open" if event == "open" else "closed")
    if event == "gain":
        assert "gave way" in output
        assert status["parameters"]["controller.gain"] == 0.2
    else:
        assert "went back" in output
        assert status["parameters"] == parameters


def test_notches_start_smoothly_in_a_filter_with_history(tmp_path, observation):
    observation.config["mirrors"][0]["remove_piston"] = True
    observation.shake((LINE_HZ, 0.02), (910, 0.01), (1650, 0.006))
    found = optimize(tmp_path / "out", *observation.start()[1], "--apply")
    assert found["trial"]["outcome"] == "kept"
    assert sum(line["new_notch"] for line in found["vibrations"]) == 2
