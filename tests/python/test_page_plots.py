"""The live page's plots over time, and those of a modal loop, in a real browser."""

import re

import numpy as np
import pytest
from harness import eventually
from live_page import HELD, HIDE, keep_marks, nine_windows, picture, queries, save, watch, where
from small_modal import configure_modal, play_slopes

pytestmark = pytest.mark.browser
pytest_plugins = ["live_page"]


def test_one_wild_frame_shows_as_a_peak_and_a_held_one_as_a_mark(tab, bench):
    source = bench.config["sensors"][0]["source"]
    bench.config["sensors"] = [{"name": "wfs", "type": "slopes", "count": 416, "source": source}]
    frames = np.full((60, 416), 0.5, "f4")
    frames[20], frames[-1] = 10, np.nan
    watch(bench, tab)
    keep_marks(tab)
    bench.sim("--lock-step", "--replay", save(bench, "frames", frames))
    tab.wait_for("#residual-figures", "peak 10.0")
    eventually(lambda: tab.text("#plot-held") == "1")
    assert len(where(tab, "#residual", HELD)) > 0
    top = picture(tab, "#residual")[:12, 60:].astype(int)  # The axis ends at the peak.
    assert ((top >> 16 & 255) - (top & 255) > 30).any(), "nothing blue reaches the top"
    tab.wait_for("#slopes-panel .caption", "rms 0.500")  # Not the held frame's zeros.


def peak_and_rms(tab, chosen):
    pattern = re.escape(chosen) + r" · residual: peak at (\S+) Hz, (\S+) rms"
    return tuple(map(float, eventually(lambda: re.match(pattern, tab.text("#spectrum-caption"))).groups()))


def test_the_spectrum_has_a_known_sine_and_the_bars_known_heights(tab, bench):
    made = configure_modal(bench)
    bench.config["blocks"][2]["closed"] = False
    seconds = np.arange(600) / 100
    seen = np.tile([1, 0.1, 0, 0, 0, 0.01, 0.01, 0.01], (600, 1))
    seen[:, 2], seen[:, 4] = 0.5 * np.sin(2 * np.pi * 12.5 * seconds), 3 + 0.2 * np.sin(2 * np.pi * 31.25 * seconds)
    watch(bench, tab, "--closed")
    tab.wait_for("#spectrum-panel", "Waiting for 32 frames")
    tab.evaluate(HIDE)  # Until all frames are there, so that each spectrum is of the same ones.
    play_slopes(bench, seen @ made.interaction.T, "--lock-step").ends_with(0)
    tab.evaluate("delete document.hidden")

    tab.choose("#spectrum-of", 1)
    assert peak_and_rms(tab, "mean of modes 2–4") == pytest.approx((12.5, np.sqrt((0.5**2 + 0.2**2) / 2 / 3)), rel=0.01)
    tab.choose("#spectrum-of", 3)
    tab.type("#spectrum-mode", "4")
    tab.press("Enter")
    assert peak_and_rms(tab, "mode 4") == pytest.approx((31.25, 0.2 / np.sqrt(2)), rel=0.01)
    shown = picture(tab, "#spectrum").astype(int)
    rows, columns = np.nonzero((shown >> 8 & 255) - (shown & 255) > 40)  # Only the residual's line has so little red.
    place = (columns[rows.argmin()] - 56) / (shown.shape[1] - 62)
    assert 100 / 256 * 128**place == pytest.approx(31.25, rel=0.03)
    assert all(query["modes"] in ("0,1", "2,3,4", "0", "4") for query in queries(tab) if "modes" in query)

    def heights(canvas):
        """In the middle of each mode's bar."""
        shown = picture(tab, canvas)[:-25]
        columns = (56 + (np.arange(8) + 0.5) / 8 * (shown.shape[1] - 62)).astype(int)
        return ((shown[:, columns] >> 8 & 255) > 100).sum(axis=0)

    tab.wait_for("#bars-unit", "over 1 sampled")
    bars = heights("#residual-bars")
    assert bars[0] - bars[1] == pytest.approx(bars[1] - bars[5], abs=2)  # A decade each.
    assert bars[0] - bars[1] > 15
    assert (heights("#command-bars") > 0)[[0, 1, 4, 5, 6, 7]].tolist() == [True] * 3 + [False] * 3
    tab.click("#residual-bars")  # Its middle, with the axis at its left.
    tab.wait_for("#spectrum-caption", "mode 3 ")


def test_a_spectrum_leaves_out_what_has_a_gap(tab, bench):
    watch(bench, tab)
    lengths = tab.evaluate("""import("./periodogram.js").then(({ unbrokenRuns }) => {
      const outcome = (row) => ([50, 180].includes(row) ? "held" : "sent");
      const entries = Array.from({ length: 200 }, (_, row) =>
        ({ frame: (2 ** 32 - 9 + row + (row >= 100 ? 5 : 0)) >>> 0, outcome: outcome(row) }));
      return unbrokenRuns(entries).map((run) => run.length);
    })""")
    assert lengths == [50, 49, 80]


def trace_heights(tab, canvas):
    """Return the height of the line in each column that has it, from left to right, as a share of the axis."""
    shown = picture(tab, canvas)[6:-24, 56:]
    line = (shown >> 16 & 255).astype(int) - (shown & 255) > 60
    return [1 - np.flatnonzero(column).mean() / len(line) for column in line.T if column.any()]


def test_the_flux_and_the_saturation_follow_the_light_and_the_limits(tab, bench):
    _, mirror = nine_windows(bench)
    mirror["offset"] = save(bench, "offset", [0.5] * 3 + [0] * 6)
    watch(bench, tab)
    bench.sim("--frames", 10**6, "--replay", save(bench, "frame", np.full((9, 9), 100, "u2")))
    tab.wait_for("#flux-figures", "now 900 · least 900")
    tab.wait_for("#saturation-figures", "now 0 · peak 0")
    assert tab.text("#saturation-unit") == "of 9 actuators"
    eventually(lambda: len(trace_heights(tab, "#flux")) > 10)

    bench.ctl("set", "sensors.0.threshold=75", "mirrors.0.range=[-0.5,0.5]")
    tab.wait_for("#flux-figures", "now 225 · least 225")
    tab.wait_for("#saturation-figures", "now 3 · peak 3")
    for canvas, before, after in (("#flux", 0.9, 0.225), ("#saturation", 0, 1)):  # The axes end at 1,000 and at 3.
        heights = trace_heights(tab, canvas)
        assert (heights[1], heights[-2]) == pytest.approx((before, after), abs=0.03)

    columns = len(trace_heights(tab, "#saturation"))
    tab.choose("#span", 1)
    eventually(lambda: 0 < len(trace_heights(tab, "#saturation")) < columns / 2)
    assert "least 225" in tab.text("#flux-figures")
