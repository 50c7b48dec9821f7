"""Minimum-variance tomography, against turbulence that numpy makes of random plane waves."""

import copy
import json

import numpy as np
import pytest
from inversion import Inverter, assert_close, disc, places

ARCSEC = np.pi / 180 / 3600
DIAMETER_M, ACROSS, SAMPLES, WAVES = 4, 6, 5, 1500
WINDOWS = disc(ACROSS, ACROSS / 2)
GRIDS = {"ground.npy": disc(7, 3.7), "high.npy": disc(9, 4.5)}
GROUND = GRIDS["ground.npy"].sum()
NOISE_PX = 0.03
OPTICS = {
    "format": 1,
    "telescope": {"diameter_m": DIAMETER_M},
    "atmosphere": {
        "r0_m": 0.2,
        "outer_scale_m": 25,
        "layers": [{"altitude_m": 0, "share": 0.6}, {"altitude_m": 8000, "share": 0.4}],
    },
    "sensors": [
        {"direction_arcsec": [20, 5], "pixel_arcsec": 0.25},
        {"direction_arcsec": [-14, 15], "pixel_arcsec": 0.3, "altitude_m": 90000},
        {"direction_arcsec": [-6, -20], "pixel_arcsec": 0.25, "altitude_m": 25000},
    ],
    "mirrors": [
        {"pitch_m": DIAMETER_M / ACROSS, "altitude_m": 0, "grid": "ground.npy", "coupling": 0.3, "unit_m": 1e-6},
        {"pitch_m": 0.75, "altitude_m": 7000, "grid": "high.npy", "coupling": 0.35, "unit_m": -2e-6},
    ],
    "science": {"directions_arcsec": [[0, 0], [15, 0], [-8, 13], [-8, -13]]},
}


class PlaneWaveModel:
    """Linear maps from the waves' amplitudes, and from commands, to slopes and to the paths in the science field."""

    def __init__(self):
        rng = np.random.default_rng(1)
        steps = (np.arange(SAMPLES) + 0.5) / SAMPLES - 0.5
        within = (np.tile(steps, SAMPLES), np.repeat(steps, SAMPLES))
        self.pupil = np.stack([c[:, None] + w for c, w in zip(places(WINDOWS), within, strict=True)], -1)
        self.pupil *= DIAMETER_M / ACROSS
        lit = np.linalg.norm(self.pupil, axis=-1) <= DIAMETER_M / 2
        self.shares = lit / lit.sum(1, keepdims=True)
        self.science = np.stack(places(disc(18, 9)), -1) * DIAMETER_M / 18
        # Frequencies evenly in their logarithm, each with its share of the von Kármán spectrum.
        low, high = 0.003, 3.0
        sizes = np.geomspace(low, high, WAVES)
        angles = np.arange(WAVES) * np.pi * (3 - 5**0.5) + rng.uniform(0, 7)
        self.waves = 2 * np.pi * sizes * np.stack([np.cos(angles), np.sin(angles)])
        spectrum = 0.0229 * 0.2 ** (-5 / 3) * (sizes**2 + 25.0**-2) ** (-11 / 6) * (500e-9 / 2 / np.pi) ** 2
        self.amplitudes = np.sqrt(spectrum * 2 * np.pi * sizes**2 * np.log(high / low) / WAVES)
        self.turbulence_slopes, self.turbulence_paths = self.seen(self.turbulence)
        self.interaction, self.mirror_paths = self.seen(self.mirrors)

    @staticmethod
    def crossing(points, star, height_m):
        cone = 1 - height_m / star.get("altitude_m", np.inf)
        return points * cone + height_m * ARCSEC * np.array(star["direction_arcsec"]), cone

    def turbulence(self, points, star):
        """Yield the paths and their gradients along x and y, a part of the columns at a time."""
        for layer in OPTICS["atmosphere"]["layers"]:
            there, cone = self.crossing(points, star, layer["altitude_m"])
            phases = (there @ self.waves).astype(np.float32)
            cosine, sine = (self.amplitudes * layer["share"] ** 0.5 * wave(phases) for wave in (np.cos, np.sin))
            yield cosine, -cone * self.waves[0] * sine, -cone * self.waves[1] * sine
            yield sine, cone * self.waves[0] * cosine, cone * self.waves[1] * cosine

    def mirrors(self, points, star):
        for mirror in OPTICS["mirrors"]:
            there, cone = self.crossing(points, star, mirror["altitude_m"])
            x, y = (there[..., [i]] / mirror["pitch_m"] - places(GRIDS[mirror["grid"]])[i] for i in (0, 1))
            paths = mirror["unit_m"] * mirror["coupling"] ** (x**2 + y**2)
            rate = 2 * np.log(mirror["coupling"]) * cone / mirror["pitch_m"] * paths
            yield paths, rate * x, rate * y

    def seen(self, source):
        slopes = []
        for star in OPTICS["sensors"]:
            parts = [
                np.vstack([np.einsum("ws,wsk->wk", self.shares, along) for along in gradients])
                for _, *gradients in source(self.pupil, star)
            ]
            slopes.append(np.hstack(parts) / (star["pixel_arcsec"] * ARCSEC))
        paths = [
            np.hstack([part[0] for part in source(self.science, {"direction_arcsec": direction})])
            for direction in OPTICS["science"]["directions_arcsec"]
        ]
        return np.vstack(slopes), np.vstack([path - path.mean(0) for path in paths])

    def left_nm(self, matrix):
        correction = self.mirror_paths @ matrix
        power = ((self.turbulence_paths - correction @ self.turbulence_slopes) ** 2).sum() + NOISE_PX**2 * (
            correction**2
        ).sum()
        return 1e9 * np.sqrt(power / len(self.turbulence_paths))


