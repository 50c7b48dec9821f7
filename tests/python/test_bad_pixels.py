"""`calibrate dark`, `all` and `geometry` mask the faulty pixels of a running controller's camera, and no others."""

import numpy as np
import pytest
from calibrating import error_of

KEY = "sensors[0].bad_pixels"
COUNTER, FLICKERING, STUCK, SATURATED, STEADY, USERS = (0, 0), (6, 17), (12, 29), (23, 6), (30, 12), (35, 35)
FAULTY = [COUNTER, FLICKERING, STUCK, SATURATED]


def start_with_faults(lab):
    optics = lab.build()
    optics.repeats_frames = True

    def spoil(frame):
        frame[COUNTER], frame[STUCK], frame[SATURATED] = optics.number, 900, 65535
        frame[FLICKERING] += optics.random.uniform(0, 1200)
        frame[STEADY] += 3000

    optics.spoil = spoil
    return optics


def masked(mask):
    return [tuple(pixel) for pixel in np.argwhere(mask)]


def switch(lab, light):
    lab.optics.switch.write_text(light)
    lab.wait_for_frames(2)


def mask_by_hand(lab):
    mask = np.zeros((36, 36))
    mask[USERS] = 1
    lab.loop.set({KEY: mask})


def test_a_dark_masks_what_it_cannot_remove_and_keeps_the_user_s_mask(lab):
    start_with_faults(lab)
    lab.start()
    mask_by_hand(lab)
    switch(lab, "off")
    output = lab.calibrate("dark", "--out", "dark.fits", "--apply", "--pixels-every", 1)
    assert "bad pixels: 1 counting, 1 saturated, 1 stuck, 1 flickering, 1 masked before" in output
    assert masked(lab.array("dark-bad-pixels.fits")) == masked(lab.loop.get(KEY)) == [*FAULTY, USERS]
    assert (lab.folder / "dark.png").read_bytes().startswith(b"\x89PNG")
    assert lab.loop.status()["parameters"]["sensors[0].min_flux"] < 100


def test_a_whole_calibration_is_not_misled_and_uses_a_steady_hot_pixel_again(lab):
    optics = start_with_faults(lab)
    lab.start()
    mask_by_hand(lab)
    output = lab.calibrate("geometry", "--type", "shack-hartmann", "--out", "found", "--apply")
    assert "has this geometry already" in output
    assert masked(lab.loop.get(KEY)) == [*FAULTY, STEADY, USERS]
    lab.calibrate("all", "--out", "out", *optics.switches())
    assert lab.json("out/config.json")["sensors"][0]["bad_pixels"] == "bad-pixels.fits"
    assert masked(lab.array("out/bad-pixels.fits")) == masked(lab.loop.get(KEY)) == [*FAULTY, USERS]
    assert (lab.folder / "out/dark.png").exists()
    assert np.abs(lab.array("out/reference.fits") - optics.aberration).max() < 0.02
    assert error_of(lab.array("out/interaction.fits"), optics.responses[0]) < 0.1


@pytest.mark.slow
def test_a_new_geometry_keeps_the_user_s_mask(lab):
    start_with_faults(lab)
    lab.start()
    mask_by_hand(lab)
    lab.calibrate("geometry", "--type", "shack-hartmann", "--out", "found", "--window", 4, "--apply")
    assert USERS in masked(lab.array("found/bad-pixels.fits"))
    assert np.array_equal(lab.loop.get(KEY), lab.array("found/bad-pixels.fits"))


def test_a_calibration_that_fails_leaves_no_mask(lab):
    optics = start_with_faults(lab)
    lab.start()
    off = optics.switches()[1]
    output = lab.calibrate("all", "--out", "out", "--light-off", off, "--lamp-on", "true", status=1)
    assert "1 counting" in output
    assert "has no light" in output
    assert "could not be put back" not in output
    lab.bench.ctl("save", lab.folder / "saved")
    assert not lab.json("saved/config.json")["sensors"][0].get("bad_pixels")
