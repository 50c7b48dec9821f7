"""A modal loop on given slopes, for the tests of its clients. Its matrix returns the coefficients that made them."""

from types import SimpleNamespace

import numpy as np
from exporting import configure, stored

BLOCKS = [{"name": "tip-tilt", "count": 2}, {"name": "low", "count": 3}, {"name": "high"}]


def configure_modal(bench, modes=8, actuators=9, slopes=13):
    """Return the basis, the matrix, and its inverse. The odd sizes put padding between a telemetry entry's arrays."""
    random = np.random.default_rng(5)
    configure(bench, [{"name": "wfs", "type": "slopes", "count": slopes}], slopes, [{"name": "dm", "actuators": 1}])
    bench.config["mirrors"][0]["actuators"] = actuators
    basis = random.normal(size=(actuators, modes)).astype("f4")
    matrix = random.normal(size=(modes, slopes)).astype("f4")
    bench.config |= {
        "reconstructor": {"matrix": stored(bench, "matrix", matrix), "modes": stored(bench, "modes", basis)},
        "blocks": [dict(block) for block in BLOCKS],
        "offsets": [{"name": "probe"}],
        "safety": {"max_skew": 0, "silence_us": 0, "unsent_frames": 0, "runaway_frames": 0, "frozen_frames": 0},
        "telemetry": {"seconds": 10},
    }
    return SimpleNamespace(basis=basis, matrix=matrix, interaction=np.linalg.pinv(matrix.astype(float)))


def play_slopes(bench, slopes, *options):
    return bench.sim(*options, "--replay", bench.folder / stored(bench, "slopes", np.asarray(slopes, "f4")))
