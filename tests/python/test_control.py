"""The control interface over plain HTTP, and tau0 ctl."""

import fcntl
import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tau0
from astropy.io import fits
from harness import PROGRAM, eventually
from plain_http import FORM, TOKEN, array_in_force, batch, form, raw_socket, request


@pytest.mark.parametrize("engine", ["cpu", pytest.param("cuda", marks=pytest.mark.slow)])
def test_keys_change_together_with_a_version_and_a_first_frame(bench, engine):
    controller = bench.run("--closed", engine=engine)
    assert bench.ctl("set", "controller.leak=0.02")["first_frame"] is None
    bench.sim("--lock-step")
    before = bench.wait_for_frames(2)
    matrix = fits.getdata(bench.folder / "matrix.fits") * 0.5
    fits.HDUList([fits.PrimaryHDU(), fits.ImageHDU(matrix.T, name="R"), fits.ImageHDU([1.0])]).writeto(
        bench.folder / "new.fits"
    )
    np.save(bench.folder / "offset.npy", np.linspace(-0.1, 0.1, 241))
    receipt = bench.ctl(
        "set",
        "controller.gain=.25",
        f"reconstructor.matrix={bench.folder}/new.fits[R]",
        "reconstructor.transpose=true",
        "sensors.wfs.dark=99",
        f"mirrors[dm].user_offset={bench.folder}/offset.npy",
        "mirrors.0.max_step=null",
    )
    assert receipt["version"] == 3
    assert receipt["first_frame"] > before["frame"]
    status = bench.wait_for_frames(2)
    assert status["parameters"]["controller.gain"] == 0.25
    assert status["parameters"]["mirrors[0].max_step"] is None
    assert np.array_equal(array_in_force(bench, "reconstructor.matrix"), matrix)
    assert np.array_equal(array_in_force(bench, "sensors[0].dark"), np.full((128, 128), 99))
    assert [bench.ctl(action)["loop"] for action in ("hold", "open", "close")] == ["hold", "open", "closed"]
    assert bench.ctl("close")["version"] == 6
    assert "controller.gain=0.25" in bench.tau0("ctl", "status", "--at", bench.address)
    assert bench.ctl("stop")["ended"]
    assert "safe shapes" in controller.ends_with(0)
    assert "no controller answers" in bench.ctl("status", status=1)


def test_a_bad_change_is_named_and_changes_nothing(bench):
    bench.run()
    spoilt = np.zeros((241, 416))
    spoilt[7, 9] = np.nan
    for name, array in {"turned": spoilt.T, "spoilt": spoilt, "short": np.zeros(240)}.items():
        np.save(bench.folder / name, array)
    (bench.folder / "cut.fits").write_bytes((bench.folder / "matrix.fits").read_bytes()[:100_000])
    (bench.folder / "empty.npy").write_bytes(b"")
    for setting, words in {
        "reconstructor.matrix=@turned.npy": ["reconstructor.matrix", "416 × 241", "transposed"],
        "reconstructor.matrix=@spoilt.npy": ["spoilt.npy", "[7, 9]"],
        "reconstructor.matrix=@cut.fits": ["cut.fits", "truncated"],
        "reconstructor.matrix=@empty.npy": ["reconstructor.matrix", "empty.npy"],
        "reconstructor.matrix=@absent.fits": ["absent.fits"],
        "reconstructor.matrix=3": ["reconstructor.matrix"],
        "mirrors[0].offset=@short.npy": ["mirrors[0].offset", "240", "241"],
        "mirrors[0].user_offset=1.5": ["user_offset", "limit"],
        "mirrors[1].limit=1": ["mirrors[1].limit", "unknown key"],
        "controller.laek=0": ["controller.laek", '"controller.leak"'],
        "controller.leak=inf": ["controller.leak", "inf"],
        "controller.leak=1e999": ["controller.leak", "1e999"],
        "controller.leak=0,5": ["controller.leak", "0,5"],
        "controller.leak=2": ["controller.leak", "2"],
        "controller.gain=0.2": ["controller.gain", "twice"],
        "rate_hz=500": ["rate_hz", "cannot change"],
        "disturbance.repeat=2": ["disturbance.repeat", "no disturbance.sequence"],
        "leak": ["KEY=VALUE"],
    }.items():
        output = bench.ctl("set", "controller.gain=0.1", setting.replace("@", f"{bench.folder}/"), status=2)
        assert all(word in output for word in words), output
    for body, word in {
        f'{{"reconstructor.matrix": "{bench.folder}/matrix.fits"}}': "opens no file",
        '{"controller.gain": NaN}': "controller.gain",
        '{"controller.gain": 0.1, "controller.gain": 0.2}': "twice",
        '{"mirrors[0].offset": [1, 2]}': "uploaded",
        '{"controller.gain": 0.1': "not valid JSON",
        "[" * 100_000: "deeply",
        "{}": "nothing to set",
    }.items():
        status, answer = request(bench, "POST", "/v1/parameters", body)
        assert (status, word in json.loads(answer)["error"] + json.loads(answer)["hint"]) == (400, True), answer
    status = bench.ctl("status")
    assert (status["version"], status["parameters"]["controller.gain"]) == (1, 0.4)
    nested = '{"controller": {"gain": 0.1}, "mirrors": [{"limit": 2}]}'
    assert json.loads(request(bench, "POST", "/v1/parameters", nested)[1])["version"] == 2


