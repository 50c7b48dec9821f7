"""The matrices of split tomography, in a loop and on optics that rest on numpy alone."""

import itertools

import numpy as np
import pytest
from laser_model import ARCSEC, LASER, SENSORS, SLOW, STAR, LaserSystem, crossing

LASERS = ["lgs1", "lgs2", "lgs3"]
STARS = ["ngs1", "ngs2", "ngs3"]
CONE = (1 - 8000 / 90000) ** 2
POLYNOMIALS = {
    "tip": lambda x, y: x,
    "tilt": lambda x, y: y,
    "focus": lambda x, y: x**2 + y**2,
    "astigmatism": lambda x, y: x**2 - y**2,
    "oblique": lambda x, y: 2 * x * y,
    "coma": lambda x, y: (3 * (x**2 + y**2) - 8) * x / 4,
}
# The weights of a polynomial on the ground and in the high layer.
SHAPES = {
    **{name: (name, 1, 0) for name in ("tip", "tilt", "focus", "astigmatism", "coma")},
    **{f"plate-scale {name}": (name, 1, -1 / CONE) for name in ("focus", "astigmatism", "oblique")},
}


def shape(name):
    polynomial, *weights = SHAPES[name]

    def path(points, star, _):
        layers = (np.moveaxis(crossing(points, star, height_m), -1, 0) for height_m in (0, 8000))
        return 1e-7 * sum(weight * POLYNOMIALS[polynomial](*at) for weight, at in zip(weights, layers, strict=True))

    return path


def turbulence(points, star, _):
    """Return plane waves with the von Kármán spectrum, in both layers."""
    count, low, high = 400, 0.003, 2
    sizes = np.geomspace(low, high, count)
    angles = np.arange(count) * np.pi * (3 - 5**0.5)
    waves = 2 * np.pi * sizes * np.stack([np.cos(angles), np.sin(angles)])
    spectrum = 0.0229 * 0.2 ** (-5 / 3) * (sizes**2 + 25.0**-2) ** (-11 / 6) * (500e-9 / 2 / np.pi) ** 2
    amplitudes = np.sqrt(spectrum * 2 * np.pi * sizes**2 * np.log(high / low) / count)
    layers = [(share**0.5, crossing(points, star, height_m) @ waves) for height_m, share in ((0, 0.6), (8000, 0.4))]
    return np.concatenate(
        [size * amplitudes * wave(phases) for size, phases in layers for wave in (np.cos, np.sin)], -1
    )


def share_left(system, name, **loop):
    """Return the rms over the field that the closed loop leaves of a shape, over the shape's own."""
    commands = system.close_loop(system.all_slopes(shape(name)), **loop)
    assert np.abs(commands[-1] - commands[-5]).max() < 1e-3 * np.abs(commands).max()
    before = system.field_paths(shape(name))
    return np.std(before + system.field_paths(system.mirror_paths) @ commands[-1]) / np.std(before)


def on_dms(system, commands):
    return commands[..., : system.columns["high"].stop]


def mixed_slopes(system):
    return sum(system.all_slopes(shape(name)) for name in SHAPES)


@pytest.fixture(scope="module")
def solved(tmp_path_factory):
    noise = np.random.default_rng(1).standard_normal
    return LaserSystem(tmp_path_factory.mktemp("split")).solve(measure=lambda true: true + 0.002 * noise(true.shape))


@pytest.fixture
def system(tmp_path):
    return LaserSystem(tmp_path)


def test_it_is_the_default_and_writes_all_that_the_loop_needs(solved):
    assert solved.report["method"] == "split tomography"
    assert "ngs1, ngs2, ngs3 control 6 modes (tilt, focus, plate-scale)" in solved.said
    assert "warning" not in solved.said
    assert list(solved.without) == list(SENSORS)
    assert solved.config["controller"]["pseudo_open_loop"]["delay_frames"] == 2


@pytest.mark.parametrize("name", [name for name in SHAPES if name != "coma"])
def test_the_loop_corrects(solved, name):
    """So few actuators miss up to 7% of these at the pupil's edge."""
    assert share_left(solved, name) < 0.12


