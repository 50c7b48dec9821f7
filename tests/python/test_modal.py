"""Modal control as a user meets it: against numpy in float64, in a closed loop, across ranks, replayed and refused."""

import socket

import numpy as np
import pytest
import ranks
import tau0
from astropy.io import fits
from harness import HANG_LIMIT_S, HOST_GPU_PROGRAM
from numpy.testing import assert_allclose
from udp_camera import Camera

ACTUATORS, MODES, GRID, WINDOW = 40, 18, 8, 4
SLOPES = 2 * GRID**2
HEADER_BYTES = 32


class Loop:
    """A modal loop whose camera and mirror are this test, a frame at a time."""

    def __init__(self, bench):
        self.bench, self.random = bench, np.random.default_rng(5)
        self.basis = self.random.normal(0, 0.3, (ACTUATORS, MODES)).astype("f4")
        self.interaction = self.random.normal(0, 0.2, (SLOPES, ACTUATORS))
        self.matrix = np.linalg.pinv(self.interaction @ self.basis).astype("f4")
        for name in ("basis", "matrix", "interaction"):
            np.save(bench.folder / f"{name}.npy", getattr(self, name))
        self.mirror = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self.mirror.bind(("127.0.0.1", 0))
        self.mirror.settimeout(HANG_LIMIT_S)
        side = GRID * WINDOW
        sensor = {"type": "shack-hartmann", "width": side, "height": side, "window": WINDOW}
        sink = "udp://{}:{}".format(*self.mirror.getsockname())
        bench.config = {
            "format": 1,
            "rate_hz": 1000,
            "lock_step": True,
            "sensors": [sensor | {"name": "wfs", "grid": {"count": [GRID, GRID]}}],
            "reconstructor": {"matrix": "matrix.npy", "modes": "basis.npy"},
            "controller": {"gain": 0.5, "leak": 0.01},
            "blocks": [{"name": "tip-tilt", "count": 2}, {"name": "high", "first": 10}],
            "offsets": [{"name": "probe"}, {"name": "dark-hole", "shape": 0.25}],
            "mirrors": [{"name": "dm", "actuators": ACTUATORS, "limit": 50, "sink": sink}],
            "safety": {"saturated_frames": 0, "runaway_frames": 0, "frozen_frames": 0, "walk_share": 1},
        }

    def take_slopes(self):
        self.bench.config["sensors"] = [{"name": "wfs", "type": "slopes", "count": SLOPES}]

    def start(self, *arguments, engine="cpu"):
        self.camera = Camera(self.bench)
        self.controller = self.bench.run("--closed", *arguments, engine=engine)
        self.client = tau0.connect(self.bench.address)

    def step(self, frame):
        self.camera.emit(frame)
        return np.frombuffer(self.mirror.recv(1 << 16)[HEADER_BYTES:], "<f4")

    def random_step(self):
        """Return the slopes of a random frame, and its command."""
        pixels = self.random.integers(1, 4000, (GRID * WINDOW,) * 2, dtype="u2")
        windows = pixels.reshape(GRID, WINDOW, GRID, WINDOW).swapaxes(1, 2).reshape(-1, WINDOW, WINDOW) * 1.0
        along = np.arange(WINDOW) - (WINDOW - 1) / 2
        slopes = np.array([windows.sum(1) @ along, windows.sum(2) @ along]) / windows.sum((1, 2))
        return slopes.ravel(), self.step(pixels)

    def stop(self):
        self.bench.ctl("stop")
        self.controller.ends_with(0)


@pytest.fixture
def loop(bench):
    made = Loop(bench)
    with made.mirror:
        yield made


