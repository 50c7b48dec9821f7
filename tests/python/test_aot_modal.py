"""tau0 export of a modal loop, and of mirrors with their own gains: the exported law gives the exported commands."""

import numpy as np
import pytest
import tau0
from exporting import assign, configure, export, is_sent, record, rows_of, same, stored
from harness import eventually
from numpy.testing import assert_allclose
from small_modal import configure_modal, play_slopes

pytestmark = pytest.mark.filterwarnings("error")
STATED = ("--sensor-type", "wfs=pyramid")


def assert_filtered(loop, residual, state, tolerance):
    """Each column follows its own filter, or else the only one, with the coefficients in rising powers of z."""
    numerator, denominator = loop.time_filter_num.data, loop.time_filter_den.data

    def weighted(values, side):
        windows = np.lib.stride_tricks.sliding_window_view(values, side.shape[1], axis=0)
        return (windows * side).sum(axis=-1)

    assert_allclose(weighted(state, denominator), -weighted(residual, numerator)[1:], rtol=0, atol=tolerance)


def test_a_modal_loop_of_two_sensors_and_two_mirrors(bench):
    random = np.random.default_rng(3)
    sensors = [{"name": "wfs", "type": "slopes", "count": 5}, {"name": "other", "type": "slopes", "count": 4}]
    mirrors = [
        {"name": "dm", "actuators": 6, "offset": 0.5, "remove_piston": True},
        {"name": "tilt", "actuators": 2, "gain": 0.5, "numerator": [1, 0.5], "denominator": [1, -0.5, -0.25]},
    ]
    configure(bench, sensors, 9, mirrors)
    basis, matrix = np.zeros((8, 6), "f4"), random.normal(size=(6, 9)).astype("f4") / 1000
    basis[:6, :4], basis[6:, 4:] = random.normal(size=(6, 4)), random.normal(size=(2, 2))
    ncpa, optical, probe = np.eye(6)[1] * 3, np.array([1, 0.5, 1, 1, 2, 1]), np.array([0.25, -1])
    bench.config["sensors"][0]["reference"] = stored(bench, "reference", np.full(5, 7.0))
    bench.config["reconstructor"] = {"matrix": stored(bench, "matrix", matrix), "modes": stored(bench, "modes", basis)}
    bench.config["controller"] |= {"modal_gain": [1, 2, 1, 1, 1, 3], "modal_leak": [0.5, 0, 0, 0, 0, 0]}
    bench.config["controller"] |= {"ncpa": ncpa.tolist(), "optical_gain": optical.tolist()}
    bench.config["blocks"] = [
        {"name": "low", "count": 2, "gain": 0.5, "leak": 0.5, "limit": 1e6},
        {"name": "hôut", "count": 1, "closed": False},
    ]
    bench.config["offsets"] = [{"name": "probe", "mirror": "tilt", "shape": stored(bench, "probe", probe)}]
    folder = record(bench, "--closed", count=300)
    assign(folder, "frames-000000", "OUTCOME", 299, "missing")
    system = export(bench, folder, *STATED, "--sensor-type", "other=shack-hartmann")
    rows, loops = rows_of(folder), system.loops

    shapes = basis - np.where(np.arange(8) < 6, 1, 0)[:, None] * basis[:6].mean(axis=0)
    moved = np.concatenate([sensor.ref_measurements.data.ravel() for sensor in system.wavefront_sensors])
    assert_allclose(matrix @ (moved - np.repeat([7, 0], [5, 4])), optical * ncpa, atol=1e-4)
    residual = sum(
        np.einsum("mds,tds->tm", loop.measurements_to_modes.data, loop.input_sensor.measurements.data[:-1])
        for loop in loops[:2]
    )
    assert_allclose(residual, rows["MODAL_RESIDUAL"][:-1], atol=1e-4)
    base = basis @ ncpa + [*[0.5] * 6, *probe]
    for index, loop in enumerate(loops):
        own, seen = [np.s_[:6], np.s_[6:]][index // 2], [np.s_[:5], np.s_[5:]][index % 2]
        form = loop.input_sensor.ref_measurements.data.shape
        same(loop.measurements_to_modes, matrix[:, seen].reshape(6, *form))
        same(loop.modal_coefficients, np.where(is_sent(rows)[:, None], rows["MODAL_COMMAND"], np.nan))
        assert loop.modal_coefficients.time is loop.residual_commands.time is loop.time
        assert_allclose(loop.modes_to_commands.data, shapes[own], atol=1e-6)
        assert_allclose(loop.commands_to_modes.data, np.linalg.pinv(shapes)[:, own], atol=1e-3)
        assert_allclose(loop.control_matrix.data, (shapes[own] @ matrix[:, seen]).reshape(-1, *form), atol=1e-8)
        assert_allclose(loop.ref_commands.data, base[own], atol=1e-5)
        assert_allclose(loop.commands.data, base[own] + loop.modal_coefficients.data @ shapes[own].T, atol=1e-3)
        assert_allclose(loop.residual_commands.data[:-1], residual @ shapes[own].T, atol=1e-3)
        assert np.isnan(loop.residual_commands.data[-1]).all()
    assert_filtered(loop, residual, loop.modal_coefficients.data[:-1], 1e-3)
    assert_allclose(loop.time_filter_num.data[:, 1], [0.125, 0.5, 0, 0.25, 0.0625, 0.375])
    assert_allclose(loop.time_filter_den.data[:3, 1], [-0.875 * 0.25, -0.875 * 0.5, -0.875 * 0.95])
    for note in ("block h%C3%B4ut: modes 2 to 2", "some modes had a limit", "divided by its mode's optical gain"):
        assert note in system.config


def test_a_new_basis_and_an_opened_block_get_time_axes(bench):
    made = configure_modal(bench)
    folder = bench.folder / "night"
    controller = bench.run("--closed", "--record", folder)
    rtc = tau0.connect(bench.address)
    slopes = np.random.default_rng(0).normal(size=(5, 13))
    play_slopes(bench, slopes[:2], "--lock-step").ends_with(0)
    eventually(lambda: rtc.status()["frames"]["sent"] == 2)
    rtc.set({"reconstructor.modes": 2 * made.basis, "blocks.high.closed": False})
    play_slopes(bench, slopes[2:], "--lock-step").ends_with(0)
    rtc.stop()
    controller.ends_with(0)
    [loop] = export(bench, folder, *STATED).loops
    same(loop.modes_to_commands, [made.basis, 2 * made.basis])
    same(loop.measurements_to_modes, made.matrix.reshape(8, 1, 13))
    assert_allclose(loop.control_matrix.data[1], 2 * loop.control_matrix.data[0], rtol=1e-6)
    same(loop.time_filter_num, [[[0.25]] * 8, [[0.25]] * 5 + [[0]] * 3])
    assert loop.time_filter_num.time.timestamps == loop.control_matrix.time.timestamps == loop.time.timestamps[:3:2]
    unscaled = slopes @ (made.basis @ made.matrix).T
    assert_allclose(loop.residual_commands.data, unscaled * np.array([1, 1, 2, 2, 2])[:, None], atol=1e-3)

    assign(folder, "frames-000000", "VERSION", slice(2, None), 99)
    [loop] = export(bench, folder, *STATED).loops
    assert np.isnan(loop.residual_commands.data).all(axis=1).tolist() == [False, False, True, True, True]
    assert np.isnan(loop.control_matrix.data[1]).all()


def test_zonal_mirrors_with_a_gain_and_open(bench):
    mirrors = [{"name": "plain"}, {"name": "slow", "gain": 0.5}, {"name": "open", "closed": False}]
    configure(bench, [{"name": "wfs", "type": "slopes", "count": 4}], 4, [m | {"actuators": 2} for m in mirrors])
    bench.config["sensors"][0]["reference"] = stored(bench, "reference", np.full(4, 30_000.0))
    bench.config["reconstructor"]["matrix"] = stored(bench, "matrix", np.arange(24).reshape(6, 4) / 1e5)
    bench.config["offsets"] = [{"name": "probe", "mirror": "open", "shape": 0.75}]
    loops = export(bench, record(bench, "--closed"), *STATED).loops
    assert [loop.closed for loop in loops] == [True, True, False]
    for loop, gain, retention, base in zip(loops, [0.25, 0.125, 0], [1, 1, 0.95], [0, 0, 0.75], strict=True):
        same(loop.time_filter_num, [[gain]])
        same(loop.time_filter_den, np.float32([[-0.875 * retention, 1]]))
        same(loop.ref_commands, [base] * 2)
        residual = np.einsum("ads,tds->ta", loop.control_matrix.data, loop.input_sensor.measurements.data)
        assert_filtered(loop, residual, loop.commands.data - base, 1e-4)
        assert (loop.modal_coefficients, loop.modes_to_commands) == (None, None)
