"""What the mirrors get when the controller is killed, and from the next one, with no key about it."""

import json
import mmap
import os
import select
import signal
import socket
import struct
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from harness import HANG_LIMIT_S, PROGRAM, eventually
from ports import reserve_port

HEAD = struct.Struct(">I4HId4H")
ACTUATORS = 3
PUSH = np.array([0.8, -0.4, 0.2], "f4")
WALK_STEP = 0.1  # 5% of the range.
MAILBOX_STRIDE = 128


class Guardian:
    def __init__(self, pid):
        self.folder = Path(f"/proc/{pid}")
        self._handle = os.pidfd_open(pid)
        files = [os.readlink(file) for file in (self.folder / "fd").iterdir()]
        self.files = [Path(file) for file in files if file.startswith("/dev/shm/")]
        self.states = [file for file in self.files if "@" in file.name]

    def signal(self, number):
        signal.pidfd_send_signal(self._handle, number)

    def has_ended(self, limit_s=HANG_LIMIT_S):
        return bool(select.select([self._handle], [], [], limit_s)[0])

    def close(self):
        if not self.has_ended(0):
            self.signal(signal.SIGKILL)
        os.close(self._handle)
        for file in self.files:
            file.unlink(missing_ok=True)


def guardians_of(controller):
    tasks = Path(f"/proc/{controller.popen.pid}/task")
    return [int(pid) for pid in (tasks / str(controller.popen.pid) / "children").read_text().split()]


class Rig:
    """A camera and a mirror over UDP. With the loop closed, each frame's slopes are added to the command."""

    def __init__(self, bench, device):
        self.bench, self.device = bench, device
        self.number = 100
        self.guardians = []
        self.shm_sink = bench.config["mirrors"][0]["sink"]
        self._source = ("127.0.0.1", reserve_port())
        np.save(bench.folder / "r.npy", -np.eye(ACTUATORS, dtype="f4"))
        sink = "udp://{}:{}".format(*device.getsockname())
        self.mirror = {"name": "dm", "actuators": ACTUATORS, "limit": 1, "sink": sink}
        source = "udp://{}:{}".format(*self._source)
        bench.config = {
            "format": 1,
            "rate_hz": 1000,
            "lock_step": True,
            "sensors": [{"name": "wfs", "type": "slopes", "count": ACTUATORS, "source": source}],
            "reconstructor": {"matrix": "r.npy"},
            "controller": {"gain": 1, "leak": 0},
            "mirrors": [self.mirror],
        }

    def start(self, *arguments, **options):
        self.controller = self.bench.run(*arguments, **options)
        self.guardians += map(Guardian, guardians_of(self.controller))
        return self.controller.output()

    @property
    def guardian(self):
        return self.guardians[-1]

    def emit(self, slopes=(0, 0, 0)):
        self.number += 1
        head = HEAD.pack(0, 0, 0, 0, 1, self.number, 0, 1, 1, 4 * ACTUATORS, 0)
        self.device.sendto(head + np.array(slopes, "<f4").tobytes(), self._source)

    def frame(self, slopes=(0, 0, 0)):
        self.emit(slopes)
        eventually(lambda: self.bench.ctl("status")["frame"] == self.number)

    def push(self, **options):
        """Start a closed loop, and take the mirror to PUSH."""
        self.start("--closed", **options)
        self.frame(PUSH)
        self.received()

    def kill(self):
        self.controller.popen.kill()
        self.controller.ends_with(-signal.SIGKILL)

    def kill_both(self):
        """As the end of a control group does."""
        self.guardian.signal(signal.SIGSTOP)
        self.kill()
        self.guardian.signal(signal.SIGKILL)
        assert self.guardian.has_ended()

    def stop(self):
        self.controller.popen.terminate()
        return self.controller.ends_with(0)

    def received(self):
        """Return the frame numbers, the times of sending and the commands that have come."""
        packets = []
        while select.select([self.device], [], [], 0)[0]:
            packets.append(self.device.recv(2048))
        heads = [HEAD.unpack_from(packet) for packet in packets]
        commands = [np.frombuffer(packet, "<f4", offset=HEAD.size) for packet in packets]
        return [head[5] for head in heads], [head[6] for head in heads], np.array(commands)

    def commands_after_guardian(self):
        assert self.guardian.has_ended()
        return self.received()[2]

    def first_command(self, *arguments):
        """Of a new controller with the loop open."""
        self.start(*arguments)
        self.frame()
        return self.received()[2][0]


