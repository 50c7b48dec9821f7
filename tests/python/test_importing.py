"""Other controllers' arrays, read through declared conventions: from a configuration, live, and in a recording."""

import uuid
from pathlib import Path

import numpy as np
import pytest
import tau0
from astropy.io import fits
from numpy.testing import assert_allclose, assert_array_equal
from udp_camera import Camera

PUBLIC = Path(__file__).resolve().parents[2].parent / "shared" / "public"
needs_public_data = pytest.mark.skipif(not PUBLIC.is_dir(), reason=f"{PUBLIC} is not there")

SIDE, ACTUATORS, SLOPES, GAIN, LEAK = 4, 8, 14, 0.4, 0.02
WINDOWS = np.array([[0, 1, 1], [1, 1, 1], [1, 1, 0]], bool)
BOTH_HALVES = np.hstack([WINDOWS, WINDOWS])
GRID = np.array([[0, 1, 1, 0], [1, 1, 1, 1], [0, 1, 1, 0]], bool)
GRID_BY_COLUMNS = np.array([[-1, 1, 4, -1], [0, 2, 5, 7], [-1, 3, 6, -1]])
SHUFFLE = np.random.default_rng(1).permutation(SLOPES)
MATRIX, REFERENCE = "reconstructor.matrix", "sensors[0].reference"


def in_pairs(slopes):
    return np.stack(np.split(slopes, 2, axis=-1), axis=-1)


def interleaved(slopes):
    return in_pairs(slopes).reshape(slopes.shape)


def on_map(values, mask, fill=0.0):
    """Spread the last axis over the mask's cells."""
    maps = np.full(values.shape[:-1] + mask.shape, fill)
    maps[..., mask] = values
    return maps


def side_by_side(slopes):
    """Cells that are not valid have a value too, as on a real sensor."""
    return np.concatenate([on_map(half, WINDOWS, fill=9.0) for half in np.split(slopes, 2, axis=-1)], axis=-1)


def grid_first(matrix):
    return np.moveaxis(on_map(matrix.T, GRID), 0, -1)


def integrate(slopes, matrix):
    commands = [np.zeros(len(matrix))]
    for row in slopes:
        commands.append((1 - LEAK) * commands[-1] - GAIN * matrix @ row)
    return np.array(commands[1:])


class Rig:
    """Seven windows and eight actuators. `matrix`, `reference` and `slopes` are the truth, in tau0's conventions."""

    def __init__(self, bench):
        self.bench = bench
        self.random = np.random.default_rng(2)
        self.matrix, self.reference = self.values(ACTUATORS, SLOPES), self.values(SLOPES)
        self.frames = self.random.integers(1, 4000, (6, 3 * SIDE, 3 * SIDE), dtype="u2")
        windows = self.frames.reshape(-1, 3, SIDE, 3, SIDE).swapaxes(2, 3)[:, WINDOWS] * 1.0
        along = np.arange(SIDE) - (SIDE - 1) / 2
        self.slopes = np.hstack([windows.sum(axis) @ along / windows.sum((-1, -2)) for axis in (-2, -1)])
        self._files = 0

        self.sensor = {"name": "wfs", "type": "shack-hartmann", "width": 3 * SIDE, "height": 3 * SIDE, "window": SIDE}
        self.sensor["grid"] = {"count": [3, 3], "valid": self.store(WINDOWS)}
        self.mirror = {"name": "dm", "actuators": ACTUATORS, "limit": 1e4, "sink": bench.config["mirrors"][0]["sink"]}
        self.reconstructor = {"matrix": self.store(self.matrix)}
        self.config = bench.config = {
            "format": 1,
            "rate_hz": 1000,
            "lock_step": True,
            "sensors": [self.sensor],
            "reconstructor": self.reconstructor,
            "controller": {"gain": GAIN, "leak": LEAK},
            "mirrors": [self.mirror],
        }

    def values(self, *shape):
        return self.random.uniform(-0.3, 0.3, shape).astype("f4")

    def store(self, value, order="C"):
        """An array becomes the path of a file."""
        if not isinstance(value, np.ndarray):
            return value
        self._files += 1
        path = self.bench.folder / f"array-{self._files}.npy"
        np.save(path, value.astype("u1" if value.dtype == bool else value.dtype, order=order))
        return str(path)

    def declare(self, section, **keys):
        section.update({key: self.store(value) for key, value in keys.items()})

    def process(self, *frames, status=0):
        out = self.bench.folder / "out"
        files = [self.store(stack) for stack in frames or [self.frames]]
        text = self.bench.tau0("process", self.bench.save(), *files, "--engine", "cpu", "--out", out, status=status)
        return text if status else (fits.getdata(out / "slopes.fits"), fits.getdata(out / "commands.fits"))

    def set(self, settings, status=0):
        words = [f"{key}={self.store(value)}" for key, value in settings.items()]
        return self.bench.ctl("set", *words, status=status)


