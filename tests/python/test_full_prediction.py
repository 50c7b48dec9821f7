"""The predictor and LQG on HCIPy's turbulence, which is never the one that they were learnt from."""

import numpy as np
import pytest
import tau0
from astropy.io import fits
from hcipy_telescope import (
    BRIGHT,
    DELAY_FRAMES,
    FAINT,
    FAST_WIND,
    RATE_HZ,
    SETTLE_FRAMES,
    SLOW_WIND,
    THREE_LAYERS,
    Sky,
    Telescope,
    TelescopeBench,
    Vibration,
    strehl,
)
from predicting import LeastSquaresLaw, fit_weights, open_loop_signal
from tuning import optimize

pytestmark = pytest.mark.optics
EXPOSURE_FRAMES = 1400


def record(bench, telescope, layers, frames):
    """Return the arguments that learn from it."""
    with bench.loop(record=True) as exchange:
        telescope.observe(Sky(layers, seed=1), frames, exchange)
    return [bench.recording, "--interaction", bench.interaction, "--delay", DELAY_FRAMES]


def strehl_with(bench, telescope, layers, *settings):
    with bench.loop(*settings) as exchange:
        ratio = strehl(telescope.observe(Sky(layers, seed=2), EXPOSURE_FRAMES, exchange))
        assert not tau0.connect(bench.address).status()["alarms"]
    return ratio


def best_integrator(bench, telescope, layers, gains):
    low, best, high = (strehl_with(bench, telescope, layers, f"controller.gain={gain}") for gain in gains)
    assert best > max(low, high), "the best gain is to lie between those tried"
    return best


@pytest.mark.parametrize("modes", [0, 120], ids=["zonal", "modal"])
def test_in_a_fast_wind_it_gains_nine_tenths_of_what_least_squares_does(tmp_path, modes):
    telescope = Telescope(BRIGHT)
    with TelescopeBench(tmp_path, telescope, modes=modes) as bench:
        learnt = optimize(tmp_path / "out", *record(bench, telescope, FAST_WIND, 8000), "--predictor")
        integrated = best_integrator(bench, telescope, FAST_WIND, (0.5, 0.62, 0.75))
        predicted = strehl_with(bench, telescope, FAST_WIND, *learnt["settings"])
    recording, matrix = tau0.Recording(bench.recording), telescope.matrix
    if modes:
        matrix = fits.getdata(tmp_path / "modes.fits").astype(float) @ fits.getdata(tmp_path / "modal.fits")
    signal = open_loop_signal(recording, matrix, telescope.interaction, DELAY_FRAMES)[SETTLE_FRAMES:]

    def least_squares(order, ridge):
        weights = fit_weights(signal, order, ridge, DELAY_FRAMES)
        law = LeastSquaresLaw(weights, matrix @ telescope.interaction, DELAY_FRAMES)
        exchange = telescope.through(lambda slopes: law(matrix @ slopes))
        return strehl(telescope.observe(Sky(FAST_WIND, seed=2), EXPOSURE_FRAMES, exchange))

    others = [least_squares(order, ridge) for order, ridge in ((4, 0.01), (8, 0.01), (8, 0.1))]
    print(
        f"integrator {integrated:.4f}, predictor {predicted:.4f}, least squares {np.round(others, 4)}",
        learnt["predictor"],
    )
    assert predicted - integrated > 0.9 * (max(others) - integrated) > 0.01


@pytest.mark.parametrize(("photons", "gains"), [(FAINT, (0.22, 0.3, 0.42)), (8, (0.1, 0.16, 0.25))])
def test_with_three_layers_and_a_faint_star_it_loses_nothing(tmp_path, photons, gains):
    telescope = Telescope(photons)
    with TelescopeBench(tmp_path, telescope, gain=0.3) as bench:
        learnt = optimize(tmp_path / "out", *record(bench, telescope, THREE_LAYERS, 5000), "--predictor")
        integrated = best_integrator(bench, telescope, THREE_LAYERS, gains)
        predicted = strehl_with(bench, telescope, THREE_LAYERS, *learnt["settings"])
    print(f"integrator {integrated:.4f}, proposal {predicted:.4f}", learnt["predictor"])
    assert predicted >= integrated


