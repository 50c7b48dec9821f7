"""The loop across two hosts, which are network namespaces with a cable between them, through every failure.

The second has a name of its own too, and a clock that is a day ahead where the kernel has time namespaces.
"""

import os
import select
import signal
import subprocess
import threading
import time
from contextlib import contextmanager, suppress

import numpy as np
import pytest
import tau0
from harness import HANG_LIMIT_S, eventually
from ranks import ACTUATORS, System, UdpDevices, is_gone, mpirun, needs_mpi, pause, processes_of

pytestmark = [needs_mpi, pytest.mark.hosts]
HERE, THERE = "10.88.0.1", "10.88.0.2"
OTHER_CLOCK = "--time --monotonic 86400"


@pytest.fixture(scope="module")
def far_host():
    """Return the words that run a command there."""
    if "TAU0_IN_NAMESPACE" not in os.environ:
        pytest.skip("run this through tests/in-namespace")
    with subprocess.Popen(["unshare", "-n", "sh", "-c", "echo; exec cat"], stdin=-1, stdout=-1) as host:
        host.stdout.readline()
        there = f"nsenter -t {host.pid} -n"
        for command in [
            f"ip link add near type veth peer name far netns {host.pid}",
            f"ip address add {HERE}/24 dev near",
            "ip link set near up",
            f"{there} ip address add {THERE}/24 dev far",
            f"{there} ip link set far up",
            f"{there} ip link set lo up",
        ]:
            subprocess.run(command.split(), check=True)
        has_time = subprocess.run(f"unshare {OTHER_CLOCK} --fork true".split(), check=False).returncode == 0
        yield f"{there} unshare --uts {OTHER_CLOCK if has_time else ''} --fork"


@pytest.fixture
def devices(bench, far_host):
    with UdpDevices(System(bench), (HERE, HERE, THERE, THERE)) as devices:
        bench.config["mirrors"][0]["safe_shape"] = 0.25
        yield devices


def start(bench, far_host, *options):
    """Return mpirun, and the ranks' process ids."""
    shell = bench.folder / "remote-shell"
    shell.write_text(f'#!/bin/sh\nshift\nexec {far_host} sh -c "hostname far; $*"\n')
    shell.chmod(0o755)
    over_tcp = {
        "btl": "self,tcp",
        "btl_tcp_if_include": f"{HERE}/24",
        "oob_tcp_if_include": f"{HERE}/24",
        "plm_rsh_agent": shell,
    }
    transport = [word for pair in over_tcp.items() for word in ("--mca", *pair)]
    hosts = ("--host", f"{HERE},{THERE}", "--leave-session-attached")
    launcher = bench.run("--closed", "--out", bench.folder / "out", **mpirun(*hosts, *options, transport=transport))
    return launcher, processes_of(launcher)


@contextmanager
def sending_frames(devices, sensors):
    is_over = threading.Event()

    def send_frames():
        while not is_over.wait(0.005):
            devices.expose(sensors)

    camera = threading.Thread(target=send_frames)
    camera.start()
    try:
        yield
    finally:
        is_over.set()
        camera.join()


def hold_frames(bench, devices, sensors, is_wanted, paused=None):
    """Send frames from these sensors until one ends so."""
    stream = tau0.connect(bench.address).stream(first_frame=devices.number, arrays=False, timeout_s=120)
    if paused:
        pause(paused)
    with sending_frames(devices, sensors):
        next(frame for frame in stream if is_wanted(frame))
    if paused:
        os.kill(paused, signal.SIGCONT)


def recover(devices):
    """Go on until five commands have answered whole frames. Each must follow from the one before, with none between."""
    first, count = devices.number, 0
    deadline = time.monotonic() + HANG_LIMIT_S
    devices.socket.settimeout(0.05)
    while count < 5:
        assert time.monotonic() < deadline
        devices.expose()
        with suppress(TimeoutError):
            while True:
                number, command = devices.receive()
                assert number in devices.whole
                devices.check(number, command)
                count += number >= first
    devices.socket.settimeout(HANG_LIMIT_S)


def test_a_stopped_camera_and_a_paused_rank_hold_frames_and_are_named(bench, far_host, devices):
    launcher, ranks = start(bench, far_host)
    devices.step(20)
    hold_frames(bench, devices, [0, 1, 2], lambda frame: frame.outcome == "missing" and frame.sensor == 3)
    recover(devices)
    hold_frames(bench, devices, [0, 1], lambda frame: frame.outcome == "missing" and frame.sensor == 2)
    recover(devices)

    hold_frames(bench, devices, range(4), lambda frame: frame.sensor == 2 and frame.late, paused=ranks[1])
    recover(devices)
    pause(ranks[0])
    for _ in range(40):
        devices.expose()
    os.kill(ranks[0], signal.SIGCONT)
    recover(devices)

    devices.number = 70_000  # All cameras restart.
    recover(devices)
    bench.ctl("stop")
    output = launcher.ends_with(0)
    assert 'held because of sensor "wfs3" (rank 1 on far)' in output
    assert "held because rank 1 on far was late or did not answer; it has wfs2, wfs3" in output
    report = devices.report()
    assert report["untimed"] == 0
    assert report["sensors"][3]["counters"]["camera_restarts"] == 1
    assert report["ranks"][1]["clock"] == ("estimated" if "--time" in far_host else "shared")
    assert report["latency_us"]["last_pixel"]["max"] < 600e6  # The day between the clocks is not in it.


def test_a_killed_rank_ends_the_run_with_the_mirror_safe(bench, far_host, devices):
    # Else mpirun ends the root within two seconds, which a loaded machine may not be fast enough for.
    launcher, ranks = start(bench, far_host, "--enable-recovery")
    devices.step(5)
    os.kill(ranks[1], signal.SIGKILL)
    eventually(lambda: is_gone(ranks[1]))
    with sending_frames(devices, range(4)):
        eventually(lambda: is_gone(ranks[0]))
    while select.select([devices.socket], [], [], 0)[0]:  # The loop may have opened first.
        shape = devices.receive()[1]
    np.testing.assert_array_equal(shape, np.full(ACTUATORS, 0.25))
    assert "error: rank 1 on far does not answer" in launcher.wait_for("error:")
    report = devices.report()
    assert report["frames"]["sent"] == 5
    assert report["ranks"][1]["late"] > 0


def test_a_rank_ends_by_itself_when_the_root_is_killed(bench, far_host, devices):
    launcher, ranks = start(bench, far_host, "--enable-recovery")
    devices.step(5)
    os.kill(ranks[0], signal.SIGKILL)
    eventually(lambda: is_gone(ranks[1]))
    launcher.wait_for("rank 1: error: rank 0 on")
