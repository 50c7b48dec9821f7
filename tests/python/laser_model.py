"""A small system with laser and natural guide stars, and its optics and its loop in numpy."""

import copy
import json

import numpy as np
from inversion import Inverter, disc, places

ARCSEC = np.pi / 180 / 3600
DIAMETER_M, ACROSS, SLOW = 4, 6, 4
GRIDS = {"ground.npy": disc(7, 3.9), "high.npy": disc(9, 4.5)}
LASER = {"altitude_m": 90000, "pixel_arcsec": 0.5, "sees_tilt": False, "sees_focus": False, "photons": 1000}
STAR = {"pixel_arcsec": 0.1, "wavelength_nm": 1650, "photons": 1000, "rate_hz": 1000 / SLOW}
# The keys of the configuration are among those of the optics.
SENSORS = {
    "lgs1": LASER | {"direction_arcsec": [18, 0], "across": ACROSS},
    "lgs2": LASER | {"direction_arcsec": [-9, 16], "across": ACROSS},
    "lgs3": LASER | {"direction_arcsec": [-9, -16], "across": ACROSS},
    "ngs1": STAR | {"direction_arcsec": [-17, 2], "across": 2},
    "ngs2": STAR | {"direction_arcsec": [8, 15], "across": 1},
    "ngs3": STAR | {"direction_arcsec": [10, -14], "across": 1},
}
MIRRORS = {
    "ground": {"pitch_m": DIAMETER_M / ACROSS, "altitude_m": 0, "grid": "ground.npy", "unit_m": 2e-6},
    "high": {"pitch_m": 0.75, "altitude_m": 8000, "grid": "high.npy", "unit_m": -3e-6},
    **{f"jitter{i}": {"kind": "jitter", "sensors": [f"lgs{i}"], "unit_arcsec": 2} for i in (1, 2, 3)},
    "focus": {"kind": "focus", "sensors": ["lgs1", "lgs2", "lgs3"], "unit_m": 1e-6},
}
FIELD = [[0, 0], [15, 0], [-8, 13], [-8, -13]]


def crossing(points, star, height_m):
    cone = 1 - height_m / star.get("altitude_m", np.inf)
    return points * cone + height_m * ARCSEC * np.array(star["direction_arcsec"])


def spans(sizes):
    ends = np.cumsum(list(sizes.values()))
    return {name: slice(end - size, end) for (name, size), end in zip(sizes.items(), ends, strict=True)}


