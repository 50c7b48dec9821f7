"""analyze and optimize on another controller's slopes and commands, whatever its conventions."""

import sys
from dataclasses import replace

import numpy as np
import pytest
from astropy.io import fits
from harness import IS_SANITIZED
from other_controller import Loop, figures, proposed_run, results, tau0

DRIFT = Loop()
SKY = Loop(r0_m=0.15, frames=3000)
SLOPES = len(SKY.interaction)
PAIRED = np.arange(SLOPES).reshape(2, -1).T.ravel()
PRINT_PEAK = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)
VARIATIONS = [
    Loop(across=10),
    Loop(across=6, rate_hz=1000, delay=3, gain=0.25, vibration_hz=81.5, noise=0.05, seed=2),
    Loop(across=12, rate_hz=200, delay=1, gain=0.5, vibration_hz=23, noise=0.01, leak=0.002, seed=3),
    Loop(across=8, rate_hz=2000, delay=4, gain=0.2, vibration_hz=310, noise=0.1, leak=0, seed=4),
]


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    return results("analyze", folder, *SKY.arrays(folder), *SKY.geometry(folder))


def analysis_of(loop, folder, *options, **changes):
    return results("analyze", folder, *loop.arrays(folder, **changes), *loop.geometry(folder), *options)


@pytest.mark.parametrize("loop", VARIATIONS, ids=lambda loop: f"delay {loop.delay}")
def test_the_law_the_delay_and_the_vibration_are_found_and_the_proposal_is_no_worse(tmp_path, loop):
    loop.arrays(tmp_path)
    found = results("analyze", tmp_path, tmp_path, "--rate", loop.rate_hz)
    assert [line["frequency_hz"]["value"] for line in found["vibrations"]] == [
        pytest.approx(loop.vibration_hz, rel=0.01)
    ]
    law = found["identified"]
    assert (law["gain"], law["leak"], law["delay_frames"]) == pytest.approx(
        (loop.gain, loop.leak, loop.delay), abs=1e-3
    )
    assert found["r0_m"] is None
    assert all(option in found["limits"] for option in ("--grid", "--pixel-arcsec", "--diameter"))

    proposal = results("optimize", tmp_path, tmp_path, "--rate", loop.rate_hz)
    later = replace(loop, seed=99, frames=4000)
    runs = later.run(), later.run(max(proposal["single"]["gains"])), proposed_run(later, tmp_path, proposal)
    in_force, single, proposed = (np.mean((true[300:] @ loop.matrix.T) ** 2) for _, _, true in runs)
    assert max(single, proposed) < 1.005 * in_force


def test_r0_and_the_wind(clean):
    assert clean["r0_m"]["value"] == pytest.approx(SKY.r0_m, rel=0.1)
    assert clean["wind_speed_m_s"]["value"] == pytest.approx(np.hypot(5, 11), rel=0.1)
    assert clean["frames"]["closed"] > SKY.frames - 10


