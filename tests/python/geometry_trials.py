"""Seeded trials of `tau0 calibrate geometry` on what real benches show. A wrong result is an AssertionError."""

import numpy as np
from astropy.io import fits
from frames import Found, erf, expose, lit_share, nearest


def log_uniform(random, low, high):
    return np.exp(random.uniform(np.log(low), np.log(high)))


class Lenslets:
    """A round pupil of lenslets. Those at the rim are either fully lit or absent, so that the right result is clear."""

    def __init__(self, random, pitch, across, fwhm, degrees=0.0, is_hexagonal=False):
        self.pitch, self.fwhm = pitch, fwhm
        margin = pitch + random.integers(2, 30, 2)
        self.shape = tuple(np.round(across * pitch + 2 * margin).astype(int))
        rows, columns = np.mgrid[-across : across + 1, -across : across + 1].reshape(2, -1) + (across + 1) % 2 / 2
        cells = columns + rows * np.exp(1j * np.pi / (3 if is_hexagonal else 2))
        turned = pitch * cells * np.exp(1j * np.radians(degrees))
        self.nodes = np.c_[turned.real, turned.imag] + np.array(self.shape[::-1]) / 2 + random.uniform(-1, 1, 2)
        self.centres = self.nodes[np.abs(cells) < across / 2]
        self.read_noise = random.uniform(1, 8)
        self.pedestal = random.uniform(100, 1000)
        self.photons = max(500, 25 * pitch * self.read_noise) * 10 ** random.uniform(0, 0.8)

    def light(self):
        x, y = (
            np.diff(erf((np.arange(side + 1) - 0.5 - centres[:, None]) / (0.6006 * self.fwhm))) / 2
            for side, centres in zip(self.shape[::-1], self.centres.T, strict=True)
        )
        return self.photons * y.T @ x

    def frame(self, seed):
        return expose(self.light(), seed, self.pedestal, self.read_noise)

    def check(self, found, tolerance=1.1):
        """Each spot has one window, which is centred on it. Returns the spots in the windows' order."""
        which, gaps = nearest(found.window_centres(), self.centres)
        assert sorted(which) == list(range(len(self.centres))), f"{len(self.centres)} spots: {found.output}"
        assert gaps.max() <= tolerance + 0.03 * self.pitch, found.output
        return self.centres[which]


def ordinary_lenslets(random):
    pitch = log_uniform(random, 6, 24)
    across = int(random.integers(5, min(20, 240 / pitch)))
    degrees = random.choice([0, 2, 40]) * random.uniform(-1, 1)
    return Lenslets(random, pitch, across, random.uniform(1.8, max(2, pitch / 3)), degrees)


def mask_of(found):
    if "bad_pixels" not in found.sensor:
        return np.zeros((found.sensor["height"], found.sensor["width"]))
    return fits.getdata(found.folder / found.sensor["bad_pixels"])


def overscan(bench, seed):
    """A strip of any width and level, along a side or anywhere else, changes neither the windows nor the slopes."""
    random = np.random.default_rng([1, seed])
    lenslets = ordinary_lenslets(random)
    frame = lenslets.frame(seed)
    plain = Found(bench, frame, "shack-hartmann")
    corners, slopes = plain.corners(), plain.slopes()
    lenslets.check(plain)
    columns = frame if random.random() < 0.5 else frame.T
    side = columns.shape[1]
    width = int(log_uniform(random, 1, side / 8))
    first = random.choice([0, side - width, random.integers(1, side - width)])
    columns[:, first : first + width] += int(log_uniform(random, 300, 30000))
    found = Found(bench, frame, "shack-hartmann")
    assert found.sensor["window"] == plain.sensor["window"], found.output
    lenslets.check(found)
    # A window whose best place is half way between two pixels may take either.
    moves = found.corners() - corners
    assert np.abs(moves).max() <= 1, found.output
    assert np.abs(found.slopes() + moves.T.ravel() - slopes).max() < 0.1, found.output


def hexagonal(bench, seed):
    random = np.random.default_rng([2, seed])
    pitch = log_uniform(random, 5, 30)
    across = int(random.integers(5, min(22, 300 / pitch)))
    degrees = random.choice([0, 30, random.uniform(-30, 30), random.uniform(-30, 30)])
    lenslets = Lenslets(random, pitch, across, log_uniform(random, 1, pitch / 2.5), degrees, is_hexagonal=True)
    lenslets.centres += random.normal(0, 0.005 * pitch, lenslets.centres.shape)
    found = Found(bench, lenslets.frame(seed), "shack-hartmann")
    lenslets.check(found, 0.7)
    assert "hexagonal" in found.output
    apart = np.abs(found.corners()[:, None] - found.corners()).max(axis=-1)[np.triu_indices(len(lenslets.centres), 1)]
    assert 0.7 * pitch - 1 <= found.sensor["window"] <= apart.min(), found.output
    assert not mask_of(found).any(), found.output