@pytest.fixture
def rig(bench):
    return Rig(bench)


# For each: the reconstructor's keys, the mirror's grid, and how the other controller stores the matrix.
MATRICES = {
    "transposed": ({"transpose": True}, None, lambda r: r.T),
    "negated": ({"negate": True}, None, lambda r: -r),
    "interleaved": ({"interleaved": True}, None, interleaved),
    "darc": ({"negate": True, "interleaved": True}, None, lambda r: -interleaved(r)),
    "darc-transposed": ({"negate": True, "interleaved": True, "transpose": True}, None, lambda r: -interleaved(r).T),
    "cube": ({}, None, lambda r: r.reshape(ACTUATORS, 2, -1)),
    "cube-of-pairs": ({"interleaved": True}, None, in_pairs),
    "masked-cube": ({"valid_slopes": np.stack([WINDOWS] * 2)}, None, lambda r: on_map(r, np.stack([WINDOWS] * 2), 9.0)),
    "masked-pairs": (
        {"valid_slopes": WINDOWS.repeat(2), "interleaved": True},
        None,
        lambda r: on_map(interleaved(r), WINDOWS.repeat(2), 9.0),
    ),
    "index-map": ({"valid_slopes": SHUFFLE}, None, lambda r: r[:, SHUFFLE]),
    "side-by-side": ({"side_by_side": True, "valid_slopes": BOTH_HALVES}, None, side_by_side),
    "side-by-side-flattened": (
        {"side_by_side": True, "valid_slopes": BOTH_HALVES, "transpose": True},
        None,
        lambda r: side_by_side(r).reshape(ACTUATORS, -1).T,
    ),
    "list-despite-grid": ({}, GRID, lambda r: r),
    "grid": ({}, GRID, grid_first),
    "grid-flattened": ({}, GRID, lambda r: grid_first(r).reshape(-1, SLOPES)),
    "grid-last": ({"transpose": True}, GRID, lambda r: on_map(r.T, GRID)),
    "grid-by-columns": ({}, GRID_BY_COLUMNS, lambda r: r[GRID_BY_COLUMNS] * GRID[..., None]),
    "maps-of-maps": (
        {"side_by_side": True, "valid_slopes": BOTH_HALVES, "negate": True},
        GRID,
        lambda r: -side_by_side(grid_first(r)) * GRID[..., None, None],
    ),
}

REFERENCES = {
    "interleaved": ({"interleaved": True}, interleaved),
    "pairs": ({"interleaved": True}, in_pairs),
    "two-rows": ({}, lambda s: s.reshape(2, -1)),
    "index-map": ({"valid_slopes": SHUFFLE}, lambda s: s[SHUFFLE]),
    "side-by-side": ({"side_by_side": True, "valid_slopes": BOTH_HALVES}, side_by_side),
}


def live_keys(prefix, keys):
    return {prefix + key: str(value).lower() if isinstance(value, bool) else value for key, value in keys.items()}


@pytest.mark.parametrize("name", MATRICES)
def test_a_declared_matrix_gives_the_commands_of_the_plain_one(rig, name):
    keys, grid, stored = MATRICES[name]
    rig.declare(rig.reconstructor, **keys)
    if grid is not None:
        rig.declare(rig.mirror, grid=grid)
    for order in "CF":
        rig.reconstructor["matrix"] = rig.store(stored(rig.matrix), order)
        assert_allclose(rig.process()[1], integrate(rig.slopes, rig.matrix), atol=1e-6)


@pytest.mark.parametrize("name", REFERENCES)
def test_a_declared_reference_is_subtracted_in_tau0s_order(rig, name):
    keys, stored = REFERENCES[name]
    rig.declare(rig.sensor, reference=stored(rig.reference), **{f"reference_{key}": keys[key] for key in keys})
    assert_allclose(rig.process()[0], rig.slopes - rig.reference, atol=1e-6)


