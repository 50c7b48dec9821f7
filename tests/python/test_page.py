"""The live page's link to the controller, in a real browser: what it fetches, access, and the end of a run."""

import http.server
import json
import signal
import threading
import urllib.parse
import urllib.request

import numpy as np
import pytest
from browser import Tab
from harness import eventually
from live_page import (
    HIDE,
    TRACE,
    nine_windows,
    picture,
    queries,
    save,
    wait_for_polls,
    watch,
    where,
)

pytestmark = pytest.mark.browser
pytest_plugins = ["live_page"]
TOKEN = 'a+b/c="d"&0123456789'


def test_every_panel_draws_from_its_own_origin_without_an_error(tab, bench):
    watch(bench, tab, "--closed", "--record", bench.folder / "night", lock_step=False)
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
    tab.press("Enter")
    tab.wait_for("#trouble", "The token is wrong")
    tab.type("#token", TOKEN)
    tab.press("Enter")
    tab.click("#close")
    tab.wait_for("#loop", "closed")
    assert tab.text("#token-form") == ""
    tab.reload()
    tab.wait_for("#loop", "closed")

    with Tab(browser) as other:
        other.visit(f"{page}#token={TOKEN}")
        other.wait_for("#loop", "closed")
        stored = other.evaluate("[location.href, sessionStorage['tau0.token'], localStorage.length]")
        assert stored == [page, TOKEN, 0]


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


def test_it_follows_a_controller_from_no_geometry_to_a_new_one(tab, bench):
    sensor, _ = nine_windows(bench)
    geometry = {key: sensor[key] for key in ("window", "grid")}
    sensor |= {"window": 1, "grid": {"count": [1, 1]}}  # What stands in for a geometry.
    bench.config["reconstructor"]["matrix"] = None
    watch(bench, tab)
    bench.sim("--frames", 10**6, "--replay", save(bench, "frame", np.full((9, 9), 40, "u2")))
    tab.wait_for("#image-panel .caption", "9 × 9")
    tab.wait_for("#slopes-panel .view", "No windows yet")
    assert not picture(tab, "#windows").any()
    assert not picture(tab, "#slopes").any()

    sensor |= geometry
    bench.ctl("load", bench.save())
    tab.wait_for("#slopes-panel .caption", "18 slopes")
    eventually(lambda: picture(tab, "#windows").any())
    tab.wait_for("#flux-figures", "now 360 · least 360")
    assert (tab.text("#slopes-panel .view"), tab.text("#link")) == ("", "live")
