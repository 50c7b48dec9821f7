"""Kills a controller, and starts it again with the same command while its camera, mirror and a reader stay."""

import re
import socket
import time
from pathlib import Path

import tau0
from audit import require
from harness import Bench, Process, eventually
from ports import reserve_port

FRAMES = 200


def start(bench: Bench, arguments: tuple) -> Process:
    controller = bench.spawn(*arguments)
    eventually(lambda: "ready" in controller.output() or controller.popen.poll() is not None)
    require(controller.popen.poll() is None, f"the controller did not start: {controller.output()}")
    return controller


def kill_and_restart(bench: Bench, transport: str, engine: str) -> str:
    """Return a line on how it went."""
    devices = ((bench.config["sensors"][0], "source"), (bench.config["mirrors"][0], "sink"))
    if transport == "udp":
        for device, key in devices:
            device[key] = f"udp://127.0.0.1:{reserve_port()}"
    segments = [Path("/dev/shm/tau0." + device[key][6:]) for device, key in devices if transport == "shm"]
    address = f"127.0.0.1:{reserve_port(socket.SOCK_STREAM)}"
    arguments = ("run", bench.save(), "--closed", "--engine", engine, "--control", address, "--out", bench.folder)

    first = start(bench, arguments)
    simulator = bench.sim()
    rtc = tau0.connect(address)
    eventually(lambda: rtc.status()["frames"]["sent"] >= FRAMES)
    next(rtc.stream(pixels_every=10))
    with socket.create_connection(("127.0.0.1", int(address.split(":")[1]))) as reader:
        reader.sendall(b"GET /v1/telemetry?last=1000 HTTP/1.1\r\nHost: localhost\r\n\r\n")
        asked = time.monotonic()
        most_sent = rtc.status()["frames"]["sent"]
        first.popen.kill()
        first.popen.wait()
        killed = time.monotonic()
        most_sent += int((killed - asked) * bench.config["rate_hz"]) + 10  # And those that were on their way.
        # The guardian removes the mirror's, but not the camera's.
        require(all(path.exists() for path in segments[:1]), "kill -9 left no shared memory, so this proves nothing")
        second = start(bench, arguments)
    restart_s = time.monotonic() - killed

    eventually(lambda: rtc.status()["frames"]["sent"] >= most_sent + FRAMES)
    next(rtc.stream(pixels_every=10))
    second.popen.terminate()
    second.ends_with(0)
    simulator.popen.terminate()
    answered = int(re.findall(r"(\d+) answered", simulator.ends_with(0))[0]) - most_sent
    require(answered > 0, f"over {transport}, no command of the second controller reached the mirror")
    require(not any(path.exists() for path in segments), "shared memory is left after an orderly end")
    return f"{transport}: ready again after {restart_s:.2f} s, and the mirror got at least {answered} more commands"
