"""tau0 ctl save, load and get."""

import json
import os
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest
import tau0
from astropy.io import fits
from exporting import stored
from plain_http import array_in_force, form, request
from plugin_libraries import INTEGRATOR, add_plugin
from small_loop import ACTUATORS, MODES, SLOPES, make_small, slopes_of

RANDOM = np.random.default_rng(3)
FRAMES = np.array([slopes_of(seed) for seed in range(12)])


def normal(*shape, scale=0.05):
    return RANDOM.normal(0, scale, shape).astype("f4")


def files_in(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def imported(bench):
    stored(bench, "r", -np.load(bench.folder / "r.npy").T)
    bench.config["reconstructor"] |= {"transpose": True, "negate": True}
    bench.config["mirrors"][0]["grid"] = stored(bench, "grid", np.array([[5, 4, 3, -1], [0, 1, 2, -1]]))
    return {"mirrors[0].slaved": [1], "mirrors[0].max_difference": 0.3, "mirrors[0].range": (-0.3, np.arange(1, 7) / 7)}


def modal(bench):
    make_small(bench, modal=True)
    bench.config |= {"blocks": [{"name": "low", "count": 2}, {"name": "high"}], "offsets": [{"name": "probe"}]}
    arrays = {"controller.modal_gain": 1 + normal(MODES), "controller.modal_limit": np.array([0.1, np.inf, 1, 1])}
    return arrays | {"blocks.low.limit": 0.07, "blocks.high.closed": False, "offsets.probe.shape": normal(ACTUATORS)}


def pseudo_open(bench):
    bench.config["controller"] |= {"pseudo_open_loop": {"interaction": None}, "numerator": [0.7, 0.3]}
    key = "controller.pseudo_open_loop"
    return {f"{key}.interaction": normal(SLOPES, ACTUATORS, scale=1), f"{key}.delay_frames": 1.7}


def predicting(_):
    arrays = {"weights": normal(ACTUATORS, 1, 2), "sources": np.arange(ACTUATORS)[:, None]}
    arrays |= {"newest": np.full(ACTUATORS, 0.5), "interaction": normal(SLOPES, ACTUATORS)}
    return {f"controller.predictor.{key}": values for key, values in arrays.items()}


def with_plugin(bench):
    add_plugin(bench, INTEGRATOR)
    return {"plugins.own.parameters.dead_band": 0.1}


def limited(_):
    return {"mirrors[0].limit": 0.3, "mirrors[0].max_step": 0.1, "mirrors[0].disabled": [2]}


@pytest.mark.parametrize("prepare", [limited, imported, modal, pseudo_open, predicting, with_plugin])
def test_a_saved_state_gives_the_live_commands_wherever_it_is_moved(bench, prepare, tmp_path_factory):
    make_small(bench)
    changes = prepare(bench) | {"controller.gain": 1 / 3, "sensors[0].reference": normal(SLOPES)}
    bench.config["safety"] |= {"runaway_frames": 0}
    bench.run("--closed")
    rtc = tau0.connect(bench.address)
    for array in bench.folder.glob("*.npy"):
        array.unlink()
    rtc.set(changes)
    assert bench.ctl("save", bench.folder / "state")["version"] == 2
    state = shutil.move(bench.folder / "state", tmp_path_factory.mktemp("elsewhere"))
    with tau0.LockStep(bench.path) as camera:
        live = [camera.step(frame) for frame in FRAMES]
    np.save(bench.folder / "frames.npy", FRAMES)
    bench.tau0("process", f"{state}/config.json", "frames.npy", "--engine", "cpu", "--out", "again", cwd=bench.folder)
    assert np.array_equal(fits.getdata(bench.folder / "again/commands.fits"), live)

    assert bench.ctl("load", state)["ignored"] == []
    bench.ctl("save", bench.folder / "second")
    assert files_in(bench.folder / "second") == files_in(state)


def test_a_state_with_pixels_gives_the_live_commands(bench):
    bench.config |= {"lock_step": True}
    bench.config["sensors"][0] |= {"centroider": "weighted", "spot_fwhm": 3}
    bench.run("--closed")
    tau0.connect(bench.address).set({"sensors[0].dark": 99.5, "sensors[0].threshold": 7.3})
    bench.ctl("save", bench.folder / "state")
    frames = RANDOM.integers(100, 900, (5, 128, 128), "u2")
    with tau0.LockStep(bench.path) as camera:
        live = [camera.step(frame) for frame in frames]
    np.save(bench.folder / "frames.npy", frames)
    bench.tau0("process", "state/config.json", "frames.npy", "--engine", "cpu", "--out", "again", cwd=bench.folder)
    assert np.array_equal(fits.getdata(bench.folder / "again/commands.fits"), live)
    saved = json.loads((bench.folder / "state/config.json").read_text())
    assert (saved["sensors"][0]["dark"], saved["sensors"][0]["threshold"], saved["mirrors"][0]["limit"]) == (
        99.5,
        7.3,
        1,
    )


@pytest.mark.parametrize("prepare", [limited, modal, predicting])
def test_a_load_undoes_changes_in_one_version_and_leaves_a_closed_loops_state_alone(bench, prepare):
    make_small(bench)
    changes = prepare(bench)
    bench.run("--closed", "--record", bench.folder / "night", "--record-pixels", 1)
    rtc = tau0.connect(bench.address)
    rtc.set(changes)
    bench.ctl("save", bench.folder / "state")
    rtc.set({"controller.gain": 0.1, "mirrors[0].user_offset": 0.01, "mirrors[0].safe_shape": 0.1})
    assert bench.ctl("load", bench.folder / "state")["version"] == 4
    live = []
    with tau0.LockStep(bench.path) as camera:
        for number, frame in enumerate(FRAMES):
            if number == 6:
                receipt = bench.ctl("load", bench.folder / "state/config.json")
            live.append(camera.step(frame))
    assert (receipt["loop"], receipt["rebuilt"], receipt["first_frame"]) == ("closed", False, 6)
    assert "is not set" in bench.ctl("get", "mirrors.dm.safe_shape", status=2)
    np.save(bench.folder / "frames.npy", FRAMES)
    bench.tau0("process", "state/config.json", "frames.npy", "--engine", "cpu", "--out", "again", cwd=bench.folder)
    assert np.array_equal(fits.getdata(bench.folder / "again/commands.fits"), live)
    bench.ctl("stop")
    assert "12 commands confirmed" in bench.tau0("replay", bench.folder / "night", "--verify")


def test_a_save_is_of_one_version_while_others_change_the_loop(bench):
    matrix = make_small(bench).astype("f4")
    bench.config["controller"]["gain"] = 1
    bench.run()
    is_done = threading.Event()

    def change():
        rtc, gain = tau0.connect(bench.address), 1
        while not is_done.is_set():
            gain = 1 if gain < 1e-3 else gain / 2
            rtc.set({"controller.gain": gain, "reconstructor.matrix": matrix * np.float32(gain)})

    thread = threading.Thread(target=change)
    thread.start()
    try:
        folders = [bench.folder / f"state{turn}" for turn in range(5)]
        for folder in folders:
            bench.ctl("save", folder)
    finally:
        is_done.set()
        thread.join()
    for folder in folders:
        saved = json.loads((folder / "config.json").read_text())
        gain = np.float32(saved["controller"]["gain"])
        assert np.array_equal(fits.getdata(folder / saved["reconstructor"]["matrix"]), matrix * gain)


def test_a_save_overwrites_nothing_and_leaves_the_disturbance_out(bench):
    make_small(bench)
    bench.config["disturbance"] = {"sequence": stored(bench, "pokes", normal(3, ACTUATORS)), "first_frame": 50}
    bench.run()
    before = bench.path.read_text()
    assert "exists already" in bench.ctl("save", bench.folder, status=2)
    (bench.folder / "state").mkdir()
    (bench.folder / "state/reconstructor-matrix.fits").write_text("mine")
    assert "exists already" in bench.ctl("save", bench.folder / "state", status=2)
    assert [path.read_text() for path in (bench.folder / "state").iterdir()] == ["mine"]
    assert bench.path.read_text() == before
    assert "disturbance is left out" in bench.tau0("ctl", "--at", bench.address, "save", bench.folder / "new")
    assert bench.ctl("load", bench.folder / "new")["disturbance"]["first_frame"] == 50


def test_a_load_that_is_refused_names_the_cause_and_changes_nothing(bench):
    make_small(bench)
    bench.run("--closed")
    stored(bench, "wrong", normal(ACTUATORS, SLOPES + 1))
    stored(bench, "wide", normal(ACTUATORS + 1, SLOPES))
    mirror, sensor = bench.config["mirrors"][0], bench.config["sensors"][0]
    for change, status, words in (
        ({"reconstructor": {"matrix": "absent.npy"}}, 2, "other.json: reconstructor.matrix: cannot open"),
        ({"reconstructor": {"matrix": "wrong.npy"}}, 2, "other.json: reconstructor.matrix: wrong.npy is 6 × 13"),
        ({"reconstructor": {"matrix": None}}, 1, "needs a matrix unless it is open"),
        ({"controller": {"gian": 1}}, 2, 'did you mean "gain"'),
        ({"controller": {"gain": 3}}, 2, "--force"),
        ({"mirrors": [mirror | {"name": "tt"}]}, 2, 'mirrors: found "tt", but this controller has "dm"'),
        ({"mirrors": [mirror | {"actuators": 7}], "reconstructor": {"matrix": "wide.npy"}}, 2, "found 7, but this"),
        (
            {"sensors": [sensor | {"count": 13}], "reconstructor": {"matrix": "wrong.npy"}},
            2,
            "sensors[0].count: found 13",
        ),
        ({"plugins": [{"name": "own", "library": "own.so"}]}, 2, 'plugins: found "own", but this controller has none'),
        ({"mirrors": [mirror | {"remove_piston": True}]}, 1, "must be rebuilt, which needs it open"),
    ):
        (bench.folder / "other.json").write_text(json.dumps(bench.config | change))
        assert words in bench.ctl("load", bench.folder / "other.json", status=status)
    assert "cannot open" in bench.ctl("load", bench.folder / "absent", status=2)
    assert bench.ctl("status")["version"] == 1


@pytest.mark.parametrize("is_rebuilt", [False, True])
def test_a_load_needs_force_to_protect_a_mirror_less_or_for_a_high_gain(bench, is_rebuilt):
    guards = {"limit": 0.5, "max_step": 0.1, "max_difference": 0.3, "max_stroke": 2, "disabled": [2]}
    make_small(bench, grid=stored(bench, "grid", np.ones((2, 3))), **guards)
    bench.run()
    other = bench.folder / "other.json"

    def load(*options, gain=0.5, status=0, **keys):
        mirror = bench.config["mirrors"][0] | {"remove_piston": is_rebuilt} | keys
        other.write_text(json.dumps(bench.config | {"mirrors": [mirror], "controller": {"gain": gain}}))
        return bench.ctl("load", other, *options, status=status)

    looser = {"limit": 0.6, "max_step": None, "max_difference": 0, "max_stroke": 3, "disabled": [3]}
    for key, value in looser.items():
        assert f"mirrors[0].{key}: it protects the mirror less" in load(**{key: value}, status=2)
    assert "no integrator is stable" in load(gain=30, status=2)
    assert load(limit=0.4, max_step=0.05, disabled=[2, 3])["rebuilt"] == is_rebuilt
    load("--force", gain=3, **looser)
    assert (bench.ctl("get", "mirrors.dm.limit"), bench.ctl("get", "controller.gain")) == (0.6, 3)


def test_uploads_keep_their_order_and_sign_through_any_load(bench):
    matrix = make_small(bench).astype("f4")
    imported(bench)
    bench.run()
    assert "own order and sign" in bench.tau0("ctl", "--at", bench.address, "save", bench.folder / "state")
    path = bench.folder / "state/config.json"
    for removes_piston in (False, True):
        saved = json.loads(path.read_text())
        saved["mirrors"][0]["remove_piston"] = removes_piston
        path.write_text(json.dumps(saved))
        assert bench.ctl("load", path)["rebuilt"] == removes_piston
        assert np.array_equal(array_in_force(bench, "reconstructor.matrix"), matrix)
        bench.ctl("set", f"reconstructor.matrix={bench.folder}/r.npy")
        assert np.array_equal(array_in_force(bench, "reconstructor.matrix"), matrix)


def test_a_request_cannot_name_a_file_an_address_or_a_library(bench):
    make_small(bench)
    add_plugin(bench, INTEGRATOR)
    bench.run()
    other = json.loads(bench.path.read_text())
    other["plugins"][0]["library"] = "absent.so"
    other["mirrors"][0] |= {"sink": "shm://elsewhere", "remove_piston": True}
    other["rate_hz"] = 500
    (bench.folder / "other.json").write_text(json.dumps(other))
    receipt = bench.ctl("load", bench.folder / "other.json")
    assert (receipt["rebuilt"], set(receipt["ignored"])) == (True, {"rate_hz", "mirrors[0].sink", "plugins[0].library"})
    bench.ctl("save", bench.folder / "state")
    saved = json.loads((bench.folder / "state/config.json").read_text())
    assert saved["mirrors"][0]["sink"] == bench.config["mirrors"][0]["sink"]
    assert saved["plugins"][0]["library"] == str(bench.folder / "own.so")

    other["reconstructor"]["matrix"] = str(bench.folder / "r.npy")
    body = form(config=json.dumps(other).encode()).replace(b'name="config"', b'name="config"; filename="c.json"')
    status, answer = request(
        bench, "POST", "/v1/load", body, {"Content-Type": "multipart/form-data; boundary=edge-of-part"}
    )
    assert (status, json.loads(answer)["hint"]) == (400, "the controller opens no file by its name")


def test_get_gives_what_set_takes_at_the_address_of_the_variable(bench):
    matrix = make_small(bench).astype("f4")
    bench.run()

    def ctl(*words, status=0, at=bench.address):
        return bench.tau0("ctl", *words, status=status, env=os.environ | {"TAU0_AT": at}, cwd=bench.folder)

    assert [ctl("get", key) for key in ("controller.gain", "mirrors.dm.closed", "mirrors.0.max_step")] == [
        "0.5\n",
        "true\n",
        "null\n",
    ]
    (bench.folder / "m.txt").write_text(ctl("get", "reconstructor.matrix"))
    for name in ("m.fits", "m.npy", "m.fits"):
        assert "6 × 12" in ctl("get", "reconstructor.matrix", "--out", name)
    assert (bench.folder / "earlier-0001/m.fits").exists()
    for name in ("m.txt", "m.fits", "m.npy"):
        ctl("set", f"reconstructor.matrix={name}")
        answer = json.loads(ctl("get", "reconstructor.matrix", "--json"))
        assert np.array_equal(np.array(answer["values"], "f4").reshape(answer["shape"]), matrix)
    assert 'did you mean "controller.gain"' in ctl("get", "gain", status=2)
    assert "config.json" in ctl("get", "reconstructor.matrix", "--out", "config.json", status=2)
    assert 'TAU0_AT: found "nowhere"' in ctl("status", status=2, at="nowhere")
    assert "loop        open" in ctl("status", "--at", bench.address, at="nowhere")
