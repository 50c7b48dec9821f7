"""What holds for every format that tau0-decode reads: the commands of FITS, wherever a file is read, and the guards."""

import gzip
import shutil
import struct
import subprocess
import zlib

import h5py
import numpy as np
import pytest
import tau0
import tifffile
from array_files import Camera
from astropy.io import fits
from harness import IS_SANITIZED, PROGRAM, Process, eventually
from lab_files import FRAME_WRITERS, STACK_WRITERS, matlab, with_tags

WRITERS = STACK_WRITERS | FRAME_WRITERS
needs_no_sanitizer = pytest.mark.skipif(
    IS_SANITIZED, reason="a sanitizer cannot start under a limit on its address space"
)


def saved(folder, form, seed=0):
    """A camera whose frames are in the file "a", and how many of them."""
    kinds = {"BMP": ["u1"], "PNG": ["u1", "u2"]}.get(form, ["u1", "u2", "f4"])
    camera = Camera(folder, seed, kinds[seed % len(kinds)])
    count = 1 if form in FRAME_WRITERS else len(camera.frames)
    WRITERS[form](folder / "a", camera.frames[:count].squeeze())
    return camera, count


@pytest.mark.parametrize("form", WRITERS)
def test_frames_give_the_commands_of_fits(tmp_path, form):
    for seed in range(3):
        camera, count = saved(tmp_path, form, seed)
        camera.check("a", count)
    (tmp_path / "a.gz").write_bytes(gzip.compress((tmp_path / "a").read_bytes()))
    camera.check("a.gz", count)


@pytest.mark.parametrize("form", ["TIFF by tifffile", "HDF5", "MATLAB 4", "MATLAB 5", "MATLAB 7", "MATLAB 7.3"])
def test_a_matrix_gives_the_commands_of_fits(tmp_path, form):
    camera = Camera(tmp_path)
    for is_transposed in (False, True):
        WRITERS[form](tmp_path / "R", camera.matrix.T if is_transposed else camera.matrix)
        camera.config["reconstructor"] = {"matrix": "R", "transpose": is_transposed}
        camera.check("frames.fits")


