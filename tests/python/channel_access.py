"""The IOC as a process, and pyepics as its client. Nothing here may run outside a network namespace."""

import functools
import os
import socket
import sys
import uuid
from types import SimpleNamespace

import numpy as np
import pytest
from harness import HANG_LIMIT_S, eventually

NO_ALARM, MINOR, MAJOR, INVALID = range(4)
WRITE, STATE, COMM, UDF = 2, 7, 9, 17
SERVER_PORT, REPEATER_PORT = 5064, 5065


@functools.cache
def client_library():
    if "TAU0_IN_NAMESPACE" not in os.environ:
        pytest.skip("run this through tests/in-namespace, which keeps EPICS searches and beacons inside")
    os.environ |= {"EPICS_CA_ADDR_LIST": "127.0.0.1", "EPICS_CA_AUTO_ADDR_LIST": "NO"}
    with socket.socket(type=socket.SOCK_DGRAM) as repeater:  # Else the library starts one, which outlives the tests.
        repeater.bind(("0.0.0.0", REPEATER_PORT))
        repeater.detach()
    from epics import ca

    return ca


class Ioc:
    def __init__(self, bench, *options, **variables):
        """It has a prefix of its own, so that no channel of an earlier test can reach it."""
        self.ca = client_library()
        self.prefix = f"T{uuid.uuid4().hex[:6]}:"
        arguments = ("--at", bench.address, "--period", 0.02, "--timeout", HANG_LIMIT_S, *options)
        self.process = bench.spawn(
            "-m", "tau0.epics", self.prefix, *arguments, program=sys.executable, env=os.environ | variables
        )
        self._channels = {}

    def wait_until_ready(self, times=1):
        """Channels are made anew, since the client library waits 10 s before it looks for one that it has lost."""
        eventually(lambda: self.process.output().count("ready: ") == times or self.process.popen.poll() is not None)
        assert self.process.popen.poll() is None, self.process.output()
        self.disconnect()
        return self

    def disconnect(self):
        while self._channels:
            self.ca.clear_channel(self._channels.popitem()[1])

    def channel(self, name):
        if name not in self._channels:
            self._channels[name] = self.ca.create_channel(self.prefix + name)
            assert self.ca.connect_channel(self._channels[name], timeout=HANG_LIMIT_S), name
        return self._channels[name]

    def read(self, name):
        """The value with its alarm, and what a display needs."""
        channel = self.channel(name)
        kind = self.ca.promote_type(channel, use_ctrl=True)
        found = SimpleNamespace(**self.ca.get_with_metadata(channel, ftype=kind, timeout=HANG_LIMIT_S))
        found.alarm = (found.severity, found.status)
        return found

    def get(self, name):
        return self.ca.get(self.channel(name), timeout=HANG_LIMIT_S)

    def wait_for(self, name, value):
        eventually(lambda: np.array_equal(self.get(name), value))

    def wait_for_alarm(self, name, severity, status):
        eventually(lambda: self.read(name).alarm == (severity, status))

    def text(self, name):
        return bytes(self.get(name)).rstrip(b"\0").decode()

    def put(self, name, value):
        """Return the record's alarm once the write has ended."""
        assert self.ca.put(self.channel(name), value, wait=True, timeout=HANG_LIMIT_S) == 1
        return self.read(name).alarm
