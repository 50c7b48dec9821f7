"""Each step of `tau0 calibrate` draws what it found, also when it refuses that."""

import re

import numpy as np
import pytest
from inversion import Inverter, fried
from numpy.testing import assert_allclose
from numpy_optics import CELLS, WINDOW
from pictures import Picture

ZONAL, GRID = fried(8)
SHADE = 1 / 22  # Half the step between two colours, as a share of the largest value.


def assert_shows(panel, wanted, side=1):
    assert_allclose(panel.cells(side), wanted, atol=SHADE * np.nanmax(np.abs(wanted)))


def on_grid(lab):
    np.save(lab.folder / "grid.npy", np.ones((7, 7)))
    lab.bench.config["mirrors"][0]["grid"] = "grid.npy"


def test_all_draws_every_step(lab):
    optics = lab.build()
    optics.responses[0][:, [10, 30]] = 0
    optics.steps[0] = [0, 0, 0.7, 0.3]
    optics.aberration += np.concatenate(np.indices((CELLS, CELLS))[::-1].reshape(2, -1) - 2.5) / 15
    on_grid(lab)
    lab.start()
    output = lab.calibrate_all()
    assert "out/calibration.svg" in output
    picture = Picture(lab.folder / "out/calibration.svg")
    assert not picture.refusal

    light = optics.peak * optics.cameras[0].light(optics.aberration)
    assert_allclose(picture["Light on wfs0"].cells(), light, atol=0.08 * light.max())
    assert_allclose(picture["Flux of wfs0"].cells(WINDOW), light.sum() / CELLS**2, rtol=0.1)
    arrows, reference = picture["Reference slopes"].arrows(), lab.array("out/reference.fits").reshape(2, -1).T
    assert_allclose(arrows / np.abs(arrows).max(), reference / np.abs(reference).max(), atol=0.01)

    step = picture["Step response of dm0"]
    assert_allclose(step.points("dots s0")[1][:5], [0, 0, 0.7, 1, 1], atol=0.06)
    assert step.rule("delay") == pytest.approx(2.3, abs=0.1)
    used = lab.json("out/calibration.json")["mirrors"][0]["amplitude"]
    assert picture["Linearity of dm0"].rule("used", "x") == pytest.approx(used, rel=0.01)

    matrix = lab.array("out/interaction.fits")
    assert_shows(picture["Interaction matrix"], matrix)
    assert_shows(picture["Response"], np.linalg.norm(matrix, axis=0).reshape(7, 7))
    assert picture["Response"].crossed_cells() == [[3, 1], [2, 4]]
    report = lab.json("out/matrix.fits.json")
    kept = picture["Singular values"].points("dots s0", "y")[1]
    assert_allclose(kept, report["singular_values"][: report["kept"]], rtol=0.02)

    assert np.polyfit(*picture["Check"].points("dots s0"), 1)[0] == pytest.approx(1, abs=0.1)
    assert_allclose(picture["Share that comes back"].cells().ravel(), matrix.any(0), atol=0.2)


def test_an_amplitude_beyond_the_linear_range_shows(lab):
    lab.build(["pyramid"])
    lab.start()
    lab.set_true_dark()
    assert "beyond the linear range" in lab.calibrate("interaction", "--amplitude", 2, "--frames", 1, "--out", "d.fits")
    amplitudes, gains = Picture(lab.folder / "d.fits.svg")["Linearity"].points("dots s0", "x")
    assert_allclose(amplitudes[:2], [2, 1], rtol=0.01)
    assert gains[0] < 0.9 * gains[1]


def test_a_refused_check_shows_the_wrong_sign_or_the_miswired_actuator(lab):
    optics = lab.build(["slopes"])
    on_grid(lab)
    lab.start()
    matrix = np.linalg.pinv(optics.interaction(), 0.05)
    np.save(lab.folder / "good.npy", matrix)
    np.save(lab.folder / "negated.npy", -matrix)
    assert "drew          check.json.svg" in lab.calibrate("check", "--matrix", "good.npy", "--out", "check.json")
    good = (lab.folder / "check.json.svg").read_bytes()

    assert "check-refused.svg shows" in lab.calibrate(
        "check", "--matrix", "negated.npy", "--out", "check.json", status=1
    )
    picture = Picture(lab.folder / "check-refused.svg")
    assert "the wrong sign" in picture.refusal
    assert np.polyfit(*picture["Check"].points("dots s0"), 1)[0] == pytest.approx(-1, abs=0.1)

    optics.responses[0][:, 23] *= -1
    lab.calibrate("check", "--matrix", "good.npy", "--out", "check.json", status=1)
    sizes = Picture(lab.folder / "check-refused.svg")["Share that comes back"]
    assert sizes.crossed_cells() == [[2, 3]]
    assert sizes.cells()[3, 2] < -0.5
    assert "the wrong sign" in Picture(lab.folder / "earlier-0001/check-refused.svg").refusal
    assert (lab.folder / "check.json.svg").read_bytes() == good


