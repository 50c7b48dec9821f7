"""The minimum-variance reconstructor as docs/tomography.md states it, with every matrix dense and in float64.

It shares nothing with tau0's solver: each covariance comes from the Bessel function, and what a laser cannot sense is
taken out by a change of basis.
"""

import numpy as np
from inversion import places
from scipy import interpolate, linalg, spatial, special

ARCSEC = np.pi / 180 / 3600
FWHM = 2.355


def structure_function(r0_m, outer_scale_m):
    """Of the optical path, as a function of distance. tau0's approximation of the saturation is 0.56% low."""
    distances = np.geomspace(1e-6, 100, 3000)
    x = 2 * np.pi * distances / outer_scale_m
    shape = 1 - 2 ** (1 / 6) / special.gamma(5 / 6) * x ** (5 / 6) * special.kv(5 / 6, x)
    values = 0.172629 / 1.0056 * (outer_scale_m / r0_m) ** (5 / 3) * (500e-9 / 2 / np.pi) ** 2 * shape
    spline = interpolate.CubicSpline(np.log(distances), values)
    return lambda r: spline(np.log(np.maximum(r, distances[0])))


def crossing(points, star, height_m):
    cone = 1 - height_m / star.get("altitude_m", np.inf)
    return points * cone + height_m * ARCSEC * np.array(star["direction_arcsec"])


def square(ticks):
    return np.stack(np.meshgrid(ticks, ticks), -1).reshape(-1, 2)