@pytest.fixture(scope="module")
def model():
    return PlaneWaveModel()


@pytest.fixture
def invert(tmp_path):
    for name, mask in {"valid.npy": WINDOWS, **GRIDS}.items():
        np.save(tmp_path / name, mask.astype(np.uint8))
    detector = {"type": "shack-hartmann", "width": 8 * ACROSS, "height": 8 * ACROSS, "window": 8}
    config = {
        "format": 1,
        "rate_hz": 1000,
        "sensors": [
            {"name": name, **detector, "grid": {"count": [ACROSS] * 2, "valid": "valid.npy"}} for name in "abc"
        ],
        "reconstructor": {"matrix": None},
        "controller": {"gain": 0.4},
        "mirrors": [{"name": name[:-4], "actuators": int(grid.sum()), "limit": 10} for name, grid in GRIDS.items()],
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    return Inverter(tmp_path)


def described(invert, kind="sensors", index=0, **changes):
    """Write the optics, with changes to one sensor or mirror, and return the arguments that name them."""
    optics = copy.deepcopy(OPTICS)
    optics[kind][index].update(changes)
    (invert.folder / "optics.json").write_text(json.dumps(optics))
    return "--config", "config.json", "--optics", "optics.json"


def test_no_matrix_leaves_much_less(invert, model):
    matrix = invert(model.interaction, *described(invert), "--slope-noise", NOISE_PX)
    assert "warning" not in invert.said
    covariance = model.turbulence_slopes @ model.turbulence_slopes.T + NOISE_PX**2 * np.eye(
        len(model.turbulence_slopes)
    )
    best = (
        np.linalg.pinv(model.mirror_paths, 1e-4)
        @ model.turbulence_paths
        @ model.turbulence_slopes.T
        @ np.linalg.inv(covariance)
    )
    left_nm = model.left_nm(matrix)
    assert left_nm < 1.04 * model.left_nm(best)
    assert left_nm < 0.9 * min(model.left_nm(np.linalg.pinv(model.interaction, cut)) for cut in (0.01, 0.03, 0.1))
    expected = invert.said.split("lag: ")[1].split()
    assert float(expected[0]) == pytest.approx(left_nm, rel=0.08)
    assert float(expected[4]) == pytest.approx(model.left_nm(0 * matrix), rel=0.02)


@pytest.mark.parametrize(("optical_gain", "true_delay"), [(1, 2), (0.6, 2), (1.4, 2), (1, 3)])
def test_the_pseudo_open_loop_settles(invert, model, optical_gain, true_delay):
    rng = np.random.default_rng(2)
    measured = model.interaction + 0.004 * rng.standard_normal(model.interaction.shape)
    matrix = invert(measured, *described(invert))
    turbulence = model.turbulence_slopes @ rng.standard_normal(model.turbulence_slopes.shape[1])
    commands = [np.zeros(len(matrix))] * 3
    for _ in range(300):
        slopes = optical_gain * (turbulence + model.interaction @ commands[-true_delay])
        commands.append(0.6 * commands[-1] - 0.4 * matrix @ (slopes - measured @ commands[-2]))
    assert_close(commands[-1], commands[-2], 1e-6)
    assert_close(commands[-1], -matrix @ turbulence, 0.1 if optical_gain == 1 else 0.5)


def test_the_measured_matrix_sets_the_scale(invert, model):
    arguments = (*described(invert), "--slope-noise", 0)
    sensor_gains = np.repeat([0.5, 1, 2], 2 * WINDOWS.sum())
    mirror_gains = np.where(np.arange(model.interaction.shape[1]) < GROUND, 1, 0.7)
    scaled = invert(sensor_gains[:, None] * model.interaction * mirror_gains, *arguments)
    assert_close(mirror_gains[:, None] * scaled * sensor_gains, invert(model.interaction, *arguments), 1e-3)


def test_a_faint_star_counts_for_less(invert, model):
    first = np.s_[:, : 2 * WINDOWS.sum()]
    sizes = [
        np.linalg.norm(invert(model.interaction, *described(invert, photons=photons, read_noise=1))[first])
        for photons in (10000, 10)
    ]
    assert sizes[1] < 0.2 * sizes[0]


def test_dead_actuators_masked_slopes_and_a_laser_s_tilt_are_left_out(invert, model):
    interaction = model.interaction.copy()
    interaction[:, 20] = 0
    mask = np.arange(len(interaction)) != 5
    matrix = invert(interaction, *described(invert, index=1, sees_tilt=False), "--slope-mask", mask * 1.0)
    assert invert.report["dead"] == [20]
    assert not matrix[20].any()
    assert not matrix[:, 5].any()
    tilts = np.linalg.norm(matrix.reshape(len(matrix), 6, -1).sum(2), axis=0)
    assert tilts[2:4].max() < 1e-3 * tilts[:2].min()
    assert model.left_nm(matrix) < 0.35 * model.left_nm(0 * matrix)


DISAGREEMENTS = {
    "direction": ({"index": 2, "direction_arcsec": [6, -20]}, 'sensor "c" to mirror "high"', "direction_arcsec"),
    "altitude": ({"kind": "mirrors", "index": 1, "altitude_m": 12000}, 'mirror "high"', "altitude_m"),
    "sign": ({"kind": "mirrors", "unit_m": -1e-6}, 'mirror "ground" has the opposite sign'),
    "unit": ({"kind": "mirrors", "unit_m": 1e-9}, "times the model's", "unit_m"),
}


@pytest.mark.parametrize("case", DISAGREEMENTS)
def test_optics_of_another_system_are_refused(invert, model, case):
    changes, *saying = DISAGREEMENTS[case]
    invert.refuses(
        model.interaction, *described(invert, **changes), saying=["does not agree with optics.json", *saying]
    )


def test_a_matrix_that_is_unfit_is_refused(invert, model):
    arguments = described(invert)
    still = model.interaction * (np.arange(model.interaction.shape[1]) < GROUND)
    invert.refuses(still, *arguments, saying=['mirror "high" is no more than noise'])
    swapped = model.interaction.copy()
    swapped[: 2 * WINDOWS.sum()] = np.roll(swapped[: 2 * WINDOWS.sum()], WINDOWS.sum(), axis=0)
    invert.refuses(swapped, *arguments, saying=['sensor "a"', "order of its slopes"])
    noisy = model.interaction + 0.15 * np.random.default_rng(3).standard_normal(model.interaction.shape)
    invert.refuses(noisy, *arguments, "--noise", 0.15, saying=["too noisy for a stable"])
    invert.refuses(model.interaction, *arguments, "--keep", 9, saying=["no modes to choose"])


def test_the_optics_give_their_grids_to_least_squares(invert, model):
    invert(model.interaction, *described(invert), "--kl", "--keep", 40, "--slave", 0.3)
    assert invert.report["method"] == "truncated SVD on 40 Karhunen-Loève modes"
