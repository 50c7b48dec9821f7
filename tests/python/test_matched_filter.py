"""The matched filter, against numpy and against the centre of gravity."""

import numpy as np
import pytest
from elongated_spots import SIDE, WINDOWS, measure, slope_errors, spots
from numpy.testing import assert_allclose
from scipy.linalg import null_space
from scipy.stats import norm

MATCHED = {"centroider": "matched-filter"}


def shifted(spot, axis):
    """By −3 to 3 pixels."""
    rows = np.moveaxis(spot, axis, 0)
    ends = [rows[edge] * np.minimum(rows[edge] / rows[inner], 1) ** np.c_[1:4] for edge, inner in [(0, 1), (-1, -2)]]
    rows = np.vstack([ends[0][::-1], rows, ends[1]])
    return {k: np.moveaxis(rows[3 - k : 3 - k + SIDE], 0, axis).ravel() for k in range(-3, 4)}


def filter_in_numpy(spot, read_noise, counts_per_electron):
    """As docs/laws.md defines it, by least squares in the null space of the exact constraints."""
    moves = [shifted(spot, 1), shifted(spot, 0)]
    slopes = [np.polyfit(list(move), list(move.values()), 6)[-2] for move in moves]
    images = np.array([move[k] for move in moves for k in (1, -1)])
    rest, flux, even = spot.ravel(), spot.sum(), np.full(SIDE**2, spot.mean())
    deviation = np.sqrt(read_noise**2 + counts_per_electron * ((2 * rest + images.sum(0)) / 6 + spot.max() / 100))
    exact = np.array([rest, *slopes])
    free = null_space(exact)

    def weights(own, tolerances, sums):
        start = np.linalg.pinv(exact)[:, own] * flux
        scales = np.multiply(tolerances, np.linalg.norm(exact[own] / deviation))
        costs = np.vstack([np.diag(deviation), np.array([even, *images]) / scales[:, None]])
        wanted = np.r_[np.zeros(SIDE**2), sums / scales]
        return start + free @ np.linalg.lstsq(costs @ free, wanted - costs @ start)[0]

    signal = weights(0, [0.03, 0.3, 0.3, 0.3, 0.3], flux * np.array([0, 1, 1, 1, 1]))
    along = np.arange(SIDE) - (SIDE - 1) / 2
    return signal, [
        weights(1 + axis, [0.1] * 5, np.r_[0, images @ signal * signs]) + spot.sum(axis) @ along / flux * signal
        for axis, signs in enumerate([[1, -1, 0, 0], [0, 0, 1, -1]])
    ]


def test_it_gives_what_numpy_does(bench):
    random = np.random.default_rng(1)
    light = 300 * spots(random.uniform(-1, 1, (40, 2)) + np.array([0.5, -0.3]))
    windows = 2 * (random.poisson(light) + random.normal(0, 2, light.shape))
    spot = np.maximum(windows, 0).mean(0)
    windows[:5] -= 2 * 0.9 * light[:5]  # So faint that the divisor is at its least.
    found = measure(bench, windows, spot=spot, read_noise=4, counts_per_electron=2, **MATCHED)
    for w in range(WINDOWS):
        signal, axes = filter_in_numpy(spot[w], 4, 2)
        pixels = np.maximum(windows[:, w], 0).reshape(-1, SIDE**2)
        least = pixels.sum(1) / 2 / min(1 + 0.4 * 4 * SIDE**2 / spot[w].sum(), 4)
        expected = pixels @ np.transpose(axes) / np.maximum(pixels @ signal, least)[:, None]
        assert_allclose(found[:, w], expected, atol=2e-5)


def mean_image(light, read_noise):
    """Of pixels that are clipped at 0."""
    deviation = np.sqrt(light + read_noise**2)
    return light * norm.cdf(light / deviation) + deviation * norm.pdf(light / deviation)


@pytest.mark.parametrize("photons", [150, 100_000])
def test_its_gain_is_1_within_a_pixel_and_at_other_fluxes(bench, photons):
    shifts = np.array([[0, 0], [0.2, 0], [0, -0.2], [0.5, 0.5], [-1, 0], [0, 1]])
    spot = photons * spots(shifts[0])[0]
    for factor in (0.6, 1, 10):
        windows = mean_image(factor * photons * spots(shifts), 3)
        misses = measure(bench, windows, spot=spot, read_noise=3, **MATCHED) - shifts[:, None]
        assert np.all(np.linalg.norm(misses, axis=2) <= 1e-4 + 0.1 * np.linalg.norm(shifts, axis=1)[:, None])


def test_at_low_flux_it_beats_the_best_centre_of_gravity(bench):
    matched, plain, sigmas = slope_errors(bench, photons=150, read_noise=3, frames=500)
    assert 0 < sigmas < 3.5
    assert matched <= 0.7 * plain
