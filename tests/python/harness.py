"""Runs the tau0 program as a user would. It waits for events, and never for a time."""

import atexit
import contextlib
import functools
import json
import os
import re
import select
import shutil
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

PROGRAM = Path(os.environ["TAU0_PROGRAM"])
HOST_GPU_PROGRAM = PROGRAM.parent / "tests" / "tau0_on_host_gpu"
IS_SANITIZED = b"san_init" in PROGRAM.read_bytes()
HANG_LIMIT_S = 120  # No test is timed. This only keeps a broken one from hanging.


def eventually(condition):
    """Return the first true value that the condition gives."""
    deadline = time.monotonic() + HANG_LIMIT_S
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.01)
    return value


class Process:
    """The program, with its standard output and error together."""

    def __init__(self, *arguments, program=PROGRAM, wrapper=(), **options):
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        command = [*wrapper, program, *arguments]
        self.popen = subprocess.Popen([str(word) for word in command], stdout=self._log, stderr=self._log, **options)

    def output(self):
        return os.pread(self._log.fileno(), 1 << 24, 0).decode(errors="replace")

    def wait_for(self, text):
        eventually(lambda: text in self.output() or self.popen.poll() is not None)
        assert text in self.output(), self.output()
        return self.output()

    def ends_with(self, status):
        """Wait for its end, check the status, and return its output."""
        assert self._wait(5 * HANG_LIMIT_S) == status, self.output()
        return self.output()

    def _wait(self, limit_s):
        """Popen.wait with a limit polls, and so would double the time of a short command."""
        if self.popen.poll() is None:
            with open(os.pidfd_open(self.popen.pid)) as ended:
                if not select.select([ended], [], [], limit_s)[0]:
                    raise subprocess.TimeoutExpired(self.popen.args, limit_s, self.output())
        return self.popen.wait()

    def close(self):
        self.popen.terminate()
        try:
            self._wait(HANG_LIMIT_S)
        finally:
            self.popen.kill()
        output = self.output()
        self._log.close()
        assert "Sanitizer" not in output, output


@functools.cache
def _preset_files(preset):
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    process = Process("init", preset, folder)
    process.ends_with(0)
    process.close()
    return folder


class Bench:
    """A preset in a folder, with addresses of its own. Change `config` before starting anything.

    The guards that a loaded machine could set off are taken out.
    """

    def __init__(self, folder, preset="bench-sh"):
        self.folder = Path(folder)
        self.address = None
        self._processes = []
        self._mirror_states = []
        shutil.copytree(_preset_files(preset), self.folder, dirs_exist_ok=True)
        self.path = self.folder / "config.json"
        self._tag = "test-" + uuid.uuid4().hex[:12]
        self.config = json.loads(self.path.read_text().replace(f"shm://{preset}", f"shm://{self._tag}"))
        self.config["safety"] |= {"silence_us": 0, "unsent_frames": 0, "max_skew": 0}
        self.config["frame_timeout_us"] = 60_000_000

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._processes:
            process.popen.terminate()
        try:
            for process in self._processes:
                process.close()
        finally:
            for left in (*Path("/dev/shm").glob(f"tau0.{self._tag}*"), *self._mirror_states):
                left.unlink(missing_ok=True)

    def spawn(self, *arguments, **options):
        self._processes.append(Process(*arguments, **options))
        return self._processes[-1]

    def tau0(self, *arguments, status=0, **options):
        """Run a command to its end, and return its output."""
        return self.spawn(*arguments, **options).ends_with(status)

    def save(self):
        self.path.write_text(json.dumps(self.config))
        return self.path

    def run(self, *arguments, engine="cpu", **options):
        """Start the controller on a free port, which `address` then has, and wait until it is ready."""
        program = HOST_GPU_PROGRAM if engine == "cuda" else PROGRAM
        arguments = ("run", self.save(), "--engine", engine, "--control", "127.0.0.1:0", *arguments)
        controller = self.spawn(*arguments, program=program, **options)
        self.address = re.search(r"control at http://(\S+)/", controller.wait_for("ready"))[1]
        # If one stayed, a later test whose sink got the same port would start from this test's last command.
        with contextlib.suppress(OSError):  # It may have ended already.
            maps = Path(f"/proc/{controller.popen.pid}/maps").read_text()
            self._mirror_states += map(Path, re.findall(r"/dev/shm/tau0\.\S+@\d+", maps))
        return controller

    def sim(self, *arguments):
        return self.spawn("sim", self.path, *arguments)

    def ctl(self, *arguments, status=0):
        """Return the answer as JSON, or the output if it is to fail."""
        output = self.tau0("ctl", "--at", self.address, "--json", *arguments, status=status)
        return output if status else json.loads(output)

    def wait_for_frames(self, count):
        """Wait until so many more have been sent, and return the status."""
        goal = self.ctl("status")["frames"]["sent"] + count
        return eventually(lambda: (status := self.ctl("status"))["frames"]["sent"] >= goal and status)
