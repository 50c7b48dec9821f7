"""A Python function as the control law: what it gets, what the limits make of its result, and each way to fail."""

import contextlib
import json
import os
import signal
import socket
import struct
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tau0
from harness import HANG_LIMIT_S, Bench, eventually
from small_loop import ACTUATORS, LIMIT, SLOPES, launch, make_small, slopes_of

MAX_STEP = 0.25
LAW = {"name": "law", "library": "python"}


def integrator(frame):
    return frame.retention * frame.state - frame.gain * frame.residual


@contextlib.contextmanager
def run_without_law(bench, **plugin):
    """Give the controller's process and its LockStep, which has no law of its own."""
    bench.config["plugins"] = [LAW | plugin]
    bench.config["safety"]["unsent_frames"] = 0
    with ThreadPoolExecutor() as pool:
        controller = bench.run("--closed")
        try:
            with tau0.LockStep(bench.path) as link:
                yield controller, link, pool
        finally:
            controller.popen.terminate()  # That ends each law in the pool.


def step_until_sent(link, slopes=slopes_of):
    eventually(lambda: link.step(slopes((link.frame or 0) + 1)) is None or link.outcome == "sent")
    return link.command


def by_number(frame):
    return np.full(ACTUATORS, frame.frame / 2**16)


def alarms(rtc):
    return " ".join(alarm["text"] for alarm in rtc.status()["alarms"])


def law_address(bench):
    folder = bench.folder.stat()
    return f"\0tau0-law-1-{folder.st_dev:x}-{folder.st_ino:x}-".ljust(108, "\0")


@pytest.mark.parametrize("modal", [False, True], ids=["zonal", "modal"])
def test_a_numpy_integrator_gives_the_built_in_commands(bench, modal):
    matrix = make_small(bench, modal=modal, max_step=MAX_STEP, offset=0.1)
    bench.config["safety"]["ramp_frames"] = 10
    seen, commands = [], []
    for law in (None, lambda frame: seen.append(frame) or integrator(frame)):
        with launch(bench, law) as (rtc, link):
            commands.append([link.step(slopes_of(seed) + 1) for seed in range(40)])
            rtc.set({"controller.gain": 0.2} | ({"controller.modal_gain": [1, 0.5, 2, 0]} if modal else {}))
            commands[-1] += [link.step(slopes_of(seed)) for seed in range(40, 60)]
            rtc.open_loop()
            commands[-1].append(link.step(slopes_of(60)))
    assert np.abs(commands[0]).max() == LIMIT
    np.testing.assert_allclose(commands[1], commands[0], atol=2e-6)
    assert [(frame.frame, frame.closed_frames) for frame in seen] == [(n, n) for n in range(60)]
    assert np.array_equal(seen[50].slopes, slopes_of(50))
    np.testing.assert_allclose(seen[50].residual, matrix @ slopes_of(50), atol=1e-6)


def test_the_limits_and_the_guards_hold_against_a_wild_law(bench):
    make_small(bench, max_step=MAX_STEP, max_stroke=3, disabled=[2])
    bench.config["safety"] |= {"saturated_frames": 110, "runaway_frames": 0}
    random = np.random.default_rng(1)

    def wild(frame):
        signs = random.choice([-1, 1], ACTUATORS) if frame.frame < 100 else 1
        return signs * 10 ** random.uniform(1, 30, ACTUATORS)

    with launch(bench, wild) as (rtc, link):
        commands = np.array([link.command, *(link.step(slopes_of(seed)) for seed in range(250))])
        assert rtc.status()["loop"] == "open"
        assert "saturated" in alarms(rtc)
    assert np.abs(commands).max() <= LIMIT
    assert 0.99 * MAX_STEP < np.abs(np.diff(commands.astype(float), axis=0)).max() <= MAX_STEP
    assert 2.99 < np.abs(commands).sum(axis=1, dtype=float).max() <= 3
    assert not commands[:, 2].any()
    assert not commands[-1].any()


