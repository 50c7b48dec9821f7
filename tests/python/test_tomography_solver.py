"""The tomographic solver against a dense float64 solution, alone and on several ranks."""

import ctypes.util
import json

import numpy as np
import pytest
from dense_tomography import DenseTomography
from harness import IS_SANITIZED, Process
from inversion import Inverter, disc
from ranks import mpirun, needs_mpi

ACROSS, WINDOW = 9, 8
RING = disc(ACROSS, ACROSS / 2) & ~disc(ACROSS, 0.5)
VALID = [RING, RING, RING, disc(6, 3), np.ones((2, 2), bool)]
GRIDS = {"ground.npy": disc(10, 5.3), "high.npy": disc(11, 5.5)}
LASER = {
    "altitude_m": 90000,
    "sees_tilt": False,
    "sees_focus": False,
    "spot_arcsec": 1,
    "wavelength_nm": 589,
    "pixel_arcsec": 0.6,
    "photons": 300,
    "read_noise": 1,
}
OPTICS = {
    "format": 1,
    "telescope": {"diameter_m": 4.5, "obstruction": 0.21},
    "atmosphere": {
        "r0_m": 0.15,
        "outer_scale_m": 25,
        "layers": [
            {"altitude_m": 0, "share": 0.5},
            {"altitude_m": 3000, "share": 0.2},
            {"altitude_m": 9000, "share": 0.3},
        ],
    },
    "sodium": {"thickness_m": 20000},
    # The first two have one cone and one grid. The third has another cone, and the fourth another grid.
    "sensors": [
        LASER | {"direction_arcsec": [15, 4], "launch_m": [5, 2]},
        LASER | {"direction_arcsec": [-11, 12], "launch_m": [-4, 4], "pixel_arcsec": 0.5},
        LASER | {"direction_arcsec": [-5, -15], "launch_m": [0, -3], "altitude_m": 70000, "sees_focus": True},
        LASER | {"direction_arcsec": [0, 0], "launch_m": [0, 0]},
        {"direction_arcsec": [10, -12], "wavelength_nm": 1650, "pixel_arcsec": 0.1, "photons": 200, "read_noise": 2},
    ],
    "mirrors": [
        {"kind": "tip-tilt", "unit_arcsec": 2},
        {"pitch_m": 0.5, "altitude_m": 0, "grid": "ground.npy", "coupling": 0.3, "unit_m": 1e-6},
        {"pitch_m": 0.55, "altitude_m": 8000, "grid": "high.npy", "coupling": 0.35, "unit_m": -2e-6},
    ],
    "science": {"directions_arcsec": [[0, 0], [12, 0], [-6, 10]]},
}
# One tomography of all sensors, with the natural star among them.
DESCRIBED = ("--config", "config.json", "--optics", "optics.json", "--low-orders", "none")

needs_scalapack = pytest.mark.skipif(
    not any(map(ctypes.util.find_library, ("scalapack-openmpi", "scalapack"))), reason="ScaLAPACK is not installed"
)


@pytest.fixture(scope="module")
def dense():
    return DenseTomography(OPTICS, VALID, GRIDS, WINDOW)


@pytest.fixture
def invert(tmp_path):
    sensors = []
    for index, mask in enumerate(VALID):
        np.save(tmp_path / f"valid{index}.npy", mask.astype(np.uint8))
        detector = {"type": "shack-hartmann", "width": WINDOW * len(mask), "height": WINDOW * len(mask)}
        grid = {"count": mask.shape, "valid": f"valid{index}.npy"}
        sensors.append({"name": f"wfs{index}", **detector, "window": WINDOW, "grid": grid})
    for name, mask in GRIDS.items():
        np.save(tmp_path / name, mask.astype(np.uint8))
    counts = [2, *(int(grid.sum()) for grid in GRIDS.values())]
    config = {
        "format": 1,
        "rate_hz": 1000,
        "sensors": sensors,
        "reconstructor": {"matrix": None},
        "controller": {"gain": 0.4},
        "mirrors": [{"name": f"dm{index}", "actuators": count, "limit": 10} for index, count in enumerate(counts)],
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "optics.json").write_text(json.dumps(OPTICS))
    return Inverter(tmp_path)


def change_config(invert, change):
    config = json.loads((invert.folder / "config.json").read_text())
    change(config)
    (invert.folder / "config.json").write_text(json.dumps(config))


def difference(found, wanted):
    return np.linalg.norm(found - wanted) / np.linalg.norm(wanted)


def test_it_agrees_with_a_dense_solution(invert, dense):
    matrix = invert(dense.interaction, *DESCRIBED)
    wanted, left_nm = dense.solve()
    print(f"{matrix.shape}: {difference(matrix, wanted):.2g} from the dense solution")
    assert difference(matrix, wanted) < 1e-4
    assert float(invert.said.split("lag: ")[1].split()[0]) == pytest.approx(left_nm, abs=0.6)
    assert not matrix[:2].any()
    unsensed = dense.unsensed()
    assert len(unsensed) == 11
    assert np.abs(matrix @ unsensed.T / (np.abs(matrix) @ np.abs(unsensed.T) + 1e-30)).max() < 1e-7
    for task in ("fitting the science field", "factoring the covariance", "solving"):
        assert task in invert.said


