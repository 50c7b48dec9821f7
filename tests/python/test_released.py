"""What users stored with a released tau0 opens whole.

Each archive in tests/released was written by the release that it is named for, and is never made anew. It holds a
configuration with the result of `tau0 process`, a calibration folder, a report, and two recordings in which every live
key changes: one from the portable routines with f32, and one from AVX2 with f16.
"""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
import tau0
from astropy.io import fits

RELEASES = sorted((Path(__file__).parents[1] / "released").glob("*.tar.gz"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.name.removesuffix(".tar.gz"))
def stored(request, tmp_path):
    with tarfile.open(request.param) as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            path = tmp_path / "stored" / member.name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(archive.extractfile(member).read())
    return tmp_path / "stored"


def test_the_first_release_is_among_them():
    assert "0.1.0.tar.gz" in [path.name for path in RELEASES]


def test_a_configuration_gives_the_same_slopes_and_commands(bench, stored):
    folder = stored / "configuration"
    bench.tau0("process", folder / "config.json", folder / "frames.npy", "--engine", "cpu", "--out", stored / "again")
    for name in ("slopes.fits", "commands.fits"):
        then, now = fits.getdata(folder / "processed" / name), fits.getdata(stored / "again" / name)
        np.testing.assert_allclose(now, then, rtol=0, atol=1e-6)  # Instruction sets round differently.


def test_a_calibration_folder_runs_with_its_own_arrays(bench, stored):
    folder = stored / "calibration"
    dark, reference, matrix = (fits.getdata(folder / f"{name}.fits") for name in ("dark", "reference", "matrix"))
    frame = np.rint(dark).astype("u2")
    frame[2::6, 3::6] += 1000  # Half a pixel off each subaperture's centre, along both axes.
    np.save(stored / "frame.npy", frame)
    bench.tau0("process", folder / "config.json", stored / "frame.npy", "--engine", "cpu", "--out", stored / "again")
    slopes = np.repeat([0.5, -0.5], 36) - reference.ravel()
    np.testing.assert_allclose(fits.getdata(stored / "again/slopes.fits").ravel(), slopes, atol=1e-6)
    np.testing.assert_allclose(fits.getdata(stored / "again/commands.fits").ravel(), -0.4 * matrix @ slopes, atol=1e-5)

    bench.tau0("calibrate", "reconstructor", folder / "interaction.fits", "--out", stored / "inverse.fits")
    np.testing.assert_allclose(fits.getdata(stored / "inverse.fits"), matrix, atol=1e-3)


@pytest.mark.parametrize(("name", "flag"), [("night-portable", ""), ("night-avx2", "avx2")])
def test_a_recording_verifies_bit_for_bit(bench, stored, name, flag):
    if flag not in Path("/proc/cpuinfo").read_text():
        pytest.skip(f"this processor has no {flag}")
    assert "30 commands confirmed bit for bit, and 3 held frames" in bench.tau0("replay", stored / name, "--verify")


def test_a_recording_opens_in_python_and_exports(bench, stored):
    recording = tau0.Recording(stored / "night-portable")
    assert recording.frames["command"].shape == (34, 7)
    assert list(recording.changes) == list(range(1, 12))
    expected = {
        "controller.gain": 0.3,
        "controller.leak": 0.02,
        "controller.pseudo_open_loop.delay_frames": 1.5,
        "sensors[0].threshold": 6,
        "sensors[0].min_flux": 40,
        "mirrors[0].denominator": [1, -1.2, 0.2],
        "mirrors[0].limit": 0.4,
        "mirrors[1].offload.gain": 0.1,
        "safety.ramp_frames": 2,
        "safety.unsent_frames": 50,
        "disturbance.repeat": 50,
    }
    for key, value in expected.items():
        np.testing.assert_allclose(recording.changes[11][key], value, rtol=1e-6, err_msg=key)

    bench.tau0("export", recording.folder, "--aot", stored / "aot.fits")
    with fits.open(stored / "aot.fits") as exported:
        assert list(exported["AOT_WAVEFRONT_CORRECTORS"].data["N_VALID_ACTUATORS"]) == [5, 2]


def test_a_report_gives_its_page_its_verdict_and_its_timings(bench, stored):
    folder = stored / "report"
    bench.tau0("report", folder, "--out", stored / "again.html", "--check", status=3)
    page = (stored / "again.html").read_text()
    assert json.loads((folder / "report.json").read_text())["label"] in page
    assert "the camera ran at 36 Hz" in page
    bench.tau0("report", folder, "--csv", stored / "frames.csv")
    rows = (stored / "frames.csv").read_text().splitlines()
    assert len(rows) == 1 + 34
    assert sum("sent" in row.split(",") for row in rows[1:]) == 30
