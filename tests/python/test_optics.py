"""The physical simulator with the real controller, on a bench that is small enough for the sanitizers."""

import json
import signal
import time

import numpy as np
import pytest
import tau0
from astropy.io import fits
from harness import Process, eventually
from optical_bench import OpticalBench, growth, rejection_db
from ports import reserve_port

ACTUATORS = 21


def shrink(bench):
    """Make it a 2 m telescope with 4 x 4 windows, and a camera without noise."""
    grid = np.ones((5, 5))
    grid[::4, ::4] = 0
    np.save(bench.folder / "grid.npy", grid)
    bench.config["sensors"][0] |= {"width": 36, "height": 34, "pixel_type": "f32", "dark": 100, "threshold": 0}
    bench.config["sensors"][0]["grid"] = {"count": [4, 4], "origin": [1, 0], "pitch": 8.4}
    bench.config["mirrors"][0]["actuators"] = ACTUATORS
    bench.optics["telescope"]["diameter_m"] = 2
    bench.optics["mirrors"][0]["grid"] = "grid.npy"
    bench.optics["sensors"] = [{"pixel_arcsec": 0.25, "bias": 100}]


@pytest.fixture(scope="module")
def calibration(tmp_path_factory):
    """Return the reference and the reconstructor, from small pokes."""
    with OpticalBench(tmp_path_factory.mktemp("calibration")) as bench:
        shrink(bench)
        bench.light.write_text("lamp")
        np.save(bench.folder / "pokes.npy", 0.002 * np.vstack([np.eye(ACTUATORS), -np.eye(ACTUATORS)]))
        bench.config["disturbance"] = {"sequence": "pokes.npy"}
        slopes = bench.play(2 * ACTUATORS + 2).slopes.astype(float)
    interaction = (slopes[2 : 2 + ACTUATORS] - slopes[2 + ACTUATORS :]).T / 0.004
    return slopes[0], np.linalg.pinv(interaction, 0.05)


@pytest.fixture
def bench(tmp_path, calibration):
    with OpticalBench(tmp_path) as bench:
        shrink(bench)
        np.save(tmp_path / "reference.npy", calibration[0])
        np.save(tmp_path / "matrix.npy", calibration[1])
        bench.config["sensors"][0]["reference"] = "reference.npy"
        bench.config["reconstructor"]["matrix"] = "matrix.npy"
        yield bench


def test_the_loop_rejects_vibrations_as_its_formula_says(bench, calibration):
    bench.optics["mirrors"][0]["delay_frames"] = 3
    measured, analytic = rejection_db(bench, calibration[1])
    assert analytic.min() < -25
    assert analytic.max() > 8
    np.testing.assert_allclose(measured, analytic, atol=1)


@pytest.mark.parametrize(("delay", "stable", "unstable"), [(2, 0.98, 1.02), (3, 0.605, 0.63)])
def test_the_loop_goes_unstable_at_the_gain_that_its_delay_sets(bench, delay, stable, unstable):
    bench.optics["mirrors"][0]["delay_frames"] = delay
    assert growth(bench, stable) < 0.8
    assert growth(bench, unstable) > 1.25


def expose(bench, name, *arguments, frames=150, pause_at=None):
    """Return the commands of a closed loop, with NaN for a held frame. Its controller may be stopped for a while."""
    controller = bench.run("--closed")
    simulator = bench.sim("--frames", frames, "--out", bench.folder / name, *arguments)
    if pause_at is not None:
        tau0.connect(bench.address).take(1, first_frame=pause_at)
        controller.popen.send_signal(signal.SIGSTOP)
        time.sleep(0.5)  # Longer than a simulator without acknowledgements waits for a dim frame.
        controller.popen.send_signal(signal.SIGCONT)
    assert "warning" not in simulator.ends_with(0)
    controller.popen.terminate()
    controller.ends_with(0)
    return fits.getdata(bench.folder / name / "commands.fits")


def use_udp(bench):
    for sensor in bench.config["sensors"]:
        sensor["source"] = f"udp://127.0.0.1:{reserve_port()}"
    bench.config["mirrors"][0]["sink"] = f"udp://127.0.0.1:{reserve_port()}"


