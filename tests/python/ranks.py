"""A small system of four sensors for several ranks, its commands by numpy, and cameras and a mirror over UDP."""

import json
import os
import re
import shutil
import signal
import socket
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from harness import HANG_LIMIT_S, HOST_GPU_PROGRAM, PROGRAM, eventually
from ports import reserve_port

SIDE, ACTUATORS = 12, 21
SLOPES = [8, 18, 8, 5]
HEAD = struct.Struct(">IHHHHIdHHHH")
ON_ONE_MACHINE = ("--mca", "btl", "self,vader", "--mca", "oob_tcp_if_include", "lo")

needs_mpi = pytest.mark.skipif(
    not shutil.which("mpirun") or b"libmpi." not in subprocess.check_output(["ldd", PROGRAM]),
    reason="this build has no MPI, or mpirun is missing",
)


def mpirun(*options, transport=ON_ONE_MACHINE):
    """Return the options of a Process. Open MPI itself leaks, and its hwloc would call on displays."""
    wrapper = ("mpirun", "--allow-run-as-root", "--oversubscribe", "--mca", "pml", "ob1", *transport, *options)
    variables = {"ASAN_OPTIONS": "detect_leaks=0", "HWLOC_COMPONENTS": "-gl,-opencl"}
    return {"wrapper": wrapper, "env": os.environ | variables, "stdin": subprocess.DEVNULL}


def launch(ranks, engine="cpu"):
    options = mpirun("-n", ranks) if ranks else {}
    return options | {"program": HOST_GPU_PROGRAM if engine == "cuda" else PROGRAM}


def processes_of(launcher):
    """Return the process id of each rank that this mpirun has started, by rank."""
    found, pending = {}, [launcher.popen.pid]
    while pending:
        process = Path(f"/proc/{pending.pop()}")
        for task in process.glob("task/*/children"):
            pending += map(int, task.read_text().split())
        if rank := re.search(rb"\0OMPI_COMM_WORLD_RANK=(\d+)", (process / "environ").read_bytes()):
            found[int(rank[1])] = int(process.name)
    return found


def pause(process_id):
    os.kill(process_id, signal.SIGSTOP)
    tasks = Path(f"/proc/{process_id}/task")
    eventually(lambda: all("(stopped)" in (task / "status").read_text() for task in tasks.iterdir()))


def is_gone(process_id):
    try:
        return "(zombie)" in Path(f"/proc/{process_id}/status").read_text()
    except OSError:
        return True


