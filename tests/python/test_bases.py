"""The bases of a modal loop, and its matrix and configuration from files alone."""

import json

import numpy as np
import pytest
from astropy.io import fits
from inversion import Inverter, assert_close, disc, fried, places
from matrix_trials import zernike

ZONAL, GRID = fried(8)
SLOPES, ACTUATORS = ZONAL.shape
TILTS = np.kron(np.eye(2), np.ones((SLOPES // 2, 1)))
NOLL = [(1, 1), (1, -1), (2, 0), (2, -2), (2, 2), (3, -1), (3, 1), (3, -3), (3, 3), (4, 0), (4, 2), (4, -2), (4, 4)]


@pytest.fixture
def invert(tmp_path):
    return Inverter(tmp_path)


def configure(invert, mirrors=(), own=(), **keys):
    """Write a configuration whose first mirror has GRID."""
    np.save(invert.folder / "grid.npy", GRID)
    first = {"name": "dm", "actuators": ACTUATORS, "limit": 100, "grid": "grid.npy", **dict(own)}
    config = {
        "format": 1,
        "rate_hz": 1000,
        "sensors": [{"name": "wfs", "type": "slopes", "count": SLOPES}],
        "reconstructor": {"matrix": None},
        "controller": {"gain": 0.4},
        "mirrors": [first, *mirrors],
    }
    (invert.folder / "config.json").write_text(json.dumps(config | keys))
    return "--config", "config.json"


def modal(invert, interaction, *arguments):
    """Return the matrix and the basis, once it is sure that each controlled mode comes back as itself."""
    matrix, modes = invert(interaction, *arguments), invert.read("r-modes.fits")
    seen = np.setdiff1d(np.arange(modes.shape[1]), invert.report["unseen"])
    assert_close(matrix[seen], np.linalg.pinv(interaction @ modes[:, seen]), 1e-4)
    return matrix, modes


def test_zernike_modes_are_in_nolls_order_with_an_rms_of_one(invert):
    grid = disc(31, 15.2)
    invert.tau0("calibrate", "modes", "--basis", "zernike", "--grid", grid.astype(np.uint8), "--out", "z.fits")
    assert "1 rms over the actuators in use" in invert.said
    assert fits.getheader(invert.folder / "z.fits")["CONTENT"].endswith("each 1 rms in mirror units")
    modes = invert.read("z.fits")
    assert modes.shape[1] > 150
    assert_close(modes.T @ modes / grid.sum(), np.eye(modes.shape[1]))
    assert np.abs(modes.mean(0)).max() < 1e-6
    x, y = places(grid)
    wanted = np.transpose([zernike((x + 1j * y) / np.sqrt(grid.sum() / np.pi), n, m) for n, m in NOLL])
    assert np.sqrt(((modes[:, : len(NOLL)] - wanted) ** 2).mean(0)).max() < 0.1  # The grid has a ragged rim.


@pytest.mark.parametrize("basis", ["kl", "zernike"])
def test_a_modal_configuration_runs_and_leaves_unused_actuators_alone(invert, basis):
    interaction = ZONAL * (np.arange(ACTUATORS) != 30)
    config = configure(invert, own={"disabled": [12], "slaved": [0]})
    (invert.folder / "new").mkdir()
    _, modes = modal(invert, interaction, "--basis", basis, *config, "--save-config", "new/config.json")
    assert not modes[[0, 12, 30]].any()
    assert_close(modes.T @ modes / (ACTUATORS - 3), np.eye(modes.shape[1]))
    x, y = places(GRID)
    used = modes.any(1)
    one, other = np.nonzero((np.hypot(x - x[:, None], y - y[:, None]) == 1) & used & used[:, None])
    roughness = np.linalg.norm(modes[one] - modes[other], axis=0)
    assert (np.diff([order.mean() for order in np.split(roughness[:27], [2, 5, 9, 14, 20])]) > 0).all()
    saved = json.loads((invert.folder / "new/config.json").read_text())
    assert [block["name"] for block in saved["blocks"]] == ["tip-tilt", "low", "mid", "high"]
    assert saved["blocks"][0]["count"] == 2
    assert sum(block["count"] for block in saved["blocks"]) == modes.shape[1]
    assert saved["reconstructor"] == {"matrix": "../r.fits", "modes": "../r-modes.fits"}
    invert.tau0("process", "new/config.json", np.zeros((1, SLOPES), np.float32), "--out", "processed")


def test_a_tip_tilt_stage_has_the_first_two_modes_unless_it_takes_an_offload(invert):
    stage = {"name": "stage", "actuators": 2, "limit": 1}
    interaction = np.hstack([ZONAL, 1000 * TILTS])
    _, modes = modal(invert, interaction, "--basis", "zernike", "--keep", 20, *configure(invert, [stage]))
    assert np.array_equal(modes[:, :2], np.eye(ACTUATORS + 2)[:, -2:])
    assert not modes[-2:, 2:].any()
    assert "blocks: tip-tilt 0 to 1," in invert.said

    np.save(invert.folder / "offload.npy", np.zeros((2, ACTUATORS)))
    stage["offload"] = {"from": "dm", "matrix": "offload.npy", "gain": 0.01}
    _, alone = modal(invert, interaction, "--basis", "zernike", "--keep", 20, *configure(invert, [stage]))
    assert not alone[-2:].any()
    assert np.array_equal(alone[:, 2:], modes[:, 2:])
    invert.refuses(interaction, "--basis", modes, "--config", "config.json", saying=["takes an offload"])


def test_two_mirrors_do_not_both_get_a_shape(invert):
    _, alone = modal(invert, ZONAL, "--basis", "kl", "--grid", GRID)
    matrix, modes = modal(invert, np.hstack([ZONAL, 50 * ZONAL]), "--basis", "kl", "--grid", GRID, "--grid", GRID)
    assert alone.shape[1] > ACTUATORS - 8
    assert np.array_equal(modes[:ACTUATORS], alone)
    assert len(matrix) == alone.shape[1]


def test_a_given_basis_keeps_its_order_and_unit_and_all_its_sound_modes(invert):
    invert.tau0("calibrate", "modes", "--basis", "zernike", "--grid", GRID, "--keep", 20, "--out", "z.fits")
    given = invert.read("z.fits") * np.logspace(-3, 2, 20)
    noisy = ZONAL @ given + 1e-3 * np.logspace(-3, 2, 20) * np.random.default_rng(1).normal(size=(SLOPES, 20))
    np.save(invert.folder / "given.npy", given)
    matrix = invert(noisy, "--measured-on", "given.npy", "--basis", "given.npy")
    assert np.abs(np.diag(matrix @ ZONAL @ given) - 1).max() < 0.01

    given[:, 7] = given[:, 3] - given[:, 5]
    matrix, modes = modal(invert, ZONAL, "--basis", given)
    assert_close(modes, given)
    assert invert.report["unseen"] == [7]
    assert not matrix[7].any()
    assert "warning: the sensors cannot tell 1 of 20 modes" in invert.said


def test_another_basis_keeps_the_shape_of_the_ncpa_and_the_values_of_modes_that_stay(invert):
    invert.tau0("calibrate", "modes", "--basis", "zernike", "--grid", GRID, "--keep", 9, "--out", "z.fits")
    ncpa, gains = np.linspace(0.1, 0.2, 9), np.linspace(1, 0.5, 9)
    config = configure(
        invert,
        reconstructor={"matrix": None, "modes": "z.fits"},
        controller={"gain": 0.4, "ncpa": list(ncpa), "modal_gain": list(gains)},
        blocks=[{"name": "all"}],
    )
    modal(invert, ZONAL, "--basis", "zernike", "--keep", 12, *config, "--save-config", "more.json")
    assert_close(invert.read("r-modal_gain.fits"), np.append(gains, [1, 1, 1]))
    invert.tau0("process", "more.json", np.zeros((1, SLOPES), np.float32), "--out", "processed")
    _, modes = modal(invert, ZONAL, "--basis", "kl", "--keep", 60, *config, "--save-config", "kl.json")
    assert_close(modes @ invert.read("r-ncpa.fits"), invert.read("z.fits") @ ncpa, 0.02)
    assert "have the default in controller.modal_gain" in invert.said
    assert "modal_gain" not in json.loads((invert.folder / "kl.json").read_text())["controller"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--basis", "kl"], "where the actuators are"),
        (["--basis", "zernicke"], "needs kl, zernike or a file"),
        (["--basis", "zernike", "--grid", GRID, "--keep", ACTUATORS - 1], "modes are too many"),
        (["--basis", np.ones((ACTUATORS + 1, 3))], f"but the basis has {ACTUATORS + 1}"),
        (["--basis", "kl", "--grid", GRID, "--tikhonov", 0.1], "--tikhonov is for the matrix of a zonal loop"),
        (["--basis", "kl", "--grid", GRID, "--kl"], "--basis alone"),
    ],
)
def test_a_bad_request_is_refused(invert, arguments, words):
    invert.refuses(ZONAL, *arguments, saying=[words])
