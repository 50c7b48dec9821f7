"""The commands of docs/tutorial.md, in one shell, as a reader would paste them."""

import json
import re

import numpy as np
import pytest
from astropy.io import fits
from cameras import eight_amplifiers
from pasting import commands, page, paste

pytestmark = pytest.mark.optics
TUTORIAL = page("tutorial.md")


def test_the_tutorial_is_short_and_starts_one_controller():
    assert len(commands(TUTORIAL)) <= 10
    assert sum(command.startswith("tau0 run") for command in commands(TUTORIAL)) == 1


def test_the_tutorial_ends_with_a_sharp_star(tmp_path):
    output = paste(TUTORIAL, tmp_path)
    assert "the loop is safe to close\n" in output
    assert not re.findall(r"warning: (?!.*latency).*", output)  # What the host does to latency is nothing to lock-step.

    sensor = json.loads((tmp_path / "mine" / "calibration" / "config.json").read_text())["sensors"][0]
    assert sensor["grid"]["count"] == [16, 16]
    assert sensor["threshold"] == pytest.approx(3, rel=0.1)  # Three times the camera's read noise.
    strehl = json.loads((tmp_path / "star" / "strehl.json").read_text())
    assert strehl["closed"] > 0.7
    assert strehl["open"] < 0.1
    for picture in re.findall(r"`(\S+\.png)`", TUTORIAL):
        assert (tmp_path / picture).exists()


def test_it_does_so_too_with_a_camera_that_scrambles_its_pixels(tmp_path):
    readout, places = eight_amplifiers(128)
    np.save(tmp_path / "map.npy", places)
    keys = json.dumps(readout | {"pixel_map": "../map.npy"})
    text = TUTORIAL
    for start, folder in ("tau0 sim ", "bench"), ("tau0 run ", "mine"):
        edit = f"""sed -i 's|"width"|"readout": {keys}, &|' {folder}/config.json\n"""
        text = text.replace("\n" + start, "\n" + edit + start, 1)
    paste(text, tmp_path)
    assert json.loads((tmp_path / "star" / "strehl.json").read_text())["closed"] > 0.7
    saved = tmp_path / "mine" / "calibration"
    sensor = json.loads((saved / "config.json").read_text())["sensors"][0]
    assert np.array_equal(fits.getdata(saved / sensor["readout"]["pixel_map"]), places)
