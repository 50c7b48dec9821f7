"""The Python package, against the real program."""

import contextlib
import json
import os
import socket
import socketserver
import struct
import subprocess
import sys
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import tau0
from astropy.io import fits
from exporting import configure_small
from harness import HANG_LIMIT_S, Bench, eventually
from numpy.testing import assert_array_equal
from package_client import MATRIX, start
from ports import reserve_port
from small_loop import launch, make_small, slopes_of

ROOT = Path(__file__).parents[2]
ACTUATORS = 241
RANDOM = np.random.default_rng(1)


def wait_for_frame(rtc, number):
    eventually(lambda: rtc.status()["frame"] == number)


def python(*arguments, status=0, **variables):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | variables, timeout=5 * HANG_LIMIT_S)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


class Relay(socketserver.BaseRequestHandler):
    """Passes a request on to `server.target`. While there are `server.cuts`, each spoils an answer."""

    def handle(self):
        with self.request.makefile("rb") as client:
            head = b"".join(iter(client.readline, b"\r\n"))
            length = int(head.partition(b"Content-Length: ")[2].partition(b"\r")[0] or 0)
            request = head + b"\r\n" + client.read(length)
        self.server.requests.append(request)
        host, port = self.server.target.split(":")
        with socket.create_connection((host, port)) as controller, controller.makefile("rb") as answers:
            controller.sendall(request)
            answer = answers.read()
        self.request.sendall(self.server.cuts.pop()(answer) if self.server.cuts else answer)


@contextlib.contextmanager
def relay(target):
    with socketserver.TCPServer(("127.0.0.1", 0), Relay) as server:
        server.target, server.requests, server.cuts = target, [], []
        server.address = f"127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()


def test_it_operates_a_loop(bench):
    controller, rtc = start(bench)
    status, system = rtc.status(), rtc.system()
    assert set(status) == set(tau0.Status.__annotations__)
    assert set(system) == set(tau0.System.__annotations__)
    assert (status["loop"], system["actuators"]) == ("open", ACTUATORS)
    receipts = [rtc.close_loop(), rtc.hold_loop(), rtc.open_loop()]
    assert [receipt["loop"] for receipt in receipts] == ["closed", "hold", "open"]
    assert set(receipts[0]) == set(tau0.Receipt.__annotations__)
    assert rtc.stop()["ended"]
    controller.ends_with(0)


def test_it_starts_stops_and_saves_recordings(bench):
    make_small(bench)
    root = bench.folder / "nights"
    with launch(bench, None, "--record-root", root) as (rtc, link):
        commands = [link.step(slopes_of(seed)) for seed in range(3)]
        assert Path(rtc.start_recording("first", pixels_every=2)["folder"]) == root / "first"
        commands += [link.step(slopes_of(seed)) for seed in range(3, 8)]
        stopped = rtc.stop_recording()
        commands.append(link.step(slopes_of(8)))
        whole, recent = rtc.record_last(), rtc.record_last("a b&c=é", seconds=2 / bench.config["rate_hz"])
        with pytest.raises(tau0.InputError, match="no slash"):
            rtc.start_recording("../out")
        with pytest.raises(tau0.StateError, match="no recording is running"):
            rtc.stop_recording()
    assert set(stopped) == set(tau0.Recorded.__annotations__)
    assert [stopped[key] for key in ("rows", "first_frame", "last_frame", "loss")] == [5, 3, 7, None]
    assert_array_equal(tau0.Recording(stopped["folder"]).frames["command"][:], commands[3:8])
    assert_array_equal(tau0.Recording(stopped["folder"]).pixels["frame"][:], [4, 6])
    assert_array_equal(tau0.Recording(whole["folder"]).frames["command"][:], commands)
    assert (Path(recent["folder"]).name, recent["last_frame"], recent["rows"]) == ("a b&c=é", 8, 2)


