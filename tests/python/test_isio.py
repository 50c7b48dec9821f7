"""isio:// and telemetry.streams, facing the site's own ImageStreamIO."""

import os
import re
import signal
import subprocess
import time
import uuid

import numpy as np
import pytest
import tau0
from astropy.io import fits
from harness import PROGRAM, eventually
from isio_streams import HISTORY, PEER, Stream, folder, path_of
from small_loop import ACTUATORS, MODES, make_small, slopes_of

PUSH = np.array([0.8, -0.4, 0.2, 0.1], "f4")
WALK_STEP = 0.1  # 5% of the range.
GRID = np.array([[0, 1, 0], [1, 1, 1]])


class Site:
    """Four slopes and four actuators. With the loop closed, each frame's slopes are added to the command."""

    def __init__(self, bench):
        self.bench = bench
        self.wfs, self.dm, self.prefix = (f"{role}{uuid.uuid4().hex[:8]}" for role in ("wfs", "dm", "loop"))
        self.sensor = {"name": "wfs", "type": "slopes", "count": 4, "source": f"isio://{self.wfs}"}
        self.mirror = {"name": "dm", "actuators": 4, "limit": 1, "sink": f"isio://{self.dm}"}
        self.preset = bench.config
        np.save(bench.folder / "r.npy", -np.eye(4, dtype="f4"))
        np.save(bench.folder / "grid.npy", GRID)
        self.config = bench.config = {
            "format": 1,
            "rate_hz": 1000,
            "lock_step": True,
            "sensors": [self.sensor],
            "reconstructor": {"matrix": "r.npy"},
            "controller": {"gain": 1, "leak": 0},
            "safety": {"unsent_frames": 0, "ramp_frames": 0},
            "mirrors": [self.mirror],
        }

    def start(self, *arguments):
        self.controller = self.bench.run("--closed", *arguments)
        self.rtc = tau0.connect(self.bench.address)

    def start_with_camera(self, *arguments):
        self.camera = Stream(self.wfs, (1, 4))
        self.start(*arguments)

    def step(self, slopes=0, skipped=0):
        self.camera.write(slopes, skipped)
        eventually(lambda: self.rtc.status()["frame"] == self.camera.count)

    def alarms(self):
        return "\n".join(alarm["text"] for alarm in self.rtc.status()["alarms"])

    def wait_for_alarm(self, *parts):
        eventually(lambda: all(part in self.alarms() for part in parts))

    def refusal(self, *arguments, **options):
        return self.bench.tau0(*(arguments or ["run"]), self.bench.save(), status=2, **options)


@pytest.fixture
def site(bench):
    if not PEER.exists():
        pytest.skip("this build has no ImageStreamIO")
    folder()
    return Site(bench)


def largest_step(rows):
    return np.abs(np.diff(np.array(rows, float), axis=0)).max()


def test_without_the_library_the_error_has_the_cure(bench):
    if PEER.exists():
        pytest.skip("this build has ImageStreamIO, so it cannot show the error for its absence")
    site = Site(bench)
    assert re.search(r"sensors\[0\].source: isio:// needs ImageStreamIO.*\n.*PKG_CONFIG_PATH", site.refusal())
    bench.config = site.preset | {"telemetry": {"streams": "isio://loop"}}
    assert "telemetry.streams: isio:// needs ImageStreamIO" in site.refusal()


@pytest.mark.parametrize(
    ("pixel_type", "dtype", "slices"), [("u16", "u2", ()), ("u8", "u1", (1,)), ("i16", "i2", (3,)), ("f32", "f4", (2,))]
)
def test_a_closed_loop_has_the_commands_of_process(site, pixel_type, dtype, slices):
    bench, config = site.bench, site.preset | {"lock_step": True}
    bench.config = config
    sensor, mirror = config["sensors"][0], config["mirrors"][0]
    sensor |= {"source": site.sensor["source"], "pixel_type": pixel_type}
    mirror["sink"] = site.mirror["sink"]
    mirror.pop("grid", None)
    frames = np.random.default_rng(0).integers(100, 256, (12, sensor["height"], sensor["width"])).astype(dtype)
    np.save(bench.folder / "frames.npy", frames)
    bench.tau0("process", bench.save(), bench.folder / "frames.npy", "--engine", "cpu", "--out", bench.folder / "out")
    expected = fits.getdata(bench.folder / "out/commands.fits")
    assert np.ptp(expected, axis=0).min() > 0

    camera, dm = Stream(site.wfs, (*slices, *frames.shape[1:]), dtype), Stream(site.dm, (1, mirror["actuators"]))
    camera.write(0, skipped=2**32 - 6)  # It is not used, and the frame number then wraps.
    site.start()
    for frame, command in zip(frames, expected, strict=True):
        camera.write(frame)
        np.testing.assert_array_equal(dm.receive()[0], command)
        assert dm.frame == camera.count % 2**32
    assert dm.count == len(frames)