def test_each_sensor_is_interleaved_by_itself_and_each_mirror_has_its_own_grid(rig):
    upstream = rig.values(6, 1, 3)
    whole = {key: rig.sensor[key] for key in ("type", "width", "height")} | {"window": 6, "grid": {"count": [2, 2]}}
    rig.config["sensors"] += [{"name": "upstream", "type": "slopes", "count": 3}, whole | {"name": "coarse"}]
    rig.config["mirrors"].insert(0, {"name": "tt", "actuators": 2, "limit": 1e4})
    matrix = rig.values(2 + ACTUATORS, SLOPES + 3 + 8)
    first, second, third = np.split(matrix, [SLOPES, SLOPES + 3], axis=1)
    stored = -np.hstack([interleaved(first), second, interleaved(third)])
    stored = on_map(stored.T, np.r_[True, True, GRID.ravel()]).T
    rig.declare(rig.mirror, grid=GRID)
    rig.declare(rig.reconstructor, matrix=stored, negate=True, interleaved=True)
    slopes, commands = rig.process(rig.frames, upstream, rig.frames)
    assert_allclose(slopes[:, : SLOPES + 3], np.hstack([rig.slopes, upstream[:, 0]]), atol=1e-6)
    assert_allclose(commands, integrate(slopes, matrix), atol=1e-6)


def test_a_mirrors_shapes_may_be_maps(rig):
    offset, user_offset, sequence = rig.values(ACTUATORS), rig.values(ACTUATORS), rig.values(6, ACTUATORS)
    rig.declare(rig.mirror, grid=GRID, offset=on_map(offset, GRID), user_offset=on_map(user_offset, GRID).ravel())
    rig.declare(rig.config.setdefault("disturbance", {}), sequence=on_map(sequence, GRID))
    assert_allclose(rig.process()[1], offset + user_offset + sequence + integrate(rig.slopes, rig.matrix), atol=1e-6)


UNLIKE_HALVES = np.hstack([WINDOWS, WINDOWS[::-1]])
ONES = np.ones((ACTUATORS, SLOPES))

# For each: the keys of the reconstructor, the sensor and the mirror, and what the refusal says.
REFUSALS = [
    ({"matrix": ONES.T}, {}, {}, ["is 14 × 8", 'set "transpose": true']),
    ({"transpose": True}, {}, {}, ["is 8 × 14", 'set "transpose": false']),
    ({"matrix": side_by_side(ONES)}, {}, {}, ["map of 3 × 6", '"valid_slopes"', '"side_by_side": true']),
    ({"matrix": np.ones((ACTUATORS, 9, 2))}, {}, {}, ['"valid_slopes"', '"interleaved": true']),
    ({"matrix": grid_first(ONES)}, {}, {}, ["mirror's map of 3 × 4", '"grid"']),
    ({"matrix": np.ones((4, 3, SLOPES))}, {}, {"grid": GRID}, ["grid of 3 × 4"]),
    ({"matrix": np.ones((3, 4, SLOPES))}, {}, {"grid": GRID}, ["at [0, 0, 0]", "has no actuator"]),
    ({"matrix": np.ones((SLOPES, 3, 4)), "transpose": True}, {}, {"grid": GRID}, ["at [0, 0, 0]", "has no actuator"]),
    ({"valid_slopes": BOTH_HALVES}, {}, {}, ["the slopes need to be 3 × 6"]),
    ({"valid_slopes": WINDOWS}, {}, {}, ["marks 7 slopes", "each x and for each y"]),
    ({"side_by_side": True}, {}, {}, ["no map of even width"]),
    ({"side_by_side": True, "interleaved": True}, {}, {}, ["in one way only"]),
    (
        {"matrix": side_by_side(ONES), "side_by_side": True, "valid_slopes": UNLIKE_HALVES},
        {},
        {},
        ["both of its halves"],
    ),
    ({"negate": 1}, {}, {}, ["reconstructor.negate"]),
    ({"interleaved": True}, {"reference": ONES[0]}, {}, ["sensors[0].reference", '"reference_interleaved": true']),
    ({}, {"reference": in_pairs(ONES[0])}, {}, ["is 7 × 2", '"reference_interleaved": true']),
    ({}, {"reference": ONES[0].reshape(2, -1), "reference_interleaved": True}, {}, ["is 2 × 7", "x and y in turn"]),
    ({}, {"reference": side_by_side(ONES[0])}, {}, ['"reference_valid_slopes"', '"reference_side_by_side": true']),
    ({}, {}, {"offset": GRID * 0.1}, ["mirrors[0].offset", "mirror's map of 3 × 4", '"grid"']),
    ({}, {}, {"offset": np.eye(3, 4), "grid": GRID}, ["mirrors[0].offset", "at [0, 0]", "has no actuator"]),
    ({}, {}, {"grid": WINDOWS}, ["mirrors[0].grid", "marks 7 actuators"]),
    ({}, {}, {"grid": GRID.ravel()}, ["mirrors[0].grid", "two axes"]),
]


