"""Is the camera and the mirror of a controller: takes pyRTC's frames, and gives it the commands and the slopes.

python pyrtc_bridge.py shm://SOURCE shm://SINK --rate HZ [--slopes-from ADDRESS:PORT]
"""

import argparse
import contextlib
import ctypes
import queue
import sys
import threading
import time
from collections.abc import Callable
from ctypes import byref, c_char_p, c_double, c_int, c_uint32, c_void_p
from typing import Any

import numpy as np
import pyshmem
import tau0

CHECK_S = 0.1  # How often to look for a stream that is new.
FRAME_NUMBERS = 2**32
PIXEL_TYPES = ["uint8", "uint16", "int16", "float32"]  # As tau0.h numbers them.
OK, ERROR = 0, -1


def load_library() -> ctypes.CDLL:
    """tau0.h. Its handles find a controller that starts late or restarts."""
    library = ctypes.CDLL("libtau0.so.0")
    signatures: dict[str, list[Any]] = {
        "last_error": [c_char_p],
        "camera_open": [c_void_p, c_char_p, c_uint32, c_uint32, c_int, c_double],
        "camera_begin": [c_int, c_void_p, c_uint32, c_void_p],
        "camera_publish": [c_int, c_void_p, c_uint32],
        "camera_close": [None, c_void_p],
        "mirror_open": [c_void_p, c_char_p, c_uint32],
        "mirror_receive": [c_int, c_void_p, c_void_p, c_void_p, c_uint32],
        "mirror_close": [None, c_void_p],
    }

    def check(result: Any, *_: object) -> Any:
        if result in (None, ERROR):
            raise tau0.Error(library.tau0_last_error().decode())
        return result

    for name, (result, *arguments) in signatures.items():
        function = getattr(library, "tau0_" + name)
        function.restype, function.argtypes = result, arguments
        if result in (c_int, c_void_p):
            function.errcheck = check
    return library


def say(text: str) -> None:
    sys.stderr.write(text + "\n")


def wait_for(name: str) -> Any:
    """Never read-only: such a handle cannot mark a frame whose writer has died."""
    say(f"{name}: waiting")
    while True:
        with contextlib.suppress(FileNotFoundError, ValueError):  # One that is being created has no valid header.
            return pyshmem.open(name, gpu_device=False)
        time.sleep(CHECK_S)


def mark_abandoned_write(stream: Any) -> None:
    """The sequence is odd during a write. If a writer dies in one, and another goes on before any reader has marked
    that frame as bad, pyshmem 1.4 has it the wrong way round from then on, and would return torn frames."""
    with stream.locked():
        if stream.write_sequence > 0 and stream.write_sequence % 2:
            with contextlib.suppress(InterruptedError), stream.write_view_locked():
                raise InterruptedError  # A write that fails sets the mark, and changes no pixel.


class Watch:
    """A component of pyRTC that restarts may replace its stream. A handle to the old one does not notice."""

    def __init__(self, stream: Any) -> None:
        self._stream, self._checked_at = stream, time.monotonic()

    def is_current(self) -> bool:
        if time.monotonic() - self._checked_at < CHECK_S:
            return True
        self._checked_at = time.monotonic()
        try:
            return bool(pyshmem.stat(self._stream.name)["instance_id"] == self._stream.instance_id)
        except (FileNotFoundError, ValueError):
            return False


