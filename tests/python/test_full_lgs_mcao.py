"""The preset lgs-mcao on the simulated optics. With -s, the tests print the figures of docs/split-tomography.md."""

import json
import shutil

import numpy as np
import pytest
import tau0
from astropy.io import fits
from harness import Process
from optical_bench import OpticalBench

pytestmark = pytest.mark.optics

SEEDS = [1, 2, 3]
DMS = np.s_[..., :482]
JITTER = np.s_[..., 482:492]
STAGE = np.s_[..., 492]


def calibrate(folder, preset):
    with OpticalBench(folder, preset) as bench:
        bench.run()
        bench.sim()
        switches = ["--light-off", f"echo off > {bench.light}", "--lamp-on", f"echo lamp > {bench.light}"]
        files = ["--optics", folder / "optics.json", "--out", folder / "out"]
        bench.tau0("calibrate", "all", bench.path, "--at", bench.address, *files, *switches)
    return folder


@pytest.fixture(scope="module")
def mcao(tmp_path_factory):
    return calibrate(tmp_path_factory.mktemp("mcao"), "lgs-mcao")


@pytest.fixture(scope="module")
def scao(tmp_path_factory):
    return calibrate(tmp_path_factory.mktemp("scao"), "bench-sh")


def optics_of(calibrated):
    return json.loads((calibrated / "optics.json").read_text())


def observe(calibrated, folder, optics, frames, seed, settle_frames=200):
    """Return the closed loop's telemetry, and the science camera's figures."""
    shutil.copytree(calibrated, folder / "files")
    with OpticalBench(folder, "bench-sh") as bench:
        bench.path = folder / "files" / "out" / "config.json"
        bench.config = json.loads(bench.path.read_text())
        (folder / "files" / "optics.json").write_text(json.dumps(optics))
        bench.run("--closed")
        options = ["--frames", frames, "--seed", seed, "--settle-frames", settle_frames, "--out", folder / "science"]
        bench.tau0("sim", bench.path, "--optics", folder / "files" / "optics.json", *options)
        telemetry = tau0.connect(bench.address).take(frames, first_frame=0)
    return telemetry, json.loads((folder / "science" / "strehl.json").read_text())


def at_edge(strehl):
    return np.array([star["closed"] for star in strehl["map"] if np.abs(star["direction_arcsec"]).max() == 20])


def test_the_demo_pictures_the_field_and_its_recording_replays_bit_for_bit(tmp_path):
    arguments = ["--engine", "cpu", "--frames", 600, "--out", tmp_path, "--record", tmp_path / "night"]
    output = Process("demo", "lgs-mcao", *arguments, "--record-pixels", 1).ends_with(0)
    assert "by split tomography" in output
    assert "warning" not in output
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["loop"] == "closed"
    assert at_edge(report["strehl"]).min() > 0.5
    assert (tmp_path / "strehl-map.png").stat().st_size > 10_000
    assert "bit for bit" in Process("replay", tmp_path / "night", "--verify").ends_with(0)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_edge_of_the_field_has_twice_the_strehl_ratio_of_scao(tmp_path, mcao, scao, seed):
    optics = optics_of(mcao)
    _, wide = observe(mcao, tmp_path / "mcao", optics, 1500, seed)
    same_sky = optics_of(scao) | {key: optics[key] for key in ("telescope", "atmosphere", "science")}
    _, narrow = observe(scao, tmp_path / "scao", same_sky, 1500, seed)
    for name, strehl in (("MCAO", wide), ("SCAO", narrow)):
        edge = at_edge(strehl)
        print(f"seed {seed}, {name}: {strehl['closed']:.3f} on the axis; at the edge", end=" ")
        print(f"{edge.mean():.3f}, from {edge.min():.3f} to {edge.max():.3f}")
    uncorrected = [fits.getdata(tmp_path / name / "science" / "psf-open.fits") for name in ("mcao", "scao")]
    assert np.abs(uncorrected[0] - uncorrected[1]).max() < 0.02 * uncorrected[0].max()
    assert narrow["closed"] > 0.77
    assert len(at_edge(wide)) == 16
    assert (at_edge(wide) >= 2 * at_edge(narrow)).all()