@pytest.mark.parametrize(("reconstructor", "sensor", "mirror", "words"), REFUSALS)
def test_a_refusal_names_the_cause_or_the_cure(rig, reconstructor, sensor, mirror, words):
    rig.declare(rig.reconstructor, **reconstructor)
    rig.declare(rig.sensor, **sensor)
    rig.declare(rig.mirror, **mirror)
    refusal = rig.process(status=2)
    assert all(word in refusal for word in words), refusal


@pytest.fixture
def camera(rig):
    """Of a controller whose configuration is yet to be started, and declares DARC's conventions and a grid."""
    rig.declare(rig.reconstructor, matrix=-interleaved(rig.matrix), negate=True, interleaved=True)
    rig.declare(rig.sensor, reference=interleaved(rig.reference), reference_interleaved=True)
    rig.declare(rig.mirror, grid=GRID)
    with Camera(rig.bench) as made:
        yield made


def start(rig, *arguments):
    rig.bench.run(*arguments)
    return tau0.connect(rig.bench.address)


@pytest.mark.usefixtures("camera")
def test_a_live_file_has_the_configurations_conventions_unless_it_brings_its_own(rig):
    rtc = start(rig)
    assert_array_equal(rtc.get(MATRIX), rig.matrix)
    assert_array_equal(rtc.get(REFERENCE), rig.reference)

    for keys, grid, stored in MATRICES.values():
        if grid is not GRID_BY_COLUMNS:
            matrix = rig.values(ACTUATORS, SLOPES)
            rig.set({MATRIX: stored(matrix)} | live_keys("reconstructor.", keys or {"negate": False}))
            assert_array_equal(rtc.get(MATRIX), matrix)
    for keys, stored in REFERENCES.values():
        reference = rig.values(SLOPES)
        rig.set({REFERENCE: stored(reference)} | live_keys(REFERENCE + "_", keys or {"interleaved": False}))
        assert_array_equal(rtc.get(REFERENCE), reference)

    shape = rig.values(ACTUATORS)
    arrays = {MATRIX: -interleaved(rig.matrix), REFERENCE: interleaved(rig.reference)}
    rig.set(arrays | {"mirrors[dm].safe_shape": on_map(shape, GRID)})
    assert_array_equal(rtc.get("mirrors[0].safe_shape"), shape)

    assert "is set with it" in rig.set({"reconstructor.negate": "false"}, status=2)
    assert "is set with it" in rig.set({REFERENCE + "_interleaved": "false"}, status=2)
    assert "has no actuator" in rig.set({MATRIX: ONES, "mirrors[0].offset": np.eye(3, 4)}, status=2)
    assert_array_equal(rtc.get(MATRIX), rig.matrix)
    assert_array_equal(rtc.get(REFERENCE), rig.reference)


@pytest.mark.usefixtures("camera")
def test_the_package_sends_an_array_as_it_gets_one_unless_told_otherwise(rig):
    rtc = start(rig)

    def check(factor, settings):
        rtc.set(settings)
        assert_array_equal(rtc.get(MATRIX), factor * rig.matrix)
        assert_array_equal(rtc.get(REFERENCE), factor * rig.reference)

    check(2, {MATRIX: 2 * rtc.get(MATRIX), REFERENCE: 2 * rtc.get(REFERENCE)})
    check(4, {MATRIX: (4 * rig.matrix).tolist(), "sensors.wfs.reference": (4 * rig.reference).tolist()})
    check(1, {MATRIX: rig.reconstructor["matrix"], REFERENCE: Path(rig.sensor["reference"])})
    maps = {MATRIX: side_by_side(2 * rig.matrix), REFERENCE: side_by_side(2 * rig.reference)}
    for prefix in ("reconstructor.", REFERENCE + "_"):
        maps |= {prefix + "side_by_side": True, prefix + "valid_slopes": BOTH_HALVES}
    check(2, maps)


