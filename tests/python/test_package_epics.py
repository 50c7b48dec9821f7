"""The EPICS IOC, between a real controller and the client library of EPICS base."""

import json
import os
import re
import select
import signal
import socket
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import tau0
from channel_access import COMM, INVALID, MAJOR, MINOR, NO_ALARM, SERVER_PORT, STATE, UDF, WRITE, Ioc, client_library
from exporting import configure_small
from harness import HANG_LIMIT_S, eventually
from numpy.testing import assert_array_equal
from plugin_libraries import ANY_SENSOR, add_plugin
from small_loop import ACTUATORS, MODES, SLOPES, make_small, slopes_of

TABLE = json.loads(Path(tau0.__file__).with_name("_live_keys.json").read_text())
FINE, REFUSED, LOST = (NO_ALARM, 0), (MAJOR, WRITE), (INVALID, COMM)
OPEN, CLOSED, HOLD = range(3)


@pytest.fixture
def serve(bench):
    """Starts an IOC for the bench's controller."""
    client_library()
    started = []

    def start(*options, wait=True, **variables):
        started.append(Ioc(bench, *options, **variables))
        return started[-1].wait_until_ready() if wait else started[-1]

    yield start
    for ioc in started:
        ioc.disconnect()


def start_small(bench, *options):
    make_small(bench, modal=True)
    bench.config |= {"blocks": [{"name": "low", "count": 2}, {"name": "high"}], "offsets": [{"name": "probe"}]}
    return bench.run(*options), tau0.connect(bench.address)


def start_again(bench):
    controller = bench.spawn("run", bench.save(), "--engine", "cpu", "--control", bench.address)
    controller.wait_for("ready")
    return controller


def ioc_output(bench, *arguments, status=0, **options):
    return bench.tau0("-m", "tau0.epics", *arguments, program=sys.executable, status=status, **options)


def test_each_live_key_but_images_and_matrices_has_its_records(bench):
    bench.config["reconstructor"] = {"matrix": "r.npy", "modes": "b.npy"}
    np.save(bench.folder / "r.npy", np.ones((2, 2 * 416 + 3)))
    np.save(bench.folder / "b.npy", np.eye(242, 2))
    np.save(bench.folder / "o.npy", np.ones((1, 241)))
    first = bench.config["mirrors"][0]
    offload = {"from": first["name"], "matrix": "o.npy", "gain": 0}
    bench.config["mirrors"].append(
        {"name": "a b", "actuators": 1, "limit": 1, "sink": first["sink"] + "2", "offload": offload}
    )
    sensor = bench.config["sensors"][0]
    bench.config["sensors"] = [
        sensor | {"centroider": "brightest", "brightest": 4},
        sensor | {"name": "laser", "source": sensor["source"] + "2", "centroider": "matched-filter"},
        {"name": "star", "source": sensor["source"] + "3", "type": "slopes", "count": 3, "rate_hz": 10, "truth": {}},
    ]
    bench.config |= {"blocks": [{"name": "all"}], "offsets": [{"name": "probe", "mirror": "a b"}]}
    del bench.config["simulator"]
    bench.run()
    listing = ioc_output(bench, "AO:", "--list", env=os.environ | {"TAU0_AT": bench.address})
    names = {line.split()[0] for line in listing.splitlines()}
    kinds = {re.sub(r":\d+:", ":", name[3:]).replace(":", ".") for name in names}
    keys = {f"{key['list']}.{key['name']}".lstrip("."): key for key in TABLE}
    lacking = {name for name in keys if not {name, name + "_RBV"} <= kinds}
    matrices = {name for name, key in keys.items() if "×" in key.get("shape", "")}
    parts_of_matrices = {"controller.predictor.newest", "disturbance.first_frame", "disturbance.repeat"}
    assert lacking == matrices | parts_of_matrices
    assert "AO:mirrors:1:offload:gain" in names
    assert "AO:mirrors:0:offload:gain" not in names


