"""What a process holds, as the kernel has it, and whether that grows."""

import re
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from audit import require

LEAST_SAMPLES = 8  # The allocator may grow in each of the first few rounds.
MOST_SPANS = 8


class Footprint(NamedTuple):
    resident_mb: float
    descriptors: float
    threads: float


# A leak grows in all spans, or nearly. The C library's allocator grows in a few steps and then stays: it keeps what a
# connection's thread has once needed, up to 8.4 MB for a reader that was far behind. Here three may be open at once.
MOST_STEADY_GROWTH = Footprint(resident_mb=2, descriptors=0, threads=0)
MOST_GROWTH = Footprint(resident_mb=26, descriptors=2, threads=2)


def measure(pid: int) -> Footprint:
    """Mapped files are left out, since the kernel drops and reads their pages as it likes."""
    status = dict(re.findall(r"(\w+):\s+(\d+)", Path(f"/proc/{pid}/status").read_text()))
    resident_kb = sum(int(status[key]) for key in ("RssAnon", "RssShmem", "VmSwap", "HugetlbPages") if key in status)
    return Footprint(resident_kb * 1024 / 1e6, len(list(Path(f"/proc/{pid}/fd").iterdir())), int(status["Threads"]))


def floor(samples: list[Footprint]) -> Footprint:
    return Footprint(*(min(values) for values in zip(*samples, strict=True)))


def floors(samples: list[Footprint]) -> list[Footprint]:
    """The least of each span of the run: a request in progress adds to one sample, but a leak to all."""
    spans = min(MOST_SPANS, len(samples))
    bounds = [len(samples) * index // spans for index in range(spans + 1)]
    return [floor(samples[start:end]) for start, end in pairwise(bounds)]


def require_flat(samples: list[Footprint]) -> None:
    for name, values, steadily, in_all in zip(
        Footprint._fields, zip(*floors(samples), strict=True), MOST_STEADY_GROWTH, MOST_GROWTH, strict=True
    ):
        steps = sorted(after - before for before, after in pairwise(values))
        steady_growth = steps[(len(steps) - 1) // 4] * len(steps)
        require(
            steady_growth <= steadily and values[-1] - values[0] <= in_all,
            f"the controller's {name} grew: " + ", ".join(f"{value:.4g}" for value in values),
        )
