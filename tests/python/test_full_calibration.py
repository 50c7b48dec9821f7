"""tau0 calibrate through a running controller: every kind of bench, and every fault."""

import os
import pty
import re
import signal
import socket
import subprocess
from pathlib import Path

import numpy as np
import pytest
from calibrating import error_of
from harness import HANG_LIMIT_S, PROGRAM, eventually
from numpy_optics import READ_NOISE, grid_response, tilt_response
from optical_bench import OpticalBench

pytestmark = pytest.mark.slow
PAPYRUS_MODES = Path(__file__).resolve().parents[3] / "shared" / "public" / "papyrus_m2c.npy"


def test_several_sensors_and_mirrors_in_any_units(lab):
    kinds = ["shack-hartmann", "pyramid", "pixels", "slopes"]
    optics = lab.build(kinds, [grid_response() * 1e6, tilt_response() / 1000])
    optics.steps[1] = [0, 0, 0, 0, 1]
    for mirror, limit in zip(lab.bench.config["mirrors"], (5e-6, 3000), strict=True):
        mirror["limit"] = limit
    lab.bench.config["controller"]["gain"] = 0.2
    lab.start()
    assert lab.calibrate_all().endswith("safe to close\n")
    mirrors = lab.json("out/calibration.json")["mirrors"]
    assert [mirror["delay_frames"] for mirror in mirrors] == pytest.approx([2, 4], abs=0.05)
    measured, truth = lab.array("out/interaction.fits"), optics.interaction()
    for rows in (slice(0, 72), slice(72, 144), slice(216, 288)):
        assert error_of(measured[rows, :49], truth[rows, :49]) < 0.15
        assert error_of(measured[rows, 49:], truth[rows, 49:]) < 0.15
    assert error_of(measured[144:216, :49], truth[144:216, :49] - truth[144:216, :49].mean(0)) < 0.15

    # What was written serves a new controller, from any folder.
    lab.bench.ctl("stop")
    lab.controller.ends_with(0)
    assert lab.json("out/config.json")["sensors"][1]["valid"] == "../wfs1-valid.npy"
    again = lab.bench.spawn("run", lab.folder / "out" / "config.json", "--closed", "--engine", "cpu", cwd="/")
    again.wait_for("ready")


def test_push_pull_keeps_within_limit_and_step_on_a_bad_link(lab):
    optics = lab.build(["slopes"], limit=1.0)
    offset = np.full(49, 0.2)
    offset[[5, 6]] = 0.9, -1
    np.save(lab.folder / "offset.npy", offset)
    lab.bench.config["mirrors"][0] |= {"offset": "offset.npy", "max_step": 0.1}
    optics.steps[0] = [0, 0, 0, 0.5, 0.3, 0.2]
    optics.lost_frames = 0.1
    optics.number = 2**32 - 1500
    optics.slope_noise = 0.002
    lab.start()
    output = lab.calibrate("interaction", "--method", "push-pull", "--out", "imat.fits")
    assert "1 dead actuator: 6" in output
    assert optics.number < 2**31
    truth = optics.interaction()
    truth[:, 6] = 0
    assert error_of(lab.array("imat.fits"), truth) < 0.05
    assert lab.is_at_rest(offset)


def test_commands_that_never_reach_the_mirror_are_noticed(lab):
    optics = lab.build(["slopes"])
    lab.start()
    process = lab.spawn("interaction", "--out", "imat.fits", "--frames", 4)
    lab.once_it_says(process, "interaction of dm0", lambda: setattr(optics, "lost_commands", 0.03))
    process.ends_with(0)
    assert error_of(lab.array("imat.fits"), optics.interaction()) < 0.01


@pytest.mark.real_time
def test_a_reader_that_misses_telemetry_plays_those_shapes_again(lab):
    optics = lab.build(["slopes"])
    lab.bench.config["telemetry"] = {"seconds": 0.2}
    optics.pause_s = 0.0005  # Else a fast machine fills that ring in a few milliseconds.
    lab.start()
    process = lab.spawn("interaction", "--out", "imat.fits", "--frames", 12)
    process.wait_for("interaction of dm0")
    eventually(lambda: optics.commands[0][-1].any() or process.popen.poll() is not None)
    process.popen.send_signal(signal.SIGSTOP)
    lab.wait_for_frames(700)
    process.popen.send_signal(signal.SIGCONT)
    process.ends_with(0)
    assert error_of(lab.array("imat.fits"), optics.interaction()) < 0.01


