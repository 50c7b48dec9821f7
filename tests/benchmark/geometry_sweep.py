"""Counts the seeded frames of each kind for which `tau0 calibrate geometry` gives the right result.

Usage: python tests/benchmark/geometry_sweep.py build/tau0 FIRST_SEED COUNT [KIND...]
"""

import os
import sys
import tempfile
import traceback
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
os.environ["TAU0_PROGRAM"] = str(Path(sys.argv[1]).resolve())
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
sys.path[:0] = [str(ROOT / "tests" / "python"), str(ROOT / "rtc" / "python")]

from geometry_trials import TRIALS  # noqa: E402
from harness import Bench  # noqa: E402


def is_right(trial, seed):
    with tempfile.TemporaryDirectory() as folder, Bench(folder) as bench:
        try:
            trial(bench, seed)
        except AssertionError as error:
            check = [frame.line for frame in traceback.extract_tb(error.__traceback__) if "trials" in frame.filename]
            print(f"  {trial.__name__}, seed {seed}: {check[-1][:70]}: {' '.join(str(error).split())[:200]}")
            return False
    return True


first, count = int(sys.argv[2]), int(sys.argv[3])
for trial in TRIALS:
    if trial.__name__ in sys.argv[4:] or not sys.argv[4:]:
        right = sum(is_right(trial, seed) for seed in range(first, first + count))
        print(f"{trial.__name__}: {right} of {count} right", flush=True)
