"""A recording that has lost anything says so: in the exit status, the report, tau0 replay and Python."""

import json
import resource
import shutil

import numpy as np
import pytest
import tau0
from harness import eventually
from small_disk import fill, held_open, small_disk
from udp_camera import Camera

PIXELS = np.full((128, 128), 500, "u2")


def send(camera, count):
    for _ in range(count):
        camera.send(PIXELS)


def wait_for_rows(bench, count):
    eventually(lambda: bench.ctl("status")["recording"]["rows"] == count)


def reported(bench):
    return json.loads((bench.folder / "run/report.json").read_text())["recording"]


@pytest.mark.parametrize("is_killed", [False, True])
def test_an_end_that_a_full_disk_cut_off_is_never_taken_for_whole(bench, is_killed):
    place = bench.folder / "disk"
    options = ["--closed", "--record", place / "night", "--record-pixels", 1, "--out", bench.folder / "run"]
    with Camera(bench) as camera:
        controller = bench.run(*options, wrapper=small_disk(place, "4m"))
        with held_open(controller, place) as disk:
            send(camera, 5)
            wait_for_rows(bench, 5)
            fill(disk)
            send(camera, 25)
            controller.wait_for("recording the frames fails")
            if is_killed:
                eventually(lambda: '"rows": 0' not in (disk / "night/completeness.json").read_text())
                controller.popen.kill()
            else:
                bench.ctl("stop")
            output = controller.ends_with(-9 if is_killed else 1)
            folder = shutil.copytree(disk / "night", bench.folder / "night")

    with pytest.warns(UserWarning, match="not whole"):
        recording = tau0.Recording(folder)
    assert recording.closed is not is_killed
    loss = f"{recording.lost['rows']} row"
    for options in ([], ["--verify"]):
        assert f"is not whole: {loss}" in bench.tau0("replay", folder, *options, status=2)
    accepted = bench.tau0("replay", folder, "--verify", "--partial")
    assert loss in accepted
    assert f"{len(recording.frames)} commands confirmed" in accepted
    if not is_killed:
        assert recording.lost["rows"] + len(recording.frames) == 30
        assert f"{len(recording.frames)} rows of frames, {loss}" in output
        assert reported(bench)["lost"]["rows"] == recording.lost["rows"]
        assert f"is not whole:</b> {loss}" in (bench.folder / "run/report.html").read_text()


@pytest.mark.parametrize(
    ("removed", "lost_rows"), [("", 8), ("frames-000000.fits", 8), ("pixels-000000.fits", 0), ("changes.fits", 0)]
)
def test_files_that_are_removed_raise_an_alarm_and_count_as_lost(bench, removed, lost_rows):
    folder = bench.folder / "night"
    with Camera(bench) as camera:
        controller = bench.run("--record", folder, "--record-pixels", 1, "--out", bench.folder / "run")
        send(camera, 5)
        wait_for_rows(bench, 5)
        (folder / removed).unlink() if removed else shutil.rmtree(folder)
        send(camera, 3)
    controller.wait_for("alarm: files of the recording")
    assert any("were removed" in alarm["text"] for alarm in bench.ctl("status")["alarms"])
    wait_for_rows(bench, 8 - lost_rows)
    bench.ctl("stop")
    assert "is not whole" in controller.ends_with(1)
    assert (reported(bench)["rows"], reported(bench)["lost"]["rows"]) == (8 - lost_rows, lost_rows)
    assert reported(bench)["lost"]["files"] >= 1
    bench.tau0("replay", folder, status=2)


def test_a_folder_that_is_renamed_loses_nothing(bench):
    with Camera(bench) as camera:
        controller = bench.run("--record", bench.folder / "night", "--record-pixels", 1, "--out", bench.folder / "run")
        send(camera, 5)
        wait_for_rows(bench, 5)
        folder = (bench.folder / "night").rename(bench.folder / "renamed")
        send(camera, 3)
    bench.ctl("stop")
    controller.ends_with(0)
    assert (reported(bench)["rows"], reported(bench)["loss"]) == (8, None)
    assert "8 commands confirmed" in bench.tau0("replay", folder, "--verify")


def change_on_a_full_disk(bench, changes, status):
    """Return the recording, of a frame for each change."""
    place = bench.folder / "disk"
    with Camera(bench) as camera:
        options = ["--closed", "--record", place / "night", "--record-pixels", 1]
        controller = bench.run(*options, wrapper=small_disk(place, "12m"))
        with held_open(controller, place) as disk:
            ballast = fill(disk)
            bench.ctl("set", "mirrors.dm.user_offset=0.01")  # A new array, which has no room reserved.
            controller.wait_for("recording the parameters and events fails")
            for change in range(changes):
                bench.ctl("set", f"controller.gain={change / 100}")
                send(camera, 1)
            if status == 0:
                ballast.unlink()
            bench.ctl("stop")
            controller.ends_with(status)
            return shutil.copytree(disk / "night", bench.folder / "night")


def test_small_changes_outlast_a_full_disk(bench):
    folder = change_on_a_full_disk(bench, 40, status=0)
    assert list(tau0.Recording(folder).changes) == list(range(1, 43))
    assert "40 commands confirmed" in bench.tau0("replay", folder, "--verify")


def test_changes_that_never_reach_the_disk_are_counted(bench):
    output = bench.tau0("replay", change_on_a_full_disk(bench, 2, status=1), status=2)
    assert "3 parameter sets LOST" in output
    assert "events LOST" in output


@pytest.mark.slow
def test_large_changes_wait_for_the_disk_in_bounded_memory(bench):
    np.save(bench.folder / "long.npy", np.zeros((18_000, 241), "f4"))  # 16 of these are over 256 MiB.
    place = bench.folder / "disk"
    controller = bench.run("--record", place / "night", wrapper=small_disk(place, "24m"))
    with held_open(controller, place) as disk:
        ballast = fill(disk)
        for _ in range(20):
            bench.ctl("set", f"disturbance.sequence={bench.folder}/long.npy", "disturbance.first_frame=0")
            controller.wait_for("recording the parameters and events fails")
        ballast.unlink()
        bench.ctl("stop")
        assert "4 parameter sets LOST" in controller.ends_with(1)


def test_a_dump_that_fails_is_a_loss(bench):
    bench.config["safety"] |= {"unsent_frames": 3}
    folder = bench.folder / "faults"
    with Camera(bench) as camera:
        controller = bench.run("--closed", "--dump", folder)
        (folder / "fault-0001").write_text("in the way")
        for _ in range(3):
            camera.send(PIXELS, is_whole=False)
        send(camera, 1)
    controller.wait_for("were not dumped")
    bench.ctl("stop")
    assert "1 dump LOST" in controller.ends_with(1)


def test_a_disk_that_refuses_even_the_count_of_the_losses_cannot_hide_them(bench):
    folder = bench.folder / "night"
    with Camera(bench) as camera:
        controller = bench.run("--record", folder)
        resource.prlimit(controller.popen.pid, resource.RLIMIT_FSIZE, (0, 0))
        send(camera, 3)
    bench.ctl("stop")
    controller.ends_with(1)
    assert "is not whole" in bench.tau0("replay", folder, status=2)
    with pytest.warns(UserWarning, match="not whole"):
        tau0.Recording(folder)
