"""Holds the controller's telemetry against what the camera really sent and what the mirror really got."""

import enum
import threading
from collections import Counter, deque
from collections.abc import Callable
from typing import NamedTuple


class SoakError(Exception):
    """A check has failed."""


def require(holds: object, message: str) -> None:
    if not holds:
        raise SoakError(message)


class Transmission(enum.Enum):
    """What the camera did with a frame, and the outcomes that this allows a controller that is on time."""

    WHOLE = ("sent", "dark", "non_finite", "parked")
    PARTIAL = ("incomplete", "absent")
    LOST = ("absent",)
    DOUBTFUL = (*WHOLE, *PARTIAL)
    """Whole, but too slow for the timeout, or one of the first after a jump in the numbers."""


class Command(NamedTuple):
    frame: int
    values: bytes
    is_step_to_safety: bool


class FrameAudit:
    """The camera and the mirror append, and one other thread calls `enter`."""

    def __init__(self, wait: Callable[[Callable[[], object], str], None]) -> None:
        self.lock = threading.Lock()
        self.frames: deque[tuple[int, Transmission]] = deque()
        self.commands: deque[Command] = deque()
        self.outcomes: Counter[str] = Counter()
        self.entered = 0
        self.last_answered = -1
        """The place, among all of the camera's frames, of the last one whose command the mirror has got."""
        self.late = 0
        self.safe_steps = 0
        self._wait = wait
        self._misplaced = 0
        """Frames since the last sent one that are called skipped, but may never have come."""

    def enter(self, frame: int, count: int, outcome: str, is_late: bool, command: bytes) -> None:
        """Take one entry of the telemetry."""
        with self.lock:
            for number in range(frame, frame + count):
                self._enter_frame(number % 2**32, outcome, is_late)
        if outcome == "sent":
            self._find_command(frame, command)
            self.last_answered = self.entered
            self._misplaced = 0
        self.outcomes[outcome] += count
        self.late += count * is_late
        self.entered += count

    def close(self, report: dict) -> None:
        """Check that nothing is left over, and that report.json has the same sums."""
        require(not self.frames, f"{len(self.frames)} frames have no outcome")
        while self.commands:
            self._take_unlisted(self.commands.popleft())
        counts = report["frames"]
        claimed = {"sent": counts["sent"], **report["reasons"]["held"], **report["reasons"]["dropped"]}
        require(Counter(claimed) == self.outcomes, f"the report has {claimed}, but it was {dict(self.outcomes)}")
        totals = (counts["total"], counts["sent"] + counts["held"] + counts["dropped"], counts["late"])
        require(
            totals == (self.entered, self.entered, self.late),
            f"the report has {counts}, but the camera made {self.entered} frames, and {self.late} were late",
        )

    def _enter_frame(self, number: int, outcome: str, is_late: bool) -> None:
        require(self.frames, f"frame {number} has an outcome, but the camera has not made it")
        due, transmission = self.frames.popleft()
        require(number == due, f"frame {due} is next to have an outcome, but frame {number} has one")
        is_explained = is_late and outcome in ("incomplete", "absent", "skipped", "lapped")
        # After a stall the engine knows only how many frames came, and takes them for the first ones.
        if outcome == "skipped" and transmission is not Transmission.WHOLE:
            self._misplaced += 1
        elif outcome == "absent" and transmission is Transmission.WHOLE and not is_late and self._misplaced > 0:
            self._misplaced -= 1
            is_explained = True
        require(
            outcome in transmission.value or is_explained,
            f"frame {number} was {transmission.name.lower()}, but ended as {outcome}",
        )

    def _find_command(self, frame: int, values: bytes) -> None:
        while True:
            if not self.commands:
                self._wait(lambda: self.commands, f"the command of frame {frame}, which is said to be sent")
            command = self.commands.popleft()
            if (command.frame, command.values) == (frame, values):
                return
            self._take_unlisted(command, f"; that of frame {frame} is due")

    def _take_unlisted(self, command: Command, context: str = "") -> None:
        require(
            command.is_step_to_safety,
            f"the mirror got a command for frame {command.frame} that is not in the telemetry{context}",
        )
        self.safe_steps += 1
