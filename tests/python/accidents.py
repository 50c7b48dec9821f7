"""A small bench in numpy that is the camera and the mirror of a controller, over UDP, and to which accidents happen."""

import contextlib
import json
import re
import select
import socket
import struct
from pathlib import Path

import numpy as np
import tau0
from astropy.io import fits
from harness import HANG_LIMIT_S, eventually
from ports import reserve_port
from ranks import HEAD, launch

ACROSS, WINDOW = 8, 6
GRID = np.hypot(*(np.mgrid[: ACROSS + 1, : ACROSS + 1] - ACROSS / 2)) < ACROSS / 2 + 0.5
PLACES = np.argwhere(GRID)
ACTUATORS = len(PLACES)
NEIGHBOURS = np.argwhere(np.abs(PLACES[:, None] - PLACES).sum(axis=2) == 1)
BIAS, READ_NOISE, THRESHOLD = 100, 1.5, 4
IMAGE_SENSORS = ["shack-hartmann", "pyramid", "pixels"]
FAINT_PHOTONS = 40  # In a subaperture, whose brightest pixel then has about six sigmas.
MIN_FLUX = {"shack-hartmann": 6, "pyramid": 0.5, "pixels": 0.5}  # Just above the noise, as a calibration sets it.
WALK_STEP = 0.1  # 5% of the range from -1 to 1.
ROUNDING = 1e-6


def interaction(degrees=0.0, shift=0.0):
    turned = ((PLACES - ACROSS / 2) @ [1j, 1]) * np.exp(1j * np.radians(degrees)) + shift
    apart = ((np.argwhere(np.ones((ACROSS, ACROSS))) + 0.5 - ACROSS / 2) @ [1j, 1])[:, None] - turned
    slopes = -2 * apart * np.exp(-(np.abs(apart) ** 2) / 1.2)
    return np.vstack([slopes.real, slopes.imag])


INTERACTION = interaction()
MATRIX = np.linalg.pinv(INTERACTION, 0.15)


def largest_step(commands):
    return np.abs(np.diff(commands, axis=0)).max()


