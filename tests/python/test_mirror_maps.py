"""Mirror shapes, modes and index maps as labs save them give the results of the plain forms, or name the ambiguity."""

import numpy as np
import pytest
import tau0
from astropy.io import fits
from calibrating import error_of
from inversion import Inverter, fried
from lab_files import matlab
from numpy.testing import assert_array_equal
from test_importing import (
    ACTUATORS,
    BOTH_HALVES,
    GRID,
    GRID_BY_COLUMNS,
    SHUFFLE,
    SLOPES,
    WINDOWS,
    Rig,
    grid_first,
    on_map,
    side_by_side,
)
from udp_camera import Camera

FILLS = [0.0, np.nan, 0.5]
# Eight actuators that neither a transposition nor a flip leaves in place.
LOPSIDED = np.array([[0, 1, 1, 1], [0, 1, 1, 1], [0, 0, 1, 1], [0, 0, 0, 0]], bool)


@pytest.fixture
def rig(bench):
    return Rig(bench)


def last(cube):
    return np.moveaxis(cube, 0, -1)


def commands(rig):
    return np.array(rig.process()[1])


@pytest.mark.parametrize("fill", FILLS)
@pytest.mark.parametrize("turned", [np.asarray, last], ids=["first", "last"])
def test_every_shape_may_have_nan_or_a_bias_in_its_unused_cells(rig, fill, turned):
    shapes = {key: rig.values(ACTUATORS) for key in ("offset", "user_offset", "safe_shape")}
    shapes |= {"disabled": np.arange(ACTUATORS) == 2, "slaved": np.arange(ACTUATORS) == 5}
    ends, sequence = rig.values(2, ACTUATORS) / 4 + [[-0.7], [0.7]], 3 * rig.values(6, ACTUATORS)
    del rig.mirror["limit"]
    rig.declare(rig.mirror, grid=GRID, range=ends, **shapes)
    rig.declare(rig.config.setdefault("disturbance", {}), sequence=sequence)
    plain = commands(rig)
    maps = {key: on_map(shape, GRID, fill) for key, shape in shapes.items()}
    rig.declare(rig.mirror, range=turned(on_map(ends, GRID, fill)), **maps)
    rig.declare(rig.config["disturbance"], sequence=turned(on_map(sequence, GRID, fill)))
    assert_array_equal(commands(rig), plain)


@pytest.mark.parametrize("fill", FILLS)
@pytest.mark.parametrize("change", [np.transpose, np.fliplr, np.flipud, lambda flat: np.roll(flat, 1, 0)])
def test_a_map_that_is_turned_or_shifted_is_refused(rig, fill, change):
    rig.declare(rig.mirror, grid=LOPSIDED, offset=change(on_map(rig.values(ACTUATORS), LOPSIDED, fill)))
    assert "for another mirror, or turned or shifted" in rig.process(status=2)


def test_a_map_of_another_mirror_is_refused(rig):
    smaller = on_map(rig.values(ACTUATORS), GRID, np.nan)
    smaller[1, 0] = np.nan
    all_but_one = np.arange(9).reshape(3, 3) > 0
    for grid, flat, words in [
        (GRID, rig.values(3, 4), "at [0, 3] where the mirror's grid has no actuator"),
        (GRID, smaller, "has NaN at [1, 0]"),
        (all_but_one, rig.values(3, 3), "at [0, 0] where the mirror's grid has no actuator"),
    ]:
        rig.declare(rig.mirror, grid=grid, offset=flat)
        assert words in rig.process(status=2)


@pytest.mark.parametrize("fill", FILLS)
def test_a_map_without_a_grid_names_what_is_missing(rig, fill):
    rig.declare(rig.mirror, offset=on_map(rig.values(ACTUATORS), GRID, fill))
    assert 'does not say which cell is which actuator; give the mirror a "grid"' in rig.process(status=2)


def test_a_matrix_and_a_reference_may_have_nan_in_their_unused_cells(rig):
    rig.declare(rig.sensor, reference=rig.reference)
    plain = commands(rig)
    blanked = np.where(BOTH_HALVES, 1, np.nan)
    rig.declare(rig.mirror, grid=GRID)
    rig.declare(rig.sensor, reference=side_by_side(rig.reference) * blanked)
    rig.declare(rig.sensor, reference_side_by_side=True, reference_valid_slopes=blanked)
    rig.declare(rig.reconstructor, matrix=on_map(rig.matrix.T, GRID, np.nan), transpose=True)
    assert_array_equal(commands(rig), plain)
    matrix = side_by_side(grid_first(rig.matrix)) * blanked * np.where(GRID, 1, np.nan)[..., None, None]
    rig.declare(rig.reconstructor, matrix=matrix, transpose=False, side_by_side=True, valid_slopes=blanked)
    assert_array_equal(commands(rig), plain)


