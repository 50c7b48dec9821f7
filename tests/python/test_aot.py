"""tau0 export: aotpy reads each file without a remark, and its arrays are those that astropy finds in the recording."""

import json
from types import SimpleNamespace
from urllib.parse import unquote

import aotpy
import numpy as np
import pytest
from exporting import (
    FRAMES,
    INDEX_MAP,
    LABEL,
    PUPILS,
    SCATTERED,
    STATED,
    array_of,
    assign,
    camera,
    configure,
    configure_small,
    export,
    is_sent,
    lengthen,
    play,
    record,
    record_mixed,
    record_small,
    refusal,
    rewrite,
    rows_of,
    same,
    stored,
    table,
)
from harness import Bench
from numpy.testing import assert_allclose, assert_array_equal

pytestmark = pytest.mark.filterwarnings("error")


def assert_times(time, rows):
    assert_array_equal(time.frame_numbers, rows["FRAME"])
    assert_allclose(time.timestamps, rows["UTC_NS"] / 1e9, rtol=0, atol=1e-6)


def where_sent(rows, column):
    return np.where(is_sent(rows)[:, None], rows[column], np.nan)


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    with Bench(tmp_path_factory.mktemp("mixed")) as bench:
        folder = record_mixed(bench)
        yield SimpleNamespace(folder=folder, config=bench.config, system=export(bench, folder, *STATED))


@pytest.fixture
def small(bench):
    return record_small(bench)


def test_names_survive_and_each_pair_has_a_loop(mixed):
    system, config = mixed.system, mixed.config
    assert unquote(system.name) == LABEL
    pairs = [(unquote(loop.input_sensor.uid), unquote(loop.commanded_corrector.uid)) for loop in system.loops]
    assert pairs == [(sensor["name"], mirror["name"]) for mirror in config["mirrors"] for sensor in config["sensors"]]
    assert [mirror.n_valid_actuators for mirror in system.wavefront_correctors] == [7, 2]
    assert {(loop.closed, loop.framerate) for loop in system.loops} == {(True, config["rate_hz"])}


def test_measurements_and_commands_are_the_recorded_ones(mixed):
    rows, system = rows_of(mixed.folder), mixed.system
    assert list(np.flatnonzero(~is_sent(rows))) == [FRAMES - 1]
    forms = [(aotpy.ShackHartmann, 2, 5), (aotpy.ShackHartmann, 2, 4), (aotpy.Pyramid, 2, 5), (aotpy.Pyramid, 1, 12)]
    forms.append((aotpy.ShackHartmann, 2, 3))
    parts = np.split(where_sent(rows, "SLOPES"), [10, 18, 28, 40], axis=1)
    for s, (sensor, form, slopes) in enumerate(zip(system.wavefront_sensors, forms, parts, strict=True)):
        assert (type(sensor), sensor.dimensions, sensor.n_valid_subapertures) == form
        same(sensor.measurements, slopes.reshape(FRAMES, *form[1:]))
        same(sensor.ref_measurements, array_of(mixed.folder, f"REFERENCE_{s}").reshape(form[1:]))
        assert_times(sensor.measurements.time, rows)
    for loop, commands in zip(system.loops[::5], np.split(where_sent(rows, "COMMAND"), [7], axis=1), strict=True):
        same(loop.commands, commands)
        assert_times(loop.commands.time, rows)
        assert_times(loop.time, rows)
    dates = [system.date_beginning.timestamp(), system.date_end.timestamp()]
    assert_allclose(dates, rows["UTC_NS"][[0, -1]] / 1e9, rtol=0, atol=0.0011)
    assert "commands are NaN: 1;" in system.config


def test_the_commands_follow_from_the_matrices_and_the_filter(mixed):
    sent = is_sent(rows_of(mixed.folder))
    blocks = np.split(array_of(mixed.folder, "MATRIX"), [7])
    for loops, block in zip((mixed.system.loops[:5], mixed.system.loops[5:]), blocks, strict=True):
        for loop, part in zip(loops, np.split(block, [10, 18, 28, 40], axis=1), strict=True):
            same(loop.control_matrix, part.reshape(len(block), *loop.input_sensor.ref_measurements.data.shape))
            same(loop.time_filter_num, [[0.25]])
            same(loop.time_filter_den, [[-0.875, 1]])
        residual = sum(np.einsum("ads,tds->ta", o.control_matrix.data, o.input_sensor.measurements.data) for o in loops)
        state = (loop.commands.data - loop.ref_commands.data)[sent]
        [[gain]], [[before, now]] = loop.time_filter_num.data, loop.time_filter_den.data
        assert_allclose(now * state[1:] + before * state[:-1], -gain * residual[sent][1:], rtol=0, atol=2e-3)


