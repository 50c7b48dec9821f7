"""analyze and optimize on AOT files: as aotpy writes them, as observatories fill them in, and as tau0 exports them."""

from dataclasses import replace

import aotpy
import numpy as np
import pytest
from astropy.io import fits
from harness import IS_SANITIZED
from other_controller import (
    ARCSEC,
    PITCH_M,
    PIXEL_ARCSEC,
    Loop,
    by_subaperture,
    disc,
    figures,
    image,
    results,
    tau0,
    written,
)

SKY = Loop(r0_m=0.15, frames=2500, noise=0.05)
SLOPES, ACTUATORS = SKY.interaction.shape
IN_METRES = {"commands": 1e-6 * SKY.commands, "interaction": 1e6 * SKY.interaction}
CAPPED = () if IS_SANITIZED else ("prlimit", f"--as={1 << 30}")  # A sanitizer cannot start under it.


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    return figures(results("analyze", folder, *SKY.arrays(folder, **IN_METRES), *SKY.geometry(folder)))


def analysis_of(system, folder, *options):
    return results("analyze", folder, written(system, folder), *options)


def refusal(path, *options):
    return tau0("analyze", path, "--out", path.parent / "out", *options, status=2, wrapper=CAPPED)


def refer(path, table, field, reference):
    """Put another reference into the first row of a table."""
    with fits.open(path, memmap=False) as parts:
        columns = [
            fits.Column(field, f"{len(reference)}A", array=[reference]) if column.name == field else column
            for column in parts[table].columns
        ]
        parts[table] = fits.BinTableHDU.from_columns(columns, name=table)
        parts.writeto(path, overwrite=True)


def test_it_gives_the_results_of_the_plain_arrays(tmp_path, plain):
    assert figures(analysis_of(SKY.aot(), tmp_path)) == pytest.approx(plain, rel=1e-4)
    assert plain["r0_m"] == pytest.approx(SKY.r0_m, rel=0.1)
    proposals = [
        results("optimize", tmp_path, *given)
        for given in ([tmp_path / "night.fits"], [*SKY.arrays(tmp_path, **IN_METRES), *SKY.geometry(tmp_path)])
    ]
    for law in ("in_force", "single", "proposed"):
        assert proposals[0][law]["gains"] == pytest.approx(proposals[1][law]["gains"], rel=1e-3)


def in_radians(system):
    system.wavefront_sensors[0].measurements.data *= PIXEL_ARCSEC * ARCSEC
    system.wavefront_sensors[0].measurements.unit = "rad"
    system.loops[0].interaction_matrix.data *= PIXEL_ARCSEC * ARCSEC


def with_a_flat_and_a_wrong_filter(system):
    loop = system.loops[0]
    loop.ref_commands = image("Flat", np.random.default_rng(1).normal(0, 2e-6, ACTUATORS))
    loop.commands.data += loop.ref_commands.data
    loop.time_filter_num, loop.time_filter_den = image("A", [[0.9, 0]]), image("B", [[1, 0]])
    loop.control_matrix = image("CM", 1e-6 * SKY.matrix.reshape(ACTUATORS, 2, -1))


def with_commands_on_their_own_clock(system):
    loop = system.loops[0]
    late = aotpy.Time("commands", timestamps=loop.time.timestamps[9:], frame_numbers=list(range(SKY.frames - 9)))
    loop.commands = image("Late", loop.commands.data[9:], time=late)
    system.wavefront_sensors[0].measurements.time = loop.time
    loop.framerate = None


def with_a_mask_by_columns_from_one(system):
    mask = system.wavefront_sensors[0].subaperture_mask
    mask.data = mask.data.T + 1


def with_a_wrong_delay(system):
    system.loops[0].delay = 4.0


def with_a_tip_tilt_mirror(system):
    """Two actuators become a mirror of their own."""
    main = system.loops[0]
    mirror = aotpy.TipTiltMirror("tip-tilt", telescope=system.main_telescope)
    own = {
        "commands": image("TT", main.commands.data[:, -2:]),
        "interaction_matrix": image("TT IM", main.interaction_matrix.data[..., -2:]),
    }
    system.loops.insert(0, replace(main, uid="tip-tilt loop", commanded_corrector=mirror, **own))
    system.wavefront_correctors.append(mirror)
    main.commands.data, main.interaction_matrix.data = (
        main.commands.data[:, :-2],
        main.interaction_matrix.data[..., :-2],
    )


@pytest.mark.parametrize(
    "change",
    [
        in_radians,
        with_a_flat_and_a_wrong_filter,
        with_commands_on_their_own_clock,
        with_a_mask_by_columns_from_one,
        with_a_wrong_delay,
        with_a_tip_tilt_mirror,
    ],
)
def test_a_file_as_observatories_fill_it_in(tmp_path, plain, change):
    system = SKY.aot()
    change(system)
    assert figures(analysis_of(system, tmp_path)) == pytest.approx(plain, rel=0.02)