def test_many_keys_make_one_version(bench):
    _, rtc = start(bench)
    before = rtc.status()["version"]
    offset = RANDOM.uniform(-0.1, 0.1, ACTUATORS)
    fits.HDUList([fits.PrimaryHDU(), *(fits.ImageHDU(np.full((128, 128), n)) for n in (1.0, 2.0))]).writeto(
        bench.folder / "two flats.fits"
    )
    settings = {
        "controller.gain": np.float32(0.25),
        "safety.ramp_frames": np.int64(7),
        "mirrors[dm].offset": offset,
        "mirrors[0].user_offset": [0.125] * ACTUATORS,
        "mirrors.0.max_step": None,
        "sensors[0].dark": bench.folder / "flat.fits",
        "sensors[0].flat": f"{bench.folder}/two flats.fits[2]",
        MATRIX: rtc.get(MATRIX).T * 2,
        "reconstructor.transpose": True,
    }
    assert rtc.set(settings)["version"] == before + 1
    numbers = rtc.status()["parameters"]
    assert [numbers[key] for key in ("controller.gain", "safety.ramp_frames", "mirrors[0].max_step")] == [0.25, 7, None]
    assert_array_equal(rtc.get("mirrors[0].offset"), offset.astype(np.float32))
    assert_array_equal(rtc.get("mirrors[dm].user_offset"), 0.125)
    assert_array_equal(rtc.get("sensors[0].dark"), fits.getdata(bench.folder / "flat.fits"))
    assert_array_equal(rtc.get("sensors[0].flat"), 2)
    assert_array_equal(rtc.get(MATRIX), 2 * fits.getdata(bench.folder / "matrix.fits"))
    assert rtc.get(MATRIX).flags.writeable


def test_arrays_of_any_layout_go_up_without_a_copy(bench):
    _, rtc = start(bench)
    wide = RANDOM.uniform(-0.1, 0.1, (8000, 2 * ACTUATORS)).astype(np.float32)
    plain = wide[:, :ACTUATORS].copy()
    for array in (plain, np.asfortranarray(plain), wide[::-1, ::2], plain.astype(">f8"), (plain > 0)[:9]):
        tracemalloc.start()
        rtc.set({"disturbance.sequence": array, "disturbance.first_frame": 5})
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < plain.nbytes * 0.6
        assert_array_equal(rtc.get("disturbance.sequence"), array)


def test_a_refusal_says_why_and_changes_nothing(bench):
    _, rtc = start(bench)
    before = rtc.status()
    for key, value, words in [
        ("gain", 0.1, 'hint: did you mean "controller.gain"'),
        ("controller.gain", float("nan"), "controller.gain"),
        ("controller.gain", 1j, "real numbers"),
        ("controller.gain", "0.3", "no file 0.3"),
        ('gain"\r\n', 0.1, "is not a key"),
        (MATRIX, rtc.get(MATRIX).T, "transpose"),
        (MATRIX, [[1], [1, 2]], MATRIX),
        (MATRIX, np.zeros((0, 3)), "no data"),
        (MATRIX, np.ma.masked_less([1.0, 2.0], 2), "masked"),
        (MATRIX, np.broadcast_to(0.0, (10**5, 10**5)), f"{MATRIX}: the upload has"),
        ("x" * 20000, np.zeros(4_000_000), "."),
    ]:
        with pytest.raises(tau0.InputError, match=words):
            rtc.set({"controller.leak": 0.5, key: value})
    with pytest.raises(tau0.InputError, match="nothing to set"):
        rtc.set({})
    with pytest.raises(tau0.StateError) as refusal:
        rtc.set({"disturbance.sequence": np.zeros((1, ACTUATORS))})
    assert "no frame has come" in refusal.value.message
    assert refusal.value.hint == "set it too"
    with pytest.raises(tau0.InputError, match="not an array"):
        rtc.get("controller.gain")
    with pytest.raises(tau0.StateError, match="no frame has come for"):
        rtc.take(1, timeout_s=0.01)
    assert rtc.status() == before


