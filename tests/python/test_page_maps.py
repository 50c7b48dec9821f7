"""The live page's pixels, windows, slopes and mirrors, in a real browser."""

import numpy as np
import pytest
from astropy.io import fits
from harness import eventually
from live_page import MARK, cell_at, nine_windows, picture, save, watch, where

pytestmark = pytest.mark.browser
pytest_plugins = ["live_page"]


WINDOW = int.from_bytes([79, 214, 176, 255], "little")


def has_cross(tab, canvas):
    """Whether the one marked cell is dark in its middle, so that its shape tells it from the others."""
    shown = picture(tab, canvas)
    row, column = np.argwhere(shown == int.from_bytes([*MARK, 255], "little")).mean(axis=0).round().astype(int)
    return (shown[row - 1 : row + 2, column - 1 : column + 2] & 255).min() < 128


def drawn_box(shown):
    """Return the first row and column of what is drawn, and its height and width."""
    places = np.argwhere(shown)
    return places.min(axis=0), np.ptp(places, axis=0) + 1


def outlined(tab, shape):
    """Return which pixels of an image of this shape have a line along their top, and which along their left side."""
    corner, size = drawn_box(picture(tab, "#image"))
    lines = np.pad(picture(tab, "#windows") == WINDOW, 1)

    def has_line(*place):
        row, column = (corner + size * place / shape).round().astype(int)
        return lines[row : row + 3, column : column + 3].any()

    pixels = list(np.ndindex(shape))
    return {(x, y) for y, x in pixels if has_line(y, x + 0.5)}, {(x, y) for y, x in pixels if has_line(y + 0.5, x)}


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
    _, mirror = nine_windows(bench)
    mirror |= {"range": [10, 20], "offset": save(bench, "offset", np.where(np.arange(9) == 7, 10, 15.0))}
    frame = np.full((9, 9), 40, "u2")  # Every slope is 0, but only one window is dark.
    frame[:3, 6:] = 0
    watch(bench, tab, "--closed")
    bench.sim("--frames", 10**6, "--replay", save(bench, "frame", frame))
    tab.wait_for("#slopes-panel .caption", "■ 1 dark")
    assert cell_at(where(tab, "#slopes", MARK), 3, 3) == (0, 2)
    assert cell_at(eventually(lambda: where(tab, "#windows", MARK).tolist()), 3, 3) == (0, 2)
    assert has_cross(tab, "#slopes")
    tab.wait_for("#shape-panel .caption", "range 10 to 20 ■ 1 saturated")
    assert tab.text("#shape-panel .scale") == "1020 command units"
    assert cell_at(where(tab, "#shape", MARK), 3, 3) == (2, 1)
    assert has_cross(tab, "#shape")
    tab.wait_for("#age", " s ago")

    def colours():
        return {tab.apply(name, "e => getComputedStyle(e).color") for name in ("#loop", "#close", "#link")}

    eventually(lambda: colours() == {"rgb(98, 192, 150)"})
    bench.ctl("set", "sensors.0.min_flux=1000")
    tab.wait_for("#alarms", "the light is gone")
    assert (tab.text("#loop"), colours()) == ("closed", {"rgb(240, 112, 106)"})
    tab.wait_for("#slopes-panel .view", "No frame is sent: the newest is held as dark. These slopes are older.")


def test_windows_lie_over_their_pixels_and_follow_a_zoom(tab, bench):
    sensor, _ = nine_windows(bench)
    corners = [(1, 2), (10, 6)]
    del sensor["grid"]
    sensor |= {"width": 16, "height": 12, "corners": save(bench, "corners", corners)}
    bench.config["reconstructor"]["matrix"] = save(bench, "zeros", np.zeros((9, 4), "f4"))
    frame = np.full((12, 16), 40, "u2")
    frame[6, 10] = 900
    watch(bench, tab)
    bench.sim("--frames", 10**6, "--replay", save(bench, "frame", frame))
    tab.wait_for("#image-panel .caption", "16 × 12")
    assert outlined(tab, (12, 16)) == (
        {(x + along, y + side) for x, y in corners for along in range(3) for side in (0, 3)},
        {(x + side, y + along) for x, y in corners for along in range(3) for side in (0, 3)},
    )

    def bright_pixel():
        return drawn_box(picture(tab, "#image") & 255 > 200)

    whole = picture(tab, "#image").shape
    corner, size = bright_pixel()
    tab.click("#image", *((corner + size / 2) / whole)[::-1])
    eventually(lambda: bright_pixel()[1][0] > 3 * size[0])
    corner, zoomed = bright_pixel()
    assert zoomed == pytest.approx(4 * size, abs=4)
    assert corner + zoomed / 2 == pytest.approx(np.divide(whole, 2), abs=6)
    assert drawn_box(picture(tab, "#windows"))[0] == pytest.approx(corner, abs=1)
    tab.press("ArrowLeft")
    eventually(lambda: bright_pixel()[0][1] > corner[1])
    assert drawn_box(picture(tab, "#windows"))[0] == pytest.approx(np.add(corner, (0, whole[1] / 4)), abs=2)

    tab.click("#wants-windows")
    eventually(lambda: not picture(tab, "#windows").any())


