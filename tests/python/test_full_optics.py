"""The presets with optics at full size: calibrated through the controller, and judged by the science camera."""

import json

import numpy as np
import pytest
from astropy.io import fits
from harness import Process
from observing import analyze, limits
from optical_bench import OpticalBench, growth, rejection_db
from ranks import mpirun, needs_mpi

pytestmark = pytest.mark.optics


def demo(folder, preset, frames, *more, **options):
    arguments = ("--optics", "--engine", "cpu", "--frames", frames, "--out", folder, *more)
    output = Process("demo", preset, *arguments, **options).ends_with(0)
    report = json.loads((folder / "report.json").read_text())
    assert "safe to close" in output
    assert "budget met" not in output
    assert (report["loop"], report["frames"]["sent"], report["jitter_us"]) == ("closed", frames, None)
    assert report["strehl"]["frames"] == frames - 100
    assert report["strehl"]["open"] < 0.05
    assert {"star-open.png", "star-closed.png"} < set(report["strehl"]["images"])
    assert all((folder / name).stat().st_size > 1000 for name in report["strehl"]["images"])
    return report["strehl"]


@pytest.fixture(scope="module")
def calibrated(tmp_path_factory):
    """Return the folder of a calibration of bench-sh."""
    with OpticalBench(tmp_path_factory.mktemp("calibrated")) as bench:
        bench.run()
        bench.sim()
        switches = ["--light-off", f"echo off > {bench.light}", "--lamp-on", f"echo lamp > {bench.light}"]
        bench.tau0("calibrate", "all", bench.path, "--at", bench.address, "--out", bench.folder / "out", *switches)
    return bench.folder / "out"


@pytest.fixture
def single(tmp_path, calibrated):
    with OpticalBench(tmp_path / "single") as bench:
        bench.config["sensors"][0] |= {name: str(calibrated / f"{name}.fits") for name in ("dark", "reference")}
        bench.config["reconstructor"]["matrix"] = str(calibrated / "matrix.fits")
        yield bench


def test_bench_sh_reaches_its_error_budget_and_leaves_all_that_an_analysis_needs(tmp_path):
    assert 0.76 <= demo(tmp_path, "bench-sh", 1500, "--record", tmp_path / "night")["closed"] <= 0.82
    result = analyze(tmp_path, tmp_path / "night")
    assert result["r0_m"]["value"] == pytest.approx(0.15, rel=0.1)
    assert "taken to be" not in limits(result)


def test_bench_sh_rejects_vibrations_as_its_formula_says(single, calibrated):
    measured, analytic = rejection_db(single, fits.getdata(calibrated / "matrix.fits"))
    np.testing.assert_allclose(measured, analytic, atol=1)


@pytest.mark.parametrize(("delay", "stable", "unstable"), [(2, 0.98, 1.01), (3, 0.6, 0.63)])
def test_bench_sh_goes_unstable_at_the_gain_that_its_delay_sets(single, delay, stable, unstable):
    single.optics["mirrors"][0]["delay_frames"] = delay
    # Noise and rounding would keep a stable loop ringing.
    single.optics["sensors"] = [{"pixel_arcsec": 0.25, "bias": 100}]
    single.config["sensors"][0]["pixel_type"] = "f32"
    assert growth(single, stable) < 0.8
    assert growth(single, unstable) > 1.25


def test_the_pyramid_closes(tmp_path):
    assert demo(tmp_path, "bench-pyramid", 600)["closed"] > 0.7


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    return demo(tmp_path_factory.mktemp("wide"), "bench-mcao", 500)


@needs_mpi
def test_three_ranks_reach_the_same_strehl(tmp_path, wide):
    shared = demo(tmp_path, "bench-mcao", 500, **mpirun("-n", 3))
    assert len(json.loads((tmp_path / "report.json").read_text())["ranks"]) == 3
    for three, one in zip(shared["map"], wide["map"], strict=True):
        assert three["closed"] == pytest.approx(one["closed"], abs=0.01)


def test_two_mirrors_beat_one_off_the_axis(tmp_path, single, wide):
    assert "strehl-map.png" in wide["images"]
    with OpticalBench(tmp_path / "mcao", "bench-mcao") as mcao:
        single.optics |= {key: mcao.optics[key] for key in ("atmosphere", "science")}
    single.run("--closed")
    single.sim("--frames", 500, "--out", single.folder).ends_with(0)
    narrow = json.loads((single.folder / "strehl.json").read_text())
    assert narrow["open"] == wide["open"]  # The same turbulence.
    assert narrow["closed"] > 0.7
    assert len(wide["map"]) == 25
    for two, one in zip(wide["map"], narrow["map"], strict=True):
        if np.hypot(*two["direction_arcsec"]) >= 15:
            assert two["closed"] > 2 * one["closed"]
