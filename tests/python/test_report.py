"""Reports of real runs: injected stalls, their causes, an outside clock, and `tau0 report`."""

import csv
import json
import os
import re
import resource
import signal
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from harness import HANG_LIMIT_S, eventually
from ports import reserve_port
from udp_camera import Camera

HEAD = struct.Struct(">IHHHHIdHHHH")
SLOPES = 8
CLOCK_SLACK_NS = 200_000  # The kernel stamps packets by the wall clock, which the controller has to convert.


class TimedDevices:
    """A camera and a mirror that note, on their own clock, between which moments each frame came and went."""

    def __init__(self, bench):
        self.number = 1000
        self.trips = {}
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.bind(("127.0.0.1", 0))
        self._socket.settimeout(HANG_LIMIT_S)
        self._address = ("127.0.0.1", reserve_port())
        np.save(bench.folder / "r.npy", np.ones((2, SLOPES), "f4"))
        source, sink = ("udp://{}:{}".format(*address) for address in (self._address, self._socket.getsockname()))
        bench.config = {
            "format": 1,
            "rate_hz": 1000,
            "frame_timeout_us": 60_000_000,
            "sensors": [{"name": "wfs", "type": "slopes", "count": SLOPES, "source": source}],
            "reconstructor": {"matrix": "r.npy"},
            "controller": {"gain": 0.4},
            "mirrors": [{"name": "dm", "actuators": 2, "limit": 1, "sink": sink}],
            "budget": {"latency_us": 100_000, "jitter_us": 100_000},
        }

    def close(self):
        self._socket.close()

    def answered_number(self):
        return HEAD.unpack_from(self._socket.recv(2048))[5]

    def frame(self, between_packets=lambda: None, before_answer=lambda: None):
        marks = []
        for index, action in enumerate((between_packets, before_answer)):
            packet = HEAD.pack(0, 0, 0, 0, 1, self.number, 0, index + 1, 2, 2 * SLOPES, 0) + bytes(2 * SLOPES)
            before = time.monotonic_ns()
            self._socket.sendto(packet, self._address)
            marks += [before, time.monotonic_ns()]
            action()
        marks.append(time.monotonic_ns())
        assert self.answered_number() == self.number
        self.trips[self.number] = (*marks, time.monotonic_ns())
        self.number += 1

    def frames(self, count):
        for _ in range(count):
            self.frame()


@pytest.fixture
def devices(bench):
    made = TimedDevices(bench)
    yield made
    made.close()


def start(bench, *arguments, out="run", **options):
    controller = bench.spawn("run", bench.save(), "--engine=cpu", "--out", bench.folder / out, *arguments, **options)
    controller.wait_for("ready")
    return controller


def start_timed(bench, *arguments):
    controller = start(bench, *arguments)
    time.sleep(0.1)  # Linux begins to stamp packets a moment after it is asked to.
    return controller


def report_of(bench, out="run"):
    return json.loads((bench.folder / out / "report.json").read_text())


def rows_of(bench, out="run"):
    bench.tau0("report", bench.folder / out, "--csv", bench.folder / "frames.csv")
    with (bench.folder / "frames.csv").open() as file:
        return list(csv.DictReader(file))


def engine_thread(controller):
    tasks = Path(f"/proc/{controller.popen.pid}/task").iterdir()
    return next(task for task in tasks if (task / "comm").read_text().strip() == "tau0-rt-0")


@pytest.mark.real_time
def test_all_that_a_long_pause_loses_is_late(bench):
    pixels = np.full((128, 128), 500, "u2")
    with Camera(bench) as camera:
        controller = bench.run("--out", bench.folder / "run")
        for _ in range(4):  # It matters where in its polling the pause finds it.
            camera.send(pixels)
            controller.popen.send_signal(signal.SIGSTOP)
            eventually(lambda: (engine_thread(controller) / "stat").read_text().split()[2] == "T")
            for _ in range(1000):  # Several times what the socket holds.
                camera.emit(pixels)
            time.sleep(0.3)
            controller.popen.send_signal(signal.SIGCONT)
            controller.wait_for("overflowed")
            eventually(lambda: camera.number - bench.ctl("status")["frame"] < 1000)
            camera.send(pixels)
    controller.popen.terminate()
    controller.ends_with(0)
    frames = report_of(bench)["frames"]
    assert frames["total"] == 4 * 1002
    assert frames["late"] == frames["total"] - frames["sent"]