def test_units_limits_and_descriptions_are_those_of_the_table(bench, serve):
    add_plugin(bench, ANY_SENSOR)
    bench.run()
    ioc = serve()
    for end in ("", "_RBV"):
        assert ioc.read("sensors:0:min_flux" + end).units == "counts"
        leak = ioc.read("controller:open_leak" + end)
        assert (leak.value, leak.lower_disp_limit, leak.upper_disp_limit, leak.alarm) == (0.05, 0.0001, 1, FINE)
        assert ioc.get(f"controller:gain{end}.DESC") == "The loop gain"
        assert ioc.get(f"mirrors:0:limit{end}.DESC") == "Commands stay within +/-limit, which..."
        assert ioc.read("plugins:0:parameters:range" + end).upper_disp_limit == 9
        assert ioc.ca.element_count(ioc.channel("plugins:0:parameters:gain" + end)) == 208
        assert ioc.read("controller:pseudo_open_loop:delay_frames" + end).alarm == (INVALID, UDF)
    assert ioc.get("mirrors:0:name") == bench.config["mirrors"][0]["name"]


def test_writes_reach_the_controller(bench, serve):
    _, rtc = start_small(bench)
    ioc = serve("--writable")
    version = rtc.status()["version"]
    numbers = [
        ("controller:gain", 0.25, "controller.gain", 0.25),
        ("safety:ramp_frames", 7, "safety.ramp_frames", 7),
        ("blocks:1:closed", 0, "blocks[1].closed", False),
        ("mirrors:0:max_step", 0.5, "mirrors[0].max_step", 0.5),
        ("mirrors:0:max_step", np.inf, "mirrors[0].max_step", None),
    ]
    for name, value, key, expected in numbers:
        assert ioc.put(name, value) == FINE
        assert rtc.status()["parameters"][key] == expected
        ioc.wait_for(name + "_RBV", value)
    ramp = np.arange(SLOPES, dtype=np.float32) / 64
    vectors = [
        ("sensors:0:reference", ramp, "sensors[0].reference", ramp),
        ("controller:modal_gain", [0.5], "controller.modal_gain", [0.5] * MODES),
        ("offsets:0:shape", ramp[:ACTUATORS], "offsets[0].shape", ramp[:ACTUATORS]),
        ("mirrors:0:disabled", [0, 1, 0, 0, 0, 1], "mirrors[0].disabled", [0, 1, 0, 0, 0, 1]),
        ("mirrors:0:range", [-1, 2], "mirrors[0].range", [-1] * ACTUATORS + [2] * ACTUATORS),
        ("mirrors:0:range", np.repeat([-2, 1], ACTUATORS), "mirrors[0].range", np.repeat([-2, 1], ACTUATORS)),
    ]
    for name, value, key, expected in vectors:
        assert ioc.put(name, value) == FINE
        assert_array_equal(rtc.get(key).ravel(), expected)
        ioc.wait_for(name + "_RBV", expected)
        ioc.wait_for(name, expected)
    assert ioc.put("mirrors:0:disabled", [np.inf]) == FINE
    ioc.wait_for("mirrors:0:disabled_RBV", [])
    for number, state, severity in ((CLOSED, "closed", NO_ALARM), (HOLD, "hold", MINOR), (OPEN, "open", NO_ALARM)):
        assert ioc.put("loop", number) == FINE
        assert rtc.status()["loop"] == state
        ioc.wait_for("loop_RBV", number)
        shown = ioc.read("loop_RBV")
        assert (shown.enum_strs[number], shown.severity) == (state, severity)
    assert rtc.status()["version"] == version + len(numbers) + len(vectors) + 4