NUMBERINGS = {
    "from 1": lambda numbers: numbers + 1,
    "from 1, as floats": lambda numbers: numbers + 1.0,
    "from 1, with NaN": lambda numbers: np.where(numbers < 0, np.nan, numbers + 1),
    "from 1, with −1": lambda numbers: np.where(numbers < 0, -1, numbers + 1),
    "from 0, with NaN": lambda numbers: np.where(numbers < 0, np.nan, numbers),
}


@pytest.mark.parametrize("name", NUMBERINGS)
def test_an_index_map_may_count_from_1(rig, name):
    windows = np.where(WINDOWS, np.cumsum(WINDOWS.T).reshape(3, 3).T - 1, -1)
    rig.declare(rig.mirror, offset=on_map(rig.values(ACTUATORS), GRID))
    results = []
    for numbered in (np.asarray, NUMBERINGS[name]):
        rig.mirror["grid"] = rig.store(numbered(GRID_BY_COLUMNS), "F")
        rig.declare(rig.sensor["grid"], valid=numbered(windows))
        rig.declare(rig.reconstructor, valid_slopes=numbered(SHUFFLE))
        results.append(commands(rig))
    assert_array_equal(*results)


@pytest.mark.parametrize(("wrong", "words"), [(3, "a second 3"), (10, "it has 10"), (1.5, "1.5"), (np.inf, "inf")])
def test_an_index_map_with_a_wrong_number_is_refused(rig, wrong, words):
    rig.declare(rig.mirror, grid=np.where(GRID_BY_COLUMNS == 7, wrong, GRID_BY_COLUMNS + 1))
    refusal = rig.process(status=2)
    assert "neither a mask nor an index map" in refusal
    assert words in refusal


@pytest.mark.parametrize("shape", [(-1,), (1, -1), (-1, 1)])
def test_a_dark_and_a_flat_may_be_flattened(rig, shape):
    dark, flat = 300 * rig.values(12, 12), 1 + rig.values(12, 12)
    rig.declare(rig.sensor, dark=dark, flat=flat)
    plain = commands(rig)
    rig.declare(rig.sensor, dark=dark.reshape(shape), flat=flat.reshape(shape))
    assert_array_equal(commands(rig), plain)
    rig.declare(rig.sensor, dark=dark.reshape(6, 24))
    assert "needs 12 × 12" in rig.process(status=2)


AMBIGUOUS = "could have been flattened by rows or, as MATLAB does, by columns"
# Its transposition has the same cells.
SYMMETRIC = np.arange(9).reshape(3, 3) != 4


def in_matlab(rig, values, version="5"):
    path = rig.bench.folder / f"array-{rig.random.integers(1 << 60)}.mat"
    matlab(path, version, values=values)
    return str(path)


def flattened(values, grid, by_columns):
    maps = on_map(values, grid)
    return (maps.swapaxes(-1, -2) if by_columns else maps).reshape(*values.shape[:-1], -1)


@pytest.mark.parametrize("key", ["offset", "disabled", "range", "sequence", "modes", "matrix", "transposed"])
def test_flattened_maps_from_matlab_are_refused_unless_their_unused_cells_tell(rig, key):
    section, values = {
        "offset": (rig.mirror, rig.values(ACTUATORS)),
        "disabled": (rig.mirror, 1.0 * (np.arange(ACTUATORS) < 3)),
        "range": (rig.mirror, rig.values(2, ACTUATORS) / 4 + [[-0.2], [0.2]]),
        "sequence": (rig.config.setdefault("disturbance", {}), rig.values(6, ACTUATORS)),
        "modes": (rig.reconstructor, rig.values(ACTUATORS, ACTUATORS)),
    }.get(key, (rig.reconstructor, rig.matrix.T))
    if key == "range":
        del rig.mirror["limit"]
    if key != "sequence":
        del rig.config["disturbance"]
    stored = np.transpose if key in ("modes", "matrix") else np.asarray
    rig.reconstructor["transpose"] = key == "transposed"
    key = key.replace("transposed", "matrix")
    rig.declare(rig.mirror, grid=LOPSIDED)
    section[key] = in_matlab(rig, stored(values))
    plain = commands(rig)
    for by_columns in (False, True):
        section[key] = in_matlab(rig, stored(flattened(values, LOPSIDED, by_columns)))
        assert_array_equal(commands(rig), plain)
    rig.declare(rig.mirror, grid=SYMMETRIC)
    section[key] = in_matlab(rig, stored(flattened(values, SYMMETRIC, True)))
    assert AMBIGUOUS in rig.process(status=2)
    section[key] = rig.store(stored(flattened(values, SYMMETRIC, False)))
    assert_array_equal(commands(rig), plain)


@pytest.mark.parametrize("version", ["4", "7", "7.3"])
def test_a_flattened_map_is_ambiguous_in_any_matlab_version_unless_it_is_symmetric(rig, version):
    rig.declare(rig.mirror, grid=SYMMETRIC, offset=in_matlab(rig, flattened(rig.values(8), SYMMETRIC, True), version))
    assert AMBIGUOUS in rig.process(status=2)
    rig.declare(rig.mirror, offset=in_matlab(rig, 0.5 * SYMMETRIC.ravel(), version))
    rig.process()