FLAT = np.random.default_rng(5).normal(0, 3, SKY.commands.shape[1])
CONVENTIONS = {
    "negated commands": {"commands": -SKY.commands},
    "negated interaction": {"interaction": -SKY.interaction},
    "commands in metres": {"commands": 1e-6 * SKY.commands, "interaction": 1e6 * SKY.interaction},
    "a flat": {"commands": SKY.commands + FLAT},
    "interleaved": {"slopes": SKY.slopes[:, PAIRED], "interaction": SKY.interaction[PAIRED]},
    "only the slopes interleaved": {"slopes": SKY.slopes[:, PAIRED]},
    "only the matrix interleaved": {"interaction": SKY.interaction[PAIRED]},
    "y first": {"slopes": np.roll(SKY.slopes, SLOPES // 2, 1), "interaction": np.roll(SKY.interaction, SLOPES // 2, 0)},
    "three axes": {"slopes": SKY.slopes.reshape(SKY.frames, 2, -1)},
    "transposed": {"slopes": SKY.slopes.T, "commands": SKY.commands.T, "interaction": SKY.interaction.T},
    "commands as applied": {"commands": np.vstack([0 * SKY.commands[:2], SKY.commands])},
    "commands a frame early": {"commands": SKY.commands[1:]},
    "a control matrix instead": {"interaction": None, "control_matrix": -SKY.matrix},
}


@pytest.mark.parametrize("name", CONVENTIONS)
def test_a_convention_gives_the_plain_result(tmp_path, clean, name):
    found = analysis_of(SKY, tmp_path, **CONVENTIONS[name])
    assert figures(found) == pytest.approx(figures(clean), rel=0.01)
    assert found["identified"]["gain"] == pytest.approx(SKY.gain, rel=1e-3)
    assert found["identified"]["delay_frames"] == SKY.delay


Y_UP = np.repeat([1, -1], SLOPES // 2)


@pytest.mark.parametrize("order", [np.arange(SLOPES), PAIRED, np.roll(np.arange(SLOPES), SLOPES // 2)])
def test_one_axis_of_the_opposite_sign_gives_the_plain_result(tmp_path, order):
    plain, found = (
        analysis_of(
            SKY, tmp_path, slopes=(signs * SKY.slopes)[:, order], interaction=(signs * SKY.interaction.T).T[order]
        )
        for signs in (1, Y_UP)
    )
    assert figures(found) == pytest.approx(figures(plain), rel=1e-3)
    assert ["so y is negated" in each["limits"] for each in (plain, found)] == [False, True]


def test_a_proposal_keeps_the_sign_of_y(tmp_path):
    matrices = []
    for signs in (Y_UP**2, Y_UP):
        arrays = SKY.arrays(tmp_path, slopes=SKY.slopes * signs, interaction=SKY.interaction * signs[:, None])
        results("optimize", tmp_path, *arrays, *SKY.geometry(tmp_path))
        matrices.append(fits.getdata(tmp_path / "optimize/tuned-matrix.fits") * signs)
    np.testing.assert_allclose(*matrices, atol=1e-4)


def as_maps(rows, fill=np.nan, valid=SKY.valid):
    maps = np.full((len(rows), 2, *valid.shape), fill)
    maps[..., valid] = rows.reshape(len(rows), 2, -1)
    return maps


MAPS = as_maps(SKY.slopes)
MAP_FORMS = {
    "with NaN": {"slopes": MAPS},
    "with 0": {"slopes": as_maps(SKY.slopes, 0.0)},
    "with values in the unlit cells": {"slopes": as_maps(SKY.slopes, 3.0)},
    "of pairs": {"slopes": np.moveaxis(MAPS, 1, -1)},
    "side by side": {"slopes": np.concatenate([MAPS[:, 0], MAPS[:, 1]], axis=-1)},
    "frames last": {"slopes": np.moveaxis(MAPS, 0, -1)},
    "flattened": {"slopes": MAPS.reshape(SKY.frames, -1)},
    "flattened pairs": {"slopes": np.moveaxis(MAPS, 1, -1).reshape(SKY.frames, -1)},
    "the matrix too": {"slopes": MAPS, "interaction": as_maps(SKY.interaction.T)},
    "only the matrix, actuators last": {"interaction": np.moveaxis(as_maps(SKY.interaction.T, 0.0), 0, -1)},
}


@pytest.mark.parametrize("name", MAP_FORMS)
def test_maps_of_slopes_give_the_plain_result(tmp_path, clean, name):
    assert figures(analysis_of(SKY, tmp_path, **MAP_FORMS[name])) == pytest.approx(figures(clean), rel=1e-6)


def test_maps_that_do_not_fit_their_mask_are_refused(tmp_path):
    for slopes, words in [
        (np.roll(MAPS, 1, -1), "turned or shifted"),
        (as_maps(SKY.slopes, 3.0).reshape(SKY.frames, -1), "do not tell in which order"),
    ]:
        arguments = [*SKY.arrays(tmp_path, slopes=slopes), *SKY.geometry(tmp_path), "--out", tmp_path / "out"]
        assert words in tau0("analyze", *arguments, status=2)


@pytest.mark.parametrize("has_frames_last", [False, True])
def test_column_major_files_give_the_plain_result(tmp_path, clean, has_frames_last):
    for name, values in {"slopes": SKY.slopes, "commands": SKY.commands}.items():
        np.save(tmp_path / f"{name}.npy", np.asfortranarray(values.T if has_frames_last else values, "f4"))
    assert figures(analysis_of(SKY, tmp_path, tmp_path, slopes=None, commands=None)) == figures(clean)


def test_a_reference_that_is_left_in_the_slopes_is_no_residual(tmp_path, clean):
    found = analysis_of(SKY, tmp_path, slopes=SKY.slopes + np.random.default_rng(1).normal(0, 0.5, SLOPES))
    assert found["residual_rms"]["value"] == pytest.approx(clean["residual_rms"]["value"], rel=0.05)
    assert found["r0_m"]["value"] == pytest.approx(clean["r0_m"]["value"], rel=0.01)


def test_gaps_and_rows_of_nan_are_bridged_or_left_out(tmp_path, clean):
    slopes, commands = SKY.slopes.copy(), SKY.commands.copy()
    slopes[[300, 900, 2200]] = commands[[900, 1700]] = np.nan
    kept = np.setdiff1d(np.arange(SKY.frames), [500, 1300, 1301, *range(2800, 2840)])
    found = analysis_of(SKY, tmp_path, slopes=slopes[kept], commands=commands[kept], frame_numbers=kept + 1000)
    assert (found["frames"]["total"], found["frames"]["bridged"], found["frames"]["gaps"]) == (SKY.frames, 6, 1)
    assert found["r0_m"]["value"] == pytest.approx(clean["r0_m"]["value"], rel=0.02)
    assert figures(found)["vibration_hz"] == pytest.approx(37, abs=0.3)


def test_an_unused_subaperture_may_be_nan(tmp_path):
    slopes, interaction = (np.insert(a, 7, np.nan, axis) for a, axis in ((DRIFT.slopes, 1), (DRIFT.interaction, 0)))
    found = results("analyze", tmp_path, *DRIFT.arrays(tmp_path, slopes=slopes, interaction=interaction))
    assert figures(found)["vibration_hz"] == pytest.approx(37, abs=0.3)


def test_only_the_frames_of_one_law_count(tmp_path):
    loop = replace(DRIFT, frames=5000)
    gains = np.concatenate([np.zeros(400), np.linspace(0, 0.4, 200), np.full(3400, 0.4), np.full(1000, 0.1)])
    slopes, commands, _ = loop.run(gains)
    found = results("analyze", tmp_path, *loop.arrays(tmp_path, slopes=slopes, commands=commands))
    assert found["identified"]["gain"] == pytest.approx(0.4)
    assert found["frames"]["closed"] == pytest.approx(3400, abs=30)
    assert "another law" in found["limits"]


def test_modal_gains_and_a_filter_are_identified(tmp_path):
    left, values, right = np.linalg.svd(DRIFT.interaction, full_matrices=False)
    shares = np.linspace(1, 0.3, 30)
    slopes, commands, _ = DRIFT.run(matrix=right[:30].T * shares / values[:30] @ left[:, :30].T)
    found = results("optimize", tmp_path, *DRIFT.arrays(tmp_path, slopes=slopes, commands=commands))
    assert sorted(found["in_force"]["gains"]) == pytest.approx(0.4 * shares[::-1], abs=0.01)

    slopes, commands, _ = DRIFT.run(numerator=[1, -0.3], denominator=[1, -1.2, 0.21])
    found = results(
        "analyze", tmp_path, *DRIFT.arrays(tmp_path, slopes=slopes, commands=commands, control_matrix=DRIFT.matrix)
    )
    assert found["identified"]["numerator"] + found["identified"]["denominator"] == pytest.approx(
        [1, -0.3, 1, -1.2, 0.21], abs=1e-4
    )


def test_a_law_that_is_not_identified_gives_r0_but_no_proposal(tmp_path):
    slopes, commands, _ = SKY.run(numerator=[1, -0.5, 0, 0, 0, 0, 0.2, -0.4])
    found = analysis_of(SKY, tmp_path, slopes=slopes, commands=commands)
    assert found["r0_m"]["value"] == pytest.approx(SKY.r0_m, rel=0.1)
    assert found["rejection"]["expected_db"] is None
    arguments = SKY.arrays(tmp_path, slopes=slopes, commands=commands)
    assert "no integrator" in tau0("optimize", *arguments, "--delay", 2, status=2)


def test_saturation_is_seen_in_the_commands(tmp_path):
    slopes, commands, _ = DRIFT.run(limit=0.5)
    found = results("analyze", tmp_path, *DRIFT.arrays(tmp_path, slopes=slopes, commands=commands))
    assert found["identified"]["gain"] == pytest.approx(DRIFT.gain, rel=0.02)
    stays = (abs(commands[1:]) == 0.5) & (commands[1:] == commands[:-1])
    assert found["frames"]["saturated"] == pytest.approx(np.sum(stays.mean(axis=1) > 0.02), abs=3) != 0


@pytest.mark.parametrize("factor", [1e-6, 0.4, 2.2])
def test_a_matrix_in_other_units_gives_the_right_gain_and_no_r0(tmp_path, factor):
    found = analysis_of(replace(SKY, noise=0.1), tmp_path, "--delay", 2, interaction=factor * SKY.interaction)
    assert found["identified"]["gain"] == pytest.approx(SKY.gain, rel=0.2)
    assert found["r0_m"] is None
    assert "times as strongly" in found["limits"]


@pytest.mark.parametrize(("factor", "options"), [(1e-6, ()), (0.4, ()), (2, ()), (2, ("--delay", 2))])
def test_nor_does_a_bright_star_whose_spectra_hardly_show_that(tmp_path, factor, options):
    assert analysis_of(SKY, tmp_path, *options, interaction=factor * SKY.interaction)["r0_m"] is None


def test_a_wrong_delay_is_named(tmp_path):
    arguments = [*VARIATIONS[1].arrays(tmp_path), "--delay", 1]
    assert "a delay of 3 frames, and not the stated 1" in tau0("optimize", *arguments, status=2)


def test_a_delay_that_does_not_show_is_asked_for(tmp_path):
    arguments = replace(DRIFT, gain=0.03).arrays(tmp_path)
    assert "--delay" in tau0("optimize", *arguments, status=2)
    assert results("optimize", tmp_path, *arguments, "--delay", 2)["worthwhile"]


def test_without_any_matrix_there_are_spectra_but_no_r0_or_proposal(tmp_path):
    found = analysis_of(SKY, tmp_path, interaction=None)
    assert figures(found)["vibration_hz"] == pytest.approx(37, abs=0.3)
    assert found["r0_m"] is None
    assert "--interaction" in tau0("optimize", *SKY.arrays(tmp_path, interaction=None), status=2)


@pytest.mark.parametrize("interaction", [None, SKY.interaction], ids=["alone", "with a matrix"])
def test_open_loop_slopes(tmp_path, interaction):
    arrays = {"slopes": SKY.run(0)[0], "commands": None, "interaction": interaction}
    found = figures(analysis_of(SKY, tmp_path, "--open-loop", **arrays))
    assert (found["r0_m"], found["vibration_hz"]) == (pytest.approx(SKY.r0_m, rel=0.1), pytest.approx(37, abs=0.3))
    arguments = SKY.arrays(tmp_path, **arrays)
    assert "--open-loop" in tau0("optimize", *arguments, status=2)
    if interaction is not None:
        assert "--delay" in tau0("optimize", *arguments, "--open-loop", status=2)
        assert results("optimize", tmp_path, *arguments, "--open-loop", "--delay", 2)["worthwhile"]


def test_slopes_alone_may_be_a_residual_and_give_no_r0(tmp_path):
    found = analysis_of(SKY, tmp_path, slopes=SKY.run(0.1)[0], commands=None)
    assert found["r0_m"] is None
    assert "--open-loop" in found["limits"]


@pytest.mark.parametrize("has_grid", [False, True])
def test_a_predictor_is_learnt(tmp_path, has_grid):
    geometry = SKY.geometry(tmp_path) if has_grid else []
    assert results("optimize", tmp_path, *SKY.arrays(tmp_path), *geometry, "--predictor")["worthwhile"]


SHUFFLED = np.random.default_rng(0).permutation(DRIFT.commands.shape[1])
REFUSALS = {
    "do not follow from the slopes": {"commands": replace(DRIFT, seed=7).commands},
    "not that of this loop": {"interaction": DRIFT.interaction[:, SHUFFLED]},
    "pseudo open-loop": {"slopes": DRIFT.slopes - np.roll(DRIFT.commands, 2, 0) @ DRIFT.interaction.T},
    "do not fit each other": {"commands": DRIFT.commands[:900]},
    "but the telemetry has": {"interaction": DRIFT.interaction[:, 1:]},
    "either axis": {"slopes": DRIFT.slopes[:300], "commands": None, "interaction": None},
    "too short": {"slopes": np.full_like(DRIFT.slopes, np.nan)},
}


@pytest.mark.parametrize("message", REFUSALS)
def test_what_cannot_be_one_loop_is_refused(tmp_path, message):
    assert message in tau0("analyze", *DRIFT.arrays(tmp_path, **REFUSALS[message]), "--out", tmp_path / "out", status=2)


def test_options_that_do_not_fit(tmp_path):
    arguments = DRIFT.arrays(tmp_path)
    assert "--rate" in tau0("analyze", tmp_path, "--out", tmp_path / "out", status=2)
    assert "--apply needs a running controller" in tau0("optimize", *arguments, "--apply", status=2)
    (tmp_path / "slopes.npy").touch()
    assert "pick one with --slopes" in tau0("optimize", tmp_path, "--rate", 500, status=2)


@pytest.mark.slow
@pytest.mark.skipif(IS_SANITIZED, reason="a sanitizer holds freed memory back")
def test_memory_does_not_grow_with_the_frames(tmp_path):
    peaks = []
    for frames in (10_000, 100_000):
        arguments = ["analyze", *replace(DRIFT, frames=frames).arrays(tmp_path), "--out", tmp_path / "out"]
        peaks.append(int(tau0(*arguments, wrapper=(sys.executable, "-c", PRINT_PEAK)).split()[-1]))
    assert peaks[1] < peaks[0] + 4000  # In kB. The longer files have 62 MB more.
