"""Accidents on the simulated optics of bench-sh."""

import json
import re
import socket
import struct

import numpy as np
import pytest
import tau0
from accidents import acks_of
from astropy.io import fits
from harness import HANG_LIMIT_S
from optical_bench import OpticalBench
from pasting import commands, page
from ports import reserve_port
from ranks import HEAD

pytestmark = pytest.mark.optics
SETUPS = pytest.mark.parametrize("setup", ["no-keys", "tutorial"])


@pytest.fixture(scope="module")
def calibrated(tmp_path_factory):
    """Return the configuration that the tutorial's calibration leaves, with its arrays' paths in full."""
    with OpticalBench(tmp_path_factory.mktemp("calibrated")) as bench:
        (init,) = (line for line in commands(page("tutorial.md")) if line.startswith("tau0 init custom"))
        bench.tau0(*init.replace("bench/", "").split()[1:], cwd=bench.folder)
        sensor, sink = bench.config["sensors"][0], bench.config["mirrors"][0]["sink"]
        del sensor["min_flux"]
        bench.config = json.loads((bench.folder / "mine/config.json").read_text()) | {"sensors": [sensor]}
        bench.config["mirrors"][0]["sink"] = sink
        bench.run()
        bench.sim()
        out = bench.folder / "out"
        switches = ["--light-off", f"echo off > {bench.light}", "--lamp-on", f"echo lamp > {bench.light}"]
        bench.tau0(
            "calibrate", "all", bench.path, "--at", bench.address, "--out", out, "--threshold-sigmas", 3, *switches
        )
    return re.sub(r'"([\w.][\w./-]*\.fits)"', rf'"{out}/\1"', (out / "config.json").read_text())


def telescope(folder, calibrated, setup):
    bench = OpticalBench(folder)
    own, bench.config = bench.config, json.loads(calibrated)
    sensor, mirror = bench.config["sensors"][0], bench.config["mirrors"][0]
    sensor["source"], mirror["sink"] = own["sensors"][0]["source"], own["mirrors"][0]["sink"]
    bench.config["telemetry"] = own["telemetry"]
    if setup == "no-keys":
        for entry, key in (
            (bench.config, "safety"),
            (sensor, "min_flux"),
            (mirror, "max_step"),
            (mirror, "safe_shape"),
        ):
            entry.pop(key, None)
    return bench


def observe(bench, count):
    """Return the telemetry and the last status."""
    bench.run("--closed")
    bench.sim("--frames", count, "--out", bench.folder / "star").ends_with(0)
    rtc = tau0.connect(bench.address)
    return rtc.take(count, first_frame=0), rtc.status()


