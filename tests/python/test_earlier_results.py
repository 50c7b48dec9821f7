"""No command's output destroys an earlier result or a foreign file."""

import resource
import shutil
import socket

import numpy as np
import pytest

REPORT = ["report.html", "report.json", "timings.bin"]
BENCH = ["bench", "bench-sh", "--engine=cpu", "--threads=1", "--precision=f32", "--rounds=2", "--frames=1"]


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def run(bench, *options, frames=5):
    out = bench.folder / "run"
    controller = bench.run("--closed", "--frames", frames, "--out", out, *options)
    bench.sim("--lock-step", "--frames", frames).ends_with(0)
    controller.ends_with(0)
    return out


def check_kept(bench, out, *arguments):
    """The command, run again, leaves all that the folder had in the next numbered one, and says so."""
    before = files_in(out)
    kept = out / f"earlier-{len(list(out.glob('earlier-*'))) + 1:04}"
    assert f"the earlier result is kept in {kept}" in bench.tau0(*arguments)
    assert files_in(kept) == before


def test_a_run_keeps_every_earlier_one_in_order(bench):
    out = run(bench)
    first = files_in(out)
    assert sorted(first) == REPORT
    (out / "notes.txt").write_text("mine")
    controller = bench.run("--out", out)
    controller.wait_for(f"the earlier result is kept in {out}/earlier-0001")
    controller.popen.terminate()
    controller.ends_with(0)
    assert files_in(out / "earlier-0001") == first
    assert sorted(files_in(out)) == ["notes.txt", *REPORT]
    bench.tau0("report", out, out / "earlier-0001", cwd=bench.folder)

    (out / "earlier-0001").rename(out / "earlier-0007")
    (out / "report.json").write_bytes(bytes(100))  # As after a power cut, when a service must still start.
    second = files_in(out)
    run(bench)
    assert files_in(out / "earlier-0008") == {name: second[name] for name in REPORT}


def test_a_start_that_is_refused_moves_nothing(bench):
    out = run(bench)
    before = files_in(out)
    bench.run()
    bench.tau0("run", bench.path, "--engine=cpu", "--out", out, status=2)  # Its camera is taken.
    assert sorted(path.name for path in out.iterdir()) == REPORT
    assert files_in(out) == before


def test_two_controllers_never_share_a_folder(bench):
    out = bench.folder / "run"
    bench.run("--out", out)
    assert "in use by another controller" in bench.tau0("demo", "bench-sh", "--frames=1", "--out", out, status=2)


def test_a_page_that_cannot_be_written_leaves_no_older_one_beside_the_new_figures(bench):
    out = bench.folder / "run"
    controller = bench.run("--out", out)
    bench.ctl("stop")
    controller.ends_with(0)
    first = files_in(out)
    controller = bench.run("--out", out)
    most_bytes = (len(first["report.json"]) + len(first["report.html"])) // 2
    resource.prlimit(controller.popen.pid, resource.RLIMIT_FSIZE, (most_bytes, most_bytes))
    bench.ctl("stop")
    assert f"cannot write {out}/report.html" in controller.ends_with(1)
    assert sorted(files_in(out)) == ["report.json", "timings.bin"]
    assert files_in(out / "earlier-0001") == first


def test_the_report_is_written_before_a_stop_is_answered_or_a_client_is_waited_for(bench):
    out = bench.folder / "run"
    bench.run("--out", out)
    host, port = bench.address.split(":")
    with socket.create_connection((host, int(port))) as client:
        client.sendall(b"GET /v1/status HTTP/1.1\r\nHost: ")
        bench.ctl("stop")
        assert sorted(files_in(out)) == REPORT


@pytest.mark.slow
def test_the_images_of_a_demo_go_with_its_report(bench):
    out = bench.folder / "run"
    bench.tau0("demo", "bench-sh", "--optics", "--engine=cpu", "--frames=20", "--out", out)
    assert "star-closed.png" in files_in(out)
    check_kept(bench, out, "demo", "bench-sh", "--engine=cpu", "--frames=5", "--out", out)
    assert sorted(files_in(out)) == REPORT


def test_a_demo_replaces_no_optics_in_the_folder_of_its_recording(bench):
    (bench.folder / "optics.json").write_text("mine")
    assert "exists already" in bench.tau0("demo", "bench-sh", "--optics", "--record", bench.folder, status=2)
    assert (bench.folder / "optics.json").read_text() == "mine"


def test_process_and_sim_keep_the_earlier_result(bench):
    out = bench.folder / "out"
    np.save(bench.folder / "frames.npy", np.full((2, 128, 128), 500, "u2"))
    process = ["process", bench.save(), bench.folder / "frames.npy", "--engine=cpu", "--out", out]
    bench.tau0(*process)
    check_kept(bench, out, *process)
    (out / "slopes.fits").rename(out / "strehl.json")  # It belongs to those commands, though this run writes none.
    bench.run()
    check_kept(bench, out, "sim", bench.path, "--lock-step", "--frames=3", "--out", out)
    assert list(files_in(out)) == ["commands.fits"]


@pytest.mark.slow
def test_analyze_and_optimize_keep_the_earlier_result(bench):
    night = bench.folder / "night"
    bench.tau0("demo", "bench-sh", "--optics", "--engine=cpu", "--frames=2500", "--record", night)
    for command in ("analyze", "optimize"):
        out = bench.folder / command
        bench.tau0(command, night, "--out", out)
        check_kept(bench, out, command, night, "--out", out)
        before = files_in(out)
        bench.tau0(command, night, "--out", out, "--frames=10", status=2)
        assert files_in(out) == before


@pytest.mark.parametrize("name", ["x.csv", "x.html", "x.fits", "x.json"])
def test_a_named_file_is_kept_if_it_is_an_earlier_result_and_refused_if_it_is_foreign(bench, name):
    night, out = bench.folder / "night", bench.folder / "out"
    if name != "x.json":
        run(bench, "--record", night)
    command = {
        "x.csv": ["report", bench.folder / "run", "--csv"],
        "x.html": ["report", bench.folder / "run", "--out"],
        "x.fits": ["export", night, "--aot"],
        "x.json": [*BENCH, "--json"],
    }[name]
    out.mkdir()
    foreign = shutil.copy(bench.path, out / name)
    assert "exists already, and is not" in bench.tau0(*command, foreign, status=2)
    assert files_in(out) == {name: bench.path.read_bytes()}

    foreign.write_bytes(b"")  # As mktemp leaves it.
    bench.tau0(*command, out / name)
    assert [path.name for path in out.iterdir()] == [name]
    with (out / name).open("ab") as file:
        file.write(b"\n")
    check_kept(bench, out, *command, out / name)
    assert len(list(out.iterdir())) == 2


def test_a_table_never_replaces_a_file_of_a_recording(bench):
    night = bench.folder / "night"
    out = run(bench, "--record", night)
    before = files_in(night)
    for name in before:
        bench.tau0("report", out, "--csv", night / name, status=2)
    assert files_in(night) == before


def test_a_page_is_never_put_beside_another_runs_figures(bench):
    out = run(bench)
    other = shutil.copytree(out, bench.folder / "other")
    assert "would pass for" in bench.tau0("report", out, "--out", other, status=2)
    bench.tau0("report", out)
    assert sorted(path.name for path in out.iterdir()) == REPORT
