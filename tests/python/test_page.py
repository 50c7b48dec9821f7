"""The live page, in a real browser against the real program."""

import http.server
import json
import re
import signal
import threading
import urllib.parse
import urllib.request

import numpy as np
import pytest
from astropy.io import fits
from browser import CHROMIUM, Browser, Tab
from harness import eventually
from plugin_libraries import REMEMBERING, add_plugin
from small_modal import configure_modal, play_slopes
from test_plugin_tools import add_predictor

pytestmark = pytest.mark.browser
MARKUP = "<img src=x onerror=alert(1)><b>bold"
TOKEN = 'a+b/c="d"&0123456789'
HIDE = "void Object.defineProperty(document, 'hidden', {value: true, configurable: true})"
MARK, TRACE, CHANGE, HELD = (255, 95, 210), (109, 179, 217), (165, 150, 220), (219, 169, 81)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if not CHROMIUM:
        pytest.skip("chromium is missing, so the live page is not tested")
    with Browser(tmp_path_factory.mktemp("browser")) as made:
        yield made


@pytest.fixture
def tab(browser):
    with Tab(browser) as made:
        yield made
        # The browser itself logs each refusal and each failed connection.
        assert [error for error in made.errors() if error[0] != "network"] == []


def watch(bench, tab, *arguments):
    """Start the controller at a gentle rate, and open its page."""
    bench.config["rate_hz"] = 100
    controller = bench.run(*arguments)
    tab.visit(f"http://{bench.address}/")
    tab.wait_for("#link", "live")
    return controller


def keep_marks(tab):
    """Widen the plots' span, so that nothing scrolls away while a loaded machine gets round to looking."""
    tab.evaluate("import('./history.js').then(m => m.History.spanMs = 600_000)")


def picture(tab, canvas):
    """Return what a canvas shows, as height × width packed colours, and 0 where it is clear."""
    read = """e => {
      const copy = new OffscreenCanvas(e.width, e.height).getContext("2d");
      copy.drawImage(e, 0, 0);
      return [e.height, new Uint32Array(copy.getImageData(0, 0, e.width, e.height).data.buffer).join(" ")];
    }"""
    height, colours = tab.apply(canvas, read)
    return np.array(colours.split(), dtype=np.uint32).reshape(height, -1)


def where(tab, canvas, colour):
    """Return the rows and columns that have the colour, as shares of the drawn part's height and width."""
    shown = picture(tab, canvas)
    shown = shown[shown.any(axis=1)][:, shown.any(axis=0)]
    return np.argwhere(shown == int.from_bytes([*colour, 255], "little")) / shown.shape


def cell_at(places, height, width):
    """Return the one cell of a grid that the places lie in, as row and column."""
    assert np.all(np.ptp(places, axis=0) * (height, width) < 1.2)
    return tuple((places.mean(axis=0) * (height, width)).astype(int))


def queries(tab):
    addresses = (urllib.parse.urlsplit(url) for url in tab.requests())
    return [dict(urllib.parse.parse_qsl(address.query)) for address in addresses if address.path == "/v1/telemetry"]


def wait_for_polls(tab, count):
    def polls():
        return sum(url.endswith("/v1/status") for url in tab.requests())

    goal = polls() + count
    eventually(lambda: polls() >= goal)


def save(bench, name, array):
    np.save(bench.folder / name, array)
    return str(bench.folder / f"{name}.npy")


def test_every_panel_draws_from_its_own_origin_without_an_error(tab, bench):
    watch(bench, tab, "--closed", "--record", bench.folder / "night")
    tab.wait_for("#slopes-panel", "Waiting for a frame")
    assert not picture(tab, "#slopes").any()
    assert len(where(tab, "#residual", TRACE)) == 0
    bench.sim()
    tab.wait_for("#image-panel .caption", "128 × 128 u16")
    tab.wait_for("#slopes-panel .caption", "416 slopes")
    tab.wait_for("#shape-panel .caption", "241 actuators")
    for canvas in ("#image", "#slopes", "#shape"):
        first = picture(tab, canvas)
        assert len(np.unique(first)) > 10
        eventually(lambda: not np.array_equal(picture(tab, canvas), first))  # noqa: B023
    eventually(lambda: len(where(tab, "#residual", TRACE)) and len(where(tab, "#latency", TRACE)))
    eventually(lambda: tab.text("#sent") != "0")
    assert tab.text("#loop") == "closed"
    assert tab.text("#recording").endswith("night")

    tab.resize(360, 700)
    eventually(lambda: picture(tab, "#latency").shape[1] < 360)
    assert tab.evaluate("document.documentElement.scrollWidth") <= 360
    assert tab.errors() == []
    assert all(url.startswith((f"http://{bench.address}/", "data:")) for url in tab.requests())
    assert all(query.get("arrays") == "0" or query["max"] == "1" for query in queries(tab))
    assert {query["pixels"] for query in queries(tab) if "pixels" in query} == {"25"}