class DenseTomography:
    """`valid` has each sensor's mask, and `grids` each DM's, by its file's name."""

    def __init__(self, optics, valid, grids, window):
        self.optics, self.grids, self.window = optics, grids, window
        self.diameter_m = optics["telescope"]["diameter_m"]
        self.pitch_m = min(mirror.get("pitch_m", np.inf) for mirror in optics["mirrors"])
        self.structure = structure_function(optics["atmosphere"]["r0_m"], optics["atmosphere"]["outer_scale_m"])
        self.sensors = [self.sensor(star, mask) for star, mask in zip(optics["sensors"], valid, strict=True)]
        across = int(np.ceil(2.5 * self.diameter_m / self.pitch_m))
        points = square(((np.arange(across) + 0.5) / across - 0.5) * self.diameter_m)
        self.science = points[self.is_lit(points)]
        self.interaction = np.vstack(
            [s["taps"] @ self.influences(s["points"], s, i) for i, s in enumerate(self.sensors)]
        )
        self.covariance = np.vstack([s["taps"] @ self.with_slopes(s["points"], s) for s in self.sensors])
        self.overlaps, self.fit = 0, 0
        directions = optics["science"]["directions_arcsec"]
        for direction in directions:
            star = {"direction_arcsec": direction}
            paths = self.influences(self.science, star)
            paths -= paths.mean(0)
            self.overlaps += paths.T @ paths / len(directions) / len(paths)
            self.fit += paths.T @ self.with_slopes(self.science, star) / len(directions) / len(paths)

    def is_lit(self, points):
        radius = 2 * np.linalg.norm(points, axis=-1) / self.diameter_m
        return (radius <= 1) & (radius >= self.optics["telescope"]["obstruction"])

    def sensor(self, star, mask):
        side_m = self.diameter_m / len(mask)
        cells = max(3, round(2 * side_m / self.pitch_m))
        count, cell_m = cells * len(mask), side_m / cells
        samples = square((np.arange(6 * count) + 0.5) * cell_m / 6 - self.diameter_m / 2)
        light = self.is_lit(samples).reshape(count, 6, count, 6).mean((1, 3)) + 1e-6
        owner = np.kron(np.arange(mask.size).reshape(mask.shape), np.ones((cells, cells)))
        shares = np.array([(light * (owner == cell)).ravel() for cell in np.flatnonzero(mask)])
        rise, mean = (np.diff(np.eye(count + 1), axis=0) / cell_m, np.abs(np.diff(np.eye(count + 1), axis=0)) / 2)
        taps = np.vstack([shares / shares.sum(1, keepdims=True) @ np.kron(*g) for g in ((mean, rise), (rise, mean))])
        used = np.abs(taps).max(0) > 1e-13
        return star | {
            "taps": taps[:, used] / (star["pixel_arcsec"] * ARCSEC),
            "points": square(np.arange(count + 1) * cell_m - self.diameter_m / 2)[used],
            "centres": np.stack(places(mask), -1) * side_m,
            "lit": shares.sum(1) / cells**2,
            "side_m": side_m,
        }

    def influences(self, points, star, sensor=None):
        """The science field has only the DMs'."""
        columns = []
        for mirror in self.optics["mirrors"]:
            is_seen = sensor is not None and sensor in mirror.get("sensors", [sensor])
            if "grid" in mirror:
                there = crossing(points, star, mirror["altitude_m"]) / mirror["pitch_m"]
                squares = spatial.distance.cdist(there, np.stack(places(self.grids[mirror["grid"]]), -1)) ** 2
                columns.append(mirror["unit_m"] * mirror["coupling"] ** squares)
            elif mirror["kind"] == "focus":
                radius = 2 * np.linalg.norm(points, axis=1, keepdims=True) / self.diameter_m
                columns.append(is_seen * mirror["unit_m"] * 3**0.5 * (2 * radius**2 - 1))
            else:
                columns.append(is_seen * mirror["unit_arcsec"] * ARCSEC * points)
        self.mirror_of = np.repeat(np.arange(len(columns)), [part.shape[1] for part in columns])
        return np.hstack(columns)

    def with_slopes(self, points, star):
        def with_points(sensor, height_m):
            ends = (crossing(points, star, height_m), crossing(sensor["points"], sensor, height_m))
            return -0.5 * self.structure(spatial.distance.cdist(*ends))

        layers = self.optics["atmosphere"]["layers"]
        return np.hstack(
            [
                sum(one["share"] * with_points(s, one["altitude_m"]) for one in layers) @ s["taps"].T
                for s in self.sensors
            ]
        )

    def noise(self, sensor, across_px, is_matched):
        wavelength_m = 1e-9 * sensor["wavelength_nm"]
        r0_m = self.optics["atmosphere"]["r0_m"] * (wavelength_m / 500e-9) ** 1.2
        widths = [wavelength_m / sensor["side_m"] / ARCSEC, wavelength_m / r0_m / ARCSEC, sensor.get("spot_arcsec", 0)]
        spot_px2 = np.sum(np.square(widths)) / (FWHM * sensor["pixel_arcsec"]) ** 2 + 1 / 12
        stretch = (sensor["centres"] - sensor.get("launch_m", 0)) * self.optics["sodium"]["thickness_m"]
        stretch_px = stretch / sensor.get("altitude_m", np.inf) ** 2 / ARCSEC / (FWHM * sensor["pixel_arcsec"])
        photons = sensor["photons"] * sensor["lit"]
        read_px2 = (sensor["read_noise"] / photons) ** 2 * self.window**2 * (self.window**2 - 1) / 12
        if is_matched:  # The Cramér-Rao bound of a Gaussian spot in read noise, which adds to the photon noise.
            sizes_px2 = np.sqrt(spot_px2 * (spot_px2 + np.sum(stretch_px**2, axis=1)))
            photons, read_px2 = 1 / (1 / photons + 8 * np.pi * sizes_px2 * (sensor["read_noise"] / photons) ** 2), 0
        if across_px is not None:
            photons, read_px2 = spot_px2 / across_px**2, 0
        return np.block(
            [
                [
                    np.diag((stretch_px[:, a] * stretch_px[:, b] + (a == b) * spot_px2) / photons + (a == b) * read_px2)
                    for b in (0, 1)
                ]
                for a in (0, 1)
            ]
        )

    def unsensed(self):
        """Rows over all slopes."""
        parts = []
        for sensor in self.sensors:
            x, y = sensor["points"].T
            paths = [x, y] * (not sensor.get("sees_tilt", True)) + [x**2 + y**2] * (not sensor.get("sees_focus", True))
            parts.append(np.reshape(paths, (-1, len(x))) @ sensor["taps"].T)
        return linalg.block_diag(*parts)

    def solve(self, used=None, across_px=None, matched=()):
        """Return the matrix for the slopes in use, and the wavefront error that it leaves in nm."""
        used = np.ones(len(self.covariance), bool) if used is None else used
        covariance = self.covariance + 0.005 * np.diag(np.diag(self.covariance))
        covariance += linalg.block_diag(*(self.noise(s, across_px, i in matched) for i, s in enumerate(self.sensors)))
        basis = np.eye(len(used))[:, used] @ linalg.null_space(self.unsensed()[:, used] * ARCSEC)
        largest = np.array([np.diag(self.overlaps)[self.mirror_of == mirror].max() for mirror in self.mirror_of])
        overlaps = self.overlaps + np.diag(np.where(largest > 0, 1e-3 * largest, 1))
        matrix = np.linalg.solve(overlaps, self.fit) @ basis @ np.linalg.solve(basis.T @ covariance @ basis, basis.T)
        left_m2 = self.structure(spatial.distance.cdist(self.science, self.science)).mean() / 2
        left_m2 += np.sum(matrix * (self.overlaps @ matrix @ covariance - 2 * self.fit))
        return matrix, 1e9 * np.sqrt(left_m2)
