"""Slow and optional sensors in the real controller, in lock-step with a small linear plant."""

import contextlib
import json
import re
import urllib.request

import numpy as np
import pytest
import tau0
from astropy.io import fits
from harness import PROGRAM, Process

LASERS, WINDOW, HIGH_ORDERS, DIVISOR = 3, 6, 4, 4
ACTUATORS = HIGH_ORDERS + 2
SLOPES = 8 * LASERS + 2
RANDOM = np.random.default_rng(0)
# Each laser has four windows and sees the high orders. The natural star sees the two low ones.
INTERACTION = np.zeros((SLOPES, ACTUATORS))
INTERACTION[:-2, :HIGH_ORDERS] = 0.3 * RANDOM.normal(size=(SLOPES - 2, HIGH_ORDERS))
INTERACTION[-2:, HIGH_ORDERS:] = np.eye(2)
TURBULENCE = RANDOM.uniform(-0.3, 0.3, ACTUATORS)


def without(laser):
    return np.linalg.pinv(INTERACTION * (np.arange(SLOPES) // 8 != laser)[:, None])


def write_config(folder, star=None, **changes):
    np.save(folder / "r.npy", np.linalg.pinv(INTERACTION))
    laser = {"type": "shack-hartmann", "width": 2 * WINDOW, "height": 2 * WINDOW, "pixel_type": "f32"}
    laser |= {"window": WINDOW, "grid": {"count": [2, 2]}, "optional": True}
    for index in range(LASERS):
        np.save(folder / f"r{index}.npy", without(index))
    sensors = [laser | {"name": f"lgs{index}", "matrix_without": f"r{index}.npy"} for index in range(LASERS)]
    sensors.append({"name": "ngs", "type": "slopes", "count": 2, "rate_hz": 250, "optional": True} | (star or {}))
    config = {"format": 1, "rate_hz": 1000, "sensors": sensors, "reconstructor": {"matrix": "r.npy"}}
    config |= {"controller": {"gain": 0.4}, "mirrors": [{"name": "dm", "actuators": ACTUATORS, "limit": 1}]}
    config |= {"safety": {"walk_share": 1}, "telemetry": {"seconds": 1}}
    (folder / "config.json").write_text(json.dumps(config | changes))
    return folder / "config.json"


def image_of(slopes, random):
    y, x = np.indices((WINDOW, WINDOW)) - (WINDOW - 1) / 2
    spots = [100 * np.exp(-((x - dx) ** 2 + (y - dy) ** 2) / 1.5) for dx, dy in slopes.reshape(2, 4).T]
    return np.block([spots[:2], spots[2:]]) + random.uniform(0, 0.01, (2 * WINDOW, 2 * WINDOW))


class Plant:
    def __init__(self, rtc, link):
        self.rtc, self.link, self.random = rtc, link, np.random.default_rng(1)
        self.turbulence = TURBULENCE.copy()
        self.frame, self.brightness, self.last = 0, np.ones(LASERS), []
        self.address = repr(rtc).removeprefix("<Controller at ").removesuffix(">")

    def run(self, frames, lost=(), outcome="sent", silent=(), frozen=()):
        """A laser that is lost is dark, and the star is silent. Returns the commands."""
        commands = []
        for _ in range(frames):
            slopes = INTERACTION @ (self.turbulence + self.link.command)
            images = [image_of(own, self.random) for own in slopes[:-2].reshape(LASERS, 8)]
            images = [image * self.brightness[index] * (index not in lost) for index, image in enumerate(images)]
            self.last = images = [self.last[index] if index in frozen else image for index, image in enumerate(images)]
            images = [None if index in silent else image for index, image in enumerate(images)]
            star = slopes[-2:] + 1e-4 * self.random.normal(size=2)
            commands.append(self.link.step(*images, None if self.frame % DIVISOR or LASERS in lost else star))
            assert self.link.outcome == outcome
            self.frame += 1
        return np.array(commands)

    def error(self):
        return np.abs(self.turbulence + self.link.command).max()

    def states(self):
        status = self.rtc.status()
        return [sensor["state"] for sensor in status["sensors"]], status["matrix_without"]


@contextlib.contextmanager
def launch(config, *options):
    with tau0.launch(config, "--closed", "--engine", "cpu", *options, program=PROGRAM) as (rtc, link):
        yield Plant(rtc, link)


def run(*arguments, status=0):
    with contextlib.closing(Process(*arguments)) as process:
        return process.ends_with(status)


def test_a_slow_sensor_has_the_loops_gain_for_each_of_its_own_frames(tmp_path):
    with launch(write_config(tmp_path)) as plant:
        commands = plant.run(2 * DIVISOR)[:, HIGH_ORDERS:]
        shares = np.r_[0.1, 0.2, 0.3, 0.4, 0.46, 0.52, 0.58, 0.64]
        np.testing.assert_allclose(commands, -np.outer(shares, TURBULENCE[HIGH_ORDERS:]), atol=2e-4)
        assert plant.rtc.status()["parameters"]["sensors[3].gain"] == 0.25
        with pytest.raises(tau0.InputError, match=r"sensors\[3\].gain.* 3.2 for each of that sensor's frames"):
            plant.rtc.set({"sensors.ngs.gain": 2})
        with pytest.raises(tau0.InputError, match="cannot change while the loop runs") as refusal:
            plant.rtc.set({"sensors.ngs.rate_hz": 100})
        assert "did you mean" not in str(refusal.value)


def test_a_dark_laser_gives_way_to_its_prepared_matrix_and_comes_back(tmp_path):
    with launch(write_config(tmp_path)) as plant:
        plant.run(60)
        plant.run(5, lost=[1])
        assert plant.states() == (["used"] * 4, None)
        plant.run(20, lost=[1])
        assert plant.states() == (["used", "dark", "used", "used"], "lgs1")
        alarms = [alarm["text"] for alarm in plant.rtc.status()["alarms"]]
        assert alarms == ['sensor "lgs1" is dark, and the loop goes on without it']
        assert "lgs1: dark; the matrix without it" in run("ctl", "--at", plant.address, "status")
        np.testing.assert_allclose(plant.rtc.get("reconstructor.matrix"), np.linalg.pinv(INTERACTION), atol=1e-6)

        # Only the prepared matrix still takes out 40% of every mode in a frame.
        plant.turbulence[:HIGH_ORDERS] += 0.1
        before = plant.link.command
        np.testing.assert_allclose((plant.run(1, lost=[1])[0] - before)[:HIGH_ORDERS], -0.04, atol=0.002)
        plant.run(60)
        assert plant.states() == (["used", "returning", "used", "used"], None)
        plant.run(60)
        assert plant.states() == (["used"] * 4, None)
        assert plant.error() < 1e-3
        assert (plant.rtc.status()["loop"], plant.rtc.status()["alarms"]) == ("closed", [])


def test_a_star_that_was_silent_fades_in(tmp_path):
    with launch(write_config(tmp_path)) as plant:
        plant.run(80)
        plant.run(40, lost=[LASERS])
        assert plant.states() == (["used", "used", "used", "silent"], None)
        plant.turbulence[HIGH_ORDERS:] += 0.5
        commands = plant.run(200)
        assert np.abs(np.diff(commands, axis=0)).max() < 0.4 * 0.5 / DIVISOR / 3
        assert plant.error() < 1e-3


def test_a_silent_laser_costs_one_frame(tmp_path):
    with launch(write_config(tmp_path)) as plant:
        plant.run(20)
        plant.run(1, silent=[2], outcome="missing")
        plant.run(1000, silent=[2])
        assert plant.states() == (["used", "used", "silent", "used"], "lgs2")
        plant.run(140)
        assert plant.states() == (["used"] * 4, None)


def test_the_loop_is_held_when_all_lasers_are_dark(tmp_path):
    with launch(write_config(tmp_path)) as plant:
        plant.run(20)
        plant.run(20, lost=[0, 1])
        plant.run(3, lost=[0, 1, 2], outcome="dark")
        assert plant.states() == (["dark", "dark", "used", "used"], "lgs0")


def test_a_frozen_laser_is_left_out_and_the_loop_opens_if_all_are(tmp_path):
    with launch(write_config(tmp_path, safety={"walk_share": 1, "unsent_frames": 30})) as plant:
        plant.run(60)
        plant.turbulence += 0.2
        plant.run(30, frozen=[0])
        assert plant.states() == (["frozen", "used", "used", "used"], "lgs0")
        assert plant.error() < 0.01
        plant.turbulence -= 0.3
        plant.run(1, frozen=[0])
        plant.run(60, frozen=[0, 1, 2])
        assert plant.rtc.status()["loop"] == "open"
        assert "was frozen" in plant.rtc.status()["reason"]


def test_a_new_target_with_one_star_less_gets_its_own_light_limits(tmp_path):
    with launch(write_config(tmp_path)) as plant:
        plant.run(20)
        plant.rtc.open_loop()
        plant.brightness *= 0.01
        plant.run(20, lost=[0])
        plant.rtc.close_loop()
        plant.run(60, lost=[0])
        assert plant.states() == (["dark", "used", "used", "used"], "lgs0")


def test_a_star_that_appears_after_the_closing_gets_light_limits(tmp_path):
    with launch(write_config(tmp_path)) as plant:
        plant.run(1, silent=[0], outcome="missing")
        plant.run(20, silent=[0])
        plant.run(200)
        assert plant.states() == (["used"] * 4, None)
        plant.brightness = np.array([0.01, 1, 1])
        plant.run(20)
        assert plant.states() == (["dark", "used", "used", "used"], "lgs0")


def test_a_new_matrix_removes_the_prepared_ones_that_do_not_come_with_it(tmp_path):
    with launch(write_config(tmp_path)) as plant:
        plant.rtc.set({"reconstructor.matrix": np.linalg.pinv(INTERACTION), "sensors.lgs2.matrix_without": without(2)})
        assert "sensors[0].matrix_without=null" in plant.rtc.status()["events"][-1]["text"]
        plant.run(20)
        plant.run(20, lost=[0])
        assert plant.states()[1] is None
        plant.run(20, lost=[0, 2])
        assert plant.states()[1] == "lgs2"
        run("ctl", "--at", plant.address, "save", tmp_path / "saved")
    saved = json.loads((tmp_path / "saved/config.json").read_text())
    assert ["matrix_without" in sensor for sensor in saved["sensors"]] == [False, False, True, False]
    matrix = fits.getdata(tmp_path / "saved" / saved["reconstructor"]["matrix"])
    np.testing.assert_allclose(matrix, np.linalg.pinv(INTERACTION), atol=1e-6)


@pytest.mark.parametrize("precision", ["f32", "compressed"])
def test_a_recording_with_several_rates_and_lost_stars_replays_bit_for_bit(tmp_path, precision):
    star = {"numerator": [0.8, -0.3], "denominator": [1, -0.5]}
    np.save(tmp_path / "d.npy", INTERACTION)
    law = {"gain": 0.4, "pseudo_open_loop": {"interaction": "d.npy", "delay_frames": 1}}
    config = write_config(tmp_path, star, reconstructor={"matrix": "r.npy", "precision": precision}, controller=law)
    with launch(config, "--record", tmp_path / "night", "--record-pixels", "1") as plant:
        plant.run(30)
        plant.run(30, lost=[0])
        plant.rtc.set({"sensors.ngs.gain": 0.2, "sensors.ngs.numerator": [0.5]})
        plant.run(1, silent=[1], outcome="missing")
        plant.run(30, lost=[LASERS], silent=[1])
        plant.run(20)
        plant.run(3, lost=[0, 1, 2], outcome="dark")
        plant.run(150)
    assert "260 commands confirmed bit for bit, and 3 held" in run("replay", tmp_path / "night", "--verify")
    recording = tau0.Recording(tmp_path / "night")
    new, cuts = recording.frames["new_frame"][:], recording.frames["gain_cut"][:]
    assert new[:, 0].all()
    assert np.flatnonzero(new[:, 1] == 0).tolist() == list(range(61, 61 + 30 + 17))
    assert np.flatnonzero(new[:60, LASERS]).tolist() == list(range(0, 60, DIVISOR))
    assert set(cuts[:, 0]) == set(cuts[:, LASERS]) == set(range(16))
    last = recording.changes[max(recording.changes)]
    assert (last["sensors[3].numerator"], last["sensors[3].denominator"]) == ([0.5], [1, -0.5])
    assert "sensors[0].numerator" not in last
    assert any('the matrix without sensor "lgs0"' in change.reason for change in recording.changes.values())


def test_the_tools_know_a_sensors_own_rate_and_gain(tmp_path):
    with launch(write_config(tmp_path), "--record", tmp_path / "night") as plant:
        plant.run(40)
        plant.run(20, lost=[LASERS])
        with urllib.request.urlopen(f"http://{plant.address}/metrics") as answer:
            lost = re.findall(r'sensor_lost\{.*sensor="(\w+)".*\} (\d)', answer.read().decode())
        assert lost == [("lgs0", "0"), ("lgs1", "0"), ("lgs2", "0"), ("ngs", "1")]
    assert 'sensor "ngs" has a rate of its own' in run("optimize", tmp_path / "night", status=2)
    run("export", tmp_path / "night", "--aot", tmp_path / "night.fits", "--sensor-type", "ngs=shack-hartmann")
    with fits.open(tmp_path / "night.fits") as file:
        np.testing.assert_allclose(
            file["CONTROL_MATRIX_3_0"].data[HIGH_ORDERS:].reshape(2, 2), np.eye(2) / 4, atol=1e-6
        )


def test_process_takes_a_slow_sensors_own_frames(tmp_path):
    config, random = write_config(tmp_path), np.random.default_rng(2)
    np.save(tmp_path / "laser.npy", [image_of(np.zeros(8), random) for _ in range(8)])
    np.save(tmp_path / "star.npy", [[0.5, 0], [0, 0.25]])
    lasers = [tmp_path / "laser.npy"] * LASERS
    run("process", config, *lasers, tmp_path / "star.npy", "--out", tmp_path / "out")
    np.testing.assert_allclose(fits.getdata(tmp_path / "out/commands.fits")[-1, -2:], [-0.2, -0.1], atol=1e-6)
    np.save(tmp_path / "star.npy", np.zeros((8, 2)))
    assert "at its rate it needs 2" in run(
        "process", config, *lasers, tmp_path / "star.npy", "--out", tmp_path / "other", status=2
    )


@pytest.mark.parametrize(
    ("star", "words"),
    [
        ({"rate_hz": 300}, ["sensors[3].rate_hz", "300 Hz does not divide the loop's 1000 Hz", "250 and 333.33 Hz"]),
        ({"rate_hz": 2000}, ["sensors[3].rate_hz", "above the loop's 1000 Hz"]),
        ({"rate_hz": 0.001}, ["less than 1/100000"]),
        ({"rate_hz": 1000, "numerator": [1, 1]}, ["sensors[3].numerator", "a lower rate_hz"]),
        ({"denominator": [1, -2]}, ["sensors[3].denominator", "outside the unit circle"]),
        ({"optional": False, "matrix_without": "r0.npy"}, ["sensors[3].matrix_without", '"optional"']),
        ({"matrix_without": "small.npy"}, ["sensors[3].matrix_without", "6 × 26"]),
    ],
)
def test_bad_keys_are_refused_before_the_loop_starts(tmp_path, star, words):
    np.save(tmp_path / "small.npy", np.ones((6, 25)))
    output = run("run", write_config(tmp_path, star), status=2)
    assert all(word in output for word in words), output


def test_some_sensor_must_have_the_loops_rate(tmp_path):
    path = write_config(tmp_path)
    config = json.loads(path.read_text())
    path.write_text(json.dumps(config | {"sensors": [own | {"rate_hz": 333.3} for own in config["sensors"]]}))
    assert "no sensor runs at 1000 Hz" in run("run", path, status=2)