def test_a_seed_gives_the_same_run_over_any_transport_and_at_any_speed(bench):
    bench.optics["sensors"][0] |= {"photons": 2000, "read_noise": 1}
    bench.config["sensors"][0]["threshold"] = 3
    bench.optics["science"]["directions_arcsec"] = [[30, 0], [0, 0]]
    bench.optics["atmosphere"]["layers"].append({"altitude_m": 10_000, "share": 0.5, "wind_m_s": 20})
    first = expose(bench, "first")
    assert np.isfinite(first).all()
    use_udp(bench)
    assert np.array_equal(expose(bench, "again", "--packet-bytes", 500, "--reorder", 0.3, pause_at=0), first)
    assert not np.allclose(expose(bench, "other", "--seed", 2), first, atol=0.01)

    strehl = json.loads((bench.folder / "first" / "strehl.json").read_text())
    assert (strehl["format"], strehl["frames"]) == (1, 75)
    off_axis, on_axis = (star["closed"] for star in strehl["map"])
    assert strehl["closed"] == on_axis > 0.6
    assert max(strehl["open"], off_axis) < on_axis - 0.2
    psf = fits.getdata(bench.folder / "first" / "psf.fits")
    np.testing.assert_allclose(psf[:, 64, 64], [off_axis, on_axis], rtol=1e-4)
    np.testing.assert_allclose(psf.sum(axis=(1, 2)), 16 / np.pi, rtol=0.02)  # No light is lost.
    for name in ("star-open", "star-closed", "strehl-map"):
        assert (bench.folder / "first" / f"{name}.png").read_bytes().startswith(b"\x89PNG")


def test_a_run_with_a_slow_sensor_and_lost_stars_repeats_without_waiting(bench, calibration):
    first = bench.config["sensors"][0] | {"min_flux": 50, "threshold": 3, "optional": True}
    bench.config["sensors"] = [
        first | {"name": name, "source": first["source"] + name} | more
        for name, more in {"steady": {}, "fast": {}, "slow": {"rate_hz": 250}}.items()
    ]
    outages = [{"time_s": 0.03, "duration_s": 0.02}, {"time_s": 0.07, "duration_s": 0.04, "silent": True}]
    star = bench.optics["sensors"][0] | {"photons": 2000, "read_noise": 1}
    bench.optics["sensors"] = [star, star | {"outages": outages}, star | {"outages": outages}]
    np.save(bench.folder / "matrix.npy", np.hstack([calibration[1] / 3] * 3))
    bench.config["frame_timeout_us"] = 10_000_000  # Waiting for it in each silent frame would outlast the test.
    commands = expose(bench, "first", frames=250)
    assert np.flatnonzero(np.isnan(commands[:, 0])).tolist() == [70]  # A camera that falls silent costs one frame.
    use_udp(bench)
    again = expose(bench, "again", "--packet-bytes", 500, "--reorder", 0.3, frames=250, pause_at=0)
    np.testing.assert_array_equal(again, commands)
    bench.optics["sensors"][2] = star
    changed = (expose(bench, "other", frames=40) != commands[:40]).any(axis=1)
    assert changed.argmax() == 31  # The slow frame of the frames 28 to 31 is the first with less light.
    bench.config["sensors"][2]["optional"] = False
    assert np.isnan(expose(bench, "required", frames=8)[:, 0]).tolist() == [True] * 3 + [False] * 5


def test_it_goes_on_through_darkness_and_a_new_controller(bench):
    bench.light.write_text("off\n")
    bench.config["safety"] = {}
    controller = bench.run("--closed", "--out", bench.folder)
    simulator = bench.sim()
    eventually(lambda: bench.ctl("status")["frames"]["held"] >= 150)
    assert bench.ctl("status")["frames"]["sent"] == 0
    bench.light.write_text("on\n")
    simulator.wait_for('holds "on", but needs off, lamp or sky')
    bench.light.write_text("sky\n")
    bench.wait_for_frames(10)
    controller.popen.terminate()
    assert "measures no latency" in controller.ends_with(0)
    report = json.loads((bench.folder / "report.json").read_text())
    assert report["lock_step"]
    assert not report["budget"]["met"]
    assert report["latency_us"]["last_pixel"]["p50"] is None

    simulator.wait_for("waiting for the controller")
    bench.run("--closed")
    bench.wait_for_frames(10)


