"""MATLAB and HDF5 files give the arrays that SciPy and h5py give, or a message with the cause."""

import struct

import h5py
import numpy as np
import pytest
import scipy.sparse
from array_files import Camera, Reader, tau0
from lab_files import hdf5, last, matlab

VALUES = np.random.default_rng(1).integers(0, 100, (3, 4))
VERSIONS = ["4", "5", "7", "7.3"]


@pytest.fixture
def reader(tmp_path):
    return Reader(tmp_path)


def refusal(reader, array):
    return reader.as_matrix(f"{reader.path}[{array}]", 3, 4, status=2)


@pytest.mark.parametrize("version", VERSIONS)
def test_matlab_variables_of_every_type_by_name(reader, version):
    kinds = ["f8", "f4", "i4", "i2", "u2", "u1"] + ([] if version == "4" else ["i1", "u4", "i8", "u8", "bool"])
    variables = {kind: ((VALUES - 50 * (kind[0] in "if")) * (VALUES > 30)).astype(kind) for kind in kinds}
    matlab(reader.path, version, **variables)
    reader.refuses(["ambiguous", "[f8] 3 × 4", "[u2] 3 × 4", "pick one"])
    for name, values in variables.items():
        np.testing.assert_array_equal(reader.as_matrix(f"{reader.path}[{name}]", 3, 4), values)
    assert "no such array; its arrays are" in refusal(reader, "F8")


@pytest.mark.parametrize("version", VERSIONS)
def test_text_beside_the_one_array_needs_no_name(reader, version):
    matlab(reader.path, version, note="from the bench", R=VALUES / 2)
    reader.check(VALUES / 2, extension="[R,first]")
    reader.check(VALUES / 2)


@pytest.mark.parametrize("version", VERSIONS[1:])
def test_fields_of_structures_and_what_is_no_array(reader, version):
    cells = np.array([np.ones(2), np.ones(3)], object)
    matlab(reader.path, version, before=1.0, bench={"dm": {"R": VALUES}, "z": VALUES * 1j, "c": cells, "e": np.ones(0)})
    reader.refuses(["[before] 1 × 1", "[bench.dm.R] 3 × 4", "[bench.z] complex", "[bench.c] a cell array"])
    reader.check(VALUES, extension="[bench.dm.R]")
    assert "real(bench.z)" in refusal(reader, "bench.z")
    assert "is a cell array" in refusal(reader, "bench.c")


def test_a_sparse_matrix_is_refused_with_the_cure(reader):
    for version in VERSIONS[:3]:
        matlab(reader.path, version, R=scipy.sparse.csc_array(VALUES / 1))
        reader.refuses(["sparse", "full(R)"])
    matlab(reader.path, "7.3", R={"data": np.ones(3), "ir": np.arange(3), "jc": np.arange(4)})
    with h5py.File(reader.path, "r+") as file:
        file["R"].attrs["MATLAB_sparse"] = 3
    reader.refuses(["sparse", "full(R)"])


def test_big_endian_matlab_and_doubles_that_are_stored_as_bytes(reader):
    """MATLAB itself stores whole numbers so."""
    data = VALUES.astype("u1").tobytes("F")
    reader.check(VALUES, struct.pack(">5i", 1050, 3, 4, 0, 2) + b"R\0" + data)
    header = b"MATLAB 5.0 MAT-file".ljust(124) + b"\1\0MI"
    content = header + struct.pack(">10I2H4s2I", 14, 64, 6, 8, 6, 0, 5, 8, 3, 4, 1, 1, b"R", 2, 12) + data + bytes(4)
    reader.check(VALUES, content)
    reader.refuses(["fewer values"], content.replace(struct.pack(">2I", 3, 4), struct.pack(">2I", 3, 400)))


@pytest.mark.parametrize("version", ["7", "7.3"])
def test_a_stack_that_could_lie_along_either_axis_is_told_by_its_name(tmp_path, version):
    camera = Camera(tmp_path, count=12, shape=(12, 12))
    matlab(tmp_path / "a", version, frames=last(camera.frames))
    camera.refuses("a", "ambiguous", "a[frames,first]", "a[frames,last]")
    camera.check("a[frames,last]")
    matlab(tmp_path / "a", version, frames=camera.frames)
    camera.check("a[frames,first]")
    matlab(tmp_path / "a", version, frames=camera.frames.reshape(12, -1))
    camera.refuses("a", "ambiguous", "by columns")