def test_pixels_have_their_own_times(mixed):
    rows, pictures = rows_of(mixed.folder), table(mixed.folder, "pixels-000000")
    assert len(pictures) == FRAMES // 3
    for s, sensor in enumerate(mixed.system.wavefront_sensors[:4]):
        same(sensor.detector.pixel_intensities, pictures[f"PIXELS_{s}"].reshape(-1, 12, 16))
        same(sensor.detector.dark, array_of(mixed.folder, f"DARK_{s}"))
        same(sensor.detector.flat_field, array_of(mixed.folder, f"FLAT_{s}"))
        assert_times(sensor.detector.pixel_intensities.time, rows[np.isin(rows["SERIAL"], pictures["SERIAL"])])
    assert mixed.system.wavefront_sensors[4].detector is None


def offsets_of(sensor):
    return [[offset.x, offset.y] for offset in sensor.mask_offsets]


def test_masks_say_where_the_subapertures_are(mixed):
    on_grid, scattered, pyramid, pixels, given = mixed.system.wavefront_sensors
    for sensor, offsets, size in [(on_grid, [[2, 1]], 4), (pyramid, PUPILS, 1)]:
        same(sensor.subaperture_mask, [*INDEX_MAP, [-1, -1, -1]])
        assert sensor.subaperture_mask.data.dtype.kind == "i"
        assert (offsets_of(sensor), sensor.subaperture_size) == (offsets, size)
    assert (scattered.subaperture_mask, offsets_of(scattered), scattered.subaperture_size) == (None, SCATTERED, 4)
    assert "%C3%A8toile: its windows lie on no square grid" in mixed.system.config
    same(pixels.subaperture_mask, np.diag(np.arange(1, 13)) - 1)
    assert (given.subaperture_mask, given.mask_offsets, given.subaperture_size) == (None, [], None)


def test_measurements_follow_from_the_detector_and_the_mask(mixed):
    sensor = mixed.system.wavefront_sensors[0]
    detector, time = sensor.detector, sensor.measurements.time
    frame = time.frame_numbers.index(detector.pixel_intensities.time.frame_numbers[1])
    picture = (detector.pixel_intensities.data[1] - detector.dark.data) * detector.flat_field.data
    slopes = sensor.measurements.data[frame] + sensor.ref_measurements.data
    for index in range(5):
        y, x = np.argwhere(sensor.subaperture_mask.data == index)[0] * 4 + [1, 2]
        window = picture[y : y + 4, x : x + 4]
        centre = [window.sum(axis) @ (np.arange(4) - 1.5) / window.sum() for axis in (0, 1)]
        assert_allclose(slopes[:, index], centre, rtol=0, atol=1e-4)


def test_what_is_not_known_is_null(mixed):
    system, loop = mixed.system, mixed.system.loops[0]
    assert [sensor.measurements.unit for sensor in system.wavefront_sensors] == ["pix", "pix", None, None, None]
    unknown = [loop.commands.unit, loop.control_matrix.unit, loop.delay, loop.commanded_corrector.stroke]
    unknown += [
        system.main_telescope.enclosing_diameter,
        loop.input_sensor.wavelength,
        loop.input_sensor.detector.coadds,
    ]
    assert unknown == [None] * 7
    assert "the mode MCAO is a guess" in system.config


@pytest.mark.parametrize(
    ("corners", "mask", "offset", "size"),
    [
        ([[1, 2], [6, 2], [11, 7]], [[0, 1, -1], [-1, -1, 2], [-1, -1, -1]], [0.5, 1.5], 5),  # With gaps.
        ([[0, 0], [5, 0], [9, 0]], [[0, 1, 2], [-1, -1, -1], [-1, -1, -1]], [-0.25, -0.25], 4.5),
        ([[8, 0], [0, 8]], [[-1, -1, 0], [-1, -1, -1], [1, -1, -1]], [0, 0], 4),
        ([[3, 5]], [[0]], [3, 5], 4),
        ([[0, 0], [5, 0], [10, 0], [0, 7]], None, [0, 0], 4),  # Another pitch for each axis.
        ([[4, 4], [4, 4]], None, [4, 4], 4),
    ],
)
def test_windows_get_a_mask_if_they_fit_a_grid(bench, corners, mask, offset, size):
    sensor = camera("wfs", window=4, corners=stored(bench, "corners", corners))
    configure(bench, [sensor], 2 * len(corners), [{"name": "dm", "actuators": 1}])
    system = export(bench, record(bench, count=1), "--ao-mode", "SLAO")
    [sensor], [loop] = system.wavefront_sensors, system.loops
    assert (sensor.subaperture_mask and sensor.subaperture_mask.data.tolist()) == mask
    assert (offsets_of(sensor)[0], sensor.subaperture_size) == (offset, size)
    assert (system.ao_mode, loop.closed, sensor.detector.pixel_intensities) == ("SLAO", False, None)
    assert loop.commands.data.shape == (1, 1)