@pytest.mark.parametrize("limit", [1, 1e5])
def test_the_amplitude_stays_in_a_pyramids_linear_range(lab, limit):
    optics = lab.build(["pyramid"], limit=limit, responses=[grid_response() * 10])
    lab.start()
    lab.set_true_dark()
    lab.calibrate("interaction", "--out", "imat.fits")
    assert error_of(lab.array("imat.fits"), optics.interaction()) < 0.1
    if limit == 1:
        assert "beyond the linear range" in lab.calibrate("interaction", "--out", "imat.fits", "--amplitude", 0.2)
        assert "leaves room for 1" in lab.calibrate("interaction", "--out", "imat.fits", "--amplitude", 2, status=2)


def test_delays_short_long_and_fractional(lab):
    optics = lab.build(["slopes"])
    lab.start()
    for step, delay in [([0, 1], 1), ([0, 0, 0.25, 0.75], 2.75), ([0] * 12 + [1], 12), ([0] * 23 + [1], 23)]:
        optics.steps[0] = step
        lab.calibrate("delay", "--out", "delay.json")
        assert lab.json("delay.json")["mirrors"][0]["delay_frames"] == pytest.approx(delay, abs=0.05)
    assert "pseudo open-loop" in lab.calibrate("delay", "--apply", status=2)


@pytest.mark.skipif(not PAPYRUS_MODES.exists(), reason="../shared/public is missing")
@pytest.mark.cases
def test_real_modes_on_the_linear_simulator(lab):
    bench = lab.bench
    bench.config["lock_step"] = True
    bench.run(wrapper=("nice",))
    bench.sim("--lock-step")
    lab.calibrate("interaction", "--modes", PAPYRUS_MODES, "--out", "modal.fits")
    assert error_of(lab.array("modal.fits"), lab.array("interaction.fits") @ np.load(PAPYRUS_MODES)) < 0.1


def test_the_check_refuses_each_wrong_matrix(lab):
    optics = lab.build(["slopes"])
    lab.start()
    assert "no matrix to check" in lab.calibrate("check", status=1)
    good = np.linalg.pinv(optics.interaction(), 0.05)
    by_axis, by_row = good.reshape(49, 2, 36), good.reshape(7, 7, 72)
    swapped = good.copy()
    swapped[[16, 32]] = good[[32, 16]]
    wrong = {
        "wrong sign": [-good],
        "wrong place": [
            by_axis[:, ::-1],
            by_axis * [[1], [-1]],
            by_row[::-1],
            np.roll(by_row, 1, 1),
            by_row.swapaxes(0, 1),
        ],
        "times their size": [good * 1e6, good * 2, good / 1000],
        "actuators 16, 32": [swapped],
    }
    for words, matrices in wrong.items():
        for matrix in matrices:
            np.save(lab.folder / "matrix.npy", matrix.reshape(49, 72))
            output = lab.calibrate("check", "--matrix", "matrix.npy", "--apply", "--amplitude", 0.5, status=1)
            assert "not safe to close" in output
            assert words in output
    assert not lab.loop.get("reconstructor.matrix").any()

    np.save(lab.folder / "matrix.npy", good.T)
    assert "is safe to close" in lab.calibrate("check", "--matrix", "matrix.npy", "--transpose", "--apply")
    assert np.allclose(lab.loop.get("reconstructor.matrix"), good)
    optics.steps[0] = [0] * 6 + [1]
    assert "controller.gain is 0.4" in lab.calibrate("check", status=1)


def test_all_keeps_a_sound_calibration_but_fails_if_the_gain_is_too_high(lab):
    optics = lab.build(["slopes"])
    optics.steps[0] = [0] * 6 + [1]
    lab.start()
    output = lab.calibrate_all(status=1)
    assert "error: the loop is not safe to close: controller.gain is 0.4" in output
    assert np.array_equal(lab.loop.get("reconstructor.matrix"), lab.array("out/matrix.fits"))
    lab.bench.ctl("set", re.search(r"controller.gain=[\d.]+", output)[0])
    assert lab.calibrate("check").endswith("the loop is safe to close\n")
    assert lab.residual_after_closing() < 0.2


def test_the_check_blames_a_turned_mirror_and_not_its_wiring(tmp_path):
    with OpticalBench(tmp_path) as bench:
        bench.config["sensors"][0]["dark"] = bench.optics["sensors"][0]["bias"]
        bench.light.write_text("lamp")
        bench.run(wrapper=("nice",))
        simulator = bench.sim()
        bench.tau0("calibrate", "interaction", "--at", bench.address, "--apply")
        simulator.popen.terminate()
        simulator.ends_with(0)
        bench.optics["mirrors"][0]["rotation_deg"] = 5
        bench.sim()
        output = bench.tau0("calibrate", "check", "--at", bench.address, status=1)
    assert "come back in the wrong place" in output
    assert "hint: the mirror has shifted or turned" in output


