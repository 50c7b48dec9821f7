"""From a new camera to a closed loop in one controller, which rebuilds its loop for a new geometry."""

import json
import os
import socket

import numpy as np
import pytest
import tau0
from calibrating import Lab
from harness import eventually
from plain_http import TOKEN, request
from plugin_libraries import INTEGRATOR, add_plugin
from small_loop import ACTUATORS, MODES, SLOPES, make_small, slopes_of


def start_unknown(lab, **keys):
    """The controller has the configuration of tau0 init custom."""
    optics = lab.build()
    optics.repeats_frames = True
    sensor, mirror = lab.bench.config["sensors"][0], lab.bench.config["mirrors"][0]
    options = {"rate": 1000, "source": sensor["source"], "width": 36, "height": 36, "sink": mirror["sink"]}
    options |= {"actuators": 49, "limit": 4} | keys
    words = [f"--{key}={value}" for key, value in options.items()]
    lab.bench.tau0("init", "custom", "mine", "--lock-step", *words, cwd=lab.folder)
    lab.bench.config = lab.json("mine/config.json")
    return lab.start()


def slopes_of_controller(bench):
    return json.loads(request(bench, "GET", "/v1/system")[1])["slopes"]


def test_one_command_takes_a_new_camera_to_a_closed_loop(lab):
    optics = start_unknown(lab)
    output = lab.calibrate("all", "--geometry", "shack-hartmann", "--out", "out", *optics.switches())
    assert "wfs: 36 spots on a grid of 6 × 6" in output
    assert output.endswith("the loop is safe to close\n")
    lab.loop = tau0.connect(lab.bench.address)
    assert lab.residual_after_closing() < 0.1
    assert lab.controller.popen.poll() is None
    assert (lab.folder / "out/geometry/overlay.png").exists()
    assert not lab.bench.ctl("load", lab.folder / "out")["rebuilt"]


@pytest.mark.slow
def test_a_new_geometry_keeps_the_former_calibration_and_the_same_one_changes_nothing(lab):
    optics = start_unknown(lab)
    geometry = ("geometry", "--type", "shack-hartmann", "--out", "found")
    lab.calibrate(*geometry)
    assert slopes_of_controller(lab.bench) == 2
    optics.switch.write_text("off")
    lab.wait_for_frames(2)
    assert 'sensor "wfs" shows no light' in lab.calibrate(*geometry, "--apply", status=2)
    optics.switch.write_text("lamp")
    lab.calibrate(*geometry, "--apply")
    lab.calibrate("all", "--out", "out", *optics.switches())
    matrix = lab.bench.ctl("get", "reconstructor.matrix")
    again = ("all", "--geometry", "shack-hartmann", "--out", "again", "--keep-dark")
    for option in ("--optics", "--grid", "--modes"):
        assert "typo" in lab.calibrate(*again, option, "typo", status=2)
    assert not (lab.folder / "again").exists()
    assert "has this geometry already" in lab.calibrate(*geometry, "--apply")
    assert "load found/former-0001 goes back" in lab.calibrate(*geometry, "--apply", "--window", 4)
    assert "cannot close without a matrix" in lab.bench.ctl("close", status=1)
    assert lab.bench.ctl("load", lab.folder / "found/former-0001")["rebuilt"]
    assert lab.bench.ctl("get", "reconstructor.matrix") == matrix


def test_a_spot_for_other_windows_gives_way_to_the_centre_of_gravity(lab):
    lab.build().repeats_frames = True
    lab.bench.config["sensors"][0] |= {"centroider": "weighted", "spot_fwhm": 3}
    lab.start()
    output = lab.calibrate("geometry", "--type", "shack-hartmann", "--out", "found", "--window", 4, "--apply")
    assert "warning: the spot of the weighted centroider" in output
    sensor = lab.loop.system()["sensors"][0]
    assert (sensor["window"], sensor["centroider"]) == (4, "centre-of-gravity")


def other_loop(bench, **mirror):
    config = bench.config | {"mirrors": [bench.config["mirrors"][0] | {"remove_piston": True} | mirror]}
    (bench.folder / "other.json").write_text(json.dumps(config))
    return bench.folder / "other.json"


def test_the_mirror_does_not_jump_and_each_run_keeps_its_report(bench):
    make_small(bench, max_step=0.1, safe_shape=0.5)
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as mirror:
        mirror.bind(("127.0.0.1", 0))
        bench.config["mirrors"][0]["sink"] = "udp://{}:{}".format(*mirror.getsockname())
        controller = bench.run("--out", bench.folder / "run")
        cpus = json.loads(request(bench, "GET", "/v1/system")[1])["engine_cpus"]
        np.save(bench.folder / "frames.npy", [slopes_of(seed) for seed in range(12)])
        camera = json.loads(bench.path.read_text())
        del camera["mirrors"][0]["sink"]
        (bench.folder / "camera.json").write_text(json.dumps(camera))

        def send_frames():
            bench.tau0("sim", "camera.json", "--replay", "frames.npy", cwd=bench.folder)
            eventually(lambda: bench.ctl("status")["frame"] == 11)

        send_frames()
        assert "more than max_step beyond it" in bench.ctl("load", other_loop(bench, limit=0.2, safe_shape=0), status=1)
        assert bench.ctl("load", other_loop(bench, safe_shape=-0.5))["rebuilt"]
        assert json.loads(request(bench, "GET", "/v1/system")[1])["engine_cpus"] == cpus
        send_frames()
        bench.ctl("stop")
        controller.ends_with(0)
        mirror.setblocking(False)
        commands = [np.full(ACTUATORS, 0.5)]
        with pytest.raises(BlockingIOError):  # noqa: PT012
            while True:
                commands.append(np.frombuffer(mirror.recv(999)[-4 * ACTUATORS :], "<f4"))
    assert np.abs(np.diff(commands, axis=0)).max() <= 0.1
    assert (commands[-1] == -0.5).all()
    assert (bench.folder / "run/earlier-0001/report.json").exists()
    assert (bench.folder / "run/report.json").exists()


