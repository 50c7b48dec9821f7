"""tau0 calibrate optical-gain on a small linear bench, whose matrix sees each mode by a known share."""

import re

import numpy as np
import pytest
from astropy.io import fits
from harness import eventually
from pictures import Picture
from tuning import ModalObservation, SmallObservation, calibrate_small

SHARES = np.linspace(0.25, 0.7, 36)


@pytest.fixture(scope="module")
def calibration(tmp_path_factory):
    return calibrate_small(tmp_path_factory.mktemp("calibration"))


@pytest.fixture
def bench(tmp_path, calibration):
    with ModalObservation(tmp_path, calibration) as observation:
        path = tmp_path / "modal-matrix.npy"
        np.save(path, SHARES[:, None] * np.load(path))
        observation.light.write_text("lamp")
        yield observation


def command(bench, *arguments):
    return ["calibrate", "optical-gain", "--at", bench.address, *arguments]


def check_gains(found, truth):
    assert np.median(found / truth) == pytest.approx(1, abs=0.1)
    assert found == pytest.approx(truth, rel=0.3)


@pytest.mark.slow
def test_it_finds_the_gains_and_an_unknown_delay_and_changes_nothing(bench):
    bench.optics["mirrors"][0]["delay_frames"] = 3
    bench.config["blocks"][2]["closed"] = False
    rtc, _ = bench.start()
    (bench.folder / "gains.fits").write_text("earlier")
    output = bench.tau0(*command(bench, "--out", bench.folder / "gains.fits"))
    check_gains(fits.getdata(bench.folder / "gains.fits"), SHARES)
    assert (bench.folder / "earlier-0001/gains.fits").read_text() == "earlier"
    drawn = Picture(bench.folder / "gains.fits.svg")["Optical gain"].points("line s1")[1]
    assert drawn == pytest.approx(fits.getdata(bench.folder / "gains.fits"), abs=0.01)
    assert float(re.search(r"the delay is (\S+) to", output)[1]) == pytest.approx(3, abs=0.2)
    assert (rtc.get("controller.optical_gain") == 1).all()
    assert rtc.status()["loop"] == "closed"


@pytest.mark.slow
def test_compensated_gains_stay_stable_if_the_sensor_wins_back_all_its_gain(bench):
    bench.config["blocks"][0]["closed"] = False
    rtc, _ = bench.start()
    output = bench.tau0(*command(bench, "--apply", "--frames", 512, "--amplitude", 0.005))
    assert "lowered in" in output
    assert float(re.search(r"the delay is (\S+) to", output)[1]) == pytest.approx(2, abs=0.2)
    optical, modal = rtc.get("controller.optical_gain"), rtc.get("controller.modal_gain")
    check_gains(optical, SHARES)
    # With two frames of delay, the loop is stable up to a gain of 1.
    worst = bench.config["controller"]["gain"] * modal / optical
    assert (worst < 0.95).all()
    assert (worst[:2] > 0.6).all()
    assert (modal[-4:] == 1).all()


def test_a_signal_takes_the_dither_away(bench):
    rtc, _ = bench.start()
    process = bench.spawn(*command(bench, "--frames", 10_000_000))
    eventually(lambda: rtc.status()["disturbance"])
    assert "a disturbance is playing" in bench.tau0(*command(bench), status=1)
    process.popen.terminate()
    assert "interrupted" in process.ends_with(1)
    assert rtc.status()["disturbance"] is None


def test_it_refuses_a_dither_that_is_not_seen_and_a_loop_that_opens(bench):
    bench.optics["mirrors"][0]["dead"] = list(range(45))
    rtc, _ = bench.start()
    assert "the dither is not seen" in bench.tau0(*command(bench, "--apply", "--frames", 512), status=1)
    assert (rtc.get("controller.optical_gain") == 1).all()
    rtc.set({"disturbance.sequence": None})  # The status still has one that has played to its end.
    process = bench.spawn(*command(bench, "--frames", 10_000_000))
    eventually(lambda: rtc.status()["disturbance"])
    bench.ctl("open")
    assert 'state is "open"' in process.ends_with(1)
    assert rtc.status()["disturbance"] is None
    assert 'state is "open"' in bench.tau0(*command(bench), status=1)


def test_it_refuses_a_zonal_loop(tmp_path, calibration):
    with SmallObservation(tmp_path, calibration) as bench:
        bench.run()
        assert "the loop is zonal" in bench.tau0(*command(bench), status=2)


@pytest.mark.real_time
def test_a_failure_in_a_later_round_puts_the_earlier_gains_back(bench):
    rtc, _ = bench.start()
    process = bench.spawn(*command(bench, "--apply", "--frames", 15_000))
    process.wait_for("lowered in")
    bench.ctl("hold")
    assert "the earlier gains are back" in process.ends_with(1)
    assert (rtc.get("controller.optical_gain") == 1).all()
    assert (rtc.get("controller.modal_gain") == 1).all()


@pytest.mark.slow
def test_it_follows_a_gain_that_rises_and_gives_the_modal_gains_back(bench):
    rtc, _ = bench.start()
    process = bench.spawn(*command(bench, "--apply", "--continuous"))
    process.wait_for("lowered in")
    rtc.set({"reconstructor.matrix": rtc.get("reconstructor.matrix") / SHARES[:, None]})
    eventually(lambda: rtc.get("controller.optical_gain").min() > 0.85)
    process.popen.terminate()
    process.ends_with(0)
    check_gains(rtc.get("controller.optical_gain"), np.ones(36))
    assert (rtc.get("controller.modal_gain") == 1).all()
    assert rtc.status()["loop"] == "closed"