def test_a_change_can_be_forced(bench):
    bench.run()
    assert bench.ctl("set", "--force", "controller.gain=3")["version"] == 2
    assert tau0.connect(bench.address).set({"controller.gain": 4}, force=True)["version"] == 3
    assert request(bench, "POST", "/v1/parameters?force=1", '{"controller.gain": 5}')[0] == 200
    status, answer = request(bench, "POST", "/v1/parameters?force=yes", '{"controller.gain": 6}')
    assert (status, json.loads(answer)["error"].startswith("force: ")) == (400, True)
    assert "--force is for set" in bench.ctl("close", "--force", status=2)
    assert bench.ctl("status")["parameters"]["controller.gain"] == 5


def test_a_half_finished_upload_changes_nothing_and_holds_nobody_up(bench):
    bench.run()
    body = form(**{"controller.gain": b"0.1", "reconstructor.matrix": np.zeros((241, 416), "f4")})
    for cut in (len(body) // 2, len(body) - 10):
        status, answer = request(bench, "POST", "/v1/parameters", body[:cut], FORM)
        assert status == 400
        assert "reconstructor.matrix: the upload ended" in json.loads(answer)["error"]
    with raw_socket(bench) as stalled:
        head = f"POST /v1/parameters HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n"
        stalled.sendall(f"{head}Content-Type: {FORM['Content-Type']}\r\n\r\n".encode() + body[:200_000])
        assert bench.ctl("set", "controller.leak=0.5")["version"] == 2
    assert bench.ctl("status")["parameters"]["controller.gain"] == 0.4
    assert array_in_force(bench, "reconstructor.matrix").any()
    assert json.loads(request(bench, "POST", "/v1/parameters", body, FORM)[1])["version"] == 3


def test_bodies_have_the_stated_limits(bench):
    bench.run()
    limit = bench.ctl("status")["max_body_bytes"]
    for headers, expected in [
        (FORM | {"Content-Length": str(limit + 1)}, 413),
        ({"Content-Length": str(2**20 + 1)}, 413),
        ({"Transfer-Encoding": "chunked"}, 411),
        ({"Content-Length": "10", "Content-Encoding": "gzip"}, 415),
    ]:
        assert request(bench, "POST", "/v1/parameters", None, headers)[0] == expected
    assert request(bench, "PUT", "/v1/other", None, {"Content-Length": str(2**40)})[0] == 404
    with open(bench.folder / "huge.npy", "wb") as file:
        file.truncate(limit)
    assert f"limit is {limit}" in bench.ctl("set", f"reconstructor.matrix={file.name}", status=2)


def test_only_the_controllers_own_page_may_drive_it(bench):
    bench.run()
    for headers in [
        {"Origin": "http://elsewhere.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "rebound.example", "Origin": "http://rebound.example"},
        {"Host": "127.0.0.1.example"},
    ]:
        assert request(bench, "POST", "/v1/close", None, headers)[0] == 403
        assert request(bench, "GET", "/v1/status", None, headers)[0] == 403
    assert request(bench, "GET", "/v1/close")[0] == 405
    assert bench.ctl("status")["loop"] == "open"
    assert request(bench, "POST", "/v1/close", None, {"Origin": f"http://{bench.address}"})[0] == 200


def test_a_token_guards_every_route(bench):
    (bench.folder / "token").write_text(TOKEN + "\r\n")
    bench.run("--token-file", bench.folder / "token")
    for method, path in [("GET", "/v1/status"), ("GET", "/v1/telemetry"), ("POST", "/v1/stop")]:
        for given in ("", TOKEN[:-1], TOKEN + TOKEN):
            assert request(bench, method, path, None, {"Authorization": "Bearer " + given})[0] == 401
    assert "needs a token" in bench.ctl("set", "controller.gain=0", status=2)
    assert bench.ctl("close", "--token-file", bench.folder / "token")["version"] == 2
    assert "closed" in bench.tau0("ctl", "status", "--at", bench.address, env=os.environ | {"TAU0_TOKEN": TOKEN})


def test_a_port_is_opened_only_when_it_is_safe_and_free(bench):
    def refusal(*arguments, **options):
        return bench.tau0("run", bench.save(), "--engine", "cpu", *arguments, status=2, **options)

    assert "needs a token" in refusal("--control", "0.0.0.0:0")
    assert "16 to" in refusal("--control", "127.0.0.1:0", env=os.environ | {"TAU0_TOKEN": "short"})
    for address in ("7070", "127.0.0.1", "127.0.0.1:70000", "::1:7070"):
        assert "ADDRESS:PORT" in refusal("--control", address)
    bench.run()
    assert "already in use" in refusal("--control", bench.address)


def test_a_slow_reader_learns_what_it_missed_and_holds_nobody_up(bench):
    bench.config["telemetry"] = {"seconds": 0.05}
    bench.run()
    bench.sim("--lock-step")
    bench.wait_for_frames(1)
    first = batch(bench, "last=1&max=1")
    script = f"import urllib.request as r\nwhile True: r.urlopen('http://{bench.address}/v1/telemetry?last=70').read()"
    readers = [subprocess.Popen([sys.executable, "-c", script], env={"no_proxy": "*"}) for _ in range(2)]
    try:
        bench.wait_for_frames(150)
        readers[0].send_signal(signal.SIGSTOP)
        readers[1].kill()
        assert bench.wait_for_frames(150)["frames"]["dropped"] == 0
    finally:
        for reader in readers:
            reader.kill()
            reader.wait()
    later = eventually(lambda: (got := batch(bench, f"from={first['next']}"))["entries"] and got)
    assert later["missed"] > 200
    assert later["serials"] == list(range(first["next"] + later["missed"], later["next"]))
    assert request(bench, "GET", f"/v1/telemetry?from={2**40}")[0] == 409
    assert request(bench, "GET", "/v1/telemetry?form=1")[0] == 400


def test_many_waiting_readers_keep_no_operator_out(bench):
    bench.run()
    readers = []
    for _ in range(40):
        readers.append(raw_socket(bench))
        readers[-1].sendall(b"GET /v1/telemetry?wait_ms=10000 HTTP/1.1\r\nHost: localhost\r\n\r\n")
    with ThreadPoolExecutor(8) as pool:
        receipts = pool.map(
            lambda n: request(bench, "POST", "/v1/parameters", f'{{"controller.gain": {n / 32}}}'), range(32)
        )
        assert sorted(json.loads(body)["version"] for _, body in receipts) == list(range(2, 34))
    bench.ctl("stop")
    for reader in readers:
        with reader:
            assert reader.recv(12) == b"HTTP/1.1 200"


def test_output_that_nobody_reads_keeps_nobody_from_stopping_the_loop(bench):
    unread, full = os.pipe()
    size = fcntl.fcntl(full, fcntl.F_GETPIPE_SZ)
    command = [PROGRAM, "run", bench.save(), "--closed", "--engine", "cpu", "--control", "127.0.0.1:0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=full, text=True) as controller:
        try:
            bench.address = controller.stdout.readline().split("http://")[1].strip()
            os.write(full, bytes(size))
            bench.sim("--lock-step")
            bench.wait_for_frames(20)
            assert "safe shapes" in str(bench.ctl("stop")["events"])
        finally:
            controller.terminate()
            os.close(unread)
            os.close(full)
    assert controller.returncode == 0
