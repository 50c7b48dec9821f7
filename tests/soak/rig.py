"""A controller between the soak's own camera and mirror, with a thread for those and one that audits each frame."""

import json
import queue
import re
import signal
import threading
import time
from collections.abc import Callable

import tau0
from audit import FrameAudit, SoakError, require
from camera import UNPROVEN_FRAMES, Camera
from harness import HANG_LIMIT_S, Bench
from mirror import Mirror

SILENCE_S = 1
MOST_UNENTERED = 1000  # A third of the telemetry's ring. The camera waits there, so the audit misses nothing.


class EndedError(Exception):
    """Ends a thread's wait when the rig is taken down."""


class Rig:
    def __init__(self, bench: Bench, engine: str) -> None:
        config = bench.config
        config["safety"] |= {"silence_us": SILENCE_S * 1_000_000, "unsent_frames": 1000}
        config["mirrors"][0]["safe_shape"] = 0.125  # Not the open loop's shape, so that the two can be told apart.
        self.bench = bench
        self.audit = FrameAudit(self.wait)
        self.camera = Camera(config["sensors"][0], self.audit)
        self.mirror = Mirror(config["mirrors"][0], self.audit.commands.append)
        self.report: dict = {}
        self._device_tasks: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._failures: list[Exception] = []
        self._is_over = False
        self._is_sending = False
        self.controller = bench.spawn(
            "run", bench.save(), "--closed", "--engine", engine, "--control", "127.0.0.1:0", "--out", bench.folder
        )
        self.address = re.findall(r"control at http://(\S+)/", self.controller.wait_for("ready"))[0]
        self.rtc = tau0.connect(self.address)
        self._stream = self.rtc.stream()
        self._devices = threading.Thread(target=self._guarded, args=[self._play_devices])
        self._audit_thread = threading.Thread(target=self._guarded, args=[self._audit_telemetry], daemon=True)

    def __enter__(self) -> "Rig":
        self._devices.start()
        self._audit_thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_over = True
        self._devices.join()
        self.camera.close()
        self.mirror.close()

    def wait(self, condition: Callable[[], object], what: str) -> None:
        """Any thread may wait. It fails as soon as another thread has, or the controller has."""
        deadline = time.monotonic() + HANG_LIMIT_S
        is_devices = threading.current_thread() is self._devices
        while True:
            if self._failures:
                raise self._failures[0]
            if condition():
                return
            if self._is_over:
                raise EndedError
            if status := self.controller.popen.poll():
                raise SoakError(f"the controller ended with status {status}:\n{self.controller.output()[-2000:]}")
            require(time.monotonic() < deadline, f"waited {HANG_LIMIT_S} s in vain for {what}")
            if is_devices:
                self.mirror.drain()
            time.sleep(0.001 if is_devices else 0.01)

    def let_pass(self, frames: int) -> None:
        goal = self.camera.made + frames
        self.wait(lambda: self.camera.made >= goal, f"{frames} frames")

    def await_answer(self) -> None:
        """Wait until the mirror has the command of a frame that the camera is yet to begin."""
        goal = self.camera.made + 1
        self.wait(lambda: self.audit.last_answered >= goal, "a command")

    def start_camera(self, number: int | None = None) -> None:
        def start() -> None:
            if number is not None:
                self.camera.renumber(number)
            for _ in range(UNPROVEN_FRAMES + 1):
                self._send_surely()
            self._is_sending = True

        self._between_frames(start)

    def stop_camera(self, in_mid_frame: bool = False) -> None:
        def stop() -> None:
            self._is_sending = False
            self._send_surely()
            self.wait(lambda: self.audit.entered == self.camera.made, "the outcome of the camera's last frame")
            if in_mid_frame:
                self.camera.send(loss=0, most_packets=7)

        self._between_frames(stop)

    def finish(self) -> None:
        """End the controller as a service manager would, and close the audit."""
        self.stop_camera()
        self.controller.popen.send_signal(signal.SIGTERM)
        self.wait(lambda: self.controller.popen.poll() == 0, "the controller's end")
        self.wait(lambda: not self._audit_thread.is_alive(), "the telemetry's end")
        self.wait(self.mirror.is_safe, "the safe shape after SIGTERM")
        self._between_frames(self.mirror.drain)
        self.report = json.loads((self.bench.folder / "report.json").read_text())
        self.audit.close(self.report)

    # No controller can know of a frame that was lost before a camera's first or after its last, so those must arrive.
    def _send_surely(self) -> None:
        self.wait(self.camera.is_read, "the controller to read its socket")
        self.camera.send(loss=0)

    def _between_frames(self, task: Callable[[], None]) -> None:
        done = threading.Event()
        self._device_tasks.put(task)
        self._device_tasks.put(done.set)
        self.wait(done.is_set, "the camera")

    def _guarded(self, work: Callable[[], None]) -> None:
        try:
            work()
        except Exception as error:
            self._failures.append(error)

    def _play_devices(self) -> None:
        period = 1 / self.bench.config["rate_hz"]
        due = time.monotonic()
        while not self._is_over:
            if not self._device_tasks.empty():
                self._device_tasks.get()()
            elif self._is_sending and len(self.audit.frames) < MOST_UNENTERED:
                self.camera.send()
            now = time.monotonic()
            due = max(due + period, now - period)  # After a stall it goes on, without a burst.
            time.sleep(max(0, due - now))
            self.mirror.drain()

    def _audit_telemetry(self) -> None:
        for batch in self._stream.batches():
            require(self._stream.missed == 0, f"the telemetry lacks {self._stream.missed} entries")
            heads = (column.tolist() for column in (batch.frame, batch.count, batch.outcome, batch.late))
            for *head, command in zip(*heads, batch.command, strict=True):
                self.audit.enter(*head, command.tobytes())
