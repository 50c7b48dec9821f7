"""The live page's pixels, windows, slopes and mirrors, in a real browser."""

import numpy as np
import pytest
from astropy.io import fits
from harness import eventually
from live_page import MARK, cell_at, picture, save, watch, where

pytestmark = pytest.mark.browser
pytest_plugins = ["live_page"]


def test_sensors_of_every_type_and_several_mirrors(tab, bench):
    source, sink = bench.config["sensors"][0]["source"], bench.config["mirrors"][0]["sink"]
    frames = [np.full((9, 9), 40, "i2"), np.full((7, 11), 50, "u1"), np.full((3, 5), 2.5, "f4"), np.zeros(55_001, "f4")]
    frames[0][0, 0], frames[1][6, 10], frames[2][1, 1], frames[2][0, 3], frames[3][-1] = -300, 200, 9, np.nan, 1.5
    pyramid = {"pupils": [[0, 0], [6, 0], [0, 4], [6, 4]], "valid": save(bench, "pupil", np.ones((3, 3)))}
    kinds = [
        {
            "type": "shack-hartmann",
            "pixel_type": "i16",
            "width": 9,
            "height": 9,
            "window": 3,
            "grid": {"count": [3, 3]},
        },
        {"type": "pyramid", "pixel_type": "u8", "width": 11, "height": 7, **pyramid},
        {"type": "pixels", "pixel_type": "f32", "width": 5, "height": 3},
        {"type": "slopes", "count": 55_001},
    ]
    kinds[2]["valid"] = save(bench, "lit", np.isfinite(frames[2]).astype("u1"))
    bench.config["sensors"] = [{"name": f"s{i}", "source": f"{source}{i}", **kind} for i, kind in enumerate(kinds)]
    bench.config["mirrors"] = [
        {"name": "tip", "actuators": 3, "limit": 1, "offset": 0.5, "sink": sink + "0"},
        {"name": "high", "actuators": 9, "limit": 0.3, "sink": sink + "1"},
    ]
    bench.config["mirrors"][1]["offset"] = save(bench, "offset", np.eye(9)[5] * -0.3)
    bench.config["reconstructor"]["matrix"] = save(bench, "zeros", np.zeros((12, 18 + 18 + 14 + 55_001), "f4"))
    del bench.config["simulator"]
    watch(bench, tab)
    bench.sim("--frames", 10**6, "--replay", *(save(bench, f"frame{i}", frame) for i, frame in enumerate(frames)))

    for index, (image, scale, slopes) in enumerate(
        [
            ("shack-hartmann · 9 × 9 i16", "−30040 ADU", "18 slopes · rms 0.0417"),
            ("pyramid · 11 × 7 u8", "50200 ADU", "18 slopes · rms 0 "),
            ("pixels · 5 × 3 f32", "2.59 ADU", "14 slopes · rms 1.15"),
            ("slopes · 55,001 f32", "01.5 (own units)", "55,001 slopes · rms 0.00640"),
        ]
    ):
        tab.choose("#sensor", index)
        tab.wait_for("#image-panel .caption", image)
        tab.wait_for("#slopes-panel .caption", slopes.split("·")[0])
        assert tab.text("#image-panel .scale") == scale
        assert tab.text("#slopes-panel .caption").startswith(slopes)
        assert picture(tab, "#slopes").any()
    tab.choose("#sensor", 0)
    tab.choose("#component", 2)
    tab.wait_for("#slopes-panel .scale", "−0.20.2 px")  # Signed, and with the top that the vectors had.
    tab.choose("#sensor", 2)
    tab.wait_for("#image-panel .caption", "1 not finite")
    assert cell_at(where(tab, "#image", MARK), 3, 5) == (0, 3)

    assert tab.text("#shape-panel .caption") == "3 actuators · rms 0.500 · limit ±1"
    assert len(where(tab, "#shape", MARK)) == 0
    tab.choose("#mirror", 1)
    tab.wait_for("#shape-panel .caption", "9 actuators · rms 0.100 · limit ±0.3 ■ 1 saturated")
    assert cell_at(where(tab, "#shape", MARK), 3, 3) == (1, 2)


def test_dark_windows_a_range_and_a_standing_alarm(tab, bench):
    source, sink = bench.config["sensors"][0]["source"], bench.config["mirrors"][0]["sink"]
    sensor = {"type": "shack-hartmann", "width": 9, "height": 9, "window": 3, "grid": {"count": [3, 3]}}
    bench.config["sensors"] = [{"name": "wfs", "source": source, **sensor}]
    offset = save(bench, "offset", np.where(np.arange(9) == 7, 10, 15.0))
    bench.config["mirrors"] = [{"name": "dm", "actuators": 9, "range": [10, 20], "offset": offset, "sink": sink}]
    bench.config["reconstructor"]["matrix"] = save(bench, "zeros", np.zeros((9, 18), "f4"))
    bench.config["safety"] = {"unsent_frames": 0, "silence_us": 0}
    del bench.config["simulator"]
    frame = np.full((9, 9), 40, "u2")  # Every slope is 0, but only one window is dark.
    frame[:3, 6:] = 0
    watch(bench, tab, "--closed")
    bench.sim("--frames", 10**6, "--replay", save(bench, "frame", frame))
    tab.wait_for("#slopes-panel .caption", "■ 1 dark")
    assert cell_at(where(tab, "#slopes", MARK), 3, 3) == (0, 2)
    tab.wait_for("#shape-panel .caption", "range 10 to 20 ■ 1 saturated")
    assert tab.text("#shape-panel .scale") == "1020 command units"
    assert cell_at(where(tab, "#shape", MARK), 3, 3) == (2, 1)
    tab.wait_for("#age", " s ago")

    def colours():
        return {tab.apply(name, "e => getComputedStyle(e).color") for name in ("#loop", "#close", "#link")}

    eventually(lambda: colours() == {"rgb(98, 192, 150)"})
    bench.ctl("set", "sensors.0.min_flux=1000")
    tab.wait_for("#alarms", "the light is gone")
    assert (tab.text("#loop"), colours()) == ("closed", {"rgb(240, 112, 106)"})


def test_the_assumed_layout_is_that_of_the_presets(tab, bench):
    watch(bench, tab)

    def layout(count):
        return tab.evaluate(
            f"import('./layout.js').then(m => m.mirrorLayout({count})).then(l => [l.width, [...l.x], [...l.y]])"
        )

    sides = {1: 1, 2: 2, 97: 11, 140: 12, 241: 17, 277: 19, 1024: 32, 1377: 41, 5318: 81, 5341: 81}
    assert {count: layout(count)[0] for count in sides} == sides
    # Each actuator lies at a corner of the window that feels it most.
    interaction = fits.getdata(bench.folder / "interaction.fits")
    windows = np.argwhere(fits.getdata(bench.folder / "valid.fits"))[np.hypot(*np.split(interaction, 2)).argmax(axis=0)]
    _, x, y = layout(241)
    assert np.abs(np.column_stack([y, x]) - windows - 0.5).max() <= 1.5
    assert np.median(np.abs(np.column_stack([y, x]) - windows - 0.5)) == 0.5
