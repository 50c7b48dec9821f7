"""tau0 analyze on recordings of lgs-mcao: lasers, their jitter and focus mirrors, slow natural stars and lost ones.

With -s, the tests print the figures of docs/accuracy.md.
"""

import json
import re

import numpy as np
import pytest
from harness import Process
from observing import Observation, analyze, calibrate, limits

pytestmark = pytest.mark.optics

LAYERS = [
    {"altitude_m": 0, "share": 0.5, "wind_m_s": 10, "wind_deg": 20},
    {"altitude_m": 5000, "share": 0.2, "wind_m_s": 15, "wind_deg": 130},
    {"altitude_m": 12_000, "share": 0.3, "wind_m_s": 25, "wind_deg": 250},
]
R0_M = 0.15


@pytest.fixture(scope="module")
def calibration(tmp_path_factory):
    return calibrate(tmp_path_factory.mktemp("calibration"), "lgs-mcao")


class Night(Observation):
    """With the whole calibrated configuration, and other layers than its reconstructor is for."""

    def __init__(self, folder, calibration):
        super().__init__(folder, calibration, "lgs-mcao")
        text = (calibration / "config.json").read_text()
        self.config = json.loads(re.sub(r'"([^"]*\.fits)"', lambda name: f'"{calibration / name[1]}"', text))
        for entry in self.config["sensors"] + self.config["mirrors"]:
            address = "source" if "source" in entry else "sink"
            entry[address] = f"shm://{self._tag}-{entry['name']}"
        self.optics["atmosphere"] |= {"r0_m": R0_M, "layers": LAYERS}
        del self.optics["science"]


def check_profile(result):
    layers = result["profile"]["layers"]
    altitudes, shares = (np.array([layer[key]["value"] for layer in layers]) for key in ("altitude_m", "share"))
    strengths = shares * (R0_M / result["r0_m"]["value"]) ** (5 / 3)
    print(f"\nr0 {result['r0_m']['value']:.4f} m; at {altitudes.round()} m: {shares.round(3)}, {strengths.round(3)}")
    assert altitudes == pytest.approx([layer["altitude_m"] for layer in LAYERS], abs=result["profile"]["bin_m"] / 3)
    for found in (shares, strengths):
        assert found == pytest.approx([layer["share"] for layer in LAYERS], rel=0.2)


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_the_layers_of_a_closed_loop(calibration, tmp_path, seed):
    with Night(tmp_path / "night", calibration) as night:
        result = analyze(tmp_path, *night.observe(3000, seed))
    assert result["frames"]["closed"] > 2900
    check_profile(result)
    assert all((sensor["noise_px"] is not None) == sensor["name"].startswith("lgs") for sensor in result["sensors"])
    assert "the slow sensors (ngs1, ngs2, ngs3" in limits(result)
    assert result["vibrations"] == []


def test_lost_stars_and_a_restless_sodium_layer_do_not_count_as_turbulence(calibration, tmp_path):
    with Night(tmp_path / "night", calibration) as night:
        night.optics["sodium"] |= {"drift_m": 2000, "drift_hz": 1}
        for sensor, time_s, duration_s in [(0, 1, 0.4), (4, 0.3, 9), (5, 2, 0.5)]:
            night.optics["sensors"][sensor]["outages"] = [{"time_s": time_s, "duration_s": duration_s}]
        result = analyze(tmp_path, *night.observe(3500, 4))
    check_profile(result)
    assert '"lgs5" was lost in most frames' in limits(result)
    assert "400 frames in which a guide star was lost" in limits(result)
    assert result["sensors"][4]["gains"] is None
    assert all(sensor["bad_windows"] == [] for sensor in result["sensors"][:4])


def test_tomography_gains_by_the_profile(calibration, tmp_path):
    def strehl(name, matrix):
        with Night(tmp_path / name, calibration) as night:
            night.optics["science"] = {"directions_arcsec": [[0, 0], [20, 0], [0, -20]]}
            night.config["reconstructor"]["matrix"] = str(matrix)
            night.config["controller"]["pseudo_open_loop"]["interaction"] = str(matrix).replace(".fits", "-polc.fits")
            night.run("--closed")
            night.sim("--frames", 500, "--settle-frames", 200, "--out", night.folder).ends_with(0)
        return np.mean([star["closed"] for star in json.loads((night.folder / "strehl.json").read_text())["map"]])

    with Night(tmp_path / "night", calibration) as night:
        result = analyze(tmp_path, *night.observe(1500, 5)[:3])
    assert result["residual_rms"] is None
    assert "POLC's interaction matrix lacks" in limits(result)
    known = ["--config", night.path, "--optics", calibration.parent / "optics.json"]
    files = ["--profile", tmp_path / "analysis.json", "--out", tmp_path / "new.fits"]
    Process("calibrate", "reconstructor", night.interaction, *known, *files).ends_with(0)
    before, after = strehl("before", calibration / "matrix.fits"), strehl("after", tmp_path / "new.fits")
    print(f"\nStrehl ratio {before:.3f} before, and {after:.3f} with the profile")
    assert after > before + 0.02