@pytest.fixture
def rig(bench):
    with socket.socket(type=socket.SOCK_DGRAM) as device:
        device.bind(("127.0.0.1", reserve_port()))
        made = Rig(bench, device)
        yield made
        made.controller.popen.terminate()
        made.controller.popen.wait(HANG_LIMIT_S)
        for guardian in made.guardians:
            guardian.close()


def check_walk(commands, start, goal, step):
    np.testing.assert_array_equal(commands[0], start)
    np.testing.assert_array_equal(commands[-1], np.broadcast_to(np.float32(goal), ACTUATORS))
    assert np.abs(np.diff(commands.astype(float), axis=0)).max() <= step
    assert len(commands) <= np.abs(start - goal).max() / step + 3


def is_left(guardian):
    assert guardian.states
    return any(file.exists() for file in guardian.files)


@pytest.mark.parametrize("engine", ["cpu", "cuda"])
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGQUIT])
def test_a_udp_mirror_is_parked_after_a_signal_to_the_whole_group(rig, engine, number):
    rig.push(engine=engine, start_new_session=True, wrapper=("prlimit", "--core=0"))
    rig.guardian.signal(signal.SIGTERM)  # As from systemd.
    os.killpg(rig.controller.popen.pid, number)
    assert rig.guardian.has_ended()
    frames, times, commands = rig.received()
    check_walk(commands, PUSH, 0, WALK_STEP)
    assert frames == list(range(rig.number + 2, rig.number + 2 + len(frames)))
    assert np.diff(times).min() > 0.000999
    assert 'its guardian has parked "dm"' in rig.controller.ends_with(-number)
    assert not is_left(rig.guardian)


def read_mailbox(memory, at):
    count = struct.unpack_from("<Q", memory, at)[0]
    slots = [at + 64 + MAILBOX_STRIDE * (serial % 8) for serial in range(1, count + 1)]
    assert [struct.unpack_from("<Q", memory, slot)[0] for slot in slots] == list(range(1, count + 1))
    return np.array([struct.unpack_from(f"<{ACTUATORS}f", memory, slot + 64) for slot in slots], "f4")