def test_a_star_so_faint_that_some_frames_are_held_gives_the_same_run_however_slow_the_controller(bench):
    bench.optics["sensors"][0] |= {"photons": 1000, "read_noise": 1}
    bench.config["sensors"][0]["min_flux"] = 1000  # So photon noise decides.
    bench.config["safety"] = {}
    first = expose(bench, "first")
    assert 15 < np.isnan(first[:, 0]).sum() < 135
    use_udp(bench)
    assert np.array_equal(expose(bench, "paused", pause_at=0), first, equal_nan=True)


def test_a_guard_opens_the_loop_at_the_frame_after_the_one_that_trips_it(bench):
    bench.light.write_text("off")
    bench.config["safety"] = {"unsent_frames": 7}
    bench.run("--closed")
    assert "warning" not in bench.sim("--frames", 20).ends_with(0)
    assert tau0.connect(bench.address).take(20, first_frame=0).sent.tolist() == [False] * 7 + [True] * 13


def test_a_simulator_that_restarts_is_told_which_frames_the_controller_ignores(bench):
    use_udp(bench)
    bench.config["frame_timeout_us"] = 1_000_000_000  # So no timeout can stand in for the answer.
    bench.run("--closed")
    assert "30 answered" in bench.sim("--frames", 30).ends_with(0)
    output = bench.sim("--frames", 10).ends_with(0)
    assert "counts frame 0 as absent" in output
    assert "8 answered" in output


@pytest.mark.real_time
def test_a_frame_that_the_controller_times_out_is_told_of(bench):
    bench.config |= {"frame_timeout_us": 1, "rate_hz": 20}
    bench.run("--closed")
    output = bench.sim("--frames", 5, "--readout-us", 40_000).ends_with(0)
    assert "as incomplete, though it was sent whole, so this run may not repeat" in output


@pytest.mark.real_time
def test_a_controller_that_acknowledges_nothing_is_given_a_timeout(bench):
    use_udp(bench)
    bench.light.write_text("off")
    bench.config["safety"] = {}
    bench.run("--closed")
    # Another spelling of the address hides the acknowledgements, as another machine would.
    bench.config["sensors"][0]["source"] = bench.config["sensors"][0]["source"].replace("127.0.0.1", "127.1")
    bench.save()
    output = bench.sim("--frames", 150).ends_with(0)
    assert output.count("frame 0 got no command in time, and is taken as held") == 1
    assert "0 answered" in output


def test_a_pyramid_fills_its_four_pupils(tmp_path):
    with OpticalBench(tmp_path, "bench-pyramid") as bench:
        bench.config["telemetry"]["pixels_every"] = 1
        bench.run()
        bench.sim("--frames", 3).ends_with(0)
        image = tau0.connect(bench.address).take(3, first_frame=0, pixels_every=1).images()[-1] - 100.0
    valid = fits.getdata(tmp_path / "valid.fits") > 0
    inside = sum(image[y : y + 32, x : x + 32][valid].sum() for x, y in bench.config["sensors"][0]["pupils"])
    assert 0.85 < inside / (500 * valid.sum()) < 1
    assert image[:4].std() == pytest.approx(1.04, abs=0.15)


def test_what_cannot_be_simulated_is_refused(bench):
    def refusal(*arguments):
        return Process(*arguments).ends_with(2)

    for command in (["demo", "elt-mcao"], ["init", "elt-scao-sh", bench.folder / "elt"]):
        assert "the presets with optics are bench-sh, bench-pyramid, bench-mcao" in refusal(*command, "--optics")
    assert not (bench.folder / "elt").exists()
    assert "does not measure" in refusal("demo", "bench-sh", "--optics", "--check")
    assert "calibrating" not in refusal("demo", "bench-sh", "--optics", "--out", bench.path / "below")
    assert "needs to be an optics file" in refusal("sim", bench.save(), "--optics", bench.path)
    assert "--optics" in refusal("sim", bench.path, "--light-switch", bench.light)
    assert "leaves none" in bench.sim("--frames", 9, "--settle-frames", 9, "--out", bench.folder).ends_with(2)
    bench.light.write_text("dark")
    assert "needs off, lamp or sky" in bench.sim().ends_with(2)
