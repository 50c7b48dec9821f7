"""A plug-in that never returns, which only a clock can tell."""

import signal
import time

import numpy as np
import pytest
import tau0
from harness import eventually
from plugin_libraries import FAULTS, add_faulty, fault
from test_guardian import PUSH, WALK_STEP, rig  # noqa: F401
from test_plugins import configure_slopes

pytestmark = pytest.mark.real_time


@pytest.mark.parametrize(("stage", "is_lock_step"), [("measure", False), ("filter", False), ("filter", True)])
def test_the_mirror_reaches_its_safe_shape_and_the_controller_ends(rig, stage, is_lock_step):  # noqa: F811
    rig.bench.config |= {"lock_step": is_lock_step, "safety": {"silence_us": 2_000_000, "ramp_frames": 0}}
    rig.mirror["safe_shape"] = -0.5
    add_faulty(rig.bench, stage, deadline_us=1_000_000)
    rig.start("--closed")
    rig.frame(PUSH)
    before = rig.received()[2][-1]
    tau0.connect(rig.bench.address).set(fault("hang"))
    rig.emit()
    if is_lock_step:
        time.sleep(1)
        rig.controller.popen.terminate()
    output = rig.controller.ends_with(1)
    assert "the engine hangs" in output
    assert 'plug-in "own"' in output
    commands = np.array([before, *rig.commands_after_guardian()], float)
    assert np.all(commands[-1] == -0.5)
    assert np.abs(np.diff(commands, axis=0)).max() <= WALK_STEP


def test_process_can_be_interrupted(bench):
    configure_slopes(bench)
    add_faulty(bench, "filter", parameters={"fault": FAULTS.index("hang")})
    np.save(bench.folder / "frames.npy", np.ones((2, 5)))
    process = bench.spawn("process", bench.save(), bench.folder / "frames.npy", "--out", bench.folder / "out")
    eventually(lambda: list(bench.folder.glob("out/*")))
    process.popen.terminate()
    process.ends_with(-signal.SIGTERM)