def record_against_numpy(loop, engine):
    """Change something every four frames. Return the recording, and the worst error as a share of the commands."""
    folder, random = loop.bench.folder / "night", loop.random
    loop.bench.config["safety"]["ramp_frames"] = 3
    loop.bench.config["mirrors"][0]["limit"] = 4  # A step is less than max_step by the rounding of the limit.
    loop.start("--record", folder, "--record-pixels", 1, engine=engine)
    basis, matrix = loop.basis.astype(float), loop.matrix.astype(float)
    keys = {"controller.modal_gain": 1, "controller.modal_leak": 0, "controller.modal_limit": np.inf}
    keys |= {"controller.optical_gain": 1, "blocks.high.gain": 1, "blocks.high.closed": True, "mirrors.dm.max_step": 99}
    keys |= {"blocks.tip-tilt.leak": 0, "blocks.tip-tilt.limit": np.inf, "offsets.probe.shape": 0}
    is_high, is_low = np.arange(MODES) >= 10, np.arange(MODES) < 2
    m, command, frames, limited, cuts, worst = np.zeros(MODES), np.zeros(ACTUATORS), 0, 0, 0, 0
    for change in [
        {"controller.modal_gain": random.uniform(0, 2, MODES)},
        {"controller.modal_leak": random.uniform(0, 0.3, MODES), "offsets.probe.shape": random.normal(size=ACTUATORS)},
        {"controller.modal_limit": np.where(np.arange(MODES) % 3, random.uniform(0, 0.02, MODES), np.inf)},
        {"controller.optical_gain": random.uniform(0.3, 1, MODES), "blocks.high.gain": 0.5},
        {"blocks.tip-tilt.leak": 0.5, "blocks.tip-tilt.limit": 0.001},
        {"mirrors.dm.max_step": 0.02},
        {"blocks.high.closed": False},
    ]:
        loop.client.set(change)
        keys |= change
        is_open = is_high & (not keys["blocks.high.closed"])
        gain = keys["controller.modal_gain"] * np.where(is_high, keys["blocks.high.gain"], 1) * ~is_open
        kept = (1 - keys["controller.modal_leak"]) * np.where(is_low, 1 - keys["blocks.tip-tilt.leak"], 1)
        kept = np.where(is_open, np.minimum(kept, 0.95), kept)
        limit = np.minimum(keys["controller.modal_limit"], np.where(is_low, keys["blocks.tip-tilt.limit"], np.inf))
        base, step = 0.25 + keys["offsets.probe.shape"], keys["mirrors.dm.max_step"]
        for _ in range(4):
            slopes, found = loop.random_step()
            frames += 1
            free = (
                0.99 * kept * m - min(frames / 3, 1) * 0.5 * gain * (matrix @ slopes) / keys["controller.optical_gain"]
            )
            m = np.clip(free, -limit, limit)
            wanted = base + basis @ m
            command = np.clip(wanted, command - step, command + step)
            limited, cuts = limited + (m != free).sum(), cuts + (command != wanted).sum()
            m = np.clip(m + (gain != 0) * (np.linalg.pinv(basis) @ (command - wanted)), -limit, limit)
            worst = max(worst, np.abs(found - command).max() / np.abs(command - base).max())
    assert min(limited, cuts) > 20
    loop.client.set({"reconstructor.modes": loop.basis[:, ::-1], "reconstructor.matrix": loop.matrix[::-1]})
    for action in ("status", "hold", "close", "open", "close"):
        loop.bench.ctl(action)
        slopes, _ = loop.random_step()
    loop.stop()
    last = fits.getdata(folder / "frames-000000.fits")[-1]
    assert_allclose(last["MODAL_RESIDUAL"], matrix[::-1] @ slopes, atol=1e-6)
    return folder, worst


@pytest.mark.parametrize("engine", ["cpu", pytest.param("cuda", marks=pytest.mark.slow)])
def test_the_law_is_that_of_numpy_through_live_changes_and_replays_bit_for_bit(loop, engine):
    folder, worst = record_against_numpy(loop, engine)
    print(f"{engine}: worst error {worst:.1e}")
    assert worst < 1e-4
    program = {"program": HOST_GPU_PROGRAM} if engine == "cuda" else {}
    assert "33 commands confirmed" in loop.bench.tau0("replay", folder, "--verify", **program)