def test_dark_windows_show_whether_or_not_they_are_refused(lab):
    optics = lab.build()
    camera, lit = optics.cameras[0], np.ones((CELLS * WINDOW,) * 2)
    light = camera.light
    camera.light = lambda slopes: lit * light(slopes)
    lab.bench.config["sensors"][0]["min_flux"] = 200
    lab.start()
    lab.set_true_dark()
    lit[WINDOW : 2 * WINDOW, :WINDOW] = 0
    lab.calibrate("frame", "--out", "frames.fits")
    assert_shows(Picture(lab.folder / "frames.fits.svg")["Mean frame"], lab.array("frames.fits").mean(0))
    lab.calibrate("reference", "--out", "reference.fits", "--frames", 4)
    assert Picture(lab.folder / "reference.fits.svg")["Flux"].crossed_cells(WINDOW) == [[0, 1]]
    lit[:, : 4 * WINDOW] = 0
    lab.calibrate("reference", "--out", "reference.fits", status=1)
    picture = Picture(lab.folder / "reference-refused.svg")
    assert "too little light" in picture.refusal
    assert picture["Flux"].crossed_cells(WINDOW) == [[x, y] for y in range(CELLS) for x in range(4)]


def test_a_mirror_that_stops_after_its_delay_shows_as_noise(lab):
    optics = lab.build(["slopes"])
    lab.start()
    process = lab.spawn("interaction", "--out", "imat.fits", "--frames", 1)
    lab.once_it_says(process, "amplitude for", lambda: optics.responses[0].fill(0))
    assert "does not move" in process.ends_with(1)
    assert not (lab.folder / "imat.fits").exists()
    panel = Picture(lab.folder / "imat-refused.svg")["Response of dm0"]
    assert_allclose(panel.points("dots s0")[1], panel.rule("noise"), rtol=0.4)


def test_the_reconstructor_shows_dead_actuators_the_noise_and_the_cut(tmp_path):
    invert = Inverter(tmp_path)
    matrix = ZONAL * (np.arange(69) != 20) + np.random.default_rng(4).normal(0, 0.02, ZONAL.shape)
    invert(matrix, "--grid", GRID, "--no-denoise")
    assert invert.said.endswith("drew r.fits.svg\n")
    picture, report = Picture(tmp_path / "r.fits.svg"), invert.report
    assert picture["Response"].crossed_cells() == [np.argwhere(GRID)[20][::-1].tolist()]
    assert np.array_equal(np.isfinite(picture["Response"].cells()), GRID)
    values = picture["Singular values"]
    assert report["kept"] < 68
    assert values.rule("cut") == pytest.approx(report["kept"] - 0.5, abs=0.1)
    assert values.rule("noise", "y") == pytest.approx(report["noise"] * (104**0.5 + 68**0.5), rel=0.02)
    assert_allclose(values.points("marks s7", "y")[1], report["singular_values"][report["kept"] :], rtol=0.02)

    invert(matrix)
    assert_allclose(Picture(tmp_path / "r.fits.svg")["Response"].points("marks s7")[0], [20], atol=0.1)
    invert(ZONAL, "--basis", "kl", "--grid", GRID, "--condition", 5)
    left_out = Picture(tmp_path / "r.fits.svg")["Modes"].points("marks s7", "y")[0]
    assert len(left_out) == 68 - invert.report["modes"] > 0


def test_a_refused_matrix_is_drawn_and_no_foreign_file_is_replaced(tmp_path):
    invert, noise = Inverter(tmp_path), np.random.default_rng(5).normal(size=(100, 30))
    invert.refuses(noise, saying=["r-refused.svg shows what was found"])
    picture = Picture(tmp_path / "r-refused.svg")
    assert "pure noise" in picture.refusal
    assert_shows(picture["Interaction matrix"], noise)
    for name, matrix in (("r-refused.svg", noise), ("r.fits.svg", ZONAL)):
        (tmp_path / name).write_text("mine")
        invert.refuses(matrix, saying=[f"{name} exists already, and is not a picture of tau0's"])
        assert (tmp_path / name).read_text() == "mine"


def test_modes_are_drawn_on_the_grid(tmp_path):
    invert = Inverter(tmp_path)
    invert.tau0("calibrate", "modes", "--basis", "zernike", "--grid", GRID, "--out", "z.fits")
    wanted = np.full(GRID.shape, np.nan)
    wanted[GRID > 0] = invert.read("z.fits")[:, 4]
    assert_shows(Picture(tmp_path / "z.fits.svg")["Mode 4"], wanted)


def test_a_name_stays_text(tmp_path):
    name = "<script>&'\"\x01.npy"
    np.save(tmp_path / name, 0 * ZONAL)
    Inverter(tmp_path).refuses(name, saying=["all zero"])
    picture = Picture(tmp_path / "r-refused.svg")
    assert name[:-5] in picture.refusal
    assert "script" not in picture.tags


def test_a_large_matrix_makes_a_small_picture_that_keeps_its_outlier(tmp_path):
    matrix = np.random.default_rng(6).normal(size=(5000, 600)).astype("f4")
    matrix[4321, 123] = -9
    Inverter(tmp_path).refuses(matrix, "--noise", 1, saying=["only noise"])
    text = (tmp_path / "r-refused.svg").read_text()
    assert len(text) < 300_000
    assert re.search(r"data-value='-9' [^>]* d='M120 4320h5'", text)