def test_so_it_does_with_masked_slopes_and_a_stated_noise(invert, dense):
    used = np.random.default_rng(1).random(len(dense.interaction)) > 0.1
    interaction = np.where(used[:, None], dense.interaction, np.nan)
    matrix = invert(interaction, *DESCRIBED, "--slope-mask", used * 1.0, "--slope-noise", 0.1)
    assert difference(matrix, dense.solve(used, 0.1)[0]) < 1e-4


def make_optional(config):
    for sensor in config["sensors"][1:3]:
        sensor["optional"] = True


def test_so_does_the_matrix_without_each_optional_sensor(invert, dense):
    change_config(invert, make_optional)
    assert difference(invert(dense.interaction, *DESCRIBED), dense.solve()[0]) < 1e-4
    sensor_of = np.repeat(np.arange(len(VALID)), [2 * mask.sum() for mask in VALID])
    for lost in (1, 2):
        assert difference(invert.read(f"r-without-wfs{lost}.fits"), dense.solve(sensor_of != lost)[0]) < 1e-4


def test_a_matched_filter_has_the_read_noise_of_its_spot_alone(invert, dense):
    change_config(invert, lambda config: config["sensors"][0].update(centroider="matched-filter"))
    matrix = invert(dense.interaction, *DESCRIBED)
    assert difference(matrix, dense.solve(matched=[0])[0]) < 1e-4
    assert difference(matrix, dense.solve()[0]) > 0.01


def test_the_spots_elongation_matters(invert, dense):
    (invert.folder / "optics.json").write_text(json.dumps(OPTICS | {"sodium": {"thickness_m": 0}}))
    assert difference(invert(dense.interaction, *DESCRIBED), dense.solve()[0]) > 0.1


def test_windows_on_whole_pixels_stand_for_regular_lenslets(invert, dense):
    corners = np.round(np.argwhere(RING)[:, ::-1] * (WINDOW + 0.4)).astype(np.int32)
    np.save(invert.folder / "corners.npy", corners)

    def use_corners(config):
        del config["sensors"][0]["grid"]
        config["sensors"][0] |= {"corners": "corners.npy", "width": 80, "height": 80}

    change_config(invert, use_corners)
    assert difference(invert(dense.interaction, *DESCRIBED), dense.solve()[0]) < 1e-4


def test_the_model_s_interaction_matrix_serves_where_none_was_measured(invert, dense):
    matrix = invert(*DESCRIBED, "--save-interaction", "d.fits")
    assert "the interaction matrix is the model's" in invert.said
    assert difference(invert.read("d.fits"), dense.interaction) < 1e-6
    assert difference(matrix, dense.solve()[0]) < 1e-4
    invert.refuses(*DESCRIBED, saying=["is not named", "--save-interaction"])
    invert.refuses("--config", "config.json", saying=["is not named", "only tomography"])
    invert.refuses(*DESCRIBED, "--save-interaction", "d.fits", "--negate", saying=["do not apply to the model's"])


@needs_mpi
@needs_scalapack
@pytest.mark.parametrize("count", [2, 3])
def test_several_ranks_give_the_result_of_one(invert, dense, count):
    change_config(invert, make_optional)
    alone = invert(dense.interaction, *DESCRIBED)
    summary = [line for line in invert.said.splitlines() if line.startswith("expected")]
    command = ("calibrate", "reconstructor", "input2.npy", *DESCRIBED, "--out", "ranks.fits")
    said = Process(*command, cwd=invert.folder, **mpirun("-n", count)).ends_with(0)
    print(f"{count} ranks: {difference(invert.read('ranks.fits'), alone):.2g} from one")
    assert difference(invert.read("ranks.fits"), alone) < 1e-6
    assert difference(invert.read("ranks-without-wfs2.fits"), invert.read("r-without-wfs2.fits")) < 1e-6
    assert [line for line in said.splitlines() if line.startswith("expected")] == summary


@needs_mpi
@needs_scalapack
def test_ranks_end_with_one_message_on_bad_input(invert):
    command = ("calibrate", "reconstructor", "missing.npy", *DESCRIBED, "--out", "ranks.fits")
    said = Process(*command, cwd=invert.folder, **mpirun("-n", 2)).ends_with(2)
    assert said.count("error: ") == 1
    assert "missing.npy" in said


@pytest.mark.skipif(IS_SANITIZED, reason="a sanitizer cannot start under a limit on its address space")
def test_elt_mcao_has_optics_and_is_refused_at_once_where_it_does_not_fit(tmp_path):
    invert = Inverter(tmp_path)
    invert.tau0("init", "elt-mcao", ".", "--optics")
    command = ("calibrate", "reconstructor", *DESCRIBED, "--out", "r.fits", "--save-interaction", "d.fits")
    said = Process(*command, cwd=tmp_path, wrapper=("prlimit", "--as=4000000000")).ends_with(2)
    assert "tomography of this system needs 24.4 GB of memory" in said
