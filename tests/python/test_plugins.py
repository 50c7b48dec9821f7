"""Plug-ins as their authors meet them: the built-in stages repeated, their own parameters, and what is refused."""

import numpy as np
import pytest
import tau0
from astropy.io import fits
from exporting import INDEX_MAP, PUPILS, SCATTERED, camera, configure, stored
from numpy.testing import assert_allclose, assert_array_equal
from plugin_libraries import ANY_SENSOR, CENTROID, INTEGRATOR, REMEMBERING, add_plugin
from ranks import launch, needs_mpi
from small_modal import configure_modal

RANDOM_FRAMES = 12
THREADS = pytest.mark.parametrize("threads", [1, 2])


def processing(bench, *options, **keywords):
    """Run tau0 process on random frames, and return its output."""
    files = []
    for s, sensor in enumerate(bench.config["sensors"]):
        random = np.random.default_rng(s)
        if sensor["type"] == "slopes":
            frames = random.normal(size=(RANDOM_FRAMES, sensor["count"]))
        else:
            frames = random.integers(0, 250, (RANDOM_FRAMES, sensor["height"], sensor["width"]))
        files.append(bench.folder / stored(bench, f"frames{s}", frames))
    return bench.tau0("process", bench.save(), *files, "--out", bench.folder / "out", *options, **keywords)


def results(bench, threads=1):
    assert " 0 held" in processing(bench, "--engine", "cpu", "--threads", threads)
    return [fits.getdata(bench.folder / "out" / name, memmap=False) for name in ("slopes.fits", "commands.fits")]


def check_same(found, expected):
    for one, other in zip(found, expected, strict=True):
        assert np.abs(other).max() > 0
        assert_allclose(one, other, rtol=0, atol=1e-5 * np.abs(other).max())


def configure_slopes(bench):
    configure(bench, [{"name": "wfs", "type": "slopes", "count": 5}], 5, [{"name": "dm", "actuators": 3}])
    bench.config |= {"lock_step": True, "safety": {"ramp_frames": 0, "frozen_frames": 0, "runaway_frames": 0}}


@THREADS
def test_the_examples_give_the_built_in_commands_and_process_has_no_deadline(bench, threads):
    bench.config["sensors"][0] |= {"dark": 9, "threshold": 20}
    bench.config["safety"]["ramp_frames"] = 5
    built_in = results(bench)
    add_plugin(bench, CENTROID, "centroid", options=("-O3",), deadline_us=1)
    add_plugin(bench, INTEGRATOR, "integrator", deadline_us=1)
    check_same(results(bench, threads), built_in)


def test_the_examples_parameters_do_what_they_say(bench):
    configure(bench, [camera("wfs", window=4, grid={"count": [3, 2]})], 12, [{"name": "dm", "actuators": 3}])
    bench.config["safety"]["ramp_frames"] = 0
    add_plugin(bench, CENTROID, "centroid", parameters={"ceiling": 100})
    add_plugin(bench, INTEGRATOR, "integrator", parameters={"dead_band": 0.2})
    slopes, commands = results(bench)
    windows = np.minimum(np.load(bench.folder / "frames0.npy")[0, :8, :12], 100).reshape(2, 4, 3, 4)
    assert_allclose(slopes[0, :6], (windows.sum(1) @ (np.arange(4) - 1.5) / windows.sum((1, 3))).ravel(), atol=1e-6)
    residuals = slopes @ np.load(bench.folder / "matrix.npy").T
    assert 0.1 < np.mean(np.abs(residuals) < 0.2) < 0.9
    assert_allclose(commands[1:], 0.875 * commands[:-1] - 0.25 * (residuals - residuals.clip(-0.2, 0.2))[1:], atol=1e-6)


@THREADS
def test_a_filter_repeats_the_integrator_with_pistons_offloads_open_mirrors_and_limits(bench, threads):
    offload = {"from": "dm", "matrix": stored(bench, "offload", np.full((2, 37), 0.1)), "gain": 0.1}
    mirrors = [
        {"name": "dm", "actuators": 37, "remove_piston": True, "gain": 0.5, "limit": 1, "max_step": 0.4},
        {"name": "tilt", "actuators": 2, "offload": offload},
        {"name": "open", "actuators": 3, "closed": False},
        {"name": "other", "actuators": 20, "offset": 0.5, "disabled": [3]},
    ]
    configure(bench, [{"name": "wfs", "type": "slopes", "count": 13}], 13, mirrors)
    bench.config["safety"]["ramp_frames"] = 5
    built_in = results(bench)
    add_plugin(bench, INTEGRATOR)
    check_same(results(bench, threads), built_in)