@pytest.mark.real_time
def test_a_stall_shows_at_its_frame_with_its_size(bench, devices):
    controller = start_timed(bench, "--frames=19", "--check")
    devices.frames(7)
    controller.popen.send_signal(signal.SIGSTOP)
    eventually(lambda: (engine_thread(controller) / "stat").read_text().split()[2] == "T")
    devices.frame(before_answer=lambda: (time.sleep(0.4), controller.popen.send_signal(signal.SIGCONT)))
    devices.frames(5)
    devices.frame(between_packets=lambda: time.sleep(0.8))
    devices.frames(5)
    assert "budget missed" in controller.ends_with(3)

    report = report_of(bench)
    worst = {entry["frame"]: entry for entry in report["worst"]}
    first_sent, *_, answered = devices.trips[1007]
    assert 400_000 <= worst[1007]["latency_us"] <= (answered - first_sent) / 1000 + 100_000
    assert worst[1007]["latency_us"] - worst[1007]["stall_us"] == pytest.approx(
        report["latency_us"]["first_pixel"]["p50"], abs=0.01
    )
    assert "signal" in worst[1007]["evidence"] or worst[1007]["cause"] == "page_faults"
    assert worst[1013]["cause"] == "late_camera"
    assert worst[1013]["latency_us"] >= 800_000 - CLOCK_SLACK_NS / 1000
    assert report["worst"][0]["latency_us"] == report["latency_us"]["first_pixel"]["max"]
    assert report["budget"]["too_short"]
    assert report["noise_floor"]["cpu"] == report["host"]["engine_cpus"][0]
    assert report["noise_floor"]["delay_us"]["max"] > 0


@pytest.mark.real_time
def test_a_stop_between_frames_is_not_held_against_the_next(bench, devices):
    bench.config["budget"]["from"] = "last_pixel"
    controller = start_timed(bench, "--frames=12")
    stat = engine_thread(controller) / "stat"

    def ticks():
        return sum(map(int, stat.read_text().split()[13:15]))

    for _ in range(4):
        controller.popen.send_signal(signal.SIGSTOP)
        eventually(lambda: stat.read_text().split()[2] == "T")
        time.sleep(0.1)
        goal = ticks() + 3
        controller.popen.send_signal(signal.SIGCONT)
        eventually(lambda goal=goal: ticks() >= goal)
        devices.frames(3)
    controller.ends_with(0)
    worst = report_of(bench)["worst"]
    assert worst
    assert not [entry for entry in worst if "signal" in entry["evidence"]]


@pytest.mark.real_time
def test_a_competitor_on_the_engines_core_is_named_as_preemption(bench, devices):
    bench.config["budget"] = {"latency_us": 500, "jitter_us": 100, "from": "last_pixel"}
    controller = start_timed(bench, "--frames=15", "--check")
    thread = int(engine_thread(controller).name)
    os.sched_setscheduler(thread, os.SCHED_OTHER | os.SCHED_RESET_ON_FORK, os.sched_param(0))
    os.setpriority(os.PRIO_PROCESS, thread, 19)
    spin = f"import os; os.sched_setaffinity(0, {os.sched_getaffinity(thread)}); print(flush=True)\nwhile True: pass"
    with subprocess.Popen([sys.executable, "-c", spin], stdout=subprocess.PIPE) as competitor:
        try:
            competitor.stdout.readline()
            for _ in range(15):
                time.sleep(0.02)
                devices.frame()
        finally:
            competitor.kill()
    assert "preemption" in controller.ends_with(3)
    causes = [entry["cause"] for entry in report_of(bench)["worst"] if entry["stall_us"] > 0]
    assert 2 * causes.count("preemption") > len(causes), causes


@pytest.mark.real_time
def test_each_frames_times_lie_within_an_outside_clocks(bench, devices):
    controller = start_timed(bench, "--frames=200")
    devices.frames(200)
    controller.ends_with(0)
    rows = rows_of(bench)
    assert [int(row["frame"]) for row in rows] == list(devices.trips)
    for row in rows:
        before_first, after_first, before_last, after_last, _, answered = devices.trips[int(row["frame"])]
        first = int(row["first_pixel_ns"])
        last = first + float(row["readout_us"]) * 1000
        assert before_first - CLOCK_SLACK_NS <= first <= after_first + CLOCK_SLACK_NS
        assert before_last - CLOCK_SLACK_NS <= last <= after_last + CLOCK_SLACK_NS
        assert before_last <= int(row["ended_ns"]) <= answered
        parts = sum(float(row[key]) for key in ("readout_us", "compute_us", "send_us"))
        assert parts == pytest.approx(float(row["from_first_pixel_us"]), abs=0.002)

    figures = report_of(bench)["latency_us"]["first_pixel"]
    exact = sorted(float(row["from_first_pixel_us"]) for row in rows)
    assert (figures["min"], figures["max"]) == (exact[0], exact[-1])
    assert exact[99] <= figures["p50"] <= exact[99] * 1.001
    assert exact[197] <= figures["p99"] <= exact[197] * 1.001


