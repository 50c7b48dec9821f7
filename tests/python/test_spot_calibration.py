"""tau0 calibrate spot, and the spots and references that a whole calibration takes."""

import numpy as np
from calibrating import error_of
from numpy.testing import assert_allclose, assert_array_equal
from numpy_optics import CELLS, WINDOW

SPOT = "sensors[0].spot"


def start(lab, centroider="matched-filter"):
    optics = lab.build()
    lab.bench.config["sensors"][0] |= {"centroider": centroider, "spot_fwhm": 4}
    lab.start()
    image = optics.peak * optics.cameras[0].light(optics.aberration)
    return image.reshape(CELLS, WINDOW, CELLS, WINDOW).swapaxes(1, 2).reshape(-1, WINDOW, WINDOW)


def test_the_step_measures_writes_and_sets_each_subapertures_spot(lab):
    spots = start(lab)
    lab.set_true_dark()
    assert "wfs0: 36 of 36 subapertures" in lab.calibrate("spot", "--out", "spot.fits", "--apply", "--frames", 30)
    assert error_of(lab.array("spot.fits"), np.maximum(spots - 6, 0)) < 0.01
    assert_array_equal(lab.loop.get(SPOT), lab.array("spot.fits"))


def test_the_step_needs_a_centroider_with_a_spot(lab):
    lab.start()
    assert "no sensor's centroider has a spot" in lab.calibrate("spot", "--apply", status=2)


def test_a_whole_calibration_takes_a_matched_filters_spot_first(lab):
    spots = start(lab)
    lab.calibrate_all()
    sensor = lab.json("out/config.json")["sensors"][0]
    assert (sensor["spot"], "spot_fwhm" in sensor) == ("spot.fits", False)
    assert error_of(lab.array("out/spot.fits"), spots) < 0.01
    assert_array_equal(lab.loop.get(SPOT), lab.array("out/spot.fits"))
    assert lab.residual_after_closing() < 0.15


def test_a_reference_is_measured_without_the_truth_offset(lab):
    optics = lab.start()
    lab.set_true_dark()
    lab.loop.set({"sensors[0].truth_offset": np.full(2 * CELLS**2, 0.5)})
    lab.calibrate("reference", "--out", "reference.fits")
    assert_allclose(lab.array("reference.fits"), optics.aberration, atol=0.02)


def test_a_matched_filter_stays_one_when_the_geometry_is_found_anew(lab):
    lab.build().repeats_frames = True
    lab.bench.config["sensors"][0] |= {"centroider": "matched-filter", "grid": {"count": [CELLS - 1, CELLS]}}
    lab.bench.config["reconstructor"]["matrix"] = None
    lab.start()
    lab.set_true_dark()
    lab.calibrate("spot", "--apply", "--frames", 8)
    lab.calibrate("geometry", "--type", "shack-hartmann", "--out", "geometry", "--apply")
    (sensor,) = lab.loop.system()["sensors"]
    assert (sensor["centroider"], len(sensor["sites"])) == ("matched-filter", CELLS**2)