@pytest.mark.parametrize("is_name_removed", [False, True])
def test_an_attached_shm_mirror_keeps_its_mailbox_and_its_count(rig, is_name_removed):
    rig.mirror |= {"sink": rig.shm_sink, "safe_shape": 0.1}
    rig.bench.config["safety"] = {"walk_share": 0.1}
    rig.push()
    segment = Path("/dev/shm/tau0." + rig.shm_sink.removeprefix("shm://"))
    with segment.open("r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        if is_name_removed:
            segment.unlink()
        rig.kill()
        assert rig.guardian.has_ended()
        commands = read_mailbox(memory, 4096)
    check_walk(commands[1:], commands[0], 0.1, 0.2)
    assert not is_left(rig.guardian)


def test_a_doorbell_mirror_is_parked_too(rig):
    card = rig.bench.folder / "card"
    card.write_bytes(bytes(8192))
    rig.mirror |= {"sink": "doorbell://card", "doorbell": {"offset": 0, "value": "count", "buffer_offset": 4096}}
    rig.bench.config["safety"] = {"walk_share": 0.1}
    rig.push()
    rig.kill()
    assert rig.guardian.has_ended()
    commands = read_mailbox(card.read_bytes(), 4096)
    check_walk(commands, PUSH, 0, 0.2)
    assert struct.unpack_from("<I", card.read_bytes())[0] == len(commands)


def test_it_follows_live_changes_and_the_next_controller_starts_from_that_shape(rig):
    rig.push()
    rig.bench.ctl("set", "mirrors[0].safe_shape=-0.5", "mirrors[0].max_step=0.03")
    rig.kill()
    check_walk(rig.commands_after_guardian(), PUSH, -0.5, 0.03)
    np.testing.assert_allclose(rig.first_command(), -0.5 + WALK_STEP, atol=1e-6)


def test_a_mirror_that_keeps_its_shape_stays_while_the_other_is_parked(rig):
    with socket.socket(type=socket.SOCK_DGRAM) as other:
        other.bind(("127.0.0.1", reserve_port()))
        sink = "udp://{}:{}".format(*other.getsockname())
        rig.bench.config["mirrors"].insert(0, rig.mirror | {"name": "parked", "sink": sink, "topic": 7})
        rig.mirror["keep_shape"] = True
        np.save(rig.bench.folder / "r.npy", -np.vstack([-np.eye(ACTUATORS), np.eye(ACTUATORS)]).astype("f4"))
        rig.push()
        rig.kill()
        np.testing.assert_array_equal(rig.commands_after_guardian(), [PUSH])
        assert [file.exists() for file in rig.guardian.states] == [False, True]
        own, rig.device = rig.device, other
        check_walk(rig.received()[2][1:], -PUSH, 0, WALK_STEP)
        rig.device = own
    del rig.bench.config["mirrors"][0]
    np.save(rig.bench.folder / "r.npy", -np.eye(ACTUATORS, dtype="f4"))
    np.testing.assert_allclose(rig.first_command(), PUSH - np.sign(PUSH) * WALK_STEP, atol=1e-6)


def test_a_clean_stop_leaves_nothing_and_the_next_start_is_as_the_first(rig):
    rig.mirror["safe_shape"] = 0.3
    runs = []
    for _ in range(2):
        rig.start("--closed")
        rig.frame(PUSH)
        assert "guardian" not in rig.stop()
        assert rig.guardian.has_ended(0)
        assert not is_left(rig.guardian)
        runs.append(rig.received()[2])
    np.testing.assert_array_equal(runs[0], runs[1])
    check_walk(runs[0], PUSH, 0.3, WALK_STEP)


def test_a_mirror_that_has_had_no_command_gets_none(rig):
    rig.start()
    rig.kill()
    assert len(rig.commands_after_guardian()) == 0
    assert not is_left(rig.guardian)


def test_it_is_small_and_holds_nothing_of_the_controllers(rig):
    reading, writing = os.pipe()
    rig.start("--out", rig.bench.folder / "out", pass_fds=[writing])
    os.close(reading)
    os.close(writing)
    folder = rig.guardian.folder
    assert (folder / "comm").read_text() == "tau0-guardian\n"
    files = {int(file.name): os.readlink(file) for file in (folder / "fd").iterdir()}
    assert files.pop(0) == files.pop(1) == "/dev/null"
    del files[2]
    assert sorted(file[:7] for file in files.values()) == ["/dev/sh", "socket:"]
    assert rig.guardian.states[0].stat().st_mode & 0o777 == 0o600
    assert os.sched_getaffinity(int(folder.name)) == os.sched_getaffinity(rig.controller.popen.pid)


def test_a_new_controller_waits_for_the_walk(rig):
    rig.push()
    rig.guardian.signal(signal.SIGSTOP)
    rig.kill()
    rig.controller = rig.bench.spawn("run", rig.bench.path, "--engine", "cpu")
    assert "ready" not in rig.controller.wait_for("waiting for an earlier controller's guardian")
    rig.guardian.signal(signal.SIGCONT)
    rig.controller.wait_for("ready")
    check_walk(rig.received()[2], PUSH, 0, WALK_STEP)
    assert "start from" not in rig.stop()
    assert len(rig.received()[2]) == 0


@pytest.mark.parametrize("engine", ["cpu", "cuda"])
def test_without_its_guardian_the_next_controller_walks_from_the_last_command(rig, engine):
    rig.push()
    rig.kill_both()
    rig.start("--record", rig.bench.folder / "recording", "--record-pixels", 1, engine=engine)
    for _ in range(10):
        rig.frame()
    assert "start from where an earlier controller has left them" in rig.stop()
    check_walk(np.vstack([PUSH, rig.received()[2][:9]]), PUSH, 0, WALK_STEP)
    assert not is_left(rig.guardian)
    if engine == "cpu":
        rig.bench.tau0("replay", rig.bench.folder / "recording", "--verify")


def test_a_start_that_is_refused_does_not_lose_the_last_command(rig):
    rig.push()
    rig.kill_both()
    refused = rig.bench.folder / "refused.json"
    refused.write_text(rig.bench.path.read_text().replace(rig.bench.config["sensors"][0]["source"], "shm://no name"))
    assert "sensors[0].source" in rig.bench.tau0("run", refused, "--engine", "cpu", status=2)
    rig.start()
    rig.kill()
    check_walk(rig.commands_after_guardian(), PUSH, 0, WALK_STEP)


def test_a_last_command_beyond_new_limits_is_brought_within_them(rig):
    rig.push()
    rig.kill_both()
    rig.mirror |= {"limit": 0.5, "max_stroke": 0.9, "max_step": 0.01}
    command = rig.first_command()
    assert "outside its present limits" in rig.controller.output()
    assert 0.85 < np.abs(command).sum() <= 0.9
    assert np.abs(command).max() <= 0.5


def make_old(file):
    os.utime(file, (time.time() - 4000,) * 2)


def damage(file):
    file.write_bytes(file.read_bytes().replace(PUSH[:1].tobytes(), np.float32(0.7).tobytes()))


def make_link(file):
    file.rename(target := file.with_name(file.name + "-target"))
    file.symlink_to(target)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (make_old, "more than an hour old"),
        (damage, "is damaged"),
        (lambda file: os.truncate(file, 100), "not for a mirror of 3 actuators"),
        (lambda file: file.chmod(0o666), "not private"),
        (make_link, "cannot open"),
    ],
)
def test_a_doubtful_state_is_not_used_and_the_mirror_is_still_guarded(rig, spoil, cause):
    rig.push()
    rig.kill_both()
    (state,) = rig.guardian.states
    rig.guardian.files.append(state.with_name(state.name + "-target"))
    spoil(state)
    assert not rig.first_command().any()
    assert cause in rig.controller.output()
    rig.bench.ctl("close")
    rig.frame(PUSH)
    (last,) = rig.received()[2]
    rig.kill()
    check_walk(rig.commands_after_guardian(), last, 0, WALK_STEP)


