"""What is done to the running loop. Each step waits for its effect and not for a time, so a slow machine will do."""

import itertools
import signal
import sys
from collections import Counter

import numpy as np
import tau0
from audit import SoakError, require
from harness import Process
from rig import Rig

READER = """
import sys, tau0
for batch in tau0.connect(sys.argv[1]).stream(pixels_every=10).batches():
    print("reading", flush=True)
"""
FIRST_NUMBERS = (0, 0, 2**32 - 50, 1_000_000_000)


class FaultInjector:
    def __init__(self, rig: Rig) -> None:
        self.counts: Counter[str] = Counter()
        self._rig = rig
        self._first_numbers = itertools.cycle(FIRST_NUMBERS)
        keys = ("reconstructor.matrix", "sensors[0].dark", "sensors[0].flat", "sensors[0].reference")
        self._arrays = {key: rig.rtc.get(key) for key in keys}
        self._random = np.random.default_rng(1)

    def play_round(self) -> None:
        for fault in (
            self._swap_arrays,
            self._lose_packets,
            self._restart_camera,
            self._lower_limit,
            self._kill_reader,
            self._overflow,
            self._cut_link,
            self._darken,
            self._offer_nan,
            self._lose_camera,
        ):
            self.close_loop()
            fault()
        self.close_loop()

    def close_loop(self) -> None:
        """The guards open it, for the faults and also for a stall of the machine."""

        def is_closed() -> bool:
            try:
                return self._rig.rtc.close_loop()["loop"] == "closed"
            except tau0.StateError:
                return False  # It is parked until frames come.

        self._rig.wait(is_closed, "the loop to close")
        self._rig.let_pass(50)
        self._rig.await_answer()

    def _set(self, settings: dict) -> None:
        self._rig.rtc.set(settings)
        self.counts["swaps"] += 1

    def _await_outcome(self, outcome: str) -> None:
        """Only a closed loop holds a frame for what is in it."""
        outcomes = self._rig.audit.outcomes
        goal = outcomes[outcome] + 10

        def has_come() -> bool:
            if self._rig.rtc.status()["loop"] == "open":
                self._rig.rtc.close_loop()
            return outcomes[outcome] >= goal

        self._rig.wait(has_come, f"frames that are held as {outcome}")

    def _swap_arrays(self) -> None:
        scaled = {key: array * np.float32(self._random.uniform(0.9, 1.1)) for key, array in self._arrays.items()}
        self._set(scaled | {"controller.gain": self._random.uniform(0.3, 0.5)})

    def _lower_limit(self) -> None:
        mirror = self._rig.mirror
        usual, lower = mirror.limit, mirror.limit - mirror.max_step / 2
        self._set({"mirrors[0].limit": lower})
        self._rig.await_answer()
        mirror.limit = lower
        self._rig.let_pass(200)
        mirror.limit = usual
        self._set({"mirrors[0].limit": usual})

    def _overflow(self) -> None:
        """Every value is finite, but a pixel's product is not, and then the matrix's is not."""
        for key in ("sensors[0].flat", "reconstructor.matrix"):
            self._set({key: np.full_like(self._arrays[key], 3e38)})
            self._await_outcome("non_finite")
            self._set({key: self._arrays[key]})
            self._rig.await_answer()

    def _offer_nan(self) -> None:
        matrix = self._arrays["reconstructor.matrix"].copy()
        matrix[-1, -1] = np.nan
        try:
            self._rig.rtc.set({"reconstructor.matrix": matrix})
        except tau0.InputError:
            self.counts["refused swaps"] += 1
        else:
            raise SoakError("a matrix with NaN in it was taken")

    def _darken(self) -> None:
        self._rig.camera.is_dark = True
        self._await_outcome("dark")
        self._rig.camera.is_dark = False

    def _with_loss(self, loss: float, frames: int) -> None:
        camera = self._rig.camera
        usual, camera.loss = camera.loss, loss
        self._rig.let_pass(frames)
        camera.loss = usual

    def _lose_packets(self) -> None:
        self._with_loss(0.05, 200)
        self.counts["spells of 5% loss"] += 1

    def _cut_link(self) -> None:
        self._rig.camera.lose_frames(200)
        self._rig.let_pass(200)
        self.counts["outages"] += 1

    def _restart_camera(self) -> None:
        self._rig.stop_camera(in_mid_frame=True)
        self._rig.start_camera(next(self._first_numbers))
        self.counts["camera restarts"] += 1

    def _lose_camera(self) -> None:
        self._rig.stop_camera()
        self._rig.wait(self._rig.mirror.is_safe, "the safe shape while the camera is silent")
        self._rig.start_camera(next(self._first_numbers))
        self.counts["camera restarts"] += 1

    def _kill_reader(self) -> None:
        """It hangs first, so that it is likely to die with an answer half read."""
        reader = Process("-c", READER, self._rig.address, program=sys.executable)
        try:
            self._rig.wait(lambda: reader.output() or reader.popen.poll() is not None, "a reader")
            require(reader.output().startswith("reading"), f"a reader has failed: {reader.output()}")
            reader.popen.send_signal(signal.SIGSTOP)
            self._rig.let_pass(100)
        finally:
            reader.popen.kill()
            reader.close()
        self.counts["killed readers"] += 1
