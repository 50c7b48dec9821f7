"""The time and memory of tomography on smaller copies of elt-mcao, on one core, and from them its own cost.

Usage: scripts/benchmark tomography [SUBAPERTURES ACROSS...]

Each copy keeps the pitches, the stars, the layers and the science field, on a smaller pupil. 80 is elt-mcao itself.
docs/tomography.md has the method.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from astropy.io import fits
from harness import PROGRAM
from inversion import disc
from ranks import mpirun

FULL_ACROSS, FULL_SLOPES, FULL_ACTUATORS = 80, 55392, 16000
ARCSEC = np.pi / 180 / 3600
CUBIC_STEPS = ("factoring", "solving")
FILES = ("--config", "config.json", "--optics", "optics.json", "--save-config", "tomography.json")
COMMAND = (PROGRAM, "calibrate", "reconstructor", *FILES, "--out")


def shrink(folder: Path, across: int) -> None:
    config, optics = (json.loads((folder / name).read_text()) for name in ("config.json", "optics.json"))
    scale = across / FULL_ACROSS
    optics["telescope"]["diameter_m"] *= scale
    hole = disc(across, optics["telescope"]["obstruction"] * across / 2)
    fits.writeto(folder / "valid.fits", (disc(across, across / 2) & ~hole).astype("u1"), overwrite=True)
    for sensor, star in zip(config["sensors"], optics["sensors"], strict=True):
        sensor["width"] = sensor["height"] = across * sensor["window"]
        sensor["grid"]["count"] = [across, across]
        star["launch_m"] = [scale * along for along in star["launch_m"]]
    for mirror, shape in zip(config["mirrors"], optics["mirrors"], strict=True):
        reach_m = optics["telescope"]["diameter_m"] / 2 + shape["altitude_m"] * 36 * ARCSEC
        radius = reach_m / shape["pitch_m"] + 0.5
        grid = disc(2 * int(radius) + 1, radius)
        shape["grid"], mirror["actuators"] = mirror["name"] + ".npy", int(grid.sum())
        np.save(folder / shape["grid"], grid.astype("u1"))
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "optics.json").write_text(json.dumps(optics))


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def solve(folder: Path) -> tuple[dict[str, float], float]:
    """Return the CPU seconds of each step that the progress names, and the peak of the resident bytes."""
    command = [*COMMAND, "matrix.fits"]
    steps, step, before, said = {}, "preparing", 0.0, ""
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        for line in process.stdout:
            name = line.split(":")[0].strip() if line.startswith("  ") else step
            said += "" if line.startswith("  ") else line
            if name != step:
                now = cpu_seconds(process.pid)
                steps[step], step, before = now - before, name, now
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, said
    print(said, end="")
    return steps | {step: usage.ru_utime + usage.ru_stime - before}, 1024 * usage.ru_maxrss


def solve_on_two_ranks(folder: Path) -> None:
    options, start = mpirun("-n", "2"), time.monotonic()
    command = [*options.pop("wrapper"), *COMMAND, "ranks.fits"]
    with subprocess.Popen(
        command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options
    ) as ranks:
        _, status, usage = os.wait4(ranks.pid, 0)
    assert status == 0, "two ranks have failed"
    seconds = time.monotonic() - start
    one, two = (fits.getdata(folder / name).astype(float) for name in ("matrix.fits", "ranks.fits"))
    print(
        f"two ranks: {seconds:.1f} s by the clock, {1024e-9 * usage.ru_maxrss:.2f} GB on the larger, "
        f"and {np.linalg.norm(two - one) / np.linalg.norm(one):.1g} from one's result"
    )


def compress(folder: Path, tolerance: float) -> None:
    """Load the matrix as a controller does, with POLC."""
    config = json.loads((folder / "tomography.json").read_text())
    config["reconstructor"]["tolerance"] = tolerance
    (folder / "tomography.json").write_text(json.dumps(config))
    frames = ["frames.npy"] * len(config["sensors"])
    side = config["sensors"][0]["width"]
    np.save(folder / "frames.npy", np.random.default_rng(1).poisson(20, (3, side, side)).astype("u2"))
    command = [PROGRAM, "process", "tomography.json", *frames, "--out", "processed", "--engine", "cpu"]
    cache = {"XDG_CACHE_HOME": str(folder)}
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False, env=os.environ | cache)
    assert done.returncode == 0, done.stderr
    print(f"tolerance {tolerance:g}:", re.search("^matrix: .*", done.stdout + done.stderr, re.MULTILINE)[0])


def operations(slopes: int, actuators: int) -> float:
    return (slopes**3 + actuators**3) / 3 + 2 * slopes * actuators * (slopes + actuators)


def main(sizes: list[int]) -> None:
    for across in sizes:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            subprocess.run([PROGRAM, "init", "elt-mcao", folder, "--optics"], check=True, stdout=subprocess.DEVNULL)
            if across != FULL_ACROSS:
                shrink(folder, across)
            print(f"\n{across} × {across} subapertures")
            steps, peak = solve(folder)
            report = json.loads((folder / "matrix.fits.json").read_text())
            if across == sizes[0] and len(sizes) > 1:
                solve_on_two_ranks(folder)
            for tolerance in (1e-3, 1e-2):
                compress(folder, tolerance)
        slopes, actuators = report["slopes"], report["actuators"]
        cubic = sum(seconds for step, seconds in steps.items() if step.startswith(CUBIC_STEPS))
        rest = sum(steps.values()) - cubic
        rate = operations(slopes, actuators) / cubic
        print("; ".join(f"{step} {seconds:.1f} s" for step, seconds in steps.items()))
        print(f"{cubic + rest:.1f} s of CPU and {peak / 1e9:.2f} GB; LAPACK {cubic:.1f} s, {rate / 1e9:.0f} GFLOP/s")
        full_s = operations(FULL_SLOPES, FULL_ACTUATORS) / rate + rest * (FULL_SLOPES / slopes) ** 2
        full_bytes = memory(FULL_SLOPES, FULL_ACTUATORS) + (peak - memory(slopes, actuators)) * FULL_SLOPES / slopes
        print(f"so elt-mcao would take {full_s:.0f} s and {full_bytes / 1e9:.1f} GB", flush=True)


def memory(slopes: int, actuators: int) -> float:
    return 4.125 * (slopes**2 + actuators**2) + 12 * slopes * actuators


if __name__ == "__main__":
    main([int(word) for word in sys.argv[1:]] or [24, 36, 50])
