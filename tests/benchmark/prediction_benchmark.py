"""A predictor at vlt-sh on the simulated optics: what learning takes, and its Strehl ratio on other turbulence.

Usage: scripts/benchmark prediction [FRAMES]
"""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import tau0
from astropy.io import fits
from harness import PROGRAM
from observing import Observation, calibrate
from predicting import LeastSquaresLaw, fit_weights, open_loop_signal

SKIES = {
    "30 m/s": ([{"altitude_m": 0, "share": 1, "wind_m_s": 30, "wind_deg": 30}], 1000, (0.5, 0.6, 0.7)),
    "three layers, 40 photons": (
        [
            {"altitude_m": 0, "share": 0.5, "wind_m_s": 8, "wind_deg": 20},
            {"altitude_m": 4000, "share": 0.3, "wind_m_s": 15, "wind_deg": 110},
            {"altitude_m": 10000, "share": 0.2, "wind_m_s": 26, "wind_deg": 340},
        ],
        40,
        (0.2, 0.3, 0.45),
    ),
}
DELAY, SETTLE_FRAMES, EXPOSURE_FRAMES = 2, 200, 500


def observation(folder, calibration, layers, photons):
    bench = Observation(Path(tempfile.mkdtemp(dir=folder)), calibration, "vlt-sh")
    bench.optics["atmosphere"]["layers"] = layers
    bench.optics["sensors"][0]["photons"] = photons
    bench.config["sensors"][0]["min_flux"] = 0
    bench.config["telemetry"] = {"seconds": 3}
    return bench


def strehl(bench, settings=(), law=None):
    with bench:
        if law:
            bench.config["plugins"] = [{"name": "law", "library": "python"}]
        controller = bench.run("--closed")
        if law:
            threading.Thread(
                target=tau0.run_law, args=(bench.path, lambda frame: law(frame.residual)), daemon=True
            ).start()
            time.sleep(1)
        if settings:
            bench.ctl("set", *settings)
        exposure = ["--settle-frames", SETTLE_FRAMES, "--out", bench.folder / "science"]
        bench.sim("--frames", SETTLE_FRAMES + EXPOSURE_FRAMES, "--seed", 2, *exposure).ends_with(0)
        assert not bench.ctl("status")["alarms"], controller.output()
    return json.loads(next((bench.folder / "science").glob("*.json")).read_text())["closed"]


def learn(arguments, out):
    """With all processors, as a user would."""
    environment = {name: value for name, value in os.environ.items() if name != "OPENBLAS_NUM_THREADS"}
    start = time.monotonic()
    process = subprocess.Popen([PROGRAM, "optimize", *arguments, "--predictor", "--out", out], env=environment)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    print(f"learning took {time.monotonic() - start:.1f} s and {usage.ru_maxrss / 1e6:.2f} GB", flush=True)
    return json.loads((out / "optimize.json").read_text())["settings"]


def compare(folder, calibration, name, frames):
    layers, photons, gains = SKIES[name]

    def another():
        return observation(folder, calibration, layers, photons)

    with another() as bench:
        settings = learn(bench.observe(frames), bench.folder / "learnt")
    print(f"{name}: predictor {strehl(another(), settings):.4f}", flush=True)
    for gain in gains:
        print(f"{name}: integrator at {gain} {strehl(another(), [f'controller.gain={gain}']):.4f}", flush=True)
    matrix, interaction = (fits.getdata(calibration / f"{key}.fits").astype(float) for key in ("matrix", "interaction"))
    signal = open_loop_signal(tau0.Recording(bench.recording), matrix, interaction, DELAY)[SETTLE_FRAMES:]
    law = LeastSquaresLaw(fit_weights(signal, 4, 0.1, DELAY), matrix @ interaction, DELAY)
    print(f"{name}: least squares {strehl(another(), law=law):.4f}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        made = calibrate(Path(scratch) / "calibration", "vlt-sh")
        compare(scratch, made, "30 m/s", int(sys.argv[1]) if sys.argv[1:] else 30_000)
        compare(scratch, made, "three layers, 40 photons", 10_000)