def test_a_recording_has_tau0s_own_conventions_and_replays(rig, camera):
    night, second, offset = rig.bench.folder / "night", rig.values(ACTUATORS, SLOPES), rig.values(ACTUATORS)
    rig.declare(rig.mirror, offset=on_map(offset, GRID))
    rtc = start(rig, "--closed", "--record", night, "--record-pixels", 1)
    for frame in rig.frames[:3]:
        camera.send(frame)
    version = rig.set({MATRIX: -interleaved(second)})["version"]
    for frame in rig.frames[3:]:
        camera.send(frame)
    rtc.stop()

    recording = tau0.Recording(night)
    slopes, is_first = rig.slopes - rig.reference, (np.arange(6) < 3)[:, None]
    expected = offset + integrate(slopes * is_first, rig.matrix) + integrate(slopes * ~is_first, second)
    assert_allclose(recording.frames["command"][:], expected, atol=1e-6)
    assert_array_equal(recording.changes[version][MATRIX], second)
    assert_array_equal(recording.changes[version][REFERENCE], rig.reference)
    assert "6 commands confirmed bit for bit" in rig.bench.tau0("replay", night, "--verify")


def test_a_calibration_owes_nothing_to_the_declared_conventions(lab):
    lab.build()
    config = lab.bench.config
    np.save(lab.folder / "foreign.npy", np.zeros(len(lab.optics.aberration)))
    config["sensors"][0] |= {"reference": "foreign.npy", "reference_interleaved": True}
    config["reconstructor"] |= {"negate": True, "interleaved": True}
    lab.start()
    lab.calibrate_all()
    lab.bench.config = lab.json("out/config.json")
    lab.bench.config["sensors"][0]["source"] = "shm://" + uuid.uuid4().hex
    lab.bench.config["mirrors"][0]["sink"] = "shm://" + uuid.uuid4().hex
    lab.bench.path = lab.folder / "out/again.json"
    lab.bench.run()
    for rtc in (lab.loop, tau0.connect(lab.bench.address)):
        assert_array_equal(rtc.get(REFERENCE), lab.array("out/reference.fits"))
        assert_array_equal(rtc.get(MATRIX), lab.array("out/matrix.fits"))


@needs_public_data
@pytest.mark.cases
def test_kalaos_cube_loads_as_maps_of_x_beside_y(rig):
    """It is an interaction matrix, but CACAO's control modes lie in the same way."""
    cube, mask = (PUBLIC / f"kalao_sh_{name}.fits" for name in ("respM", "slopemask"))
    values, valid = fits.getdata(cube), fits.getdata(mask)[:, :11] > 0
    matrix = np.hstack([values[..., :11][:, valid], values[..., 11:][:, valid]])
    rig.sensor |= {"width": 44, "height": 44, "grid": {"count": [11, 11], "valid": rig.store(valid)}}
    rig.mirror["actuators"] = 144
    rig.reconstructor |= {"matrix": str(cube), "valid_slopes": str(mask), "side_by_side": True}
    slopes, commands = rig.process(rig.random.integers(1, 4000, (6, 44, 44), dtype="u2"))
    expected = integrate(slopes, matrix)
    assert_allclose(commands, expected, atol=1e-5 * abs(expected).max())


@needs_public_data
@pytest.mark.cases
def test_magaoxs_flat_loads_as_a_map(rig):
    flat = PUBLIC / "magaox_alpao97_flat.fits"
    grid = np.hypot(*np.mgrid[-5:6, -5:6]) < 5.5
    rig.declare(rig.reconstructor, matrix=np.zeros((97, SLOPES)))
    rig.mirror |= {"actuators": 97, "offset": str(flat)}
    assert "mirror's map of 11 × 11" in rig.process(status=2)
    rig.declare(rig.mirror, grid=grid)
    assert_array_equal(rig.process()[1][-1], fits.getdata(flat)[grid])
