"""What slow, idle or excessive clients can take from the control interface."""

import contextlib
import http.client
import json
import os
import select
import signal
import socket
import threading
import time

import numpy as np
import pytest
import tau0
from harness import HANG_LIMIT_S
from plain_http import FORM, TOKEN, batch, form, raw_socket, request

UNFINISHED_HEAD = b"GET /v1/status HTTP/1.1\r\nHost: localhost\r\nSlow: "


def head(target, length=0, content_type="application/json"):
    lines = [f"{target} HTTP/1.1", "Host: localhost", f"Content-Length: {length}", f"Content-Type: {content_type}"]
    return "\r\n".join([*lines, "", ""]).encode()


def answer_on(client):
    response = http.client.HTTPResponse(client)
    response.begin()
    return response


@contextlib.contextmanager
def clients(bench, count, start):
    with contextlib.ExitStack() as stack:
        opened = []
        for _ in range(count):
            opened.append(stack.enter_context(raw_socket(bench)))
            opened[-1].sendall(start)
        yield opened


@contextlib.contextmanager
def slow_clients(bench, count, start):
    """Each goes on with two bytes a second, so that it never stalls."""
    is_over = threading.Event()

    def go_on():
        while not is_over.wait(0.5):
            for client in opened:
                with contextlib.suppress(ConnectionError):
                    client.send(b" ")

    with clients(bench, count, start) as opened:
        thread = threading.Thread(target=go_on)
        thread.start()
        try:
            yield opened
        finally:
            is_over.set()
            thread.join()


@contextlib.contextmanager
def paused(controller):
    controller.popen.send_signal(signal.SIGSTOP)
    try:
        os.waitid(os.P_PID, controller.popen.pid, os.WSTOPPED)
        yield
    finally:
        controller.popen.send_signal(signal.SIGCONT)


def test_a_head_has_the_stated_limits(bench):
    bench.run()

    def answer_to(lines):
        with clients(bench, 1, b"GET /v1/status HTTP/1.1\r\nHost: localhost\r\n" + lines + b"\r\n") as [client]:
            response = answer_on(client)
            return response.status, json.loads(response.read()).get("hint")

    def filling(size):
        lines = (b"a: " + b"b" * 7995 + b"\r\n") * 4
        return lines + b"a: " + b"b" * (size - len(lines) - 49) + b"\r\n"

    assert answer_to(b"a: b\r\n" * 99) == answer_to(filling(32768)) == (200, None)
    for lines in (b"a: b\r\n" * 100, filling(32769), b"a: " + b"b" * 8192 + b"\r\n"):
        status, hint = answer_to(lines)
        assert status == 400
        assert "100 headers and 32768 bytes" in hint


@pytest.mark.parametrize(
    ("start", "filler"),
    [
        (b"GET /", b"aaaaaa"),
        (UNFINISHED_HEAD, b"aaaaaa"),
        (UNFINISHED_HEAD, b"a: b\r\n"),
        (UNFINISHED_HEAD, b"a: bb\n"),
    ],
    ids=["target", "one header", "many headers", "bare line feeds"],
)
def test_an_endless_head_without_a_token_is_not_read(bench, start, filler):
    bench.run(env=os.environ | {"TAU0_TOKEN": TOKEN})
    with clients(bench, 1, start) as [client]:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 16)
        with pytest.raises(ConnectionError):
            client.sendall(filler * (2 << 20))
    assert request(bench, "GET", "/v1/status", None, {"Authorization": "Bearer " + TOKEN})[0] == 200


# The shorter limit shows that nobody waits for the slow clients' timeouts.
@pytest.mark.parametrize("limit_s", [HANG_LIMIT_S, pytest.param(4, marks=pytest.mark.real_time)])
@pytest.mark.parametrize(
    "start", [b"", UNFINISHED_HEAD, head("POST /v1/parameters", 9999)], ids=["line", "head", "body"]
)
def test_slow_clients_keep_no_operator_out_and_no_stopped_controller_alive(bench, start, limit_s):
    controller = bench.run("--closed", "--out", bench.folder / "out")
    with slow_clients(bench, 600, start):
        started = time.monotonic()
        assert bench.ctl("open")["loop"] == bench.ctl("status")["loop"] == "open"
        assert bench.ctl("stop")["ended"]
        assert controller.popen.wait(limit_s) == 0
        assert time.monotonic() - started < limit_s
    assert (bench.folder / "out" / "report.json").exists()


