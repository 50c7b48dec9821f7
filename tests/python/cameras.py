"""Raw frames as cameras send them, made with numpy alone."""

import numpy as np


def eight_amplifiers(side, prescan=6):
    """The `readout` and the pixel map of a detector like the OCAM2's, which for 240 pixels sends 121 rows of 528."""
    rows, columns = side // 2 + 1, side // 4 + prescan
    outputs = np.arange(rows * columns * 8).reshape(rows, columns, 8)[1:, prescan:].transpose(2, 0, 1)
    top, bottom = (
        np.hstack([outputs[k][:, :: 1 if place % 2 else -1] for place, k in enumerate(half)])
        for half in ([0, 1, 2, 3], [7, 6, 5, 4])
    )
    return {"width": 8 * columns, "height": rows}, np.vstack([top, bottom[::-1]])


def packed(raw, packing):
    """Each row of pixels as a row of bytes."""
    depth = int(packing[4:6])
    bits = (raw[..., None] >> np.arange(depth) & 1).astype(np.uint8)
    if packing.endswith("p"):
        return np.packbits(bits.reshape(*raw.shape[:-1], -1), axis=-1, bitorder="little")
    high, low = raw >> (depth - 8), raw % (1 << (depth - 8))
    triples = np.stack([high[..., ::2], low[..., ::2] + 16 * low[..., 1::2], high[..., 1::2]], axis=-1)
    return triples.reshape(*raw.shape[:-1], -1).astype(np.uint8)