def test_what_changed_gets_a_time_axis(bench):
    configure_small(bench)
    folder, swapped = bench.folder / "night", np.arange(30).reshape(3, 10)
    controller = bench.run("--record", folder)
    sim = bench.sim("--lock-step")
    bench.wait_for_frames(3)
    matrix = f"reconstructor.matrix={bench.folder / stored(bench, 'swapped', swapped)}"
    settings = ["controller.gain=0.5", "sensors.0.dark=2", "sensors.0.threshold=1", "mirrors.0.user_offset=0.25"]
    for action in (["close"], ["set", matrix, *settings], ["hold"]):
        bench.ctl(*action)
        bench.wait_for_frames(3)
    bench.ctl("stop")
    controller.ends_with(0)
    sim.popen.terminate()
    rows = rows_of(folder)
    rows = rows[is_sent(rows)]
    starts = rows[np.unique(rows["VERSION"], return_index=True)[1]]

    system = export(bench, folder)
    [loop], detector = system.loops, system.wavefront_sensors[0].detector
    assert (loop.closed, detector.flat_field.time, detector.flat_field.data.shape) == (None, None, (12, 16))
    for image, values, changes in [
        (loop.time_filter_num, [[[0]], [[0.25]], [[0.5]], [[0]]], [0, 1, 2, 3]),
        (loop.time_filter_den, [[[0, 1]], [[-0.875, 1]], [[-1, 1]]], [0, 1, 3]),
        (loop.control_matrix, np.reshape([array_of(folder, "MATRIX"), swapped], (2, 3, 2, 5)), [0, 2]),
        (loop.ref_commands, [[0] * 3, [0.25] * 3], [0, 2]),
        (detector.dark, [np.zeros((12, 16)), np.full((12, 16), 2)], [0, 2]),
    ]:
        same(image, values)
        assert_times(image.time, starts[changes])
        assert image.name in system.config
    assert "only the recording has them: THRESHOLD_0;" in system.config

    first, end = starts["FRAME"][2:]
    [loop] = export(bench, folder, "--first-frame", first, "--frames", end - first).loops
    same(loop.control_matrix, swapped.reshape(3, 2, 5))
    same(loop.time_filter_num, [[0.5]])
    assert (loop.closed, loop.time.frame_numbers[0], loop.time.frame_numbers[-1]) == (True, first, end - 1)


def test_a_dump_is_exported_with_its_fault(bench):
    configure_small(bench)
    bench.config["safety"] = {"unsent_frames": 1, "ramp_frames": 5}
    bench.config["telemetry"] = {"pixels_every": 2}
    folder = bench.folder / "dumps"
    controller = bench.run("--closed", "--dump", folder)
    play(bench, 6, ends_dark=True)
    controller.wait_for("fault-0001")
    bench.ctl("stop")
    assert "fault-NNNN" in refusal(bench, folder)
    folder /= "fault-0001"
    system = export(bench, folder)
    same(system.loops[0].commands, where_sent(rows_of(folder), "COMMAND"))
    assert json.loads((folder / "recording.json").read_text())["fault"] in unquote(system.config)
    assert "ramp" in system.config
    assert "not an AOT file" in bench.tau0("export", folder, "--aot", folder.parent / "changes.fits", status=2)
    assert "keeps for itself" in bench.tau0("export", folder, "--aot", folder.parent / "frames-000009.fits", status=2)


def test_dropped_and_lost_frames_are_gaps(bench, small):
    def spoil(rows):
        rows["OUTCOME"][2], rows["COUNT"][2] = "absent", 3
        rows["FRAME"] = (2**32 - 9 + np.cumsum(rows["COUNT"]) - rows["COUNT"]) % 2**32
        rows.remove_row(9)

    rewrite(small, "frames-000000", spoil)
    kept = rows_of(small)[is_sent(rows_of(small))]
    system = export(bench, small)
    assert_times(system.loops[0].time, kept)
    same(system.loops[0].commands, kept["COMMAND"])
    for note in ("left out: 3;", "recording lacks: 1;", "wrap or restart"):
        assert note in system.config
    system = export(bench, small, "--first-frame", 2**32 - 6, "--frames", 7)
    assert_times(system.loops[0].time, kept[2:7])
    pictures = table(small, "pixels-000000")["PIXELS_0"]
    same(system.wavefront_sensors[0].detector.pixel_intensities, pictures[3:8])
    assert "all 2 frames to export were dropped" in refusal(bench, small, "--first-frame", 2**32 - 6, "--frames", 2)


def test_a_lost_parameter_set_is_not_made_up(bench, small):
    assign(small, "frames-000000", "VERSION", slice(6, None), 99)
    [loop] = export(bench, small).loops
    same(loop.control_matrix, [array_of(small, "MATRIX").reshape(3, 2, 5), np.full((3, 2, 5), np.nan)])
    same(loop.time_filter_num, [[[0.25]], [[np.nan]]])
    system = export(bench, small, "--first-frame", rows_of(small)["FRAME"][6])
    assert (system.loops[0].control_matrix, system.loops[0].time_filter_num) == (None, None)
    assert "parameter sets that the recording lacks" in system.config


def test_a_long_recording_is_written_in_parts(bench, small):
    rows = lengthen(small, 70_000)
    [loop] = export(bench, small).loops
    assert_times(loop.time, rows)
    same(loop.commands, rows["COMMAND"])
    same(loop.input_sensor.measurements, rows["SLOPES"].reshape(-1, 2, 5))
