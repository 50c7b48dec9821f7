"""tau0 calibrate makes a loop modal, and works on one that is."""

import numpy as np
import pytest
from calibrating import error_of
from numpy_optics import grid_response, tilt_response
from plain_http import array_in_force

NCPA = np.linspace(0.1, -0.1, 12)


def build(lab, *arguments, **options):
    optics = lab.build(["slopes"], *arguments, **options)
    optics.repeats_frames = True
    np.save(lab.folder / "grid.npy", np.ones((7, 7)))
    lab.bench.config["mirrors"][0]["grid"] = "grid.npy"
    return optics


def start_modal(lab):
    """With 12 Zernike modes and no matrix yet, and with NCPA and two offset channels on the mirror."""
    optics = build(lab)
    lab.bench.tau0(
        "calibrate",
        "modes",
        "--basis",
        "zernike",
        "--keep",
        12,
        "--grid",
        "grid.npy",
        "--out",
        "z.fits",
        cwd=lab.folder,
    )
    config = lab.bench.config
    config["reconstructor"]["modes"] = "z.fits"
    config["controller"]["ncpa"] = list(NCPA)
    config["blocks"] = [{"name": "first", "count": 2}, {"name": "rest"}]
    config["offsets"] = [{"name": "flat"}, {"name": "probe"}]
    lab.start()
    flat = np.random.default_rng(4).normal(0, 0.05, 49).astype(np.float32)
    lab.loop.set({"offsets.flat.shape": flat, "offsets.probe.shape": 0.25})
    return optics, lab.array("z.fits"), flat


def loads(lab):
    np.save(lab.folder / "frames.npy", np.zeros((1, 72), np.float32))
    return lab.bench.tau0("process", "out/config.json", "frames.npy", "--out", "processed", cwd=lab.folder)


def test_a_zonal_controller_becomes_modal(lab):
    optics = build(lab, [grid_response(), 40 * tilt_response()])
    optics.responses[0][:, 10] = 0
    np.save(lab.folder / "offload.npy", np.zeros((2, 49)))
    lab.bench.config["mirrors"][1]["offload"] = {"from": "dm0", "matrix": "offload.npy", "gain": 0.01}
    lab.start()
    assert lab.calibrate_all("--basis", "kl").endswith("\nthe loop is safe to close\n")
    assert np.array_equal(array_in_force(lab.bench, "reconstructor.matrix"), lab.array("out/matrix.fits"))
    assert lab.is_at_rest()

    modes, matrix, interaction = (lab.array(f"out/{name}.fits") for name in ("modes", "matrix", "interaction"))
    assert modes.shape[1] >= 40
    assert not modes[[10, 49, 50]].any()
    assert error_of(matrix, np.linalg.pinv(interaction @ modes)) < 1e-4
    assert np.abs(np.diag(matrix @ optics.interaction() @ modes) - 1)[:30].max() < 0.05
    assert error_of(interaction[:, :49], optics.responses[0]) < 0.08
    assert error_of(interaction[:, 49:], optics.responses[1]) < 0.08
    assert lab.json("out/config.json")["blocks"][0] == {"name": "tip-tilt", "count": 2}
    loads(lab)


def test_one_that_records_stays_as_it_was_and_is_told_to_restart(lab):
    build(lab)
    lab.start("--record", lab.folder / "night")
    output = lab.calibrate_all("--basis", "kl")
    assert f"tau0 run out/config.json --control {lab.bench.address}\n" in output
    assert output.endswith("after that restart, the loop is safe to close\n")
    assert not lab.loop.get("sensors[0].reference").any()


def test_a_modal_controller_keeps_its_modes_and_settings_and_holds_its_ncpa(lab):
    optics, modes, flat = start_modal(lab)
    gains = np.linspace(1, 0.5, 12, dtype=np.float32)
    live = {"controller.modal_gain": gains, "controller.optical_gain": 0.25, "controller.modal_limit": 3}
    lab.loop.set(live | {"blocks.rest.gain": 0.75, "blocks.first.limit": 2})
    output = lab.calibrate_all()
    assert "which the controller has too" in output
    assert "warning: controller.optical_gain is for a star" in output

    saved = lab.json("out/config.json")
    assert saved["blocks"] == [{"name": "first", "count": 2, "limit": 2}, {"name": "rest", "gain": 0.75}]
    assert saved["controller"]["ncpa"] == list(NCPA)
    assert np.array_equal(lab.array("out/" + saved["controller"]["modal_gain"]), gains)
    assert np.array_equal(lab.array("out/" + saved["offsets"][0]["shape"]), flat)
    assert (lab.array("out/" + saved["offsets"][1]["shape"]) == 0.25).all()
    assert np.array_equal(lab.array("out/modes.fits"), modes)
    loads(lab)

    at_rest = optics.aberration + optics.interaction() @ (flat + 0.25)
    assert np.abs(lab.loop.get("sensors[0].reference") - at_rest).max() < 0.01
    lab.loop.set({"controller.optical_gain": 1})
    lab.loop.close_loop()
    lab.wait_for_frames(60)
    held = np.linalg.lstsq(modes, optics.commands[0][-1] - flat - 0.25, rcond=None)[0]
    assert np.abs(held - NCPA).max() < 0.03


