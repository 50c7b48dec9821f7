"""That the live page lets no alarm be missed, in a real browser."""

import re
import signal

import numpy as np
import pytest
from browser import Tab
from harness import eventually
from live_page import (
    MARKUP,
    nine_windows,
    save,
    wait_for_polls,
    watch,
)

pytestmark = pytest.mark.browser
pytest_plugins = ["live_page"]
COUNT_SIGNALS = """
  window.tones = 0;
  const start = OscillatorNode.prototype.start;
  OscillatorNode.prototype.start = function () { tones += this.context.state !== "closed"; start.call(this); };
  window.notified = [];
  window.Notification = class extends Notification {
    constructor(title, options) { super(title, options); notified.push(this.body); }
  };"""


def rows(tab):
    """Return each row's state, and the text of its alarm."""
    read = "e => [...e.children].map(row => [row.dataset.state, row.querySelector('span').textContent])"
    return tab.apply("#alarms", read)


def states(tab):
    return [state for state, _ in rows(tab)]


def border(tab):
    read = "e => (s => s.content === 'none' ? 'none' : s.animationName === 'none' ? 'steady' : 'flashing')"
    return tab.apply("body", f"{read}(getComputedStyle(e, '::after'))")


def is_in_view(tab, selector):
    """Whether its middle is in the window, with nothing over it."""
    read = "e => (b => e.contains(document.elementFromPoint(b.x + b.width / 2, b.y + b.height / 2)))"
    return tab.apply(selector, f"{read}(e.getBoundingClientRect())")


def start_lit_loop(bench, tab):
    nine_windows(bench)
    watch(bench, tab, "--closed")
    bench.sim("--frames", 10**6, "--replay", save(bench, "frame", np.full((9, 9), 40, "u2")))
    bench.wait_for_frames(20)


def set_dark(bench, is_dark):
    bench.ctl("set", f"sensors.0.min_flux={1000 if is_dark else 1}")
    eventually(lambda: bool(bench.ctl("status")["alarms"]) == is_dark)


def test_a_guards_alarm_stays_until_it_is_acknowledged_and_names_stay_text(tab, bench):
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
    eventually(lambda: states(tab) == ["ended"])
    assert "the loop was opened" in tab.text("#alarms")
    assert (border(tab), tab.evaluate("document.title")[:22]) == ("flashing", "ALARM (1 new) · closed")
    tab.click("#acknowledge")
    assert (rows(tab), border(tab), tab.evaluate("document.title")) == ([], "none", f"closed · {MARKUP} · tau0")


def test_an_acknowledged_alarm_shows_while_it_stands_and_is_new_when_it_returns(tab, bench):
    start_lit_loop(bench, tab)
    quiet_icon = tab.apply("#icon", "e => e.href")
    set_dark(bench, True)
    eventually(lambda: states(tab) == ["new"])
    for _ in range(40):  # By the keyboard alone.
        if tab.evaluate("document.activeElement.id") != "acknowledge":
            tab.press("Tab")
    tab.press("Enter")
    tab.reload()
    tab.wait_for("#alarms", "acknowledged")
    assert (states(tab), border(tab), tab.text("#acknowledge")) == (["acknowledged"], "steady", "")
    assert tab.evaluate("document.title").startswith("ALARM · closed")
    assert tab.apply("#icon", "e => e.href") != quiet_icon
    set_dark(bench, False)
    eventually(lambda: rows(tab) == [])
    assert tab.apply("#icon", "e => e.href") == quiet_icon
    set_dark(bench, True)
    eventually(lambda: states(tab) == ["new"])


def test_alarms_that_came_and_went_between_two_polls_are_kept_and_counted(tab, bench):
    start_lit_loop(bench, tab)
    tab.call("Debugger.enable")
    tab.call("Debugger.pause")
    eventually(lambda: tab.events("Debugger.paused"))
    for is_dark in (True, False) * 3:
        set_dark(bench, is_dark)
    for step in range(20):
        bench.ctl("set", f"controller.gain={step / 100}")
    assert all(event["kind"] != "alarm" for event in bench.ctl("status")["events"])
    tab.call("Debugger.disable")
    tab.wait_for("#alarms", "raised 3 times")
    eventually(lambda: states(tab) == ["ended"])

    tab.reload()
    tab.wait_for("#link", "live")
    assert states(tab) == ["ended"]
    assert re.search("Alarm, ended.*the light is gone.*raised 3 times", tab.text("#alarms"))


@pytest.mark.parametrize("size", [(1280, 500), (360, 300)])
def test_an_alarm_is_in_the_window_however_that_is_scrolled(tab, bench, size):
    start_lit_loop(bench, tab)
    tab.resize(*size)
    set_dark(bench, True)
    eventually(lambda: rows(tab))
    for top in (0, 200, 10_000):
        tab.evaluate(f"scrollTo(0, {top})")
        assert is_in_view(tab, "#alarms strong")
        assert is_in_view(tab, "#acknowledge")
    assert tab.evaluate("scrollY") > 200
    assert tab.evaluate("document.documentElement.scrollWidth") <= size[0]


def test_a_hidden_tab_sounds_and_notifies_until_the_alarm_is_acknowledged(tab, browser, bench):
    tab.call("Page.addScriptToEvaluateOnNewDocument", source=COUNT_SIGNALS)
    start_lit_loop(bench, tab)
    assert "click the page" in tab.text("#sound-blocked")
    browser.call("Browser.grantPermissions", permissions=["notifications"], origin=f"http://{bench.address}")
    tab.click("h1")
    assert tab.text("#sound-blocked") == ""
    with Tab(browser):
        eventually(lambda: tab.evaluate("document.hidden"))
        assert tab.evaluate("[tones, notified]") == [0, []]
        set_dark(bench, True)
        eventually(lambda: tab.evaluate("tones") >= 2)
        assert tab.evaluate("document.title").startswith("ALARM (1 new)")
        assert ["the light is gone" in text for text in tab.evaluate("notified")] == [True]
    tab.call("Page.bringToFront")

    def is_silent():
        before = tab.evaluate("tones")
        wait_for_polls(tab, 12)  # Longer than from one tone to the next.
        return tab.evaluate("tones") == before

    tab.click("#sound")
    assert is_silent()
    tab.click("#sound")
    tab.click("#acknowledge")
    assert is_silent()


def test_a_controller_that_stops_answering_or_is_replaced_is_an_alarm(tab, bench):
    controller = watch(bench, tab, "--closed")
    controller.popen.send_signal(signal.SIGSTOP)
    try:
        eventually(lambda: rows(tab) == [["new", "the controller has stopped answering"]])
        assert (border(tab), tab.evaluate("document.title")[:27]) == ("flashing", "ALARM (1 new) · unreachable")
    finally:
        controller.popen.send_signal(signal.SIGCONT)
    eventually(lambda: states(tab) == ["ended"])
    tab.click("#acknowledge")

    bench.ctl("stop")
    controller.ends_with(0)
    eventually(lambda: states(tab) == ["new"])
    bench.spawn("run", bench.path, "--engine", "cpu", "--control", bench.address)
    eventually(lambda: ["ended", "a new run has replaced one whose loop was not open"] in rows(tab))
