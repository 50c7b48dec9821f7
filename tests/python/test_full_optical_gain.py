"""Optical gains, r0 and an NCPA on the simulated pyramid, against the simulator's truth."""

import re

import numpy as np
import pytest
import tau0
from astropy.io import fits
from observing import analyze, limits
from pyramid import PyramidObservation, calibrate_pyramid, pupil

pytestmark = pytest.mark.optics

CHECKED_MODES = [0, 1, 2, 5, 9, 14, 20, 40, 70, 100, 130, 160, 190]
VIBRATION_ARCSEC = 0.002
VIBRATION_NM = VIBRATION_ARCSEC * np.pi / 648_000 * 8e9 / 4


@pytest.fixture(scope="module")
def calibration(tmp_path_factory):
    return calibrate_pyramid(tmp_path_factory.mktemp("calibration"))


def checked_analysis(bench, *arguments):
    result = analyze(bench.folder / "analysis", *arguments)
    print("r0", result["r0_m"], "gain", result["optical_gain"], "lines", result["vibrations"], limits(result))
    assert "probably wrong" not in limits(result)
    assert result["r0_m"]["value"] == pytest.approx(bench.optics["atmosphere"]["r0_m"], rel=0.15)
    return result


def observe(bench):
    return checked_analysis(bench, *bench.observe(3000, options=["--closed"]))


@pytest.mark.parametrize("r0_m", [0.2, 0.11])
def test_the_gains_are_those_of_direct_pokes_and_the_analysis_uses_them(tmp_path, calibration, r0_m):
    with PyramidObservation(tmp_path, calibration, r0_m) as bench:
        bench.optics["telescope"]["vibrations"] = [{"frequency_hz": 140, "rms_arcsec": VIBRATION_ARCSEC}]
        bench.compensate()
        output = bench.calibrate_gains(
            "--frames", 2048, "--out", tmp_path / "gains.fits", options=["--record", bench.recording]
        )
        result = checked_analysis(bench, bench.recording, "--optics", tmp_path / "optics.json")
        commands = np.array(tau0.Recording(bench.recording).frames["command"])
        poked = bench.poked_gains(commands, CHECKED_MODES, first=len(commands) - 2100)
    found = fits.getdata(tmp_path / "gains.fits")[CHECKED_MODES]
    print("poked", poked.round(3), "found over poked", (found / poked).round(3))
    assert found == pytest.approx(poked, rel=0.15)
    assert 1.95 < float(re.search(r"to (\S+) frames", output)[1]) < 2.5
    (line,) = [line for line in result["vibrations"] if abs(line["frequency_hz"]["value"] - 140) < 1]
    assert line["rms"]["value"] == pytest.approx(VIBRATION_NM, rel=0.15)


def test_a_zonal_loop_gets_r0_and_is_told_what_it_lacks(tmp_path, calibration):
    with PyramidObservation(tmp_path, calibration) as bench:
        bench.config["reconstructor"] = {"matrix": str(calibration / "zonal.npy")}
        result = observe(bench)
    assert result["optical_gain"] is None
    assert "tau0 calibrate optical-gain" in limits(result)


def test_a_faint_star_shows_the_gain_of_a_zonal_loop(tmp_path, calibration):
    with PyramidObservation(tmp_path, calibration) as bench:
        bench.config["reconstructor"] = {"matrix": str(calibration / "zonal.npy")}
        bench.config["sensors"][0] |= {"threshold": 0, "min_flux": 0.5}
        bench.optics["sensors"][0] |= {"photons": 5, "read_noise": 0.2}
        found = observe(bench)["optical_gain"]
        wrong = analyze(tmp_path / "wrong", bench.recording, "--optics", tmp_path / "optics.json", "--delay", 3)
        assert "the delay is probably wrong" in limits(wrong)
        commands = np.array(tau0.Recording(bench.recording).frames["command"][:700])
        poked = np.median(bench.poked_gains(commands, range(5, 200, 15), size=10))
    print("poked", poked)
    assert found["value"] == pytest.approx(poked, rel=0.25)


def test_an_ncpa_of_100_nm_is_corrected(tmp_path, calibration):
    with PyramidObservation(tmp_path, calibration) as bench:
        plain = dict(bench.config["controller"])
        bench.compensate()
        without = bench.strehl()

        x, y, paths = pupil(bench)
        square = x * x + y * y
        bench.optics["science"]["ncpa_nm"] = [0, 0, 70, 60, 0, 0, -38.7]
        aberration = 70 * 3**0.5 * (2 * square - 1) + 60 * 6**0.5 * 2 * x * y - 38.7 * 8**0.5 * (3 * square - 2) * x
        uncorrected = bench.strehl()

        ncpa = np.linalg.lstsq((paths - paths.mean(axis=0)) @ bench.basis, -aberration)[0].tolist()
        compensated = bench.config["controller"]
        bench.config["controller"] = plain | {"ncpa": ncpa}
        uncompensated = bench.strehl()
        bench.config["controller"] = compensated | {"ncpa": ncpa}
        bench.compensate()
        corrected = bench.strehl()
    print(f"{without=} {uncorrected=} {uncompensated=} {corrected=}")
    assert corrected > without - 0.02
    assert max(uncorrected, uncompensated) < without - 0.05
