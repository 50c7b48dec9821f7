"""Saturated actuators, dark windows and what the guards did, as the status, Python, reports and exports show them."""

import contextlib
import json
import shutil
import tarfile
import time
from pathlib import Path

import numpy as np
import pytest
import tau0
from exporting import camera, configure, export, rewrite, stored
from harness import Bench
from numpy.testing import assert_array_equal
from udp_camera import Camera

LIT = np.tile(np.pad(np.full((2, 2), 500, "u2"), 1), (3, 4))  # Its slopes are exactly 0.


@contextlib.contextmanager
def start(bench, *arguments, actuators=10, **keys):
    mirrors = [{"name": "tilt", "actuators": 2}, {"name": "dm", "actuators": actuators, **keys}]
    configure(bench, [camera("wfs", window=4, grid={"count": [4, 3]})], 24, mirrors)
    bench.config |= {"lock_step": True, "telemetry": {"seconds": 0.1}}
    with Camera(bench) as made:
        bench.controller = bench.run(*arguments)
        yield made, tau0.connect(bench.address)


def without(*windows):
    image = LIT.copy()
    for window in windows:
        image[4 * (window // 4) :, 4 * (window % 4) :][:4, :4] = 0
    return image


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Dark windows, saturated actuators, a dark frame in a closed loop, and a walk."""
    folder = tmp_path_factory.mktemp("run")
    outputs = ("--record", folder / "night", "--out", folder / "out")
    with Bench(folder) as bench, start(bench, *outputs, offset=0.5) as (cam, rtc):
        rtc.set({"mirrors[1].range": (0, 1), "mirrors[1].user_offset": 0.5 * np.eye(10)[9]})
        cam.send(without(5))
        rtc.set({"mirrors[1].user_offset": 0.5 * (np.eye(10)[9] - np.eye(10)[1])})
        status = cam.send(without(5, 6))
        text = bench.tau0("ctl", "--at", bench.address, "status")
        rtc.set({"mirrors[1].user_offset": 0, "mirrors[1].disabled": [4]})
        rtc.close_loop()
        for image in (LIT, 0 * LIT, LIT, LIT):
            cam.send(image)
        rtc.open_loop()
        cam.send(LIT)
        frames = rtc.take(7, first_frame=1000)
        rtc.stop()
        yield bench, status, text, frames, bench.controller.ends_with(0)


def test_the_status_names_saturated_actuators_and_dark_windows(run):
    _, status, text, _, _ = run
    tilt, mirror = status["mirrors"]
    assert (tilt["saturated"], tilt["saturated_mask"], tilt["most_saturated"]) == (0, "00", [])
    assert mirror == {
        "name": "dm",
        "range": [0, 1],
        "saturated": 2,
        "saturated_mask": "4040",
        "ever_saturated": 2,
        "most_saturated": [[9, 2], [1, 1]],
    }
    assert status["dark_windows"] == 2
    flux = pytest.approx(without(5, 6).sum() / 12)
    assert status["sensors"] == [
        {"name": "wfs", "state": "used", "flux": flux, "ever_dark": 2, "most_dark": [[5, 2], [6, 1]]}
    ]
    assert "saturated   dm: 2 now; so far 2 actuators, most often number 9 (in 2 commands), 1 (in 1)\n" in text
    assert "wfs: so far 2 windows, most often number 5 (in 2 frames), 6 (in 1)\n" in text
    assert "tilt" not in text
    assert " s ago\n" in text


def test_the_report_counts_them(run):
    bench, *_, table = run
    report = json.loads((bench.folder / "out/report.json").read_text())
    assert report["saturated_commands"] == [[0, 0], [0, 1, 0, 0, 0, 0, 0, 0, 0, 2]]
    assert report["dark_frames"] == [[0, 0, 0, 0, 0, 2, 1, 0, 0, 0, 0, 0]]
    for text in (table, (bench.folder / "out/report.html").read_text()):
        assert "2 actuators, most often number 9 (in 2 commands), 1 (in 1)" in text
        assert "2 windows, most often number 5 (in 2 frames), 6 (in 1)" in text


def test_frames_have_the_dark_windows_and_what_the_guards_did(run):
    bench, _, _, frames, _ = run
    assert not frames.slopes.any()
    assert np.argwhere(frames.dark).tolist() == [[0, 5], [0, 17], [1, 5], [1, 6], [1, 17], [1, 18]]
    assert_array_equal(frames.gain_share[:5], [1, 1, 1, 1, 6 / 7])  # A quarter less, in whole sevenths.
    assert frames.walking.tolist() == [False] * 6 + [True]
    assert (frames[4].gain_share, frames[6].walking, frames[6].muted, frames[0].dark.sum()) == (6 / 7, True, False, 2)
    recorded = tau0.Recording(bench.folder / "night").frames
    for name in ("dark", "gain_share", "walking", "muted", "guard"):
        assert name in recorded
        assert_array_equal(recorded[name], getattr(frames, name), name, strict=True)
    assert_array_equal(recorded["DARK"][[1, 0], 6], [True, False])


def test_a_released_recording_has_them_too(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "released/0.1.0.tar.gz") as archive:
        archive.extractall(tmp_path)
    recording = tau0.Recording(tmp_path / "night-portable")
    frames = recording.frames
    assert recording.closed is None
    assert frames["gain_share"][:].tolist() == [1] * 34
    assert not frames["walking"][:].any()
    assert_array_equal(frames["dark"][:].sum(1), 2 * frames["dark_windows"][:] * (frames["outcome"] == "sent"))
    assert recording.changes[1]["mirrors[0].range"] is None


def test_a_change_has_the_range_and_the_masks(run):
    first, *_, last = tau0.Recording(run[0].folder / "night").changes.values()
    assert [first[f"mirrors[1].{key}"] for key in ("range", "disabled", "limit")] == [None, None, 10_000]
    assert_array_equal(last["mirrors[1].range"], [[0] * 10, [1] * 10])
    assert_array_equal(last["mirrors[1].disabled"], np.eye(10)[4])
    assert (last["mirrors[1].limit"], last["mirrors[1].slaved"], last["mirrors[0].range"]) == (1, None, None)


def test_an_export_tells_what_it_has_no_place_for(run):
    notes = export(run[0], run[0].folder / "night").config
    for words in ("a guard had lowered, which the time filter lacks: 2", "in limited steps: 1", "are 0: 2"):
        assert words in notes
    assert "mirror dm: it had disabled or slaved actuators" in notes
    assert "mirror tilt: it had" not in notes


def test_an_analysis_leaves_out_frames_that_had_lost_their_gain(run, tmp_path):
    bench = run[0]
    night = shutil.copytree(bench.folder / "night", tmp_path / "night")

    def lengthen(rows):
        rows = rows[[2] * 1000]
        rows["SERIAL"] = rows["FRAME"] = np.arange(1000)
        rows["SLOPES"] = np.random.default_rng(1).normal(size=(1000, 24))
        rows["GUARD"][300:400], rows["GUARD"][400:490] = 7 * 32, 2 * 32
        return rows

    rewrite(night, "frames-000000", lengthen)
    output = bench.tau0("analyze", night, "--out", tmp_path / "out")
    assert json.loads((tmp_path / "out/analysis.json").read_text())["frames"]["used"] == 898
    assert "a guard had lowered the gain in 10% of the frames" in output


def test_the_status_has_the_age_of_the_last_command(bench):
    with start(bench, "--closed") as (cam, rtc):
        assert rtc.status()["age_s"] is None
        before = time.monotonic()
        cam.send(LIT)
        after = time.monotonic()
        cam.send(0 * LIT)
        least = time.monotonic() - after
        status = rtc.status()
        assert least <= status["age_s"] <= time.monotonic() - before
        assert (status["frames"]["held"], status["dark_windows"]) == (1, 12)


def test_python_sets_and_gets_a_range_and_masks(bench):
    with start(bench, actuators=400, grid=stored(bench, "grid", np.ones((20, 20)))) as (_, rtc):
        lows, highs = -np.linspace(1, 2, 400, dtype="f4"), np.linspace(3, 4, 400, dtype="f4")
        below = np.nextafter(np.float32(0.3), np.float32(0))  # Rounding must not widen it.
        for given, low, high in [((0, 0.3), 0, below), ((lows, highs), lows, highs), ([-1, highs], -1, highs)]:
            rtc.set({"mirrors[1].range": given})
            assert_array_equal(rtc.get("mirrors[1].range"), [low + 0 * lows, high + 0 * highs])
        rtc.set({"mirrors[dm].range": rtc.get("mirrors[1].range") / 2})
        assert rtc.status()["parameters"]["mirrors[1].limit"] == 2

        for key in ("mirrors[1].disabled", "mirrors[1].slaved"):
            mask = np.arange(400) % 2 == 1
            for given in (np.flatnonzero(mask), range(1, 400, 2), mask, mask.astype(float), mask.reshape(20, 20)):
                rtc.set({key: []})
                assert not rtc.get(key).any()
                rtc.set({key: given})
                assert_array_equal(rtc.get(key), mask)
            rtc.set({key: [0, 1]})
            assert np.flatnonzero(rtc.get(key)).tolist() == [0, 1]
            for given, words in [(mask.astype(int), "give it as bool"), ([400], "399"), (mask[1:], "400")]:
                with pytest.raises(tau0.InputError, match=words):
                    rtc.set({key: given})
            rtc.set({key: None})
            with pytest.raises(tau0.InputError, match="is not set"):
                rtc.get(key)
        bench.ctl("set", f"mirrors[1].disabled={list(range(300))}".replace(" ", ""))
        assert rtc.get("mirrors[1].disabled").sum() == 300
        assert rtc.get("mirrors[1].neighbours")[:, 20].tolist() == [20, 21, 0, 40]
