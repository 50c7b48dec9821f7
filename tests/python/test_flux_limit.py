"""A dark sets `min_flux`, so that the engine finds noise dark and a faint star lit."""

import json
import tempfile
from pathlib import Path

import numpy as np
import pytest
from numpy_optics import READ_NOISE

KEY = "sensors[0].min_flux"


def limit_of(lab):
    return lab.loop.status()["parameters"][KEY]


def lit_share(lab, peak, count=600, config=None, noise=None):
    """Of the slopes of fresh frames, through `tau0 process` with what is in force or with this configuration."""
    camera = lab.optics.cameras[0]
    random = np.random.default_rng(8)
    light = np.broadcast_to(peak * camera.light(lab.optics.aberration), (count, *camera.dark.shape))
    frames = camera.dark + random.poisson(light) + (noise or (lambda *a: random.normal(0, READ_NOISE, a)))(*light.shape)
    np.save(lab.folder / "frames.npy", np.round(frames).astype("u2"))
    if not config:
        config, live = "in-force.json", lab.loop.status()["parameters"]
        sensor = camera.entry | {name: live[f"sensors[0].{name}"] for name in ("threshold", "min_flux")}
        for name in ("dark", "flat"):
            np.save(lab.folder / f"{name}.npy", lab.loop.get(f"sensors[0].{name}"))
            sensor[name] = f"{name}.npy"
        np.save(lab.folder / "matrix.npy", np.zeros((49, 72), "f4"))
        np.save(lab.folder / "reference.npy", np.full(72, 9, "f4"))  # So that no lit slope is 0.
        sensor["reference"] = "reference.npy"
        changed = {"sensors": [sensor], "reconstructor": {"matrix": "matrix.npy"}}
        (lab.folder / config).write_text(json.dumps(lab.bench.config | changed))
    out = Path(tempfile.mkdtemp(dir=lab.folder))
    lab.bench.tau0("process", config, "frames.npy", "--engine", "cpu", "--out", out, cwd=lab.folder)
    return np.mean(lab.array(out / "slopes.fits") != 0)


def start_in_the_dark(lab, kind="shack-hartmann", **keys):
    optics = lab.build([kind])
    optics.cameras[0].entry |= keys
    optics.switch.write_text("off")
    return lab.start()


@pytest.mark.parametrize(("kind", "faint"), [("shack-hartmann", 25), ("pyramid", 3), ("pixels", 3)])
def test_all_leaves_a_limit_in_force_and_in_its_configuration(lab, kind, faint):
    lab.build([kind])
    lab.start()
    lab.calibrate_all()
    assert lab.json("out/config.json")["sensors"][0]["min_flux"] == limit_of(lab) > 0
    assert lit_share(lab, 0, config="out/config.json") == 0
    assert lit_share(lab, faint, config="out/config.json") > 0.99
    if kind != "shack-hartmann":
        mean_of_noise = (4 if kind == "pyramid" else 1) * READ_NOISE / np.sqrt(2 * np.pi)
        assert limit_of(lab) > 1.5 * mean_of_noise


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "keys", "faint"),
    [
        ("shack-hartmann", {}, 40),
        ("shack-hartmann", {"threshold": 2}, 30),
        ("shack-hartmann", {"threshold": 18, "flat": 3}, 25),
        ("shack-hartmann", {"centroider": "brightest", "brightest": 4}, 40),
        ("shack-hartmann", {"centroider": "weighted", "spot_fwhm": 2}, 20),
        ("pyramid", {"threshold": 6}, 3),
        ("pixels", {"threshold": 4, "flat": 2}, 3),
    ],
)
def test_the_limit_suits_the_threshold_the_flat_and_the_centroider(lab, kind, keys, faint):
    optics = start_in_the_dark(lab, kind, **keys)
    # So the dark has the same frames whenever it begins.
    optics.before_frame = lambda: setattr(optics, "random", np.random.default_rng(optics.number % 100))
    lab.wait_for_frames(2)
    lab.calibrate("dark", "--apply", "--frames", 100, "--pixels-every", 1)
    assert lit_share(lab, 0) == 0
    assert lit_share(lab, faint) > 0.99


def test_a_new_dark_replaces_the_limit_of_the_last(lab):
    start_in_the_dark(lab)
    assert KEY in lab.calibrate("dark", "--out", "dark.fits")
    assert limit_of(lab) == 0
    lab.calibrate("dark", "--apply", "--threshold-sigmas", 3)
    first = limit_of(lab)
    lab.calibrate("dark", "--apply", "--threshold-sigmas", 1, "--frames", 8)
    assert limit_of(lab) > 2 * first
    assert lit_share(lab, 0) == 0
    lab.loop.set({"sensors[0].flat": np.full((36, 36), 10, "f4")})
    lab.calibrate("dark", "--apply", "--threshold-sigmas", 3)
    assert limit_of(lab) == pytest.approx(10 * first, rel=0.3)


def test_a_limit_that_noise_passes_is_raised(lab):
    start_in_the_dark(lab, min_flux=0.5)
    assert "(it was 0.5)" in lab.calibrate("dark", "--apply", "--threshold-sigmas", 3)
    assert lit_share(lab, 0) == 0


def test_a_limit_goes_with_the_threshold_that_it_was_measured_for(lab):
    start_in_the_dark(lab)
    lab.calibrate("dark", "--apply")
    first = limit_of(lab)
    assert "warning" not in lab.calibrate("dark", "--apply", "--threshold-sigmas", 3)
    assert limit_of(lab) < first / 4


@pytest.mark.parametrize("given", [500, 500.001])
def test_a_limit_far_above_the_noise_stays_with_a_warning(lab, given):
    start_in_the_dark(lab, min_flux=given)
    for output in (lab.calibrate("dark", "--apply", "--threshold-sigmas", 3), lab.calibrate_all()):
        assert f"warning: {KEY} stays {given}, though" in output
    assert lab.json("out/config.json")["sensors"][0]["min_flux"] == limit_of(lab) == given


def test_hot_pixels_and_cosmic_rays_do_not_shut_out_a_faint_star(lab):
    optics = start_in_the_dark(lab, threshold=6)
    camera, random = optics.cameras[0], np.random.default_rng(3)
    plain = camera.dark.copy()

    def disturb():
        camera.dark = plain.copy()
        camera.dark[7, 8] += random.poisson(3000)
        camera.dark[20, optics.number // 70 % 6 * 6] += 5000 * (optics.number % 70 == 0)

    optics.before_frame = disturb
    lab.calibrate("dark", "--apply", "--pixels-every", 1)
    assert 4 * READ_NOISE < limit_of(lab) < 8 * READ_NOISE


def test_the_limit_covers_the_long_tail_of_an_emccd(lab):
    optics = start_in_the_dark(lab, threshold=6)
    camera, random = optics.cameras[0], np.random.default_rng(3)
    plain = camera.dark.copy()

    def spurious_charge(*shape):
        return random.exponential(40, shape) * (random.random(shape) < 0.005)

    charges = spurious_charge(100, *plain.shape)  # So the dark has the same ones whenever it begins.
    optics.before_frame = lambda: setattr(camera, "dark", plain + charges[optics.number % 100])
    lab.calibrate("dark", "--apply", "--frames", 100, "--pixels-every", 1)
    optics.close()
    camera.dark = plain
    assert lit_share(lab, 0, 2000, noise=lambda *a: spurious_charge(*a) + random.normal(0, READ_NOISE, a)) < 2e-4
    assert lit_share(lab, 400) > 0.99  # Peaks of ten photons.
