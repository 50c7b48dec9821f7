"""tau0 calibrate through a running controller: a small case of each path. test_full_calibration.py has the rest."""

import os
import re
import signal

import numpy as np
import pytest
from calibrating import error_of
from harness import eventually
from numpy_optics import READ_NOISE


def test_all_takes_a_dark_bench_to_a_closed_loop(lab):
    optics = lab.build()
    optics.responses[0][:, [10, 30]] = 0
    optics.steps[0] = [0, 0, 0.7, 0.3]
    optics.lost_frames = 0.02
    lab.start()
    output = lab.calibrate_all()
    assert output.endswith("the loop is safe to close\n")
    assert "2 dead actuators: 10, 30" in output
    assert "warning" not in output

    findings = lab.json("out/calibration.json")
    assert findings["format"] == 1
    assert findings["dead"] == [10, 30]
    assert findings["mirrors"][0]["delay_frames"] == pytest.approx(2.3, abs=0.08)
    assert findings["check"]["size"] == pytest.approx(1, abs=0.1)
    assert np.abs(lab.array("out/dark.fits") - optics.cameras[0].dark).max() < 1.2
    assert np.abs(lab.array("out/reference.fits") - optics.aberration).max() < 0.01
    assert error_of(lab.array("out/interaction.fits"), optics.interaction()) < 0.08
    assert not lab.array("out/matrix.fits")[[10, 30]].any()

    assert lab.loop.status()["loop"] == "open"
    assert lab.is_at_rest()
    for key, name in [
        ("sensors[0].dark", "dark"),
        ("sensors[0].reference", "reference"),
        ("reconstructor.matrix", "matrix"),
    ]:
        assert np.array_equal(lab.loop.get(key), lab.array(f"out/{name}.fits"))
    assert lab.json("out/config.json")["sensors"][0]["threshold"] == pytest.approx(6, rel=0.05)
    assert lab.residual_after_closing() < 0.15


def test_single_steps_on_modes(lab):
    optics = lab.build(["slopes"])
    modes = np.linalg.qr(optics.interaction().T @ np.random.default_rng(3).normal(size=(72, 6)))[0] * [1, 2, 1, 3, 1, 1]
    np.save(lab.folder / "modes.npy", modes)
    lab.start()
    lab.calibrate("reference", "--apply", "--frames", 50)
    lab.calibrate("interaction", "--modes", "modes.npy", "--method", "push-pull", "--out", "modal.fits", "--apply")
    assert error_of(lab.array("modal.fits"), optics.interaction() @ modes) < 0.03
    assert error_of(lab.loop.get("reconstructor.matrix") @ optics.interaction() @ modes, modes) < 0.05
    assert np.abs(lab.loop.get("sensors[0].reference") - optics.aberration).max() < 0.01


@pytest.mark.parametrize(("amplitude", "options"), [("0.0312", ()), ("0.125", ()), ("2", ("--amplitude", 2))])
def test_one_weak_response_is_not_taken_for_the_end_of_the_linear_range(lab, amplitude, options):
    optics = lab.build(["slopes"])
    lab.start()
    process = lab.spawn("interaction", "--out", "imat.fits", *options)

    def weaken_one_probe():
        _, found, later = process.output().partition(f"trying {amplitude}\n")
        optics.cameras[0].gain = 0.7 if found and not later else 1

    optics.before_frame = weaken_one_probe
    output = process.ends_with(0)
    assert float(re.search(r"shapes at ±([\d.]+)", output)[1]) >= 0.5
    assert "warning" not in output
    assert f"trying {amplitude} again" in output


def test_an_interrupted_calibration_leaves_nothing_behind(lab):
    lab.start()
    (lab.folder / "out").mkdir()
    (lab.folder / "out" / "dark.fits").write_text("earlier")
    process = lab.spawn("all", "config.json", "--out", "out", "--frames", 10000, *lab.optics.switches())
    process.wait_for("interaction of dm0")
    eventually(lambda: lab.optics.commands[0][-1].any())
    process.popen.send_signal(signal.SIGINT)
    assert "error: interrupted" in process.ends_with(1)
    status = lab.loop.status()
    assert status["disturbance"] is None
    assert lab.is_at_rest()
    assert status["parameters"]["sensors[0].threshold"] == status["parameters"]["sensors[0].min_flux"] == 0
    assert not lab.loop.get("sensors[0].dark").any()
    assert os.listdir(lab.folder / "out") == ["dark.fits"]
    assert (lab.folder / "out" / "dark.fits").read_text() == "earlier"


def test_frames_are_raw_whatever_the_geometry(lab):
    optics = lab.build()
    lab.bench.config["sensors"][0] |= {"window": 1, "grid": {"count": [1, 1]}, "dark": 50}
    lab.start()
    assert "warning" not in lab.calibrate("frame", "--out", "frame.fits")
    camera = optics.cameras[0]
    frames = lab.array("frame.fits")
    assert frames.shape == (16, *camera.dark.shape)
    assert error_of(frames.mean(0), camera.dark + optics.peak * camera.light(optics.aberration)) < 0.02
    assert np.median(frames.std(0, ddof=1)[camera.light(optics.aberration) < 1e-4]) == pytest.approx(
        READ_NOISE, rel=0.1
    )
    optics.switch.write_text("off")
    assert "seems to have no light" in lab.calibrate("frame", "--out", "frame.fits", "--frames", 10)
