"""What the tests of the live page share: a browser's tab as a fixture, and ways to read what is drawn.

A test file both imports it and names it as a plug-in, of which pytest warns without the word PYTEST_DONT_REWRITE.
"""

import urllib.parse
import urllib.request

import numpy as np
import pytest
from browser import CHROMIUM, Browser, Tab
from harness import eventually

MARKUP = "<img src=x onerror=alert(1)><b>bold"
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
        assert [error for error in made.errors() if error[0] != "network"] == [], made.errors()


def watch(bench, tab, *arguments, lock_step=True):
    """Start the controller at a gentle rate, and open its page. In lock-step, a loaded machine raises no alarm."""
    bench.config |= {"rate_hz": 100, "lock_step": lock_step}
    controller = bench.run(*arguments)
    tab.visit(f"http://{bench.address}/")
    tab.wait_for("#link", "live")
    return controller


def keep_marks(tab):
    """Widen the plots' span, so that nothing scrolls away while a loaded machine gets round to looking."""
    tab.choose("#span", 1)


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
    return tuple((np.mean(places, axis=0) * (height, width)).astype(int))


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


def nine_windows(bench):
    """Configure 3 × 3 windows of 3 × 3 pixels, and 9 actuators that never move. Return the sensor and the mirror."""
    source, sink = bench.config["sensors"][0]["source"], bench.config["mirrors"][0]["sink"]
    sensor = {"type": "shack-hartmann", "width": 9, "height": 9, "window": 3, "grid": {"count": [3, 3]}}
    bench.config["sensors"] = [{"name": "wfs", "source": source, **sensor}]
    bench.config["mirrors"] = [{"name": "dm", "actuators": 9, "range": [-1, 1], "sink": sink}]
    bench.config["reconstructor"]["matrix"] = save(bench, "zeros", np.zeros((9, 18), "f4"))
    bench.config["safety"] = {"unsent_frames": 0, "silence_us": 0}
    del bench.config["simulator"]
    return bench.config["sensors"][0], bench.config["mirrors"][0]
