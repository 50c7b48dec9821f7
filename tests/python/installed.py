"""An installed tau0 in the hands of an ordinary user."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from harness import Bench, eventually

ROOT = Path(__file__).parents[2]
AS_ORDINARY_USER = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"] if os.geteuid() == 0 else []


def output_of(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def need(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")


def new_home(parent):
    home = Path(tempfile.mkdtemp(dir=parent))
    home.chmod(0o777)
    return home


class InstalledBench(Bench):
    """Runs the program of a prefix, with no variable that leads to its libraries."""

    def __init__(self, prefix, home, variables):
        super().__init__(home)
        home.chmod(0o777)  # The preset has brought its folder's mode.
        wrapper = [*AS_ORDINARY_USER, "env", "-i", "PATH=/usr/bin:/bin", f"HOME={home}", *variables]
        self._options = {"program": prefix / "bin/tau0", "wrapper": wrapper, "cwd": home}

    def spawn(self, *arguments, **options):
        return super().spawn(*arguments, **options | self._options)


def check_main_job(prefix, home, *variables):
    """Calibrate a telescope and correct its star, and then operate a controller."""
    with InstalledBench(prefix, home, variables) as bench:
        bench.tau0("demo", "bench-sh", "--optics", "--frames", 500, "--out", "star")
        assert (home / "star/report.json").stat().st_uid != 0
        strehl = json.loads((home / "star/report.json").read_text())["strehl"]
        assert strehl["open"] < 0.05
        assert strehl["closed"] > 0.7

        bench.config["lock_step"] = True
        controller = bench.run()
        bench.sim()
        open_residual = bench.wait_for_frames(100)["residual"]
        bench.ctl("set", "controller.gain=0.3")
        bench.ctl("close")
        eventually(lambda: bench.ctl("status")["residual"] < open_residual / 2)
        bench.ctl("stop")
        assert "guardian" not in controller.ends_with(0)
