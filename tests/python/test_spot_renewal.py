"""The renewal of a matched filter's spot, in a closed loop whose mirror has an actuator for each slope."""

import contextlib

import numpy as np
import pytest
import tau0
from harness import PROGRAM, eventually
from numpy.testing import assert_allclose, assert_array_equal
from ranks import launch, needs_mpi
from udp_camera import Camera

CELLS, SIDE = 3, 12
WINDOWS = CELLS**2
FRAMES, SETTLING = 20, 20
PERIOD = FRAMES + SETTLING
SPOT = "sensors[0].spot"
PLACES = np.arange(SIDE) - (SIDE - 1) / 2
ANGLES = np.linspace(0, 3, WINDOWS)[:, None, None]


def spots(centres, split):
    """With a flux of 1 and these centres of gravity. A third of the sodium lies `split` pixels from the rest."""
    x, y = PLACES - centres[:WINDOWS, None, None], PLACES[:, None] - centres[WINDOWS:, None, None]
    along, across = x * np.cos(ANGLES) + y * np.sin(ANGLES), y * np.cos(ANGLES) - x * np.sin(ANGLES)
    light = sum(share * np.exp(-((along - at * split) ** 2 + across**2) / 2) for share, at in ((2, -1 / 3), (1, 2 / 3)))
    return light / light.sum((1, 2), keepdims=True)


def image_of(windows):
    """With a margin on the right, for the background."""
    return np.pad(windows.reshape(CELLS, CELLS, SIDE, SIDE).swapaxes(1, 2).reshape(CELLS * SIDE, -1), ((0, 0), (0, 4)))