def test_a_loop_that_cannot_start_leaves_the_former_one_with_its_live_values(bench):
    make_small(bench)
    create = 'static void* create(const tau0_setup* s, const char** error) { if (s->outputs < 6) *error = "zonal only";'
    source = INTEGRATOR.read_text().replace("static int filter", create + " return 0; }\nstatic int filter")
    add_plugin(bench, source.replace(".filter =", ".create = create, .filter ="))
    bench.run()
    bench.ctl("set", "controller.gain=0.125")
    np.save(bench.folder / "m.npy", np.zeros((MODES, SLOPES)))
    modal = bench.config | {"reconstructor": {"matrix": "m.npy", "modes": "b.npy"}}
    (bench.folder / "modal.json").write_text(json.dumps(modal))
    output = bench.ctl("load", bench.folder / "modal.json", status=1)
    assert "the former runs again" in output
    assert "zonal only" in output
    assert bench.ctl("get", "controller.gain") == 0.125
    bench.ctl("close")
    with tau0.LockStep(bench.path) as camera:
        assert camera.step(slopes_of(0)).any()


def test_a_recording_keeps_its_geometry_and_its_loss_outlasts_its_run(bench):
    make_small(bench)
    controller = bench.run("--record", bench.folder / "night")
    assert "a recording holds only one geometry" in bench.ctl("load", other_loop(bench), status=1)
    (bench.folder / "night/events.fits").unlink()
    bench.ctl("record", "stop", status=1)
    assert bench.ctl("load", other_loop(bench))["rebuilt"]
    assert bench.ctl("status")["recording"] is None
    bench.ctl("stop")
    assert "night is not whole" in controller.ends_with(1)


def test_the_controller_takes_a_dark_and_a_reference_for_the_page(bench, monkeypatch):
    (bench.folder / "token").write_text(TOKEN)
    headers = {"Authorization": "Bearer " + TOKEN}

    def post(step):
        status, body = request(bench, "POST", "/v1/calibrate/" + step, headers=headers)
        return status, json.loads(body)

    with Lab(bench) as lab:
        optics = lab.build()
        lab.controller = bench.run("--token-file", bench.folder / "token")
        monkeypatch.setenv("TAU0_TOKEN", TOKEN)
        lab.loop = tau0.connect(bench.address)
        optics.start()
        assert request(bench, "POST", "/v1/calibrate/dark")[0] == 401
        status, refusal = post("dark")
        assert (status, "has light during the dark" in refusal["error"], bool(refusal["hint"])) == (409, True, True)
        optics.switch.write_text("off")
        lab.wait_for_frames(2)
        status, answer = post("dark")
        assert (status, answer["lines"][0].split()[:2]) == (200, ["dark", "wfs0:"])
        assert np.abs(lab.loop.get("sensors[0].dark") - optics.cameras[0].dark).max() < 1.5
        optics.switch.write_text("lamp")
        lab.wait_for_frames(2)
        assert post("reference")[0] == 200
        assert np.corrcoef(lab.loop.get("sensors[0].reference"), optics.aberration)[0, 1] > 0.95


def test_init_writes_only_what_a_controller_accepts(bench):
    def init(*words, status):
        known = ("--rate=500", "--source=shm://a", "--width=64", "--height=48", "--sink=shm://b", "--actuators=3")
        return bench.tau0("init", "custom", "mine", *known, *words, status=status, cwd=bench.folder)

    assert "needs --limit, or --low and --high" in init(status=2)
    assert "range of 0 to 1" in init("--low=0", "--high=1", "--offset=2", status=2)
    assert "cannot open" in init("--limit=1", "--offset=absent.fits", status=2)
    assert not (bench.folder / "mine").exists()
    (bench.folder / "flat.txt").write_text("0.4 0.5 0.6\n")
    init("--low=0", "--high=1", "--offset=flat.txt", status=0)
    assert "exists already" in init("--limit=1", status=2)
    mirror = json.loads((bench.folder / "mine/config.json").read_text())["mirrors"][0]
    assert (mirror["range"], os.path.samefile(mirror["offset"], bench.folder / "flat.txt")) == ([0, 1], True)
    assert "a preset has its own" in bench.tau0("init", "bench-sh", bench.folder / "x", "--rate=5", status=2)


@pytest.mark.slow
def test_the_cuda_engine_is_rebuilt_too(bench):
    matrix = make_small(bench)
    bench.run(engine="cuda")
    assert bench.ctl("load", other_loop(bench))["rebuilt"]
    assert bench.ctl("close")["loop"] == "closed"
    with tau0.LockStep(bench.path) as camera:
        correction = -0.5 * matrix @ slopes_of(0)
        assert camera.step(slopes_of(0)) == pytest.approx(correction - correction.mean(), abs=1e-5)
