"""tau0 ctl record: recordings that start and stop while the loop runs, and the last seconds."""

import json
import threading

import numpy as np
import pytest
import tau0
from harness import eventually
from plain_http import request
from small_disk import fill, held_open, small_disk
from udp_camera import Camera


def spots(seed):
    random = np.random.default_rng(seed)
    frame = random.integers(95, 105, (128, 128), dtype="u2")
    frame[3::8, 3::8] += random.integers(500, 1500, (16, 16), dtype="u2")
    frame[4::8, 4::8] += random.integers(500, 1500, (16, 16), dtype="u2")
    return frame


def start(bench, *options, **keys):
    bench.config |= {"lock_step": True, "telemetry": {"seconds": 0.2}} | keys
    bench.config["safety"] |= {"saturated_frames": 0, "runaway_frames": 0}
    controller = bench.run("--closed", "--record-root", bench.folder / "nights", *options)
    return controller, tau0.LockStep(bench.path)


def step(camera, count):
    return [camera.step(spots(camera.frame or 0)) for _ in range(count)]


@pytest.mark.parametrize("law", [{}, {"numerator": [0.6, 0.4]}], ids=["integrator", "iir"])
def test_a_recording_holds_exactly_the_frames_between_and_verifies(bench, law):
    bench.config["controller"] |= law
    controller, camera = start(bench)
    with camera:
        step(camera, 7)
        bench.ctl("set", "controller.gain=0.25")
        for name in ("HD 1234+β&c=%41", "second"):
            folder = bench.folder / "nights" / name
            assert bench.ctl("record", "start", name, "--pixels", 1)["folder"] == str(folder)
            assert bench.ctl("status")["recording"]["folder"] == str(folder)
            first, commands = camera.frame + 1, step(camera, 5)
            bench.ctl("set", "controller.leak=0.125")
            commands += step(camera, 6)
            answer = bench.ctl("record", "stop")
            assert (answer["rows"], answer["first_frame"], answer["last_frame"]) == (11, first, first + 10)
            step(camera, 3)

            recording = tau0.Recording(folder)
            assert (recording.closed, recording.lost) == (True, {})
            assert list(recording.frames["frame"][:]) == list(range(first, first + 11))
            assert np.array_equal(recording.frames["command"][:], commands)
            output = bench.tau0("replay", folder, "--verify")
            assert f"{9 if law else 10} commands confirmed" in output
            assert f"starts from the first {2 if law else 1}" in output
    status = bench.ctl("status")
    assert (status["recording"], status["alarms"], status["frames"]["sent"]) == (None, [], 35)
    bench.ctl("stop")
    controller.ends_with(0)


def test_no_frame_is_lost_while_frames_keep_coming(bench):
    _, camera = start(bench, telemetry={"seconds": 3})  # It holds them all, so the disk's speed does not matter.
    rtc = tau0.connect(bench.address)

    def among_frames(*words):
        """Return the answer, and the newest frame before and after the request."""
        before, is_done = camera.frame, threading.Event()

        def send():
            for _ in range(200):
                if not is_done.is_set():
                    step(camera, 1)

        thread = threading.Thread(target=send)
        thread.start()
        try:
            return bench.ctl(*words), before, rtc.status()["frame"]
        finally:
            is_done.set()
            thread.join()
            step(camera, 1)

    with camera:
        step(camera, 1)
        for turn in range(3):
            _, before_start, after_start = among_frames("record", "start", f"turn{turn}", "--pixels", 1)
            among_frames("set", f"controller.gain={0.3 + turn / 100}")
            among_frames("save", bench.folder / f"state{turn}")
            among_frames("load", bench.folder / "state0")
            answer, before_stop, after_stop = among_frames("record", "stop")
            assert before_start < answer["first_frame"] <= after_start + 1
            assert before_stop <= answer["last_frame"] <= after_stop
            assert answer["rows"] == answer["last_frame"] - answer["first_frame"] + 1
            assert f"{answer['rows'] - 1} commands confirmed" in bench.tau0("replay", answer["folder"], "--verify")
    assert rtc.status()["frames"]["sent"] == camera.frame + 1