def test_a_refused_value_is_visible_and_changes_nothing(bench, serve):
    _, rtc = start_small(bench)
    ioc = serve("--writable")
    version = rtc.status()["version"]
    for name, value, words in [
        ("controller:leak", 1.5, "needs a number from 0 to 1"),
        ("controller:gain", 3, "no integrator is stable above 2"),
        ("controller:gain", np.nan, "needs a number"),
        ("controller:gain", np.inf, "Infinity"),
        ("safety:ramp_frames", 2.5, "a whole number"),
        ("blocks:0:closed", 2, "needs 0 to 1"),
        ("loop", 3, "open, closed, hold"),
        ("mirrors:0:offset", [0.5, 0.5], "needs 6 values"),
        ("mirrors:0:range", [1, 2, 3], "range"),
    ]:
        before = ioc.get(name)
        assert ioc.put(name, value) == REFUSED
        assert_array_equal(ioc.get(name), before)
        eventually(
            lambda start=f"{ioc.prefix}{name}: ", words=words: re.match(f"{start}.*{words}", ioc.text("refusal"))
        )
        assert ioc.read(name + "_RBV").alarm == FINE
    assert rtc.status()["version"] == version
    assert ioc.put("controller:leak", 0.5) == FINE
    ioc.wait_for("controller:leak_RBV", 0.5)
    assert ioc.read("controller:gain").alarm == REFUSED


def test_it_follows_the_controller_and_never_writes_by_itself(bench, serve):
    _, rtc = start_small(bench, "--closed")
    version = rtc.status()["version"]
    for gain in (0.125, 0.375):
        ioc = serve("--writable")
        assert (ioc.get("loop"), ioc.get("controller:leak")) == (CLOSED, 0.02)
        seen = []
        subscription = ioc.ca.create_subscription(
            ioc.channel("controller:gain"), callback=lambda value, seen=seen, **_: seen.append(value)
        )
        version += 1
        assert rtc.set({"controller.gain": gain, "mirrors[0].offset": gain})["version"] == version
        eventually(lambda gain=gain, seen=seen: gain in seen)
        ioc.wait_for("mirrors:0:offset", [gain] * ACTUATORS)
        ioc.ca.clear_subscription(subscription[2])
        ioc.disconnect()
        ioc.process.popen.terminate()
        ioc.process.ends_with(-signal.SIGTERM)
    assert (rtc.status()["version"], rtc.status()["loop"]) == (version, "closed")


def test_a_set_point_ends_on_the_value_in_force_after_writes_from_both_sides(bench, serve):
    _, rtc = start_small(bench)
    ioc = serve("--writable", "--period", 0.001)
    version = rtc.status()["version"]
    other = threading.Thread(target=lambda: [rtc.set({"controller.gain": 1 + step / 128}) for step in range(60)])
    other.start()
    for step in range(60):
        assert ioc.put("controller:gain", step / 128) == FINE
    other.join()
    status = rtc.status()
    ioc.wait_for("controller:gain", status["parameters"]["controller.gain"])
    assert status["version"] == version + 120


def test_the_status_and_its_severities(bench, serve):
    make_small(bench)
    bench.config["safety"] |= {"saturated_frames": 5}
    bench.run("--closed")
    rtc, ioc = tau0.connect(bench.address), serve("--writable")
    assert ioc.read("residual").alarm == (INVALID, UDF)
    with tau0.LockStep(bench.path) as link:
        for seed in range(3):
            link.step(0.01 * slopes_of(seed))
        link.step(np.full(SLOPES, np.nan))
        status = eventually(lambda: (found := rtc.status())["frames"]["total"] == 4 and found)
        for name, value in {
            "frame": 3,
            "frames:total": 4,
            "frames:sent": 3,
            "frames:held": 1,
            "residual": status["residual"],
            "latency:last_pixel": status["latency_us"]["last_pixel"],
            "mirrors:0:saturated": 0,
            "alarms": 0,
            "connected": 1,
        }.items():
            ioc.wait_for(name, value)
            assert ioc.read(name).alarm == FINE
        assert ioc.read("latency:last_pixel").units == "us"
        link.step(1e4 * slopes_of(3))
        ioc.wait_for("mirrors:0:saturated", ACTUATORS)
        assert ioc.read("mirrors:0:saturated").alarm == (MINOR, STATE)
        for seed in range(4, 20):
            link.step(1e4 * slopes_of(seed))
    status = eventually(lambda: (found := rtc.status())["loop"] == "open" and found["alarms"] and found)
    ioc.wait_for("loop", OPEN)
    eventually(lambda: ioc.text("reason") == status["reason"])
    eventually(lambda: status["alarms"][0]["text"] in ioc.text("alarm_text"))
    ioc.wait_for_alarm("alarms", MAJOR, STATE)
    assert ioc.put("loop", CLOSED) == FINE
    assert rtc.status()["loop"] == "closed"