def test_all_sets_nothing_if_the_mirror_moves_before_the_check(lab):
    optics = lab.build(["slopes"])
    lab.start()
    process = lab.spawn("all", "config.json", "--out", "out")
    lab.once_it_says(process, "inverting", lambda: setattr(optics, "responses", [np.roll(optics.responses[0], 1, 1)]))
    assert "not safe to close: shapes come back in the wrong place" in process.ends_with(1)
    assert os.listdir(lab.folder / "out") == ["calibration-refused.svg"]
    assert not lab.loop.get("sensors[0].reference").any()
    assert "without a matrix" in lab.bench.ctl("close", status=1)


def refused(lab, step, *arguments, status=1):
    """The step fails, and leaves the earlier file and the controller as they were."""
    earlier = lab.folder / "earlier.fits"
    text = 'earlier, with TAU0FMT or "delay_error_frames": in it'
    earlier.write_text(text)
    files, parameters = set(os.listdir(lab.folder)), lab.loop.status()["parameters"]
    output = lab.calibrate(step, "--out", earlier, *arguments, status=status)
    assert earlier.read_text() == text
    for name in set(os.listdir(lab.folder)) - files:
        assert name == "earlier-refused.svg" or os.listdir(lab.folder / name) == ["earlier-refused.svg"]
    assert lab.loop.status()["parameters"] == parameters
    assert lab.loop.status()["disturbance"] is None or lab.is_at_rest()
    return output


@pytest.mark.parametrize("kind", ["shack-hartmann", "pyramid", "pixels"])
def test_light_that_is_missing_or_unwanted(lab, kind):
    optics = lab.build([kind])
    lab.start()
    assert "has light during the dark" in refused(lab, "dark", "--apply")
    optics.peak = 30
    assert "has light during the dark" in refused(lab, "dark")
    optics.switch.write_text("off")
    assert 'sensor "wfs0" has no light' in refused(lab, "reference", "--apply")
    assert not lab.loop.get("sensors[0].reference").any()
    output = lab.calibrate("dark", "--apply", "--threshold-sigmas", 3)
    assert float(re.search(r"a threshold of (\S+) is 3 sigmas", output)[1]) == pytest.approx(6, rel=0.05)
    assert lab.loop.status()["parameters"]["sensors[0].threshold"] == pytest.approx(6, rel=0.05)
    for step in ("reference", "delay", "interaction"):
        assert 'sensor "wfs0" has no light' in refused(lab, step)
    optics.switch.write_text("lamp")
    lab.loop.set({"sensors[0].min_flux": 1e4})
    assert "too little light" in refused(lab, "reference")


def test_a_saturated_camera(lab):
    optics = lab.start()
    for full_scale in (65535, 16383, 4095, 65520, 9000):
        optics.full_scale, optics.peak = full_scale, 3 * full_scale
        assert f"clipped at {full_scale}" in refused(lab, "reference")
    optics.full_scale = 4095
    assert "is saturated" in refused(lab, "interaction")
    assert "is saturated" in lab.calibrate("frame", "--out", "frame.fits")
    assert "is saturated" in lab.calibrate_all(status=1)
    assert not lab.loop.get("sensors[0].dark").any()


def test_all_replaces_a_given_threshold_only_when_asked(lab):
    lab.build()
    lab.bench.config["sensors"][0]["threshold"] = 20
    lab.start()
    assert "sensors[0].threshold stays 20" in lab.calibrate_all()
    assert lab.json("out/config.json")["sensors"][0]["threshold"] == 20
    lab.calibrate_all("--threshold-sigmas", 4)
    assert lab.json("out/config.json")["sensors"][0]["threshold"] == pytest.approx(4 * READ_NOISE, rel=0.05)


def test_a_mirror_that_does_not_move(lab):
    optics = lab.build(["slopes"], [grid_response(), 0 * tilt_response()])
    lab.start()
    assert 'mirror "dm1" does not move' in refused(lab, "interaction")
    optics.responses[0][:, 3:] = 0
    optics.responses[1] = tilt_response()
    assert 'most of mirror "dm0" does not move' in refused(lab, "interaction")
    assert lab.is_at_rest()


def test_a_sensor_that_sees_no_mirror(lab):
    optics = lab.build(["slopes", "slopes"])
    optics.cameras[1].gain = 0
    lab.start()
    assert 'sensor "wfs1" sees no mirror move' in refused(lab, "interaction")