def test_the_writer_starts_late_skips_frames_and_restarts(site):
    site.start("--out", site.bench.folder / "out")
    site.wait_for_alarm(f"{path_of(site.wfs)} is not there")
    site.camera = Stream(site.wfs, (2, 2)).wait_for_controller()
    site.camera.write(PUSH.reshape(2, 2) / 2)
    dm = Stream(site.dm)
    np.testing.assert_array_equal(dm.receive()[0], PUSH / 2)
    site.step(skipped=5)
    eventually(lambda: not site.alarms())
    site.camera = Stream(site.wfs, (4,)).wait_for_controller()
    site.step(PUSH / 2)
    np.testing.assert_array_equal(dm.read()[0], PUSH)
    site.camera.path.unlink()
    site.wait_for_alarm("is not there")
    assert site.rtc.stop()["frames"] == {"total": 8, "sent": 3, "held": 0, "dropped": 5}
    assert re.search(r'"camera_restarts": *1\b', (site.bench.folder / "out/report.json").read_text())


def with_bytes(name, offset, data):
    """A good stream's file with some bytes changed, which takes the name at once."""
    content = bytearray(Stream(f"{name}-draft", (1, 4)).path.read_bytes())
    content[offset : offset + len(data)] = data
    path_of(f"{name}-draft").write_bytes(content)
    path_of(f"{name}-draft").rename(path_of(name))


BAD_STREAMS = {
    "are 5 × 1 f32, but the sensor's are 4 × 1 f32": lambda name: Stream(name, (1, 5)),
    "are 4 × 1 u16": lambda name: Stream(name, (1, 4), "u2"),
    "holds FLT64": lambda name: Stream(name, (1, 4), "f8"),
    "has layout version 1.04": lambda name: with_bytes(name, 0, b"1.04"),
    "has a damaged header": lambda name: with_bytes(name, 116, b"\xff\xff"),
    "is not of the size that its header gives": lambda name: with_bytes(name, 1 << 20, b"longer"),
    "is no whole ImageStreamIO stream": lambda name: os.truncate(path_of(name), 0),
}


def test_a_bad_stream_is_an_alarm_until_a_good_one_comes(site):
    site.start_with_camera()
    for cause, spoil in BAD_STREAMS.items():
        spoil(site.wfs)
        site.wait_for_alarm(site.sensor["source"], cause)
        site.camera = Stream(site.wfs, (1, 4)).wait_for_controller()
        site.camera.write(0)
        Stream(site.dm).receive()
        eventually(lambda: not site.alarms())
    assert site.rtc.stop()["frames"]["sent"] == len(BAD_STREAMS)
    assert not re.search("\x1b|ERROR|WARNING", site.controller.ends_with(0))


def test_a_writer_that_never_finishes_a_frame_is_named(site):
    site.start_with_camera()
    eventually(lambda: site.camera.write_unfinished() or 'must clear "write"' in site.alarms())
    assert site.rtc.status()["frames"]["total"] == 0