@pytest.mark.slow
def test_a_basis_that_is_large_enough_to_be_rounded_keeps_the_law(loop):
    actuators, modes, random = 1377, 400, loop.random
    basis, matrix = random.normal(0, 0.03, (actuators, modes)), random.normal(0, 0.1, (modes, SLOPES))
    slopes = random.normal(size=(8, SLOPES)).astype("f4")
    for name, values in {"basis": basis, "matrix": matrix, "slopes": slopes}.items():
        np.save(loop.bench.folder / f"{name}.npy", values)
    loop.take_slopes()
    loop.bench.config["mirrors"][0]["actuators"] = actuators
    loop.bench.tau0("process", loop.bench.save(), loop.bench.folder / "slopes.npy", "--out", loop.bench.folder / "out")
    m = np.zeros(modes)
    for row, found in zip(slopes, fits.getdata(loop.bench.folder / "out/commands.fits"), strict=True):
        m = 0.99 * m - 0.5 * matrix @ row
        assert np.abs(found - 0.25 - basis @ m).max() < 1e-4 * np.abs(basis @ m).max()


def test_a_replay_picks_the_modes_up_in_mid_run_and_after_a_new_basis(loop):
    loop.bench.config["controller"] |= {"denominator": [1, -0.7, -0.2]}
    loop.bench.config["controller"]["pseudo_open_loop"] = {"interaction": "interaction.npy", "delay_frames": 2.5}
    loop.bench.config["reconstructor"]["precision"] = "compressed"
    loop.bench.config["mirrors"][0] |= {"max_step": 0.03, "remove_piston": True}
    loop.bench.config["controller"]["ncpa"] = 0.1
    folder = loop.bench.folder / "night"
    loop.start("--record", folder, "--record-pixels", 2)
    for frame in range(20):
        if frame == 10:
            loop.client.set({"reconstructor.modes": loop.basis[:, ::-1], "reconstructor.matrix": loop.matrix[::-1]})
        loop.random_step()
    loop.stop()
    assert "10 commands confirmed" in loop.bench.tau0("replay", folder, "--verify", "--partial")


