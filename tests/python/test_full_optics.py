"""The presets with optics at full size: calibrated through the controller, and judged by the science camera."""

import json

import numpy as np
import pytest
from astropy.io import fits
from harness import Bench, Process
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


def calibrate(folder, preset, *more, sensor=None, mirror=None):
    """Return the folder of its results."""
    with OpticalBench(folder, preset) as bench:
        bench.optics["sensors"][0] |= sensor or {}
        bench.optics["mirrors"][0] |= mirror or {}
        bench.run()
        bench.sim()
        switches = ["--light-off", f"echo off > {bench.light}", "--lamp-on", f"echo lamp > {bench.light}"]
        bench.tau0("calibrate", "all", bench.path, "--at", bench.address, "--out", folder / "out", *switches, *more)
    return folder / "out"


@pytest.fixture(scope="module")
def calibrated(tmp_path_factory):
    return calibrate(tmp_path_factory.mktemp("calibrated"), "bench-sh")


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


@pytest.mark.parametrize("more", [(), ("--no-denoise",)])
def test_denoising_can_be_turned_off_and_never_changes_the_stored_measurement(tmp_path, more):
    results = calibrate(tmp_path, "bench-sh", "--method", "push-pull", *more)
    assert (json.loads((results / "matrix.fits.json").read_text())["denoised"] is None) == bool(more)
    assert (fits.getdata(results / "interaction.fits") != 0).mean() > 0.99


def test_a_sensors_nonlinear_error_hides_no_dead_actuator(tmp_path):
    dead = list(range(10, 235, 13))
    results = calibrate(tmp_path, "bench-sh", sensor={"lamp_photons": 4000}, mirror={"dead": dead})
    assert json.loads((results / "calibration.json").read_text())["dead"] == dead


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


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Return the folder of a calibration of vlt-sh, with the preset's model matrix in it too."""
    results = calibrate(tmp_path_factory.mktemp("large"), "vlt-sh")
    with Bench(tmp_path_factory.mktemp("model"), "vlt-sh") as linear:
        model = fits.getdata(linear.folder / linear.config["reconstructor"]["matrix"], memmap=False)
    # The model has other units. Most modes are to have a gain of 1.
    np.save(results / "model.npy", model / np.median(np.diag(model @ fits.getdata(results / "interaction.fits"))))
    return results


def test_a_sensors_nonlinear_error_passes_for_noise_and_hides_no_weak_actuator(large):
    report = json.loads((large / "matrix.fits.json").read_text())
    assert report["dead"] == [688]  # The middle of the central obstruction.
    assert report["denoised"]["share"] > 0.94


@pytest.mark.parametrize(("matrix", "most_bytes"), [("model.npy", 2e6), ("matrix.fits", 3e6)])
def test_compression_costs_no_strehl(tmp_path, large, matrix, most_bytes):
    def close_loop(**keys):
        with OpticalBench(tmp_path / keys["precision"], "vlt-sh") as bench:
            bench.config["sensors"][0] |= {name: str(large / f"{name}.fits") for name in ("dark", "reference")}
            bench.config["reconstructor"] = {"matrix": str(large / matrix), **keys}
            bench.run("--closed")
            bench.sim("--frames", 400, "--out", bench.folder).ends_with(0)
            return json.loads((bench.folder / "strehl.json").read_text())["closed"], bench.ctl("status")

    dense, _ = close_loop(precision="f32")
    compressed, status = close_loop(precision="compressed", tolerance=1e-3)
    print(f"Strehl ratio {dense:.5f} in f32, and {compressed:.5f} with {status['compression']}")
    assert status["compression"]["form"].startswith("low-rank")
    assert status["compression"]["bytes"] < most_bytes  # Of 13.7 MB in f32.
    assert dense > 0.9
    assert dense - compressed < 0.002
