"""tau0 calibrate with sensors that are slower than the loop, optional, or a truth sensor."""

from itertools import groupby

import numpy as np
import pytest
from calibrating import error_of
from numpy_optics import HEAD, READ_NOISE, Optics, grid_response, tilt_response


class SlowOptics(Optics):
    """Each camera exposes for `divisors` frames of the loop, and numbers its own. The first is at the full rate."""

    def __init__(self, lab, kinds, divisors, **options):
        super().__init__(lab.bench, kinds, **options)
        lab.optics = self
        self.divisors = divisors
        self.unlit, self.silent = set(), set()
        self.blind_to = {}  # For a camera, the mirror that is not in its beam.
        self._exposures = np.zeros((len(kinds), len(self.aberration)))
        for camera, divisor in zip(self.cameras, divisors, strict=True):
            camera.entry["rate_hz"] = 1000 / divisor
        self.number = -1

    def _frame(self, camera, slopes):
        index = self.cameras.index(camera)
        if (mirror := self.blind_to.get(index)) is not None:
            slopes = slopes - self.responses[mirror] @ self.commands[mirror][-2]
        self._exposures[index] += slopes / self.divisors[index]
        if (self.number + 1) % self.divisors[index] != 0 and self.number > 0:
            return np.zeros(0)
        frame = super()._frame(camera, self._exposures[index])
        self._exposures[index] = 0
        if index in self.unlit:
            frame = np.round(camera.dark + self.random.normal(0, READ_NOISE, frame.shape)).astype("<u2")
        return np.zeros(0) if index in self.silent else frame

    def _send_frames(self):
        for data, address, divisor in reversed(list(zip(self._frames, self._addresses, self.divisors, strict=True))):
            if data:
                number = (self.number + 1) // divisor
                head = HEAD.pack(0, 0, 0, 0, 1, number if divisor > 1 else self.number, 0, 1, 1, len(data), 0)
                self._sender.sendto(head + data, address)


def rows(array, sensor):
    return array[72 * sensor : 72 * (sensor + 1)]


def test_all_waits_for_a_slow_sensor_but_not_for_a_truth_sensor(lab):
    optics = SlowOptics(lab, ["slopes", "shack-hartmann", "slopes"], [1, 4, 100], responses=[grid_response(3)])
    optics.cameras[1].entry["optional"] = True
    optics.cameras[2].entry["truth"] = {}
    poked = []
    optics.before_frame = lambda: poked.append(optics.commands[0][-1].tobytes() * optics.commands[0][-1].any().item())
    lab.start()
    output = lab.calibrate_all()
    assert "warning" not in output
    assert lab.json("out/calibration.json")["mirrors"][0]["delay_frames"] == pytest.approx(2, abs=0.05)
    measured = lab.array("out/interaction.fits")
    for sensor in (0, 1):
        assert error_of(rows(measured, sensor), rows(optics.interaction(), sensor)) < 0.05
    assert not rows(measured, 2).any()
    assert not rows(lab.array("out/matrix.fits").T, 2).any()
    # The noise of 100 frames, and not that of 25 which came four times each.
    assert np.std(lab.array("out/dark-wfs1.fits") - optics.cameras[1].dark) < 1.2 * READ_NOISE / 10
    for sensor in range(3):
        assert np.abs(lab.array(f"out/reference-wfs{sensor}.fits") - optics.aberration).max() < 0.015
    assert max(len(list(frames)) for shape, frames in groupby(poked) if shape) < 50


def test_a_mirror_that_only_a_slow_sensor_sees_is_measured(lab):
    optics = SlowOptics(lab, ["slopes", "slopes"], [1, 4], responses=[grid_response(2), tilt_response()])
    optics.blind_to[0] = 1
    lab.start()
    lab.calibrate("interaction", "--out", "imat.fits", "--amplitude", 1)
    measured = lab.array("imat.fits")[:, -2:]
    assert error_of(rows(measured, 1), tilt_response()) < 0.02
    assert np.abs(rows(measured, 0)).max() < 0.02


def test_the_zeros_of_a_lost_sensor_are_never_averaged(lab):
    optics = SlowOptics(lab, ["slopes", "shack-hartmann"], [1, 1], responses=[grid_response(2)])
    optics.cameras[1].entry |= {"optional": True, "min_flux": 100}
    lab.start()
    lab.loop.set({"sensors[1].dark": optics.cameras[1].dark, "sensors[1].threshold": 6})
    optics.before_frame = lambda: setattr(optics, "unlit", {1} if optics.number % 47 < 6 else set())
    lab.calibrate("reference", "--out", "reference.fits", "--sensor", "wfs1")
    assert error_of(lab.array("reference.fits"), optics.aberration) < 0.05
    lab.calibrate("interaction", "--out", "imat.fits")
    assert error_of(rows(lab.array("imat.fits"), 1), optics.responses[0]) < 0.05


def test_a_silent_optional_sensor_is_named_and_holds_up_no_other(lab):
    optics = SlowOptics(lab, ["shack-hartmann", "shack-hartmann"], [1, 4])
    optics.cameras[1].entry["optional"] = True
    optics.switch.write_text("off")
    lab.start()
    lab.wait_for_frames(20)
    optics.silent.add(1)
    assert 'sensor "wfs1" is silent' in lab.calibrate("dark", "--out", "dark.fits", status=1)
    lab.calibrate("dark", "--out", "dark.fits", "--sensor", "wfs0")


def test_a_gain_that_is_too_high_for_a_slow_sensor_is_refused(lab):
    optics = SlowOptics(lab, ["slopes", "slopes"], [1, 8], responses=[grid_response(2)])
    optics.cameras[1].entry["gain"] = 1
    lab.start()
    assert "sensors[1].gain is 1, but" in lab.calibrate_all("--keep-dark", status=1)


@pytest.mark.parametrize(
    ("signs", "fault"), [((1, 1), None), ((-1, 1), "wrong sign"), ((1, -1), "one or two actuators")]
)
def test_the_check_of_a_tomographic_matrix_judges_dms_and_steering_mirrors_apart(lab, signs, fault):
    tilts = tilt_response()
    response = grid_response(3) - tilts @ np.linalg.pinv(tilts) @ grid_response(3)
    optics = lab.build(["slopes"], [response, 30 * tilts])
    optics.slope_noise = 1e-4
    np.save(lab.folder / "polc.npy", optics.interaction())
    np.save(lab.folder / "matrix.npy", np.linalg.pinv(optics.interaction(), 1e-4) * np.repeat(signs, [9, 2])[:, None])
    lab.bench.config["reconstructor"]["matrix"] = "matrix.npy"
    lab.bench.config["controller"]["pseudo_open_loop"] = {"interaction": "polc.npy", "delay_frames": 2}
    lab.start()
    assert (fault or "right sign") in lab.calibrate("check", "--amplitude", 1, status=1 if fault else 0)
