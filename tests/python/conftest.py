"""The fixtures of the Python tests, their division between the gate and scripts/qualify, and the note of a skip."""

from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from calibrating import Lab
from harness import Bench

PART_LINES = (Path(__file__).parents[1] / "qualify-parts").read_text().splitlines()
PARTS = dict(line.split(maxsplit=1) for line in PART_LINES if not line.startswith("#"))
MARKS = {part.replace("-", "_"): part for part in PARTS}


@pytest.fixture(scope="session", autouse=True)
def private_cache():
    """No test reads or fills the user's cache of matrices."""
    with TemporaryDirectory(prefix="tau0-cache-") as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", folder)
        yield


@pytest.fixture
def bench(tmp_path):
    with Bench(tmp_path) as made:
        yield made


@pytest.fixture
def lab(bench):
    with Lab(bench) as made:
        yield made


def pytest_addoption(parser):
    parser.addoption("--part", choices=["gate", *PARTS], help="run only the tests of this part")


def pytest_configure(config):
    for mark, part in MARKS.items():
        config.addinivalue_line("markers", f"{mark}: {PARTS[part]}")


def part_of(item):
    """A test is in the part that its closest mark names, and without one in the gate."""
    mark = next((mark.name for mark in item.iter_markers() if mark.name in MARKS), None)
    if mark and f"pytest.mark.{mark}" not in item.path.read_text():
        raise pytest.UsageError(f"{item.nodeid}: write pytest.mark.{mark} in this file, where CMake looks for it")
    return MARKS.get(mark, "gate")


def pytest_collection_modifyitems(config, items):
    if part := config.getoption("part"):
        config.hook.pytest_deselected(items=[item for item in items if part_of(item) != part])
        items[:] = [item for item in items if part_of(item) == part]


def pytest_terminal_summary(terminalreporter):
    for report in terminalreporter.stats.get("skipped", []):
        terminalreporter.write_line("skipped: " + report.longrepr[2].removeprefix("Skipped: "))
