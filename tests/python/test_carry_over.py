"""The configuration that tau0 calibrate all writes has what was set while the loop ran."""

import numpy as np
import pytest


@pytest.mark.parametrize("centroider", ["weighted", "brightest"])
def test_a_calibration_saves_the_live_values_that_it_was_made_with(lab, centroider):
    lab.build()
    sensor = lab.bench.config["sensors"][0]
    side = sensor["window"]
    spot = np.linspace(0.9, 1, side * side, dtype=np.float32).reshape(side, side)
    configured, live = {
        "weighted": ({"spot_fwhm": 1000}, {"sensors[0].spot": spot}),
        "brightest": ({"brightest": side * side}, {"sensors[0].brightest": side * side - 1}),
    }[centroider]
    sensor |= {"centroider": centroider, **configured}
    lab.bench.config["mirrors"][0] |= {"safe_shape": 0, "max_step": 0.9}
    lab.start()
    lab.loop.set(
        live
        | {"controller.leak": 0.125, "safety.ramp_frames": 7}
        | {"mirrors[0].safe_shape": None, "mirrors[0].max_step": None, "mirrors[0].numerator": [0.5, 0.5]}
    )
    lab.calibrate_all()

    saved = lab.json("out/config.json")
    if centroider == "weighted":
        assert np.array_equal(lab.array("out/" + saved["sensors"][0]["spot"]), spot)
        assert "spot_fwhm" not in saved["sensors"][0]
    else:
        assert saved["sensors"][0]["brightest"] == side * side - 1
    assert (saved["controller"]["leak"], saved["safety"]["ramp_frames"]) == (0.125, 7)
    mirror = saved["mirrors"][0]
    assert (mirror["safe_shape"], mirror["max_step"], mirror["numerator"]) == (None, None, [0.5, 0.5])
    assert "denominator" not in mirror
    assert "disturbance" not in saved
    np.save(lab.folder / "frames.npy", np.zeros((1, sensor["height"], sensor["width"]), np.uint16))
    lab.bench.tau0("process", "out/config.json", "frames.npy", "--out", "processed", cwd=lab.folder)


@pytest.mark.parametrize(
    ("configured", "live", "saved"),
    [
        ({"limit": 4}, {"range": (-2, 4)}, {"range": "range-0.fits"}),
        ({"range": [-2, 4]}, {"range": (-1, np.linspace(2, 3, 49))}, {"range": "range-0.fits"}),
        ({"range": [-2, 4], "disabled": [1]}, {"disabled": None}, {"range": [-2, 4], "disabled": None}),
        ({"limit": 4}, {"disabled": [3, 17], "slaved": [0]}, {"limit": 4, "disabled": [3, 17], "slaved": [0]}),
    ],
)
def test_live_limits_go_into_a_configuration_that_loads(lab, configured, live, saved):
    lab.build(["slopes"])
    np.save(lab.folder / "grid.npy", np.ones((7, 7)))
    mirror = lab.bench.config["mirrors"][0]
    del mirror["limit"]
    mirror |= {"grid": "grid.npy", **configured}
    lab.start()
    lab.loop.set({f"mirrors[0].{key}": value for key, value in live.items()})
    lab.calibrate_all()

    mirror = lab.json("out/config.json")["mirrors"][0]
    assert {key: mirror[key] for key in ("limit", "range", "disabled", "slaved") if key in mirror} == saved
    if saved.get("range") == "range-0.fits":
        assert np.array_equal(lab.array("out/range-0.fits"), lab.loop.get("mirrors[0].range"))
    np.save(lab.folder / "frames.npy", np.zeros((1, 72), np.float32))
    lab.bench.tau0("process", "out/config.json", "frames.npy", "--out", "processed", cwd=lab.folder)
