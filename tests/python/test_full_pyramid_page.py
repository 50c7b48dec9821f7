"""The commands of docs/pyramid.md, in one shell, as a reader would paste them."""

import json
import re

import pytest
from pasting import page, paste

pytestmark = pytest.mark.optics
PAGE = page("pyramid.md")


def test_each_step_sharpens_the_star_as_the_page_says(tmp_path):
    output = paste(PAGE, tmp_path)
    assert not re.findall(r"warning: (?!.*(?:latency|min_flux stays)).*", output)

    stated = {name: float(value) for name, value in re.findall(r"^\| `(\S+)` \| ([\d.]+) \|", PAGE, re.MULTILINE)}
    assert list(stated) == re.findall(r"^expose (\S+)$", PAGE, re.MULTILINE)
    strehl = {name: json.loads((tmp_path / name / "strehl.json").read_text())["closed"] for name in stated}
    assert strehl == pytest.approx(stated, abs=0.04)
    assert strehl["tip-tilt"] < strehl["low"] < strehl["mid"] < strehl["high"] > strehl["turned-down"]
    assert strehl["ncpa"] > strehl["optical-gain"] + 0.08
    assert strehl["tuned"] > strehl["ncpa"] - 0.01
