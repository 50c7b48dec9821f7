"""The UDP source and sink over cables, which are veth pairs, to a second host, which is a network namespace."""

import ctypes
import json
import os
import select
import socket
import struct
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
import tau0
from harness import HANG_LIMIT_S, eventually

pytestmark = pytest.mark.hosts
HEAD = struct.Struct(">I4HId4H")
SLOPES = 64
CLONE_NEWNET = 0x40000000
CAMERA_PORT, MIRROR_PORT = 5000, 5001


def host(family, cable, end):
    """End 1 is the controller's, and 2 is the far one."""
    return f"10.77.{cable}.{end}" if family == socket.AF_INET else f"fd77:{cable}::{end}"


def url(address, port):
    return f"udp://[{address}]:{port}" if ":" in address else f"udp://{address}:{port}"


def ip(words, prefix=""):
    subprocess.run(f"{prefix} ip {words}".split(), check=True)


class Network:
    def __init__(self, pid, stack):
        self._pid = pid
        self._stack = stack

    def far_ip(self, words):
        ip(words, f"nsenter -t {self._pid} -n")

    def lay_cable(self, cable):
        ip(f"link add near{cable} type veth peer name far{cable} netns {self._pid}")
        self._stack.callback(ip, f"link del near{cable}")
        ip(f"link set near{cable} up")
        self.far_ip(f"link set far{cable} up")

    def add_address(self, family, cable, end):
        suffix = "24" if family == socket.AF_INET else "64 nodad"
        run, name = (ip, "near") if end == 1 else (self.far_ip, "far")
        run(f"address add {host(family, cable, end)}/{suffix} dev {name}{cable}")

    def connect(self, family, cable):
        self.lay_cable(cable)
        self.add_address(family, cable, 1)
        self.add_address(family, cable, 2)

    def near_socket(self, family=socket.AF_INET):
        return self._stack.enter_context(socket.socket(family, socket.SOCK_DGRAM))

    def far_socket(self, family=socket.AF_INET, kind=socket.SOCK_DGRAM, protocol=0):
        def make():
            with open(f"/proc/{self._pid}/ns/net") as namespace:
                assert ctypes.CDLL(None).setns(namespace.fileno(), CLONE_NEWNET) == 0
            return socket.socket(family, kind, protocol)

        with ThreadPoolExecutor(1) as thread:
            return self._stack.enter_context(thread.submit(make).result())

    def far_index(self, cable):
        line = subprocess.check_output(f"nsenter -t {self._pid} -n ip -o link show far{cable}".split(), text=True)
        return int(line.split(":")[0])


@pytest.fixture
def network():
    if "TAU0_IN_NAMESPACE" not in os.environ:
        pytest.skip("run this through tests/in-namespace")
    with subprocess.Popen(["unshare", "-n", "sh", "-c", "echo; exec cat"], stdin=-1, stdout=-1) as far:
        far.stdout.readline()
        with ExitStack() as stack:
            yield Network(far.pid, stack)


def packet(number):
    return HEAD.pack(0, 0, 0, 0, 1, number, 0, 1, 1, 4 * SLOPES, 0) + bytes(4 * SLOPES)


class Loop:
    """A controller in lock-step, so that the pauses of a test are no fault."""

    def __init__(self, bench, source=("127.0.0.1", CAMERA_PORT), sink=("127.0.0.1", MIRROR_PORT), **sensor):
        self.number = 0
        self.source, self.sink = url(*source), url(*sink)
        self._address = source
        np.save(bench.folder / "r.npy", np.ones((1000, SLOPES), "f4"))  # A command takes three packets.
        bench.config = {
            "format": 1,
            "rate_hz": 1000,
            "lock_step": True,
            "sensors": [{"name": "wfs", "type": "slopes", "count": SLOPES, "source": self.source} | sensor],
            "reconstructor": {"matrix": "r.npy"},
            "controller": {"gain": 0.4},
            "mirrors": [{"name": "dm", "actuators": 1000, "limit": 1, "sink": self.sink}],
        }
        self._out = bench.folder / "out"
        self.controller = bench.run("--out", self._out)
        self._rtc = tau0.connect(bench.address)

    def status(self):
        return self._rtc.status()

    def alarms(self):
        return str(self.status()["alarms"])

    def report(self):
        self.controller.popen.terminate()
        self.controller.ends_with(0)
        return json.loads((self._out / "report.json").read_text())

    def step(self, camera):
        self.number += 1
        camera.sendto(packet(self.number), self._address)
        eventually(lambda: self.status()["frame"] == self.number)