@pytest.fixture(scope="module")
def scripted(tmp_path_factory):
    """A loop whose law calls the function that is in a list."""
    with Bench(tmp_path_factory.mktemp("law")) as bench:
        make_small(bench)
        laws = [by_number]
        with launch(bench, lambda frame: laws[0](frame)) as (rtc, link):
            yield rtc, link, laws


@pytest.mark.parametrize(
    ("result", "outcome"), [(None, "plugin"), ([np.nan] + [0] * 5, "non_finite"), ([0] * 5 + [np.inf], "non_finite")]
)
def test_no_result_or_one_that_is_not_finite_holds_the_frame(scripted, result, outcome):
    rtc, link, laws = scripted
    laws[0] = by_number
    before = link.step(slopes_of(0))
    laws[0] = lambda _: result
    assert np.array_equal(link.step(slopes_of(1)), before)
    assert link.outcome == rtc.take(1, first_frame=link.frame).outcome[0] == outcome


@pytest.mark.parametrize(
    ("law", "error", "words"),
    [
        (lambda _: np.zeros(ACTUATORS + 1), tau0.InputError, r"shape \(7,\), but needs 6 real numbers"),
        (lambda _: np.zeros(ACTUATORS, complex), tau0.InputError, "complex128"),
        (lambda _: 1 / 0, ZeroDivisionError, "zero"),
    ],
)
def test_a_failing_law_raises_from_step_and_holds_only_its_frame(scripted, law, error, words):
    rtc, link, laws = scripted
    laws[0] = law
    with pytest.raises(error, match=words):
        link.step(slopes_of(0))
    laws[0] = by_number
    assert link.step(slopes_of(1))[0] == link.frame / 2**16
    assert list(rtc.take(2, first_frame=link.frame - 1).outcome) == ["plugin", "sent"]


@pytest.mark.slow
def test_a_request_may_be_larger_than_the_sockets_buffer(bench):
    make_small(bench, slopes=70_000)  # Linux gives a socket 208 KiB.
    with launch(bench, lambda frame: frame.slopes[-ACTUATORS:]) as (_, link):
        for seed in range(2):
            slopes = np.random.default_rng(seed).uniform(-1, 1, 70_000).astype(np.float32)
            assert np.array_equal(link.step(slopes), slopes[-ACTUATORS:])


def test_frames_are_held_with_an_alarm_while_python_is_absent_and_it_may_restart(bench):
    make_small(bench)
    script = (
        "import os, sys, tau0; tau0.run_law(sys.argv[1], lambda frame: print(frame.frame, flush=True) or os._exit(3))"
    )
    with run_without_law(bench) as (controller, link, pool):
        rtc = tau0.connect(bench.address)
        for seed in range(12):
            assert not link.step(slopes_of(seed)).any()
            assert link.outcome == "plugin"
        assert "the Python control law gives no result" in alarms(rtc)

        with subprocess.Popen([sys.executable, "-c", script, bench.path], stdout=subprocess.PIPE) as crashing:
            eventually(lambda: link.step(slopes_of(link.frame)) is None or crashing.poll() is not None)
            assert int(crashing.stdout.read()) >= 12
        assert rtc.status()["frames"]["sent"] == 0

        law = pool.submit(tau0.run_law, bench.path, by_number)
        assert step_until_sent(link)[0] == link.frame / 2**16
        with pytest.raises(tau0.StateError, match="stop the other one"):
            tau0.run_law(bench.path, by_number)
        for seed in range(30):
            link.step(slopes_of(seed))
        assert not alarms(rtc)
        rtc.stop()
        assert law.result(HANG_LIMIT_S) is None
        controller.ends_with(0)
    with pytest.raises(tau0.LinkError, match="no controller"):
        tau0.run_law(bench.path, by_number)


