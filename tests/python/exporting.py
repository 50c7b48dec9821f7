"""Recordings for the tests of tau0 export, ways to alter them, and their export as aotpy reads it."""

import aotpy
import numpy as np
from aotpy.io.fits import AOTFITSErrorLevel, verify_file
from astropy.io import fits
from astropy.table import Table
from numpy.testing import assert_array_equal

STRICT = {"log_level": AOTFITSErrorLevel.PEDANTIC, "exception_level": AOTFITSErrorLevel.PEDANTIC}
FRAMES = 12
LABEL = "Côte d'Azur & <ß> 望遠鏡, " * 4
PUPILS = [[1, 0], [9, 1], [0, 6], [8, 7]]
INDEX_MAP = np.array([[2, -1, 0], [4, 1, 3]])
SCATTERED = [[0, 0], [5, 1], [11, 3], [2, 7]]
STATED = ("--sensor-type", "zernike=pyramid", "--sensor-type", "given=shack-hartmann")


def stored(bench, name, values):
    np.save(bench.folder / f"{name}.npy", values)
    return f"{name}.npy"


def camera(name, kind="shack-hartmann", **keys):
    return {"name": name, "type": kind, "width": 16, "height": 12, **keys}


def configure(bench, sensors, slopes, mirrors):
    """Put these in place of the preset's, with a matrix of random numbers."""
    source, sink = bench.config["sensors"][0]["source"], bench.config["mirrors"][0]["sink"]
    bench.config["sensors"] = [{**sensor, "source": f"{source}{s}"} for s, sensor in enumerate(sensors)]
    bench.config["mirrors"] = [{"limit": 10_000, **mirror, "sink": f"{sink}{m}"} for m, mirror in enumerate(mirrors)]
    matrix = np.random.default_rng(1).normal(size=(sum(mirror["actuators"] for mirror in mirrors), slopes))
    bench.config |= {
        "reconstructor": {"matrix": stored(bench, "matrix", matrix)},
        "controller": {"gain": 0.25, "leak": 0.125},
        "safety": {"max_skew": 0},
        "simulator": {},
    }


def configure_small(bench, **keys):
    """One Shack-Hartmann of five windows, and one mirror."""
    grid = {"count": [3, 2], "origin": [2, 1], "valid": stored(bench, "valid", INDEX_MAP)}
    configure(bench, [camera("wfs", window=4, grid=grid, **keys)], 10, [{"name": "dm", "actuators": 3}])


def play(bench, count, ends_dark=False):
    """Start to send random frames in lock step. Only the last may be dark, since no command answers it."""
    files = []
    for s, sensor in enumerate(bench.config["sensors"]):
        shape = (sensor["count"],) if sensor["type"] == "slopes" else (sensor["height"], sensor["width"])
        frames = np.random.default_rng(s).integers(20, 60_000 if s == 0 else 250, (count, *shape))
        frames[-1] *= not ends_dark
        files.append(bench.folder / stored(bench, f"frames{s}", frames))
    return bench.sim("--lock-step", "--replay", *files)


def record(bench, *options, count=FRAMES, ends_dark=False):
    controller = bench.run("--record", bench.folder / "night", "--frames", count, *options)
    sim = play(bench, count, ends_dark)
    controller.ends_with(0)
    sim.popen.terminate()
    return bench.folder / "night"


def table(folder, name):
    return Table.read(folder / f"{name}.fits", character_as_bytes=False, mask_invalid=False)


def rows_of(folder):
    return table(folder, "frames-000000")


def is_sent(rows):
    return np.char.strip(rows["OUTCOME"]) == "sent"


def array_of(folder, column, row=0):
    return fits.getdata(folder / table(folder, "changes")[column][row].strip(), memmap=False)


def rewrite(folder, name, change):
    rows = table(folder, name)
    changed = change(rows)
    (rows if changed is None else changed).write(folder / f"{name}.fits", overwrite=True)


def assign(folder, name, column, row, value):
    rewrite(folder, name, lambda rows: rows[column].__setitem__(row, value))


def export(bench, folder, *options):
    """Return the system as aotpy reads it."""
    path = bench.folder / f"export{len(list(bench.folder.glob('export*')))}.fits"
    output = bench.tau0("export", folder, "--aot", path, *options)
    verify_file(path, memmap=False, **STRICT)
    with fits.open(path) as parts:
        parts.verify("exception")
        assert {part.header["TAU0FMT"] for part in parts[1:]} == {1}
    system = aotpy.AOSystem.read_from_file(path, memmap=False, **STRICT)
    notes = [line.removeprefix("note: ") for line in output.splitlines() if line.startswith("note: ")]
    assert system.config == "; ".join(["TAU0FMT = 1", *notes])
    return system


def refusal(bench, folder, *options, status=2, **keywords):
    """Return the message, once it is clear that an earlier file is unharmed and no other was left."""
    path = bench.folder / "out" / "earlier.fits"
    path.parent.mkdir(exist_ok=True)
    earlier = "AOT-VERS= 'earlier'"
    path.write_text(earlier)
    output = bench.tau0("export", folder, "--aot", path, *options, status=status, **keywords)
    assert [(file.name, file.read_text()) for file in path.parent.iterdir()] == [(path.name, earlier)]
    return output


def same(image, expected):
    assert image.data.shape == np.shape(expected)
    assert_array_equal(image.data, expected)


def record_mixed(bench):
    """Every type of sensor and pixel, with two mirrors and a held frame."""
    random = np.random.default_rng(2)
    valid = stored(bench, "valid", INDEX_MAP)
    calibration = {
        "dark": stored(bench, "dark", random.uniform(0, 9, (12, 16))),
        "flat": stored(bench, "flat", random.uniform(0.5, 2, (12, 16))),
        "reference": stored(bench, "reference", random.normal(size=10)),
    }
    grid = {"count": [3, 2], "origin": [2, 1], "valid": valid}
    sensors = [
        camera("étoile", window=4, grid=grid, **calibration),
        camera("ètoile", window=4, corners=stored(bench, "corners", SCATTERED), pixel_type="u8"),
        camera("pyramid", "pyramid", pupils=PUPILS, valid=valid, pixel_type="i16"),
        camera("zernike", "pixels", valid=stored(bench, "diagonal", np.eye(12, 16)), pixel_type="f32"),
        {"name": "given", "type": "slopes", "count": 6},
    ]
    mirrors = [{"name": "鏡 <1> ", "actuators": 7, "offset": 0.5}, {"name": "tilt", "actuators": 2, "offset": -1}]
    configure(bench, sensors, 10 + 8 + 10 + 12 + 6, mirrors)
    bench.config["label"] = LABEL
    return record(bench, "--closed", "--record-pixels", 3, ends_dark=True)


def record_small(bench):
    configure_small(bench)
    return record(bench, "--closed", "--record-pixels", 1)


def lengthen(folder, count):
    """Make it so many frames in two files, without pixels."""
    rows = rows_of(folder)[np.arange(count) % FRAMES]
    rows["SERIAL"] = rows["FRAME"] = np.arange(count)
    rows["UTC_NS"] += np.arange(count) * 1_000_000
    rows[:100].write(folder / "frames-000000.fits", overwrite=True)
    rows[100:].write(folder / "frames-000001.fits")
    (folder / "pixels-000000.fits").unlink()
    return rows
