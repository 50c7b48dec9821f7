"""docs/examples/pyrtc_bridge.py, between a real controller and streams such as pyRTC 2 makes."""

import os
import signal
import socket
import sys
import uuid
from pathlib import Path

import numpy as np
import pyshmem
import pytest
import tau0
from astropy.io import fits
from exporting import configure_small
from harness import HANG_LIMIT_S, PROGRAM, eventually
from numpy.testing import assert_array_equal
from ports import reserve_port

EXAMPLE = Path(__file__).parents[2] / "docs/examples/pyrtc_bridge.py"
SHAPE, ACTUATORS = (12, 16), 3
FRAMES = np.random.default_rng(0).integers(20, 60_000, (20, *SHAPE), np.uint16)
FIRST_ID = 500
DYING_WRITER = """
import os, signal, sys, pyshmem
with pyshmem.open(sys.argv[1]).write_view() as frame:
    frame[:6] = 7
    os.kill(os.getpid(), signal.SIGKILL)
"""
FAST_WRITER = """
import itertools, sys, pyshmem
stream = pyshmem.open(sys.argv[1])
for number in itertools.count():
    with stream.write_view() as frame:
        for row in frame:
            row[:] = 1 + number % 60000
"""


class Site:
    """pyRTC's sensor and corrector, with the controller and the bridge."""

    def __init__(self, bench):
        self.bench, self.streams = bench, {}
        self.names = {kind: f"test-{uuid.uuid4().hex[:12]}-{kind}" for kind in ("wfs", "wfc", "signal")}
        configure_small(bench)
        del bench.config["simulator"]
        bench.config |= {"lock_step": True, "safety": {"frozen_frames": 0}}
        bench.config["mirrors"][0]["safe_shape"] = 0.5
        bench.address = f"127.0.0.1:{reserve_port(socket.SOCK_STREAM)}"

    def create(self, kind, shape=None, dtype=None):
        pyshmem.unlink_quiet(self.names[kind])
        if kind in self.streams:
            self.streams[kind].close()
        usual = {"wfs": (SHAPE, np.uint16), "wfc": ((ACTUATORS,), np.float32)}[kind]
        self.streams[kind] = pyshmem.create(
            self.names[kind], shape=shape or usual[0], dtype=dtype or usual[1], notify=True
        )

    def start_streams(self):
        self.create("wfs")
        self.create("wfc")

    def start_controller(self, *options):
        arguments = ("--closed", "--engine", "cpu", "--control", self.bench.address, *options)
        self.controller = self.bench.spawn("run", self.bench.save(), *arguments)
        self.controller.wait_for("ready")
        self.rtc = tau0.connect(self.bench.address)

    def start_bridge(self):
        config = self.bench.config
        arguments = [config["sensors"][0]["source"], config["mirrors"][0]["sink"], "--rate", config["rate_hz"]]
        arguments += ["--slopes-from", self.bench.address, *(f"--{kind}={name}" for kind, name in self.names.items())]
        environment = os.environ | {"LD_LIBRARY_PATH": str(PROGRAM.parent / "drivers/c")}
        self.bridge = self.bench.spawn(EXAMPLE, *arguments, program=sys.executable, env=environment)

    def wait_until(self, word, **times):
        def is_so():
            assert self.bridge.popen.poll() is None, self.bridge.output()
            return all(self.bridge.output().count(f"{kind}: {word}") >= count for kind, count in times.items())

        eventually(is_so)

    def start(self):
        self.start_streams()
        self.start_controller()
        self.start_bridge()
        self.wait_until("attached", wfs=1, wfc=1, signal=1)

    def kill_a_writer(self):
        self.bench.tau0("-c", DYING_WRITER, self.names["wfs"], program=sys.executable, status=-signal.SIGKILL)

    def play(self, rows):
        """Return the command that carries each frame's id."""
        commands = []
        for row in rows:
            self.streams["wfs"].write(FRAMES[row], frame_id=FIRST_ID + row)
            commands.append(self.read(self.streams["wfc"], FIRST_ID + row))
        return commands

    @staticmethod
    def read(stream, frame_id):
        found = stream.read_publication()
        while found.frame_id != frame_id:
            found = stream.read_after_publication(found.count, timeout=HANG_LIMIT_S)
        return found.payload

    def processed(self):
        """The slopes and commands of `tau0 process`."""
        folder = self.bench.folder
        np.save(folder / "frames.npy", FRAMES)
        self.bench.tau0("process", self.bench.save(), folder / "frames.npy", "--engine", "cpu", "--out", folder / "out")
        slopes, commands = (fits.getdata(folder / f"out/{name}.fits") for name in ("slopes", "commands"))
        assert len(np.unique(commands, axis=0)) == len(FRAMES)
        return slopes, commands


