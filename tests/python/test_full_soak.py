"""A short soak, and that each of its checks fails when it should."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from harness import PROGRAM

SOAK = Path(__file__).parents[1] / "soak"
sys.path.append(str(SOAK))

from audit import Command, FrameAudit, SoakError, Transmission, require  # noqa: E402
from footprint import Footprint, measure, require_flat  # noqa: E402
from mirror import Mirror  # noqa: E402


def soak(program):
    paths = os.pathsep.join([os.environ["PYTHONPATH"], str(Path(__file__).parent)])
    environment = os.environ | {"PYTHONPATH": paths, "TAU0_PROGRAM": str(program)}
    command = [sys.executable, SOAK / "soak.py", "10", "--engine", "cpu"]
    return subprocess.run(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


@pytest.mark.soak
def test_a_short_soak():
    result = soak(PROGRAM)
    print(result.stdout)
    assert result.returncode == 0, result.stdout
    assert result.stdout.splitlines()[-1].startswith("passed")


@pytest.mark.soak
def test_a_controller_that_ignores_its_limit_fails_it(tmp_path):
    wrapper = tmp_path / "tau0"
    wrapper.write_text(
        f"""#!/bin/sh
        if [ "$1" = run ]; then sed -i 's/"limit": 1.0/"limit": 1.001/' "$2"; fi
        exec "{PROGRAM}" "$@"
        """
    )
    wrapper.chmod(0o755)
    result = soak(wrapper)
    assert result.returncode == 1, result.stdout
    assert "past the limit" in result.stdout.splitlines()[-1]


@pytest.mark.parametrize(
    ("value", "message"),
    [(np.nan, "not finite"), (-np.inf, "not finite"), (np.nextafter(np.float32(1), 2), "limit"), (0.74, "max_step")],
)
def test_the_mirror_refuses_an_unsafe_command(value, message):
    got = []
    mirror = Mirror({"actuators": 3, "limit": 1.0, "max_step": 0.25, "safe_shape": 0.5}, got.append)
    mirror.close()
    for frame, last in enumerate([0.75, 1, 0.75, 1]):
        mirror.take(frame, np.float32([0.5, 0.5, last]).tobytes())
    assert [command.is_step_to_safety for command in got] == [False, False, True, False]
    with pytest.raises(SoakError, match=message):
        mirror.take(4, np.float32([0.5, 0.5, value]).tobytes())


LAST = 2**32 - 1
ENTRIES = [
    (LAST - 1, 1, "sent", False, b"a"),
    (LAST, 2, "absent", False, b""),
    (1, 1, "incomplete", False, b""),
    (2, 1, "skipped", True, b""),
    (3, 1, "sent", False, b"b"),
]
COMMANDS = [Command(LAST - 1, b"a", False), Command(LAST, b"safe", True), Command(3, b"b", False)]


def audited(entries=ENTRIES, commands=COMMANDS, **counts):
    audit = FrameAudit(lambda condition, what: require(condition(), f"in vain for {what}"))
    transmissions = [
        Transmission.WHOLE,
        Transmission.LOST,
        Transmission.LOST,
        Transmission.PARTIAL,
        Transmission.WHOLE,
        Transmission.WHOLE,
    ]
    audit.frames.extend(zip([LAST - 1, LAST, 0, 1, 2, 3], transmissions, strict=True))
    audit.commands.extend(commands)
    for entry in entries:
        audit.enter(*entry)
    reasons = {"held": {"incomplete": 1, "dark": 0}, "dropped": {"absent": 2, "skipped": 1}}
    audit.close({"frames": {"total": 6, "sent": 2, "held": 1, "dropped": 3, "late": 1} | counts, "reasons": reasons})
    return audit


def test_a_true_account_passes():
    audit = audited()
    assert (audit.entered, audit.safe_steps) == (6, 1)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"entries": ENTRIES[:2] + ENTRIES[3:]}, "frame 1 is next"),
        ({"entries": ENTRIES[:3] + ENTRIES[2:]}, "frame 2 is next"),
        ({"entries": ENTRIES[:-1]}, "1 frames have no outcome"),
        ({"entries": [*ENTRIES, (4, 1, "absent", False, b"")]}, "has not made it"),
        ({"entries": [*ENTRIES[:2], (1, 1, "sent", True, b"")]}, "was partial, but ended as sent"),
        ({"entries": [*ENTRIES[:3], (2, 1, "absent", False, b"")]}, "was whole, but ended as absent"),
        ({"commands": COMMANDS[:-1]}, "in vain for the command of frame 3"),
        ({"commands": [Command(LAST - 1, b"other", False)]}, "not in the telemetry"),
        ({"commands": [*COMMANDS, COMMANDS[-1]]}, "not in the telemetry"),
        ({"sent": 3}, "the report has"),
        ({"total": 7}, "the report has"),
        ({"late": 0}, "the report has"),
    ],
)
def test_the_audit_finds_each_fault(fault, message):
    with pytest.raises(SoakError, match=message):
        audited(**fault)


def test_a_stall_may_misplace_the_frames_that_came_but_not_miscount_them():
    audit = FrameAudit(None)
    audit.frames.extend(enumerate([Transmission.LOST] * 5 + [Transmission.WHOLE] * 3))
    audit.enter(0, 2, "skipped", True, b"")
    audit.enter(2, 5, "absent", False, b"")
    with pytest.raises(SoakError, match="frame 7 was whole, but ended as absent"):
        audit.enter(7, 1, "absent", False, b"")


@pytest.mark.parametrize(
    ("name", "leak"),
    [
        ("resident_mb", "b'x' * 1_000_000"),
        ("descriptors", "open('/dev/null')"),
        ("threads", "threading.Thread(target=threading.Event().wait, daemon=True).start()"),
    ],
)
def test_a_leak_is_noticed(name, leak):
    leaker = f"import sys, threading\nkept = []\nfor _ in sys.stdin: kept.append({leak}); print(flush=True)"
    samples = []
    with subprocess.Popen([sys.executable, "-c", leaker], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        for _ in range(4):
            os.write(child.stdin.fileno(), b"\n")
            child.stdout.readline()
            samples.append(measure(child.pid))
    with pytest.raises(SoakError, match=f"{name} grew"):
        require_flat(samples)


def test_a_peak_or_a_small_step_is_no_leak_but_a_creep_or_a_large_step_is():
    def check(megabytes):
        require_flat([Footprint(value, 6, 5) for value in megabytes])

    check([100] * 15 + [200])
    check([100] * 8 + [108] * 8)
    for megabytes in ([100] * 8 + [130] * 8, np.linspace(100, 103, 160)):
        with pytest.raises(SoakError, match="grew"):
            check(megabytes)
