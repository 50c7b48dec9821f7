"""The Debian package, unpacked outside the checkout, as an ordinary user meets it."""

import json
import os
import pty
import re
import select
import shlex
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest
from harness import HANG_LIMIT_S, PROGRAM
from installed import AS_ORDINARY_USER, ROOT, check_main_job, need, new_home, output_of
from udp_camera import Camera


@pytest.fixture(scope="module")
def package():
    need("dpkg-deb", "dpkg-shlibdeps", "file")
    with tempfile.TemporaryDirectory() as folder:  # pytest's own folders are closed to other users.
        os.chmod(folder, 0o755)
        output_of("cpack", "--config", PROGRAM.parent / "CPackConfig.cmake", "-B", folder, umask=0o022)
        (made,) = Path(folder).glob("*.deb")
        yield made


@pytest.fixture(scope="module")
def usr(package):
    output_of("dpkg-deb", "--extract", package, package.parent / "root")
    return package.parent / "root" / "usr"


@pytest.mark.package
def test_it_has_everything_and_all_may_read_it(package, usr):
    listing = [line.split() for line in output_of("dpkg-deb", "--contents", package).splitlines()]
    assert all(owner == "root/root" and mode[7] == "r" for mode, owner, *_ in listing)
    assert all(path.startswith("./usr/") for _, _, _, _, _, path, *_ in listing)
    names = {Path(entry[5]).name for entry in listing}
    assert {"tau0.h", "tau0.pc", "libtau0.so", "libtau0.so.0", "config.schema.json", "pyproject.toml"} <= names
    assert (usr / "include/tau0_plugin.h").exists()
    manual = usr / "share/doc/tau0"
    for path in [ROOT / "README.md", ROOT / "LICENSE", *ROOT.glob("docs/*.*"), *ROOT.glob("docs/examples/*.*")]:
        assert (manual / path.relative_to(ROOT)).read_bytes() == path.read_bytes()
    assert (manual / "copyright").read_text().startswith("MIT License")


@pytest.mark.package
def test_it_depends_on_each_library_but_on_no_gpu_driver(package, usr):
    depends = output_of("dpkg-deb", "--field", package, "Depends")
    names = set(re.findall(r"(?:^|[,|] )([\w.+-]+)", depends))
    files = output_of("dpkg-query", "--listfiles", *names)
    program = usr / "bin/tau0"
    binaries = (program, usr / "bin/tau0-decode", usr / "lib/libtau0.so.0")
    linked = re.findall(r"NEEDED\s+(\S+)", output_of("objdump", "-p", *binaries))
    assert [name for name in linked if f"/{name}\n" not in files] == []
    loaded = set(re.findall(r"(lib[\w+-]+)\.so", program.read_bytes().decode("latin-1")))
    loaded -= {name.split(".so")[0] for name in linked}
    for_rdma = {"libmlx5"} if "libibverbs.so.1" in linked else set()
    for_ranks = {"libscalapack", "libscalapack-openmpi"}
    assert {name for name in loaded if not re.match("libcu|libnv", name)} == {"libopenblas", *for_rdma, *for_ranks}
    assert "libscalapack-openmpi-dev" in output_of("dpkg-deb", "--field", package, "Suggests")
    assert "libopenblas0" in names
    for name in for_rdma:
        recommended = output_of("dpkg-deb", "--field", package, "Recommends").strip()
        assert f"/{name}.so.1\n" in output_of("dpkg-query", "--listfiles", recommended)
    assert not re.search("cuda|nvidia|cublas", depends + " ".join(linked))
    assert output_of(program, "--version").split()[1] == output_of("dpkg-deb", "--field", package, "Version").strip()


@pytest.mark.package
def test_an_ordinary_user_runs_the_demo(usr):
    home = new_home(usr.parent)
    environment = {"PATH": f"{usr}/bin:/usr/bin:/bin", "HOME": str(home)}
    output_of(*AS_ORDINARY_USER, "tau0", "demo", "--frames", "1000", "--out", "run", cwd=home, env=environment)
    assert (home / "run/report.json").stat().st_uid != 0
    report = json.loads((home / "run/report.json").read_text())
    assert (report["label"], report["frames"]["total"]) == ("vlt-sh", 1000)
    assert report["frames"]["sent"] > 0


@pytest.mark.package
def test_an_ordinary_user_calibrates_and_closes_a_loop(usr):
    check_main_job(usr, new_home(usr.parent))


@pytest.mark.package
def test_cmake_and_pkg_config_find_it(usr):
    output_of(ROOT / "tests/check-prefix", usr)


@pytest.mark.package
def test_systemd_finds_no_fault_in_the_unit(usr, tmp_path):
    need("systemd-analyze")
    unit = tmp_path / "tau0.service"
    unit.write_text((usr / "share/tau0/tau0.service").read_text().replace("ExecStart=", f"ExecStart={usr}/bin/"))
    said = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert (said.returncode, [line for line in said.stderr.splitlines() if "tau0" in line]) == (0, []), said.stderr