def listening_mirror(network, family):
    mirror = network.far_socket(family)
    mirror.bind(("", MIRROR_PORT))
    mirror.settimeout(HANG_LIMIT_S)
    return mirror


def received(mirror):
    """The frame numbers of the packets that are waiting."""
    numbers = []
    while select.select([mirror], [], [], 0)[0]:
        numbers.append(HEAD.unpack_from(mirror.recv(9000))[5])
    return numbers


def check_recovery(loop, camera, mirror):
    eventually(lambda: "cannot be sent" not in loop.alarms())
    loop.step(camera)
    assert [HEAD.unpack_from(mirror.recv(9000))[5] for _ in range(3)] == [loop.number] * 3
    assert received(mirror) == []


def check_refusal(loop, camera, cause):
    eventually(lambda: f"{loop.sink}: commands cannot be sent" in (alarms := loop.alarms()) and cause in alarms)
    for _ in range(5):
        loop.step(camera)


FAMILIES = pytest.mark.parametrize("family", [socket.AF_INET, socket.AF_INET6], ids=["IPv4", "IPv6"])


@FAMILIES
def test_a_mirror_that_gets_its_address_late_gets_no_stale_command(network, bench, family):
    network.lay_cable(0)
    network.add_address(family, 0, 1)
    camera, mirror = network.near_socket(), listening_mirror(network, family)
    loop = Loop(bench, sink=(host(family, 0, 2), MIRROR_PORT))
    check_refusal(loop, camera, "its host does not answer on near0")
    network.add_address(family, 0, 2)
    check_recovery(loop, camera, mirror)
    assert loop.report()["send_failures"] == 5


@FAMILIES
def test_the_controller_starts_without_a_route_to_its_mirror(network, bench, family):
    camera, mirror = network.near_socket(), listening_mirror(network, family)
    loop = Loop(bench, sink=(host(family, 0, 2), MIRROR_PORT))
    check_refusal(loop, camera, "Network is unreachable")
    network.connect(family, 0)
    check_recovery(loop, camera, mirror)


def test_a_cable_that_is_pulled_while_commands_flow_brings_no_stale_one(network, bench):
    network.connect(socket.AF_INET, 0)
    camera, mirror = network.near_socket(), listening_mirror(network, socket.AF_INET)
    loop = Loop(bench, sink=("10.77.0.2", MIRROR_PORT))
    check_recovery(loop, camera, mirror)
    for _ in range(3):
        with ThreadPoolExecutor(1) as thread:
            pulled = thread.submit(network.far_ip, "link set far0 down")
            while not pulled.done():
                loop.number += 1
                camera.sendto(packet(loop.number), ("127.0.0.1", CAMERA_PORT))
                time.sleep(0.0001)
            pulled.result()
        check_refusal(loop, camera, "link of near0 is down")
        received(mirror)  # Those from before the cable was pulled.
        network.far_ip("link set far0 up")
        check_recovery(loop, camera, mirror)


def test_a_host_that_vanishes_while_the_link_stays_up_is_noticed(network, bench):
    network.connect(socket.AF_INET, 0)
    ip("ntable change name arp_cache dev near0 base_reachable 200 delay_probe 100 retrans 200")  # Or it takes a minute.
    camera, mirror = network.near_socket(), listening_mirror(network, socket.AF_INET)
    loop = Loop(bench, sink=("10.77.0.2", MIRROR_PORT))
    check_recovery(loop, camera, mirror)
    network.far_ip("address flush dev far0")
    eventually(lambda: loop.step(camera) or "does not answer" in loop.alarms())
    check_refusal(loop, camera, "its host does not answer on near0")
    network.add_address(socket.AF_INET, 0, 2)
    check_recovery(loop, camera, mirror)


