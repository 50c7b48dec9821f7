"""Cameras and mirrors of a small linear bench, over UDP, with the faults that a real one has.

Each frame waits for the commands of the last, so nothing depends on the machine's speed. Frames are lost by leaving
their numbers out, as a free-running camera's would be.
"""

import socket
import struct
import threading
import time
from collections import deque

import numpy as np
from ports import reserve_port

HEAD = struct.Struct(">IHHHHIdHHHH")
CELLS = 6
WINDOW = 6
SITES = np.indices((CELLS, CELLS))[::-1].reshape(2, -1)  # x, then y.
BIAS = 100
READ_NOISE = 2


def grid_response(side=CELLS + 1):
    """The slopes of Gaussian actuators on a square grid that spans the sensor."""
    places = np.indices((side, side))[::-1].reshape(2, 1, -1) * CELLS / (side - 1) - 0.5
    away = (SITES[:, :, None] - places) * (side - 1) / CELLS
    return np.concatenate(-2.4 * away * np.exp(-1.2 * (away**2).sum(0)))


def tilt_response():
    return np.kron(np.eye(2), np.ones((CELLS**2, 1)))


def _socket():
    made = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    made.bind(("127.0.0.1", 0))
    return made


class Camera:
    """One of any type, whose slopes are in proportion to the wavefront's while those are small."""

    def __init__(self, kind, name, folder):
        self.kind = kind
        self.gain = {"shack-hartmann": 1, "slopes": 1, "pyramid": 0.3, "pixels": 0.3}[kind]
        self.entry = {"name": name, "type": kind}
        if kind == "slopes":
            self.entry["count"] = 2 * CELLS**2
            return
        side = CELLS * WINDOW if kind == "shack-hartmann" else 3 * CELLS
        self.entry |= {"width": side, "height": side}
        self.dark = BIAS + np.random.default_rng(5).normal(0, 3, (side, side))
        if kind == "shack-hartmann":
            self.entry |= {"window": WINDOW, "grid": {"count": [CELLS, CELLS]}}
            return
        valid = np.ones((CELLS, CELLS))
        if kind == "pyramid":
            self.entry["pupils"] = [[1, 1], [10, 1], [1, 10], [10, 10]]
        else:
            valid = np.zeros((side, side))
            valid[3 : 3 + 2 * CELLS, 3 : 3 + CELLS] = 1
        np.save(folder / f"{name}-valid.npy", valid)
        self.entry["valid"] = f"{name}-valid.npy"

    def light(self, slopes):
        """Of a source whose brightest pixel is about 1."""
        x, y = slopes.reshape(2, CELLS, CELLS)
        if self.kind == "shack-hartmann":
            along_x, along_y = np.exp(-((np.arange(WINDOW) - 2.5 - np.array([x, y])[..., None]) ** 2) / 1.2)
            return np.einsum("ijy,ijx->iyjx", along_y, along_x).reshape(self.dark.shape)
        image = np.zeros_like(self.dark)
        x, y = np.tanh(2 * self.gain * np.array([x, y])) / 2
        if self.kind == "pixels":
            image[3 : 3 + 2 * CELLS, 3 : 3 + CELLS] = 1 + np.concatenate([x, y])
        else:
            for (left, top), share in zip(self.entry["pupils"], (-x - y, x - y, y - x, x + y), strict=True):
                image[top : top + CELLS, left : left + CELLS] = 1 + share
        return image


