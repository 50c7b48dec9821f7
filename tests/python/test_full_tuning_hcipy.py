"""The settings of tau0 optimize against the best single gain, on other HCIPy turbulence than they were made for."""

import numpy as np
import pytest
from hcipy_telescope import BRIGHT, FAINT, FAST_WIND, SLOW_WIND, Sky, Telescope, TelescopeBench, strehl
from tuning import optimize

pytestmark = pytest.mark.optics
TOLERANCE = 0.002
CASES = {
    "fast wind": (FAST_WIND, BRIGHT, 0, 0, (0.5, 0.6, 0.75)),
    "slow wind, faint star": (SLOW_WIND, 12, 0, 0, (0.13, 0.165, 0.21)),
    "modal, faint star": (FAST_WIND, FAINT, 120, 0, (0.33, 0.4, 0.47)),
    "regularised, faint star": (FAST_WIND, FAINT, 0, 0.15, (0.37, 0.46, 0.55)),
}


@pytest.mark.parametrize(("layers", "photons", "modes", "tikhonov", "gains"), CASES.values(), ids=CASES)
def test_the_settings_lose_nothing_to_the_best_single_gain(tmp_path, layers, photons, modes, tikhonov, gains):
    telescope = Telescope(photons)
    if tikhonov:
        squares = telescope.interaction.T @ telescope.interaction
        damping = tikhonov**2 * np.linalg.norm(squares, 2) * np.eye(len(squares))
        telescope.matrix = np.linalg.solve(squares + damping, telescope.interaction.T)
    with TelescopeBench(tmp_path, telescope, modes=modes) as bench:

        def strehl_with(*settings):
            with bench.loop(*settings) as exchange:
                return strehl(telescope.observe(Sky(layers, seed=2), 1400, exchange))

        with bench.loop(record=True) as exchange:
            telescope.observe(Sky(layers, seed=1), 5200, exchange)
        low, best, high = (strehl_with(f"controller.gain={gain}") for gain in gains)
        assert best > max(low, high), "the best single gain is to lie between those tried"
        least = ["--interaction", bench.interaction] if tikhonov else []
        for options in (least, ["--interaction", bench.interaction, "--optics", bench.optics]):
            tuned = strehl_with(*optimize(tmp_path / "out", bench.recording, *options)["settings"])
            print(f"best single gain {best:.4f}, tuned {tuned:.4f}, with {options[::2]}")
            assert tuned > best - TOLERANCE