@pytest.fixture
def site(bench, monkeypatch):
    monkeypatch.setenv("PYSHMEM_LOCK_DIR", str(bench.folder / "locks"))
    made = Site(bench)
    yield made
    made.bridge.popen.kill()
    made.bridge.popen.wait()
    for stream in made.streams.values():
        stream.close()
    for name in made.names.values():
        pyshmem.unlink_quiet(name)


@pytest.mark.parametrize("order", ["bridge controller streams", "streams bridge controller"])
def test_it_gives_the_commands_and_slopes_of_tau0_process(site, order):
    for part in order.split():
        getattr(site, "start_" + part)()
        if part == "bridge":
            site.wait_until("waiting", wfs=1, wfc=1)
    site.wait_until("attached", wfs=1, wfc=1, signal=1)
    slopes, commands = site.processed()
    with pyshmem.open(site.names["signal"]) as viewer:
        for row in range(len(FRAMES)):
            assert_array_equal(site.play([row])[0], commands[row])
            assert_array_equal(site.read(viewer, FIRST_ID + row), slopes[row])


def test_each_side_may_restart(site):
    site.start()
    slopes, commands = site.processed()
    assert_array_equal(site.play(range(5)), commands[:5])

    site.start_streams()
    site.wait_until("attached", wfs=2, wfc=2)
    assert_array_equal(site.play(range(5, 10)), commands[5:10])

    site.bridge.popen.kill()
    site.bridge.ends_with(-signal.SIGKILL)
    site.start_bridge()
    site.wait_until("attached", wfs=1, wfc=1, signal=1)
    assert_array_equal(site.play(range(10, 15)), commands[10:15])

    site.controller.popen.terminate()
    site.controller.ends_with(0)
    eventually(lambda: list(site.streams["wfc"].read()) == [0.5] * ACTUATORS)
    site.bridge.wait_for("no slopes: no controller answers")
    attached = site.bridge.output().count("signal: attached")
    site.start_controller()
    site.wait_until("attached", signal=attached + 1)
    assert_array_equal(site.play(range(5)), commands[:5])
    with pyshmem.open(site.names["signal"]) as viewer:
        assert_array_equal(site.read(viewer, FIRST_ID + 4), slopes[4])


def test_a_frame_whose_writer_died_is_left_out(site):
    site.start()
    _, commands = site.processed()
    site.play(range(3))
    site.kill_a_writer()
    eventually(lambda: site.streams["wfs"].write_sequence < 0)
    assert_array_equal(site.play(range(3, 6)), commands[3:6])


@pytest.mark.parametrize("after_a_crash", [False, True])
def test_no_frame_is_torn_by_a_writer_that_never_waits(site, after_a_crash):
    site.start_streams()
    if after_a_crash:  # Which no reader has noticed.
        site.kill_a_writer()
        site.streams["wfs"].write(FRAMES[0])
    site.start_controller("--record", site.bench.folder / "night", "--record-pixels", 1)
    site.start_bridge()
    site.wait_until("attached", wfs=1, wfc=1)
    writer = site.bench.spawn("-c", FAST_WRITER, site.names["wfs"], program=sys.executable)
    eventually(lambda: site.rtc.status()["frames"]["sent"] >= 100)
    writer.popen.kill()
    site.rtc.stop()
    images = tau0.Recording(site.bench.folder / "night").pixels["pixels_0"][:]
    assert len(np.unique(images)) > 10
    assert_array_equal(images.min(axis=(1, 2)), images.max(axis=(1, 2)))


@pytest.mark.parametrize(
    ("kind", "shape", "dtype", "words"),
    [
        ("wfs", SHAPE, np.int32, "take wfs_raw"),
        ("wfs", SHAPE[::-1], np.uint16, "this side has frames of 12 × 16"),
        ("wfc", (ACTUATORS + 1,), np.float32, "this side has commands for 4 actuators"),
        ("wfc", (ACTUATORS,), np.float64, "needs a float32 vector"),
    ],
)
def test_a_stream_that_does_not_fit_ends_it_with_the_cause(site, kind, shape, dtype, words):
    site.start_streams()
    site.create(kind, shape, dtype)
    site.start_controller()
    site.start_bridge()
    sensor = site.streams["wfs"]
    eventually(lambda: sensor.write(np.ones(sensor.shape)) or site.bridge.popen.poll() is not None)
    assert words in site.bridge.ends_with(1)