def test_the_controls_change_the_loop_and_show_refusals(tab, bench):
    watch(bench, tab)
    keep_marks(tab)
    bench.sim()
    tab.wait_for("#slopes-panel .caption", "slopes")
    assert len(where(tab, "#residual", CHANGE)) == 0
    for button, loop in (("#close", "closed"), ("#hold", "hold"), ("#open", "open")):
        tab.click(button)
        tab.wait_for("#loop", loop)
        assert bench.ctl("status")["loop"] == loop
    assert tab.text("#reason") == "an operator asked for it"
    eventually(lambda: len(where(tab, "#residual", CHANGE)))

    tab.type("#gain", "0.25")
    bench.ctl("set", "controller.gain=0.125")
    tab.wait_for("#gain-now", "0.125")
    assert tab.apply("#gain", "e => e.value") == "0.25"
    tab.press_enter()
    tab.wait_for("#gain-now", "0.25")

    tab.type("#leak", "7")
    tab.click("#set-leak")
    tab.wait_for("#answer", "refused: controller.leak")
    tab.type("#leak", "0,5")
    tab.press_enter()
    tab.wait_for("#answer", "needs a number")
    tab.type("#leak", "0.5")
    tab.press_enter()
    tab.wait_for("#leak-now", "0.5")
    eventually(lambda: tab.text("#answer") == "")
    status = bench.ctl("status")
    assert (status["parameters"]["controller.gain"], status["parameters"]["controller.leak"]) == (0.25, 0.5)
    assert tab.text("#version") == str(status["version"])


def test_an_alarm_stands_until_it_is_cleared_and_names_stay_text(tab, bench):
    bench.config["label"] = bench.config["sensors"][0]["name"] = bench.config["mirrors"][0]["name"] = MARKUP
    bench.config["mirrors"][0]["limit"] = 1e-4
    bench.config["safety"]["saturated_frames"] = 5
    watch(bench, tab)
    assert tab.text("#alarms") == ""
    bench.sim()
    bench.wait_for_frames(1)
    bench.ctl("close")
    tab.wait_for("#alarms", f'the loop was opened: mirror "{MARKUP}" was saturated')
    assert tab.text("#loop") == "open"
    assert tab.evaluate("document.title").startswith("ALARM")
    for selector in ("#label", "#sensor", "#mirror", "#reason", "#events"):
        assert MARKUP in tab.text(selector)
    assert tab.evaluate("[...document.querySelectorAll('img, b')].filter(e => !e.id && !e.closest('.caption'))") == []

    bench.ctl("set", "mirrors.0.limit=1", "controller.gain=0")
    tab.click("#close")
    eventually(lambda: tab.text("#alarms") == "")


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


def test_one_wild_frame_shows_as_a_peak_and_a_held_one_as_a_mark(tab, bench):
    source = bench.config["sensors"][0]["source"]
    bench.config["sensors"] = [{"name": "wfs", "type": "slopes", "count": 416, "source": source}]
    frames = np.full((60, 416), 0.5, "f4")
    frames[20], frames[-1] = 8, np.nan
    watch(bench, tab)
    keep_marks(tab)
    bench.sim("--lock-step", "--replay", save(bench, "frames", frames))
    tab.wait_for("#residual-figures", "peak 8.00")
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
    tab.press_enter()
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


def test_a_plug_in_has_a_field_for_each_number(tab, bench):
    configure_modal(bench)
    add_plugin(bench, REMEMBERING)
    watch(bench, tab)
    echo = '[data-key="plugins[0].parameters.echo"]'
    tab.wait_for(f"{echo} .now", "-0.25")
    for typed, shown in (("2", ("#answer", "from -1 to 1")), ("0.5", (f"{echo} .now", "0.5"))):
        tab.apply(echo, "form => form.reset()")
        tab.type(f"{echo} input", typed)
        tab.press_enter()
        tab.wait_for(*shown)
    assert bench.ctl("status")["parameters"]["plugins[0].parameters.echo"] == 0.5
    assert tab.apply("#predictor-tile", "tile => tile.hidden")