def test_flattened_maps_of_slopes_from_matlab_are_refused(rig, tmp_path):
    maps = side_by_side(rig.matrix)
    rows, mask = in_matlab(rig, maps.reshape(ACTUATORS, -1)), in_matlab(rig, 1.0 * BOTH_HALVES.ravel())
    for matrix, valid in [(rows, BOTH_HALVES), (maps, mask)]:
        rig.declare(rig.reconstructor, matrix=matrix, valid_slopes=valid, side_by_side=True)
        assert AMBIGUOUS in rig.process(status=2)
    Inverter(tmp_path).refuses(rows, "--transpose", "--valid-slopes", BOTH_HALVES, saying=[AMBIGUOUS])


@pytest.mark.parametrize("count", [3, 4, 5], ids=["3", "as-many-as-the-side", "5"])
@pytest.mark.parametrize("fill", FILLS)
def test_a_loops_modes_may_be_a_cube(rig, count, fill):
    modes = rig.values(count, ACTUATORS)
    rig.declare(rig.reconstructor, matrix=rig.values(count, SLOPES), modes=modes.T)
    rig.declare(rig.mirror, grid=LOPSIDED)
    plain, cube = commands(rig), on_map(modes, LOPSIDED, fill)
    for stored in (cube, last(cube)):
        rig.declare(rig.reconstructor, modes=stored)
        assert_array_equal(commands(rig), plain)
    rig.declare(rig.reconstructor, modes=cube.swapaxes(1, 2))
    assert "for another mirror, or turned" in rig.process(status=2)
    del rig.mirror["grid"]
    assert "which cell is which actuator" in rig.process(status=2)


def test_a_cube_that_could_be_read_either_way_is_refused(rig):
    rig.mirror["actuators"] = 9
    rig.declare(rig.mirror, grid=np.ones((3, 3)))
    rig.declare(rig.reconstructor, matrix=rig.values(3, SLOPES), modes=rig.values(3, 3, 3))
    assert "whether its modes are on the first axis or on the last" in rig.process(status=2)


def test_uploads_take_the_same_forms_and_the_result_can_be_saved(rig):
    rig.declare(rig.mirror, grid=np.where(GRID, GRID_BY_COLUMNS + 1, np.nan))
    rig.declare(rig.reconstructor, matrix=rig.values(5, SLOPES), modes=rig.values(ACTUATORS, 5))
    flat, modes, dark = rig.values(ACTUATORS), rig.values(5, ACTUATORS), rig.values(12, 12)
    maps = {
        "mirrors[0].offset": np.where(GRID, flat[GRID_BY_COLUMNS], 0.5),
        "reconstructor.modes": np.where(GRID, modes[:, GRID_BY_COLUMNS], np.nan),
        "sensors[0].dark": dark.ravel(),
    }
    with Camera(rig.bench):
        rig.bench.run()
        rig.set(maps)
        rig.bench.ctl("save", rig.bench.folder / "saved")
        rig.bench.ctl("load", rig.bench.folder / "saved/config.json")
        for key, plain in zip(maps, (flat, modes.T, dark), strict=True):
            assert_array_equal(tau0.connect(rig.bench.address).get(key), plain)


@pytest.mark.parametrize("option", ["--modes", "--measured-on", "--basis"])
def test_calibrate_reconstructor_takes_a_cube(tmp_path, option):
    invert, (zonal, grid) = Inverter(tmp_path), fried(6)
    modes = np.linalg.svd(zonal)[2][:12]
    matrix = zonal @ modes.T if option == "--measured-on" else zonal
    plain, cube = invert(matrix, option, modes.T), on_map(modes, grid > 0, np.nan)
    for stored in (cube, last(cube), cube.reshape(12, -1).T):
        assert_array_equal(invert(matrix, option, stored, "--grid", grid), plain)
    invert.refuses(matrix, option, cube, saying=["which cell is which actuator", "--grid"])
    invert.refuses(matrix, option, cube[:, 1:], "--grid", grid, saying=["is 12 × 6 × 7", "grid of 7 × 7"])


def test_calibrate_interaction_takes_a_cube_on_the_controllers_grid(lab):
    optics = lab.build(["slopes"])
    numbers = np.pad(np.arange(1, 50).reshape(7, 7).T, ((0, 1), (0, 2)))
    modes = np.linalg.svd(optics.interaction())[2][:4]
    fits.writeto(lab.folder / "grid.fits", numbers)
    fits.writeto(lab.folder / "cube.fits", np.where(numbers, modes[:, numbers - 1], np.nan))
    lab.bench.config["mirrors"][0]["grid"] = "grid.fits"
    lab.start()
    lab.calibrate("interaction", "--modes", "cube.fits", "--out", "modal.fits")
    assert error_of(lab.array("modal.fits"), optics.interaction() @ modes.T) < 0.03