def acks_of(process):
    """Connect as a lock-step simulator does. The name is a hash, so it is looked up among the process's sockets."""
    own = set()
    for link in Path(f"/proc/{process.popen.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            own.add(str(link.readlink()))
    listed = re.findall(r"(\d+) @(tau0-ack-1-\d+)", Path(f"/proc/{process.popen.pid}/net/unix").read_text())
    name = next(name for inode, name in listed if f"socket:[{inode}]" in own)
    acks = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    acks.settimeout(HANG_LIMIT_S)
    acks.connect(("\0" + name).ljust(108, "\0"))
    return acks


class Rig:
    """Its configuration has no safety key. Change that before `start`, and the attributes between two `play`s.

    In lock-step, what a frame sets off holds from the next one. Without it, the watchdog acts in its own time.
    """

    def __init__(self, bench, seed=14):
        self.bench = bench
        self.photons = 2000  # Or a value for each subaperture, y × x.
        self.seeing = 0.15  # The turbulence's rms, in the mirror's units.
        self.wind = 1.0
        self.is_noisy = True
        self.is_frozen = False
        self.hot_pixels = 0
        self.interaction = INTERACTION
        self.number = 0
        self.time = 0
        self.commands = []  # All that the mirror has got.
        self.pictures = []
        self.shape = self._seen_shape = np.zeros(ACTUATORS)
        self._random = np.random.default_rng(seed)
        self._waves = np.exp(1j * (PLACES @ self._random.normal(0, 0.7, (2, 12)) + self._random.uniform(0, 7, 12)))
        self._speeds = self._random.uniform(0.01, 0.05, 12)
        self._acks = None
        self.camera, self.socket = socket.socket(type=socket.SOCK_DGRAM), socket.socket(type=socket.SOCK_DGRAM)
        self.socket.bind(("127.0.0.1", 0))
        self.source = ("127.0.0.1", reserve_port())
        self.second_source = None
        self.sensor = {}
        sink = "udp://{}:{}".format(*self.socket.getsockname())
        self.mirror = {"name": "dm", "actuators": ACTUATORS, "limit": 1, "sink": sink}
        bench.config = self.config = {
            "format": 1,
            "rate_hz": 1000,
            "lock_step": True,
            "sensors": [self.sensor],
            "reconstructor": {"matrix": self.array("matrix", MATRIX)},
            "controller": {"gain": 0.4, "leak": 0.01},
            "mirrors": [self.mirror],
            "telemetry": {"seconds": 10},
        }
        self.use("shack-hartmann")

    def close(self):
        for link in filter(None, (self.camera, self.socket, self._acks)):
            link.close()

    def array(self, name, values):
        np.save(self.bench.folder / f"{name}.npy", np.asarray(values, "f4"))
        return f"{name}.npy"

    def use(self, kind, has_min_flux=False):
        image = {"dark": BIAS, "threshold": THRESHOLD} | ({"min_flux": MIN_FLUX[kind]} if has_min_flux else {})
        side, pupils = ACROSS * WINDOW, [[x, y] for y in (0, ACROSS) for x in (0, ACROSS)]
        valid = self.array("valid", np.ones((ACROSS * (2 if kind == "pixels" else 1), ACROSS)))
        self.sensor.clear()
        self.sensor |= {"name": "wfs", "type": kind, "source": "udp://{}:{}".format(*self.source)} | {
            "shack-hartmann": image
            | {"width": side, "height": side, "window": WINDOW, "grid": {"count": [ACROSS] * 2}},
            "pyramid": image | {"width": 2 * ACROSS, "height": 2 * ACROSS, "pupils": pupils, "valid": valid},
            "pixels": image | {"width": ACROSS, "height": 2 * ACROSS, "valid": valid},
            "slopes": {"count": 2 * ACROSS**2},
        }[kind]
        if kind == "pixels":
            self.sensor["reference"] = self.array("reference", np.ones(2 * ACROSS**2))
        self._optical_gain = 0.25 if kind in ("pyramid", "pixels") else 1
        self.array("matrix", MATRIX / self._optical_gain)

    def add_second_camera(self):
        """It sends one slope, the exposure's time, which moves no actuator. Its numbers are `second_ahead` higher."""
        self.second_source, self.second_ahead = ("127.0.0.1", reserve_port()), 0
        source = "udp://{}:{}".format(*self.second_source)
        self.config["sensors"].append({"name": "second", "type": "slopes", "count": 1, "source": source})
        self.array("matrix", np.pad(MATRIX / self._optical_gain, ((0, 0), (0, 1))))

    def use_the_clock(self, rate_hz=1000):
        del self.config["lock_step"]
        self.config["rate_hz"] = rate_hz

    def start(self, *arguments, engine="cpu", ranks=None, record=False):
        self.out, self.recording = self.bench.folder / "out", self.bench.folder / "recording"
        options = {key: value for key, value in launch(ranks).items() if key != "program"}
        if record:
            arguments += ("--record", self.recording, "--record-pixels", 1)
        self.controller = self.bench.run("--out", self.out, *arguments, engine=engine, **options)
        self.rtc = tau0.connect(self.bench.address)
        if self.config.get("lock_step") and not ranks:
            self._acks = acks_of(self.controller)
        return self

    def _light(self, slopes):
        x, y = slopes.reshape(2, ACROSS, ACROSS) * self._optical_gain
        photons = np.broadcast_to(self.photons, x.shape)
        if self.sensor["type"] == "shack-hartmann":
            pixels = np.arange(WINDOW) - (WINDOW - 1) / 2
            along_x, along_y = (np.exp(-((pixels - np.clip(at, -2.5, 2.5)[..., None]) ** 2)) for at in (x, y))
            return np.einsum("ab,abi,abj->aibj", photons / np.pi, along_y, along_x).reshape(ACROSS * WINDOW, -1)
        x, y = np.tanh(x), np.tanh(y)
        if self.sensor["type"] == "pixels":
            return np.vstack([photons * (1 + x), photons * (1 + y)]) / 2
        return np.block([[photons * (1 + i * x) * (1 + j * y) / 4 for i in (-1, 1)] for j in (-1, 1)])

    def _expose(self):
        """The mirror answers two frames late."""
        self.time += self.wind
        turbulence = self.seeing * (self._waves @ np.exp(1j * self._speeds * self.time)).real / np.sqrt(6)
        slopes = INTERACTION @ turbulence + self.interaction @ self._seen_shape
        self._seen_shape = self.shape
        if self.is_frozen:
            return self.pictures[-1]
        if self.sensor["type"] == "slopes":
            return (slopes + self.is_noisy * self._random.normal(0, 0.01, slopes.shape)).astype("<f4")
        light = self._light(slopes)
        light.flat[37 : 37 + 31 * self.hot_pixels * (light.size // 128) : 31 * (light.size // 128)] += 5000
        if self.is_noisy:
            light = self._random.poisson(light) + self._random.normal(0, READ_NOISE, light.shape)
        return np.rint(BIAS + light).astype("<u2")

    def emit(self, picture):
        """Send the next frame, and wait for nothing."""
        frames = [(picture, self.number, self.source)]
        if self.second_source:
            frames.append((np.array(self.time, "<f4"), self.number + self.second_ahead, self.second_source))
        for values, number, source in frames:
            self.camera.sendto(HEAD.pack(0, 0, 0, 0, 1, number, 0, 1, 1, values.nbytes, 0) + values.tobytes(), source)
        self.number += 1

    def receive(self, wait_s=0):
        """Return the commands that have come since the last call."""
        first = len(self.commands)
        while select.select([self.socket], [], [], wait_s if len(self.commands) == first else 0)[0]:
            packet = self.socket.recv(2048)
            self.answered = HEAD.unpack_from(packet)[5]
            self.shape = np.frombuffer(packet, "<f4", offset=HEAD.size)
            self.commands.append(self.shape)
        return np.reshape(self.commands[first:], (-1, ACTUATORS))

    def _has_ended(self):
        last = self.number - 1
        return (len(self.receive(0.002)) and self.answered == last) or self.status()["frame"] == last

    def play(self, count, picture=None):
        """Send so many frames, each once the last has ended, and return the commands that came."""
        first = len(self.commands)
        for _ in range(count):
            self.pictures.append(self._expose() if picture is None else picture)
            self.emit(self.pictures[-1])
            if self._acks:
                self._acks.send(struct.pack("I", self.number - 1))
                assert self._acks.recv(8)[5], f"frame {self.number - 1} never ended"
            else:
                eventually(self._has_ended)
            self.receive()
        return np.reshape(self.commands[first:], (-1, ACTUATORS))

    def renumber(self, number):
        """Start again from this number. Two frames are lost before a controller believes that."""
        self.number = number
        for _ in range(2):
            self.emit(self.pictures[-1])

    def status(self):
        return self.rtc.status()

    def alarms(self):
        return "\n".join(alarm["text"] for alarm in self.status()["alarms"])

    def telemetry(self, first=0):
        return self.rtc.take(self.number - first, first_frame=first)

    def assert_untroubled(self):
        status = self.status()
        assert (status["loop"], status["alarms"]) == ("closed", [])
        assert not [event for event in status["events"] if event["kind"] == "alarm"]
        assert status["frames"]["sent"] == status["frames"]["total"] == self.number

    def stop(self):
        """Return the commands that the stop brought."""
        self.rtc.stop()
        self.controller.ends_with(0)
        return self.receive()

    def report(self):
        return json.loads((self.out / "report.json").read_text())

    def verify(self, engine="cpu"):
        """Stop, and check that the recording gives the same commands again."""
        self.stop()
        self.bench.tau0("replay", self.recording, "--verify", **launch(None, engine))

    def process(self, **options):
        """Return the commands of `tau0 process` for the pictures so far."""
        np.save(frames := self.bench.folder / "frames.npy", self.pictures)
        out = self.bench.folder / f"processed-{len(list(self.bench.folder.glob('processed-*')))}"
        self.bench.tau0("process", self.bench.path, frames, "--engine", "cpu", "--out", out, **options)
        return fits.getdata(out / "commands.fits", memmap=False)