@THREADS
def test_a_filter_repeats_the_modal_integrator(bench, threads):
    configure_modal(bench, modes=35, actuators=41, slopes=50)
    random = np.random.default_rng(0)
    for name, (least, most) in {"modal_gain": (0, 1), "modal_leak": (0, 0.2), "optical_gain": (0.5, 1)}.items():
        bench.config["controller"][name] = stored(bench, name, random.uniform(least, most, 35))
    bench.config["blocks"][0] |= {"gain": 0.5, "limit": 0.5}
    bench.config["blocks"][1]["closed"] = False
    bench.config["mirrors"][0] |= {"limit": 15, "remove_piston": True}
    bench.config["safety"]["ramp_frames"] = 5
    built_in = results(bench)
    assert np.abs(built_in[1]).max() == 15
    add_plugin(bench, INTEGRATOR)
    check_same(results(bench, threads), built_in)


@THREADS
def test_a_measure_repeats_each_type_of_sensor(bench, threads):
    random = np.random.default_rng(2)
    valid = stored(bench, "valid", INDEX_MAP)
    calibration = {"dark": 9, "flat": stored(bench, "flat", random.uniform(0.5, 2, (12, 16))), "threshold": 30}
    sensors = {
        10: camera("grid", window=4, grid={"count": [3, 2], "origin": [2, 1], "valid": valid}, min_flux=1700),
        8: camera("corners", window=4, corners=stored(bench, "corners", SCATTERED), pixel_type="u8"),
        6: camera("pyramid", "pyramid", pupils=PUPILS, valid=stored(bench, "pupil", np.eye(3)), pixel_type="i16"),
        12: camera("pixels", "pixels", valid=stored(bench, "diagonal", np.eye(12, 16)), pixel_type="f32"),
        5: {"name": "slopes", "type": "slopes", "count": 5},
    }
    for slopes, sensor in sensors.items():
        sensor["reference"] = stored(bench, f"reference{slopes}", random.normal(size=slopes))
        sensor |= calibration if "width" in sensor else {}
    configure(bench, list(sensors.values()), sum(sensors), [{"name": "dm", "actuators": 40}])
    built_in = results(bench)
    assert 0 < np.mean(built_in[0][:, :10] == 0) < 0.5
    for sensor in sensors.values():
        add_plugin(bench, ANY_SENSOR, sensor["name"], sensor=sensor["name"])
    check_same(results(bench, threads), built_in)

    gains = np.arange(1.0, 6)
    bench.config["plugins"][0]["parameters"] = {"gain": stored(bench, "gains", gains)}
    reference, slopes = np.load(bench.folder / "reference10.npy"), built_in[0][:, :10]
    expected = np.where(slopes == 0, 0, (slopes + reference) * np.tile(gains, 2) - reference)
    assert_allclose(results(bench, threads)[0][:, :10], expected, atol=1e-5)


