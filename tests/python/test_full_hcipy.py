"""Optics that owe nothing to tau0's simulator: the HCIPy example, with the real controller in lock-step."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from harness import HANG_LIMIT_S, PROGRAM
from observing import analyze

pytestmark = pytest.mark.optics
EXAMPLE = Path(__file__).resolve().parents[2] / "docs/examples/hcipy_loop.py"


def test_hcipy_sees_the_strehl_ratio_of_bench_sh_and_the_telemetry_shows_its_turbulence(tmp_path):
    command = [sys.executable, EXAMPLE, PROGRAM, tmp_path, "--seed", "1", "--frames", "700", "--record"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=10 * HANG_LIMIT_S)
    assert done.returncode == 0, done.stdout + done.stderr
    uncorrected, corrected = map(float, re.search(r"µm: (\S+) open, (\S+) closed", done.stdout).groups())
    assert 0.76 <= corrected <= 0.82
    assert uncorrected < 0.05
    frames = json.loads((tmp_path / "report.json").read_text())["frames"]
    assert frames["sent"] == frames["total"] == 1 + 2 * 241 + 100 + 700

    known = ("--optics", tmp_path / "optics.json", "--interaction", tmp_path / "interaction.npy")
    result = analyze(tmp_path, tmp_path / "recording", "--first-frame", 1 + 2 * 241, *known)
    assert 0.135 <= result["r0_m"]["value"] <= 0.165
    assert 9.5 <= result["wind_speed_m_s"]["value"] <= 10.5