class Bridge:
    """Each method serves one stream, and returns if that has to be opened again."""

    def __init__(self, options: argparse.Namespace) -> None:
        self._options, self._library = options, load_library()
        self._has_corrector, self._slopes_error = False, ""
        self._id_offset = 0  # pyRTC's frame id less tau0's frame number, which is the stream's count of writes.

    def _frame_id(self, number: int) -> int:
        return (number + self._id_offset) % FRAME_NUMBERS

    def pass_frames(self) -> None:
        library, options = self._library, self._options
        with wait_for(options.wfs) as stream, contextlib.ExitStack() as stack:
            if len(stream.shape) != 2 or stream.dtype.name not in PIXEL_TYPES:
                raise tau0.InputError(
                    f"{stream.name} is {stream.shape} of {stream.dtype}, but needs an image of {'/'.join(PIXEL_TYPES)}",
                    "take wfs_raw, and give tau0 the dark",
                )
            (height, width), kind = stream.shape, PIXEL_TYPES.index(stream.dtype.name)
            camera = library.tau0_camera_open(options.source.encode(), width, height, kind, options.rate)
            stack.callback(library.tau0_camera_close, camera)
            watch, count, pixels = Watch(stream), stream.count, c_void_p()  # What it holds now may be hours old.
            mark_abandoned_write(stream)
            say(f"{stream.name}: attached")
            while watch.is_current():
                try:
                    frame = stream.read_after_publication(count, timeout=CHECK_S)  # A copy of one whole write.
                except TimeoutError:
                    mark_abandoned_write(stream)
                    continue
                except pyshmem.InconsistentStreamError:  # Its writer died in the middle of a frame.
                    time.sleep(CHECK_S)
                    continue
                count, self._id_offset = frame.count, frame.frame_id - frame.count
                # Without a corrector, the controller is to see a silence, and not to integrate in vain.
                if self._has_corrector and library.tau0_camera_begin(camera, count, byref(pixels)) == OK:
                    ctypes.memmove(pixels, frame.payload.ctypes.data, frame.payload.nbytes)
                    library.tau0_camera_publish(camera, height)

    def pass_commands(self) -> None:
        library, options = self._library, self._options
        with wait_for(options.wfc) as stream, contextlib.ExitStack() as stack:
            if len(stream.shape) != 1 or stream.dtype != np.float32:
                raise tau0.InputError(f"{stream.name} is {stream.shape} of {stream.dtype}, but needs a float32 vector")
            mirror = library.tau0_mirror_open(options.sink.encode(), stream.shape[0])
            stack.callback(library.tau0_mirror_close, mirror)
            watch, command, number = Watch(stream), np.empty(stream.shape, np.float32), c_uint32()
            self._has_corrector = True
            say(f"{stream.name}: attached")
            while watch.is_current():
                if library.tau0_mirror_receive(mirror, command.ctypes.data, byref(number), int(1e6 * CHECK_S)) == OK:
                    stream.write(command, frame_id=self._frame_id(number.value))
            self._has_corrector = False

    def pass_slopes(self) -> None:
        """They come from the telemetry, some 20 ms at a time, so they are for viewers. The loop goes on without."""
        try:
            self._publish_slopes(tau0.connect(self._options.slopes_from), self._options.signal)
        except tau0.Error as error:
            if error.message != self._slopes_error:
                say(f"no slopes: {error.message}")
            self._slopes_error = error.message
        time.sleep(CHECK_S)

    def _publish_slopes(self, rtc: tau0.Controller, name: str) -> None:
        telemetry, shape = rtc.stream(), (rtc.system()["slopes"],)
        with contextlib.suppress(FileNotFoundError):
            if ((found := pyshmem.stat(name))["shape"], found["dtype"]) != ([*shape], "float32"):
                pyshmem.unlink(name)
        with contextlib.suppress(FileExistsError):  # Its viewers stay attached.
            pyshmem.create(name, shape=shape, dtype=np.float32, notify=True).close()
        with pyshmem.open(name, gpu_device=False) as stream:
            say(f"{name}: attached")
            watch = Watch(stream)
            for frames in telemetry.batches():
                if not watch.is_current():
                    return
                if len(sent := frames[frames.sent]):
                    stream.write(sent.slopes[-1], frame_id=self._frame_id(int(sent.frame[-1])))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("source", help="the sensor's source in tau0's configuration")
    parser.add_argument("sink", help="the mirror's sink")
    parser.add_argument("--rate", metavar="HZ", type=float, required=True, help="the configuration's rate_hz")
    parser.add_argument("--slopes-from", metavar="ADDRESS:PORT", help="publish the slopes of this controller too")
    for option, name in (("--wfs", "wfs_raw"), ("--wfc", "wfc"), ("--signal", "signal")):
        parser.add_argument(option, metavar="NAME", default=name, help=f"the stream (default: {name})")
    options = parser.parse_args()
    bridge, failures = Bridge(options), queue.SimpleQueue[Exception]()

    def repeat(task: Callable[[], None]) -> None:
        try:
            while True:
                task()
        except Exception as failure:
            failures.put(failure)

    for task in [bridge.pass_frames, bridge.pass_commands] + [bridge.pass_slopes] * bool(options.slopes_from):
        threading.Thread(target=repeat, args=(task,), daemon=True).start()
    sys.exit(f"error: {failures.get()}")


if __name__ == "__main__":
    main()
