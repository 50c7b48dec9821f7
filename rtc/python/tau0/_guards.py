"""Decodes what the guards did to a frame, and which windows were dark, for live and recorded telemetry alike."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

WALKING, MUTED, CUT_UNIT = 8, 16, 32
FULL_CUT = 7
GUARD_BITS = WALKING | MUTED | FULL_CUT * CUT_UNIT


def gain_share(guard: Any) -> Any:
    return (FULL_CUT - guard // CUT_UNIT) / FULL_CUT


def is_walking(guard: Any) -> Any:
    return guard & WALKING != 0


def is_muted(guard: Any) -> Any:
    return guard & MUTED != 0


def dark_slopes(
    slopes: NDArray[np.float32], sensors: Iterable[Mapping[str, Any]], is_marked: bool = True
) -> NDArray[np.bool_]:
    """Those of dark windows, in rows of slopes. They are marked as -0.0, but tau0 0.1.0 only left both at zero."""
    dark = np.zeros(slopes.shape, bool)
    end = 0
    for sensor in sensors:
        first, end = end, end + sensor["slopes"]
        if sensor["type"] == "shack-hartmann":
            own = slopes[:, first:end]
            x, y = np.split((own == 0) & np.signbit(own) if is_marked else own == 0, 2, axis=1)
            dark[:, first:end] = np.tile(x & y, 2)
    return dark