class System:
    """Two Shack-Hartmann sensors, a pyramid and upstream slopes. It replaces the bench's configuration."""

    def __init__(self, bench, frames=12):
        random = np.random.default_rng(8)
        self.bench = bench
        self.matrix = random.uniform(-0.2, 0.2, (ACTUATORS, sum(SLOPES))).astype("f4")
        self.references = [random.uniform(-0.1, 0.1, count).astype("f4") for count in SLOPES]
        self.frames = [random.integers(1, 4000, (frames, SIDE, SIDE), dtype="u2") for _ in range(3)]
        self.frames.append(random.normal(size=(frames, SLOPES[3])).astype("f4"))
        interaction = random.uniform(-0.2, 0.2, self.matrix.T.shape)
        arrays = {"matrix": self.matrix, "interaction": interaction, "pupil": np.ones((2, 2))}
        arrays |= {f"reference{s}": values for s, values in enumerate(self.references)}
        for name, values in arrays.items():
            np.save(bench.folder / f"{name}.npy", values)
        image = {"width": SIDE, "height": SIDE}
        sensors = [
            image | {"type": "shack-hartmann", "window": 6, "grid": {"count": [2, 2]}},
            image | {"type": "shack-hartmann", "window": 4, "grid": {"count": [3, 3]}},
            image | {"type": "pyramid", "pupils": [[1, 1], [7, 1], [1, 7], [7, 7]], "valid": "pupil.npy"},
            {"type": "slopes", "count": SLOPES[3]},
        ]
        bench.config = {
            "format": 1,
            "rate_hz": 1000,
            "frame_timeout_us": 600_000_000,
            "sensors": [s | {"name": f"wfs{i}", "reference": f"reference{i}.npy"} for i, s in enumerate(sensors)],
            "reconstructor": {"matrix": "matrix.npy"},
            "controller": {"gain": 0.4, "leak": 0.02},
            "mirrors": [{"name": "dm", "actuators": ACTUATORS, "limit": 100}],
            "safety": {"max_skew": 0},  # These cameras are one script, which a loaded machine delays between them.
        }

    def slopes(self, frame):
        parts = []
        for pixels, window in ((self.frames[0][frame], 6), (self.frames[1][frame], 4)):
            tiles = pixels.astype(float).reshape(SIDE // window, window, -1, window).swapaxes(1, 2)
            place = np.arange(window) - (window - 1) / 2
            sums = [(tiles * weight).sum(axis=(2, 3)) for weight in (place, place[:, None])]
            parts.append((np.array(sums) / tiles.sum(axis=(2, 3))).ravel())
        a, b, c, d = (self.frames[2][frame][y : y + 2, x : x + 2].astype(float) for y in (1, 7) for x in (1, 7))
        parts.append(np.array([b + d - a - c, c + d - a - b]).ravel() / (a + b + c + d).mean())
        return np.concatenate([*parts, self.frames[3][frame]]) - np.concatenate(self.references)

    def process(self, ranks=None, engine="cpu", status=0):
        """Return the slopes and the commands, or the output if it is to fail."""
        files = [self.bench.folder / f"frames{s}.npy" for s in range(4)]
        for file, frames in zip(files, self.frames, strict=True):
            np.save(file, frames)
        out = self.bench.folder / "out"
        arguments = ("process", self.bench.save(), *files, "--out", out, "--engine", engine)
        output = self.bench.tau0(*arguments, status=status, **launch(ranks, engine))
        return (
            output if status else [fits.getdata(out / name, memmap=False) for name in ("slopes.fits", "commands.fits")]
        )


class UdpDevices:
    """The cameras and the mirror of a System. It follows the integrator, and checks every command against it."""

    def __init__(self, system, hosts=("127.0.0.1",) * 4):
        self.system, self.bench = system, system.bench
        self.number = 500
        self.whole = set()
        self.state = np.zeros(ACTUATORS)
        self.socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self.socket.bind((hosts[0], 0))
        self.socket.settimeout(HANG_LIMIT_S)
        self.camera = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self.camera.bind((hosts[0], 0))
        self.addresses = [(host, reserve_port()) for host in hosts]
        for sensor, address in zip(self.bench.config["sensors"], self.addresses, strict=True):
            sensor["source"] = "udp://{}:{}".format(*address)
        self.bench.config["mirrors"][0]["sink"] = "udp://{}:{}".format(*self.socket.getsockname())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()
        self.camera.close()

    def index(self, number):
        return number % len(self.system.frames[0])

    def expose(self, sensors=range(4)):
        """Send a frame from these sensors, and return its number."""
        number, self.number = self.number, self.number + 1
        if len(sensors) == len(self.addresses):
            self.whole.add(number)
        for s in sensors:
            data = self.system.frames[s][self.index(number)].tobytes()
            self.camera.sendto(HEAD.pack(0, 0, 0, 0, 1, number, 0, 1, 1, len(data), 0) + data, self.addresses[s])
        return number

    def receive(self):
        packet = self.socket.recv(2000)
        return HEAD.unpack_from(packet)[5], np.frombuffer(packet, "<f4", ACTUATORS, HEAD.size)

    def check(self, number, command):
        self.state = 0.98 * self.state - 0.4 * self.system.matrix @ self.system.slopes(self.index(number))
        np.testing.assert_allclose(command, self.state, atol=1e-5, rtol=0)

    def step(self, count=1):
        for _ in range(count):
            number = self.expose()
            answered, command = self.receive()
            assert answered == number
            self.check(number, command)

    def report(self):
        return json.loads((self.bench.folder / "out" / "report.json").read_text())
