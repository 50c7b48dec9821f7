"""A calibration measures the right matrix within each of a mirror's limits, or says why it cannot."""

import numpy as np
import pytest
from calibrating import error_of

TILT = np.tile(np.linspace(-0.3, 0.3, 7), 7)


def start(lab, **keys):
    optics = lab.build(["slopes"])
    optics.slope_noise = 0.001
    mirror = lab.bench.config["mirrors"][0]
    if "range" in keys:
        del mirror["limit"]
    for key, value in {"grid": np.ones((7, 7)), **keys}.items():
        if isinstance(value, np.ndarray):
            np.save(lab.folder / f"{key}.npy", value)
        mirror[key] = f"{key}.npy" if isinstance(value, np.ndarray) else value
    return lab.start()


@pytest.mark.parametrize(
    "keys",
    [
        {"range": [0, 4], "offset": 0.05},
        {"range": np.array([TILT - 0.02, TILT + 3]), "offset": TILT},
        {"max_difference": 0.15, "offset": TILT},
        {"max_stroke": 10, "offset": TILT},
        {"max_difference": 4, "max_stroke": 100, "limit": 0.5},
    ],
    ids=lambda keys: "-".join(keys),
)
def test_pokes_stay_clear_of_the_limits(lab, keys):
    optics = start(lab, **keys)
    assert "warning" not in lab.calibrate_all()
    assert error_of(lab.array("out/interaction.fits"), optics.interaction()) < 0.06
    assert lab.json("out/calibration.json")["mirrors"][0]["delay_frames"] == pytest.approx(2, abs=0.1)


def test_an_offset_at_the_end_of_the_range_is_named(lab):
    optics = start(lab, range=[0, 4])
    output = lab.calibrate("interaction", "--out", "imat.fits", status=1)
    assert "its offset is at an end of its range" in output
    assert "set mirrors[0].offset" in output
    assert optics.largest_command == 0

    lab.loop.set({"mirrors[0].offset": np.where(np.arange(49) == 8, 0, 1.0)})
    assert "leaves room for 1" in lab.calibrate("interaction", "--out", "imat.fits", "--amplitude", 1.5, status=2)
    assert "at a limit, so they were not measured: 8." in lab.calibrate("interaction", "--out", "imat.fits")


@pytest.mark.parametrize(
    "options", [(), ("--amplitude", 3), ("--method", "push-pull", "--amplitude", 2), ("--modes", "modes.npy")]
)
def test_the_matrix_is_that_of_the_mirror_with_its_disabled_and_slaved_actuators(lab, options):
    optics = start(lab, disabled=[3], slaved=[24], user_offset=0.1)
    motion = np.eye(49)
    motion[3, 3] = motion[24, 24] = 0
    motion[24, [17, 23, 25, 31]] = 0.25
    modes = np.random.default_rng(4).normal(size=(49, 12))
    np.save(lab.folder / "modes.npy", modes)
    assert "disabled or slaved, so they were not measured: 3, 24." in lab.calibrate_all(*options)
    truth = optics.interaction() @ motion @ (modes if "--modes" in options else np.eye(49))
    assert error_of(lab.array("out/interaction.fits"), truth) < 0.01


def test_a_step_waits_for_the_walk_after_opening(lab):
    optics = start(lab, max_step=0.5)
    lab.calibrate_all()
    rest = optics.aberration
    optics.aberration = rest + optics.responses[0] @ np.eye(49)[24]
    lab.loop.close_loop()
    lab.wait_for_frames(50)
    lab.loop.set({"mirrors[0].max_step": 0.001})
    optics.steps = [[0] * 7 + [1]]
    optics.aberration = rest
    optics.pause_s = 0.001
    lab.loop.open_loop()
    lab.calibrate("reference", "--out", "reference.fits", "--frames", 1)
    assert np.abs(lab.array("reference.fits") - rest).max() < 0.005