def test_parameters_are_live_checked_shown_and_recorded(bench):
    configure_slopes(bench)
    add_plugin(bench, REMEMBERING)
    controller = bench.run("--closed", "--record", bench.folder / "night", "--record-pixels", 1)
    loop = tau0.connect(bench.address)
    echo, matrix = "plugins[0].parameters.echo", "plugins[0].parameters.matrix"
    declared = [
        {"name": "echo", "default": -0.25, "least": -1, "most": 1, "shape": []},
        {"name": "matrix", "default": 0, "least": 0, "most": 0, "shape": [3, 5]},
    ]
    assert loop.system()["plugins"] == [{"name": "own", "sensor": None, "parameters": declared}]
    assert loop.status()["parameters"][echo] == -0.25
    values, slopes = np.arange(15, dtype="f4").reshape(3, 5), np.array([1, 0, 2, 0, -1])
    refusals = [
        ({echo: 1.5}, "from -1 to 1"),
        ({matrix: values.T}, "3 × 5"),
        ({matrix: values * np.nan}, "finite"),
        ({"plugins.own.parameters.ecko": 0}, "unknown key"),
        *(({f"plugins[0].{key}": 1}, "cannot change") for key in ("name", "library", "argument", "deadline_us")),
        ({"plugins": None}, "cannot change"),
        ({"plugins[1].library": bench.folder / "own.so"}, "cannot change"),
        ({"mirrors[0].numerator": [0.5, 0.5]}, "IIR filter, but a filter plug-in"),
        ({"controller.pseudo_open_loop.interaction": values.T}, "cannot be on beside a filter plug-in"),
    ]
    for settings, words in refusals:
        with pytest.raises(tau0.InputError, match=words):
            loop.set(settings)

    with tau0.LockStep(bench.path) as telescope:
        assert_array_equal(telescope.step(slopes), 0)
        loop.set({"plugins.own.parameters.matrix": values})
        assert_array_equal(loop.get(matrix), values)
        push = values @ slopes
        assert_array_equal([telescope.step(slopes), telescope.step(slopes)], [push, 0.75 * push])
        bench.ctl("set", "plugins.own.parameters.echo=0.5")
        assert_array_equal(telescope.step(slopes), (1 + 0.5 * 1.75) * push)
        loop.set({matrix: None})
        assert_array_equal(telescope.step(slopes), 0.5 * (1.75 + 1.875) * push)
    assert f"{echo}=0.5" in bench.tau0("ctl", "--at", bench.address, "status")
    assert "plugins.own.parameters.matrix=" in bench.tau0("--complete", "ctl", "--at", bench.address, "set", "plu")
    controller.popen.terminate()
    controller.ends_with(0)

    changes = list(tau0.Recording(bench.folder / "night").changes.values())
    assert [change[echo] for change in changes[:4]] == [-0.25, -0.25, 0.5, 0.5]
    assert_array_equal(changes[1][matrix], values)
    assert changes[3][matrix] is None
    assert "own.so" not in (bench.folder / "night/recording.json").read_text()
    assert "5 commands confirmed" in bench.tau0("replay", bench.folder / "night", "--verify", "--plugins", bench.path)


def library(fields, parameters="{0}", version="TAU0_PLUGIN_VERSION"):
    return f"""#include <tau0_plugin.h>
        static const tau0_parameter list[] = {{{parameters}}};
        static int stage() {{ return 0; }}
        static const tau0_plugin plugin = {{.version = {version}, .parameters = list, {fields}}};
        const tau0_plugin* tau0_describe_plugin(void) {{ return &plugin; }}"""


def declaring(*parameters):
    return library(f".filter = (void*)stage, .parameter_count = {len(parameters)}", ", ".join(parameters))


@pytest.mark.parametrize(
    ("source", "keys", "words"),
    [
        (INTEGRATOR, {"library": "absent.so"}, "absent.so: cannot open"),
        (INTEGRATOR, {"library": "libm.so.6"}, "libm.so.6: cannot open"),
        (INTEGRATOR, {"library": "config.json"}, "invalid ELF header"),
        ("int other;", {}, "has no tau0_describe_plugin"),
        (library("", version=99), {}, "version 99 of the interface"),
        (library(""), {}, "either measure or filter"),
        (declaring('{"Gain"}'), {}, "lower-case letters"),
        (declaring('{"a"}', '{"a"}'), {}, '"a" is declared twice'),
        (declaring('{"a", 2, 0, 1}'), {}, "not within its range"),
        (declaring('{"a", .rows = TAU0_WINDOW}'), {}, "no length for this stage"),
        (declaring(*['{"a"}'] * 17), {}, "up to 16 parameters"),
        (INTEGRATOR, {"sensor": "wfs"}, "belongs to no sensor"),
        (INTEGRATOR, {"parameters": {"dead_bend": 1}}, 'did you mean "dead_band"'),
        (INTEGRATOR, {"parameters": {"dead_band": -1}}, "plugins[0].parameters.dead_band"),
        (REMEMBERING, {"argument": "it has a reason"}, 'plug-in "own": it has a reason'),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_a_bad_library_or_entry_is_refused(bench, source, keys, words):
    configure_slopes(bench)
    add_plugin(bench, source, **keys)
    assert words in processing(bench, status=2)


def test_plug_ins_need_the_cpu_engine_and_a_stage_of_their_own(bench):
    configure_slopes(bench)
    add_plugin(bench, INTEGRATOR)
    assert "auto chose cpu (plug-ins run in the CPU engine only)" in processing(bench)
    assert "CPU engine only" in processing(bench, "--engine", "cuda", status=2)
    add_plugin(bench, INTEGRATOR, "second")
    assert '"own" replaces that stage already' in processing(bench, status=2)


@needs_mpi
@pytest.mark.slow
def test_plug_ins_are_refused_under_mpirun(bench):
    configure_slopes(bench)
    add_plugin(bench, INTEGRATOR)
    assert "start it without mpirun" in processing(bench, status=2, **launch(2))
