"""A loop of a few slopes and actuators, in lock-step with the test."""

import numpy as np
import tau0
from harness import PROGRAM

SLOPES, ACTUATORS, MODES = 12, 6, 4
LIMIT = 1


def slopes_of(seed):
    return np.random.default_rng(seed).normal(size=SLOPES).astype(np.float32)


def make_small(bench, slopes=SLOPES, modal=False, **mirror):
    """Return the control matrix."""
    random, config = np.random.default_rng(0), bench.config
    matrix = 0.1 * random.normal(size=(MODES if modal else ACTUATORS, slopes))
    np.save(bench.folder / "r.npy", matrix)
    np.save(bench.folder / "b.npy", random.normal(size=(ACTUATORS, MODES)))
    config["sensors"] = [{"name": "s", "type": "slopes", "count": slopes, "source": config["sensors"][0]["source"]}]
    config["mirrors"] = [{"name": "dm", "actuators": ACTUATORS, "limit": LIMIT, "sink": config["mirrors"][0]["sink"]}]
    config["mirrors"][0] |= mirror
    config["reconstructor"] = {"matrix": "r.npy"} | ({"modes": "b.npy"} if modal else {})
    config |= {"controller": {"gain": 0.5, "leak": 0.02}, "safety": {"walk_share": 1}, "lock_step": True}
    config["telemetry"] = {"seconds": 0.1}
    config.pop("simulator", None)
    return matrix


def launch(bench, law, *options):
    return tau0.launch(bench.save(), "--closed", "--engine", "cpu", *options, law=law, program=PROGRAM)