def test_it_leaves_little_more_turbulence_than_the_best_matrix_of_all_slopes(solved):
    slopes, paths = solved.all_slopes(turbulence), solved.field_paths(turbulence)
    mirrors = solved.field_paths(solved.mirror_paths)
    first_star = solved.rows["ngs1"].start
    steered = solved.interaction[:, solved.columns["jitter1"].start :]
    false = np.hstack([steered * np.isin(range(len(slopes)), np.r_[solved.rows[name]])[:, None] for name in LASERS])
    covariance = slopes @ slopes.T + 0.03**2 * np.eye(len(slopes)) + 100 * false @ false.T
    best = np.linalg.pinv(mirrors, 1e-3) @ paths @ slopes.T @ np.linalg.inv(covariance)

    def left(matrix):
        return np.linalg.norm(paths - mirrors @ matrix @ slopes)

    def settled(matrix, lost=None):
        gains = np.where(np.arange(len(slopes)) < first_star, 1, 1 / SLOW)
        gains[solved.rows.get(lost, [])] = 0
        loop = (1 + 1e-6) * np.eye(len(matrix)) + matrix @ (gains[:, None] * solved.interaction - solved.polc)
        return np.linalg.solve(loop, matrix * gains)

    assert left(settled(solved.matrix)) < 1.12 * left(best) < 0.2 * left(0 * best)
    for name, matrix in solved.without.items():
        assert left(settled(matrix, name)) < (1.5 if name in LASERS else 2.1) * left(best)


def test_the_stars_modes_come_from_the_stars_alone(solved):
    assert np.linalg.matrix_rank(solved.matrix[:, solved.rows["ngs1"].start :], 1e-5 * np.abs(solved.matrix).max()) == 6
    for name in ("tip", "focus", "plate-scale oblique"):
        assert share_left(solved, name, lost=STARS, frames=50) > 0.99


def test_false_tilt_and_focus_go_to_the_steering_mirrors_and_not_to_the_dms(solved):
    false = np.zeros(len(solved.matrix))
    false[solved.columns["jitter1"].start :] = np.random.default_rng(3).uniform(0.1, 0.3, 7)
    commands = solved.close_loop(solved.interaction @ false, frames=60)
    assert np.abs(commands[-1] + false).max() < 2e-3
    assert np.std(solved.field_paths(solved.mirror_paths) @ commands.T, axis=0).max() < 3e-9


@pytest.mark.parametrize("true_gain", [0.5, 1.5])
def test_it_settles_with_another_optical_gain(solved, true_gain):
    commands = solved.close_loop(mixed_slopes(solved), true_gain=true_gain, frames=600)
    assert np.abs(commands[-1] - commands[-10]).max() < 1e-3 * np.abs(commands[-1]).max()


@pytest.mark.parametrize("name", LASERS)
def test_without_a_laser_its_jitter_mirror_holds_and_the_others_take_over(solved, name):
    slopes = mixed_slopes(solved) + solved.interaction[:, solved.columns["jitter1"].start :].sum(1) * 0.2
    start = solved.close_loop(slopes)[-1]
    commands = solved.close_loop(slopes, matrix=solved.without[name], lost=[name], start=start)
    jitter = solved.columns["jitter" + name[-1]]
    assert np.abs(start[jitter]).min() > 0.1
    assert np.abs(commands[:, jitter] - start[jitter]).max() < 1e-3
    assert not on_dms(solved, solved.without[name].T)[solved.rows[name]].any()
    stage = solved.without[name][-1]
    assert not stage[solved.rows[name]].any()
    assert stage @ solved.interaction[:, -1] == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("name", STARS)
def test_without_a_star_the_others_still_correct_tilt_everywhere(solved, name):
    for tilt in ("tip", "tilt"):
        assert share_left(solved, tilt, matrix=solved.without[name], lost=[name]) < 0.1
    assert not solved.without[name][:, solved.rows[name]].any()


def test_it_says_what_is_lost_with_each_star(solved):
    assert "without ngs1: no control of focus and 1 plate-scale mode" in solved.said
    assert "without ngs2: all modes are still seen" in solved.said


