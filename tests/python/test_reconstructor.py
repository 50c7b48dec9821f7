"""Least-squares reconstructors, against numpy's SVD."""

import json
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from inversion import Inverter, assert_close, disc, fried, places

PUBLIC = Path(__file__).resolve().parents[2].parent / "shared" / "public"
SMALL, GRID = fried(8)
SLOPES, ACTUATORS = SMALL.shape
needs_public_data = pytest.mark.skipif(not PUBLIC.is_dir(), reason=f"{PUBLIC} is not there")


@pytest.fixture
def invert(tmp_path):
    return Inverter(tmp_path)


def random(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def filtered(matrix, weights):
    """Return the inverse, with each singular mode weighed by a function of the singular values."""
    left, values, right = np.linalg.svd(matrix.astype(float), full_matrices=False)
    return right.T * (weights(values) / np.maximum(values, 1e-300)) @ left.T


def truncated(matrix, count):
    return filtered(matrix, lambda values: np.arange(len(values)) < count)


def with_spectrum(values):
    return np.linalg.qr(random(SLOPES, len(values)))[0] * values @ np.linalg.qr(random(len(values), len(values)))[0]


def changed(matrix, where, value):
    matrix = matrix.copy()
    matrix[where] = value
    return matrix


def test_by_default_just_piston_and_waffle_are_dropped(invert):
    interaction, grid = fried(16)
    matrix = invert(interaction)
    assert_close(matrix, truncated(interaction, 239))
    assert "239 of 241 kept" in invert.said
    assert "warning" not in invert.said
    values = np.linalg.svd(interaction.astype(float), compute_uv=False)
    np.testing.assert_allclose(invert.report["singular_values"], values, rtol=1e-6)
    x, y = places(grid)
    for mode, seen in ((np.ones(241), 0), ((-1) ** (x + y), 0), (x, 1)):
        assert mode @ matrix @ interaction @ mode / (mode @ mode) == pytest.approx(seen, abs=0.15)


def test_modes_are_chosen_damped_and_weighed(invert):
    assert_close(invert(SMALL, "--keep", 40), truncated(SMALL, 40), 1e-4)
    assert_close(invert(SMALL, "--condition", 4), filtered(SMALL, lambda s: s > s[0] / 4))
    assert_close(invert(SMALL, "--tikhonov", 0.05), filtered(SMALL, lambda s: s**2 / (s**2 + (0.05 * s[0]) ** 2)))
    plain = with_spectrum(np.linspace(9, 1, ACTUATORS))
    gains = np.linspace(1, 0, ACTUATORS)
    assert_close(invert(plain, "--gains", gains), filtered(plain, lambda _: gains))


def test_weak_modes_are_exact_up_to_the_highest_condition(invert):
    interaction = with_spectrum(np.logspace(0, -4.99, ACTUATORS)).astype(np.float32)
    assert_close(invert(interaction, "--condition", "1e5"), np.linalg.pinv(interaction.astype(float)))
    assert "ill-conditioned" in invert.said


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_the_unit_does_not_matter(invert, unit):
    assert_close(invert(SMALL * unit) * unit, invert(SMALL), 1e-4)


def test_dead_actuators_and_weak_modes_are_told_from_noise(invert):
    interaction = changed(SMALL, np.s_[:, [7, 30]], 0) + 0.01 * random(*SMALL.shape)
    matrix = invert(interaction)
    assert invert.report["dead"] == [7, 30]
    assert "2 dead actuators, counting from 0: 7, 30" in invert.said
    assert not matrix[[7, 30]].any()
    assert invert.report["noise"] == pytest.approx(0.01, rel=0.4)
    values, kept = invert.report["singular_values"], invert.report["kept"]
    assert values[kept] > values[0] / 50, "the noise is to set the limit here"
    gains = np.sort(np.linalg.eigvals(matrix @ changed(SMALL, np.s_[:, [7, 30]], 0)).real)[-kept:]
    assert 0.7 < gains[0] <= gains[-1] < 1.2


def test_slopes_and_actuators_can_be_left_out(invert):
    mask = changed(np.ones(SLOPES), [3, 60], 0)
    matrix = invert(changed(SMALL, (3, 5), np.nan), "--slope-mask", mask, "--ignore", "9,20-21", "--keep", 60)
    assert not matrix[:, [3, 60]].any()
    assert not matrix[[9, 20, 21]].any()
    assert invert.report["dead"] == []
    assert_close(matrix, truncated(changed(SMALL * mask[:, None], np.s_[:, [9, 20, 21]], 0), 60))


def test_karhunen_loeve_modes_are_uncorrelated_in_turbulence(invert):
    invert.tau0("calibrate", "modes", "--grid", GRID, "--out", "kl.fits")
    modes = invert.read("kl.fits")
    assert_close(modes.T @ modes, ACTUATORS * np.eye(ACTUATORS - 1))
    assert np.abs(modes.sum(0)).max() < 1e-4
    x, y = places(GRID)
    covariance = modes.T @ -(np.hypot(x - x[:, None], y - y[:, None]) ** (5 / 3)) @ modes
    assert_close(covariance, np.diag(np.sort(np.diag(covariance))[::-1]))
    assert min(np.corrcoef(modes[:, 0], x)[0, 1], np.corrcoef(modes[:, 1], y)[0, 1]) > 0.99

    gains = np.linspace(1, 0.2, 30)
    matrix = invert(SMALL, "--kl", "--grid", GRID, "--keep", 30, "--gains", gains, "--save-modes", "used.fits")
    assert_close(invert.read("used.fits"), modes[:, :30])
    assert_close(matrix, modes[:, :30] * gains @ np.linalg.pinv(SMALL @ modes[:, :30]))


def test_each_mirror_has_modes_of_its_own(invert):
    invert.tau0("calibrate", "modes", "--grid", GRID, "--grid", np.ones((2, 3)), "--out", "kl.fits")
    moves = invert.read("kl.fits") != 0
    assert moves.shape == (ACTUATORS + 6, ACTUATORS + 4)
    assert (moves[:ACTUATORS].any(0) != moves[ACTUATORS:].any(0)).all()


def test_a_basis_of_any_scale_serves_a_zonal_or_a_modal_matrix(invert):
    modes = random(ACTUATORS, 25) * np.logspace(0, -3, 25)
    gains = np.linspace(1, 0.2, 25)
    wanted = modes[:, :20] * gains[:20] @ np.linalg.pinv(SMALL @ modes[:, :20])
    assert_close(invert(SMALL, "--modes", modes, "--keep", 20, "--gains", gains), wanted)
    assert_close(invert(SMALL @ modes, "--measured-on", modes, "--keep", 20, "--gains", gains), wanted)


def test_weakly_seen_actuators_follow_their_neighbours(invert):
    interaction = changed(SMALL, np.s_[:, 34], 0)
    matrix = invert(interaction, "--grid", GRID, "--slave", 0.8)
    responses = np.linalg.norm(interaction, axis=0)
    is_leader = responses >= 0.8 * np.median(np.delete(responses, 34))
    slaved = [actuator for actuator in np.flatnonzero(~is_leader) if actuator != 34]
    assert invert.report["slaved"] == slaved
    assert len(slaved) > 15
    x, y = places(GRID)
    spread = np.eye(ACTUATORS)[:, is_leader]
    for actuator in slaved:
        squares = ((x - x[actuator]) ** 2 + (y - y[actuator]) ** 2)[is_leader]
        weights = (squares <= 2 * squares.min()) / squares
        spread[actuator] = weights / weights.sum()
    spread /= np.linalg.norm(spread, axis=0)
    assert_close(matrix, spread @ truncated(interaction @ spread, invert.report["kept"]))
    assert not matrix[34].any()


def test_other_conventions_give_the_same_matrix(invert):
    wanted = invert(SMALL)
    paired = SMALL.reshape(2, -1, ACTUATORS).transpose(1, 0, 2).reshape(SMALL.shape)
    assert_close(invert(-paired.T, "--transpose", "--negate", "--interleaved", "--save-interaction", "d.fits"), wanted)
    assert np.array_equal(invert.read("d.fits"), SMALL)
    windows = disc(8, 4)
    maps = np.full((ACTUATORS, 2, 8, 8), np.nan)
    maps[:, :, windows] = SMALL.T.reshape(ACTUATORS, 2, -1)
    assert_close(invert(maps, "--valid-slopes", np.stack([windows, windows]) * 1.0), wanted)
    beside = np.concatenate([maps[:, 0], maps[:, 1]], axis=2)
    assert_close(invert(beside, "--valid-slopes", np.hstack([windows, windows]) * 1.0, "--side-by-side"), wanted)


def test_a_configuration_takes_the_file_as_it_is(invert):
    sensors = [{"name": name, "type": "slopes", "count": count} for name, count in (("a", 40), ("b", SLOPES - 40))]
    config = {
        "format": 1,
        "rate_hz": 1000,
        "sensors": sensors,
        "reconstructor": {"matrix": "r.fits"},
        "controller": {"gain": 1},
        "mirrors": [{"name": "dm", "actuators": ACTUATORS, "limit": 100}],
    }
    (invert.folder / "config.json").write_text(json.dumps(config))
    order = np.concatenate([part.reshape(2, -1).T.ravel() for part in np.split(np.arange(SLOPES), [40])])
    invert(SMALL)
    assert_close(invert(SMALL[order], "--interleaved", "--config", "config.json"), truncated(SMALL, ACTUATORS - 2))
    tilt = places(GRID)[0]
    slopes = (SMALL @ tilt).astype(np.float32)
    invert.tau0("process", "config.json", slopes[:40], slopes[40:], "--out", "out", "--engine", "cpu")
    assert_close(invert.read("out/commands.fits")[0], -tilt, 1e-4)
    invert.refuses(SMALL[:-2], "--config", "config.json", saying=[f"the configuration has {SLOPES} slopes"])


@needs_public_data
@pytest.mark.cases
def test_kalao(invert):
    cube, mask = (PUBLIC / f"kalao_sh_{name}.fits" for name in ("respM", "slopemask"))
    planes = fits.getdata(cube).astype(float)
    valid = fits.getdata(mask)[:, :11] > 0
    interaction = np.hstack([planes[:, :, :11][:, valid], planes[:, :, 11:][:, valid]]).T
    matrix = invert(cube, "--valid-slopes", mask, "--side-by-side")
    dead = np.flatnonzero(~interaction.any(0))
    assert len(dead) == 17
    assert invert.report["dead"] == list(dead)
    assert not matrix[dead].any()
    kept = invert.report["kept"]
    assert 105 <= kept <= 125
    assert_close(matrix, truncated(interaction, kept))
    assert np.linalg.norm(matrix, 2) * np.linalg.norm(interaction, 2) < 15
    slopes = interaction @ random(144)
    assert np.linalg.norm(slopes - interaction @ matrix @ slopes) < 0.05 * np.linalg.norm(slopes)

    assert_close(invert(cube), truncated(planes.reshape(144, -1).T, invert.report["kept"]))
    assert "--side-by-side" in invert.said


@needs_public_data
@pytest.mark.cases
def test_the_modes_of_papyrus(invert):
    modes = np.load(PUBLIC / "papyrus_m2c.npy").astype(float)
    interaction = fried(16)[0]
    assert_close(invert(interaction, "--modes", PUBLIC / "papyrus_m2c.npy") @ interaction @ modes, modes, 1e-4)


BAD_INPUT = {
    "zero": ([SMALL * 0], "all zero", "did not move"),
    "nan": ([changed(SMALL, (3, 5), np.nan)], "nan for slope 3 and actuator 5"),
    "overflow": ([changed(SMALL.astype(float), (3, 5), 1e39)], "inf for slope 3"),
    "noise": ([random(*SMALL.shape)], "pure noise", "does not move"),
    "known noise": ([random(*SMALL.shape), "--noise", 1], "only noise"),
    "drowned": ([SMALL + 0.1 * random(*SMALL.shape), "--noise", 0.1], "noise", "larger amplitude"),
    "ill-conditioned": ([with_spectrum(np.logspace(0, -12, ACTUATORS))], "ill-conditioned", "--tikhonov"),
    "rank one": ([np.outer(random(SLOPES), random(ACTUATORS))], "only 1 of"),
    "one strong column": ([changed(SMALL, np.s_[:, 4], 1000 * SMALL[:, 4])], "column 4 responds"),
    "null mode": ([SMALL[:, [0, 1, 2, 2]], "--keep", 4], "ill-conditioned", "at most 3"),
    "tiny": ([SMALL * 1e-35], "huge", "units"),
    "transposed": ([SMALL.T], "looks transposed; say --transpose"),
    "not transposed": ([SMALL, "--transpose", "--grid", GRID], "leave out --transpose"),
    "vector": ([SMALL[0]], "two axes"),
    "too many modes": ([SMALL, "--keep", 70], "too many", f"have {ACTUATORS}"),
    "too many of a basis": ([SMALL, "--kl", "--grid", GRID, "--keep", ACTUATORS], "the basis has"),
    "no grid": ([SMALL, "--slave", 0.5], "--grid"),
    "other grid": ([SMALL, "--kl", "--grid", np.ones((9, 9))], "81 actuators"),
    "modal matrix": ([SMALL[:, :9], "--modes", random(ACTUATORS, 9)], "--measured-on"),
    "transposed modes": ([SMALL, "--modes", random(9, ACTUATORS)], "looks transposed"),
    "zero modes": ([SMALL, "--modes", np.zeros((ACTUATORS, 9))], "sees none"),
    "count as modes": ([SMALL, "--modes", 50], "--keep"),
    "few gains": ([SMALL, "--gains", np.ones(5)], "5 modal gains"),
    "negative gain": ([SMALL, "--gains", -np.ones(ACTUATORS)], "gain of mode 0"),
    "zero gains": ([SMALL, "--gains", np.zeros(ACTUATORS)], "every mode"),
    "other mask": ([SMALL, "--valid-slopes", np.ones(7)], f"needs {SLOPES}"),
    "odd slopes": ([SMALL[1:], "--interleaved"], "pairs"),
    "no such actuator": ([SMALL, "--ignore", ACTUATORS], f"no actuator {ACTUATORS}"),
    "bad list": ([SMALL, "--ignore", "3,"], "3,7-9"),
    "input as output": ([SMALL, "--save-interaction", "./r.fits"], "r.fits is"),
}


@pytest.mark.parametrize("case", BAD_INPUT)
def test_bad_input_is_named_and_costs_no_earlier_file(invert, case):
    arguments, *saying = BAD_INPUT[case]
    invert.refuses(*arguments, saying=saying)


def test_a_random_matrix_and_a_wide_one_can_be_meant(invert):
    noise = random(*SMALL.shape)
    assert_close(invert(noise, "--noise", 0), np.linalg.pinv(noise))
    assert_close(invert(noise.T, "--noise", 0, "--actuators", SLOPES), np.linalg.pinv(noise.T))
    assert "warning" not in invert.said
