"""Long stacks, large matrices and randomly damaged files in the formats that tau0-decode reads."""

import subprocess
import sys

import numpy as np
import pytest
from array_files import Camera, Reader
from astropy.io import fits
from harness import HANG_LIMIT_S, IS_SANITIZED, PROGRAM
from lab_files import FRAME_WRITERS, STACK_WRITERS, hdf5

pytestmark = pytest.mark.slow

# A child's peak includes what its parent held at the fork, so a small process starts it.
MEASURE = """
import os, sys
_, status, used = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)
print(status, used.ru_maxrss / 1024, used.ru_utime + used.ru_stime)
"""


def peak_mb_and_seconds(camera, name):
    """The peak is the larger of tau0's and its decoder's, and the processor time is their sum."""
    command = [sys.executable, "-Sc", MEASURE, PROGRAM, *camera.arguments(name), "--engine", "cpu"]
    output = subprocess.run(command, capture_output=True, text=True, timeout=HANG_LIMIT_S, check=True).stdout
    status, peak_mb, seconds = map(float, output.splitlines()[-1].split())
    assert status == 0
    np.testing.assert_array_equal(fits.getdata(camera.folder / "out/commands.fits"), camera.expected)
    return peak_mb, seconds


@pytest.fixture(scope="module")
def cameras(tmp_path_factory):
    return [Camera(tmp_path_factory.mktemp("stack"), count=count, shape=(60, 70)) for count in (2500, 10_000)]


@pytest.mark.skipif(IS_SANITIZED, reason="a sanitizer holds freed memory back")
@pytest.mark.parametrize("form", [form for form in STACK_WRITERS if "Pillow" not in form])
def test_memory_does_not_grow_with_the_stack(cameras, form):
    """The longer one has 63 MB more. Pillow would take minutes to write it."""
    peaks = []
    for camera in cameras:
        STACK_WRITERS[form](camera.folder / "a", camera.frames)
        peak_mb, seconds = peak_mb_and_seconds(camera, "a")
        print(
            f"{form}, {len(camera.frames)} frames: {peak_mb:.0f} MB, {1e6 * seconds / len(camera.frames):.0f} µs each"
        )
        peaks.append(peak_mb)
    assert peaks[1] < peaks[0] + 16


@pytest.mark.parametrize(
    "form", ["TIFF in deflated tiles", "HDF5", "HDF5 in deflated chunks", "MATLAB 7", "MATLAB 7.3"]
)
def test_a_matrix_of_many_slabs(tmp_path, form):
    reader = Reader(tmp_path)
    values = np.random.default_rng(1).normal(size=(3001, 203))
    STACK_WRITERS[form](reader.path, values)
    reader.check(values)


def test_a_dataset_of_very_many_chunks(tmp_path):
    reader = Reader(tmp_path)
    values = np.random.default_rng(1).normal(size=(100_001, 3))
    hdf5(reader.path, values, chunks=(2, 1))
    reader.check(values)


@pytest.mark.parametrize("form", STACK_WRITERS | FRAME_WRITERS)
def test_a_damaged_file_is_read_or_refused_without_a_word_from_its_library(tmp_path, form):
    camera = Camera(tmp_path, kind="u1", count=5, shape=(12, 13))
    (STACK_WRITERS | FRAME_WRITERS)[form](tmp_path / "a", camera.frames[0] if form in FRAME_WRITERS else camera.frames)
    content = np.fromfile(tmp_path / "a", "u1")
    random = np.random.default_rng(1)
    refusals = 0
    for _ in range(50):
        damaged = content.copy()
        damaged[(len(content) * random.random(4) ** 2).astype(int)] = random.integers(0, 256, 4)
        damaged.tofile(tmp_path / "a")
        command = [PROGRAM, *camera.arguments("a"), "--engine", "cpu"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=HANG_LIMIT_S, check=False)
        assert done.returncode in (0, 2), done.stderr
        assert all(line.startswith(("note: ", "error: ", "hint: ")) for line in done.stderr.splitlines()), done.stderr
        refusals += done.returncode == 2
    assert refusals > 0