@pytest.mark.parametrize("action", ["open", "hold", "stop", "parameters"])
def test_a_request_that_was_given_up_does_not_act_later(bench, action):
    controller = bench.run("--closed")
    body = b'{"controller.gain": 0.1}' if action == "parameters" else b""
    with raw_socket(bench) as client:
        with paused(controller):
            client.sendall(head(f"POST /v1/{action}", len(body)) + body)
            client.shutdown(socket.SHUT_WR)  # To the controller this is a close, but the test still sees the answer.
        assert b"nothing was changed" in answer_on(client).read()
    status = bench.ctl("status")
    assert (status["version"], status["loop"], status["ended"]) == (1, "closed", False)


@pytest.mark.real_time
def test_an_operator_waits_half_a_minute_for_a_frozen_controller(bench):
    controller = bench.run("--closed")
    rtc = tau0.connect(bench.address)
    with paused(controller):
        started = time.monotonic()
        ctl = bench.spawn("ctl", "open", "--at", bench.address)
        with pytest.raises(tau0.LinkError, match="timed out"):
            rtc.hold_loop()
        assert "no answer within 30 s" in ctl.ends_with(1)
        assert time.monotonic() - started < 40
    time.sleep(1)
    assert bench.ctl("status")["version"] == 1


@pytest.mark.real_time
def test_a_slow_request_has_a_deadline_but_a_steady_upload_has_none(bench):
    bench.run()
    body = form(**{"reconstructor.matrix": np.zeros((241, 416))})
    with (
        slow_clients(bench, 1, UNFINISHED_HEAD) as [slow_head],
        slow_clients(bench, 1, head("POST /v1/parameters", 9999)) as [slow_body],
        clients(bench, 1, head("POST /v1/parameters", len(body), FORM["Content-Type"])) as [steady],
    ):
        for second, piece in enumerate(np.array_split(np.frombuffer(body, "u1"), 13)):
            if second == 8:
                assert not select.select([slow_head, slow_body], [], [], 0)[0]
            time.sleep(1)
            steady.sendall(piece)
        assert json.loads(answer_on(steady).read())["version"] == 2
        assert len(select.select([slow_head, slow_body], [], [], 0)[0]) == 2
        assert b"too slow" in answer_on(slow_head).read()
        assert b"nothing was changed" in answer_on(slow_body).read()


@pytest.mark.real_time
def test_waiting_readers_leave_room_for_changes(bench):
    bench.run()
    with clients(bench, 600, head("GET /v1/telemetry?wait_ms=10000")) as readers:
        assert bench.ctl("close")["version"] == 2
        assert bench.ctl("set", "controller.gain=0.1")["version"] == 3
        bench.ctl("stop")
        statuses = [answer_on(reader).status for reader in readers]
    assert (statuses.count(200), statuses.count(503)) == (256, 344)


@pytest.mark.real_time
def test_readers_that_do_not_read_only_shorten_the_batches(bench):
    bench.config["telemetry"] = {"seconds": 5}
    bench.run()
    sim = bench.sim("--lock-step")
    bench.wait_for_frames(1600)
    sim.popen.terminate()
    whole = batch(bench, "from=0")["entries"]
    with clients(bench, 100, head("GET /v1/telemetry?from=0")) as readers:
        lengths = [answer_on(reader).length for reader in readers]
        assert sum(lengths) <= 128 << 20
        assert max(lengths) >= 4 << 20
        short = batch(bench, "from=0")
        assert 0 < short["entries"] < whole
        assert short["serials"] == list(range(short["next"]))
    time.sleep(1)
    assert batch(bench, "from=0")["entries"] == whole
