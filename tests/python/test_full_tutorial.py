"""The commands of docs/tutorial.md, in one shell, as a reader would paste them."""

import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import uuid
from pathlib import Path

import pytest
from harness import HANG_LIMIT_S, PROGRAM

pytestmark = pytest.mark.optics
TUTORIAL = (Path(__file__).resolve().parents[2] / "docs" / "tutorial.md").read_text()
SHARED_NAME = "shm://bench-sh"


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```$", TUTORIAL, re.DOTALL | re.MULTILINE)


def private_script(address, name):
    """The commands, kept away from any other controller or simulator on this machine."""
    script = "".join(blocks("sh")).replace("127.0.0.1:7070", address).replace(SHARED_NAME, name)
    script = re.sub(r"\btau0 (ctl|calibrate (?!geometry|reconstructor|modes)\w+)", rf"\g<0> --at {address}", script)
    script, count = re.subn(r"tau0 init .*\n", rf"\g<0>sed -i 's|{SHARED_NAME}|{name}|' bench/config.json\n", script)
    assert count == 1
    return script


def run_to_its_end(script, folder):
    """Return the output. Nothing that the script has started outlives this."""
    (folder / "bin").mkdir()
    (folder / "bin" / "tau0").symlink_to(PROGRAM)
    log = folder / "log"
    with log.open("w") as output:
        shell = subprocess.Popen(
            ["nice", "bash", "-euo", "pipefail", "-c", script],
            cwd=folder,
            env=os.environ | {"PATH": f"{folder / 'bin'}:{os.environ['PATH']}"},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        with contextlib.suppress(subprocess.TimeoutExpired):
            shell.wait(10 * HANG_LIMIT_S)
        assert shell.returncode == 0, log.read_text()
        with pytest.raises(ProcessLookupError):
            os.killpg(shell.pid, 0)  # The tutorial ends all that it starts.
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
        shell.wait()
    return log.read_text()


def without_numbers(text):
    return re.sub(r"\d[\d.]*(e-\d+)?", "N", text)


def test_the_tutorial_ends_with_a_sharp_star(tmp_path):
    tag = "test-" + uuid.uuid4().hex[:12]
    # A socket that does not listen keeps the port from others, but not from the tutorial's two controllers.
    with socket.socket() as reserved:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        try:
            output = run_to_its_end(private_script("{}:{}".format(*reserved.getsockname()), f"shm://{tag}"), tmp_path)
        finally:
            for left in Path("/dev/shm").glob(f"tau0.{tag}*"):
                left.unlink()

    assert "the loop is safe to close\n" in output
    assert not re.findall(r"warning: (?!.*latency).*", output)  # What the host does to latency is nothing to lock-step.
    for line in "".join(blocks("text")).splitlines():
        assert without_numbers(line) in without_numbers(output)

    sensor = json.loads((tmp_path / "mine" / "calibration" / "config.json").read_text())["sensors"][0]
    assert sensor["grid"]["count"] == [16, 16]
    assert sensor["threshold"] == pytest.approx(3, rel=0.1)  # Three times the camera's read noise.
    strehl = json.loads((tmp_path / "star" / "strehl.json").read_text())
    assert strehl["closed"] > 0.7
    assert strehl["open"] < 0.1
    for picture in re.findall(r"`(\S+\.png)`", TUTORIAL):
        assert (tmp_path / picture).exists()