def test_it_shows_whether_the_predictor_is_on(tab, bench):
    configure_modal(bench)
    add_predictor(bench, 8, 13, 9)
    watch(bench, tab)
    tab.wait_for("#predictor", "on")
    assert not tab.apply("#predictor-tile", "tile => tile.hidden")
    bench.ctl("set", "controller.predictor.enabled=false")
    tab.wait_for("#predictor", "off")


def test_blocks_and_mirrors_have_their_controls(tab, bench):
    configure_modal(bench)
    bench.config["blocks"][1]["name"] = MARKUP
    watch(bench, tab)
    low, mirror = '[data-key="blocks[1]"]', '[data-key="mirrors[0]"]'
    tab.wait_for(low, f"{MARKUP}modes 2–4")
    assert tab.text(f"{low} .state") == "will close"
    assert tab.evaluate("document.querySelectorAll('img, #parts b, #modal b').length") == 0
    tab.click(f"{low} .open")
    tab.wait_for(f"{low} .state", "open")
    tab.click("#close")
    tab.wait_for("#loop", "closed")
    tab.click(f"{mirror} .open")
    tab.wait_for(f"{mirror} .state", "open")
    assert tab.text(f"{low} .state") == "open"
    tab.click(f"{low} .close")
    tab.wait_for(f"{low} .state", "closed")

    def enter(key, text):
        tab.type(f'[data-key="{key}"] input', text)
        tab.press_enter()

    numbers = {"blocks[1].gain": 0.5, "blocks[1].leak": 0.25, "blocks[1].limit": 3, "mirrors[0].gain": 0.75}
    for key, value in numbers.items():
        enter(key, str(value))
        tab.wait_for(f'[data-key="{key}"] .now', str(value))
    numbers |= {"blocks[1].closed": True, "mirrors[0].closed": False, "blocks[0].gain": 1}
    assert numbers.items() <= bench.ctl("status")["parameters"].items()
    enter("blocks[1].limit", "-1")
    tab.wait_for("#answer", f'limit of block "{MARKUP}" to -1 was refused: blocks[1].limit')
    enter("blocks[1].limit", "none")
    tab.wait_for('[data-key="blocks[1].limit"] .now', "none")
    tab.resize(360, 700)
    eventually(lambda: picture(tab, "#spectrum").shape[1] < 360)
    assert tab.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_zonal_loop_has_its_mirror_and_no_modes(tab, bench):
    watch(bench, tab)
    tab.click("#parts .open")
    tab.wait_for("#parts .state", "open")
    assert bench.ctl("status")["parameters"]["mirrors[0].closed"] is False
    assert tab.text("#modal") == ""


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


def test_it_goes_on_while_other_readers_have_all_decimations(tab, bench):
    tab.call("Page.addScriptToEvaluateOnNewDocument", source=HIDE)
    watch(bench, tab)
    bench.sim()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def slopes_after_refusal():
        for every in range(1001, 1017):
            opener.open(f"http://{bench.address}/v1/telemetry?pixels={every}&wait_ms=0").close()
        tab.evaluate("delete document.hidden")
        return "No pixels: readers have asked for 16" in tab.text("#image-panel") and tab.text("#slopes-panel .caption")

    assert "416 slopes" in eventually(slopes_after_refusal)


def test_it_stops_asking_for_pixels_that_are_on_a_gpu(tab, bench):
    # That refusal needs a card, so this stands in for it.
    refuse = """
      const trueFetch = fetch;
      window.refusals = 0;
      window.fetch = async (url, options) => url.includes("pixels=") && ++window.refusals
        ? Response.json({error: "the pixels go straight into the GPU", hint: ""}, {status: 400})
        : trueFetch(url, options);"""
    tab.call("Page.addScriptToEvaluateOnNewDocument", source=refuse)
    watch(bench, tab)
    bench.sim()
    tab.wait_for("#image-panel", "No pixels: the pixels go straight into the GPU")
    tab.wait_for("#slopes-panel .caption", "416 slopes")
    assert tab.evaluate("refusals") == 1


