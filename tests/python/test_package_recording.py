"""The Python package reads what the real program has recorded."""

import json
import os
import shutil
import tracemalloc

import numpy as np
import pytest
import tau0
from astropy.io import fits
from harness import Bench, eventually
from numpy.testing import assert_array_equal
from package_client import MATRIX, start


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """A recording, its 300 frames as they were streamed, and the matrix that was set in it."""
    with Bench(tmp_path_factory.mktemp("night")) as bench:
        controller, rtc = start(bench, "--record", bench.folder / "night", "--record-pixels", 10)
        matrix = rtc.get(MATRIX) / 2
        rtc.set({MATRIX: matrix, "controller.gain": 0.3, "mirrors[0].max_step": 0.03125})
        rtc.close_loop()
        bench.sim("--lock-step", "--frames", 300).ends_with(0)
        streamed = rtc.take(300, first_frame=0, pixels_every=10)
        rtc.stop()
        controller.ends_with(0)
        return bench.folder / "night", streamed, matrix


def test_a_recording_has_what_was_streamed(recorded):
    folder, streamed, matrix = recorded
    recording = tau0.Recording(folder)
    for name in recording.frames.names:
        assert_array_equal(recording.frames[name], getattr(streamed, name), name)
    assert_array_equal(recording.pixels["frame"], streamed.frame[streamed.has_pixels])
    assert_array_equal(recording.pixels["PIXELS_0"], streamed.images(), strict=True)
    assert_array_equal(streamed.images(), fits.getdata(folder / "pixels-000000.fits")["PIXELS_0"])
    assert len(recording.pixels) > 0
    assert recording.sites().shape == (streamed.slopes.shape[1] // 2, 2)

    first, *_ = recording.changes.values()
    change = recording.changes[streamed.version[0]]
    assert (first.reason, first.first_frame, first["controller.gain"]) == ("start", None, 0.4)
    assert (change.mode, change["controller.gain"], change["mirrors[0].max_step"]) == ("closed", 0.3, 0.03125)
    assert_array_equal(change[MATRIX], matrix)
    assert not change[MATRIX].flags.owndata
    assert {key for key, value in change.items() if value is None} == {
        "disturbance.sequence",
        "controller.pseudo_open_loop.interaction",
        "controller.pseudo_open_loop.delay_frames",
        *(f"controller.predictor.{key}" for key in ("weights", "sources", "newest", "states", "interaction")),
        "controller.predictor.delay_frames",
        "controller.predictor.enabled",
        "sensors[0].bad_pixels",
        "sensors[0].window_thresholds",
        "sensors[0].truth_offset",
        "mirrors[0].range",
        "mirrors[0].disabled",
        "mirrors[0].slaved",
    }
    assert any("controller.gain=0.3" in text for text in recording.events["text"])
    assert_array_equal(recording.takeovers["command"][-1], 0)
    assert recording.takeovers["frame"][0] == 300


def split(folder, stem, bounds):
    """Make several files of one, as the recorder does after each GiB."""
    whole = (folder / f"{stem}-000000.fits").rename(folder / "whole")
    with fits.open(whole) as (primary, table):
        for number, rows in enumerate(np.split(np.arange(len(table.data)), bounds)):
            part = fits.BinTableHDU(table.data[rows], table.header)
            fits.HDUList([primary, part]).writeto(folder / f"{stem}-{number:06}.fits")


def test_columns_run_across_files(recorded, tmp_path):
    folder, streamed, _ = recorded
    folder = shutil.copytree(folder, tmp_path / "night")
    split(folder, "frames", [100, 100, 250])
    (folder / "frames-000004.fits").touch()
    frames = tau0.Recording(folder).frames
    slopes = frames["slopes"]
    assert (len(frames), slopes.shape, slopes.dtype) == (300, streamed.slopes.shape, np.float32)
    at = np.s_
    mask = streamed.frame % 7 == 0
    for index in (0, -1, at[90:260], at[::-9], at[5:5], at[:, 3], at[..., 3], at[100, 2], at[:, [4, 1]], mask, []):
        assert_array_equal(slopes[index], streamed.slopes[index], strict=True)
    assert_array_equal(slopes[[299, 0, 120, 0], 2:5], streamed.slopes[[299, 0, 120, 0], 2:5])
    assert_array_equal(frames["outcome"] == "sent", streamed.sent, strict=True)
    for index in (300, -301, 1.5, mask[1:]):
        with pytest.raises(IndexError):
            slopes[index]
    with pytest.raises(KeyError, match="slopes"):
        frames["slope"]


def test_reading_is_lazy(recorded):
    pixels = tau0.Recording(recorded[0]).pixels["pixels_0"]
    tracemalloc.start()
    picture = pixels[-1]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6 * picture.nbytes < len(pixels) * picture.nbytes


def test_damaged_and_unknown_recordings(recorded, tmp_path):
    folder = shutil.copytree(recorded[0], tmp_path / "night")
    frames = folder / "frames-000000.fits"
    os.truncate(frames, frames.stat().st_size // 2)
    with pytest.warns(UserWarning, match="cut short"):
        column = tau0.Recording(folder).frames["command"]
    assert_array_equal(column[-1], recorded[1].command[len(column) - 1])
    os.truncate(frames, 3000)
    with pytest.raises(tau0.FormatError, match=r"cannot read .*frames-000000"):
        tau0.Recording(folder)
    frames.unlink()
    assert len(tau0.Recording(folder).frames["slopes"][:]) == 0
    fits.setval(folder / "events.fits", "TAU0FMT", value=2)
    with pytest.raises(tau0.FormatError, match=r"events\.fits has format 2"):
        tau0.Recording(folder)
    (folder / "recording.json").write_text(json.dumps({"format": 3}))
    with pytest.raises(tau0.FormatError, match=r"recording\.json has format 3"):
        tau0.Recording(folder)
    with pytest.raises(tau0.InputError, match="holds no recording"):
        tau0.Recording(tmp_path)


def test_a_running_and_then_killed_recording_with_a_fault(bench):
    folder = bench.folder / "night"
    controller, rtc = start(bench, "--record", folder)
    bench.sim("--lock-step")
    early = eventually(lambda: len((recording := tau0.Recording(folder)).frames) > 0 and recording)
    rows = len(early.frames)
    rtc.set({"mirrors[0].limit": 0.001})
    rtc.close_loop()
    (dump,) = eventually(lambda: tau0.Recording(folder).faults)
    eventually(lambda: rtc.status()["recording"]["rows"] > dump.frames["serial"][-1])
    controller.popen.kill()
    controller.popen.wait()

    killed = tau0.Recording(folder)
    assert len(early.frames) == rows < len(killed.frames)
    assert_array_equal(early.frames["slopes"], killed.frames["slopes"][:rows])
    assert_array_equal(dump.frames["command"], killed.frames["command"][dump.frames["serial"]])
    assert "limit" in dump.description["fault"]
    assert dump.changes[dump.frames["version"][-1]]["mirrors[0].limit"] == pytest.approx(0.001)
