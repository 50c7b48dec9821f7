"""Python as the cameras and the mirrors: tau0.LockStep and tau0.launch, against the real controller."""

import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
import tau0
from harness import HANG_LIMIT_S, PROGRAM, eventually

TYPES = {"u8": np.uint8, "u16": np.uint16, "i16": np.int16, "f32": np.float32}
SHAPE, SLOPES, LONG = (6, 10), 5, 20_000  # A command of 80 kB is more than any datagram.


def write_config(folder, **changes):
    """Five sensors and two mirrors, on addresses that launch must not use."""
    np.save(folder / "valid.npy", np.ones(SHAPE))
    count = len(TYPES) * SHAPE[0] * SHAPE[1] + SLOPES
    matrix = np.zeros((2 + LONG, count), np.float32)
    matrix[:, -SLOPES:] = np.random.default_rng(1).normal(size=(2 + LONG, SLOPES))
    np.save(folder / "matrix.npy", matrix)
    image = {"type": "pixels", "height": SHAPE[0], "width": SHAPE[1], "valid": "valid.npy"}
    sensors = [{"name": kind, "pixel_type": kind, "source": "udp://127.0.0.1:9", "topic": 1} | image for kind in TYPES]
    config = {
        "format": 1,
        "rate_hz": 100,
        "sensors": [*sensors, {"name": "s", "type": "slopes", "count": SLOPES, "frame_offset": -3}],
        "reconstructor": {"matrix": "matrix.npy"},
        "controller": {"gain": 0.5},
        "mirrors": [{"name": "tt", "actuators": 2, "limit": 100}, {"name": "dm", "actuators": LONG, "limit": 100}],
        "safety": {"walk_share": 1},
    }
    (folder / "config.json").write_text('/* "a" */ // b\n' + json.dumps(config | changes))
    return folder / "config.json", matrix[:, -SLOPES:]


def frame(seed):
    random = np.random.default_rng(seed)
    return [*random.uniform(1, 200, (len(TYPES), *SHAPE)), random.normal(size=SLOPES)]


@pytest.fixture(scope="module")
def loop(tmp_path_factory):
    path, matrix = write_config(tmp_path_factory.mktemp("loop"), telemetry={"pixels_every": 1, "seconds": 0.5})
    with tau0.launch(path, "--engine", "cpu", program=PROGRAM) as (rtc, link):
        yield rtc, link, matrix


@pytest.fixture
def running(bench):
    bench.config["lock_step"] = True
    return bench.run("--closed")


def spots(seed):
    return np.random.default_rng(seed).integers(500, 1000, (128, 128))


def test_each_sensor_gets_its_pixels_and_each_mirror_gives_its_command(loop):
    rtc, link, matrix = loop
    rtc.open_loop()
    link.step(*frame(0))
    rtc.close_loop()
    state = 0
    for seed in range(1, 12):
        images = frame(seed)
        command = link.step(np.asfortranarray(images[0]), images[1].ravel(), images[2].tolist(), *images[3:])
        state -= 0.5 * matrix @ images[-1]
        assert link.outcome == "sent"
        np.testing.assert_allclose(command, state, atol=1e-4)
    seen = rtc.take(1, first_frame=link.frame, pixels_every=1)[0]
    assert np.array_equal(seen.command, command)
    for found, image, kind in zip(seen.pixels, images, TYPES.values(), strict=False):
        assert np.array_equal(found, (image if kind == np.float32 else np.rint(image)).astype(kind))
    assert link.mirrors == {"tt": slice(0, 2), "dm": slice(2, 2 + LONG)}


@pytest.mark.parametrize(("sensor", "value", "outcome"), [(1, 0, "dark"), (4, np.nan, "non_finite")])
def test_a_held_frame_returns_the_last_command_and_says_why(loop, sensor, value, outcome):
    rtc, link, _ = loop
    rtc.close_loop()
    before = link.step(*frame(20))
    images = frame(21)
    images[sensor][:] = value
    assert np.array_equal(link.step(*images), before)
    assert link.outcome == outcome
    assert not np.array_equal(link.step(*frame(22)), before)
    assert link.outcome == "sent"