def test_a_hidden_tab_asks_for_heads_alone_and_pixels_can_be_turned_off(tab, bench):
    def next_queries():
        before = len(queries(tab)) + 2  # Two may be under way.
        return eventually(lambda: len(later := queries(tab)[before:]) >= 6 and later)

    watch(bench, tab)
    bench.sim()
    tab.wait_for("#image-panel .caption", "frame")
    tab.evaluate(HIDE)
    assert all(query.get("arrays") == "0" and "pixels" not in query for query in next_queries())
    tab.evaluate("delete document.hidden")
    assert any("pixels" in query for query in next_queries())
    tab.click("#wants-pixels")
    tab.wait_for("#image-panel", "Pixels are off")
    assert not any("pixels" in query for query in next_queries())


def test_a_token_is_asked_for_or_taken_from_the_address(tab, browser, bench):
    (bench.folder / "token").write_text(TOKEN)
    bench.run("--token-file", bench.folder / "token")
    page = f"http://{bench.address}/"
    tab.visit(page)
    tab.wait_for("#trouble", "needs a token")
    assert tab.text("#loop") == ""
    tab.type("#token", "not the token at all ✓")
    tab.press_enter()
    tab.wait_for("#trouble", "The token is wrong")
    tab.type("#token", TOKEN)
    tab.press_enter()
    tab.click("#close")
    tab.wait_for("#loop", "closed")
    assert tab.text("#token-form") == ""
    tab.reload()
    tab.wait_for("#loop", "closed")

    with Tab(browser) as other:
        other.visit(f"{page}#token={TOKEN}")
        other.wait_for("#loop", "closed")
        assert other.evaluate("[location.href, Object.values(sessionStorage), localStorage.length]") == [
            page,
            [TOKEN],
            0,
        ]


@pytest.fixture
def other_origin():
    class EmptyPage(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(b"<!doctype html><body>")

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), EmptyPage) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def test_a_page_of_another_origin_cannot_drive_the_loop(tab, bench, other_origin):
    bench.run()
    before = bench.ctl("status")
    tab.visit(other_origin)
    for path, body in (("close", None), ("parameters", '{"controller.gain": 0.9}')):
        options = json.dumps({"method": "POST", "mode": "no-cors", "body": body})
        tab.evaluate(f"fetch('http://{bench.address}/v1/{path}', {options}).then(() => 0, () => 0)")
    eventually(lambda: [e["statusCode"] for e in tab.events("Network.responseReceivedExtraInfo")].count(403) == 2)

    for path in ("close", "parameters"):
        tab.visit(other_origin)
        form = f"""<form method=post enctype=multipart/form-data action=http://{bench.address}/v1/{path}>
                   <input name=controller.gain value=0.9></form>"""
        loads = len(tab.events("Page.loadEventFired"))
        tab.evaluate(f"document.body.innerHTML = {json.dumps(form)}; document.forms[0].submit()")
        eventually(lambda: len(tab.events("Page.loadEventFired")) > loads)  # noqa: B023
        assert "a page from another origin" in tab.text("body")
    after = bench.ctl("status")
    assert (after["loop"], after["version"], after["parameters"]) == ("open", before["version"], before["parameters"])


def test_it_tells_of_an_end_or_a_silence_and_takes_up_the_next_run(tab, bench):
    controller = watch(bench, tab)
    tab.type("#gain", "0.9")
    wait_for_polls(tab, 2)  # With no frames, a request for telemetry is waiting by now, and will hear of the end.
    bench.ctl("stop")
    controller.ends_with(0)
    tab.wait_for("#trouble", "The run has ended")
    wait_for_polls(tab, 3)
    assert tab.text("#link") == "ended"
    assert tab.apply("#close", "e => e.matches(':disabled')")

    bench.config["label"] = "second night"
    controller = bench.spawn("run", bench.save(), "--engine", "cpu", "--control", bench.address)
    controller.wait_for("ready")
    tab.wait_for("#label", "second night")
    tab.wait_for("#link", "live")
    assert (tab.text("#trouble"), tab.apply("#gain", "e => e.value")) == ("", "")
    bench.sim()
    tab.wait_for("#shape-panel .caption", "241 actuators")

    controller.popen.send_signal(signal.SIGSTOP)
    try:
        tab.wait_for("#trouble", "does not answer")
    finally:
        controller.popen.send_signal(signal.SIGCONT)
    tab.wait_for("#link", "live")
    frozen = tab.text("#slopes-panel .caption")
    eventually(lambda: tab.text("#slopes-panel .caption") != frozen)
