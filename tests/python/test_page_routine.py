"""The live page's buttons for the dark, the reference slopes and recordings, in a real browser."""

import re
import resource

import numpy as np
import pytest
import tau0
from harness import eventually
from live_page import MARKUP, watch

pytestmark = pytest.mark.browser
pytest_plugins = ["live_page"]


def posts(tab):
    requests = (event["request"] for event in tab.events("Network.requestWillBeSent"))
    return [request["url"].split("/v1/")[1] for request in requests if request["method"] == "POST"]


def test_a_calibration_needs_an_open_loop_and_a_confirmation(tab, bench):
    watch(bench, tab)
    tab.click("#take-dark")
    tab.wait_for("#confirm", "No light reaches the sensors")
    tab.click("#confirm-go")
    tab.click("#confirm-check")
    tab.click("#take-reference")  # What was confirmed of the light does not hold for this one.
    tab.wait_for("#confirm", "The calibration source is on")
    tab.click("#confirm-go")
    tab.press("Escape")
    assert (tab.text("#confirm"), tab.evaluate("document.activeElement.id")) == ("", "take-reference")

    tab.click("#take-dark")
    tab.click("#confirm-check")
    bench.ctl("close")
    tab.wait_for("#calibration-note", "needs an open loop")
    assert tab.text("#confirm") == ""
    assert tab.is_disabled("#take-dark")
    assert tab.is_disabled("#take-reference")
    assert posts(tab) == []


def test_the_dark_and_the_reference_reach_the_controller(tab, lab):
    optics = lab.start()
    tab.visit(f"http://{lab.bench.address}/")

    def take(step, outcome):
        tab.click(f"#take-{step}")
        for key in (" ", "Tab", "Enter"):
            tab.press(key)
        tab.wait_for("#calibration-answer", outcome)

    version = lab.loop.status()["version"]
    take("dark", "Taking the dark was refused")
    assert "light" in tab.text("#calibration-answer")
    assert lab.loop.status()["version"] == version

    optics.switch.write_text("off")
    lab.wait_for_frames(5)
    take("dark", "Taking the dark is done.\n")
    assert "min_flux" in tab.text("#calibration-answer")
    dark = optics.cameras[0].dark
    assert lab.loop.get("sensors[0].dark").reshape(dark.shape) == pytest.approx(dark, abs=1.5)

    optics.switch.write_text("lamp")
    lab.wait_for_frames(5)
    take("reference", "Taking the reference slopes is done.\n")
    assert np.corrcoef(lab.loop.get("sensors[0].reference"), optics.aberration)[0, 1] > 0.99
    assert posts(tab) == ["calibrate/dark", "calibrate/dark", "calibrate/reference"]
    lab.loop.set({"reconstructor.matrix": np.linalg.pinv(optics.interaction())})
    tab.click("#close")
    tab.wait_for("#loop", "closed")
    eventually(lambda: tab.text("#calibration-answer") == "")


def test_recording_is_off_without_a_root_and_says_why(tab, bench):
    watch(bench, tab)
    assert "--record-root" in tab.text("#recorder-note")
    assert all(tab.is_disabled(f"#record-{verb}") for verb in ("start", "stop", "last"))


def test_a_recording_is_started_and_stopped_and_the_last_seconds_are_saved(tab, bench):
    root = bench.folder / MARKUP
    root.mkdir()
    watch(bench, tab, "--record-root", root)
    bench.sim()
    bench.wait_for_frames(60)
    assert (tab.text("#recorder-note"), tab.is_disabled("#record-stop")) == ("", True)
    tab.type("#record-name", "../up&pixels=1")
    tab.click("#record-start")
    tab.wait_for("#recording-answer", "Starting the recording was refused: a recording's name")
    assert posts(tab) == ["record/start?name=..%2Fup%26pixels%3D1"]

    tab.type("#record-name", "star")
    tab.type("#record-pixels", "5")
    tab.press("Enter")
    tab.wait_for("#recording", f"rows in {root / 'star'}")
    assert bench.ctl("status")["recording"]["folder"] == str(root / "star")
    assert tab.is_disabled("#record-start")
    bench.wait_for_frames(20)
    tab.click("#record-stop")
    tab.wait_for("#recording-answer", f"rows in {root / 'star'}")
    assert bench.ctl("status")["recording"] is None

    def said():
        rows, folder = re.search(r"([\d,]+) rows in (.*)", tab.text("#recording-answer")).groups()
        return int(rows.replace(",", "")), tau0.Recording(folder).frames

    rows, recording = said()
    assert len(recording) == rows >= 20
    assert posts(tab)[-2:] == ["record/start?name=star&pixels=5", "record/stop?"]

    tab.type("#record-seconds", "0.25")
    tab.click("#record-last")
    tab.wait_for("#recording-answer", "Saved")
    rows, recording = said()
    assert 0 < len(recording) == rows <= 26
    assert len(list(root.iterdir())) == 2
    assert tab.evaluate("document.querySelectorAll('img').length") == 0


def test_a_recording_that_has_lost_rows_says_so(tab, bench):
    controller = watch(bench, tab, "--record-root", bench.folder / "night")
    bench.sim()
    tab.click("#record-start")
    tab.wait_for("#recording", "rows in")
    resource.prlimit(controller.popen.pid, resource.RLIMIT_FSIZE, (100_000, resource.RLIM_INFINITY))
    tab.wait_for("#alarms", "recording")
    tab.click("#record-stop")
    tab.wait_for("#recording-answer.bad", "Recorded")
    assert "lost" in tab.text("#recording-answer")
