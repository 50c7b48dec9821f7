"""The live page's controls of the loop, in a real browser."""

import pytest
from harness import eventually
from live_page import CHANGE, MARKUP, keep_marks, picture, watch, where
from plugin_libraries import REMEMBERING, add_plugin
from small_modal import configure_modal
from test_plugin_tools import add_predictor

pytestmark = pytest.mark.browser
pytest_plugins = ["live_page"]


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
    tab.press("Enter")
    tab.wait_for("#gain-now", "0.25")

    tab.type("#leak", "7")
    tab.click("#set-leak")
    tab.wait_for("#answer", "refused: controller.leak")
    tab.type("#leak", "0,5")
    tab.press("Enter")
    tab.wait_for("#answer", "needs a number")
    tab.type("#leak", "0.5")
    tab.press("Enter")
    tab.wait_for("#leak-now", "0.5")
    eventually(lambda: tab.text("#answer") == "")
    status = bench.ctl("status")
    assert (status["parameters"]["controller.gain"], status["parameters"]["controller.leak"]) == (0.25, 0.5)
    assert tab.text("#version") == str(status["version"])


def test_a_plug_in_has_a_field_for_each_number(tab, bench):
    configure_modal(bench)
    add_plugin(bench, REMEMBERING)
    watch(bench, tab)
    echo = '[data-key="plugins[0].parameters.echo"]'
    tab.wait_for(f"{echo} .now", "-0.25")
    for typed, shown in (("2", ("#answer", "from -1 to 1")), ("0.5", (f"{echo} .now", "0.5"))):
        tab.apply(echo, "form => form.reset()")
        tab.type(f"{echo} input", typed)
        tab.press("Enter")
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
        tab.press("Enter")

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
