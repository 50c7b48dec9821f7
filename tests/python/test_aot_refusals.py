"""What tau0 export refuses or cannot finish: it names the cause, and harms no file."""

import fcntl
import os
import resource
import shutil
import signal

import numpy as np
import pytest
from astropy.io import fits
from exporting import (
    FRAMES,
    STATED,
    assign,
    configure,
    export,
    lengthen,
    record,
    record_mixed,
    record_small,
    refusal,
    rows_of,
    same,
)
from harness import Bench

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    with Bench(tmp_path_factory.mktemp("original")) as bench:
        return record_small(bench)


@pytest.fixture
def small(bench, original):
    return shutil.copytree(original, bench.folder / "night")


def test_an_interrupted_export_leaves_nothing(bench, small):
    lengthen(small, 100_000)
    out = bench.folder / "out"
    out.mkdir()

    def interrupt_at_first_write():
        """The kernel signals the process from within that write, so the signal is never late."""
        folder = os.open(out, os.O_RDONLY)
        os.set_inheritable(folder, True)
        fcntl.fcntl(folder, fcntl.F_SETSIG, signal.SIGINT)
        fcntl.fcntl(folder, fcntl.F_NOTIFY, fcntl.DN_MODIFY)

    options = {"preexec_fn": interrupt_at_first_write, "close_fds": False}
    output = bench.tau0("export", small, "--aot", out / "aot.fits", status=1, **options)
    assert "interrupted; nothing was written" in output
    assert list(out.iterdir()) == []


@pytest.mark.parametrize("most_bytes", [2000, 60_000, 120_000])
def test_a_failure_to_write_leaves_nothing(bench, small, most_bytes):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))

    assert "earlier.fits: File too large" in refusal(bench, small, status=1, preexec_fn=limit)


def test_the_recording_is_never_written_over(bench, small):
    before = {path: path.read_bytes() for path in small.rglob("*.*")}
    (bench.folder / "alias").symlink_to(small)
    os.link(small / "events.fits", bench.folder / "linked.fits")
    os.mkfifo(bench.folder / "pipe")
    for path in [*before, bench.folder / "alias/changes.fits", bench.folder / "linked.fits"]:
        assert "is not an AOT file" in bench.tau0("export", small, "--aot", path, status=2)
    for path in [small / "frames-aot.fits", small / "arrays" / "new.fits", bench.folder / "alias/pixels-aot.fits"]:
        assert "keeps for itself" in bench.tau0("export", small, "--aot", path, status=2)
    for path, cause in [
        (bench.folder / "pipe", "is not a regular file"),
        (small, "is a folder"),
        ("", "needs the name of a file"),
        (bench.path / "aot.fits", "cannot make the folder"),
    ]:
        assert cause in bench.tau0("export", small, "--aot", path, status=2)
    for _ in range(2):
        bench.tau0("export", ".", "--aot", "!été[1].fits", cwd=small)
    for folder in (small, small / "earlier-0001"):
        (folder / "!été[1].fits").unlink()
    assert {path: path.read_bytes() for path in small.rglob("*.*")} == before


def test_bad_options_are_named(bench):
    folder = record_mixed(bench)
    for options, cause in [
        ((), "--sensor-type zernike=pyramid"),
        (STATED[:2], '"given" is of type slopes'),
        (("--sensor-type", "zernike=shack-hartmann"), "a value for each pixel"),
        (("--sensor-type", "pyramid=shack-hartmann"), "recorded as a pyramid"),
        (("--sensor-type", "nobody=pyramid"), 'no sensor "nobody"'),
        (("--sensor-type", "zernike"), "needs NAME="),
        ((*STATED, *STATED), "given twice"),
        ((*STATED, "--first-frame", 4_000_000_000), "has no frame 4000000000"),
        ((*STATED, "--frames", 0), "--frames"),
        ((*STATED, "--ao-mode", "XAO"), "--ao-mode"),
    ]:
        assert cause in refusal(bench, folder, *options)


def test_an_odd_number_of_slopes_is_no_shack_hartmann(bench):
    configure(bench, [{"name": "odd", "type": "slopes", "count": 3}], 3, [{"name": "dm", "actuators": 2}])
    folder = record(bench, "--record-pixels", 1)
    assert "it gives 3 values" in refusal(bench, folder, "--sensor-type", "odd=shack-hartmann")
    [sensor] = export(bench, folder, "--sensor-type", "odd=pyramid").wavefront_sensors
    same(sensor.measurements, rows_of(folder)["SLOPES"].reshape(FRAMES, 1, 3))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda folder: (folder / "recording.json").unlink(), "holds no recording"),
        (lambda folder: (folder / "changes.fits").unlink(), "changes.fits"),
        (lambda folder: next(folder.glob("arrays/matrix-*")).unlink(), "MATRIX"),
        (lambda folder: fits.writeto(next(folder.glob("arrays/matrix-*")), np.ones((10, 3)), overwrite=True), "3 × 10"),
        (lambda folder: os.truncate(folder / "pixels-000000.fits", 8640), "truncated"),
        (lambda folder: assign(folder, "pixels-000000", "PIXELS_0", 5, 7), "checksum"),
        (lambda folder: assign(folder, "frames-000000", "SERIAL", 5, 0), "SERIAL 0"),
        (lambda folder: assign(folder, "changes", "LEAK", 0, 2), "LEAK: controller.leak must be a number from 0 to 1"),
    ],
)
def test_damage_is_named(bench, small, damage, cause):
    damage(small)
    assert cause in refusal(bench, small)
