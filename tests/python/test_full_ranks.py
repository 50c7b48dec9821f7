"""A rank's memory follows its share of the matrix."""

import re
from pathlib import Path

import numpy as np
import pytest
from ranks import mpirun, needs_mpi, processes_of

pytestmark = [needs_mpi, pytest.mark.slow]
ACTUATORS, SLOPES, SENSORS = 3200, 5000, 5
SENSOR_MB = ACTUATORS * SLOPES * 4 / 1e6


def test_each_rank_holds_only_its_own_columns(bench):
    np.lib.format.open_memmap(bench.folder / "matrix.npy", "w+", "f4", (ACTUATORS, SENSORS * SLOPES)).flush()
    source, sink = bench.config["sensors"][0]["source"], bench.config["mirrors"][0]["sink"]
    bench.config = {
        "format": 1,
        "rate_hz": 1000,
        "sensors": [
            {"name": f"wfs{s}", "type": "slopes", "count": SLOPES, "source": f"{source}{s}", "rank": rank}
            for s, rank in enumerate([0, 1, 2, 2, 2])
        ],
        "reconstructor": {"matrix": "matrix.npy"},
        "controller": {"gain": 0.4},
        "mirrors": [{"name": "dm", "actuators": ACTUATORS, "limit": 1, "sink": sink}],
    }
    launcher = bench.spawn("run", bench.save(), "--engine", "cpu", "--threads", 1, **mpirun("-n", 3))
    launcher.wait_for("ready")
    ranks = processes_of(launcher)
    for rank, sensors in enumerate([1, 1, 3]):
        peak_mb = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{ranks[rank]}/status").read_text())[1]) * 1024 / 1e6
        assert 0 < peak_mb - sensors * SENSOR_MB < 150
