"""Frames in the shapes that labs save them in give the commands of a plain stack, or a message with the ambiguity."""

import numpy as np
import pytest
from array_files import Camera
from astropy.io import fits
from lab_files import matlab


@pytest.mark.parametrize("seed", range(3))
def test_frames_flattened_to_rows(tmp_path, seed):
    camera = Camera(tmp_path, seed)
    rows = camera.frames.reshape(len(camera.frames), -1)
    fits.writeto(tmp_path / "rows.fits", rows)
    camera.check("rows.fits")
    np.savetxt(tmp_path / "rows.csv", rows, "%d", ",")
    camera.check("rows.csv")
    np.save(tmp_path / "one.npy", rows[0])
    camera.check("one.npy", frames=1)


def test_a_shape_that_could_be_read_in_two_ways_is_named(tmp_path):
    camera = Camera(tmp_path)
    rows = camera.frames.reshape(len(camera.frames), -1)
    for array, words in (
        (rows.T, "pixels × frames"),
        (np.zeros((rows.shape[1],) * 2, "u1"), "a row or a column"),
        (np.moveaxis(camera.frames, 0, -1), "height × width × frames"),
        (rows[:, 1:], f"rows of {rows.shape[1]}"),
    ):
        np.save(tmp_path / "a.npy", array)
        camera.refuses("a.npy", words)


def test_a_dark_and_a_flat_flattened_to_a_row(tmp_path):
    camera = Camera(tmp_path)
    sensor = camera.config["sensors"][0]
    sensor |= {"dark": "dark.npy", "flat": "flat.npy"}
    commands = []
    for shape in (camera.frames[0].shape, -1):
        np.save(tmp_path / "dark.npy", camera.frames[1].reshape(shape) / 9)
        np.save(tmp_path / "flat.npy", camera.frames[2].reshape(shape) / 9000)
        commands.append(camera.commands("frames.fits"))
    np.testing.assert_array_equal(*commands)
    assert not np.array_equal(commands[0], camera.expected)
    matlab(tmp_path / "dark.npy", dark=camera.frames[1].ravel("F"))
    camera.refuses("frames.fits", "ambiguous", "by columns")