def test_tokens_and_proxies(bench, monkeypatch):
    token = "a-token-for-this-test"
    monkeypatch.setenv("TAU0_TOKEN", token)
    bench.run()
    with relay(bench.address) as proxy:
        monkeypatch.setenv("no_proxy", "")
        for name in ("http_proxy", "HTTP_PROXY", "all_proxy"):
            monkeypatch.setenv(name, f"http://{proxy.address}")
        assert tau0.connect(f"http://{bench.address}/").close_loop()["loop"] == "closed"
        assert proxy.requests == []
    with pytest.raises(tau0.AccessError, match="wrong"):
        tau0.connect(bench.address, token + "x")
    monkeypatch.delenv("TAU0_TOKEN")
    with pytest.raises(tau0.AccessError, match="needs a token"):
        tau0.connect(bench.address)
    assert tau0.connect(bench.address, token + "\n").status()["loop"] == "closed"


def test_the_environment_gives_the_default_address(bench, monkeypatch):
    bench.run()
    monkeypatch.setenv("TAU0_AT", bench.address)
    run = tau0.connect().status()["run"]
    monkeypatch.setenv("TAU0_AT", "nowhere")
    assert tau0.connect(bench.address).status()["run"] == run
    with pytest.raises(tau0.InputError, match='found "nowhere"'):
        tau0.connect()


def test_bad_addresses():
    for address in ("127.0.0.1", "127.0.0.1:70000", "https://127.0.0.1:0", "127.0.0.1:0/v1"):
        with pytest.raises(tau0.InputError, match="ADDRESS:PORT"):
            tau0.connect(address)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(tau0.LinkError, match="no controller answers"):
            tau0.connect(f"127.0.0.1:{deaf.getsockname()[1]}")


def mark_as_last(answer):
    ended = answer.index(b"\r\n\r\ntau0") + 4 + 44
    return answer[:ended] + b"\1" + answer[ended + 1 :]