@pytest.mark.parametrize("slices", [(), (2,)])
def test_no_command_is_of_a_torn_frame(site, slices):
    count = 50_000
    site.sensor["count"] = count
    matrix = np.zeros((4, count), "f4")
    matrix[range(4), [0, count // 3, count // 2, count - 1]] = -1
    np.save(site.bench.folder / "r.npy", matrix)
    site.mirror["limit"] = 1e9
    site.config["controller"]["leak"] = 1
    site.config |= {"telemetry": {"seconds": 0.3}, "frame_timeout_us": 1000}
    site.config["safety"] |= {"runaway_frames": 0}
    site.camera = Stream(site.wfs, (*slices, 1, count))
    site.start()
    for _ in range(40):
        site.camera.flood(500)  # Even if it misses them all, that is no camera restart.
        site.step(site.camera.count + 1)
    # Each frame holds its own number, so this also shows that no frame has another's.
    frames = site.rtc.take(300, first_frame=site.camera.count - 299, timeout_s=1)
    sent = [frame for frame in frames if frame.outcome == "sent"]
    assert sent
    assert all((frame.slopes == frame.frame).all() for frame in sent)


def test_an_absent_dm_stream_is_created_on_the_grid_and_stays(site):
    site.mirror["grid"] = "grid.npy"
    site.start_with_camera()
    site.step(PUSH)
    dm = Stream(site.dm)
    np.testing.assert_array_equal(dm.receive(), [[0, PUSH[0], 0], PUSH[1:]])
    site.rtc.stop()
    site.controller.ends_with(0)
    assert not Stream(site.dm).read().any()


def test_a_dm_map_keeps_its_file_and_its_other_cells_and_is_left_by_a_walk(site):
    site.mirror["grid"] = "grid.npy"
    dm = Stream(site.dm, GRID.shape, history=HISTORY)
    dm.write([[7, 0.5, 7], [-0.5, np.nan, 30]])
    inode = dm.path.stat().st_ino
    site.start_with_camera()
    for _ in range(12):
        site.step()
    sent = dm.history()[1:]
    assert (sent[:, GRID == 0] == 7).all()
    assert largest_step([[0.5, -0.5, 0, 1], *sent[:, GRID == 1]]) <= WALK_STEP
    assert not sent[-1, GRID == 1].any()
    assert dm.path.stat().st_ino == inode


def test_a_dm_stream_that_does_not_fit_is_left_alone(site):
    dm = Stream(site.dm, GRID.shape)
    site.start_with_camera()
    site.step(PUSH)
    site.wait_for_alarm("is 3 × 2 f32, but the mirror needs 4 f32 values", '"grid"')
    assert dm.count == 0


@pytest.mark.parametrize("spoil", [os.unlink, lambda path: os.truncate(path, 0)], ids=["removed", "truncated"])
def test_a_replaced_dm_stream_catches_up_from_what_it_holds(site, spoil):
    first = Stream(site.dm, (2, 2))
    site.start_with_camera()
    site.step(PUSH)
    spoil(first.path)
    site.step()
    site.wait_for_alarm(site.mirror["sink"] + ":")
    dm = Stream(site.dm, (2, 2), history=HISTORY).wait_for_controller()
    for _ in range(12):
        site.step()
    sent = dm.history().reshape(-1, 4)
    assert largest_step([np.zeros(4), *sent]) <= WALK_STEP
    np.testing.assert_array_equal(sent[-1], PUSH)


@pytest.mark.parametrize("is_replaced", [False, True])
def test_the_guardian_parks_a_map(site, is_replaced):
    site.mirror |= {"grid": "grid.npy", "safe_shape": "safe.npy"}
    np.save(site.bench.folder / "safe.npy", safe := np.array([-0.25, 0.25, 0, 0.5]))
    dm = Stream(site.dm, GRID.shape, history=HISTORY)
    site.start_with_camera()
    for slopes in [PUSH, *[0] * 20]:
        site.step(slopes)
    if is_replaced:
        dm = Stream(site.dm, GRID.shape, history=HISTORY)
    start, before = dm.read()[GRID == 1], dm.count
    site.controller.popen.send_signal(signal.SIGKILL)
    eventually(lambda: 'its guardian has parked "dm"' in site.controller.output())
    walk = dm.history()[before:, GRID == 1]
    assert largest_step([start, *walk]) <= WALK_STEP
    np.testing.assert_array_equal(walk[-1], safe)


def test_streams_are_published_without_control_or_recording(site):
    bench = site.bench
    matrix = make_small(bench, modal=True, grid="wide.npy")
    np.save(bench.folder / "wide.npy", grid := np.array([[1, 1, 0, 1], [0, 1, 1, 1]]))
    bench.config["telemetry"]["streams"] = f"isio://{site.prefix}"
    camera = Stream(site.wfs, (1, matrix.shape[1]))
    controller = bench.spawn("run", bench.save(), "--closed", "--engine", "cpu")
    controller.wait_for("ready")
    names = [f"{site.prefix}_{name}" for name in ("slopes", "command0", "modal_residual", "modal_command")]
    viewers, dm = [Stream(name) for name in names], Stream(site.dm)
    for seed in range(3):
        camera.write(slopes_of(seed))
        slopes, command, residual, modes = (viewer.receive() for viewer in viewers)
        assert {viewer.frame for viewer in viewers} == {camera.count}
        np.testing.assert_array_equal(slopes[0], slopes_of(seed))
        np.testing.assert_array_equal(command, dm.receive())
        assert (command[grid == 1].shape, modes.shape) == ((ACTUATORS,), (1, MODES))
        np.testing.assert_allclose(residual[0], matrix @ slopes_of(seed), atol=1e-5)
        np.testing.assert_allclose(command[grid == 1], np.load(bench.folder / "b.npy") @ modes[0], atol=1e-5)

    with_bytes(names[0], 0, b"")
    foreign = Stream(names[0])
    controller.wait_for("is another program's stream")
    camera.write(0)
    viewers[1].receive()
    assert foreign.count == 0
    foreign.path.unlink()
    eventually(foreign.path.exists)


def test_what_cannot_work_is_refused_at_the_start(site):
    Stream(f"{site.prefix}_slopes", (1, 4)).write(1)
    path_of(f"{site.dm}-link").symlink_to(Stream(site.dm, (1, 4)).path)
    for keys, cause in [
        ({"sensors": [site.sensor | {"source": "isio:///milk/shm/wfs"}]}, "no slash"),
        ({"sensors": [site.sensor | {"source": "isio://wfs.im.shm"}]}, 'leave out ".im.shm"'),
        ({"sensors": [site.sensor | {"source": f"isio://{site.dm}-link"}]}, "needs an address of its own"),
        ({"telemetry": {"streams": "shm://loop"}}, "needs isio://PREFIX"),
        ({"telemetry": {"streams": f"isio://{site.prefix}"}}, "is another program's stream"),
    ]:
        site.bench.config = site.config | keys
        assert cause in site.refusal()
    assert Stream(f"{site.prefix}_slopes").read().tolist() == [[1] * 4]
    assert "MILK_SHM_DIR" in site.refusal(env=os.environ | {"MILK_SHM_DIR": str(site.bench.folder / "absent")})


def test_the_simulator_closes_a_loop_but_leaves_a_real_camera_alone(site):
    bench = site.bench
    bench.config = site.preset | {"lock_step": True}
    bench.config["sensors"][0]["source"] = site.sensor["source"]
    bench.config["mirrors"][0]["sink"] = site.mirror["sink"]
    site.start()
    for run in (1, 2):
        assert "warning" not in bench.sim("--frames", 30, "--lock-step").ends_with(0)
        assert site.rtc.status()["frames"] == {"total": 30 * run, "sent": 30 * run, "held": 0, "dropped": 0}
    real = Stream(site.wfs, (2, 2))
    assert "is another program's stream" in site.refusal("sim")
    assert real.count == 0


def test_an_installed_tau0_finds_the_library(site):
    prefix = site.bench.folder / "installed"
    subprocess.run(["cmake", "--install", PROGRAM.parent, "--prefix", prefix], check=True, capture_output=True)
    controller = site.bench.spawn("run", site.bench.save(), "--engine", "cpu", program=prefix / "bin/tau0")
    controller.wait_for("ready")
    assert Stream(site.dm).shape == (1, 4)


@pytest.mark.real_time
def test_two_streams_with_unrelated_counts_are_matched_by_arrival(site):
    period_s = 0.05
    site.config |= {"rate_hz": 1 / period_s, "lock_step": False}
    site.config["safety"] |= {"silence_us": 0, "runaway_frames": 0, "frozen_frames": 0}
    site.config["sensors"] = [
        {"name": name, "type": "slopes", "count": 2, "source": f"isio://{site.wfs}{name}"} for name in "ab"
    ]
    cameras = [Stream(site.wfs + name, (1, 2)) for name in "ab"]
    cameras[1].write(0, skipped=70_000)
    site.start()
    start = time.monotonic()
    for exposure in range(1, 61):
        time.sleep(max(0, start + exposure * period_s - time.monotonic()))
        if exposure == 40:
            cameras[1] = Stream(site.wfs + "b", (1, 2))
        for camera in cameras[: 1 if exposure in (15, 40) else 2]:  # At 15, one misses its trigger.
            camera.write(exposure / 1e4)
    frames = site.rtc.take(60, first_frame=1, timeout_s=1)
    sent = [frame for frame in frames if frame.outcome == "sent"]
    assert all(np.ptp(frame.slopes) == 0 for frame in sent)
    assert {*range(1, 15), *range(28, 40), *range(50, 61)} <= {frame.frame for frame in sent}
