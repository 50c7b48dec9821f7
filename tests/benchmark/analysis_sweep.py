"""The accuracy of tau0 analyze over many simulated observations. It takes about half an hour.

TAU0_PROGRAM=build/tau0 PYTHONPATH=rtc/python:tests/python python tests/benchmark/analysis_sweep.py [PART…]
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import PROGRAM
from observing import Observation, analyze, calibrate, gain_error, inject_gains, turn, two_layers

FRAMES = 4000


def observe(folder, calibration, preset, seed, change, frames=FRAMES, closed=True):
    with Observation(folder / "night", calibration, preset) as observation:
        truth = change(observation)
        result = analyze(folder, *observation.observe(frames, seed, closed))
    shutil.rmtree(folder / "night")
    return result, truth


def report(name, estimates, truths, is_angle=False):
    known = [(found["value"], found["error"], truth) for found, truth in zip(estimates, truths, strict=True) if found]
    if not known:
        return print(f"  {name}: withheld in all {len(estimates)}")
    values, errors, truths = np.transpose(known)
    misses = turn(values, truths) if is_angle else values - truths
    shown, unit = (misses, "°") if is_angle else (100 * misses / truths, "%")
    return print(
        f"  {name}: {shown.min():+.1f} to {shown.max():+.1f}{unit}, mean {shown.mean():+.1f}; "
        f"{np.sqrt(np.mean((misses / errors) ** 2)):.1f} stated errors rms; {len(known)} of {len(estimates)} stated",
        flush=True,
    )


def turbulence(folder, calibration, preset, seeds, photons=None, closed=True):
    print(preset, f"{photons} photons" if photons else "", "closed" if closed else "open")
    results, truths = [], []
    for seed in range(1, 1 + seeds):
        random = np.random.default_rng(seed)
        r0, speed, direction = (0.08, 0.15, 0.25)[seed % 3], random.uniform(5, 30), random.uniform(0, 360)

        def change(observation, layer=(0, 1, speed, direction), r0=r0):
            layers = [dict(zip(("altitude_m", "share", "wind_m_s", "wind_deg"), layer, strict=True))]
            observation.optics["atmosphere"] |= {"r0_m": r0, "layers": layers}
            observation.optics["sensors"][0] |= {"photons": photons} if photons else {}
            observation.config["sensors"][0]["min_flux"] = 0

        results.append(observe(folder, calibration, preset, seed, change, closed=closed)[0])
        truths.append((r0, 25, speed, direction, 314 * r0 / speed))
    keys = ("r0_m", "outer_scale_m", "wind_speed_m_s", "wind_direction_deg", "coherence_time_ms")
    for key, truth in zip(keys, np.transpose(truths), strict=True):
        report(key, [result[key] for result in results], truth, key.endswith("deg"))


def single(folder):
    calibration = calibrate(folder / "calibration")
    turbulence(folder, calibration, "bench-sh", 12)
    turbulence(folder, calibration, "bench-sh", 3, photons=50)
    turbulence(folder, calibration, "bench-sh", 3, closed=False)


def vlt(folder):
    turbulence(folder, calibrate(folder / "calibration", "vlt-sh"), "vlt-sh", 3)


def gains(folder):
    for closed in (False, True):
        errors = []
        for seed in range(1, 4):

            def change(bench, seed=seed):
                return inject_gains(bench, seed)

            calibration = calibrate(folder / f"calibration-{seed}", change=change) if closed else None
            errors.append(gain_error(*observe(folder, calibration, "bench-sh", seed, change)))
        print(
            "gains' rms errors in %,", "closed:" if closed else "open:", np.round(100 * np.array(errors), 1), flush=True
        )


def layers(folder):
    calibration = calibrate(folder / "calibration", "bench-mcao")
    for seed, (strong, weak) in enumerate(
        [(0, 9000), (9000, 0), (5000, 12_000), (12_000, 3000), (2500, 7000), (15_000, 0)]
    ):

        def change(observation, layers=(strong, weak)):
            observation.optics["atmosphere"]["layers"] = two_layers(*layers)

        profile = observe(folder, calibration, "bench-mcao", seed + 1, change, 2000)[0]["profile"]
        best = max(profile["bins"], key=lambda entry: entry["share"]["value"])["altitude_m"]
        found = [
            (round(layer["altitude_m"]["value"]), round(layer["share"]["value"], 2)) for layer in profile["layers"]
        ]
        is_right = abs(best - strong) <= profile["bin_m"] / 2
        print(f"0.65 at {strong} m, 0.35 at {weak} m: {found}; the {'right' if is_right else 'WRONG'} bin", flush=True)


def hcipy(folder):
    example = Path(__file__).resolve().parents[2] / "docs/examples/hcipy_loop.py"
    results = []
    for seed in range(1, 6):
        out = folder / str(seed)
        command = [sys.executable, example, PROGRAM, out, "--seed", str(seed), "--frames", str(FRAMES), "--record"]
        subprocess.run(command, check=True, capture_output=True)
        known = ("--optics", out / "optics.json", "--interaction", out / "interaction.npy")
        results.append(analyze(out, out / "recording", "--first-frame", 483, *known))
    print("HCIPy")
    report("r0_m", [result["r0_m"] for result in results], [0.15] * len(results))
    report("wind_speed_m_s", [result["wind_speed_m_s"] for result in results], [10] * len(results))


if __name__ == "__main__":
    for part in (single, vlt, gains, layers, hcipy):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            with tempfile.TemporaryDirectory() as scratch:
                part(Path(scratch))
