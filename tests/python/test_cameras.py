"""Raw frames, backgrounds, bad pixels and the windows' thresholds, through the real program and against numpy."""

import json

import numpy as np
import pytest
import tau0
from astropy.io import fits
from cameras import eight_amplifiers, packed
from harness import PROGRAM
from ports import reserve_port
from scipy.io import savemat

SIDE, WINDOW, DARK, THRESHOLD = 48, 4, 100, 8
VALID = np.hypot(*(np.indices((SIDE // WINDOW,) * 2) - 5.5)) < 4.5
WINDOWS = int(VALID.sum())
OCAM, MAP = eight_amplifiers(SIDE)


def configure(bench, **keys):
    np.save(bench.folder / "valid.npy", VALID)
    np.save(bench.folder / "map.npy", MAP)
    np.save(bench.folder / "r.npy", np.random.default_rng(0).normal(0, 0.01, (7, 2 * WINDOWS)))
    config = bench.config
    sensor = {"name": "wfs", "type": "shack-hartmann", "width": SIDE, "height": SIDE, "window": WINDOW, "dark": DARK}
    sensor |= {"grid": {"count": VALID.shape, "valid": "valid.npy"}, "threshold": THRESHOLD}
    config["sensors"] = [sensor | {"source": config["sensors"][0]["source"]} | keys]
    config["mirrors"] = [{"name": "dm", "actuators": 7, "limit": 10, "sink": config["mirrors"][0]["sink"]}]
    config |= {
        "reconstructor": {"matrix": "r.npy"},
        "lock_step": True,
        "telemetry": {"pixels_every": 1, "seconds": 0.1},
    }
    config.pop("simulator", None)
    return bench.save()


def make_images(count=4):
    random = np.random.default_rng(1)
    light = random.integers(0, 800, (count, SIDE, SIDE)) * np.kron(VALID, np.ones((WINDOW, WINDOW), int))
    return (light + random.integers(DARK - 3, DARK + 4, light.shape)).astype("u2")


def slopes_of(light, share=0, own=0):
    windows = light.reshape(len(light), len(VALID), WINDOW, -1, WINDOW).swapaxes(2, 3)[:, VALID] - THRESHOLD
    level = np.maximum(share * windows.max(axis=(2, 3)), own)
    windows = np.maximum(windows - level[..., None, None], 0)
    offsets = np.arange(WINDOW) - (WINDOW - 1) / 2
    return np.hstack([windows.sum(axis=axis) @ offsets / windows.sum(axis=(2, 3)) for axis in (2, 3)])


def process(bench, frames):
    np.save(bench.folder / "frames.npy", frames)
    bench.tau0("process", bench.save(), bench.folder / "frames.npy", "--engine", "cpu", "--out", bench.folder / "out")
    return [fits.getdata(bench.folder / f"out/{name}.fits") for name in ("slopes", "commands")]


def raw_frames(images, shape, places):
    raw = np.full((len(images), shape[0] * shape[1]), 1023, "u2")
    raw[:, places] = images
    return raw.reshape(-1, *shape)


IN_ORDER = np.arange(SIDE * SIDE).reshape(SIDE, SIDE)
READOUTS = {
    "map": (OCAM | {"pixel_map": "map.npy"}, (25, 144), MAP),
    "packed map": (OCAM | {"pixel_map": "map.npy", "packing": "Mono12Packed"}, (25, 144), MAP),
    "header rows": ({"header_rows": 2, "packing": "mono10p"}, (50, 48), IN_ORDER + 96),
    "prescan": (
        {"width": 52, "height": 49, "header_pixels": 3},
        (49, 52),
        np.arange(49 * 52).reshape(49, 52)[:48, 3:51],
    ),
    "Mono12p": ({"packing": "Mono12p"}, (48, 48), IN_ORDER),
    "Mono10Packed": ({"packing": "Mono10Packed"}, (48, 48), IN_ORDER),
}


@pytest.mark.parametrize("name", READOUTS)
def test_raw_frames_give_the_slopes_and_the_pictures_of_their_images(bench, name):
    readout, shape, places = READOUTS[name]
    images, night = make_images(), bench.folder / "night"
    raw = raw_frames(images, shape, places)
    sent = packed(raw, readout["packing"]) if "packing" in readout else raw
    options = ("--closed", "--engine", "cpu", "--record", night, "--record-pixels", "1")
    with tau0.launch(configure(bench, readout=readout, background={}), *options, program=PROGRAM) as (_, link):
        live = [link.step(frame) for frame in sent]
    assert np.array_equal(fits.getdata(night / "pixels-000000.fits")["PIXELS_0"], images)
    bench.tau0("replay", night, "--verify")
    assert np.array_equal(process(bench, raw)[1], live)
    slopes, commands = process(bench, images)
    assert np.array_equal(commands, live)
    assert np.allclose(slopes, slopes_of(images - float(DARK)), atol=2e-3)


@pytest.mark.parametrize("readout", [{"header_pixels": 6, "packing": "Mono12p"}, READOUTS["map"][0]])
def test_the_simulator_sends_raw_frames_over_udp(bench, readout):
    configure(bench, readout=readout, source=f"udp://127.0.0.1:{reserve_port()}")
    commands = process(bench, make_images())[1]
    bench.run("--closed")
    bench.sim("--replay", bench.folder / "frames.npy", "--lock-step", "--out", bench.folder / "sim").ends_with(0)
    assert np.array_equal(fits.getdata(bench.folder / "sim/commands.fits"), commands)


def test_a_map_may_be_a_list_in_text_and_is_saved_with_the_state(bench):
    (bench.folder / "map.txt").write_text("".join(f"{number}," for number in MAP.flat))
    configure(bench, readout=OCAM | {"pixel_map": "map.txt"}, background={}, peak_share=0.2)
    raw = raw_frames(make_images(), (25, 144), MAP)
    commands = process(bench, raw.reshape(len(raw), -1))[1]
    bench.run()
    bench.ctl("save", bench.folder / "saved")
    assert not bench.ctl("load", bench.folder / "saved")["rebuilt"]
    bench.path = bench.folder / "saved/config.json"
    bench.config = json.loads(bench.path.read_text())
    assert np.array_equal(process(bench, raw)[1], commands)


def test_raw_frames_may_be_a_matlab_stack(bench):
    configure(bench, readout=READOUTS["map"][0])
    images = make_images()
    savemat(bench.folder / "raw.mat", {"raw": np.moveaxis(raw_frames(images, (25, 144), MAP), 0, -1)})
    bench.tau0("process", bench.path, bench.folder / "raw.mat", "--engine", "cpu", "--out", bench.folder / "mat")
    assert np.array_equal(fits.getdata(bench.folder / "mat/commands.fits"), process(bench, images)[1])


def test_a_drifting_background_and_a_frame_counter_leave_the_slopes_alone(bench):
    images = make_images()
    spoilt = (images + np.array([0, 60, -40, 300])[:, None, None]).astype("u2")
    spoilt[:, [0, 20], [0, 20]] = 20000 + np.arange(4)[:, None]
    bad, unlit = np.zeros((2, SIDE, SIDE))
    bad[[0, 20], [0, 20]] = unlit[:3] = 1
    np.save(bench.folder / "bad.npy", bad)
    np.save(bench.folder / "unlit.npy", unlit)
    level = images[:, unlit > bad].mean(axis=1)[:, None, None]
    wanted = slopes_of((images - level) * (1 - bad))
    configure(bench, background={"pixels": "unlit.npy"}, bad_pixels="bad.npy")
    assert np.allclose(process(bench, spoilt)[0], wanted, atol=1e-5)
    bench.config["sensors"][0]["background"] = {}
    assert np.allclose(process(bench, spoilt)[0], wanted, atol=2e-3)
    del bench.config["sensors"][0]["background"]
    assert not np.allclose(process(bench, spoilt)[0], wanted, atol=0.05)


def test_thresholds_change_while_the_loop_runs_and_replay(bench):
    images, night = make_images(1), bench.folder / "night"
    own = np.random.default_rng(2).uniform(0, 400, WINDOWS)
    options = ("--closed", "--engine", "cpu", "--record", night, "--record-pixels", "1")
    with tau0.launch(configure(bench), *options, program=PROGRAM) as (rtc, link):
        for share, thresholds in (0.3, None), (0.3, own), (0, own), (0, None):
            rtc.set({"sensors.wfs.peak_share": share, "sensors.wfs.window_thresholds": thresholds})
            link.step(images[0])
        with pytest.raises(tau0.InputError, match="must not be negative"):
            rtc.set({"sensors.wfs.window_thresholds": -own})
    wanted = [slopes_of(images - float(DARK), *pair)[0] for pair in ((0.3, 0), (0.3, own), (0, own), (0, 0))]
    assert np.allclose(fits.getdata(night / "frames-000000.fits")["SLOPES"], wanted, atol=1e-5)
    bench.tau0("replay", night, "--verify")


def test_an_export_tells_of_bad_pixels_and_the_background(bench):
    night, bad = bench.folder / "night", np.eye(SIDE)[::-1]
    options = ("--closed", "--engine", "cpu", "--record", night)
    with tau0.launch(configure(bench, background={}), *options, program=PROGRAM) as (rtc, link):
        link.step(make_images()[0])
        rtc.set({"sensors.wfs.bad_pixels": bad, "sensors.wfs.peak_share": 0.1})
        link.step(make_images()[1])
    output = bench.tau0("export", night, "--aot", bench.folder / "aot.fits")
    assert np.array_equal(fits.getdata(bench.folder / "aot.fits", "FLAT_0"), [np.ones_like(bad), 1 - bad])
    assert "background was subtracted" in output
    assert "only the recording has them: PEAK_SHARE_0" in output


def inverse_of(places, size):
    inverse = np.full(size, -1)
    inverse[places] = IN_ORDER
    return inverse


MAPPED = {"readout": OCAM | {"pixel_map": "array.npy"}}
UNLIT = {"background": {"pixels": "array.npy"}}
REFUSALS = {
    "tau0 needs the inverse": (MAPPED, inverse_of(MAP, 3600)),
    "seems to count from 1": (MAPPED, MAP + 1),
    "a raw pixel of its own": (MAPPED, MAP // 2),
    "readout.width and readout.height": ({"readout": {"pixel_map": "map.npy"}}, 0),
    "a pixel_map and a header": ({"readout": OCAM | {"pixel_map": "map.npy", "header_rows": 1}}, 0),
    "cannot hold 48 header pixels": ({"readout": {"height": SIDE, "header_rows": 1}}, 0),
    "needs a pixel_map": ({"readout": OCAM}, 0),
    "a multiple of 4": ({"readout": {"packing": "Mono10p", "header_pixels": 2}}, 0),
    "need a pixel_type of u16": ({"readout": {"packing": "Mono10p"}, "pixel_type": "u8"}, 0),
    "only whole rows": ({"readout": {"header_pixels": 2}}, 0),
    "may have 67108864 pixels": ({"readout": {"width": 60000, "height": 60000}}, 0),
    "cannot go straight to the GPU": (
        {"readout": {"header_rows": 1}, "source": "udp://127.0.0.1:9", "assembled_by": "gpu"},
        0,
    ),
    "remove one of the two": (
        {"readout": {"packing": "Mono10p"}, "source": "gige://127.0.0.1", "camera": {"pixel_format": "Mono12"}},
        0,
    ),
    "it looks inverted": (UNLIT, np.kron(VALID, np.ones((WINDOW, WINDOW)))),
    "marks no pixel": (UNLIT, np.zeros((SIDE, SIDE))),
    "mark unlit pixels in a mask": ({"background": {}, "grid": {"count": [12, 12]}}, 0),
    "leaves no pixel for the background": ({"background": {}, "bad_pixels": "array.npy"}, np.ones((SIDE, SIDE))),
    "such as 0.1 for 10%": ({"peak_share": 20}, 0),
    "which the 10 bits": ({"readout": {"packing": "Mono10p"}}, 0),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_refusals_name_the_cause(bench, cause):
    keys, array = REFUSALS[cause]
    np.save(bench.folder / "array.npy", array)
    np.save(bench.folder / "frames.npy", make_images(1) + 500)
    arguments = (configure(bench, **keys), bench.folder / "frames.npy", "--out", bench.folder / "out")
    assert cause in bench.tau0("process", *arguments, status=2)
