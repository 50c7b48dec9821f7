"""How often seeded noise is refused, and seeded modal matrices keep all their modes. docs/reconstructors.md has it."""

import numpy as np
import pytest
from inversion import Inverter
from matrix_trials import BASES, is_refused_as_noise, karhunen_loeve, keeps_every_mode, noise_matrix, switch_mirror_off

pytestmark = pytest.mark.slow
SEEDS = range(1000, 1200)
# A few below the counts in the manual, since another LAPACK may decide a close case otherwise.
LEAST_REFUSED = {"white": 198, "unequal": 198, "jitter": 172, "drift": 162, "camera rows": 57, "turbulence": 64}


@pytest.mark.parametrize("kind", LEAST_REFUSED)
def test_noise_is_refused(tmp_path, kind):
    count = sum(is_refused_as_noise(Inverter(tmp_path), noise_matrix(kind, seed)) for seed in SEEDS)
    print(f"{kind}: {count} of {len(SEEDS)} were refused as noise")
    assert count >= LEAST_REFUSED[kind]


def test_noise_times_modes_is_refused_or_warned_of(tmp_path):
    invert, count = Inverter(tmp_path), 0
    for seed in SEEDS:
        count += is_refused_as_noise(invert, noise_matrix("times modes", seed)) or "is only noise" in invert.said
    print(f"times modes: {count} of {len(SEEDS)} were refused or warned of")
    assert count >= 198


@pytest.mark.parametrize("kind", BASES)
def test_modes_are_kept(tmp_path, kind):
    failed = [seed for seed in SEEDS if not keeps_every_mode(Inverter(tmp_path), kind, seed)]
    print(f"{kind}: {len(SEEDS) - len(failed)} of {len(SEEDS)} kept every mode; not {failed}")
    assert len(failed) <= 2


@pytest.mark.parametrize("kind", ["white", "jitter", "turbulence"])
@pytest.mark.parametrize("seed", SEEDS[:20])
def test_a_measurement_with_the_mirror_off_is_refused(lab, kind, seed):
    switch_mirror_off(lab.build(["slopes"]), kind, seed)
    lab.start()
    step = ["interaction", "all"][seed % 2]
    assert "does not move" in lab.calibrate(step, "--out", "out", status=1)


@pytest.mark.parametrize("seed", SEEDS[:10])
def test_a_measurement_on_modes_keeps_them_all(lab, seed):
    random = np.random.default_rng(seed)
    optics, count = lab.build(["slopes"]), random.integers(2, 40)
    modes = karhunen_loeve(np.ones((7, 7)))[0][:, :count] / np.arange(1, count + 1) ** random.uniform(0, 2)
    np.save(lab.folder / "modes.npy", modes)
    optics.random, optics.slope_noise = random, random.uniform(0.002, 0.05)
    lab.start()
    output = lab.calibrate_all("--modes", "modes.npy", "--method", ["hadamard", "push-pull"][seed % 2])
    assert "no unseen modes" in output
    assert f"{count} of {count} kept" in output