def test_flux_and_dark_windows(bench, serve):
    configure_small(bench)
    bench.config["lock_step"] = True
    bench.run()
    ioc = serve()
    assert ioc.read("sensors:0:flux").alarm == (INVALID, UDF)
    image = np.full((12, 16), 10)
    image[1:5, 2:6] = 0  # One of the five windows, which have 16 pixels each.
    with tau0.LockStep(bench.path) as link:
        eventually(lambda: link.step(image) is not None and ioc.get("sensors:0:flux") == 4 * 160 / 5)
    ioc.wait_for("dark_windows", 1)
    assert (ioc.read("sensors:0:flux").alarm, ioc.read("sensors:0:flux").units) == (FINE, "counts")


def test_a_lost_controller_is_invalid_until_another_comes(bench, serve):
    controller, rtc = start_small(bench)
    fresh = rtc.status()["version"]
    ioc = serve("--writable")
    assert ioc.put("controller:gain", 0.25) == ioc.put("loop", CLOSED) == FINE
    controller.popen.kill()
    names = ["loop_RBV", "frames:sent", "alarms", "controller:gain_RBV"]
    names += ["loop", "controller:gain", "controller:leak", "mirrors:0:offset"]
    for name in names:
        ioc.wait_for_alarm(name, *LOST)
    assert (ioc.get("connected"), ioc.read("connected").severity) == (0, MAJOR)
    assert ioc.put("controller:leak", 0.75) == (INVALID, WRITE)

    start_again(bench)
    for name in (*names, "connected"):
        ioc.wait_for_alarm(name, *FINE)
    assert [ioc.get(name) for name in ("loop", "controller:gain", "controller:leak")] == [OPEN, 0.5, 0.02]
    assert ioc.process.output().count("ready: ") == 1
    assert (rtc.status()["version"], rtc.status()["loop"]) == (fresh, "open")


def test_it_waits_for_a_controller_and_takes_on_other_sizes(bench, serve):
    controller, rtc = start_small(bench)
    fresh = rtc.status()["version"]
    controller.popen.terminate()
    controller.ends_with(0)
    ioc = serve("--writable", wait=False)
    ioc.process.wait_for("waiting: no controller answers")
    controller = start_again(bench)
    assert len(ioc.wait_until_ready().get("sensors:0:reference_RBV")) == SLOPES

    controller.popen.terminate()
    controller.ends_with(0)
    make_small(bench, slopes=20, modal=True)
    bench.config["blocks"].insert(0, {"name": "tip", "count": 1})
    start_again(bench)
    ioc.wait_until_ready(times=2)
    assert (ioc.get("blocks:2:name"), rtc.status()["version"]) == ("high", fresh)
    assert ioc.put("sensors:0:reference", np.arange(20)) == FINE
    assert_array_equal(rtc.get("sensors[0].reference").ravel(), np.arange(20))


def test_it_takes_on_a_geometry_that_the_running_controller_loads(bench, serve):
    configure_small(bench)
    bench.run()
    ioc = serve()
    assert len(ioc.get("sensors:0:reference_RBV")) == 10
    del bench.config["sensors"][0]["grid"]["valid"]
    np.save(bench.folder / "matrix.npy", np.ones((3, 12)))
    bench.ctl("load", bench.save())
    assert len(ioc.wait_until_ready(times=2).get("sensors:0:reference_RBV")) == 12
    assert ioc.get("run") == bench.ctl("status")["run"]