class LaserSystem(Inverter):
    """Change `sensors` and `mirrors`, and then call `solve`."""

    def __init__(self, folder):
        super().__init__(folder)
        self.sensors = copy.deepcopy(SENSORS)
        self.mirrors = copy.deepcopy(MIRRORS)

    def slopes_of(self, name, path):
        """Return a sensor's slopes of wavefronts, which `path` gives at points of the pupil: points × any."""
        sensor = self.sensors[name]
        across = sensor["across"]
        samples = max(5, 30 // across)
        steps = (np.arange(samples) + 0.5) / samples - 0.5
        within = (np.tile(steps, samples), np.repeat(steps, samples))
        centres = places(disc(across, across / 2))
        points = np.stack([c[:, None] + w for c, w in zip(centres, within, strict=True)], -1) * DIAMETER_M / across
        lit = np.linalg.norm(points, axis=-1) <= DIAMETER_M / 2
        rises = [path(points + step) - path(points - step) for step in 1e-4 * np.eye(2)]
        means = [np.einsum("ws,ws...->w...", lit / lit.sum(1, keepdims=True), rise) for rise in rises]
        return np.concatenate(means) / 2e-4 / (sensor["pixel_arcsec"] * ARCSEC)

    def mirror_paths(self, points, star, name=None):
        """Return points × actuators, along the beam of a sensor or else of the science camera."""
        parts = []
        for mirror in self.mirrors.values():
            if "grid" in mirror:
                there = crossing(points, star, mirror["altitude_m"]) / mirror["pitch_m"]
                x, y = (there[..., [i]] - places(GRIDS[mirror["grid"]])[i] for i in (0, 1))
                parts.append(mirror["unit_m"] * 0.3 ** (x**2 + y**2))
                continue
            if mirror["kind"] == "focus":
                radii = (points**2).sum(-1, keepdims=True) / (DIAMETER_M / 2) ** 2
                path = mirror["unit_m"] * 3**0.5 * (2 * radii - 1)
            else:
                path = mirror["unit_arcsec"] * ARCSEC * points
            parts.append(path * (name in mirror.get("sensors", [name])))
        return np.concatenate(parts, -1)

    def all_slopes(self, path):
        """Likewise for all sensors: `path` takes the points, the sensor and its name."""
        return np.concatenate(
            [self.slopes_of(name, lambda at, n=name: path(at, self.sensors[n], n)) for name in self.sensors]
        )

    def field_paths(self, path):
        """Return the paths in all science directions, without piston."""
        points = np.stack(places(disc(18, 9)), -1) * DIAMETER_M / 18
        paths = [path(points, {"direction_arcsec": direction}, None) for direction in FIELD]
        return np.concatenate([own - own.mean(0) for own in paths])

    def write(self):
        """Write the configuration and the optics, and return the arguments that name them."""
        for name, mask in GRIDS.items():
            np.save(self.folder / name, mask.astype(np.uint8))
        config = {"format": 1, "rate_hz": 1000, "reconstructor": {"matrix": None}, "controller": {"gain": 0.4}}
        optics = {
            "format": 1,
            "telescope": {"diameter_m": DIAMETER_M},
            "atmosphere": {
                "r0_m": 0.2,
                "layers": [{"altitude_m": 0, "share": 0.6}, {"altitude_m": 8000, "share": 0.4}],
            },
            "science": {"directions_arcsec": FIELD},
        }
        config["sensors"], config["mirrors"], optics["sensors"], optics["mirrors"] = [], [], [], []
        slopes, actuators = {}, {}
        for name, sensor in copy.deepcopy(self.sensors).items():
            across = sensor.pop("across")
            np.save(self.folder / f"{name}.npy", disc(across, across / 2).astype(np.uint8))
            slopes[name] = 2 * disc(across, across / 2).sum()
            entry = {"name": name, "type": "shack-hartmann", "width": 8 * across, "height": 8 * across, "window": 8}
            entry |= {"grid": {"count": [across] * 2, "valid": f"{name}.npy"}, "optional": True}
            own = {key: sensor.pop(key) for key in ("rate_hz", "truth", "optional") if key in sensor}
            config["sensors"].append(entry | own)
            optics["sensors"].append(sensor)
        for name, mirror in copy.deepcopy(self.mirrors).items():
            actuators[name] = int(GRIDS[mirror["grid"]].sum()) if "grid" in mirror else 2 - (mirror["kind"] == "focus")
            if "sensors" in mirror:
                mirror["sensors"] = [list(self.sensors).index(seen) for seen in mirror["sensors"]]
            config["mirrors"].append({"name": name, "actuators": actuators[name], "limit": 10})
            optics["mirrors"].append(mirror)
        self.rows, self.columns = spans(slopes), spans(actuators)
        self.interaction = self.all_slopes(self.mirror_paths)
        (self.folder / "config.json").write_text(json.dumps(config))
        (self.folder / "optics.json").write_text(json.dumps(optics))
        return "--config", "config.json", "--optics", "optics.json"

    def solve(self, *options, measure=lambda interaction: interaction):
        """Make the matrices, and read them through the configuration that names them."""
        files = self.write()
        self.matrix = self(measure(self.interaction.copy()), *files, *options)
        self.config = json.loads((self.folder / "r-config.json").read_text())
        assert self.config["reconstructor"]["matrix"] == self.out.name
        self.polc = self.read(self.config["controller"]["pseudo_open_loop"]["interaction"])
        entries = self.config["sensors"]
        self.without = {own["name"]: self.read(own["matrix_without"]) for own in entries if "matrix_without" in own}
        return self

    def close_loop(self, slopes, frames=400, matrix=None, lost=(), start=None, true_gain=1):
        """Return each frame's command, for a steady aberration. The law and the slow sensors are the manual's."""
        matrix = self.matrix if matrix is None else matrix
        divisors = np.concatenate(
            [
                np.full(rows.stop - rows.start, 1000 // self.sensors[name].get("rate_hz", 1000))
                for name, rows in self.rows.items()
            ]
        )
        gains = 1 / divisors
        for name in lost:
            gains[self.rows[name]] = 0
        commands = [np.zeros(len(matrix)) if start is None else start] * 2
        held, exposed = np.zeros((2, len(slopes)))
        for frame in range(frames):
            exposed += true_gain * (slopes + self.interaction @ commands[-2]) / divisors
            is_read = (frame + 1) % divisors == 0
            held[is_read], exposed[is_read] = exposed[is_read], 0
            error = commands[-1] + matrix @ (gains * held - self.polc @ commands[-2])
            commands.append(commands[-1] - 0.4 * error)
        return np.array(commands[2:])