@pytest.mark.real_time
def test_a_slow_or_silent_camera(lab):
    optics = lab.build(["slopes"])
    lab.bench.config |= {"lock_step": False, "frame_timeout_us": 60_000_000}
    optics.pause_s = 0.02
    lab.start()
    assert "warning: the camera is slow" in lab.calibrate("reference", "--out", "slow.fits", "--frames", 30)
    assert np.abs(lab.array("slow.fits") - optics.aberration).max() < 0.01
    optics.is_silent = True
    assert "the camera is silent or too slow" in refused(lab, "reference", "--timeout", 0.3)


def test_a_camera_that_loses_most_frames(lab):
    optics = lab.build(["slopes"])
    optics.lost_frames = 0.85
    lab.start()
    assert "too few frames come whole" in refused(lab, "delay")


def test_a_loop_that_is_not_free(lab):
    optics = lab.build(["slopes"])
    lab.start()
    lab.loop.set({"reconstructor.matrix": np.linalg.pinv(optics.interaction(), 0.05)})
    lab.loop.close_loop()
    assert "the loop is closed" in refused(lab, "reference")
    lab.loop.open_loop()
    lab.loop.set({"disturbance.sequence": np.ones((1, 49)), "disturbance.repeat": 10**9})
    assert "a disturbance is playing" in lab.calibrate("delay", status=1)
    lab.loop.set({"disturbance.sequence": None})

    process = lab.spawn("interaction", "--out", "imat.fits", "--frames", 10000)
    process.wait_for("interaction of dm0")
    lab.loop.hold_loop()
    assert "the loop is on hold" in process.ends_with(1)
    assert lab.loop.status()["disturbance"] is None


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_the_mirror_comes_to_rest_after_a_signal(lab, number):
    optics = lab.build(["slopes"])
    lab.start()
    process = lab.spawn(
        "interaction", "--out", "imat.fits", "--frames", 10000, env=os.environ | {"TMPDIR": str(lab.folder)}
    )
    process.wait_for("interaction of dm0")
    eventually(lambda: optics.commands[0][-1].any())
    process.popen.send_signal(number)
    process.ends_with(1 if number == signal.SIGTERM else -number)
    eventually(lambda: lab.loop.status()["disturbance"] is None and lab.is_at_rest())
    assert not (lab.folder / "imat.fits").exists()


def test_bad_arguments(lab):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        lab.bench.address = "{}:{}".format(*unheard.getsockname())
        assert "no controller answers" in lab.calibrate("dark", "--out", "new/dark.fits", status=1)
        assert not (lab.folder / "new").exists()
    lab.build(["shack-hartmann", "slopes"])
    lab.start()
    np.save(lab.folder / "modes.npy", np.ones((3, 49)))
    for words, arguments in {
        "would go nowhere": ["dark"],
        'did you mean "wfs0"': ["dark", "--apply", "--sensor", "wfs"],
        "has no pixels": ["dark", "--apply", "--sensor", "wfs1"],
        "looks transposed": ["interaction", "--apply", "--modes", "modes.npy"],
        "one of the inputs": ["all", "config.json", "--out", ".", "--keep-dark"],
        "need the places": ["all", "config.json", "--out", "out", "--keep-dark", "--kl"],
    }.items():
        assert words in lab.calibrate(*arguments, status=2)
    assert "no terminal" in lab.spawn("all", "config.json", "--out", "out", stdin=subprocess.DEVNULL).ends_with(2)
    failing = ("--light-off", "echo jammed; exit 3", "--lamp-on", "true")
    assert "jammed\nerror: --light-off" in lab.calibrate("all", "config.json", "--out", "out", *failing, status=1)
    lab.calibrate("reference", "--out", "reference.fits")
    assert lab.array("reference-wfs0.fits").shape == lab.array("reference-wfs1.fits").shape == (72,)
    lab.bench.config["mirrors"][0]["actuators"] = 50
    lab.bench.save()
    assert "other mirrors than the running controller" in lab.calibrate_all(status=2)


def test_on_a_terminal_it_asks_for_the_light_and_redraws_one_line(lab):
    optics = lab.start()
    ours, theirs = pty.openpty()
    words = [PROGRAM, "calibrate", "all", "config.json", "--out", "out", "--at", lab.bench.address]
    with subprocess.Popen(words, cwd=lab.folder, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        shown = b""
        for prompt, light in [
            (b"off, and press Enter", "off"),
            (b"on, and press Enter", "lamp"),
            (b"safe to close", "lamp"),
        ]:
            while prompt not in shown:
                shown += os.read(ours, 4096)
            optics.switch.write_text(light)
            os.write(ours, b"\n")
        assert process.wait(HANG_LIMIT_S) == 0
    os.close(ours)
    assert b"\r\x1b[?7linteraction of dm0" in shown
