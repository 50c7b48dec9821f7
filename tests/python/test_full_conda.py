"""The conda environment, which an ordinary user makes from a copy of the checkout. That takes a whole build."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from installed import AS_ORDINARY_USER, ROOT, check_main_job, new_home, output_of

pytestmark = pytest.mark.package

CONDA = shutil.which("micromamba") or shutil.which("conda")
GLIBC = re.compile(r"ld-linux|lib(c|m|mvec|dl|rt|util|anl|pthread|resolv|nss_\w+)\.so")


def conda(home, *arguments):
    # The others say how to reach the channel. These would lead to the tester's own folders.
    environment = {name: text for name, text in os.environ.items() if not re.match("XDG_|CONDA_|MAMBA_", name)}
    # The solver takes only packages that run on Red Hat's release 8.
    environment |= {"HOME": str(home), "CONDA_OVERRIDE_GLIBC": "2.28"}
    return output_of(*AS_ORDINARY_USER, CONDA, *arguments, cwd=home, env=environment)


@pytest.fixture(scope="module")
def prefix():
    if not CONDA:
        pytest.skip("neither micromamba nor conda is installed")
    with tempfile.TemporaryDirectory() as folder:  # pytest's own folders are closed to other users.
        os.chmod(folder, 0o755)
        home = new_home(folder)
        source = shutil.copytree(ROOT, home / "source", ignore=shutil.ignore_patterns(".*", "build", "build-*"))
        source.chmod(0o777)
        conda(home, "env", "create", "--yes", "--prefix", home / "tau0", "--file", source / "environment.yml")
        conda(home, "run", "--prefix", home / "tau0", source / "scripts/conda-install")
        shutil.copy(source / "tests/check-prefix", home)
        shutil.rmtree(source)
        yield home / "tau0"


def test_it_calibrates_and_closes_a_loop_with_its_own_libraries(prefix):
    home = new_home(prefix.parent)
    check_main_job(prefix, home, "LD_DEBUG=libs", f"LD_DEBUG_OUTPUT={home}/loader")
    logs = "".join(log.read_text() for log in home.glob("loader.*"))
    loaded = {Path(path) for path in re.findall(r"calling init: (\S+)", logs)}
    assert "libopenblas.so.0" in {path.name for path in loaded}
    assert [path for path in loaded if not path.is_relative_to(prefix) and not GLIBC.match(path.name)] == []


def test_it_needs_no_glibc_after_that_of_red_hat_8(prefix):
    symbols = output_of("objdump", "-T", prefix / "bin/tau0", prefix / "bin/tau0-decode", prefix / "lib/libtau0.so.0")
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", symbols))) <= 28


def test_cmake_and_pkg_config_find_it(prefix):
    conda(prefix.parent, "run", "--prefix", prefix, prefix.parent / "check-prefix", prefix)


def test_the_script_wants_the_environment_active(monkeypatch):
    monkeypatch.delenv("CONDA_PREFIX", raising=False)
    said = subprocess.run(ROOT / "scripts/conda-install", capture_output=True, text=True)
    assert said.returncode == 1
    assert "conda activate tau0" in said.stderr