class System:
    def __init__(self, bench, **keys):
        self.bench = bench
        self.random = np.random.default_rng(0)
        self.reference = self.random.uniform(-0.4, 0.4, 2 * WINDOWS)
        self.aberration = self.random.uniform(-0.3, 0.3, 2 * WINDOWS)
        self.command = np.zeros(2 * WINDOWS)
        self.photons = np.full((WINDOWS, 1, 1), 3000.0)
        self.split = 0
        self.read_noise = None
        self.spoil = lambda image: image
        self.first = (self.photons * spots(self.reference, 0)).astype("f4")
        for name, values in {"r": np.eye(2 * WINDOWS), "reference": self.reference, "spot": self.first}.items():
            np.save(bench.folder / name, values)
        self.sensor = {"name": "laser", "type": "shack-hartmann", "width": CELLS * SIDE + 4, "height": CELLS * SIDE}
        self.sensor |= {"pixel_type": "f32", "window": SIDE, "grid": {"count": [CELLS, CELLS]}}
        self.sensor |= {"centroider": "matched-filter", "spot": "spot.npy", "spot_frames": FRAMES}
        self.sensor |= {"reference": "reference.npy"} | keys
        bench.config = {
            "format": 1,
            "rate_hz": 1000,
            "sensors": [self.sensor],
            "reconstructor": {"matrix": "r.npy"},
            "controller": {"gain": 0.5},
            "mirrors": [{"name": "dm", "actuators": 2 * WINDOWS, "limit": 4}],
            "safety": {"walk_share": 1, "frozen_frames": 0},
        }

    @contextlib.contextmanager
    def running(self, *options):
        arguments = ("--closed", "--engine", "cpu", *options)
        with tau0.launch(self.bench.save(), *arguments, program=PROGRAM) as (self.rtc, self.link):
            yield self.rtc

    def windows(self):
        return self.photons * spots(self.reference + self.aberration + self.command, self.split)

    def run(self, frames):
        """Return the mean distance of the spots from their references, in the second half of the frames."""
        errors = []
        for _ in range(frames):
            windows = self.windows()
            if self.read_noise is not None:
                windows = self.random.poisson(windows) + self.random.normal(0, self.read_noise, windows.shape)
            self.command = self.link.step(self.spoil(image_of(windows)))
            errors.append(self.aberration + self.command)
        return np.mean(errors[frames // 2 :], 0)

    def status(self):
        (loop,) = self.rtc.status()["slow_loops"]
        return loop


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def test_it_takes_out_the_bias_of_an_outdated_spot_and_the_recording_replays(bench):
    system = System(bench)
    system.split = 2.5
    with system.running("--record", bench.folder / "night", "--record-pixels", "1") as rtc:
        assert rms(system.run(PERIOD)) > 0.05
        system.run(2 * PERIOD)
        assert rms(system.run(PERIOD)) < 1e-3
        assert_allclose(rtc.get(SPOT), system.windows(), atol=0.5)
        loop = system.status()
        assert (loop["kind"], loop["updates"], loop["last"]["version"]) == ("spot", 4, rtc.status()["version"])
        text = bench.tau0("ctl", "--at", rtc._link.address, "status")
        assert f"spot        laser: 0 of 20 frames averaged; update 4 at {loop['last']['utc']}\n" in text
    assert f"{4 * PERIOD} commands confirmed" in bench.tau0("replay", bench.folder / "night", "--verify")


def test_the_zero_point_stays_through_many_renewals_of_noisy_spots_that_change(bench):
    system = System(bench, read_noise=2)
    system.read_noise = 2
    with system.running():
        errors = []
        for renewal in range(60):
            system.split = 1.25 - 1.25 * np.cos(2 * np.pi * renewal / 30)
            errors.append(system.run(PERIOD))
        assert system.status()["updates"] == 60
    first, second = np.mean(np.reshape(errors, (2, 30, -1)), 1)
    assert rms(second - first) < 0.005
    assert rms(second) < 0.015


def test_clipped_noise_does_not_pull_a_faint_spots_zero_point_away(bench):
    system = System(bench, read_noise=3, spot_frames=300)
    system.read_noise, system.photons = 3, system.photons / 10
    with system.running():
        system.run(2 * (300 + SETTLING))
        error = system.run(300)
        assert system.status()["updates"] == 2
    assert abs(error @ system.reference) < 0.1 * (system.reference @ system.reference)


def test_the_spot_is_the_mean_of_the_calibrated_pixels(bench):
    system = System(bench, threshold=2, peak_share=0.01, background={"pixels": "unlit.npy"})
    shape = image_of(system.first).shape
    dark, flat = system.random.normal(100, 9, shape), system.random.uniform(0.8, 1.2, shape)
    bad, unlit = np.zeros((2, *shape))
    bad[5, 6] = bad[0, -1] = unlit[:2, -4:] = 1
    for name, values in {"dark": dark, "flat": flat, "bad_pixels": bad, "unlit": unlit}.items():
        np.save(bench.folder / name, values)
    system.sensor |= {name: f"{name}.npy" for name in ("dark", "flat", "bad_pixels")}
    system.spoil = lambda image: image / flat + dark + system.random.normal(30, 9) + 5000 * bad
    with system.running() as rtc:
        system.run(PERIOD)
        wanted = system.windows() - 2
        wanted[0, 5, 6] = 0
        wanted = np.maximum(wanted - 0.01 * wanted.max((1, 2), keepdims=True), 0)
        assert_allclose(rtc.get(SPOT), wanted, atol=0.05)


def test_dark_faint_and_noisy_subapertures_keep_their_spot(bench):
    system = System(bench)
    system.split = 1
    system.photons[:2, 0, 0] = 0, 200
    flashes = iter(np.eye(PERIOD)[-5])
    system.spoil = lambda image: image + next(flashes, 0) * 1e5 * (np.indices(image.shape).T == (1, 2 * SIDE)).all(-1).T
    bench.config["mirrors"][0]["disabled"] = [0, 2, WINDOWS, WINDOWS + 2]
    with system.running() as rtc:
        system.run(PERIOD)
        assert list((rtc.get(SPOT) == system.first).all((1, 2))) == [True] * 3 + [False] * 6
        assert not rtc.status()["alarms"]


def test_a_mean_that_is_too_noisy_changes_nothing_and_raises_an_alarm(bench):
    system = System(bench, spot_frames=2)
    system.read_noise, system.photons = 30, system.photons / 3
    with system.running() as rtc:
        system.run(3 * PERIOD)
        assert_array_equal(rtc.get(SPOT), system.first)
        (alarm,) = rtc.status()["alarm_history"]
        assert '9 of the 9 subapertures of sensor "laser" keep their old spot' in alarm["text"]
        assert (system.status()["updates"], rtc.status()["version"]) == (0, 1)
        rtc.set({"sensors[0].spot_frames": 200})
        system.run(200 + SETTLING)
        assert (system.status()["updates"], rtc.status()["alarms"]) == (1, [])


def test_it_is_turned_on_live_and_takes_only_lit_frames_of_a_closed_loop(bench):
    system = System(bench, spot_frames=0)
    with system.running() as rtc:
        system.run(PERIOD)
        assert (system.status()["frames"], system.status()["averaged"]) == (0, 0)
        rtc.set({"sensors[0].spot_frames": FRAMES})
        system.run(SETTLING + 5)
        for _ in range(PERIOD):
            system.link.step(0 * image_of(system.first))
        assert (system.link.outcome, system.status()["averaged"]) == ("dark", 5)
        rtc.open_loop()
        system.run(PERIOD)
        assert (system.status()["updates"], system.status()["averaged"]) == (0, 0)


def test_an_operators_spot_lasts_for_a_whole_mean(bench):
    system = System(bench)
    with system.running() as rtc:
        system.run(PERIOD - 1)
        rtc.set({SPOT: 2 * system.first})
        system.run(PERIOD - 1)
        assert_array_equal(rtc.get(SPOT), 2 * system.first)


def test_without_lock_step_its_own_thread_renews_no_more_than_once_a_second(bench):
    system = System(bench, spot_frames=2)
    bench.config |= {"rate_hz": 40, "frame_timeout_us": 60_000_000}
    bench.config["safety"] |= {"silence_us": 0, "unsent_frames": 0}
    bench.config["mirrors"][0]["sink"] = f"shm://{bench._tag}"
    with Camera(bench) as camera:
        controller = bench.run("--closed", "--record", bench.folder / "night")
        eventually(lambda: camera.send(image_of(system.first).astype("f4"))["slow_loops"][0]["updates"] >= 2)
    bench.ctl("stop")
    controller.ends_with(0)
    changes = tau0.Recording(bench.folder / "night").changes.values()
    assert min(np.diff([change.first_frame for change in changes if "slow loops" in change.reason])) >= 39


@pytest.mark.parametrize("centroider", ["weighted", "correlation", "centre-of-gravity"])
def test_other_centroiders_are_refused(bench, centroider):
    system = System(bench, centroider=centroider)
    if centroider == "centre-of-gravity":
        del system.sensor["spot"]
    assert 'spot_frames: this key needs "centroider": "matched-filter"' in bench.tau0("run", bench.save(), status=2)


@needs_mpi
def test_pixels_on_another_rank_are_refused(bench):
    system = System(bench, spot_frames=0)
    np.save(bench.folder / "r", np.zeros((2 * WINDOWS, 4 * WINDOWS)))
    bench.config["sensors"] = [system.sensor | {"name": name, "source": f"shm://{bench._tag}{name}"} for name in "ab"]
    bench.config["mirrors"][0]["sink"] = f"shm://{bench._tag}"
    words = "sensors[1].spot_frames: this sensor's pixels stay with another rank"
    controller = bench.run(**{key: value for key, value in launch(2).items() if key != "program"})
    assert words in bench.ctl("set", "sensors.1.spot_frames=9", status=2)
    bench.ctl("set", "sensors.0.spot_frames=9")
    bench.ctl("stop")
    controller.ends_with(0)
    bench.config["sensors"][1]["spot_frames"] = 9
    assert words in bench.tau0("run", bench.save(), "--engine", "cpu", status=2, **launch(2))