def test_a_command_that_was_saved_in_part_gives_way_to_the_one_before(rig):
    rig.start("--closed")
    rig.frame(PUSH / 2)
    rig.frame(PUSH / 2)
    rig.received()
    rig.guardian.signal(signal.SIGSTOP)
    rig.kill()
    with rig.guardian.states[0].open("r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        memory[memory.find(PUSH.tobytes())] ^= 1
    rig.guardian.signal(signal.SIGCONT)
    check_walk(rig.commands_after_guardian(), PUSH / 2, 0, WALK_STEP)


def test_a_guardian_that_has_died_is_replaced(rig):
    rig.push()
    rig.guardian.signal(signal.SIGKILL)
    rig.controller.wait_for("alarm: the guardian has died")
    rig.guardians += map(Guardian, guardians_of(rig.controller))
    assert len(rig.guardians) == 2
    rig.kill()
    check_walk(rig.commands_after_guardian(), PUSH, 0, WALK_STEP)


def test_a_second_controller_cannot_have_the_same_udp_mirror(rig):
    rig.push()
    second = json.loads(json.dumps(rig.bench.config))
    second["sensors"][0]["source"] = f"udp://127.0.0.1:{reserve_port()}"
    (rig.bench.folder / "second.json").write_text(json.dumps(second))
    said = rig.bench.tau0("run", rig.bench.folder / "second.json", "--engine", "cpu", status=2)
    assert "mirrors[0].sink: another controller sends to this mirror" in said
    rig.kill()
    check_walk(rig.commands_after_guardian(), PUSH, 0, WALK_STEP)


def test_a_sink_that_cannot_be_opened_is_given_up_and_its_command_is_kept(rig):
    card = rig.bench.folder / "card"
    card.write_bytes(bytes(8192))
    rig.mirror |= {"sink": "doorbell://card", "doorbell": {"offset": 0, "value": "count", "buffer_offset": 4096}}
    rig.push()
    card.unlink()
    rig.kill()
    assert rig.guardian.has_ended()
    assert 'its guardian cannot park "dm": cannot open' in rig.controller.output()
    card.write_bytes(bytes(8192))
    rig.start()
    rig.frame()
    np.testing.assert_allclose(read_mailbox(card.read_bytes(), 4096), [PUSH - np.sign(PUSH) * WALK_STEP], atol=1e-6)


def test_it_can_be_turned_off(rig):
    rig.bench.config["safety"] = {"guardian": False}
    rig.push()
    assert not rig.guardians
    assert "@" not in Path(f"/proc/{rig.controller.popen.pid}/maps").read_text().partition("/dev/shm/")[2]
    rig.kill()
    assert not rig.first_command().any()


def test_it_is_not_for_starting_by_hand():
    said = subprocess.run(["tau0-guardian", "x"], executable=PROGRAM, capture_output=True, text=True)
    assert (said.returncode, said.stderr) == (2, "error: a guardian is started by its controller, and not by hand\n")