@pytest.mark.slow
def test_single_steps_on_a_modal_controller(lab):
    optics, modes, flat = start_modal(lab)
    assert "its own modes" in lab.calibrate("interaction", "--modes", "z.fits", "--apply", status=2)
    lab.calibrate("delay")
    lab.calibrate("interaction", "--apply", "--out", "imat.fits")
    matrix = lab.loop.get("reconstructor.matrix")
    assert error_of(matrix, np.linalg.pinv(lab.array("imat.fits") @ modes)) < 1e-4
    lab.calibrate("reference", "--apply")
    at_rest = optics.aberration + optics.interaction() @ (flat + 0.25)
    assert np.abs(lab.loop.get("sensors[0].reference") - at_rest).max() < 0.01
    lab.calibrate("check")
    np.save(lab.folder / "negated.npy", -matrix)
    assert "the wrong sign" in lab.calibrate("check", "--matrix", "negated.npy", "--apply", status=1)
    lab.loop.set({"blocks.rest.gain": 3, "blocks.rest.closed": False})
    assert "multiplies it by 3" in lab.calibrate("check", status=1)
    assert np.array_equal(lab.loop.get("reconstructor.matrix"), matrix)
    assert lab.is_at_rest(flat + 0.25 + modes @ NCPA)


@pytest.mark.slow
def test_a_new_basis_keeps_the_blocks_only_with_as_many_modes(lab):
    _, modes, _ = start_modal(lab)
    lab.loop.set({"controller.modal_gain": 0.5, "blocks.rest.gain": 0.75})
    assert "zonal loop" in lab.calibrate_all("--kl", status=2)
    lab.bench.ctl("save", lab.folder / "twelve")
    assert "has rebuilt its loop" in lab.calibrate_all("--basis", "zernike", "--keep", 20)
    assert array_in_force(lab.bench, "reconstructor.matrix").shape == (20, 72)
    saved = lab.json("out/config.json")
    assert all(block.keys() == {"name", "count"} for block in saved["blocks"])
    assert lab.array("out/" + saved["controller"]["modal_gain"]).tolist() == 12 * [0.5] + 8 * [1]
    loads(lab)

    lab.bench.ctl("load", lab.folder / "twelve")
    np.save(lab.folder / "reversed.npy", 2 * modes[:, ::-1])
    assert "which the controller has too" in lab.calibrate_all("--basis", "reversed.npy")
    assert np.allclose(lab.loop.get("controller.ncpa"), NCPA[::-1] / 2, atol=1e-6)
    assert (lab.loop.get("controller.modal_gain") == 1).all()
    assert lab.json("out/config.json")["blocks"][1] == {"name": "rest", "gain": 0.75}


@pytest.mark.slow
def test_pseudo_open_loop_control_gets_a_zonal_interaction_matrix(lab):
    optics = build(lab)
    np.save(lab.folder / "former.npy", np.zeros((72, 49)))
    lab.bench.config["controller"]["pseudo_open_loop"] = {"interaction": "former.npy"}
    lab.start()
    lab.calibrate_all("--basis", "zernike", "--method", "push-pull")
    polc = lab.json("out/config.json")["controller"]["pseudo_open_loop"]
    assert error_of(lab.array("out/" + polc["interaction"]), optics.interaction()) < 0.08
    loads(lab)


@pytest.mark.slow
def test_a_pyramid_with_a_tip_tilt_stage_stays_linear_in_every_mode(lab):
    optics = lab.build(["pyramid"], [grid_response(), 0.2 * tilt_response()])
    np.save(lab.folder / "grid.npy", np.ones((7, 7)))
    lab.bench.config["mirrors"][0] |= {"grid": "grid.npy", "disabled": [24]}
    lab.start()
    lab.calibrate_all("--basis", "kl", "--keep", 30)
    modes = lab.array("out/modes.fits")
    assert np.array_equal(modes[:, :2], np.eye(51)[:, -2:])
    assert not modes[24].any()
    assert np.abs(lab.array("out/matrix.fits") @ optics.interaction() @ modes - np.eye(30)).diagonal().max() < 0.08


@pytest.mark.slow
def test_modes_of_any_scale_are_all_kept_in_a_zonal_matrix(lab):
    optics = build(lab)
    lab.bench.tau0("calibrate", "modes", "--grid", "grid.npy", "--keep", 20, "--out", "kl.fits", cwd=lab.folder)
    modes = lab.array("kl.fits")
    np.save(lab.folder / "scaled.npy", modes * np.logspace(-4, 1, 20))
    lab.start()
    assert "20 of 20 kept" in lab.calibrate_all("--modes", "scaled.npy")
    assert error_of(lab.array("out/matrix.fits") @ optics.interaction() @ modes, modes) < 0.05
