"""The centroiders and control laws as a user meets them: configured, changed live, recorded, replayed and exported."""

import time

import aotpy
import numpy as np
import pytest
import tau0
from astropy.io import fits
from harness import HOST_GPU_PROGRAM
from numpy.testing import assert_allclose
from udp_camera import Camera

SIDE, WINDOWS, ACTUATORS = 6, 4, 7
POL = "controller.pseudo_open_loop"


@pytest.fixture
def arrays(bench):
    """Four windows, a mirror of five actuators, and a tip-tilt mirror that takes its offload."""
    random = np.random.default_rng(1)
    arrays = {
        "matrix": random.uniform(-0.3, 0.3, (ACTUATORS, 2 * WINDOWS)),
        "interaction": random.uniform(-0.5, 0.5, (2 * WINDOWS, ACTUATORS)),
        "offload": random.uniform(-0.5, 0.5, (2, 5)),
        "spot": random.uniform(0.1, 1, (WINDOWS, SIDE, SIDE)),
        "frames": random.integers(1, 4000, (24, 2 * SIDE, 2 * SIDE), dtype="u2"),
    }
    for name, values in arrays.items():
        np.save(bench.folder / f"{name}.npy", values)
    sink = bench.config["mirrors"][0]["sink"]
    sensor = {"name": "wfs", "type": "shack-hartmann", "width": 12, "height": 12, "window": SIDE}
    offload = {"from": "dm", "matrix": "offload.npy", "gain": 0.1}
    bench.config = {
        "format": 1,
        "rate_hz": 1000,
        "lock_step": True,
        "sensors": [sensor | {"grid": {"count": [2, 2]}, "source": bench.config["sensors"][0]["source"]}],
        "reconstructor": {"matrix": "matrix.npy"},
        "controller": {"gain": 0.4, "leak": 0.02},
        "mirrors": [
            {"name": "dm", "actuators": 5, "limit": 50, "sink": sink, "remove_piston": True},
            {"name": "tt", "actuators": 2, "limit": 50, "sink": sink + "-tt", "offload": offload},
        ],
    }
    return arrays


def process(bench, status=0):
    out = bench.folder / "out"
    text = bench.tau0(
        "process", bench.save(), bench.folder / "frames.npy", "--engine", "cpu", "--out", out, status=status
    )
    return text if status else (fits.getdata(out / "slopes.fits"), fits.getdata(out / "commands.fits"))


def centre_of_gravity(windows):
    along = np.arange(SIDE) - (SIDE - 1) / 2
    flux = windows.sum((-1, -2))
    return np.hstack([windows.sum(-2) @ along / flux, windows.sum(-1) @ along / flux])


def correlation_peaks(windows, spots):
    """By FFT, with no shift at [3, 3]."""
    maps = np.fft.fftshift(np.fft.ifft2(np.fft.fft2(windows) * np.fft.fft2(spots).conj()).real, (-1, -2))
    peaks = []
    for c in maps.reshape(-1, SIDE, SIDE):
        y, x = np.add(np.unravel_index(c[2:5, 2:5].argmax(), (3, 3)), 2)
        for place, values in [(x, c[y, x - 1 : x + 2]), (y, c[y - 1 : y + 2, x])]:
            bend, slope, _ = np.polyfit([-1, 0, 1], values, 2)
            peaks.append(place - 3 + (np.clip(-slope / (2 * bend), -0.5, 0.5) if bend < 0 else 0))
    return np.reshape(peaks, (-1, WINDOWS, 2)).transpose(0, 2, 1).reshape(len(windows), -1)


def test_each_centroider_gives_what_numpy_does(bench, arrays):
    windows = arrays["frames"].reshape(-1, 2, SIDE, 2, SIDE).swapaxes(2, 3).reshape(-1, WINDOWS, SIDE, SIDE) * 1.0
    floor = np.sort(windows.reshape(-1, WINDOWS, SIDE**2))[..., -10, None, None]
    gaussian = 0.5 ** (((np.arange(SIDE) - 2.5) / 1.5) ** 2)
    plain = bench.config["sensors"][0]
    for keys, expected in [
        ({"centroider": "weighted", "spot": "spot.npy"}, centre_of_gravity(windows * arrays["spot"])),
        ({"centroider": "weighted", "spot_fwhm": 3}, centre_of_gravity(windows * np.outer(gaussian, gaussian))),
        ({"centroider": "matched-filter"}, centre_of_gravity(windows)),
        ({"centroider": "brightest", "brightest": 9}, centre_of_gravity(np.maximum(windows - floor, 0))),
        ({"centroider": "correlation", "spot": "spot.npy", "max_shift": 1}, correlation_peaks(windows, arrays["spot"])),
    ]:
        bench.config["sensors"][0] = plain | keys
        assert_allclose(process(bench)[0], expected, atol=1e-4, err_msg=str(keys))


