"""A reader's place in one run's telemetry."""

import time
from collections import deque
from collections.abc import Iterator
from urllib.parse import urlencode

import numpy as np

from ._batch import Head, read_frames, read_head
from ._documents import System
from ._errors import GapError, InputError, NoListenerError, RestartError, StateError
from ._frames import FRAME_NUMBERS, Frame, Frames, distance, join, one_row_each, without_first
from ._link import Link

WAIT_MS = 1000


class Stream:
    """Made by `Controller.stream`. It holds no connection between two batches, so it needs no closing.

    Iterating, `batches` and `take` may be mixed: each goes on where the last one stopped. It is for one thread.
    """

    def __init__(
        self, link: Link, first_frame: int | None, pixels_every: int, arrays: bool, timeout_s: float | None
    ) -> None:
        if first_frame is not None and not 0 <= first_frame < FRAME_NUMBERS:
            raise InputError(f"first_frame: found {first_frame}, but needs 0 to 2**32 - 1", "frame numbers wrap")
        self.missed = 0
        """How many entries had left the controller's ring before this reader came for them."""
        self.complete = False
        """The controller has said that nothing follows. If a stream ends without, its last entries may be lacking."""
        self._link = link
        self._system: System = link.document("/v1/system")
        self._query = {"pixels": pixels_every, "arrays": int(arrays)}
        self._timeout_s = timeout_s
        self._wanted_frame = first_frame
        self._unreported = 0  # Missed since the last entry that came.
        self._waiting: deque[Frames] = deque()

        batch, head = self._ask({"last": 1, "max": 1, "wait_ms": 0})
        self._next = head.next
        if first_frame is not None and head.entries > 0:
            # An entry has at least one frame number, so this is never too late.
            behind = distance(first_frame, read_frames(batch, head, self._system, 0)[0].frame)
            self._next = max(0, head.next - 1 - max(0, behind))

    def __iter__(self) -> "Stream":
        return self

    def __next__(self) -> Frame:
        if not self._waiting and not self._fetch():
            raise StopIteration
        batch = self._waiting.popleft()
        self._put_back(batch[1:])
        return batch[0]

    def batches(self) -> Iterator[Frames]:
        """The entries as they come, some 20 ms of them at a time. None is empty, and none has a gap within it."""
        while self._waiting or self._fetch():
            yield self._waiting.popleft()

    def take(self, count: int) -> Frames:
        """The next `count` consecutive frames, with a row for each frame number, sent or not.

        After a GapError the stream goes on behind the gap. After any other error, it has lost nothing.
        """
        if count < 1:
            raise InputError(f"count: found {count}, but needs at least 1")
        have = sum(int(batch.count.sum()) for batch in self._waiting)
        while have < count:
            if not self._fetch():
                raise StateError(f"the run has ended after {have} of the {count} frames")
            have += int(self._waiting[-1].count.sum())
        parts = []
        while count > 0:
            batch = self._waiting.popleft()
            parts.append(one_row_each(batch, count))
            self._put_back(without_first(batch, count))
            count -= len(parts[-1])
        frames = join(parts)
        gaps = np.flatnonzero(distance(frames.frame[:-1], frames.frame[1:]) != 1) + 1
        if len(gaps) == 0:
            return frames
        self._put_back(frames[int(gaps[-1]) :])
        raise GapError(
            f"frame {frames.frame[gaps[0] - 1]} is followed by frame {frames.frame[gaps[0]]}",
            "this reader fell behind: raise telemetry.seconds" if frames.missed[gaps[0]] else "a camera has restarted",
        )

    def _put_back(self, frames: Frames) -> None:
        if len(frames) > 0:
            self._waiting.appendleft(frames)

    def _ask(self, query: dict[str, int]) -> tuple[bytearray, Head]:
        try:
            batch = self._link.read("/v1/telemetry?" + urlencode(self._query | query))
        except (StateError, InputError):
            self._require_run(self._link.document("/v1/status")["run"])  # A younger run lacks our serial.
            raise
        head = read_head(batch)
        self._require_run(str(head.run))
        return batch, head

    def _require_run(self, run: str) -> None:
        if run != self._system["run"]:
            raise RestartError(f"another run has started at {self._link.address}", "open a new stream") from None

    def _fetch(self) -> bool:
        """Add a batch to those that wait. False if the run is over."""
        arrived = time.monotonic()
        wait_ms = WAIT_MS if self._timeout_s is None else int(min(WAIT_MS, max(0, 1000 * self._timeout_s)))
        while not self.complete:
            try:
                batch, head = self._ask({"from": self._next, "wait_ms": wait_ms})
            except NoListenerError:
                return False  # A controller that has ended waits for its readers only for a moment.
            self._next = head.next
            self.complete = bool(head.ended)
            if self._wanted_frame is None:
                self.missed += head.missed
                self._unreported += head.missed
            if head.entries > 0:
                arrived = time.monotonic()
                if self._keep(read_frames(batch, head, self._system, self._unreported)):
                    return True
            elif not self.complete and self._timeout_s is not None and time.monotonic() - arrived >= self._timeout_s:
                raise StateError(f"no frame has come for {self._timeout_s:g} s", "see whether the cameras run")
        return False

    def _keep(self, frames: Frames) -> bool:
        """False if they all lie before the first frame that is wanted."""
        self._unreported = 0
        wanted = self._wanted_frame
        if wanted is not None:
            reaching = np.flatnonzero(distance(frames.frame, wanted) < frames.count)
            if len(reaching) == 0:
                return False
            self._wanted_frame = None
            frames = frames[int(reaching[0]) :]
            ahead = int(distance(frames.frame[0], wanted))
            if ahead < 0:
                self._waiting.append(frames)
                raise GapError(
                    f"frame {wanted} is not in the telemetry, which goes on at frame {frames.frame[0]}",
                    "it holds only the last telemetry.seconds",
                )
            frames = without_first(frames, ahead)
        self._waiting.append(frames)
        return True