def test_a_pyramid_has_the_outline_of_each_pupil(tab, bench):
    sensor, _ = nine_windows(bench)
    pupils = [[1, 1], [5, 1], [1, 5], [6, 6]]
    del sensor["grid"], sensor["window"]
    sensor |= {"type": "pyramid", "width": 10, "pupils": pupils, "valid": save(bench, "valid", [[1, 1], [0, 1]])}
    bench.config["reconstructor"]["matrix"] = save(bench, "zeros", np.zeros((9, 6), "f4"))
    watch(bench, tab)
    bench.sim("--frames", 10**6, "--replay", save(bench, "frame", np.full((9, 10), 40, "u2")))
    tab.wait_for("#image-panel .caption", "10 × 9")
    assert outlined(tab, (9, 10)) == tuple(
        {(left + x, top + y) for left, top in pupils for x, y in sides}
        for sides in ([(0, 0), (1, 0), (0, 1), (1, 2)], [(0, 0), (2, 0), (1, 1), (2, 1)])
    )


def test_a_mirror_is_drawn_on_its_grid_or_says_that_it_has_none(tab, bench):
    _, mirror = nine_windows(bench)
    grid = np.array([[-1, 8, 7, 6, -1], [0, -1, -1, -1, 5], [1, 2, 3, 4, -1]])  # An index map, with a hole.
    plain = mirror | {"name": "plain", "actuators": 2, "sink": mirror["sink"] + "1"}
    mirror |= {"grid": save(bench, "grid", grid), "offset": save(bench, "offset", np.eye(9)[6])}
    bench.config["mirrors"].append(plain)
    bench.config["reconstructor"]["matrix"] = save(bench, "zeros", np.zeros((11, 18), "f4"))
    watch(bench, tab)
    bench.sim("--frames", 10**6, "--replay", save(bench, "frame", np.full((9, 9), 40, "u2")))
    tab.wait_for("#shape-panel .caption", "1 saturated")
    shown = picture(tab, "#shape")
    corner, size = drawn_box(shown)
    rows, columns = (corner[axis] + (np.arange(count) + 0.5) / count * size[axis] for axis, count in enumerate((3, 5)))
    assert np.array_equal(shown[np.ix_(rows.astype(int), columns.astype(int))] != 0, grid >= 0)
    row, column = np.argwhere(shown == int.from_bytes([*MARK, 255], "little")).mean(axis=0)
    assert (row, column) == pytest.approx((rows[0], columns[3]), abs=2)
    assert tab.text("#no-grid") == ""
    tab.choose("#mirror", 1)
    tab.wait_for("#no-grid", "no grid")


def test_the_assumed_layout_is_that_of_the_presets(tab, bench):
    watch(bench, tab)

    def layout(count):
        return tab.evaluate(
            f"import('./layout.js').then(m => m.assumedLayout({count})).then(l => [l.width, [...l.x], [...l.y]])"
        )

    sides = {1: 1, 2: 2, 97: 11, 140: 12, 241: 17, 277: 19, 1024: 32, 1377: 41, 5318: 81, 5341: 81}
    assert {count: layout(count)[0] for count in sides} == sides
    # Each actuator lies at a corner of the window that feels it most.
    interaction = fits.getdata(bench.folder / "interaction.fits")
    windows = np.argwhere(fits.getdata(bench.folder / "valid.fits"))[np.hypot(*np.split(interaction, 2)).argmax(axis=0)]
    _, x, y = layout(241)
    assert np.abs(np.column_stack([y, x]) - windows - 0.5).max() <= 1.5
    assert np.median(np.abs(np.column_stack([y, x]) - windows - 0.5)) == 0.5
