"""That the live page lets no alarm be missed, in a real browser."""

import pytest
from harness import eventually
from live_page import MARKUP, watch

pytestmark = pytest.mark.browser
pytest_plugins = ["live_page"]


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