def test_after_the_wind_reverses_it_falls_back_and_learns_again(tmp_path):
    telescope, reversal = Telescope(BRIGHT), 1500
    sky, frames = Sky(FAST_WIND, seed=2, reversal_frame=reversal), reversal + 10 * RATE_HZ
    integrated = telescope.observe(sky, frames, telescope.integrator(0.62))
    with TelescopeBench(tmp_path, telescope) as bench:
        known = record(bench, telescope, FAST_WIND, 4000)
        with bench.loop(*optimize(tmp_path / "out", *known, "--predictor")["settings"]) as exchange:
            learner = bench.spawn(
                "optimize", "--at", bench.address, *known[1:], "--predictor", "--apply", "--continuous"
            )
            predicted = telescope.observe(sky, frames, exchange)
            events = [event["text"] for event in tau0.connect(bench.address).status()["events"]]
            learner.popen.terminate()
            print(learner.ends_with(0), *events, sep="\n")
    gained = (predicted - integrated).reshape(-1, 250).mean(axis=1)
    print("Strehl ratio less the integrator's, for each quarter of a second:", np.round(gained, 3))
    assert any("the integrator would do better" in text for text in events)
    assert gained[1 : reversal // 250].min() > 0
    assert predicted[SETTLE_FRAMES:].min() > 0.5 * integrated[SETTLE_FRAMES:].min()
    assert gained[reversal // 250 + 3 :].min() > -0.01
    assert gained[-4:].min() > 0.005


@pytest.mark.parametrize(
    ("modes", "option"), [(0, "--lqg=2"), (120, "--lqg=2"), (0, "--predictor")], ids=["zonal", "modal", "predictor"]
)
def test_lqg_cuts_two_vibration_lines_by_15_db(tmp_path, modes, option):
    calm = Telescope(BRIGHT)

    def tilts(telescope, exchange):
        paths = np.array(list(telescope.residuals(Sky(SLOW_WIND, seed=2), SETTLE_FRAMES + 1500, exchange)))
        return paths[-1000:] @ np.linalg.pinv(telescope.tilts[:, telescope.pupil])

    residual_m = np.sqrt(np.sum(tilts(calm, calm.integrator(0.4)).var(axis=0)))
    lines = (Vibration(48, 5 * residual_m, 20), Vibration(131, 5 * residual_m, 75))
    telescope = Telescope(BRIGHT, lines)
    with TelescopeBench(tmp_path, telescope, modes=modes) as bench:
        learnt = optimize(tmp_path / "out", *record(bench, telescope, SLOW_WIND, 4000), option)
        with bench.loop(*learnt["settings"]) as exchange:
            left = tilts(telescope, exchange)
    integrated = tilts(telescope, telescope.integrator(0.4))
    print(
        f"tip-tilt residual: {1e9 * residual_m:.1f} nm without lines, {1e9 * np.sqrt(left.var(axis=0).sum()):.1f} with"
    )
    found = [line["frequency_hz"] for order in learnt["predictor"]["lqg"] for line in order["lines"]]
    for line in lines:
        wave = np.exp(2j * np.pi * line.frequency_hz * np.arange(1000) / RATE_HZ) * np.sqrt(2) / 1000
        left_m, integrated_m = (np.linalg.norm(wave @ values) for values in (left, integrated))
        cuts_db = 20 * np.log10(np.array([line.rms_m, integrated_m]) / left_m)
        print(f"{line.frequency_hz} Hz is cut by {cuts_db[0]:.1f} dB, and by {cuts_db[1]:.1f} beyond the integrator")
        assert cuts_db.min() > 15
        assert min(abs(np.array(found) - line.frequency_hz)) < 1