@pytest.mark.parametrize(
    ("sensor", "image", "words"),
    [
        (0, np.ones(SHAPE[::-1]), r"(?s)u8: .* \(10, 6\), but needs \(6, 10\).*transposed"),
        (4, np.ones(SLOPES + 1), r"s: .* shape \(6,\)"),
        (0, np.full(SHAPE, 255.6), "value 256, but u8 holds 0 to 255"),
        (1, np.full(SHAPE, -1), "value -1, but u16"),
        (2, np.full(SHAPE, np.nan), "value nan, but i16"),
        (3, np.full(SHAPE, 1e39), r"value 1e\+39, but f32"),
        (3, np.ones(SHAPE, complex), "complex128, but needs real"),
        (3, [[1], [1, 2]], "not an array"),
    ],
)
def test_a_wrong_image_is_refused_and_nothing_is_sent(loop, sensor, image, words):
    rtc, link, _ = loop
    link.step(*frame(30))
    number, images = link.frame, frame(31)
    images[sensor] = image
    with pytest.raises(tau0.InputError, match=words):
        link.step(*images)
    with pytest.raises(tau0.InputError, match="given 1 images, but needs one for each sensor: u8, u16"):
        link.step(image)
    link.step(*frame(32))
    assert list(rtc.take(2, first_frame=number).outcome) == ["sent", "sent"]
    assert link.frame == number + 1


def test_a_second_script_goes_on_from_the_first_and_hears_of_the_controllers_death(bench, running):
    with tau0.LockStep(bench.path) as first:
        last = [first.step(spots(seed)) for seed in range(3)][-1]
        with pytest.raises(tau0.StateError, match="has a camera already"):
            tau0.LockStep(bench.path)
    with pytest.raises(tau0.StateError, match="closed"):
        first.step(spots(0))
    with tau0.LockStep(bench.path) as second:
        assert last.any()
        assert np.array_equal(second.command, last)
        second.step(spots(3))
        assert (second.frame, second.outcome) == (3, "sent")
        running.popen.kill()
        running.popen.wait()
        with pytest.raises(tau0.LinkError, match="controller has ended"):
            second.step(spots(4))
    with pytest.raises(tau0.LinkError, match="no controller"):
        tau0.LockStep(bench.path)


@pytest.mark.real_time
def test_a_stopped_controller_is_a_timeout_and_its_late_answer_is_not_taken_for_the_next(bench, running):
    with tau0.LockStep(bench.path, timeout_s=1) as link:
        running.popen.send_signal(signal.SIGSTOP)
        os.waitpid(running.popen.pid, os.WUNTRACED)
        try:
            with pytest.raises(tau0.LinkError, match="not answered for 1 s"):
                link.step(spots(0))
        finally:
            running.popen.send_signal(signal.SIGCONT)
        link.step(np.zeros((128, 128)))
        assert (link.frame, link.outcome) == (1, "dark")


def test_a_configuration_that_does_not_fit_is_refused(bench, running):
    def refusal(words):
        with pytest.raises(tau0.InputError, match=words):
            tau0.LockStep(bench.save())

    bench.config["sensors"][0]["width"] = 64
    refusal("another size")
    bench.config["lock_step"] = False
    refusal('needs "lock_step": true')
    bench.config["mirrors"][0]["sink"] = "udp://127.0.0.1:9"
    refusal("needs shm://")
    bench.config["mirrors"] = []
    refusal('list of "mirrors"')


def test_launch_gives_the_controllers_refusal_and_leaves_nothing(tmp_path):
    path, _ = write_config(tmp_path, controller={"gain": 0.5, "lek": 0})
    before = set(tmp_path.iterdir())
    with pytest.raises(tau0.InputError, match=r"config\.json: .*lek"), tau0.launch(path, program=PROGRAM):
        pass
    with pytest.raises(tau0.InputError, match="cannot start"), tau0.launch(path, program=tmp_path / "none"):
        pass
    assert set(tmp_path.iterdir()) == before


def test_launch_stops_its_controller_after_an_exception(bench):
    night = bench.folder / "night"
    with pytest.raises(KeyError), tau0.launch(bench.save(), "--record", night, program=PROGRAM) as (_, link):
        link.step(spots(0))[link.mirrors["none"]]
    assert tau0.Recording(night).closed
    assert len(tau0.Recording(night).frames["frame"]) == 1
    assert not list(bench.folder.glob(".*"))


@pytest.mark.slow
def test_the_controller_ends_with_a_script_that_is_killed(bench):
    night = bench.folder / "night"
    script = "import os, sys, tau0\nwith tau0.launch(*sys.argv[2:], program=sys.argv[1]): os.kill(os.getpid(), 9)"
    subprocess.run([sys.executable, "-c", script, PROGRAM, bench.save(), "--record", night], timeout=HANG_LIMIT_S)
    eventually(lambda: tau0.Recording(night).closed)