def test_a_measured_matrix_may_not_replace_that_of_split_tomography(tmp_path, mcao):
    with OpticalBench(tmp_path, "bench-sh") as bench:
        shutil.copytree(mcao, tmp_path / "files")
        bench.path = tmp_path / "files" / "out" / "config.json"
        bench.config = json.loads(bench.path.read_text())
        bench.run()
        assert "split tomography" in bench.tau0("calibrate", "interaction", "--at", bench.address, "--apply", status=2)


def largest_step(commands):
    return np.diff(commands[DMS], axis=0).std(axis=1).max()


LOSSES = [("lgs1", False, 1), ("lgs5", True, 2), ("ngs1", False, 1), ("ngs2", True, 2), ("ngs3", False, 3)]


@pytest.mark.parametrize(("name", "is_silent", "seed"), LOSSES)
def test_a_star_may_go_for_a_second_and_comes_back_without_a_jump(tmp_path, mcao, name, is_silent, seed):
    optics = optics_of(mcao)
    names = [sensor["name"] for sensor in json.loads((mcao / "config.json").read_text())["sensors"]]
    optics["sensors"][names.index(name)]["outages"] = [{"time_s": 0.4, "duration_s": 1, "silent": is_silent}]
    frames, strehl = observe(mcao, tmp_path, optics, 1800, seed, 400)
    frames = frames[frames.sent]
    assert len(frames) >= 1795
    assert (frames.mode == "closed").all()
    assert not frames.saturated.any()
    is_lost = (np.signbit(frames.slopes) & (frames.slopes == 0))[:, :-32]  # The truth sensor is last.
    assert 990 <= (is_lost.sum(1) >= (416 if name.startswith("lgs") else 2)).sum() <= 1020

    def between(first, end):
        return frames.command[(frames.frame >= first) & (frames.frame < end)]

    spans = ((150, 400), (399, 500), (500, 1400), (1399, 1700))
    usual, leaving, lost, returning = (largest_step(between(*span)) for span in spans)
    print(f"without {name}: Strehl ratio {strehl['closed']:.3f} on the axis, {at_edge(strehl).mean():.3f} at the edge;")
    print(f"  largest command {np.abs(frames.command).max():.2f}; largest step over the usual one", end=" ")
    print(f"{leaving / usual:.2f} as it goes, {lost / usual:.2f} without it, {returning / usual:.2f} as it returns")
    assert returning < 1.3 * max(usual, lost)
    assert at_edge(strehl).mean() > 0.35


@pytest.mark.parametrize("seed", SEEDS)
def test_false_tilt_and_focus_reach_the_jitter_mirrors_and_the_stage_but_not_the_dms(tmp_path, mcao, seed):
    optics = optics_of(mcao)
    optics["atmosphere"]["r0_m"] = 1e6
    optics["science"]["directions_arcsec"] = [[0, 0], [20, 20]]
    optics["sodium"]["drift_hz"] = 1
    false, strehl = observe(mcao, tmp_path / "false", optics, 1000, seed)
    optics["sodium"]["drift_m"] = 0
    for sensor in optics["sensors"]:
        if "jitter_arcsec" in sensor:
            sensor["jitter_arcsec"] = 0
    quiet, best = observe(mcao, tmp_path / "quiet", optics, 1000, seed)
    false, quiet = false[false.frame >= 100], quiet[quiet.frame >= 100]

    # The rms of |p|²·(1/H − 1/h)/2 over the pupil, in the stage's unit.
    height_m = 90000 + 500 * np.sin(2 * np.pi * false.frame / 1000)
    focus = 4**2 / (4 * 3**0.5) * (1 / height_m - 1 / 90000) / optics["mirrors"][-1]["unit_m"]
    missed = np.std(false.command[STAGE] + focus) / np.std(focus)
    jitter_arcsec = np.std(false.command[JITTER]) * optics["mirrors"][2]["unit_arcsec"]
    print(f"seed {seed}: jitter mirrors {jitter_arcsec:.3f} arcsec; the stage misses {missed:.1%};", end=" ")
    print(f"Strehl ratio {strehl['closed']:.3f}, and {best['closed']:.3f} without false signals")
    assert missed < 0.1
    assert jitter_arcsec == pytest.approx(0.2, rel=0.25)
    assert np.std(quiet.command[JITTER]) < 0.1 * np.std(false.command[JITTER])
    for star, unspoilt in zip(strehl["map"], best["map"], strict=True):
        assert star["closed"] > unspoilt["closed"] - 0.01 > 0.95
