"""Replay, export, bench and calibration, with a plug-in or a predictor in the loop."""

import json

import numpy as np
import pytest
import tau0
from exporting import configure_small, export, record, stored
from numpy.testing import assert_array_equal
from plugin_libraries import ANY_SENSOR, CENTROID, INTEGRATOR, add_plugin


def add_predictor(bench, outputs, slopes, actuators):
    arrays = {
        "weights": np.full((outputs, 1, 1), 0.1),
        "sources": np.arange(outputs).reshape(-1, 1),
        "newest": np.full(outputs, 0.5),
        "interaction": np.zeros((slopes, actuators)),
    }
    files = {key: stored(bench, f"predictor-{key}", values) for key, values in arrays.items()}
    bench.config["controller"]["predictor"] = files


def test_a_replay_takes_the_libraries_from_a_configuration_and_an_export_names_them(bench):
    configure_small(bench)
    add_plugin(bench, CENTROID, "centroid", parameters={"ceiling": 30_000})
    add_plugin(bench, INTEGRATOR, "integrator", parameters={"dead_band": 0.1})
    bench.config["lock_step"] = True
    night = record(bench, "--closed", "--record-pixels", 1)
    assert "centroid(ceiling) for sensor wfs; integrator(dead_band) as the filter" in bench.tau0("replay", night)
    assert "give --plugins CONFIG" in bench.tau0("replay", night, "--verify", status=2)
    for plugin in bench.config["plugins"]:
        plugin |= {"deadline_us": 1, "parameters": {}}
    assert "12 commands confirmed" in bench.tau0("replay", night, "--verify", "--plugins", bench.save())
    bench.config["plugins"].pop()
    assert "not those that were recorded" in bench.tau0(
        "replay", night, "--verify", "--plugins", bench.save(), status=2
    )
    add_plugin(bench, INTEGRATOR.read_text().replace("(residual - ignored)", "residual"), "integrator")
    assert "differs" in bench.tau0("replay", night, "--verify", "--plugins", bench.save(), status=1)

    system = export(bench, night)
    assert "plug-in centroid: it made the measurements of sensor wfs" in system.config
    assert "plug-in integrator: it was the control law" in system.config
    assert np.isnan(system.loops[0].time_filter_num.data).all()


@pytest.mark.slow
@pytest.mark.parametrize("is_on", [True, False])
def test_an_export_does_not_give_a_predictor_as_an_integrator(bench, is_on):
    configure_small(bench)
    add_predictor(bench, 3, 10, 3)
    bench.config["controller"]["predictor"]["enabled"] = is_on
    system = export(bench, record(bench, "--closed"))
    assert ("a predictor had the loop" in system.config) == is_on
    assert np.isnan(system.loops[0].time_filter_num.data).all() == is_on


def test_bench_times_each_plug_in_beside_the_built_in_stage(bench):
    configure_small(bench)
    add_plugin(bench, CENTROID, "centroid", deadline_us=1)
    add_plugin(bench, INTEGRATOR, "integrator", parameters={"dead_band": 1e9})
    options = ("--engine=cpu", "--threads=1", "--precision=f32", "--rounds=1", "--frames=4")
    assert "plug-in centroid" in bench.tau0("bench", bench.save(), *options, "--json", bench.folder / "rows.json")
    rows = json.loads((bench.folder / "rows.json").read_text())
    assert [(row["plugin"], row["error"] < 1e-5) for row in rows] == [
        (None, True),
        ("centroid", True),
        ("integrator", False),
    ]
    assert rows[1]["added_tail_us"] == pytest.approx(rows[1]["tail_us"] - rows[0]["tail_us"])


def test_a_calibration_keeps_a_plug_in_with_its_live_values_and_leaves_a_predictor_out(lab):
    lab.build(["slopes"])
    add_plugin(lab.bench, ANY_SENSOR, parameters={"limit": 3}, deadline_us=60_000_000)
    add_predictor(lab.bench, 49, 72, 49)
    lab.start()
    gains = np.linspace(0.9, 1.1, 72, dtype="f4")
    lab.loop.set({"plugins.own.parameters.gain": gains, "plugins.own.parameters.range": 2})
    plugins = lab.bench.config.pop("plugins")
    lab.bench.save()
    assert "other plug-ins than the running controller" in lab.calibrate_all(status=2)
    lab.bench.config["plugins"] = plugins
    lab.bench.save()
    assert "the predictor was learnt with the former matrix" in lab.calibrate_all()

    saved = lab.json("out/config.json")
    assert saved["plugins"][0]["library"] == "../own.so"
    assert saved["plugins"][0]["parameters"] == {"limit": 3, "range": 2, "gain": "plugin-0-gain.fits"}
    assert_array_equal(lab.array("out/plugin-0-gain.fits"), gains)
    assert saved["controller"]["predictor"] == {}
    assert lab.loop.status()["parameters"]["controller.predictor.enabled"] is None
    with pytest.raises(tau0.InputError, match="not set"):
        lab.loop.get("controller.predictor.interaction")
    assert lab.residual_after_closing() < 0.2

    np.save(lab.folder / "basis.npy", np.eye(49)[:, 16:26])
    options = ("--basis", "basis.npy", "--config", "config.json", "--out", "modal/matrix.fits")
    words = ("calibrate", "reconstructor", "out/interaction.fits", *options, "--save-config", "modal/config.json")
    assert "the predictor was learnt with the former matrix" in lab.bench.tau0(*words, cwd=lab.folder)
    np.save(lab.folder / "frames.npy", np.zeros((1, 72), np.float32))
    for folder in ("out", "modal"):
        lab.bench.tau0("process", f"{folder}/config.json", "frames.npy", "--out", "processed", cwd=lab.folder)