def test_timings_are_bounded_and_outlast_a_kill(bench, devices):
    controller = start(bench, "--keep-timings=5")
    devices.frames(12)
    partial = bench.folder / "run" / "timings.bin.partial"
    eventually(lambda: partial.read_bytes()[24:32] == struct.pack("<Q", 12))
    controller.popen.kill()
    controller.ends_with(-signal.SIGKILL)
    assert devices.answered_number() == 1013  # The guardian repeats the last command.
    assert [row["frame"] for row in rows_of(bench)] == ["1007", "1008", "1009", "1010", "1011"]

    controller = start(bench, "--frames=3")
    devices.frames(3)
    controller.ends_with(0)
    names = sorted(file.name for file in partial.parent.iterdir())
    assert names == ["earlier-0001", "report.html", "report.json", "timings.bin"]
    assert len(rows_of(bench, "run/earlier-0001")) == 5
    assert len(rows_of(bench)) == 3

    partial.write_bytes(partial.with_suffix("").read_bytes())
    controller = start(bench, "--frames=3", "--keep-timings=0")
    devices.frames(3)
    controller.ends_with(0)
    assert "--keep-timings" in bench.tau0("report", partial.parent, "--csv", bench.folder / "x.csv", status=2)


def test_timings_that_cannot_be_written_cost_neither_the_loop_nor_the_report(bench, devices):
    controller = start(bench)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.prlimit(controller.popen.pid, resource.RLIMIT_FSIZE, (2000, limits[1]))
    devices.frames(50)
    controller.wait_for("timings are not kept")
    resource.prlimit(controller.popen.pid, resource.RLIMIT_FSIZE, limits)
    devices.frames(5)
    controller.popen.terminate()
    controller.ends_with(0)
    assert report_of(bench)["frames"]["sent"] == 55
    assert not list((bench.folder / "run").glob("timings*"))


@pytest.fixture
def run(bench, devices):
    """The folder of a short run."""
    controller = start(bench, "--frames=5")
    devices.frames(5)
    controller.ends_with(0)
    return bench.folder / "run"


def test_a_page_is_made_again_and_bad_input_is_named(bench, run):
    page, stored = (run / "report.html").read_text(), (run / "report.json").read_text()
    (run / "report.html").unlink()
    bench.tau0("report", run)
    assert (run / "report.html").read_text() == page
    bench.tau0("report", run, run / "report.json", cwd=bench.folder)
    assert "of 2 runs" in (bench.folder / "comparison.html").read_text()

    def refused(*arguments):
        return bench.tau0("report", *arguments, status=2)

    assert "no such folder" in refused(bench.folder / "nowhere")
    assert "no report.json" in refused(bench.folder)
    assert "not the report of a run" in refused(bench.path)
    assert "room for 8" in refused(*[run] * 9)
    assert "one run at a time" in refused(run, run, "--csv", run / "x.csv")
    assert "one of the inputs" in refused(run, "--csv", run / "timings.bin")
    assert "one of the inputs" in refused(run, "--csv", run / "report.html")
    os.mkfifo(run / "pipe")
    assert "not a regular file" in refused(run, "--csv", run / "pipe")
    for damaged, cause in [
        (stored[:500], "not valid JSON"),
        (stored.replace('"format": 1', '"format": 2'), "a later tau0"),
        (stored.replace('"tail"', '"tale"'), "_pixel.tail"),
    ]:
        (run / "report.json").write_text(damaged)
        assert cause in refused(run)
    assert (run / "report.html").read_text() == page

    for is_met, status in [(True, 0), (False, 3)]:
        report = json.loads(stored)
        report["budget"]["met"] = is_met
        (run / "report.json").write_text(json.dumps(report))
        bench.tau0("report", run, "--check", status=status)


@pytest.mark.slow
def test_each_missing_key_is_named_or_not_needed(bench, run):
    stored = (run / "report.json").read_text()
    for key in set(re.findall(r'"([\w.]+)":', stored)):
        (run / "report.json").write_text(stored.replace(f'"{key}":', f'"{key}?":'))
        process = bench.spawn("report", run)
        assert process.popen.wait(HANG_LIMIT_S) == 0 or key in process.ends_with(2) or key == "latency_us"


def test_a_run_without_frames_has_a_page(bench):
    controller = start(bench)
    controller.popen.terminate()
    controller.ends_with(0)
    page = (bench.folder / "run" / "report.html").read_text()
    assert "no frame arrived" in page
    assert "nan" not in page
    assert rows_of(bench) == []