def test_slopes_in_rows_or_in_columns(reader):
    for stored in (VALUES, VALUES.T):
        matlab(reader.path, slopes=stored)
        np.testing.assert_array_equal(reader.as_frames(reader.path, 4), VALUES)


def test_geometry_finds_the_axis_of_the_frames_or_asks(tmp_path):
    y, x = np.indices((70, 80))
    spots = 100 + 900 * np.exp(-((y % 10 - 4.5) ** 2 + (x % 10 - 4.5) ** 2) / 3)
    frames = np.random.default_rng(1).poisson(spots, (20, *spots.shape)).astype("u2")

    def sensor_in(name, status=0):
        arguments = (f"{tmp_path}/{name}", "--type", "shack-hartmann", "--out", tmp_path / "out")
        output = tau0("calibrate", "geometry", *arguments, status=status)
        return output if status else (tmp_path / "out/sensor.json").read_text()

    for plain in (frames[:3], frames[:, :, :70]):
        np.save(tmp_path / "a.npy", plain)
        expected = sensor_in("a.npy")
        for stored in (plain, last(plain)):
            matlab(tmp_path / "a.mat", frames=stored)
            assert sensor_in("a.mat") == expected
    matlab(tmp_path / "a.mat", frames=last(frames))
    assert "a.mat[frames,last]" in sensor_in("a.mat", status=2)


@pytest.mark.parametrize("kind", ["?", "i1", "u1", ">i2", "u2", "i4", ">u4", "i8", "u8", "f2", "f4", ">f8", "g"])
def test_hdf5_of_every_type(reader, kind):
    values = ((VALUES - 50) * (VALUES > 30)).astype(kind)
    hdf5(reader.path, values)
    reader.check(values)


def test_hdf5_datasets_by_path(reader):
    with h5py.File(reader.path, "w", userblock_size=1024, libver=("v110", "v110")) as file:
        file["note"] = "text"
        file.create_dataset("bench/dm/R", data=VALUES, chunks=(2, 3), fletcher32=True, maxshape=(None, 4))
        file["alias"] = h5py.SoftLink("/bench/dm/R")
    reader.check(VALUES)
    with h5py.File(reader.path, "r+") as file:
        file["gain"] = 0.5
        file["table"] = np.zeros(3, "f4,i2")
    reader.refuses(["ambiguous", "[bench/dm/R] 3 × 4", "[gain] 1 value", "[table]", "array[bench/dm/R]"])
    for path in ("bench/dm/R", "/bench/dm/R", "alias"):
        reader.check(VALUES, extension=f"[{path}]")
    reader.check([[0.5]], extension="[gain]")
    assert "no such array" in refusal(reader, "bench")
    assert "a table" in refusal(reader, "table")


def test_hdf5_reaches_no_other_file_and_loads_no_plug_in(reader):
    other, raw = reader.folder / "other.h5", reader.folder / "other.bin"
    hdf5(other, VALUES)
    VALUES.tofile(raw)
    with h5py.File(reader.path, "w") as file:
        file["link"] = h5py.ExternalLink(other, "data")
        file["root"] = h5py.ExternalLink(other, "/")
        file["soft"] = h5py.SoftLink("/link")
        file.create_dataset("stored", VALUES.shape, VALUES.dtype, external=[(raw, 0, VALUES.nbytes)])
        layout = h5py.VirtualLayout(VALUES.shape, VALUES.dtype)
        layout[:] = h5py.VirtualSource(other, "data", VALUES.shape)
        file.create_virtual_dataset("virtual", layout)
        file.create_dataset("packed", data=VALUES, compression="lzf")
    with h5py.File(reader.path) as file:
        for path in ("link", "root/data", "soft", "stored", "virtual"):
            np.testing.assert_array_equal(file[path], VALUES)
            assert "in another file" in refusal(reader, path)
    assert "(lzf), which is a plug-in" in refusal(reader, "packed")