def test_a_read_is_repeated_but_never_a_change(bench):
    _, direct = start(bench)
    bench.sim("--lock-step")
    with relay(bench.address) as link:
        rtc = tau0.connect(link.address)
        stream = rtc.stream()
        first = stream.take(10)
        link.cuts += [lambda answer: answer[:-10], lambda answer: b""]  # What a paused reader finds.
        assert_array_equal(stream.take(300).frame, first.frame[-1] + 1 + np.arange(300))
        eventually(lambda: next(stream) and not link.cuts)

        version = direct.status()["version"]
        link.cuts.append(lambda answer: b"")
        with pytest.raises(tau0.LinkError, match="whether the change was made"):
            rtc.set({"controller.gain": 0.1})
        assert sum(request.startswith(b"POST") for request in link.requests) == 1
        assert direct.status()["version"] == version + 1

        link.cuts += [lambda answer: answer[:-10], lambda answer: b""]
        assert json.loads(bench.tau0("ctl", "--at", link.address, "--json", "status"))["version"] == version + 1
        link.cuts.append(lambda answer: b"")
        assert "whether the change was made" in bench.tau0("ctl", "--at", link.address, "close", status=1)
        assert sum(request.startswith(b"POST") for request in link.requests) == 2

        link.cuts.append(mark_as_last)
        assert all(len(batch) > 0 for batch in stream.batches())
        assert stream.complete

        link.cuts.append(lambda answer: answer.replace(b'"format":1', b'"format":2'))
        with pytest.raises(tau0.FormatError, match="has format 2"):
            rtc.status()
        link.cuts.append(lambda answer: b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello")
        with pytest.raises(tau0.FormatError, match="is not tau0"):
            rtc.status()


def test_a_disturbance_is_found_on_its_frames(bench):
    _, rtc = start(bench)
    sequence = RANDOM.uniform(-0.1, 0.1, (50, ACTUATORS)).astype(np.float32)
    rtc.set({"disturbance.sequence": sequence, "disturbance.first_frame": 100})
    ahead = rtc.stream(first_frame=100)
    bench.sim("--lock-step", "--frames", 300).ends_with(0)
    assert_array_equal(rtc.take(50, first_frame=100).command, sequence)

    frame = next(ahead)
    assert (frame.frame, frame.outcome, frame.mode, frame.sensor, frame.pixels) == (100, "sent", "open", -1, None)
    assert frame.first_pixel_ns <= frame.last_pixel_ns <= frame.sent_ns
    assert frame.residual == pytest.approx(np.sqrt(np.mean(frame.slopes**2)), rel=1e-4)
    assert_array_equal(ahead.take(49).command, sequence[1:])
    assert next(ahead.batches()).frame[0] == 150
    assert rtc.take(3, first_frame=7, arrays=False).slopes.shape == (3, 0)


def test_odd_sizes_dropped_frames_and_numbers_that_wrap(bench):
    ports = [reserve_port(), reserve_port()]
    np.save(bench.folder / "valid.npy", np.ones((3, 5)))
    np.save(bench.folder / "small.npy", np.ones((1, 17)))
    small = {"name": "a", "type": "pixels", "width": 5, "height": 3, "pixel_type": "u8", "valid": "valid.npy"}
    sensors = [small, {"name": "b", "type": "slopes", "count": 2}]
    del bench.config["simulator"]
    bench.config["reconstructor"] = {"matrix": "small.npy"}
    bench.config["mirrors"][0].update(actuators=1, offset=0.125)
    bench.config["sensors"] = [s | {"source": f"udp://127.0.0.1:{p}"} for s, p in zip(sensors, ports, strict=True)]
    _, rtc = start(bench, "--record", bench.folder / "night", "--record-pixels", 1)
    image = np.arange(15, dtype=np.uint8).reshape(3, 5)
    with socket.socket(type=socket.SOCK_DGRAM) as camera:
        for number in (2**32 - 4, 2**32 - 3, 23, 24):
            for port, payload in zip(ports, (image.tobytes(), struct.pack("<2f", 7, number % 10)), strict=True):
                head = struct.pack(">I4HId4H", 0, 0, 0, 0, 1, number, 0, 1, 1, len(payload), 0)
                camera.sendto(head + payload, ("127.0.0.1", port))
            wait_for_frame(rtc, number)

    frames = rtc.take(29, first_frame=2**32 - 4, pixels_every=1)
    assert_array_equal(frames.frame, np.arange(-4, 25) % 2**32)
    assert list(frames.outcome) == ["sent"] * 2 + ["absent"] * 25 + ["sent"] * 2
    assert_array_equal(frames.slopes[frames.sent, -1], [2, 3, 3, 4])
    assert_array_equal(frames.command, np.full((29, 1), 0.125, np.float32), strict=True)
    assert_array_equal(frames.images(0), [image] * 4)
    assert_array_equal(frames[-1].pixels[1], [[7, 4]])
    stream = rtc.stream(first_frame=2**32 - 1)
    assert list(stream.take(2).frame) == [2**32 - 1, 0]
    rest = next(stream)
    assert (rest.frame, rest.count > 1, next(stream).frame) == (1, True, 1 + rest.count)

    rtc.stop()
    recording = tau0.Recording(bench.folder / "night")
    assert recording.frames["command"].shape == (len(recording.frames), 1)
    assert_array_equal(recording.pixels["pixels_0"], frames.images(0), strict=True)
    assert_array_equal(recording.pixels["pixels_1"], frames.images(1), strict=True)


def test_a_slow_reader_learns_what_it_missed(bench):
    _, rtc = start(bench, seconds=0.1)
    stream, taker = rtc.stream(), rtc.stream()
    bench.sim("--lock-step", "--frames", 10).ends_with(0)
    wait_for_frame(rtc, 9)
    assert next(taker).frame == 0
    assert_array_equal(stream.take(10).serial, np.arange(10))
    bench.sim("--lock-step", "--frames", 400).ends_with(0)
    frame = next(stream)
    assert frame.missed == stream.missed == frame.serial - 10 > 0
    with pytest.raises(tau0.GapError, match="frame 9 is followed by"):
        taker.take(20)
    assert next(taker).missed > 0
    with pytest.raises(tau0.GapError, match="frame 20 is not in the telemetry"):
        rtc.take(5, first_frame=20)


@pytest.mark.real_time
def test_a_stream_ends_with_its_run(bench):
    controller, rtc = start(bench, "--frames", 200)
    prompt, late, greedy = rtc.stream(), rtc.stream(), rtc.stream()
    bench.sim("--lock-step")
    frames = [frame.frame for frame in prompt]
    assert frames == list(range(len(frames)))
    assert len(frames) == 200 or not prompt.complete  # On a loaded machine, it may come too late for the last batch.
    controller.ends_with(0)
    assert (list(late), late.complete) == ([], False)
    with pytest.raises(tau0.StateError, match="ended after 0 of the 5"):
        greedy.take(5)


def test_a_stream_notices_another_run(bench, tmp_path):
    _, first = start(bench)
    with relay(bench.address) as link, Bench(tmp_path / "other") as other:
        rtc = tau0.connect(link.address)
        at_start = rtc.stream()
        bench.sim("--lock-step", "--frames", 5).ends_with(0)
        wait_for_frame(first, 4)
        further_on = rtc.stream()
        other.run()
        link.target = other.address
        for stream in (at_start, further_on):
            with pytest.raises(tau0.RestartError, match="another run"):
                next(stream)


def test_a_controller_follows_a_new_geometry_and_what_has_the_old_sizes_ends(bench):
    configure_small(bench)
    bench.config |= {"lock_step": True, "plugins": [{"name": "law", "library": "python"}]}
    _, rtc = start(bench, "--closed")
    image, sizes = np.random.default_rng(2).integers(20, 200, (12, 16)), []

    def law(frame):
        sizes.append(len(frame.slopes))
        return frame.state

    with tau0.LockStep(bench.path, law=law) as link:
        stream = rtc.stream()
        link.step(image)
        assert next(stream).slopes.shape == (10,)
        del bench.config["sensors"][0]["grid"]["valid"]
        np.save(bench.folder / "matrix.npy", np.ones((3, 12)))
        rtc.open_loop()
        assert bench.ctl("load", bench.save())["rebuilt"]
        with pytest.raises(tau0.LinkError, match="a new run needs a new LockStep"):
            link.step(image)
    with pytest.raises(tau0.RestartError, match="another run"):
        next(stream)
    rtc.close_loop()
    with tau0.LockStep(bench.path, law=law) as link:
        stream = rtc.stream()
        link.step(image)
        assert next(stream).slopes.shape == (rtc.system()["slopes"],) == (12,)
    assert sizes == [10, 12]


@pytest.mark.slow
def test_the_example_commissions_a_loop_only_if_its_sign_is_right(bench):
    _, rtc = start(bench)
    bench.sim("--lock-step")
    example = (ROOT / "docs/examples/commission.py", bench.address)
    matrix = rtc.get(MATRIX)
    rtc.set({MATRIX: -matrix})
    assert "wrong sign" in python(*example, status=1)
    assert rtc.status()["loop"] == "open"
    rtc.set({MATRIX: matrix})
    lines = python(*example).splitlines()
    residuals = [float(line.split()[-1]) for line in lines if "residual" in line]
    assert residuals[-1] < residuals[0] / 2
    assert (rtc.status()["loop"], rtc.status()["parameters"]["controller.gain"]) == ("closed", 0.4)