def test_a_default_route_does_not_take_the_commands_of_a_mirror_whose_link_has_gone(network, bench):
    network.connect(socket.AF_INET, 0)
    network.connect(socket.AF_INET, 1)
    ip("route add default via 10.77.1.2")
    camera, mirror = network.near_socket(), listening_mirror(network, socket.AF_INET)
    loop = Loop(bench, sink=("10.77.0.2", MIRROR_PORT))
    check_recovery(loop, camera, mirror)
    ip("link set near0 down")
    check_refusal(loop, camera, "the route now leads to a gateway")
    ip("link set near0 up")
    check_recovery(loop, camera, mirror)


def test_a_mirror_behind_a_gateway_is_served(network, bench):
    network.connect(socket.AF_INET, 0)
    network.far_ip("address add 10.78.0.2/32 dev far0")
    ip("route add 10.78.0.0/24 via 10.77.0.2")
    camera, mirror = network.near_socket(), listening_mirror(network, socket.AF_INET)
    check_recovery(Loop(bench, sink=("10.78.0.2", MIRROR_PORT)), camera, mirror)


@FAMILIES
def test_a_second_host_is_named_and_a_camera_restarts_on_a_new_port(network, bench, family):
    network.connect(family, 0)
    source = (host(family, 0, 1), CAMERA_PORT)
    camera, second = network.far_socket(family), network.near_socket(family)
    loop = Loop(bench, source, sender=host(family, 0, 2))
    for _ in range(20):
        second.sendto(packet(loop.number + 5), source)
        loop.step(camera)
    eventually(lambda: f":{second.getsockname()[1]} are refused" in loop.alarms())
    assert loop.status()["frames"]["sent"] == 20

    restarted = network.far_socket(family)
    time.sleep(1)
    for loop.number in (9000, 9001):
        restarted.sendto(packet(loop.number), source)
    loop.step(restarted)
    assert loop.status()["frames"]["sent"] == 21


@FAMILIES
def test_a_bad_checksum_is_not_blamed_on_the_controller(network, bench, family):
    network.connect(family, 0)
    source = (host(family, 0, 1), CAMERA_PORT)
    camera, raw = network.far_socket(family), network.far_socket(family, socket.SOCK_RAW, socket.IPPROTO_UDP)
    loop = Loop(bench, source)
    loop.step(camera)
    for _ in range(5):
        loop.number += 1
        data = packet(loop.number)
        raw.sendto(struct.pack(">4H", camera.getsockname()[1], CAMERA_PORT, 8 + len(data), 1) + data, (source[0], 0))
        loop.step(camera)
        loop.step(camera)
    report = loop.report()
    assert report["frames"] == {"total": 16, "sent": 11, "held": 0, "dropped": 5, "late": 0}
    counters = report["sensors"][0]["counters"]
    assert (counters["lost_on_wire"], counters["socket_overflow"]) == (5, 0)
    assert "bad UDP checksum" in loop.controller.output()
    assert "overflowed" not in loop.controller.output()


@FAMILIES
def test_a_multicast_group_comes_only_from_the_named_interface(network, bench, family):
    group = ("239.0.0.1" if family == socket.AF_INET else "ff15::1", CAMERA_PORT)
    cameras = []
    for cable in (0, 1):
        network.connect(family, cable)
        cameras.append(network.far_socket(family))
        index = network.far_index(cable)
        if family == socket.AF_INET:
            cameras[-1].setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, struct.pack("8xi", index))
        else:
            cameras[-1].setsockopt(socket.IPPROTO_IPV6, socket.IPV6_MULTICAST_IF, index)
    other = network.near_socket(family)
    other.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    other.bind(group)
    other.settimeout(HANG_LIMIT_S)
    request = socket.inet_pton(family, group[0]) + bytes(4 if family == socket.AF_INET else 0)
    join = (socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP)
    if family == socket.AF_INET6:
        join = (socket.IPPROTO_IPV6, socket.IPV6_JOIN_GROUP)
    other.setsockopt(*join, request + struct.pack("i", socket.if_nametoindex("near1")))

    loop = Loop(bench, group, interface="near0")
    cameras[1].sendto(packet(0), group)
    assert other.recv(9000) == packet(0)
    loop.step(cameras[0])
    report = loop.report()
    assert (report["frames"]["total"], report["sensors"][0]["counters"]["wrong_sender"]) == (1, 0)
