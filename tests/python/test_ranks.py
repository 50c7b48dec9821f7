"""Several ranks on one machine: the same commands as one process, live changes, and what stops them at the start."""

import json
import shutil
import threading

import numpy as np
import pytest
import tau0
from harness import PROGRAM, eventually
from numpy.testing import assert_allclose
from ranks import ACTUATORS, SLOPES, System, UdpDevices, launch, mpirun, needs_mpi

pytestmark = needs_mpi


@pytest.fixture
def system(bench):
    return System(bench)


def assign(bench, ranks):
    for sensor, rank in zip(bench.config["sensors"], ranks, strict=True):
        sensor["rank"] = rank


@pytest.mark.slow
def test_one_two_and_three_ranks_give_the_commands_of_numpy(system):
    slopes = np.array([system.slopes(frame) for frame in range(12)])
    commands = [np.zeros(ACTUATORS)]
    for row in slopes:
        commands.append(0.98 * commands[-1] - 0.4 * system.matrix @ row)
    for ranks, engine in [(1, "cpu"), (2, "cpu"), (3, "cpu"), (1, "cuda"), (2, "cuda"), (3, "cuda")]:
        found_slopes, found_commands = system.process(ranks, engine)
        assert_allclose(found_slopes, slopes, atol=1e-5, rtol=0)
        assert_allclose(found_commands, commands[1:], atol=1e-5, rtol=0)


@pytest.mark.parametrize(("engine", "split"), [("cpu", [1, 0, 1, 1]), ("cuda", [2, 0, 1, 2])])
def test_an_uneven_split_with_every_law_and_bad_frames_gives_the_commands_of_one_process(bench, system, engine, split):
    np.save(bench.folder / "matrix.npy", system.matrix.T.copy())
    np.save(bench.folder / "offload.npy", np.random.default_rng(1).uniform(-0.2, 0.2, (2, 19)))
    bench.config["reconstructor"]["transpose"] = True
    bench.config["controller"]["pseudo_open_loop"] = {"interaction": "interaction.npy", "delay_frames": 1.5}
    bench.config["safety"]["ramp_frames"] = 3
    np.save(bench.folder / "corner.npy", np.pad([[1]], (0, 11)))
    bench.config["sensors"][0] |= {"readout": {"header_rows": 1}, "peak_share": 0.2}
    bench.config["sensors"][2]["background"] = {"pixels": "corner.npy"}
    bench.config["mirrors"] = [
        {"name": "dm", "actuators": 19, "limit": 0.8, "max_step": 0.3, "remove_piston": True},
        {"name": "tt", "actuators": 2, "limit": 9, "offload": {"from": "dm", "matrix": "offload.npy", "gain": 0.1}},
    ]
    system.frames[2][4] = 0
    system.frames[3][7, 2] = np.nan
    assign(bench, split)
    alone = system.process()
    assert (alone[1][4] == alone[1][3]).all()
    assert (alone[1][7] == alone[1][6]).all()
    for found, expected in zip(system.process(max(split) + 1, engine), alone, strict=True):
        assert_allclose(found, expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("engine", ["cpu", pytest.param("cuda", marks=pytest.mark.slow)])
def test_a_change_takes_effect_on_the_same_frame_on_every_rank(bench, system, engine):
    bench.config["controller"]["leak"] = 1
    with UdpDevices(system) as devices:
        out = ("--out", bench.folder / "out", "--record", bench.folder / "recording")
        controller = bench.run("--closed", *out, engine=engine, **mpirun("-n", 3))
        loop = tau0.connect(bench.address)
        sets = [(0, system.matrix, system.references, 0.4)]
        random = np.random.default_rng(2)

        def change():
            matrix = random.uniform(-0.2, 0.2, system.matrix.shape).astype("f4")
            references = [random.uniform(-0.1, 0.1, count).astype("f4") for count in SLOPES]
            settings = {f"sensors[{s}].reference": values for s, values in enumerate(references)}
            if len(sets) % 3:
                settings["reconstructor.matrix"] = matrix
            gain = random.uniform(0.1, 0.9)
            answer = loop.set(settings | {"controller.gain": gain})
            sets.append((answer["first_frame"] or 0, matrix if len(sets) % 3 else sets[-1][1], references, gain))

        # Before the first frame, between two frames, and while they come as fast as they are answered.
        change()
        commands = {}
        operator = threading.Thread(target=lambda: [change() for _ in range(12)])
        while len(commands) < 3 or operator.is_alive():
            devices.expose()
            commands.update([devices.receive()])
            if len(commands) == 1:
                change()
            if len(commands) == 2:
                operator.start()
        devices.expose()
        commands.update([devices.receive()])
        assert len(sets) == 15
        with pytest.raises(tau0.InputError, match="other ranks"):
            loop.take(1, pixels_every=1)
        eventually(lambda: bench.ctl("status")["frames"]["sent"] == len(commands))
        loop.stop()
        controller.ends_with(0)

    recording = tau0.Recording(bench.folder / "recording").frames
    assert list(recording["frame"]) == list(commands) == list(range(500, devices.number))
    for row, (number, command) in enumerate(commands.items()):
        _, matrix, system.references, gain = [entry for entry in sets if entry[0] <= number][-1]
        slopes = system.slopes(devices.index(number))
        assert_allclose(command, -gain * matrix @ slopes, atol=1e-5, rtol=0)
        assert_allclose(recording["slopes"][row], slopes, atol=1e-5, rtol=0)
    report = devices.report()
    assert [rank["sensors"] for rank in report["ranks"]] == [["wfs0"], ["wfs1"], ["wfs2", "wfs3"]]
    assert sum(rank["last"] for rank in report["ranks"]) == report["frames"]["sent"] == report["frames"]["total"]
    for rank in report["ranks"]:
        assert rank["engine"] == engine
        assert 0 < rank["compute_us"]["p50"] <= report["latency_us"]["first_pixel"]["max"]
    assert "wfs2, wfs3" in (bench.folder / "out" / "report.html").read_text()


def test_an_open_loop_sends_dark_frames_and_a_closed_one_holds_them(bench, system):
    system.frames[2][:] = 0
    with UdpDevices(system) as devices:
        controller = bench.run("--out", bench.folder / "out", "--frames", 2, **mpirun("-n", 2))
        devices.expose()
        assert not devices.receive()[1].any()
        eventually(lambda: bench.ctl("status")["frames"]["sent"])
        bench.ctl("close")
        devices.expose()
        assert '1 frame held because of sensor "wfs2" (rank 1 on ' in controller.ends_with(0)
        assert devices.report()["reasons"]["held"]["dark"] == 1


def only_error(output):
    (line,) = [line for line in output.splitlines() if "error:" in line]
    return line


def test_a_split_that_does_not_fit_stops_every_rank_with_one_message(bench, system):
    assert "sensors: found 4, but 5 ranks were started" in only_error(system.process(5, status=2))
    assign(bench, [0, 2, 0, 0])
    assert "sensors[1].rank: found 2, but only ranks 0 to 1" in only_error(system.process(2, status=2))
    assert "none has rank 1" in only_error(system.process(3, status=2))
    del bench.config["sensors"][3]["rank"]
    assert 'sensors[3]: another sensor has a "rank"' in only_error(system.process(status=2))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("gain", "configurations differ: {}/config.json of rank 1"),
        ("matrix", "configurations differ: {}/matrix.npy of rank 1"),
        ("missing", "{}/config.json: sensors[3].reference"),
    ],
)
def test_ranks_whose_files_differ_stop_with_one_message(bench, system, tmp_path_factory, fault, message):
    with UdpDevices(system):
        other = tmp_path_factory.mktemp("other")
        bench.save()
        shutil.copytree(bench.folder, other, dirs_exist_ok=True)
        if fault == "gain":
            (other / "config.json").write_text(json.dumps(bench.config | {"controller": {"gain": 0.5}}))
        elif fault == "matrix":
            system.matrix[3, 0] *= -1
            np.save(other / "matrix.npy", system.matrix)
        else:
            (other / "reference3.npy").unlink()
        second = (":", "-n", 1, PROGRAM, "run", other / "config.json")
        line = only_error(bench.tau0("run", bench.path, *second, status=2, **mpirun("-n", 1)))
        assert "rank 1" in line
        assert message.format(other) in line