def test_a_late_result_is_never_used_for_a_later_frame(bench):
    make_small(bench)
    seen, may_return = [], threading.Event()

    def late_at_first(frame):
        seen.append(frame.frame)
        may_return.wait(HANG_LIMIT_S)
        return by_number(frame)

    with run_without_law(bench, deadline_us=50_000) as (_, link, pool):
        pool.submit(tau0.run_law, bench.path, late_at_first)
        eventually(lambda: link.step(slopes_of(0)) is None or seen)
        for seed in range(2):
            link.step(slopes_of(seed))
            assert link.outcome == "plugin"
        missed = link.frame
        may_return.set()
        assert step_until_sent(link)[0] == link.frame / 2**16
        assert seen[1] > missed  # No queue of old frames has built up.


@pytest.mark.slow
@pytest.mark.parametrize(("skew", "outputs"), [(0, ACTUATORS - 1), (-1, ACTUATORS)], ids=["size", "serial"])
def test_a_client_that_breaks_the_protocol_is_dropped(bench, skew, outputs):
    make_small(bench)
    with run_without_law(bench) as (_, link, pool), socket.socket(socket.AF_UNIX) as client:
        client.connect(law_address(bench))
        step = pool.submit(link.step, slopes_of(0))
        (serial,) = struct.unpack_from("=Q", client.recv(24 + 4 * (SLOPES + 4 * ACTUATORS), socket.MSG_WAITALL))
        client.sendall(struct.pack("=Q2I", serial + skew, outputs, 0) + np.ones(outputs, np.float32).tobytes())
        assert not step.result(HANG_LIMIT_S).any()
        assert link.outcome == "plugin"
        assert client.recv(1) == b""


def test_the_controller_stops_while_python_hangs(bench):
    make_small(bench)
    bench.config["frame_timeout_us"] = 86_400_000_000
    with run_without_law(bench) as (controller, link, pool), socket.socket(socket.AF_UNIX) as client:
        client.connect(law_address(bench))
        pool.submit(link.step, slopes_of(0))
        assert client.recv(1)
        controller.popen.send_signal(signal.SIGTERM)
        controller.ends_with(0)


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() != 0, reason="only root can be another user")
def test_another_user_gets_no_frame(bench):
    make_small(bench)
    script = (
        "import json, os, socket, sys; os.setuid(65534); client = socket.socket(socket.AF_UNIX); "
        "client.connect(json.loads(sys.argv[1])); print(flush=True); sys.exit(len(client.recv(1)))"
    )
    command = [sys.executable, "-c", script, json.dumps(law_address(bench))]
    with run_without_law(bench) as (_, link, _), subprocess.Popen(command, stdout=subprocess.PIPE) as other:
        assert other.stdout.readline() == b"\n"
        link.step(slopes_of(0))
        assert (link.outcome, other.wait(HANG_LIMIT_S)) == ("plugin", 0)


@pytest.mark.slow
def test_what_cannot_work_is_refused_at_the_start(bench):
    make_small(bench)
    with pytest.raises(tau0.InputError, match="has no Python control law"):
        tau0.run_law(bench.save(), integrator)
    bench.config["plugins"] = [LAW]
    np.save(bench.folder / "frames.npy", np.zeros((1, SLOPES), np.float32))
    assert "is a law in Python" in bench.tau0(
        "process", bench.save(), bench.folder / "frames.npy", "--out", bench.folder / "out", status=2
    )
    assert "plug-in" not in bench.tau0("bench", bench.save(), "--engine=cpu", "--threads=1", "--rounds=1", "--frames=4")
    bench.config["plugins"] = [LAW | {"deadline_us": 61e6}]
    assert "raise frame_timeout_us" in bench.tau0("run", bench.save(), status=2)
    with pytest.raises(tau0.InputError, match="launch was given none"), launch(bench, None):
        pass
    with run_without_law(bench):
        bench.config["sensors"][0]["source"] += "-2"
        bench.config["mirrors"][0]["sink"] += "-2"
        assert 'its own "argument"' in bench.tau0("run", bench.save(), status=2)
        with launch(bench, integrator) as (_, link):
            assert link.step(slopes_of(0)).any()