@pytest.mark.parametrize("gain", [0.8, 1.2])
@pytest.mark.parametrize("path_per_metre", [1, 2])
def test_influence_functions_give_the_centroids_gain(tmp_path, plain, gain, path_per_metre):
    places = (np.argwhere(np.ones((64, 64))) + 0.5) / 8
    images = np.exp(-((places - np.argwhere(disc(9))[:, None]) ** 2).sum(2) / 1.2).reshape(-1, 64, 64)
    gradients = np.gradient(images, PITCH_M / 8, axis=2).reshape(-1, 8, 8, 8, 8).mean((2, 4))
    modelled = gradients[:, SKY.valid].T
    measured = SKY.interaction[: SLOPES // 2] * PIXEL_ARCSEC * ARCSEC
    surface_m = np.sum(measured * modelled) / np.sum(modelled**2) / path_per_metre
    system = SKY.aot()
    system.wavefront_sensors[0].measurements.data *= gain
    system.loops[0].commands.data = SKY.commands * surface_m
    system.loops[0].interaction_matrix.data = by_subaperture(SKY.interaction) * gain / surface_m
    system.wavefront_correctors[0].influence_function = image("Influence", 3e-7 * images, unit="m")
    found = analysis_of(system, tmp_path)
    assert found["centroid_gain"]["value"] == pytest.approx(gain, rel=0.03)
    assert found["r0_m"]["value"] == pytest.approx(
        plain["r0_m"] / 0.97**1.2, rel=0.03
    )  # That one has the assumed gain.


def test_sensors_that_add_to_the_same_commands_are_one_loop(tmp_path, plain):
    system = SKY.aot()
    whole, halves = system.loops.pop(), []
    for name, own in (("north", slice(0, 20)), ("south", slice(20, None))):
        slopes = image(name, whole.input_sensor.measurements.data[..., own])
        halves.append(replace(whole.input_sensor, uid=name, measurements=slopes, subaperture_mask=None))
        matrix = image(f"{name} IM", whole.interaction_matrix.data[own])
        system.loops.append(replace(whole, uid=name, input_sensor=halves[-1], interaction_matrix=matrix))
    system.wavefront_sensors = halves
    found = figures(analysis_of(system, tmp_path))
    assert found == pytest.approx({key: plain[key] for key in found}, rel=0.01)
    assert "vibration" in found


def test_a_modal_loop_has_its_own_modes_and_gains(tmp_path):
    basis = np.linalg.svd(SKY.interaction)[2][:40].T
    to_modes, gains = np.linalg.pinv(SKY.interaction @ basis), np.linspace(0.5, 0.2, 40)
    slopes, commands, _ = SKY.run(1, basis * gains @ to_modes)
    system = SKY.aot()
    system.wavefront_sensors[0].measurements.data = slopes.reshape(len(slopes), 2, -1)
    system.loops[0] = replace(
        system.loops[0],
        commands=image("Positions", commands),
        interaction_matrix=None,
        measurements_to_modes=image("S2M", to_modes.reshape(40, 2, -1)),
        modes_to_commands=image("M2V", basis),
        modes_to_measurements=image("M2S", by_subaperture(SKY.interaction @ basis)),
    )
    assert analysis_of(system, tmp_path)["r0_m"]["value"] == pytest.approx(SKY.r0_m, rel=0.1)
    proposal = results("optimize", tmp_path, tmp_path / "night.fits")
    assert proposal["in_force"]["gains"] == pytest.approx(gains, abs=1e-3)
    assert fits.getdata(tmp_path / "optimize" / "tuned-gains.fits").shape == (40,)


def test_a_pyramid_gets_spectra_and_no_r0(tmp_path):
    system = SKY.aot()
    own = system.wavefront_sensors[0]
    keys = {key: getattr(own, key) for key in ("source", "n_valid_subapertures", "measurements", "subaperture_mask")}
    system.wavefront_sensors[0] = system.loops[0].input_sensor = aotpy.Pyramid("wfs", n_sides=4, dimensions=2, **keys)
    found = analysis_of(system, tmp_path)
    assert figures(found)["vibration_hz"] == pytest.approx(37, abs=0.3)
    assert found["r0_m"] is None
    assert "--optics" in found["limits"]


def test_another_sensors_loop_is_taken_by_name(tmp_path):
    system, other = SKY.aot(), Loop(across=4, vibration_hz=61, rate_hz=250).aot()
    sensor, loop = other.wavefront_sensors[0], other.loops[0]
    for part in (sensor, loop, loop.time, loop.commanded_corrector):
        part.uid = "low " + part.uid
    for part in (sensor.measurements, loop.commands, loop.interaction_matrix):
        part.name = "low " + part.name
    sensor.source, sensor.detector, sensor.subaperture_mask = system.sources[0], None, None
    loop.commanded_corrector.telescope = system.main_telescope
    system.wavefront_sensors.insert(0, sensor)
    system.wavefront_correctors.append(loop.commanded_corrector)
    system.loops.insert(0, loop)
    found = analysis_of(system, tmp_path)
    assert figures(found)["vibration_hz"] == pytest.approx(37, abs=0.3)
    assert '--sensor NAME takes that of "low wfs"' in found["limits"]
    assert figures(analysis_of(system, tmp_path, "--sensor", "low wfs"))["vibration_hz"] == pytest.approx(61, abs=0.3)
    assert '"low wfs", "wfs"' in refusal(tmp_path / "night.fits", "--sensor", "none")


def test_what_is_missing_is_named_and_an_option_gives_it(tmp_path, plain):
    system = SKY.aot()
    sensor = system.wavefront_sensors[0]
    sensor.subaperture_mask = sensor.measurements.unit = None
    system.main_telescope.enclosing_diameter = system.main_telescope.inscribed_diameter = None
    found = analysis_of(system, tmp_path)
    assert found["r0_m"] is None
    assert all(field in found["limits"] for field in ("SUBAPERTURE_MASK", "BUNIT", "--slope-unit", "ENCLOSING_D"))
    assert figures(analysis_of(system, tmp_path, *SKY.geometry(tmp_path))) == pytest.approx(plain, rel=1e-4)
    assert analysis_of(system, tmp_path, *SKY.geometry(tmp_path), "--slope-unit", "rad")["r0_m"] is None


@pytest.mark.parametrize("is_closed", [False, True])
def test_without_commands_only_an_open_loop_gives_r0(tmp_path, is_closed):
    system = SKY.aot()
    system.wavefront_sensors[0].measurements.data = SKY.run(0.1 * is_closed)[0].reshape(SKY.frames, 2, -1)
    system.loops[0].commands, system.loops[0].closed = None, is_closed
    found = figures(analysis_of(system, tmp_path))
    assert found.get("r0_m") == (None if is_closed else pytest.approx(SKY.r0_m, rel=0.1))


def test_a_rate_that_the_timestamps_contradict_is_asked_for(tmp_path, plain):
    system = SKY.aot()
    system.loops[0].framerate = 1000.0
    system.loops[0].time.frame_numbers = list(range(1, 2 * SKY.frames, 2))
    assert "by the timestamps the rows came at 500 Hz" in refusal(written(system, tmp_path))
    assert figures(analysis_of(system, tmp_path, "--rate", 500)) == pytest.approx(plain, rel=1e-4)


def test_an_image_is_read_from_beside_the_file_and_nowhere_else(tmp_path, plain):
    (folder := tmp_path / "night").mkdir()
    path = written(SKY.aot(), folder)
    for place in (folder, tmp_path):
        fits.writeto(place / "gradients.fits", SKY.slopes.reshape(SKY.frames, 2, -1), fits.Header({"BUNIT": "pix"}))
    refer(path, "AOT_WAVEFRONT_SENSORS", "MEASUREMENTS", "FILEREF<gradients.fits>0")
    assert figures(results("analyze", tmp_path, path)) == pytest.approx(plain, rel=1e-4)
    (folder / "link.fits").symlink_to(tmp_path / "gradients.fits")
    for name in ("../gradients.fits", tmp_path / "gradients.fits", "link.fits"):
        refer(path, "AOT_WAVEFRONT_SENSORS", "MEASUREMENTS", f"FILEREF<{name}>")
        assert "outside the file's folder" in refusal(path)
    refer(path, "AOT_WAVEFRONT_SENSORS", "MEASUREMENTS", f"URLREF<{(folder / 'gradients.fits').as_uri()}>")
    assert "does not fetch" in refusal(path)


def test_truncated_and_oversized_files_are_refused(tmp_path):
    path = written(SKY.aot(), tmp_path)
    whole = path.read_bytes()
    with fits.open(path) as parts:
        starts = [parts.fileinfo(index)["hdrLoc"] for index in range(1, len(parts))]
    cut = tmp_path / "cut.fits"
    for size in (*starts, *(start + 1000 for start in starts), 100, len(whole) // 2, len(whole) - 2880):
        cut.write_bytes(whole[:size])
        assert "truncated" in refusal(cut), size

    cut.write_bytes(whole.replace(b"NAXIS3  = %20d" % SKY.frames, b"NAXIS3  = %20d" % 10**12))
    assert "truncated" in refusal(cut)
    system = SKY.aot()
    system.wavefront_sensors[0].measurements.data = np.zeros((2, 2, 50_001), "f4")
    assert "may have 100000" in refusal(written(system, tmp_path))
    system = SKY.aot()
    system.sources += [aotpy.ScienceStar(f"star {index}") for index in range(1000)]
    assert "may have 1000" in refusal(written(system, tmp_path))
    fits.writeto(cut, SKY.slopes, overwrite=True)
    assert "--slopes" in refusal(cut)
