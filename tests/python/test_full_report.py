"""report.html in a real browser, and the report beside the simulator's own round trip."""

import base64
import json
import re

import pytest
from browser import CHROMIUM, Browser, Tab

pytestmark = pytest.mark.browser
MARKUP = "<img src=x onerror=alert(1)> & µ'"
PLOTTED = """[...document.querySelectorAll('figure svg[role=img]')].map(svg => {
  const view = svg.viewBox.baseVal, line = svg.querySelector('.line').getBBox();
  return line.width > 0 && [...svg.querySelectorAll('path')].map(path => path.getBBox()).every(
    box => box.x >= 0 && box.y >= 0 && box.x + box.width <= view.width && box.y + box.height <= view.height);
})"""


def run(bench, out):
    """Return the simulator's output. It waits for each command, so a loaded machine loses none."""
    controller = bench.spawn("run", bench.save(), "--engine=cpu", "--frames=300", "--out", bench.folder / out)
    controller.wait_for("ready")
    output = bench.sim("--frames=300", "--lock-step").ends_with(0)
    controller.ends_with(0)
    return output


@pytest.mark.real_time
def test_the_simulators_round_trip_contains_the_controllers_time(bench):
    least, median = map(float, re.search(r"last pixel: min (\S+) µs, p50 (\S+)", run(bench, "a")).groups())
    report = json.loads((bench.folder / "a" / "report.json").read_text())
    assert report["frames"]["sent"] == 300
    assert 0 < report["split_us"]["compute"]["min"] <= least + 0.1
    assert report["split_us"]["compute"]["p50"] <= 1.001 * median + 0.1


@pytest.mark.skipif(not CHROMIUM, reason="chromium is missing, so report.html is not rendered")
def test_the_page_stands_alone_and_prints(bench):
    bench.config["label"] = MARKUP
    run(bench, "a")
    run(bench, "b")
    bench.tau0("report", "a", "b", cwd=bench.folder)
    with Browser(bench.folder / "browser") as browser:
        for name, plots, verdict in [("a/report.html", 7, "Budget m"), ("comparison.html", 8, "of 2 runs")]:
            with Tab(browser) as tab:
                url = (bench.folder / name).as_uri()
                tab.visit(url)
                assert verdict in tab.text("body > :first-child")
                assert MARKUP in tab.text("body")
                assert "too short for its percentile" in tab.text(".warning")
                assert tab.evaluate(PLOTTED) == [True] * plots
                assert [request for request in tab.requests() if not request.startswith("data:")] == [url]
                assert tab.errors() == []
                tab.resize(690, 1000)  # A4 within its margins.
                tab.call("Emulation.setEmulatedMedia", media="print")
                assert tab.evaluate("document.documentElement.scrollWidth") <= 690
                pages = len(re.findall(rb"/Type /Page\b", base64.b64decode(tab.call("Page.printToPDF")["data"])))
                assert 2 <= pages <= 8
