"""A plug-in that fails cannot harm the mirror, and the operator is told what happened."""

import json
import signal

import numpy as np
import pytest
import tau0
from harness import eventually
from numpy.testing import assert_array_equal
from plugin_libraries import FAULTS, add_faulty, fault
from test_guardian import PUSH, WALK_STEP, check_walk, rig  # noqa: F401
from test_plugins import configure_slopes

STAGES = pytest.mark.parametrize("stage", ["measure", "filter"])
SLOPES = np.array([0.1, 0, -0.1, 0, 0.1])


def await_alarm(loop, telescope, words):
    """Send frames until there is one, and check that none of them moves the mirror."""
    before = telescope.command

    def alarms():
        for _ in range(20):
            assert_array_equal(telescope.step(SLOPES), before)
        return [alarm["text"] for alarm in loop.status()["alarms"] if "frames are held" in alarm["text"]]

    assert words in eventually(alarms)[0]


@STAGES
def test_bad_results_are_held_and_huge_ones_limited(bench, stage):
    configure_slopes(bench)
    bench.config["reconstructor"]["matrix"] = "eye.npy"
    np.save(bench.folder / "eye.npy", np.eye(3, 5))
    bench.config["mirrors"][0] |= {"limit": 1, "max_step": 0.25}
    bench.config["safety"]["unsent_frames"] = 0
    add_faulty(bench, stage)
    controller = bench.run("--closed", "--out", bench.folder / "out")
    loop = tau0.connect(bench.address)
    with tau0.LockStep(bench.path) as telescope:
        for name, outcome in {"nan": "non_finite", "unwritten": "non_finite", "refusal": "plugin"}.items():
            before = telescope.step(SLOPES)
            loop.set(fault(name))
            assert_array_equal(telescope.step(SLOPES), before)
            assert telescope.outcome == outcome
            if name == "nan":
                await_alarm(loop, telescope, "plug-in")
            loop.set(fault("none"))
            assert np.allclose(telescope.step(SLOPES), 0.875 * before - 0.25 * SLOPES[:3])
        loop.set(fault("huge"))
        commands = [telescope.command, *(telescope.step(SLOPES) for _ in range(8))]
        assert np.abs(commands).max() == 1
        assert np.abs(np.diff(commands, axis=0)).max() <= 0.25
    controller.popen.terminate()
    assert "1 plugin" in controller.ends_with(0)
    assert json.loads((bench.folder / "out/report.json").read_text())["reasons"]["held"]["plugin"] == 1
    bench.tau0("report", bench.folder / "out", "--csv", bench.folder / "times.csv")
    assert (bench.folder / "times.csv").read_text().count(",held,plugin,") == 1


@STAGES
def test_a_result_after_the_deadline_is_not_sent(bench, stage):
    configure_slopes(bench)
    bench.config["safety"]["unsent_frames"] = 0
    add_faulty(bench, stage, deadline_us=1000, parameters={"fault": FAULTS.index("slowness")})
    bench.run("--closed")
    with tau0.LockStep(bench.path) as telescope:
        await_alarm(tau0.connect(bench.address), telescope, "takes longer than its deadline_us")
        assert telescope.outcome == "plugin"
        assert_array_equal(telescope.command, 0)


@STAGES
def test_a_write_past_the_results_ends_the_controller_and_the_guardian_parks(rig, stage):  # noqa: F811
    add_faulty(rig.bench, stage, deadline_us=60_000_000)
    rig.push(wrapper=("prlimit", "--core=0", "env", "ASAN_OPTIONS=handle_segv=0"))
    tau0.connect(rig.bench.address).set(fault("overflow"))
    rig.emit()
    rig.controller.ends_with(-signal.SIGSEGV)
    check_walk(rig.commands_after_guardian(), PUSH, 0, WALK_STEP)
    assert "guardian" in rig.controller.output()