def test_no_loss_makes_the_loop_run_away_whichever_matrix_is_in_force(solved):
    """A second lost sensor has no matrix of its own, and a first has none for a few frames."""
    slopes = mixed_slopes(solved)
    start = solved.close_loop(slopes)[-1]
    for lost in [*itertools.combinations(SENSORS, 1), *itertools.combinations(SENSORS, 2)]:
        for matrix in (solved.matrix, solved.without[lost[0]]):
            commands = solved.close_loop(slopes, 1000, matrix, lost, start)
            assert np.abs(commands).max() < 2 * np.abs(start).max(), lost


def test_a_faint_star_counts_for_less(system):
    system.sensors["ngs4"] = STAR | {"direction_arcsec": [0, 0], "across": 1}
    bright = np.linalg.norm(system.solve().matrix[:, system.rows["ngs4"]])
    system.sensors["ngs4"]["photons"] = 2
    assert np.linalg.norm(system.solve().matrix[:, system.rows["ngs4"]]) < 0.1 * bright


def test_the_measured_matrix_sets_the_scales(system):
    system.write()
    gains = np.ones(system.interaction.shape)
    gains[system.rows["ngs2"]] *= 0.5
    gains[system.rows["lgs2"]] *= 0.7
    gains[:, system.columns["high"]] *= 1.5
    gains[:, system.columns["jitter3"]] *= [-2, 1]
    system.solve(measure=lambda true: gains * true)
    system.interaction *= gains
    false = np.zeros(len(system.matrix))
    false[system.columns["jitter3"]] = 0.1
    modes = system.matrix[:, system.rows["ngs1"].start :]
    back = system.matrix[:, system.rows["ngs1"].start :] @ (system.interaction @ modes)[system.rows["ngs1"].start :]
    assert np.linalg.norm(back - modes) < 0.03 * np.linalg.norm(modes)
    assert np.abs(system.matrix @ system.interaction @ false - false).max() < 1e-3


def test_a_tip_tilt_mirror_takes_tip_and_tilt(system):
    system.mirrors["tt"] = {"kind": "tip-tilt", "unit_arcsec": 0.5}
    command = system.solve().close_loop(system.all_slopes(shape("tip")))[-1]
    assert command[system.columns["tt"]] == pytest.approx([-1e-7 / (0.5 * ARCSEC), 0], abs=1e-3)
    assert np.abs(on_dms(system, command)).max() < 1e-3
    assert max(share_left(system, name) for name in ("tilt", "plate-scale oblique", "astigmatism")) < 0.08


def test_lasers_that_see_focus_control_it(system):
    for name in LASERS:
        system.sensors[name]["sees_focus"] = True
    system.sensors["ngs1"]["across"] = 1
    system.solve()
    assert "control 5 modes (tilt, plate-scale)" in system.said
    assert 'mirror "focus" stays at rest' in system.said
    assert max(share_left(system, name) for name in ("focus", "plate-scale focus")) < 0.08


def test_one_dm_and_one_star_are_enough_for_tilt_and_focus(system):
    del system.mirrors["high"], system.sensors["ngs2"], system.sensors["ngs3"]
    system.solve()
    assert "ngs1 control 3 modes (tilt, focus)" in system.said
    assert "without ngs1: no control of tip, tilt and focus" in system.said
    assert max(share_left(system, name) for name in ("tip", "focus", "astigmatism")) < 0.08


def test_a_late_focus_stage_gets_a_lower_gain(system):
    system.mirrors["focus"]["delay_frames"] = 20
    assert [mirror.get("gain") for mirror in system.solve().config["mirrors"]] == [None] * 5 + [0.054]


def test_what_is_left_out_may_be_nan(system):
    system.write()
    mask = np.arange(len(system.interaction)) != 3

    def spoil(interaction):
        interaction[3] = interaction[:, 0] = np.nan
        return interaction

    system.solve("--slope-mask", mask * 1.0, "--ignore", 0, measure=spoil)
    for matrix in (system.matrix, system.polc.T, *system.without.values()):
        assert np.isfinite(matrix).all()
        assert not matrix[0].any()
        assert not matrix[:, 3].any()
    assert share_left(system, "tip") < 0.15


