"""tau0 analyze on one second of an open loop with two sensors: its figures, the live stream, and bad telemetry."""

import json
import shutil

import numpy as np
import pytest
import tau0
from astropy.io import fits
from harness import eventually
from observing import Observation, analyze, limits, turn

FRAMES = 1000
TURBULENCE = ("r0_m", "seeing_arcsec", "outer_scale_m", "wind_speed_m_s", "coherence_time_ms", "profile")
DEAD, REVERSED, NOISY, WINDOWS = 70, 110, 150, 208


@pytest.fixture(scope="module")
def observation(tmp_path_factory):
    """Its controller is still running."""
    with Observation(tmp_path_factory.mktemp("night"), preset="bench-mcao") as made:
        for described in (made.config, made.optics):
            del described["sensors"][1:3], described["mirrors"][1]
        del made.optics["science"]
        made.config["controller"] = {"gain": 0.4}
        layers = [{"altitude_m": 7000, "share": 1, "wind_m_s": 20, "wind_deg": 200}]
        made.optics["atmosphere"] = {"r0_m": 0.2, "layers": layers}
        made.run("--record", made.recording)
        made.sim("--frames", FRAMES).ends_with(0)
        loop = tau0.connect(made.address)
        eventually(lambda: loop.status()["recording"]["rows"] >= FRAMES)
        made.known = ("--optics", made.folder / "optics.json")
        yield made


@pytest.fixture(scope="module")
def whole(observation):
    return analyze(observation.folder / "out", observation.recording, *observation.known)


def altered(observation, folder, change):
    """Return a copy of the recording. `change` gets its rows, and returns those to keep."""
    shutil.copytree(observation.recording, folder / "copy")
    with fits.open(observation.recording / "frames-000000.fits", memmap=False) as parts:
        table = fits.BinTableHDU(change(parts[1].data.copy()))
        fits.HDUList([parts[0], table]).writeto(folder / "copy" / "frames-000000.fits", overwrite=True)
    return folder / "copy"


def holding(frames):
    def change(rows):
        rows["OUTCOME"][frames] = "incomplete"
        rows["SLOPES"][frames] = 0
        return rows

    return change


def test_it_finds_the_turbulence(observation, whole):
    assert whole["format"] == 1
    assert whole["frames"]["used"] == FRAMES - 2
    assert whole["r0_m"]["value"] == pytest.approx(0.2, rel=0.15)
    assert 0.002 < whole["r0_m"]["error"] < 0.03
    assert whole["seeing_arcsec"]["value"] * whole["r0_m"]["value"] == pytest.approx(0.1007, rel=0.01)
    assert whole["wind_speed_m_s"]["value"] == pytest.approx(20, rel=0.05)
    assert abs(turn(whole["wind_direction_deg"]["value"], 200)) < 5
    assert whole["coherence_time_ms"]["value"] == pytest.approx(314 * 0.2 / 20, rel=0.2)
    assert [layer["altitude_m"]["value"] for layer in whole["profile"]["layers"]] == pytest.approx([7000], abs=500)
    assert [sensor["bad_windows"] for sensor in whole["sensors"]] == [[], []]
    page = (observation.folder / "out" / "analysis.html").read_text()
    assert all(f"<h2>{title}</h2>" in page for title in ("Seeing", "Sensor gains", "Wind", "Turbulence profile"))
    assert "://" not in page
    assert "nan" not in page.lower().split()


def test_the_live_stream_gives_what_the_recording_does(observation, whole, tmp_path):
    live = analyze(tmp_path, "--at", observation.address, "--frames", FRAMES, *observation.known)
    assert all(live[key] == whole[key] for key in (*TURBULENCE, "frames", "sensors"))


def test_bad_windows_are_named_and_left_out(observation, whole, tmp_path):
    def change(rows):
        for axis in (0, WINDOWS):
            rows["SLOPES"][:, axis + DEAD] = 0
            rows["SLOPES"][:, axis + REVERSED] *= -1
            rows["SLOPES"][:, axis + NOISY] += np.random.default_rng(axis).normal(0, 1, len(rows))
        rows["SLOPES"][:, 30] += 2  # A wrong reference is no turbulence.
        rows["SLOPES"][500, 9] = np.nan
        return rows

    result = analyze(tmp_path, altered(observation, tmp_path, change), *observation.known)
    faults = {entry["window"]: entry["fault"] for entry in result["sensors"][0]["bad_windows"]}
    assert faults == {DEAD: "dead", REVERSED: "reversed", NOISY: "noisy"}
    assert result["r0_m"]["value"] == pytest.approx(whole["r0_m"]["value"], rel=0.02)
    assert result["profile"]["layers"][-1]["altitude_m"]["value"] == pytest.approx(7000, abs=500)


