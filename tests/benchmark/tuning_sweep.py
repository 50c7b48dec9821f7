"""Holds vibration lines, Strehl ratios, notches and modal gains against the simulator's truth, over several seeds.

Usage: python tests/benchmark/tuning_sweep.py build/tau0 [SEEDS]
A seed takes about two minutes of one core.
"""

import os
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
os.environ["TAU0_PROGRAM"] = str(Path(sys.argv[1]).resolve())
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
sys.path[:0] = [str(ROOT / "tests" / "python"), str(ROOT / "rtc" / "python")]

from observing import analyze, calibrate  # noqa: E402
from tuning import ScienceObservation, faint_star, notch  # noqa: E402

SKIES = [(0.08, 15, 2000), (0.15, 10, 30), (0.25, 5, 2000)]  # r0 in m, wind in m/s, photons


def sweep(folder, calibration, seed):
    for index, (r0_m, wind_m_s, photons) in enumerate(SKIES):
        line_hz = 23 + 37.3 * (3 * seed + index) % 400
        with ScienceObservation(folder / f"sky-{index}", calibration) as observation:
            observation.optics["atmosphere"]["r0_m"] = r0_m
            observation.optics["atmosphere"]["layers"][0] |= {
                "wind_m_s": wind_m_s,
                "wind_deg": 45 * (seed - 1) + 20 * index,
            }
            observation.optics["sensors"][0]["photons"] = photons
            observation.shake((line_hz, 0.005))
            found = analyze(folder / f"out-{index}", *observation.observe(3000, seed))
        lines = [round(line["frequency_hz"]["value"], 2) for line in found["vibrations"]]
        print(f"  r0 {r0_m}, {photons} photons: line {line_hz:.2f} Hz, found {lines};", end=" ")
        print(f"Strehl {observation.strehl:.3f}, found {found['strehl']}", flush=True)
    _, _, (cut_db,), before, after = notch(folder / "notch", calibration, seed, (48, 0.005))
    print(f"  notch at 48 Hz: {cut_db:.1f} dB; Strehl from {before:.3f} to {after:.3f}", flush=True)
    gains = [0.1, 0.125, 0.155, 0.19]
    singles, tuned, _ = faint_star(folder / "faint", calibration, 18, (10 + seed, 200 + seed), gains, 6000)
    print(
        f"  18 photons, other turbulence: Strehl {tuned:.4f} with modal gains; {singles} with gains of {gains}",
        flush=True,
    )


def main():
    with tempfile.TemporaryDirectory() as temporary:
        calibration = calibrate(Path(temporary) / "calibration")
        for seed in range(1, 1 + int(sys.argv[2] if len(sys.argv) > 2 else 4)):
            print(f"seed {seed}")
            with tempfile.TemporaryDirectory() as folder:
                sweep(Path(folder), calibration, seed)


main()