def add_laws(config):
    config["controller"] |= {"numerator": [1, -0.3, 0.1], "denominator": [1, -0.8, -0.2]}
    config["controller"]["pseudo_open_loop"] = {"interaction": "interaction.npy", "delay_frames": 2.5}
    config["mirrors"][1] |= {"numerator": 0.5, "denominator": [1, -1]}


def test_the_laws_give_what_numpy_does(bench, arrays):
    add_laws(bench.config)
    slopes, commands = process(bench)
    r, d = arrays["matrix"], arrays["interaction"]
    dm, inputs, tt = [np.zeros(5)] * 3, [np.zeros(5)] * 2, np.zeros(2)
    for s, command in zip(slopes, commands, strict=True):
        inputs.append(-0.4 * (dm[-1] + r[:5] @ (s - d[:, :5] @ (dm[-2] + dm[-3]) / 2)))
        tt = 0.98 * tt - 0.5 * 0.4 * r[5:] @ s + 0.1 * arrays["offload"] @ dm[-1]
        wanted = inputs[-1] - 0.3 * inputs[-2] + 0.1 * inputs[-3] + 0.98 * (0.8 * dm[-1] + 0.2 * dm[-2])
        dm.append(wanted - wanted.mean())
        assert_allclose(command, [*dm[-1], *tt], atol=1e-5)


def record_with_changes(bench, arrays, engine):
    add_laws(bench.config)
    bench.config["sensors"][0] |= {"centroider": "weighted", "spot_fwhm": 4}
    folder, frames = bench.folder / "night", iter(arrays["frames"])
    with Camera(bench) as camera:
        controller = bench.run("--closed", "--record", folder, "--record-pixels", 1, engine=engine)
        for action in [
            ["status"],
            ["set", f"sensors.wfs.spot={bench.folder}/spot.npy", "mirrors.tt.offload.gain=0.2"],
            ["hold"],
            ["close"],
            ["set", "mirrors.dm.numerator=[0.5, 0.25]", f"{POL}.delay_frames=1"],
            ["set", f"{POL}.interaction=null"],
        ]:
            bench.ctl(*action)
            for _ in range(3):
                camera.send(next(frames))
        loop = tau0.connect(bench.address)
        loop.set({f"{POL}.interaction": arrays["interaction"], "mirrors[0].numerator": [1, 0.5]})
        assert_allclose(loop.get(f"{POL}.interaction"), arrays["interaction"], rtol=1e-6)
        assert_allclose(loop.get("sensors[0].spot"), arrays["spot"], rtol=1e-6)
        assert_allclose(loop.get("mirrors[1].offload.matrix"), arrays["offload"], rtol=1e-6)
        parameters = camera.send(next(frames))["parameters"]
    assert (parameters["mirrors[0].numerator"], parameters[f"{POL}.delay_frames"]) == ([1, 0.5], 1)
    bench.ctl("stop")
    controller.ends_with(0)
    return folder


@pytest.mark.parametrize("engine", ["cpu", "cuda"])
def test_live_changes_of_the_laws_replay_bit_for_bit(bench, arrays, engine):
    folder = record_with_changes(bench, arrays, engine)
    program = {"program": HOST_GPU_PROGRAM} if engine == "cuda" else {}
    assert "19 commands confirmed" in bench.tau0("replay", folder, "--verify", **program)


def test_a_recording_and_its_export_have_the_laws(bench, arrays):
    folder = record_with_changes(bench, arrays, "cpu")
    first, *_, off, last = tau0.Recording(folder).changes.values()
    assert (first[f"{POL}.delay_frames"], off[f"{POL}.interaction"]) == (2.5, None)
    assert (last["mirrors[0].numerator"], last["mirrors[1].offload.gain"]) == ([1, 0.5], 0.2)
    assert_allclose(last["sensors[0].spot"], arrays["spot"], rtol=1e-6)

    bench.tau0("export", folder, "--aot", bench.folder / "aot.fits", "--frames", 3)
    system = aotpy.AOSystem.read_from_file(bench.folder / "aot.fits")
    assert_allclose(system.loops[0].time_filter_num.data, [[0.04, -0.12, 0.4]], rtol=1e-6)
    assert_allclose(system.loops[0].time_filter_den.data, [[0, -0.196, -0.784, 1]], rtol=1e-6)
    assert_allclose(system.loops[1].time_filter_num.data, [[0.2]], rtol=1e-6)
    assert "weighted" in system.wavefront_sensors[0].centroiding_algorithm
    assert all(word in system.config for word in ("pseudo open-loop", "piston", "offload"))


def test_a_replay_picks_a_filter_up_in_mid_run(bench, arrays):
    folder = record_with_changes(bench, arrays, "cpu")
    with fits.open(folder / "pixels-000000.fits", mode="update") as file:
        file[1].data = file[1].data[np.arange(19) != 1]
    # The second frame lacks its pixels, and the two after it need its correction.
    assert "16 commands confirmed" in bench.tau0("replay", folder, "--verify", "--partial")