def test_the_truth_matrix_gives_what_the_lasers_see_but_for_tilt_and_focus(system):
    system.sensors["truth"] = STAR | {"direction_arcsec": [0, 0], "across": 4, "rate_hz": 1, "truth": {}}

    def without_truth(interaction):
        interaction[system.rows["truth"]] = 0
        return interaction

    system.solve(measure=without_truth)
    assert not system.matrix[:, system.rows["truth"]].any()
    assert "truth" not in system.without
    matrix = system.read(system.config["sensors"][-1]["truth"]["matrix"])
    assert not matrix[system.rows["ngs1"].start :].any()
    false = system.interaction[:, system.columns["jitter1"].start :]
    for name in ("astigmatism", "coma", "tip", "focus"):
        slopes = system.all_slopes(shape(name))
        wanted = (slopes - false @ np.linalg.lstsq(false, slopes)[0])[: system.rows["lgs3"].stop]
        found = (matrix @ slopes[system.rows["truth"]])[: len(wanted)]
        assert np.linalg.norm(found - wanted) < 0.03 * np.linalg.norm(slopes[: len(wanted)])


def only_star(sensors):
    del sensors["ngs2"], sensors["ngs3"]


def placed(*directions):
    def change(sensors):
        for name in LASERS:
            sensors[name]["sees_focus"] = True
        for name, direction in zip(STARS, directions, strict=True):
            sensors[name] |= {"direction_arcsec": direction, "across": 1}

    return change


UNCONSTRAINED = {
    "one star": (only_star, "plate-scale modes: there is only one", "tilt,focus"),
    "collinear": (placed([-15, -15], [1, 0], [15, 15]), "1 of the 3 plate-scale modes: they are too close", "tilt"),
    "coincident": (placed([9, 9], [9, 9], [9, 9]), "3 of the 3 plate-scale modes", "tilt"),
    "no focus": (lambda sensors: sensors["ngs1"].update(across=1), "cannot constrain focus", "tilt,plate-scale"),
}


@pytest.mark.parametrize("case", UNCONSTRAINED)
def test_stars_that_cannot_constrain_the_modes_are_refused_with_a_cure(system, case):
    change, cause, fewer = UNCONSTRAINED[case]
    change(system.sensors)
    files = system.write()
    system.refuses(system.interaction, *files, saying=[cause, f"--low-orders {fewer}"])
    assert share_left(system.solve("--low-orders", fewer), "tip") < 0.1


def test_a_matrix_of_other_stars_or_mirrors_is_refused(system):
    files = system.write()
    rows, columns = system.rows, system.columns
    swapped = system.interaction.copy()
    swapped[rows["ngs2"]], swapped[rows["ngs3"]] = system.interaction[rows["ngs3"]], system.interaction[rows["ngs2"]]
    system.refuses(swapped, *files, saying=['sensor "ngs2" to the low orders', "direction_arcsec"])
    swapped = system.interaction.copy()
    swapped[:, columns["jitter1"]] = system.interaction[:, columns["jitter2"]]
    system.refuses(swapped, *files, saying=['mirror "jitter1" does not make tilt', "list of sensors"])
    system.refuses(system.interaction, *files, "--low-orders", "tilt,platescale", saying=["plate-scale"])
    system.refuses(system.interaction, *files, "--low-orders", "focus", saying=["needs tilt"])


def test_its_own_configuration_is_not_replaced_as_an_input(system):
    system.solve()
    files = ("--config", "r-config.json", "--optics", "optics.json", "--out", "r.fits")
    system.tau0("calibrate", "reconstructor", system.interaction, *files, status=2)
    assert system.said.startswith("error: r-config.json is one of the inputs")


def test_a_high_order_natural_star_goes_into_the_tomography(system):
    system.sensors = {name: SENSORS[name] for name in LASERS}
    system.sensors["ngs"] = LASER | {"direction_arcsec": [0, 0], "across": 6, "sees_tilt": True, "sees_focus": True}
    del system.sensors["ngs"]["altitude_m"]
    system.solve()
    assert system.report["method"] == "minimum-variance tomography"
    assert share_left(system, "tip") < 0.05
    false = 0.1 * (np.arange(len(system.matrix)) >= system.columns["jitter1"].start)
    assert np.abs(system.close_loop(system.interaction @ false, frames=60)[-1] + false).max() < 1e-3
