"""Runs the commands of a page of the manual in one shell, as a reader would paste them."""

import contextlib
import os
import re
import signal
import socket
import subprocess
import uuid
from pathlib import Path

import pytest
from harness import HANG_LIMIT_S, PROGRAM


def page(name):
    return (Path(__file__).resolve().parents[2] / "docs" / name).read_text()


def _blocks(text, language):
    return "".join(re.findall(rf"^```{language}\n(.*?)^```$", text, re.DOTALL | re.MULTILINE))


def commands(text):
    """Each line of its shell blocks, with the lines that continue it."""
    return _blocks(text, "sh").replace("\\\n", "").splitlines()


def _private_script(text, address, name):
    """The commands, kept away from any other controller or simulator on this machine."""
    preset = re.search(r"tau0 init (\S+)", _blocks(text, "sh"))[1]
    script = _blocks(text, "sh").replace("127.0.0.1:7070", address).replace(f"shm://{preset}", name)
    script = re.sub(rf"tau0 init {preset}.*\n", rf"\g<0>sed -i 's|shm://{preset}|{name}|' bench/config.json\n", script)
    return f"export TAU0_AT={address}\n{script}wait\n"


def _run_to_its_end(script, folder):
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
            os.killpg(shell.pid, 0)  # The page ends all that it starts.
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
        shell.wait()
    return log.read_text()


def _without_numbers(text):
    return re.sub(r"\d[\d.]*(e-\d+)?", "N", text)


def paste(text, folder):
    """Return the output, once it is sure to have each line that the page shows, but for its numbers."""
    tag = "test-" + uuid.uuid4().hex[:12]
    # A socket that does not listen keeps the port from others, but not from the page's controllers.
    with socket.socket() as reserved:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        script = _private_script(text, "{}:{}".format(*reserved.getsockname()), f"shm://{tag}")
        try:
            output = _run_to_its_end(script, folder)
        finally:
            for left in Path("/dev/shm").glob(f"tau0.{tag}*"):
                left.unlink()
    for line in _blocks(text, "text").splitlines():
        assert _without_numbers(line) in _without_numbers(output)
    return output
