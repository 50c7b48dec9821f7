"""analyze, optimize and calibrate optical-gain, while a predictor or a plug-in has the integrator's place."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
import tau0
from astropy.io import fits
from harness import eventually
from observing import analyze, limits
from tuning import ModalObservation, calibrate_small, optimize

FRAMES = 1100
INTEGRATOR = """
#include "tau0_plugin.h"
static int filter(void* instance, const tau0_setup* setup, const tau0_filter_work* work) {
  for (uint32_t i = 0; i < setup->outputs; ++i) work->wanted[i] = 0.99f * work->state[i] - 0.4f * work->residual[i];
  return 0;
}
static const tau0_plugin plugin = {.version = TAU0_PLUGIN_VERSION, .filter = filter};
const tau0_plugin* tau0_describe_plugin(void) { return &plugin; }
"""


@pytest.fixture(scope="module")
def calibration(tmp_path_factory):
    return calibrate_small(tmp_path_factory.mktemp("calibration"))


@pytest.fixture
def observation(tmp_path, calibration):
    """Its integrator is so slow that no predictor falls back to it."""
    with ModalObservation(tmp_path, calibration) as observation:
        observation.shake()
        observation.config["controller"]["gain"] = 0.05
        yield observation


def predictor_for(observation):
    """The keys of one that only smooths the pseudo open-loop signal."""
    arrays = {"weights": np.full((36, 1, 1), 0.39), "sources": np.arange(36.0)[:, None], "newest": np.full(36, 0.6)}
    for name, array in arrays.items():
        np.save(observation.folder / f"{name}.npy", array)
    files = {name: str(observation.folder / f"{name}.npy") for name in arrays}
    return files | {"interaction": str(observation.interaction)}


def check_analysis_and_refusals(observation, what):
    controller = observation.run("--record", observation.recording, "--closed")
    observation.sim("--frames", FRAMES, "--seed", 1).ends_with(0)
    loop, out = tau0.connect(observation.address), observation.folder / "out"
    eventually(lambda: loop.status()["frames"]["total"] >= FRAMES)
    live = ["--at", observation.address, "--frames", FRAMES, *observation.model]
    version, found = loop.status()["version"], [analyze(out, *live)]
    assert f"error: {what}" in optimize(out, *live, "--apply", "--continuous", status=2)
    assert loop.status()["version"] == version
    controller.popen.terminate()
    controller.ends_with(0)

    assert f"error: {what}" in optimize(out, observation.recording, *observation.model, status=2)
    for analysis in (*found, analyze(out, observation.recording, *observation.model)):
        assert f"{what} has the integrator's place" in limits(analysis)
        assert (analysis["rejection"]["expected_db"], analysis["optical_gain"]) == (None, None)
        assert analysis["strehl"]["value"] == pytest.approx(observation.strehl, abs=0.05)


def test_beside_a_predictor_an_analysis_leaves_out_the_law_and_tuning_is_refused(observation):
    observation.config["controller"]["predictor"] = predictor_for(observation)
    check_analysis_and_refusals(observation, "a predictor")


@pytest.mark.slow
def test_beside_a_plug_in_too_and_optical_gains_are_not_applied(observation):
    library, headers = observation.folder / "integrator.so", Path(__file__).parents[2] / "rtc/model"
    compiler = ["cc", "-shared", "-fPIC", "-I", headers, "-o", library, "-x", "c", "-"]
    subprocess.run(compiler, input=INTEGRATOR, text=True, check=True)
    observation.config["plugins"] = [{"name": "own", "library": str(library)}]
    check_analysis_and_refusals(observation, "a plug-in")
    observation.run("--closed")
    output = observation.tau0("calibrate", "optical-gain", "--at", observation.address, "--apply", status=2)
    assert "a plug-in has the filter's place" in output


@pytest.mark.slow
def test_continuous_tuning_ends_when_a_predictor_takes_over(observation):
    observation.config["blocks"][1]["gain"] = 0.1  # Which tuning respects, so that the predictor stays the better law.
    loop, arguments = observation.start()
    tuner = observation.spawn("optimize", *arguments, "--apply", "--continuous")
    tuner.wait_for("applied")
    loop.set({f"controller.predictor.{key}": Path(file) for key, file in predictor_for(observation).items()})
    assert "a predictor has been turned on" in tuner.ends_with(1)
    assert loop.status()["parameters"]["controller.predictor.enabled"] is True


@pytest.mark.slow
def test_optical_gains_are_measured_through_a_predictor(observation):
    path = observation.folder / "modal-matrix.npy"
    np.save(path, 0.7 * np.load(path))
    observation.config["controller"]["predictor"] = predictor_for(observation)
    loop, _ = observation.start()
    gains = observation.folder / "gains.fits"
    output = observation.tau0("calibrate", "optical-gain", "--at", observation.address, "--apply", "--out", gains)
    assert np.median(fits.getdata(gains)) == pytest.approx(0.7, rel=0.1)
    assert "keeps the integrator stable, and not the predictor" in output
    assert loop.status()["parameters"]["controller.predictor.enabled"] is True