@pytest.mark.real_time
def test_a_controller_that_stands_still_is_lost(bench, serve):
    controller, _ = start_small(bench)
    ioc = serve("--timeout", 0.5)
    controller.popen.send_signal(signal.SIGSTOP)
    try:
        ioc.wait_for_alarm("loop_RBV", *LOST)
    finally:
        controller.popen.send_signal(signal.SIGCONT)
    ioc.wait_for_alarm("loop_RBV", *FINE)


def is_served_at(address):
    with socket.socket() as probe:
        return probe.connect_ex((address, SERVER_PORT)) == 0


def test_by_default_it_is_read_only_and_on_loopback_whatever_the_environment_says(bench, serve, monkeypatch):
    monkeypatch.setenv("TAU0_TOKEN", "a-token-for-this-test")
    _, rtc = start_small(bench)
    version = rtc.status()["version"]
    with socket.socket(type=socket.SOCK_DGRAM) as near, socket.socket(type=socket.SOCK_DGRAM) as far:
        near.bind(("127.0.0.1", 0))
        far.bind(("127.0.0.2", port := near.getsockname()[1]))
        near.settimeout(HANG_LIMIT_S)
        site = {"INTF_ADDR_LIST": "0.0.0.0", "BEACON_ADDR_LIST": "127.0.0.2", "BEACON_PORT": str(port)}
        ioc = serve(**{f"EPICS_CAS_{name}": value for name, value in site.items()})
        for _ in range(2):
            near.recv(100)
        assert select.select([far], [], [], 0)[0] == []
    threads = os.listdir(f"/proc/{ioc.process.popen.pid}/task")
    assert {os.sched_getscheduler(int(thread)) for thread in threads} == {os.SCHED_OTHER}
    assert (is_served_at("127.0.0.1"), is_served_at("127.0.0.2")) == (True, False)
    assert ioc.get("controller:gain") == 0.5
    for name in ("controller:gain", "loop", "loop.PROC", "alarms.DISP"):
        with pytest.raises(ioc.ca.CASeverityException, match="Write access denied"):
            ioc.put(name, 1)
    assert rtc.status()["version"] == version


@pytest.mark.parametrize("is_allowed", [True, False])
def test_a_site_can_open_it_to_a_network_under_its_own_rules(bench, serve, is_allowed):
    _, rtc = start_small(bench)
    host = socket.gethostname() if is_allowed else "another"
    rules = bench.folder / "site.acf"
    rules.write_text(f'HAG(desk) {{"{host}"}}\nASG(DEFAULT) {{\nRULE(1, READ)\nRULE(1, WRITE) {{HAG(desk)}}\n}}\n')
    ioc = serve("--listen", "0.0.0.0", "--access-file", rules)
    assert is_served_at("127.0.0.2")
    assert bool(ioc.ca.write_access(ioc.channel("loop"))) == is_allowed
    if is_allowed:
        assert (ioc.put("loop", CLOSED), rtc.status()["loop"]) == (FINE, "closed")


def test_bad_options_are_refused_with_their_cause(bench, serve, monkeypatch):
    monkeypatch.setenv("TAU0_TOKEN", "a-token-for-this-test")
    start_small(bench)
    at = ("--at", bench.address)
    for arguments, status, words in [
        (("A.B", *at), 2, "the start of a record name"),
        (("A" * 30, *at), 2, "shorten the prefix"),
        (("AO:", "--at", "7070"), 2, "ADDRESS:PORT"),
        (("AO:", *at, "--period", "nan"), 2, "a time above 0"),
        (("AO:", *at, "--listen", "10.79.0.1"), 2, "cannot listen on 10.79.0.1"),
        (("AO:", *at, "--access-file", "none.acf"), 2, "there is no file"),
        (("AO:", *at, "--access-file", bench.path), 1, "EPICS did not start"),
    ]:
        assert words in ioc_output(bench, *arguments, status=status)
    monkeypatch.delenv("TAU0_TOKEN")
    assert "needs a token" in ioc_output(bench, "AO:", *at, status=1)
