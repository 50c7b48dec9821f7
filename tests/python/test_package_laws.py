"""The Python package with a predictor's keys and a plug-in's: setting them, the status, and a recording."""

import subprocess
from pathlib import Path

import numpy as np
import tau0
from numpy.testing import assert_array_equal
from small_loop import ACTUATORS, SLOPES, launch, make_small, slopes_of

HEADERS = Path(__file__).resolve().parents[2] / "rtc/model"
PLUGIN = """
#include "tau0_plugin.h"
static const tau0_parameter parameters[] = {{"level", 0.5, -1, 1, 0, 0}, {"range", 0, 0, 0, 2, 0}};
static int filter(void* instance, const tau0_setup* setup, const tau0_filter_work* work) {
  const float* range = work->parameters[1].array;
  for (uint32_t i = 0; range && i < setup->outputs; ++i) work->wanted[i] = work->parameters[0].number * range[i % 2];
  return !range;
}
static const tau0_plugin plugin = {TAU0_PLUGIN_VERSION, 2, parameters, .filter = filter};
const tau0_plugin* tau0_describe_plugin(void) { return &plugin; }
"""


def test_a_predictors_keys_are_set_shown_and_recorded(bench):
    make_small(bench)
    random = np.random.default_rng(2)
    arrays = {
        "weights": 0.1 * random.random((ACTUATORS, 2, 16)),
        "sources": random.integers(0, ACTUATORS, (ACTUATORS, 2)),
        "newest": np.full(ACTUATORS, 0.5),
        "interaction": random.normal(size=(SLOPES, ACTUATORS)),
    }
    settings = {f"controller.predictor.{key}": value for key, value in arrays.items()}
    with launch(bench, None, "--record", bench.folder / "night") as (rtc, link):
        assert rtc.status()["parameters"]["controller.predictor.enabled"] is None
        on = rtc.set(settings | {"controller.predictor.delay_frames": 1.5})["version"]
        link.step(slopes_of(0))
        assert rtc.status()["parameters"]["controller.predictor.enabled"] is True
        off = rtc.set({"controller.predictor.enabled": False})["version"]
        in_force = {key: rtc.get(key) for key in settings}
    changes = tau0.Recording(bench.folder / "night").changes
    assert [changes[version]["controller.predictor.enabled"] for version in (1, on, off)] == [None, True, False]
    assert changes[on]["controller.predictor.delay_frames"] == 1.5
    for key, value in settings.items():
        assert_array_equal(in_force[key], value.astype(np.float32))
        assert_array_equal(changes[on][key], value.astype(np.float32))


def test_a_plug_ins_keys_and_its_held_frames_are_set_shown_and_recorded(bench):
    make_small(bench)
    command = ["cc", "-shared", "-fPIC", f"-I{HEADERS}", "-xc", "-", "-o", bench.folder / "mine.so"]
    subprocess.run(command, input=PLUGIN, text=True, check=True)
    bench.config["plugins"] = [{"name": "mine", "library": "mine.so"}]
    level, pair = "plugins[0].parameters.level", "plugins[0].parameters.range"
    with launch(bench, None, "--record", bench.folder / "night") as (rtc, link):
        link.step(slopes_of(0))
        version = rtc.set({"plugins.mine.parameters.level": 0.25, "plugins.mine.parameters.range": [1, 2]})["version"]
        assert_array_equal(link.step(slopes_of(1))[:2], [0.25, 0.5])
        assert rtc.status()["parameters"][level] == 0.25
        assert_array_equal(rtc.get(pair), [1, 2])
    night = tau0.Recording(bench.folder / "night")
    assert list(night.frames["outcome"][:]) == ["plugin", "sent"]
    assert (night.changes[1][level], night.changes[1][pair]) == (0.5, None)
    assert night.changes[version][level] == 0.25
    assert_array_equal(night.changes[version][pair], [1, 2])