def test_two_modes_of_different_gain_reject_as_theory_says(loop):
    period, delay, gains = 128, 2, np.array([0.5, 0.15])
    loop.take_slopes()
    loop.bench.config["controller"]["modal_gain"] = [1, 0.3] + [0] * (MODES - 2)
    loop.start()
    spectra = np.exp(2j * np.pi * loop.random.random((2, period // 2 + 1)))
    turbulence = np.fft.irfft(spectra).T
    shapes, residuals = [np.full(ACTUATORS, 0.25)] * delay, []
    for row in np.tile(turbulence, (2, 1)):
        residual = loop.basis[:, :2] @ row + shapes[-delay] - 0.25
        residuals.append(np.linalg.pinv(loop.basis)[:2] @ residual)
        shapes.append(loop.step((loop.interaction @ residual).astype("f4")))
    measured = np.fft.rfft(residuals[period:], axis=0) / np.fft.rfft(turbulence, axis=0)
    z = np.exp(2j * np.pi * np.fft.rfftfreq(period))[:, None]
    theory = 1 / (1 + gains * z**-delay / (1 - 0.99 / z))
    print(f"worst error of the rejection: {np.abs(measured / theory - 1).max():.1e}")
    assert_allclose(measured, theory, rtol=1e-3)


@pytest.mark.parametrize("has_polc", [False, True])
def test_the_loop_keeps_the_ncpa_whatever_the_optical_gain(loop, has_polc):
    loop.take_slopes()
    del loop.bench.config["offsets"]
    if has_polc:
        loop.bench.config["controller"]["pseudo_open_loop"] = {"interaction": "interaction.npy", "delay_frames": 1}
    loop.start()
    ncpa, command = loop.random.normal(size=MODES), np.zeros(ACTUATORS)
    loop.client.set({"controller.ncpa": ncpa})
    for optical in (np.ones(MODES), loop.random.uniform(0.3, 1, MODES)):
        loop.client.set({"controller.optical_gain": optical})
        for _ in range(40):
            seen = loop.basis @ (optical * (np.linalg.pinv(loop.basis) @ command))
            command = loop.step((loop.interaction @ seen).astype("f4"))
        assert_allclose(command, loop.basis @ ncpa, atol=1e-3)
    assert not loop.client.get("sensors[0].reference").any()


@ranks.needs_mpi
@pytest.mark.parametrize(("count", "engine"), [(2, "cpu"), pytest.param(3, "cuda", marks=pytest.mark.slow)])
def test_ranks_give_the_modal_commands_of_one_process(bench, count, engine):
    system, random = ranks.System(bench), np.random.default_rng(3)
    np.save(bench.folder / "matrix.npy", system.matrix[:9])
    np.save(bench.folder / "basis.npy", random.normal(0, 0.4, (ranks.ACTUATORS, 9)))
    bench.config["reconstructor"]["modes"] = "basis.npy"
    bench.config["controller"] |= {"modal_gain": random.random(9).tolist(), "modal_limit": 0.2, "ncpa": 0.05}
    bench.config["mirrors"][0] |= {"max_step": 0.1, "remove_piston": True}
    for found, expected in zip(system.process(count, engine), system.process(), strict=True):
        assert_allclose(found, expected, atol=1e-5, rtol=0)


def test_a_bad_change_names_its_cause_and_the_loop_goes_on(loop):
    loop.start()
    version = loop.client.status()["version"]
    for change, words in [
        ({"controller.modal_gain": np.ones(MODES + 1)}, "is 19 values, but this system needs 18"),
        ({"controller.modal_gain": np.full(MODES, np.nan)}, "NaN"),
        ({"controller.modal_gain": 5}, "no integrator is stable"),
        ({"blocks.high.gain": 5}, "no integrator is stable"),
        ({"controller.modal_leak": 1.5}, "from 0 to 1"),
        ({"controller.modal_limit": -np.arange(MODES)}, "found -1 for mode 1"),
        ({"controller.optical_gain": 0}, "controller.optical_gain: found 0"),
        ({"controller.optical_gain": 0.02}, "a mode's gain comes to 25"),
        ({"controller.ncpa": 100}, "controller.ncpa: the sum of all offsets"),
        ({"blocks.high.limit": -1}, "limit: found -1"),
        ({"blocks.hihg.gain": 1}, "it has tip-tilt, high"),
        ({"offsets.probe.shape": 49.9}, "offsets[0].shape: the sum of all offsets"),
        ({"reconstructor.modes": loop.basis.T}, "it looks transposed"),
        ({"reconstructor.modes": loop.basis[:, :5]}, "has 5 modes, but the loop and its matrix have 18"),
        ({"reconstructor.matrix": loop.basis @ loop.matrix}, "a row for each column of the basis"),
    ]:
        with pytest.raises(tau0.Error) as refusal:
            loop.client.set(change)
        assert words in str(refusal.value)
    assert loop.client.status()["version"] == version
    slopes, command = loop.random_step()
    assert_allclose(command, 0.25 - 0.5 * loop.basis @ loop.matrix @ slopes, atol=1e-5)


def two_mirrors(config, **keys):
    del config["offsets"]
    config["mirrors"] = [{"name": "a", "actuators": 38, "limit": 9}, {"name": "b", "actuators": 2, "limit": 9} | keys]


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda config: config["reconstructor"].pop("modes"), "there is no reconstructor.modes"),
        (lambda config: config["blocks"][1].update(first=1), 'mode 1 is in the block "tip-tilt" too'),
        (lambda config: config["blocks"][1].update(count=9), "has only 0 to 17"),
        (lambda config: config["blocks"][1].update(name="tip-tilt"), "a name that no other entry has"),
        (lambda config: config["controller"].update(modal_gain=[1, 1]), "controller.modal_gain"),
        (lambda config: config["offsets"][0].update(mirror="md"), "offsets[0].mirror"),
        (lambda config: two_mirrors(config, closed=False), 'mode 0 moves b and a, but they differ in "closed"'),
        (
            lambda config: config.update(blocks=[], reconstructor={"matrix": None}, controller={"gain": 1, "ncpa": 0}),
            "this loop is zonal",
        ),
    ],
)
def test_a_bad_configuration_names_its_cause(loop, spoil, words):
    spoil(loop.bench.config)
    assert words in loop.bench.tau0("process", loop.bench.save(), "none.npy", "--out", loop.bench.folder, status=2)
