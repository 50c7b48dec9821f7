"""tau0 analyze against the simulator's truth, through the real controller."""

import json

import numpy as np
import pytest
from astropy.io import fits
from harness import Process
from observing import Observation, analyze, calibrate, gain_error, inject_gains, limits, turn, two_layers

pytestmark = pytest.mark.optics


@pytest.fixture(scope="module")
def calibration(tmp_path_factory):
    return calibrate(tmp_path_factory.mktemp("calibration"))


@pytest.fixture
def observation(tmp_path, calibration):
    with Observation(tmp_path / "night", calibration) as made:
        yield made


@pytest.mark.parametrize(
    ("seed", "r0", "speed", "direction"), [(1, 0.08, 10, 30), (2, 0.15, 25, 135), (3, 0.25, 6, 280)]
)
def test_r0_and_the_wind_of_a_closed_loop(observation, tmp_path, seed, r0, speed, direction):
    layers = [{"altitude_m": 0, "share": 1, "wind_m_s": speed, "wind_deg": direction}]
    observation.optics["atmosphere"] |= {"r0_m": r0, "layers": layers}
    observation.optics["telescope"]["vibrations"] = [{"frequency_hz": 48, "rms_arcsec": 0.03}]
    arguments = observation.observe(3000, seed)
    # The optics file's own turbulence must play no part.
    observation.optics["atmosphere"] = {"r0_m": 1, "layers": [{"altitude_m": 0, "share": 1}]}
    (observation.folder / "optics.json").write_text(json.dumps(observation.optics))
    for known in (arguments, [observation.recording, "--diameter", 8, "--pixel-arcsec", 0.25]):
        result = analyze(tmp_path, *known)
        assert result["r0_m"]["value"] == pytest.approx(r0, rel=0.1)
        assert abs(result["r0_m"]["value"] - r0) < 3 * result["r0_m"]["error"] < 0.25 * r0
        assert result["wind_speed_m_s"]["value"] == pytest.approx(speed, rel=0.05)
        assert abs(turn(result["wind_direction_deg"]["value"], direction)) < 5
        assert result["coherence_time_ms"]["value"] == pytest.approx(314 * r0 / speed, rel=0.15)
    assert "reconstructor's inverse" in limits(result)


def test_gains_in_an_open_loop(observation, tmp_path):
    gains = inject_gains(observation, 4)
    observation.optics["atmosphere"]["r0_m"] = 0.2
    result = analyze(tmp_path, *observation.observe(3000, 4, closed=False))
    assert gain_error(result, gains) < 0.05
    assert result["r0_m"]["value"] == pytest.approx(0.2, rel=0.1)


def test_gains_in_a_closed_loop(tmp_path):
    calibration = calibrate(tmp_path / "calibration", change=lambda bench: inject_gains(bench, 5))
    with Observation(tmp_path / "night", calibration) as observation:
        gains = inject_gains(observation, 5)
        result = analyze(tmp_path, *observation.observe(3000, 5))
    assert gain_error(result, gains) < 0.05
    assert result["sensors"][0]["bad_windows"] == []


def test_a_reconstructor_with_modal_gains_does_not_pass_for_an_interaction_matrix(observation, tmp_path):
    np.save(observation.folder / "half.npy", fits.getdata(observation.config["reconstructor"]["matrix"]) / 2)
    observation.config["reconstructor"]["matrix"] = "half.npy"
    arguments = observation.observe(1000)
    result = analyze(tmp_path, *arguments[:3])
    assert result["r0_m"] is None
    assert "give --interaction" in limits(result)
    assert analyze(tmp_path, *arguments)["r0_m"]["value"] == pytest.approx(0.15, rel=0.15)


def test_a_saturated_mirror_is_stated_and_r0_holds(observation, tmp_path):
    observation.config["mirrors"][0]["limit"] = 0.1
    result = analyze(tmp_path, *observation.observe(1500, 2))
    assert "a mirror was saturated" in limits(result)
    assert result["r0_m"]["value"] == pytest.approx(0.15, rel=0.1)


def test_a_saturated_camera_gives_no_r0(observation, tmp_path):
    observation.optics["sensors"][0]["photons"] = 2e6
    result = analyze(tmp_path, *observation.observe(800, options=("--record-pixels", 50)))
    assert result["r0_m"] is None
    assert "a camera was saturated" in limits(result)


def test_turbulence_that_hardly_moves_gives_no_r0(observation, tmp_path):
    observation.optics["atmosphere"]["layers"][0]["wind_m_s"] = 0.3
    result = analyze(tmp_path, *observation.observe(1000))
    assert result["r0_m"] is None
    assert "so slow a wind" in limits(result)


def test_the_stronger_of_two_layers_is_found_and_tomography_gains_by_it(tmp_path):
    calibration = calibrate(tmp_path / "calibration", "bench-mcao")

    def observe(name, frames, matrix=None):
        with Observation(tmp_path / name, calibration, "bench-mcao") as observation:
            observation.optics["atmosphere"]["layers"] = two_layers(12_000, 0)
            del observation.optics["science"]
            observation.config["reconstructor"]["matrix"] = str(matrix or calibration / "matrix.fits")
            observation.run("--closed", "--record", observation.recording)
            observation.sim("--frames", frames, "--out", observation.folder).ends_with(0)
        return observation, json.loads((observation.folder / "strehl.json").read_text())["closed"]

    observation, _ = observe("night", 1200)
    result = analyze(tmp_path, observation.recording, "--optics", observation.folder / "optics.json")
    profile = result["profile"]
    strongest = max(profile["bins"], key=lambda entry: entry["share"]["value"])
    assert abs(strongest["altitude_m"] - 12_000) <= profile["bin_m"] / 2
    assert [layer["share"]["value"] for layer in profile["layers"]] == pytest.approx([0.35, 0.65], abs=0.1)
    assert [wind["speed_m_s"]["value"] for wind in result["winds"]] == pytest.approx([14, 8], rel=0.1)

    # The calibration's optics have the preset's layers, which end at 9 km.
    words = [
        "calibrate",
        "reconstructor",
        observation.interaction,
        "--config",
        observation.path,
        "--out",
        tmp_path / "new.fits",
    ]
    words += ["--optics", calibration.parent / "optics.json", "--profile"]
    Process(*words, tmp_path / "analysis.json").ends_with(0)
    before, after = observe("before", 300)[1], observe("after", 300, tmp_path / "new.fits")[1]
    assert after > before + 0.03
    (tmp_path / "none.json").write_text('{"format": 1, "profile": null}')
    assert "there is no profile" in Process(*words, tmp_path / "none.json").ends_with(2)
