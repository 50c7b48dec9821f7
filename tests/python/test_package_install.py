"""The Python package, installed by pip into an environment outside the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from harness import HANG_LIMIT_S, PROGRAM
from numpy.testing import assert_array_equal

pytestmark = pytest.mark.package

SOURCE = Path(__file__).parents[2] / "rtc/python"
OFFLINE = ("--no-index", "--no-build-isolation", "--no-cache-dir", "--disable-pip-version-check")
MAIN_JOB = """
import importlib.metadata, sys
import numpy as np, tau0

with tau0.launch("config.json", "--engine", "cpu", "--record", "night", program=sys.argv[1]) as (rtc, link):
    rtc.set({"controller.leak": 0.25})
    rtc.close_loop()
    commands = [link.step(image) for image in np.load("frames.npy")]
    telemetry = rtc.take(len(commands), first_frame=0)
night = tau0.Recording("night")
assert night.changes[night.frames["version"][-1]]["controller.leak"] == 0.25
np.save("commands.npy", [commands, telemetry.command, night.frames["command"][:]])
print(tau0.__file__, "tau0", importlib.metadata.version("tau0"))
"""


def output_of(*command, cwd=None):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=environment, timeout=5 * HANG_LIMIT_S)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def requirement(origin, folder):
    source = shutil.copytree(SOURCE, folder / "rtc/python")
    if origin == "git":
        git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        shutil.copy(SOURCE.parents[1] / ".gitignore", folder)
        for words in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message", "All"]):
            output_of(*git, *words)
        return f"tau0[epics] @ git+file://localhost{folder}#subdirectory=rtc/python"
    if origin == "folder":
        return f"{source}[epics]"
    build = f"from flit_core import buildapi; print(buildapi.build_{origin}('..'))"
    return f"{source.parent / output_of(sys.executable, '-c', build, cwd=source).strip()}[epics]"


@pytest.mark.parametrize("origin", ["wheel", "sdist", "git", "folder"])
def test_it_installs_and_closes_a_loop(bench, origin):
    prefix = bench.folder / "environment"
    output_of(sys.executable, "-m", "venv", "--without-pip", prefix)
    python, (packages,) = prefix / "bin/python", prefix.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))  # So that it needs no network.
    output_of(python, "-m", "pip", "install", *OFFLINE, requirement(origin, bench.folder / "source"))
    shutil.rmtree(bench.folder / "source")
    files = {path.name for path in (SOURCE / "tau0").iterdir() if path.is_file()}
    assert files <= {path.name for path in (packages / "tau0").iterdir()}
    assert next(packages.glob("tau0-*.dist-info/licenses/LICENSE")).read_text().startswith("MIT License")

    np.save(bench.folder / "frames.npy", np.random.default_rng(0).integers(200, 4000, (10, 128, 128)))
    bench.save()
    path, version = output_of(python, "-c", MAIN_JOB, PROGRAM, cwd=bench.folder).split(" ", 1)
    assert Path(path).is_relative_to(packages)
    assert version == output_of(PROGRAM, "--version")
    bench.config["controller"]["leak"] = 0.25
    bench.tau0("process", bench.save(), "frames.npy", "--engine", "cpu", "--out", "out", cwd=bench.folder)
    expected = fits.getdata(bench.folder / "out/commands.fits")
    assert expected[-1].any()
    assert_array_equal(np.load(bench.folder / "commands.npy"), [expected] * 3)

    bench.run()
    assert "AO:controller:gain_RBV" in output_of(prefix / "bin/tau0-epics", "AO:", "--at", bench.address, "--list")