def observe_through_a_cloud(bench, count, gap):
    """Stand between the simulator and the controller, and leave only the camera's noise in the frames of the gap.

    The simulator's own switch cannot count frames, and would restart the science exposure.
    """
    sensor, mirror, camera = bench.config["sensors"][0], bench.config["mirrors"][0], bench.optics["sensors"][0]
    random = np.random.default_rng(3)
    with socket.socket(type=socket.SOCK_DGRAM) as pixels, socket.socket(type=socket.SOCK_DGRAM) as commands:
        for link in (pixels, commands):
            link.bind(("127.0.0.1", 0))
            link.settimeout(HANG_LIMIT_S)
        source, sink = ("127.0.0.1", reserve_port()), ("127.0.0.1", reserve_port())
        sensor["source"], mirror["sink"] = ("udp://{}:{}".format(*at) for at in (source, commands.getsockname()))
        controller = bench.run("--closed")
        sensor["source"], mirror["sink"] = ("udp://{}:{}".format(*at) for at in (pixels.getsockname(), sink))
        bench.save()
        simulator = bench.sim("--frames", count, "--out", bench.folder / "star")
        with acks_of(controller) as acks:
            for frame in range(count):
                part, parts = 0, 1
                while part < parts:
                    packet = pixels.recv(65536)
                    part, parts, size = HEAD.unpack_from(packet)[7:10]
                    if frame in gap:
                        noise = np.rint(random.normal(camera["bias"], camera["read_noise"], size // 2))
                        packet = packet[: HEAD.size] + noise.astype("<u2").tobytes()
                    pixels.sendto(packet, source)
                acks.send(struct.pack("I", frame))
                if acks.recv(8)[6]:
                    command = commands.recv(2048)[HEAD.size :]
                commands.sendto(HEAD.pack(0, 0, 0, 0, 1, frame, 0, 1, 1, len(command), 0) + command, sink)
        simulator.ends_with(0)
    rtc = tau0.connect(bench.address)
    return rtc.take(count, first_frame=0), rtc.status()


def strehl(bench):
    return json.loads((bench.folder / "star" / "strehl.json").read_text())["closed"]


def phase_variance(bench, commands):
    """Over the pupil, at the science wavelength, of the mirror's shape for each command."""
    mirror = bench.optics["mirrors"][0]
    grid = fits.getdata(bench.folder / mirror["grid"])
    places = (np.argwhere(grid > 0) - (np.array(grid.shape) - 1) / 2) @ [1, 1j]
    points = (np.argwhere(np.ones((48, 48))) / 47 - 0.5) @ [1, 1j] * bench.optics["telescope"]["diameter_m"]
    points = points[np.abs(points) <= bench.optics["telescope"]["diameter_m"] / 2] / mirror["pitch_m"]
    paths = commands @ mirror["coupling"] ** (np.abs(places[:, None] - points) ** 2) * mirror["unit_m"]
    return (2e9 * np.pi * paths / bench.optics["science"]["wavelength_nm"]).var(axis=1)


@SETUPS
def test_a_star_that_is_lost_for_50_frames_costs_no_more_than_100(tmp_path, calibrated, setup):
    with telescope(tmp_path / "clear", calibrated, setup) as clear:
        steady, _ = observe(clear, 500)
    with telescope(tmp_path / "cloud", calibrated, setup) as cloud:
        frames, status = observe_through_a_cloud(cloud, 500, gap=range(200, 250))
    assert list(np.flatnonzero(~frames.sent)) == list(range(200, 250))
    assert (status["loop"], status["alarms"]) == ("closed", [])
    assert strehl(clear) > 0.7
    by_camera = 400 * (1 - strehl(cloud) / strehl(clear))
    # That camera takes one frame in eight. Maréchal's formula weighs what the mirror lacks in every one.
    by_formula = np.sum(1 - np.exp(-phase_variance(cloud, frames.command - steady.command)))
    print(f"it cost {by_camera:.1f} frames by the science camera, and {by_formula:.1f} by the mirror's shapes")
    assert 20 < min(by_camera, by_formula) <= max(by_camera, by_formula) <= 100


@SETUPS
@pytest.mark.parametrize("cause", ["sign", "gain", "rotation", "shift"])
def test_a_runaway_opens_the_loop_within_300_frames(tmp_path, calibrated, setup, cause):
    with telescope(tmp_path, calibrated, setup) as bench:
        entry, keys = {
            "sign": (bench.config["reconstructor"], {"negate": True}),
            "gain": (bench.config["controller"], {"gain": 1.1}),
            "rotation": (bench.optics["mirrors"][0], {"rotation_deg": 8}),
            "shift": (bench.optics["mirrors"][0], {"shift_m": [0.35, 0]}),
        }[cause]
        entry |= keys
        frames, status = observe(bench, 330)
    print(f"opened at frame {np.count_nonzero(frames.mode == 'closed')}: {status['reason']}")
    assert frames.mode[300] == "open"
    assert "check the matrix's sign, the gain and the registration" in status["alarms"][0]["text"]
    assert not frames.command[-1].any()


@SETUPS
@pytest.mark.parametrize(("r0_m", "photons"), [(0.04, 2000), (0.15, 100)], ids=["bad-seeing", "faint-star"])
def test_a_hard_night_trips_nothing(tmp_path, calibrated, setup, r0_m, photons):
    with telescope(tmp_path, calibrated, setup) as bench:
        bench.optics["atmosphere"]["r0_m"], bench.optics["sensors"][0]["photons"] = r0_m, photons
        frames, status = observe(bench, 1000)
    print(f"{frames.saturated.mean():.1f} actuators were saturated; a Strehl ratio of {strehl(bench):.3f}")
    assert (status["loop"], status["alarms"]) == ("closed", [])
    assert frames.sent.all()
    assert photons < 2000 or frames.saturated.mean() > 5