def test_the_last_seconds_are_saved_with_the_parameters_that_they_had(bench):
    _, camera = start(bench, telemetry={"seconds": 0.05, "pixels_every": 1})
    with camera:
        assert "no frame to save" in bench.ctl("record", "last", "early", status=1)
        commands = step(camera, 60)
        for gain in (0.1, 0.2):
            bench.ctl("set", f"controller.gain={gain}")
            commands += step(camera, 10)
    for name, options, count in (("short", ["--seconds", 0.015], 15), ("all", [], 50)):
        answer = bench.ctl("record", "last", name, *options)
        assert (answer["rows"], answer["last_frame"]) == (count, 79)
        assert np.array_equal(tau0.Recording(answer["folder"]).frames["command"][:], commands[-count:])
        assert f"{count - 1} commands confirmed" in bench.tau0("replay", answer["folder"], "--verify")
    assert sorted(path.name for path in (bench.folder / "nights").iterdir()) == ["all", "short"]


def test_a_name_cannot_leave_the_root_and_nothing_is_overwritten(bench):
    root, outside = bench.folder / "nights", bench.folder / "outside"
    _, camera = start(bench)
    with camera:
        step(camera, 2)
    outside.mkdir()
    (root / "link").symlink_to(outside)
    (root / "dangling").symlink_to(outside / "new")
    (root / "file").write_text("mine")
    (root / "folder").mkdir()
    for action in ("start", "last"):
        for name in ("../outside/a", outside / "a", "..", ".", "a/b", "link/a", "", "a\nb", "x" * 201):
            assert "a recording's name needs" in bench.ctl("record", action, name, status=2)
        for name in ("link", "dangling", "file", "folder"):
            assert "exists already" in bench.ctl("record", action, name, status=2)
        assert request(bench, "POST", f"/v1/record/{action}?name=a%00b")[0] == 400
        assert request(bench, "POST", f"/v1/record/{action}?nme=a")[0] == 400
    assert not [*outside.iterdir(), *(root / "folder").iterdir()]
    assert sorted(path.name for path in root.iterdir()) == ["dangling", "file", "folder", "link"]
    assert (root / "file").read_text() == "mine"


def test_requests_that_do_not_fit_the_state_change_nothing(bench):
    controller, camera = start(bench, "--out", bench.folder / "run")
    assert "no recording is running" in bench.ctl("record", "stop", status=1)
    folder = bench.ctl("record", "start")["folder"]
    assert "running already" in bench.ctl("record", "start", "other", status=1)
    for words in (["record"], ["record", "pause"], ["record", "stop", "x"], ["record", "last", "--pixels", 1]):
        bench.ctl(*words, status=2)
    with camera:
        step(camera, 4)
    bench.ctl("stop")
    assert "4 rows" in controller.ends_with(0)
    assert tau0.Recording(folder).closed
    assert [str(path) for path in (bench.folder / "nights").iterdir()] == [folder]

    bench.run()
    assert "--record-root DIR" in bench.ctl("record", "start", "x", status=1)
    assert "is for --control" in bench.tau0("run", bench.path, "--record-root", bench.folder, status=2)


def test_a_fault_is_dumped_from_the_recordings_start_on_and_beside_other_dumps(bench):
    _, camera = start(bench, "--dump", bench.folder / "dumps")
    with camera:
        step(camera, 5)
        folder = bench.ctl("record", "start", "night", "--pixels", 1)["folder"]
        step(camera, 5)
        bench.ctl("set", "safety.unsent_frames=3")
        for _ in range(3):
            camera.step(np.zeros((128, 128)))
    bench.ctl("record", "stop")
    (dump,) = tau0.Recording(folder).faults
    assert list(dump.frames["frame"][:]) == list(range(5, 13))
    assert "4 commands confirmed" in bench.tau0("replay", dump.folder, "--verify")
    (whole,) = eventually(lambda: tau0.Recording(bench.folder / "dumps").faults)
    assert len(whole.frames) == 13


def test_a_full_disk_fails_the_stop_and_the_run_but_leaves_no_alarm_standing(bench):
    place = bench.folder / "disk"
    bench.config["lock_step"] = True
    with Camera(bench) as camera:
        options = ("--closed", "--record-root", place, "--out", bench.folder / "run")
        controller = bench.run(*options, wrapper=small_disk(place, "4m"))
        with held_open(controller, place) as disk:
            bench.ctl("record", "start", "cut", "--pixels", 1)
            ballast = fill(disk)
            for seed in range(5):
                camera.send(spots(seed))
            assert "is not whole: 5 rows LOST" in bench.ctl("record", "stop", status=1)
            assert "No space left" in request(bench, "POST", "/v1/record/start?name=full")[1].decode()
            assert not (disk / "full").exists()
            assert bench.ctl("status")["alarms"] == []
            ballast.unlink()
            bench.ctl("record", "start", "whole")
            bench.ctl("stop")
            assert "cut is not whole" in controller.ends_with(1)
    assert json.loads((bench.folder / "run/report.json").read_text())["recording"]["folder"].endswith("cut")