@pytest.mark.parametrize("form", WRITERS)
def test_a_truncated_file_is_refused_and_nothing_is_written(tmp_path, form):
    camera, _ = saved(tmp_path, form)
    content = (tmp_path / "a").read_bytes()
    shutil.rmtree(tmp_path / "out")
    for size in (30, len(content) // 3, len(content) * 2 // 3, len(content) - 50):
        (tmp_path / "a").write_bytes(content[:size])
        camera.refuses("a", "truncated")
        assert not list(tmp_path.glob("out/*"))


def test_a_controller_starts_from_hdf5_and_answers_frames_that_are_replayed_from_tiff(bench):
    with h5py.File(bench.folder / "a.h5", "w") as file:
        file["bench/R"] = fits.getdata(bench.folder / bench.config["reconstructor"]["matrix"])
    bench.config["reconstructor"]["matrix"] = "a.h5[bench/R]"
    sensor = bench.config["sensors"][0]
    frames = np.random.default_rng(1).integers(0, 200, (5, sensor["height"], sensor["width"]), "u2")
    tifffile.imwrite(bench.folder / "a.tif", frames)
    controller = bench.run("--record", bench.folder / "recording", "--record-pixels", "1")
    bench.tau0("sim", bench.path, "--replay", bench.folder / "a.tif", "--lock-step", "--out", bench.folder / "played")
    eventually(lambda: bench.ctl("status")["frames"]["sent"] == len(frames))
    bench.ctl("stop")
    controller.ends_with(0)
    bench.tau0("replay", bench.folder / "recording", "--verify")


def test_uploads(bench):
    bench.run()
    matrix = fits.getdata(bench.folder / bench.config["reconstructor"]["matrix"]).astype("f4")

    def in_force():
        return tau0.connect(bench.address).get("reconstructor.matrix")

    with h5py.File(bench.folder / "a.h5", "w") as file:
        file["bench/R"], file["bench/S"] = matrix / 2, matrix / 4
    assert "[bench/S]" in bench.ctl("set", f"reconstructor.matrix={bench.folder}/a.h5", status=2)
    bench.ctl("set", f"reconstructor.matrix={bench.folder}/a.h5[bench/R]")
    np.testing.assert_array_equal(in_force(), matrix / 2)
    tau0.connect(bench.address).set({"reconstructor.matrix": f"{bench.folder}/a.h5[bench/S]"})
    np.testing.assert_array_equal(in_force(), matrix / 4)


def test_a_crash_of_the_library_is_a_refusal(tmp_path):
    """A script stands in for the decoder, since which files crash a library depends on its version."""
    camera = Camera(tmp_path)
    tifffile.imwrite(tmp_path / "a", camera.frames)
    program = shutil.copy(PROGRAM, tmp_path)
    done = subprocess.run([program, *camera.arguments("a")], capture_output=True, text=True, check=False)
    assert (done.returncode, "same folder" in done.stderr) == (1, True), done.stderr
    for name, word in (("SEGV", "crashed"), ("PROF", "hung")):
        (tmp_path / "tau0-decode").write_text(f"#!/bin/sh\nulimit -c 0\nkill -{name} $$\n")
        (tmp_path / "tau0-decode").chmod(0o755)
        done = subprocess.run([program, *camera.arguments("a")], capture_output=True, text=True, check=False)
        assert (done.returncode, f"library {word}" in done.stderr) == (2, True), done.stderr


def huge_png(path, _):
    header = b"IHDR" + struct.pack(">IIBBBBB", 100_000, 100_000, 16, 0, 0, 0, 0)
    path.write_bytes(b"\x89PNG\r\n\x1a\n\0\0\0\x0d" + header + struct.pack(">II4s", zlib.crc32(header), 9, b"IDAT"))


def huge_bmp(path, _):
    FRAME_WRITERS["BMP"](path, np.zeros((4, 4), "u1"))
    path.write_bytes(path.read_bytes().replace(struct.pack("<2i", 4, 4), struct.pack("<2i", 60_000, 60_000), 1))


def huge_tiff(**tags):
    def write(path, frames):
        tile = (32, 48) if "TileWidth" in tags else None
        tifffile.imwrite(path, frames[0], compression="zlib", tile=tile, metadata=None)
        with_tags(path, **tags)

    return write


def huge_hdf5(count, chunk_frames, is_begun=True):
    def write(path, frames):
        with h5py.File(path, "w") as file:
            shape, chunk = ((length, *frames.shape[1:]) for length in (count, chunk_frames))
            dataset = file.create_dataset("data", shape, "u2", chunks=chunk, compression="gzip")
            if is_begun:
                dataset.id.write_direct_chunk((0, 0, 0), zlib.compress(frames[0].tobytes()))

    return write


def huge_matlab(path, frames):
    matlab(path, "5", frames=frames)
    content = path.read_bytes()
    packed = zlib.compress(content[128:132] + struct.pack("<I", 4_000_000_000) + content[136:] + bytes(1 << 20))
    path.write_bytes(content[:128] + struct.pack("<2I", 15, len(packed)) + packed)


def huge_cell_array(path, _):
    matlab(path, "5", cells=np.array([np.ones(2), np.ones(3)], object))
    path.write_bytes(path.read_bytes().replace(struct.pack("<4I", 5, 8, 1, 2), struct.pack("<4I", 5, 8, 4, 1 << 30), 1))


TOO_LARGE = {
    "a PNG": (huge_png, "over 256 MiB"),
    "a BMP": (huge_bmp, "over 256 MiB"),
    "a TIFF page": (huge_tiff(ImageWidth=60_000, ImageLength=60_000, RowsPerStrip=60_000), "over 256 MiB"),
    "a TIFF tile": (huge_tiff(TileWidth=60_000, TileLength=60_000), "over 256 MiB"),
    "an HDF5 chunk": (huge_hdf5(10**6, 10**6), "over 256 MiB"),
    "an HDF5 dataset": (huge_hdf5(10**12, 1), "over 1 GiB"),
    "an empty HDF5 dataset": (huge_hdf5(10**5, 1, is_begun=False), "ever written"),
    "a MATLAB variable": (huge_matlab, "over 2 GiB"),
    "a cell array": (huge_cell_array, "cell array"),
}


@needs_no_sanitizer
@pytest.mark.parametrize("what", TOO_LARGE)
def test_a_file_past_a_limit_is_refused_in_little_memory_and_time(tmp_path, what):
    camera = Camera(tmp_path)
    write, cause = TOO_LARGE[what]
    write(tmp_path / "a", camera.frames)
    process = Process(*camera.arguments("a"), wrapper=("prlimit", f"--data={64 << 20}", "--cpu=2"))
    assert cause in process.ends_with(2)
