"""No step of `tau0 calibrate` destroys a file that its `--out` names."""

import numpy as np
from frames import Found, SpotGrid, expose
from inversion import Inverter, fried


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def test_geometry_keeps_each_earlier_result(bench):
    results = []
    for across in (6, 7, 8):
        found = Found(bench, expose(SpotGrid(across=across).light(2000)), "shack-hartmann")
        assert ("kept the earlier" in found.output) == bool(results)
        results.append(contents(found.folder))
    assert f"valid.fits in {found.folder}/earlier/2\n" in found.output
    assert [contents(found.folder / "earlier" / number) for number in "12"] == results[:2]
    assert results[2] != results[1]


def test_reconstructor_and_modes_keep_all_that_they_replace(tmp_path):
    invert, (matrix, grid) = Inverter(tmp_path), fried(8)
    options = ("--kl", "--grid", grid, "--save-modes", "kl.fits", "--save-interaction", "other/d.fits")
    invert(matrix, *options, "--keep", 20)
    first = {name: (tmp_path / name).read_bytes() for name in ("kl.fits", "r.fits", "r.fits.json")}
    interaction = contents(tmp_path / "other")
    assert invert(2 * matrix, *options, "--keep", 30).any()
    assert "kept the earlier kl.fits, r.fits, r.fits.json in earlier/1\n" in invert.said
    assert contents(tmp_path / "earlier/1") == first
    assert contents(tmp_path / "other/earlier/1") == interaction

    invert.tau0("calibrate", "modes", "--grid", grid, "--out", "kl.fits")
    assert "kept the earlier kl.fits in earlier/2\n" in invert.said
    assert (invert.read("earlier/2/kl.fits").shape, invert.read("kl.fits").shape) == ((69, 30), (69, 68))


def test_a_result_that_cannot_be_kept_is_not_replaced(tmp_path):
    for name in ("kl.fits", "earlier"):
        (tmp_path / name).write_text("mine")
    invert = Inverter(tmp_path)
    invert.tau0("calibrate", "modes", "--grid", np.ones((3, 3)), "--out", "kl.fits", status=1)
    assert "to keep the earlier kl.fits" in invert.said
    assert (tmp_path / "kl.fits").read_text() == "mine"


def test_measurements_keep_earlier_ones(lab):
    lab.build(["slopes"])
    lab.start()
    lab.calibrate_all()
    first = contents(lab.folder / "out")
    assert "in out/earlier/1\n" in lab.calibrate_all()
    assert contents(lab.folder / "out/earlier/1") == first
    second = (lab.folder / "out/reference.fits").read_bytes()
    assert "the earlier reference.fits in out/earlier/2\n" in lab.calibrate("reference", "--out", "out/reference.fits")
    assert contents(lab.folder / "out/earlier/2") == {"reference.fits": second}
