"""A second sender on a camera's port, against the real program with no key about it."""

import json
import socket
import struct

import numpy as np
import pytest
import tau0
from harness import HANG_LIMIT_S, eventually
from ports import reserve_port

HEAD = struct.Struct(">I4HId4H")
SLOPES = 8


@pytest.mark.parametrize(("ahead", "sender_field"), [(0, 0), (5, 0), (50, 7)])
def test_a_second_sender_moves_no_mirror_and_an_alarm_names_it(bench, ahead, sender_field):
    source = ("127.0.0.1", reserve_port())
    with socket.socket(type=socket.SOCK_DGRAM) as devices, socket.socket(type=socket.SOCK_DGRAM) as second:
        devices.bind(("127.0.0.1", 0))
        devices.settimeout(HANG_LIMIT_S)
        second.bind(("127.0.0.1", 0))
        np.save(bench.folder / "r.npy", np.ones((2, SLOPES), "f4"))
        sink = "udp://{}:{}".format(*devices.getsockname())
        bench.config = {
            "format": 1,
            "rate_hz": 1000,
            "lock_step": True,
            "sensors": [{"name": "wfs", "type": "slopes", "count": SLOPES, "source": "udp://{}:{}".format(*source)}],
            "reconstructor": {"matrix": "r.npy"},
            "controller": {"gain": 0.4},
            "mirrors": [{"name": "dm", "actuators": 2, "limit": 1, "sink": sink}],
        }
        controller = bench.run("--closed", "--out", bench.folder / "out")
        rtc = tau0.connect(bench.address)
        answered = []

        def send(sender, number, field, slope):
            head = HEAD.pack(0, field, 0, 0, 1, number, 0, 1, 1, 4 * SLOPES, 0)
            sender.sendto(head + np.full(SLOPES, slope, "<f4").tobytes(), source)

        def step():
            number = len(answered)
            if number >= 2:
                send(second, number + ahead, sender_field, 0.05)
            send(devices, number, 0, 0)
            command = devices.recv(2048)
            answered.append(HEAD.unpack_from(command)[5])
            assert answered[-1] == number
            assert not np.frombuffer(command, "<f4", offset=HEAD.size).any()
            return str(rtc.status()["alarms"])

        for _ in range(30):
            step()
        eventually(lambda: "a second sender, {}:{},".format(*second.getsockname()) in step())
    controller.popen.terminate()
    controller.ends_with(0)
    report = json.loads((bench.folder / "out/report.json").read_text())
    assert report["frames"]["total"] == report["frames"]["sent"] == len(answered)
    assert report["sensors"][0]["counters"]["wrong_sender"] == len(answered) - 2