def small_spots(bench, seed):
    """Spots of one or two pixels are found, and none is masked. Half of the frames have hot pixels between them."""
    random = np.random.default_rng([3, seed])
    pitch = log_uniform(random, 5, 40)
    pitch = random.choice([pitch, round(pitch)])
    across = int(random.integers(5, min(16, 280 / pitch)))
    degrees = random.choice([0, 2, 40]) * random.uniform(-1, 1)
    lenslets = Lenslets(random, pitch, across, random.uniform(0.2, 1.3), degrees, random.random() < 0.25)
    lenslets.centres += random.normal(0, random.choice([0, 0.015 * pitch]), lenslets.centres.shape)
    lenslets.photons = max(250, 80 * lenslets.read_noise) * 10 ** random.uniform(0, 1.5)
    frame = lenslets.frame(seed)
    hot = random.integers(0, lenslets.shape[::-1], (random.choice([0, len(lenslets.centres) // 2]), 2))
    hot = hot[nearest(hot, np.r_[lenslets.centres, lenslets.nodes])[1] > 2.5]  # At a node, no frame could tell.
    frame[hot[:, 1], hot[:, 0]] += random.integers(300, 30000, len(hot), np.uint16)
    found = Found(bench, frame, "shack-hartmann")
    truth = lenslets.check(found, 1.2 + 0.03 * pitch)
    assert lenslets.light()[mask_of(found) != 0].max(initial=0) < 0.02 * lenslets.photons, found.output
    assert np.abs(fits.getdata(found.folder / "spots.fits") - truth).max() < 0.6, found.output


def quad_light(shares, pitch, slopes, fwhm, first, shape):
    """Each cell's spot lies on the corner between its four pixels, moved by its slopes."""
    centres = np.argwhere(shares >= 0)[:, ::-1] * pitch + first + 0.5 + slopes
    x, y = (
        np.diff(erf((np.arange(side + 1) - 0.5 - along[:, None]) / (0.6006 * fwhm))) / 2
        for side, along in zip(shape[::-1], centres.T, strict=True)
    )
    return (y.T * shares.ravel()) @ x


def quad_cells(bench, seed, guard=None):
    """With up to two guard pixels, flat or aberrated, and without any option."""
    random = np.random.default_rng([4, seed])
    pitch = 2 + (random.choice([0, 0, 1, 2]) if guard is None else guard)
    across = int(random.integers(7, 33))
    shares = lit_share(*(np.indices((across, across)) - (across - 1) / 2), across / 2, random.choice([0, 0.3]))
    shares = random.choice([shares, np.round(shares)])
    first = random.integers(0, random.choice([1, 12]), 2)
    shape = across * pitch + first[::-1] + random.integers(0, first.max() + 1, 2)
    slopes = random.choice([0, 0.03, 0.1]) * (random.normal(size=(across**2, 2)) + random.uniform(-0.5, 0.5, 2))
    light = quad_light(shares, pitch, slopes, random.uniform(0.7, 1.3), first, shape) * log_uniform(random, 2000, 40000)
    found = Found(bench, expose(light, seed, read_noise=random.uniform(1, 6)), "shack-hartmann")
    window = 4 if pitch == 4 else 2
    assert (found.sensor["window"], found.sensor["grid"]["pitch"]) == (window, pitch), found.output
    cells = (found.corners() - first + (window - 2) / 2) / pitch
    assert np.abs(cells - np.round(cells)).max() <= (0.25 if pitch == 4 and first.min() == 0 else 0), found.output
    columns, rows = np.round(cells).astype(int).T
    assert shares[rows, columns].min() > 0.2, found.output
    assert np.sum(shares[rows, columns] > 0.6) == np.sum(shares > 0.6), found.output
    assert not mask_of(found).any(), found.output


def bad_pixels(bench, seed):
    """Hot pixels within windows, and a frame counter in the first one, leave the slopes as they are without them."""
    random = np.random.default_rng([5, seed])
    lenslets = ordinary_lenslets(random)
    count = random.choice([1, 1, 16])
    frames = np.array([lenslets.frame([seed, index]) for index in range(count)])
    plain = Found(bench, frames, "shack-hartmann")
    assert not mask_of(plain).any(), plain.output
    corners, window, slopes = plain.corners().astype(int), plain.sensor["window"], plain.slopes()
    light = lenslets.light()
    chosen = random.choice(len(corners), 4, replace=False)
    x, y = (corners[chosen] + random.integers(0, window, (4, 2))).T
    frames[:, y, x] += (light.max() * 10 ** random.uniform(0.4, 1.5, 4)).clip(max=40000).astype(np.uint16)
    # The counter's two words, in the first row of the first window.
    first_x, first_y = corners[0]
    frames[:, first_y, first_x] = random.choice([0, 5000, 40000]) + np.arange(count)
    frames[:, first_y, first_x + 1] = 0
    found = Found(bench, frames, "shack-hartmann")
    lenslets.check(found)
    # A window whose best place is half way between two pixels may take either, and so leave a pixel out.
    in_use = np.zeros(lenslets.shape, bool)
    windows = [np.s_[top : top + window, left : left + window] for left, top in found.corners().astype(int)]
    for pixels in windows:
        in_use[pixels] = True
    mask = mask_of(found) != 0
    assert np.all(mask[y, x] | ~in_use[y, x]), found.output
    assert mask[first_y, first_x] or not in_use[first_y, first_x], found.output
    assert mask.sum() <= 6, found.output
    # What is left is the light that fell on the masked pixels.
    lost = np.array([(mask * light)[pixels].sum() for pixels in windows]) / lenslets.photons
    errors = np.abs(found.slopes() + (found.corners() - corners).T.ravel() - slopes)
    assert np.all(errors < 0.05 + np.tile(lost, 2) * 2 * lenslets.fwhm), found.output


def diffraction_spots(random):
    """Of square lenslets, with their spikes and side lobes."""
    lenslets = ordinary_lenslets(random)
    lenslets.centres += random.normal(0, 0.1, lenslets.centres.shape)
    width = log_uniform(random, 0.8, min(3.5, lenslets.pitch / 3))
    x, y = (
        np.mean(np.sinc((np.arange(side)[:, None] + [-1 / 3, 0, 1 / 3] - along[:, None, None]) / width) ** 2, -1)
        / width
        for side, along in zip(lenslets.shape[::-1], lenslets.centres.T, strict=True)
    )
    return log_uniform(random, 5000, 50000) * y.T @ x, 200, 3


def displaced_quad_cells(random):
    across = int(random.integers(10, 25))
    is_lit = np.hypot(*(np.indices((across, across)) - (across - 1) / 2)) <= across / 2
    slopes = random.normal(0, random.uniform(0.2, 0.5), (2, across, across, 1)).clip(-0.9, 0.9)
    x, y = 1 + slopes * [-1, 1]
    light = np.einsum("ij,ijk,ijl->ikjl", is_lit, y, x).reshape(2 * across, -1)
    return np.pad(light, random.integers(3, 9, (2, 2))) * log_uniform(random, 300, 5000), 200, 3


def clipped_black_level(random):
    light, noise = ordinary_lenslets(random).light(), log_uniform(random, 0.5, 4)
    return light * random.uniform(60, 180) / light.max(), -random.uniform(0, 2.5) * noise, noise


def counted_photons(random):
    light = ordinary_lenslets(random).light()
    return light * random.uniform(15, 60) / light.max() + log_uniform(random, 0.002, 0.1), 0, 0


def noise_below_one_count(random):
    return ordinary_lenslets(random).light(), 200, random.uniform(0.15, 0.3)


CLEAN_FRAMES = [diffraction_spots, displaced_quad_cells, clipped_black_level, counted_photons, noise_below_one_count]


def good_pixels(bench, seed):
    """No pixel of a faultless camera is masked, and yet one that is hot is."""
    random = np.random.default_rng([7, seed])
    light, pedestal, noise = CLEAN_FRAMES[seed % len(CLEAN_FRAMES)](random)
    frames = np.array([expose(light, [seed, index], pedestal, noise) for index in range(random.choice([1, 1, 16]))])
    found = Found(bench, frames, "shack-hartmann")
    assert not mask_of(found).any(), found.output
    x, y = found.corners()[len(found.corners()) // 2].astype(int) + 1
    frames[:, y, x] = min(pedestal + 10 * light.max(), 65000)
    found = Found(bench, frames, "shack-hartmann")
    assert np.argwhere(mask_of(found)).tolist() == [[y, x]], found.output


def metadata(bench, seed):
    """Lines of random words along an edge leave the windows as they are, and are masked where those cover them."""
    random = np.random.default_rng([8, seed])
    lenslets = ordinary_lenslets(random)
    count = random.integers(1, 4)
    # The first windows reach into the lines, or nearly.
    top = max(0, int(lenslets.centres[:, 1].min() - max(lenslets.pitch / 2, lenslets.fwhm + count + 1)))
    frames = np.array([lenslets.frame([seed, index])[top:] for index in range(random.choice([1, 1, 16]))])
    words = np.zeros(frames.shape, np.uint16)
    length = random.choice([frames.shape[2], 32])
    words[:, :count, :length] = random.integers(
        0, random.choice([4096, 65536]) if length > 32 else 65536, (len(frames), count, length)
    )
    is_metadata = np.broadcast_to(np.arange(frames.shape[1])[:, None] < count, frames.shape)
    turns = random.choice([0, 0, 2, 2, 1])
    frames, words, is_metadata = (np.rot90(cube, turns, (1, 2)) for cube in (frames, words, is_metadata))
    plain = Found(bench, frames, "shack-hartmann")
    corners, window = plain.corners(), plain.sensor["window"]
    found = Found(bench, np.where(is_metadata, words, frames), "shack-hartmann")
    assert (found.sensor["window"], found.corners().shape) == (window, corners.shape), found.output
    # A window whose best place is half way between two pixels may take either.
    assert np.abs(found.corners() - corners).max() <= 1, found.output
    in_use = np.zeros(frames.shape[1:], bool)
    for left, top in found.corners().astype(int):
        in_use[top : top + window, left : left + window] = True
    assert np.array_equal(mask_of(found), in_use & is_metadata[0]), found.output


def amplifiers(random, shape):
    y, x = np.indices(shape)
    levels = 40 * random.permutation(np.arange(8.0)).reshape(2, 4)[:, : random.choice([2, 4])]
    return levels[2 * y // shape[0], x * levels.shape[1] // shape[1]]


def cosmic_rays(random, shape):
    levels = np.zeros(shape)
    for _ in range(random.integers(1, 12)):
        track = random.uniform(0, shape) + np.arange(random.integers(1, 15))[:, None] * random.uniform(-1, 1, 2)
        levels[tuple(track.astype(int).clip(0, np.array(shape) - 1).T)] += random.uniform(200, 5000, len(track))
    return levels


def gradient(random, shape):
    y, x = np.indices(shape) / np.array(shape)[:, None, None]
    return random.uniform(80, 800) * (x * random.choice([-1, 1]) + y * random.uniform(-1, 1) + 2)


def glow(random, shape):
    distance = np.hypot(*(np.indices(shape) / np.array(shape)[:, None, None] - random.integers(0, 2, (2, 1, 1))))
    return random.uniform(150, 2000) * np.exp(-distance / random.uniform(0.25, 0.6))


def hot_pixels(random, shape):
    return (random.random(shape) < log_uniform(random, 0.001, 0.02)) * random.uniform(100, 20000, shape)


def blocks(random, shape):
    y, x = np.indices(shape) // random.integers(8, 33, (2, 1, 1))
    return random.normal(0, random.uniform(15, 40), (y.max() + 1, x.max() + 1))[y, x]


def pick_up(random, shape):
    y, x = np.indices(shape)
    return random.uniform(15, 100) * np.sin(
        x * random.uniform(0.3, 2.5) + y * random.uniform(0.2, 1.5) * random.choice([-1, 1])
    )


def checkerboard(random, shape):
    return random.uniform(20, 100) * (np.indices(shape).sum(0) % 2)


DARK_PATTERNS = [
    ("amplifiers", amplifiers),
    ("a pattern of columns", lambda random, shape: random.normal(0, random.uniform(15, 40), (1, shape[1]))),
    ("a pattern of rows", lambda random, shape: random.normal(0, random.uniform(15, 40), (shape[0], 1))),
    ("hot", hot_pixels),
    ("cosmic rays", cosmic_rays),
    ("a gradient", gradient),
    ("a gradient", glow),
    ("blocks", blocks),
    ("a periodic pattern", pick_up),
    ("a periodic pattern", checkerboard),
]


def no_light(bench, seed):
    """It is refused for every type of sensor, and the message names what is there instead."""
    random = np.random.default_rng([6, seed])
    shape = tuple(random.integers(64, 260, 2))
    cause, pattern = DARK_PATTERNS[seed % len(DARK_PATTERNS)]
    levels = 300 + pattern(random, shape) + (random.random() < 0.3) * hot_pixels(random, shape)
    np.save(bench.folder / "unlit.npy", expose(np.zeros(shape), seed, levels, random.uniform(1, 6)))
    # To a `pixels` sensor a glow is a beam like any other.
    for kind in ["shack-hartmann", "pyramid", "pixels"][: 2 if pattern is glow else 3]:
        arguments = (bench.folder / "unlit.npy", "--type", kind, "--out", bench.folder / "unlit")
        output = bench.tau0("calibrate", "geometry", *arguments, status=2)
        assert "shows no light" in output, output
        assert cause in output, output
        assert "--dark" in output, output


TRIALS = [overscan, bad_pixels, good_pixels, metadata, hexagonal, small_spots, quad_cells, no_light]
