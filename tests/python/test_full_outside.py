"""Other controllers' loops, closed in numpy: r0 from an AOT file of HCIPy's optics, and many random loops."""

import importlib.util
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from other_controller import Loop, aot_system, disc, image, proposed_run, results, tau0, written

pytestmark = pytest.mark.optics
FRAMES, RATE_HZ, GAIN, LEAK, LENSLETS = 2000, 500, 0.4, 0.005, 10


@pytest.fixture(scope="module")
def example():
    """The manual's HCIPy telescope, with its Shack-Hartmann optics, cut down to 5 m."""
    path = Path(__file__).resolve().parents[2] / "docs/examples/hcipy_loop.py"
    spec = importlib.util.spec_from_file_location("hcipy_loop", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.LENSLETS, module.DIAMETER_M, module.UNIT_M = LENSLETS, LENSLETS * module.PITCH_M, 1e-6
    return module


@pytest.mark.parametrize(("r0_m", "seed"), [(0.1, 1), (0.1, 2), (0.1, 3), (0.2, 4), (0.2, 5), (0.2, 6)])
def test_r0_is_within_a_tenth(tmp_path, example, r0_m, seed):
    valid, grid, window = disc(LENSLETS), disc(LENSLETS + 1), example.WINDOW
    optics, random = example.Optics(grid, seed), np.random.default_rng(seed)
    places = np.arange(window) - (window - 1) / 2

    def centroids(pixels):
        spots = np.maximum(pixels - 3, 0).reshape(LENSLETS, window, LENSLETS, window).swapaxes(1, 2)[valid]
        return (np.stack([spots.sum(1) @ places, spots.sum(2) @ places]) / spots.sum((1, 2))).ravel()

    def on_lamp(command):
        return centroids(example.LAMP_PHOTONS * optics.spots(optics.mirror(command)))

    pokes = 0.1 * np.eye(grid.sum())
    interaction = np.transpose([on_lamp(poke) - on_lamp(-poke) for poke in pokes]) / 0.2
    matrix, reference = np.linalg.pinv(interaction, 0.05), on_lamp(0 * pokes[0])
    slopes, commands = [], [0 * pokes[0]] * 2
    for frame in range(FRAMES):
        air = (0.15 / r0_m) ** (5 / 6) * optics.air(frame / RATE_HZ)  # The example's has an r0 of 0.15 m.
        photons = random.poisson(example.PHOTONS * optics.spots(air + optics.mirror(commands[-2])))
        slopes.append(centroids(random.normal(photons, example.READ_NOISE)) - reference)
        commands.append((1 - LEAK) * commands[-1] - GAIN * matrix @ slopes[-1])

    sizes = {"diameter_m": example.DIAMETER_M, "pixel_rad": example.PIXEL_RAD, "window": window}
    system = aot_system(np.array(slopes), np.array(commands[2:]), interaction, valid, rate_hz=RATE_HZ, **sizes)
    bare = results("analyze", tmp_path, written(system, tmp_path))
    surfaces = np.array([optics.mirror(poke) for poke in pokes]).reshape(len(pokes), 16 * LENSLETS, -1)
    system.wavefront_correctors[0].influence_function = image("Influence", surfaces, unit="m")
    found = results("analyze", tmp_path, written(system, tmp_path))
    print(f"\nR0 {r0_m} m, seed {seed}: {found['r0_m']}, gain {found['centroid_gain']}; bare {bare['r0_m']}")
    # Without the influence functions the centroids' gain is assumed, which the error allows for.
    assert bare["r0_m"]["value"] == pytest.approx(r0_m, abs=2 * bare["r0_m"]["error"])
    assert found["r0_m"]["value"] == pytest.approx(r0_m, rel=0.1)
    assert found["wind_speed_m_s"]["value"] == pytest.approx(10, rel=0.05)
    assert (found["identified"]["gain"], found["identified"]["delay_frames"]) == (pytest.approx(GAIN, rel=0.01), 2)


def random_loop(random, seed):
    delay, rate_hz = int(random.integers(1, 5)), float(random.choice([200, 500, 1000, 2000]))
    return Loop(
        across=int(random.integers(6, 13)),
        rate_hz=rate_hz,
        delay=delay,
        gain=round(random.uniform(0.3, 1) * [0.6, 0.5, 0.33, 0.25][delay - 1], 2),
        leak=float(random.choice([0, 0.002, 0.01])),
        noise=10 ** random.uniform(-2.2, -0.8),
        vibration_hz=rate_hz * random.uniform(0.04, 0.3),
        r0_m=0.15 if seed % 2 else None,
        seed=seed,
        frames=3000,
    )


def test_random_loops_get_their_delay_or_are_asked_for_it(tmp_path):
    random, ratios, vibrations = np.random.default_rng(0), [], 0
    for seed in range(40):
        loop = random_loop(random, seed)
        arguments = loop.arrays(tmp_path)
        found = results("analyze", tmp_path, *arguments)
        assert found["identified"]["gain"] == pytest.approx(loop.gain, rel=0.01), loop
        lines, others = (
            [line["frequency_hz"]["value"] for line in found[key]] for key in ("vibrations", "other_peaks")
        )
        assert pytest.approx(loop.vibration_hz, rel=0.01) in lines + others, loop
        vibrations += pytest.approx(loop.vibration_hz, rel=0.01) in lines
        if not found["identified"]["delay_measured"]:
            assert "--delay" in tau0("optimize", *arguments, status=2)
            continue
        assert found["identified"]["delay_frames"] == loop.delay, loop
        later = replace(loop, seed=99)
        runs = later.run(), proposed_run(later, tmp_path, results("optimize", tmp_path, *arguments))
        in_force, proposed = (np.std(true[300:] @ loop.matrix.T) for _, _, true in runs)
        ratios.append(proposed / in_force)
    print(f"\n{vibrations} vibrations, {len(ratios)} delays; residuals of {min(ratios):.2f} to {max(ratios):.2f}")
    assert len(ratios) >= 36
    assert max(ratios) < 1