@pytest.mark.package
def test_the_units_command_and_signal_leave_the_mirror_safe(usr, bench):
    unit = dict(re.findall(r"^(\w+)=(.*)", (usr / "share/tau0/tau0.service").read_text(), re.MULTILINE))
    command = re.sub("/etc/tau0|/var/lib/tau0", str(bench.folder), unit["ExecStart"]).replace(":7070", ":0")
    name, *arguments = shlex.split(command)
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as mirror:
        mirror.bind(("127.0.0.1", 0))
        mirror.settimeout(HANG_LIMIT_S)
        bench.config["mirrors"][0] |= {"safe_shape": 1, "sink": "udp://{}:{}".format(*mirror.getsockname())}
        with Camera(bench) as camera:
            bench.save()
            controller = bench.spawn(*arguments, program=usr / "bin" / name)
            bench.address = re.search(r"control at http://(\S+)/", controller.wait_for("ready"))[1]
            for _ in range(4):
                camera.send(np.zeros((128, 128), np.uint16))
        controller.popen.send_signal(signal.Signals[unit["KillSignal"]])
        controller.ends_with(0)
        shapes = [np.frombuffer(mirror.recv(2048), "<f4", offset=32) for _ in range(8)]
    # The open loop takes it from its safe shape to its base, and the stop takes it back.
    assert np.allclose(shapes, np.array([[0.75, 0.5, 0.25, 0, 0.25, 0.5, 0.75, 1]]).T, rtol=0, atol=1e-6)


def test_completion_offers_what_the_help_names():
    def check(*words):
        options, _, commands = output_of(PROGRAM, *words, "--help").partition("Subcommands:")
        offered = output_of(PROGRAM, "--complete", *words, "-").split()[1:]
        assert set(offered) == set(re.findall(r"^ {2,4}(?:-\w,)?(--[\w-]+)", options, re.MULTILINE))
        names = re.findall(r"^  ([\w-]+)", commands, re.MULTILINE)
        if names:
            assert output_of(PROGRAM, "--complete", *words, "").split()[1:] == names
        return 1 + sum(check(*words, name) for name in names)

    assert check() > 15


SHELLS = {
    "bash": ("bash --norc", "source {usr}/share/bash-completion/completions/tau0"),
    "zsh": ("zsh -f", "fpath+={usr}/share/zsh/vendor-completions; bindkey -e; autoload compinit; compinit -uD"),
}
LINES = {
    "cali\t": "calibrate",
    "calibrate geo\t": "calibrate geometry",
    "demo vl\t": "demo vlt-sh",
    "bench vlt-sh elt-m\t": "bench vlt-sh elt-mcao",
    "run --engine cu\t": "run --engine cuda",
    "run --engine=cu\t": "run --engine=cuda",
    "run --control 127.0.0.1:7070 --closed my\t": "run --control 127.0.0.1:7070 --closed my config.json",
    "run my\\ config.json --token-f\t": "run my config.json --token-file",
    "run --frames my\t": "run --frames my",
    "run --out ni\t": "run --out night",
    "ctl --at 127.0.0.1:7070 stat\t": "ctl --at 127.0.0.1:7070 status",
    "ctl set reconstructor.matrix=nic\t": "ctl set reconstructor.matrix=nice.fits",
}


@pytest.mark.parametrize("shell", SHELLS)
@pytest.mark.package
def test_the_tab_key(usr, tmp_path, shell):
    need(shell)
    command, setup = SHELLS[shell]
    (tmp_path / "night").mkdir()
    for name in ("nice.fits", "my config.json"):
        (tmp_path / name).touch()
    keyboard, terminal = pty.openpty()
    environment = {"PATH": f"{usr}/bin:/usr/bin:/bin", "HOME": str(tmp_path), "TERM": "dumb", "PS1": "<prompt>"}
    process = subprocess.Popen(
        ["setsid", "--ctty", *command.split()],
        stdin=terminal,
        stdout=terminal,
        stderr=terminal,
        cwd=tmp_path,
        env=environment,
    )

    def enter(keys, until):
        os.write(keyboard, keys.encode())
        shown = ""
        while not (found := re.search(until, shown, re.DOTALL)):
            assert select.select([keyboard], [], [], HANG_LIMIT_S)[0], shown
            shown += os.read(keyboard, 4096).decode(errors="replace")
        return found

    try:
        enter("", "<prompt>")
        enter(setup.format(usr=usr) + '; show() { shift; echo "got"":${*}:end"; }; show\n', "got:.*<prompt>")
        completed = {keys: enter(f"tau0 {keys}\x01show \n", "got:(.*?)/?:end.*<prompt>")[1] for keys in LINES}
    finally:
        process.kill()
        process.wait()
        os.close(keyboard)
        os.close(terminal)
    assert completed == LINES