def test_a_fault_that_only_one_rank_meets_is_told_once(bench, system):
    system.frames[2] = system.frames[2].astype("f4")
    system.frames[2][5, 0, 0] = -7
    line = only_error(system.process(2, status=2))
    assert "rank 1" in line
    assert "frames2.npy" in line
    assert not (bench.folder / "out" / "commands.fits").exists()


def test_frame_files_of_different_lengths_on_different_ranks_are_refused(bench, system):
    names = [f"frames{s}.npy" for s in range(4)]
    for rank, count in enumerate((12, 9)):  # Each in its own folder, as on two machines.
        (bench.folder / str(rank)).mkdir()
        for name, frames in zip(names, system.frames, strict=True):
            np.save(bench.folder / str(rank) / name, frames[:count])
    options = mpirun("-n", 2, "sh", "-c", 'cd "$OMPI_COMM_WORLD_RANK" && exec "$@"', "sh")
    arguments = ("process", bench.save(), *names, "--out", bench.folder / "out", "--engine", "cpu")
    line = only_error(bench.tau0(*arguments, status=2, cwd=bench.folder, **options))
    assert "rank 1" in line
    assert "have 9 frames, but those of rank 0 have 12" in line
    assert not (bench.folder / "out" / "commands.fits").exists()


def test_the_benchmark_checks_the_ranks_and_their_exchange(bench):
    path = bench.folder / "bench.json"
    arguments = ("bench", "bench-mcao", "--engine", "cpu", "--rounds", 2, "--frames", 4, "--json", path)
    assert "MPI_Reduce" in bench.tau0(*arguments, **launch(2))
    rows = json.loads(path.read_text())
    assert [(row["precision"], row["ranks"]) for row in rows] == [("f32", 2), ("f16", 2)]
    for row in rows:
        assert 0 < row["error"] < 1e-3
        assert min(row[key] for key in ("frame_us", "one_process_us", "exchange_us", "reduce_us")) > 0


def test_a_state_is_saved_and_loaded_but_the_loop_keeps_its_shape(bench, system):
    bench.config["controller"]["leak"] = 1
    with UdpDevices(system) as devices:
        bench.run(**mpirun("-n", 2))
        bench.ctl("save", bench.folder / "state")
        tau0.connect(bench.address).set({"reconstructor.matrix": system.matrix / 2, "controller.gain": 0.1})
        bench.ctl("load", bench.folder / "state")
        other = json.loads(bench.path.read_text())
        other["mirrors"][0]["remove_piston"] = True
        (bench.folder / "other.json").write_text(json.dumps(other))
        assert "ranks cannot do that" in bench.ctl("load", bench.folder / "other.json", status=1)
        bench.ctl("close")
        devices.expose()
        number, command = devices.receive()
        assert_allclose(command, -0.4 * system.matrix @ system.slopes(devices.index(number)), atol=1e-5, rtol=0)