@pytest.mark.parametrize("engine", ["cpu", "cuda"])
def test_a_matched_filter_is_renewed_replayed_and_exported(bench, arrays, engine):
    bench.config["sensors"][0] |= {"centroider": "matched-filter", "spot_fwhm": 2}
    folder, along = bench.folder / "night", np.arange(SIDE) - 2.5
    spot = np.rint(900 * np.outer(0.5 ** ((along - 0.4) ** 2), 0.5 ** (along**2 / 4)))
    frame = np.tile(spot, (2, 2)).astype("u2")
    with Camera(bench) as camera:
        controller = bench.run("--closed", "--record", folder, "--record-pixels", 1, engine=engine)
        camera.send(frame)
        tau0.connect(bench.address).set({"sensors[0].spot": spot, "sensors[0].read_noise": 7})
        camera.send(frame)
        camera.send(arrays["frames"][0])
    bench.ctl("stop")
    controller.ends_with(0)
    recording = tau0.Recording(folder)
    assert [change["sensors[0].read_noise"] for change in recording.changes.values()][-1] == 7
    assert_allclose(recording.frames["slopes"][1], centre_of_gravity(np.array([[spot] * WINDOWS]))[0], atol=1e-5)
    program = {"program": HOST_GPU_PROGRAM} if engine == "cuda" else {}
    assert "3 commands confirmed" in bench.tau0("replay", folder, "--verify", **program)
    bench.tau0("export", folder, "--aot", bench.folder / "aot.fits")
    system = aotpy.AOSystem.read_from_file(bench.folder / "aot.fits")
    assert "matched-filter" in system.wavefront_sensors[0].centroiding_algorithm


@pytest.mark.parametrize(
    ("section", "keys", "message"),
    [
        ("sensors", {"centroider": "weigted"}, 'did you mean "weighted"'),
        ("sensors", {"centroider": "weighted"}, 'needs "spot" or "spot_fwhm"'),
        ("sensors", {"centroider": "matched-filter", "spot_fwhm": 2, "window": 2}, "3 to 32"),
        ("sensors", {"centroider": "matched-filter", "spot_fwhm": 2, "counts_per_electron": 0}, "counts_per_electron"),
        ("sensors", {"read_noise": 3}, 'needs "centroider": "matched-filter"'),
        ("sensors", {"brightest": 3}, 'needs "centroider": "brightest"'),
        ("sensors", {"centroider": "brightest", "brightest": 37}, "36"),
        ("sensors", {"centroider": "correlation", "spot_fwhm": 2, "max_shift": 3}, "max_shift"),
        ("sensors", {"centroider": "correlation", "spot": "matrix.npy"}, "6 × 6"),
        ("sensors", {"centroider": "correlation", "spot": "even.npy"}, "has no peak"),
        ("sensors", {"centroider": "weighted", "spot": "even.npy"}, "negative weight"),
        ("controller", {"denominator": [-1, 1]}, "needs to start with 1"),
        ("controller", {"denominator": [1, -2.1, 1.1]}, "outside the unit circle"),
        ("controller", {"numerator": [1] * 10}, "numerator"),
        ("controller", {"pseudo_open_loop": {"interaction": "matrix.npy"}}, "looks transposed"),
        ("controller", {"pseudo_open_loop": {"interaction": "interaction.npy", "delay_frames": 0}}, "delay_frames"),
        ("mirrors", {"offload": {"from": "dm", "matrix": "offload.npy", "gain": 0.1}}, "another mirror"),
        ("mirrors", {"offload": {"from": "tt", "matrix": "offload.npy", "gain": 0.1}}, "in a circle"),
        ("reconstructor", {"matrix": None}, "a closed loop needs a matrix"),
    ],
)
def test_what_does_not_fit_is_refused_with_its_cause(bench, arrays, section, keys, message):
    np.save(bench.folder / "even.npy", np.full((SIDE, SIDE), -1.0))
    entry = bench.config[section]
    (entry[0] if isinstance(entry, list) else entry).update(keys)
    assert message in process(bench, status=2)


def test_a_loop_without_a_matrix_closes_only_once_it_has_one(bench, arrays):
    bench.config["reconstructor"]["matrix"] = None
    bench.run()
    bench.ctl("set", "controller.gain=0.2")
    assert "without a matrix" in bench.ctl("close", status=1)
    assert "needs a number" in bench.ctl("set", "controller.numerator=[1,true]", status=2)
    bench.ctl("set", f"reconstructor.matrix={bench.folder}/matrix.npy")
    assert bench.ctl("close")["loop"] == "closed"


@pytest.mark.real_time
def test_in_lock_step_a_pause_is_no_fault(bench, arrays):
    bench.config["safety"] = {"silence_us": 1000}
    with Camera(bench) as camera:
        bench.run("--closed")
        for frame in arrays["frames"][:3]:
            camera.send(frame)
            time.sleep(0.3)
        status = bench.ctl("status")
    assert (status["loop"], status["alarms"], status["frames"]["sent"]) == ("closed", [], 3)
