"""The faults from the field in ../shared/faults give their right results.

test_full_accident_seeds.py has the two that need no files: the wrong sign, and a camera that renumbers.
"""

import json
import shutil
import socket
import subprocess
import sys

import numpy as np
import pytest
import tau0
from accidents import ROUNDING, WALK_STEP, largest_step
from astropy.io import fits
from frames import Found, nearest, shared_file
from inversion import Inverter
from numpy.testing import assert_array_equal
from ports import reserve_port
from ranks import HEAD

pytestmark = pytest.mark.cases


@pytest.fixture(scope="module")
def faults(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    subprocess.run([sys.executable, shared_file("faults/make"), folder], check=True)
    return folder


def replay(bench, case, safety=None, **sensor):
    """Return the controller, which has had all the frames."""
    shutil.copytree(case, bench.folder, dirs_exist_ok=True)
    bench.config = json.loads(bench.path.read_text())
    bench.config["sensors"][0] |= {"source": f"udp://127.0.0.1:{reserve_port()}"} | sensor
    bench.config["mirrors"][0]["sink"] = f"udp://127.0.0.1:{reserve_port()}"
    bench.config |= {"safety": safety} if safety else {}
    controller = bench.run("--closed", "--record", bench.folder / "night")
    bench.sim("--replay", bench.folder / "frames.fits", "--out", bench.folder / "played").ends_with(0)
    return controller


def play(bench, case, **sensor):
    """Return the commands from the last good frame on, and the status after the last frame."""
    controller = replay(bench, case, **sensor)
    status = bench.ctl("status")
    bench.ctl("stop")
    controller.ends_with(0)
    frames = tau0.Recording(bench.folder / "night").frames
    commands, is_good = np.asarray(frames["command"]), np.asarray(frames["frame"]) < 100
    assert status["frames"]["total"] == 500
    assert set(np.asarray(frames["outcome"])[is_good]) - {"skipped"} == {"sent"}
    assert 0 < np.abs(commands[is_good]).max() < 0.5
    return commands[is_good.sum() - 1 :], status


@pytest.mark.parametrize("sensor", [{}, {"min_flux": 200}], ids=["no-min_flux", "min_flux"])
def test_the_mirror_rests_when_the_shutter_closes(bench, faults, sensor):
    commands, status = play(bench, faults / "shutter-closes", **sensor)
    assert "light is gone" in str(status["alarms"])
    assert np.all(np.diff(np.abs(commands), axis=0) <= 0)
    assert largest_step(commands) <= WALK_STEP + ROUNDING


def test_lost_spots_do_not_drive_the_mirror(bench, faults):
    commands, status = play(bench, faults / "lost-spots")
    assert "dark" in str(status["alarms"])
    assert np.abs(commands).max() < 0.5


def test_a_frozen_camera_is_noticed_before_the_limit(bench, faults):
    commands, status = play(bench, faults / "frozen-camera")
    assert "frozen" in str(status["alarms"])
    assert np.abs(commands).max() < 1
    assert not commands[-1].any()


def test_a_stop_at_the_limit_leaves_the_mirror_flat(bench, faults):
    controller = replay(
        bench, faults / "frozen-camera", {"frozen_frames": 0, "runaway_frames": 0, "saturated_frames": 0}
    )
    with socket.socket(type=socket.SOCK_DGRAM) as mirror:
        mirror.bind(("127.0.0.1", int(bench.config["mirrors"][0]["sink"].rpartition(":")[2])))
        bench.ctl("stop")
        controller.ends_with(0)
        mirror.setblocking(False)
        walk = [np.frombuffer(mirror.recv(2048), "<f4", offset=HEAD.size)]
        while walk[-1].any():
            walk.append(np.frombuffer(mirror.recv(2048), "<f4", offset=HEAD.size))
    assert np.abs(walk[0]).max() > 0.5
    assert largest_step(walk) <= WALK_STEP + ROUNDING


@pytest.mark.parametrize("case", ["overscan-spots", "overscan-bright", "hexagonal-lenslets", "small-spots-no-light"])
def test_the_true_spots_are_found(bench, faults, case):
    found = Found(bench, faults / case / "frame.fits", "shack-hartmann")
    spots = fits.getdata(faults / case / "true-spots.fits")
    which, gaps = nearest(found.window_centres(), spots)
    assert sorted(which) == list(range(len(spots)))
    assert gaps.max() <= 1
    assert case != "hexagonal-lenslets" or "corners" in found.sensor


@pytest.mark.parametrize("name", ["frame.fits", "columns.fits"])
def test_a_dark_is_not_taken_for_light(bench, faults, name):
    options = ("--type", "shack-hartmann", "--out", bench.folder / "out")
    assert "no light" in bench.tau0("calibrate", "geometry", faults / "dark-taken-for-light" / name, *options, status=2)


def test_noise_is_refused_and_modes_are_not(tmp_path, faults):
    invert, modal = Inverter(tmp_path), faults / "modal-matrix-called-noise/interaction.fits"
    invert.refuses(faults / "noise-matrix-accepted/interaction.fits", saying=["pure noise", "mirror does not move"])
    assert_array_equal(invert(modal, "--noise", 0.01), invert(modal))
    assert (invert.report["kept"], invert.report["dead"]) == (20, [])


def test_modes_as_a_cube_give_the_matrix_of_their_columns(tmp_path, faults):
    invert, case = Inverter(tmp_path), faults / "modes-as-cube"
    plain = invert(case / "interaction.fits", "--modes", case / "columns.fits")
    assert_array_equal(
        invert(case / "interaction.fits", "--modes", case / "cube.fits", "--grid", case / "grid.fits"), plain
    )


@pytest.mark.parametrize(
    ("case", "saved", "plain"),
    [
        ("flat-with-corners", "nan.json frames.fits", "config.json frames.fits"),
        ("flat-with-corners", "bias.json frames.fits", "config.json frames.fits"),
        ("actuator-map-from-one", "from-one.json frames.fits", "from-zero.json frames.fits"),
        ("flattened-frames", "config.json flattened.fits", "config.json frames.fits"),
        ("lab-formats", "config.json frames.tif", "config.json frames.fits"),
        ("lab-formats", "config.json first.png", "config.json frames.fits"),
        ("lab-formats", "config.json first.mat", "config.json frames.fits"),
        ("lab-formats", "mat.json frames.fits", "config.json frames.fits"),
        ("lab-formats", "eight-bits.json eight-bits.bmp", "eight-bits.json eight-bits.fits"),
    ],
)
def test_a_file_as_a_lab_saves_it_gives_the_commands_of_the_plain_one(bench, faults, case, saved, plain):
    def commands(files, out):
        bench.tau0("process", *files.split(), "--out", bench.folder / out, cwd=faults / case)
        return np.atleast_2d(fits.getdata(bench.folder / out / "commands.fits"))

    wanted = commands(plain, "plain")
    assert wanted.any()
    assert_array_equal(commands(saved, "saved"), wanted[:1] if "first" in saved else wanted)