class Optics:
    """It writes the bench's configuration, uncalibrated. Its public attributes may change while it runs."""

    def __init__(self, bench, kinds=("shack-hartmann",), responses=None, limit=4.0):
        self.responses = responses or [grid_response()]  # For each mirror, slopes × actuators.
        # The share of a command that shows in each frame from its own.
        self.steps = [[0, 0, 1] for _ in self.responses]
        self.aberration = np.random.default_rng(2).normal(0, 0.05, 2 * CELLS**2)
        self.peak = 2000
        self.full_scale = 65535
        self.slope_noise = 0.01  # Of a camera that sends slopes.
        self.lost_frames = 0
        self.lost_commands = 0
        self.pause_s = 0
        self.is_silent = False
        self.repeats_frames = False  # Until it is answered, since a controller that rebuilds its loop misses one.
        self.before_frame = lambda: None
        self.spoil = lambda frame: None  # Changes the pixels before they are digitised.
        self.number = 1000
        self.switch = bench.folder / "light"
        self.switch.write_text("lamp")
        self.cameras = [Camera(kind, f"wfs{index}", bench.folder) for index, kind in enumerate(kinds)]
        self.commands = [deque([np.zeros(response.shape[1])] * 40, 40) for response in self.responses]
        self.largest_command = 0
        self.random = np.random.default_rng(1)
        self._sender = _socket()
        self._mirrors = [_socket() for _ in self.responses]
        self._addresses = [("127.0.0.1", reserve_port()) for _ in self.cameras]
        for camera, address in zip(self.cameras, self._addresses, strict=True):
            camera.entry["source"] = "udp://{}:{}".format(*address)
        bench.config = {
            "format": 1,
            "rate_hz": 1000,
            "lock_step": True,
            "sensors": [camera.entry for camera in self.cameras],
            "reconstructor": {"matrix": None},
            "controller": {"gain": 0.4, "leak": 0.01},
            "mirrors": [
                {"name": f"dm{index}", "actuators": response.shape[1], "limit": limit}
                | {"sink": "udp://{}:{}".format(*mirror.getsockname())}
                for index, (response, mirror) in enumerate(zip(self.responses, self._mirrors, strict=True))
            ],
        }
        self._is_running = True
        self._thread = threading.Thread(target=self._run)

    def start(self):
        self._thread.start()

    def close(self):
        self._is_running = False
        if self._thread.ident:
            self._thread.join()
        for made in (self._sender, *self._mirrors):
            made.close()

    def switches(self):
        """The arguments with which `calibrate all` works the light."""
        return ("--light-off", f"printf off > {self.switch}", "--lamp-on", f"printf lamp > {self.switch}")

    def interaction(self):
        return np.vstack([camera.gain * np.hstack(self.responses) for camera in self.cameras])

    def wavefront_slopes(self):
        return self.aberration + sum(
            response @ sum(share * past[-lag] for lag, share in enumerate(step) if share)
            for response, step, past in zip(self.responses, self.steps, self.commands, strict=True)
        )

    def _frame(self, camera, slopes):
        if camera.kind == "slopes":
            return (camera.gain * slopes + self.random.normal(0, self.slope_noise, slopes.size)).astype("<f4")
        light = camera.light(slopes) * (0 if self.switch.read_text() == "off" else self.peak)
        noise = self.random.normal(0, 1, light.shape) * np.sqrt(light + READ_NOISE**2)
        frame = camera.dark + light + noise
        self.spoil(frame)
        return np.clip(np.round(frame), 0, self.full_scale).astype("<u2")

    def _send_frames(self):
        for data, address in zip(self._frames, self._addresses, strict=False):
            self._sender.sendto(HEAD.pack(0, 0, 0, 0, 1, self._sent, 0, 1, 1, len(data), 0) + data, address)

    def _command(self, mirror):
        mirror.settimeout(0.05)
        while self._is_running:
            try:
                packet = mirror.recv(65536)
            except TimeoutError:
                if self.repeats_frames:
                    self._send_frames()
                continue
            if HEAD.unpack_from(packet)[5] == self._sent:
                return np.frombuffer(packet, "<f4", offset=HEAD.size).astype(float)
        return None

    def _run(self):
        while self._is_running:
            if self.is_silent or self.pause_s:
                time.sleep(self.pause_s or 0.01)
            if self.is_silent:
                continue
            self.before_frame()
            self.number = self._sent = (self.number + 1) % 2**32
            is_lost = self.random.random() < self.lost_frames
            slopes = self.wavefront_slopes()
            self._frames = [] if is_lost else [self._frame(camera, slopes).tobytes() for camera in self.cameras]
            self._send_frames()
            for mirror, past in zip(self._mirrors, self.commands, strict=True):
                command = None if is_lost else self._command(mirror)
                past.append(past[-1] if command is None or self.random.random() < self.lost_commands else command)
                self.largest_command = max(self.largest_command, np.abs(past[-1]).max())
