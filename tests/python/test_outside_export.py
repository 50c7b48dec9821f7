"""The AOT file that tau0 exports gives the results of its recording."""

import numpy as np
import pytest
from other_controller import figures, results, tau0
from tuning import ModalObservation, SmallObservation, calibrate_small


@pytest.fixture(scope="module")
def calibration(tmp_path_factory):
    return calibrate_small(tmp_path_factory.mktemp("calibration"))


def zonal(folder, calibration):
    observation = SmallObservation(folder, calibration)
    observation.config["mirrors"][0]["offset"] = 0.2
    return observation


def filtered(folder, calibration):
    observation = SmallObservation(folder, calibration)
    observation.config["mirrors"][0] |= {"numerator": [1, -0.3], "denominator": [1, -1.2, 0.21]}
    return observation


def modal(folder, calibration):
    observation = ModalObservation(folder, calibration)
    observation.config["controller"]["modal_gain"] = list(np.linspace(1, 0.6, 36))
    observation.config["blocks"][1]["leak"] = 0.03
    return observation


@pytest.mark.parametrize("make", [zonal, *(pytest.param(make, marks=pytest.mark.slow) for make in (filtered, modal))])
def test_analysis_and_proposal(tmp_path, calibration, make):
    with make(tmp_path / "bench", calibration) as observation:
        recording, *known = observation.observe(2200)
    tau0("export", recording, "--aot", tmp_path / "night.fits")
    assert "only for another controller's" in tau0("optimize", recording, "--rate", 500, status=2)
    sources = recording, tmp_path / "night.fits"
    for options in (known, ["--delay", 2, "--diameter", 3, "--pixel-arcsec", 0.25]):
        own, exported = (results("analyze", tmp_path, source, *options) for source in sources)
        assert "r0_m" in figures(own)
        assert figures(exported) == pytest.approx(figures(own), rel=0.005)
        assert exported["residual_rms"]["value"] == pytest.approx(own["residual_rms"]["value"], rel=0.005)
        assert exported["strehl"] == (own["strehl"] and pytest.approx(own["strehl"], abs=0.002))
    own, exported = (results("optimize", tmp_path, source, *known) for source in sources)
    assert exported["in_force"]["gains"] == pytest.approx(own["in_force"]["gains"], abs=1e-3)
    for law in ("in_force", "single", "proposed"):
        assert exported[law]["residual_rms"] == pytest.approx(own[law]["residual_rms"], rel=0.01)