def test_gaps_are_stated_and_do_not_bend_the_figures(observation, whole, tmp_path):
    def change(rows):
        return holding([100, 200, 201])(rows)[(rows["FRAME"] < 400) | (rows["FRAME"] >= 450)]

    result = analyze(tmp_path, altered(observation, tmp_path, change), *observation.known)
    assert [result["frames"][key] for key in ("total", "used", "bridged", "gaps")] == [FRAMES, FRAMES - 54, 3, 1]
    assert "has gaps" in limits(result)
    for key in ("r0_m", "wind_speed_m_s"):
        assert result[key]["value"] == pytest.approx(whole[key]["value"], rel=0.03)


def test_frames_that_are_all_gaps_give_no_figures(observation, tmp_path):
    result = analyze(tmp_path, altered(observation, tmp_path, holding(slice(0, None, 5))), *observation.known)
    assert all(result[key] is None for key in TURBULENCE)
    assert "too many gaps" in limits(result)


def test_a_short_run_says_so(observation, tmp_path):
    assert "is too short: 98 of its 100 frames" in analyze(tmp_path, observation.recording, "--frames", 100, status=2)
    assert not (tmp_path / "analysis.json").exists()
    result = analyze(tmp_path, observation.recording, "--first-frame", 600, *observation.known)
    assert all(result[key] is None for key in TURBULENCE)
    assert "too short, with 398 frames" in limits(result)


def test_a_share_of_the_peak_leaves_the_centroid_gain_unknown(observation, tmp_path):
    copy = altered(observation, tmp_path, lambda rows: rows)
    with fits.open(copy / "changes.fits", memmap=False) as parts:
        parts[1].data["PEAK_SHARE_0"] = 0.3
        changed = fits.HDUList([parts[0], fits.BinTableHDU(parts[1].data.copy())])
        changed.writeto(copy / "changes.fits", overwrite=True)
    result = analyze(tmp_path / "out", copy, *observation.known)
    assert result["r0_m"] is None
    assert "the thresholded centroider has a gain of its own" in limits(result)


def test_missing_dimensions_are_named(observation, whole, tmp_path):
    result = analyze(tmp_path, observation.recording)
    assert all(result[key] is None for key in TURBULENCE)
    assert "the telescope's diameter and the sensors' pixel scale are missing" in limits(result)
    assert "pixel scale is missing" in analyze(tmp_path, observation.recording, "--diameter", 8, status=2)
    result = analyze(tmp_path, observation.recording, "--diameter", 8, "--pixel-arcsec", 0.25)
    assert result["r0_m"] == whole["r0_m"]
    assert "direction_arcsec" in limits(result)


@pytest.mark.parametrize(
    ("slopes", "reason"),
    [
        (lambda old: np.random.default_rng(1).normal(0, 0.1, old.shape), "no turbulence"),
        (lambda old: 0 * old, "no turbulence"),
        (lambda old: np.clip(8 * old, -3.5, 3.5), "saturate their windows"),
        (lambda old: old[:, np.random.default_rng(1).permutation(old.shape[1])], "no r0"),
    ],
    ids=["noise", "zeros", "saturated", "shuffled"],
)
def test_what_is_not_turbulence_has_no_r0(observation, tmp_path, slopes, reason):
    def change(rows):
        rows["SLOPES"][:] = slopes(rows["SLOPES"])
        return rows

    result = analyze(tmp_path, altered(observation, tmp_path, change), *observation.known)
    assert result["r0_m"] is result["coherence_time_ms"] is None
    assert reason in limits(result)


def test_wrong_stars_give_no_profile(observation, tmp_path):
    optics = json.loads(observation.known[1].read_text())
    for sensor in optics["sensors"]:
        sensor["direction_arcsec"][0] *= -1
    (observation.folder / "mirrored.json").write_text(json.dumps(optics))
    result = analyze(tmp_path, observation.recording, "--optics", observation.folder / "mirrored.json")
    assert result["profile"] is None
    assert "direction_arcsec" in limits(result)


def test_arguments_that_do_not_fit(observation, tmp_path):
    assert "either a recording" in analyze(tmp_path, status=2)
    assert "holds no recording" in analyze(tmp_path, tmp_path, status=2)
    np.save(tmp_path / "small.npy", np.ones((900, 4)))
    assert "small.npy" in analyze(tmp_path, observation.recording, "--interaction", tmp_path / "small.npy", status=2)
