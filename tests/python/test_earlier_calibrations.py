"""No step of `tau0 calibrate` destroys a file that its `--out` names."""

import pytest
from frames import Found, SpotGrid, expose
from inversion import Inverter, fried


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def test_geometry_keeps_each_earlier_result(bench):
    results = []
    for across in (6, 7, 8):
        found = Found(bench, expose(SpotGrid(across=across).light(2000)), "shack-hartmann")
        assert ("the earlier result is kept" in found.output) == bool(results)
        results.append(contents(found.folder))
    assert f"is kept in {found.folder}/earlier-0002: sensor.json, overlay.png, valid.fits" in found.output
    assert [contents(found.folder / f"earlier-000{number}") for number in "12"] == results[:2]
    assert results[2] != results[1]


def test_reconstructor_and_modes_keep_all_that_they_replace(tmp_path):
    invert, (matrix, grid) = Inverter(tmp_path), fried(8)
    options = ("--kl", "--grid", grid, "--save-modes", "kl.fits", "--save-interaction", "other/d.fits")
    invert(matrix, *options, "--keep", 20)
    first = {name: (tmp_path / name).read_bytes() for name in ("kl.fits", "r.fits", "r.fits.json", "r.fits.svg")}
    interaction = contents(tmp_path / "other")
    assert invert(2 * matrix, *options, "--keep", 30).any()
    assert "is kept in earlier-0001: r.fits, r.fits.json, kl.fits, r.fits.svg\n" in invert.said
    assert contents(tmp_path / "earlier-0001") == first
    assert contents(tmp_path / "other/earlier-0001") == interaction

    invert.tau0("calibrate", "modes", "--grid", grid, "--out", "kl.fits")
    assert "is kept in earlier-0002: kl.fits\n" in invert.said
    assert (invert.read("earlier-0002/kl.fits").shape, invert.read("kl.fits").shape) == ((69, 30), (69, 68))


@pytest.mark.parametrize("name", ["r.fits", "r.fits.json", "kl.fits"])
def test_a_foreign_file_is_refused(tmp_path, name):
    (tmp_path / name).write_text("mine")
    invert, (matrix, grid) = Inverter(tmp_path), fried(4)
    options = ("--kl", "--grid", grid, "--save-modes", "kl.fits", "--out", "r.fits")
    invert.tau0("calibrate", "reconstructor", matrix, *options, status=2)
    assert f"{name} exists already, and is not" in invert.said
    assert (tmp_path / name).read_text() == "mine"


def test_geometry_takes_along_what_only_the_earlier_result_has(bench):
    frame = expose(SpotGrid(across=6).light(2000))
    folder = Found(bench, frame, "shack-hartmann").folder
    (folder / "corners.fits").write_text("of windows that were not on a grid")
    (folder / "dark.fits").write_text("from another step")
    Found(bench, frame, "shack-hartmann")
    assert (folder / "earlier-0001/corners.fits").exists()
    assert (folder / "dark.fits").exists()


def test_measurements_keep_earlier_ones(lab):
    lab.build(["slopes"])
    lab.start()
    lab.loop.set({"mirrors[0].range": (-2, 3)})
    lab.calibrate_all()
    first = contents(lab.folder / "out")
    assert "range-0.fits" in first
    lab.loop.set({"mirrors[0].range": (-4, 4)})
    assert "is kept in out/earlier-0001: " in lab.calibrate_all()
    assert contents(lab.folder / "out/earlier-0001") == first
    second = (lab.folder / "out/reference.fits").read_bytes()
    assert "in out/earlier-0002: reference.fits\n" in lab.calibrate("reference", "--out", "out/reference.fits")
    assert contents(lab.folder / "out/earlier-0002") == {"reference.fits": second}

    for step in ("reference", "delay"):
        assert "config.json exists already, and is not" in lab.calibrate(step, "--out", "config.json", status=2)
    lab.calibrate("delay", "--out", "delay.json")
    assert "earlier-0001: delay.json, delay.json.svg" in lab.calibrate("delay", "--out", "delay.json")
