"""Blocks, mirrors, offset channels and modal telemetry, through tau0 ctl, plain HTTP and the Python package."""

import json

import numpy as np
import pytest
import tau0
from exporting import configure_small
from numpy.testing import assert_allclose, assert_array_equal
from plain_http import request
from small_modal import configure_modal, play_slopes

GAINS = [1, 1, 0.5, 0.25, 0.75, 1, 1, 2]


def start(bench, *arguments):
    return bench.run(*arguments), tau0.connect(bench.address)


def closed_keys(rtc):
    return {key for key, value in rtc.status()["parameters"].items() if key.endswith(".closed") and value}


def test_python_sets_streams_and_reads_back_a_modal_loop(bench):
    made = configure_modal(bench)
    controller, rtc = start(bench, "--record", bench.folder / "night")
    assert_array_equal(rtc.get("controller.modal_gain"), np.ones(8))
    probe, ncpa, limits = np.linspace(-1, 1, 9), np.eye(8)[3] / 2, [np.inf] * 7 + [50]
    rtc.set({"controller.modal_gain": GAINS, "controller.ncpa": ncpa, "offsets.probe.shape": probe})
    rtc.set({"blocks.low.gain": 0.5, "blocks[low].leak": 0.25, "blocks.0.limit": 0.5, "controller.modal_limit": limits})
    version = rtc.open_blocks("low", "high")["version"]
    assert rtc.close_blocks("low")["version"] == version + 1
    with pytest.raises(tau0.InputError, match=r"no block 'dm'\n.*tip-tilt, low, high"):
        rtc.open_blocks("low", "dm")
    rtc.open_mirrors("dm")
    assert closed_keys(rtc) == {"blocks[0].closed", "blocks[1].closed"}
    rtc.close_mirrors("dm")
    rtc.close_loop()
    seen = np.random.default_rng(0).normal(size=(20, 8))
    play_slopes(bench, seen @ made.interaction.T, "--lock-step").ends_with(0)

    frames = rtc.take(20, first_frame=0)
    assert_allclose(frames.modal_residual, seen - ncpa, atol=1e-4)
    assert_allclose(frames.command, (frames.modal_command + ncpa) @ made.basis.T + probe, atol=1e-4)
    low = rtc.modes_of("low")
    step = frames.modal_command[1:, low] - 0.875 * 0.75 * frames.modal_command[:-1, low]
    assert_allclose(step, -0.25 * 0.5 * (GAINS * frames.modal_residual)[1:, low], atol=1e-5)
    assert not frames.modal_command[:, rtc.modes_of("high")].any()
    assert_array_equal(frames[3].modal_command, frames.modal_command[3])
    assert rtc.take(2, first_frame=0, arrays=False).modal_residual.shape == (2, 0)

    status, body = request(bench, "GET", "/v1/telemetry?from=0&modes=7,0,3")
    chosen = np.frombuffer(body, "<f4", offset=56).reshape(20, 20 + 6)[:, 20:]
    assert_array_equal(chosen, np.hstack([frames.modal_residual[:, [7, 0, 3]], frames.modal_command[:, [7, 0, 3]]]))
    for modes in ("8", "1,", "a"):
        status, body = request(bench, "GET", f"/v1/telemetry?modes={modes}")
        assert (status, "from 0 to 7" in json.loads(body)["error"]) == (400, True)

    numbers = rtc.stop()["parameters"]
    controller.ends_with(0)
    night = tau0.Recording(bench.folder / "night")
    assert_array_equal(night.frames["modal_residual"][:20], frames.modal_residual)
    assert_array_equal(night.frames["modal_command"][:20, night.modes_of("low")], frames.modal_command[:, low])
    first, change = night.changes[1], night.changes[frames.version[0]]
    for key in (key for key in numbers if key.startswith("blocks") or key.endswith(("gain", "closed"))):
        assert (change[key], isinstance(change[key], bool)) == (numbers[key], isinstance(numbers[key], bool)), key
    assert (first["controller.modal_limit"], change["controller.modal_limit"][7]) == (None, 50)
    for key, values in {
        "controller.modal_gain": GAINS,
        "controller.ncpa": ncpa,
        "offsets[0].shape": probe,
        "reconstructor.modes": made.basis,
        "reconstructor.matrix": made.matrix,
    }.items():
        assert_array_equal(change[key], np.float32(values), key)


def test_ctl_closes_and_opens_by_name_and_shows_the_blocks(bench):
    configure_modal(bench)
    bench.config["blocks"][2]["name"] = "dm"
    _, rtc = start(bench)

    def ctl(*words):
        return bench.tau0("ctl", "--at", bench.address, *words)

    answer = ctl("open", "low", "blocks.dm", "low")
    assert answer.startswith("version 2 ")
    assert "will close  tip-tilt, mirrors.dm\nstays open  low, blocks.dm\nthe whole loop is open" in answer
    assert "loop open" in ctl("close", "tip-tilt")
    assert "both a block and a mirror" in bench.ctl("close", "low", "dm", status=2)
    assert "has tip-tilt, low, blocks.dm, mirrors.dm" in bench.ctl("close", "low", "hihg", status=2)
    assert "takes no arguments" in bench.ctl("hold", "low", status=2)
    assert closed_keys(rtc) == {"blocks[0].closed", "mirrors[0].closed"}
    ctl("close")
    assert ctl("close", "low").endswith("loop closed\nclosed      tip-tilt, low, mirrors.dm\nopen        blocks.dm\n")
    assert "\nmirror " not in ctl("status")

    ctl("open", "mirrors.dm")
    ctl("set", f"controller.modal_gain={GAINS}", "blocks.low.gain=.5", "blocks.low.limit=2", "offsets.probe.shape=-3")
    assert {
        "  controller.modal_gain: 0.25 to 2, median 1",
        "  controller.modal_limit: none",
        "block       low: closed, gain 0.5, leak 0, limit 2; modes 2 to 4, "
        "with modal gains of 0.25 to 0.75, median 0.5",
        "block       dm: open, gain 1, leak 0, limit none; modes 5 to 7, with modal gains of 1 to 2, median 1",
        "mirror      dm: open, gain 1",
        "offset      probe: 3 rms",
    } <= set(ctl("status").splitlines())
    assert bench.tau0("--complete", "ctl", "--at", bench.address, "close", "low", "t") == "words\ntip-tilt\n"
    assert bench.tau0("--complete", "ctl", "open", f"--at={bench.address}", "m") == "words\nmirrors.dm\n"
    assert bench.tau0("--complete", "ctl", "set", "blocks.0.g") == "words\nblocks.0.gain=\n"


def test_long_lists_arrive_whole_or_are_refused(bench):
    configure_modal(bench, modes=300, actuators=300)
    _, rtc = start(bench)
    gains = np.random.default_rng(0).uniform(size=(2, 300))
    bench.ctl("set", f"controller.modal_gain={gains[0].tolist()}")
    assert_array_equal(rtc.get("controller.modal_gain"), np.float32(gains[0]))
    body = json.dumps({"controller": {"modal_gain": gains[1].tolist()}, "blocks": {"low": {"closed": False}}})
    assert request(bench, "POST", "/v1/parameters", body)[0] == 200
    for count, words in ((299, b"300"), (9000, b"300"), (70_000, b"uploaded as a file")):
        status, answer = request(bench, "POST", "/v1/parameters", json.dumps({"controller.ncpa": [0] * count}))
        assert (status, b"controller.ncpa" in answer, words in answer) == (400, True, True), answer
    assert rtc.status()["version"] == 3
    assert_array_equal(rtc.get("controller.modal_gain"), np.float32(gains[1]))


def test_a_zonal_loop_has_mirrors_to_open_and_no_modes(bench):
    configure_small(bench)
    _, rtc = start(bench)
    assert bench.ctl("open", "dm")["version"] == 2
    assert (closed_keys(rtc), rtc.status()["per_mode"]) == (set(), {})
    with pytest.raises(tau0.InputError, match="has none"):
        rtc.close_blocks("low")
    assert b"this loop is zonal" in request(bench, "GET", "/v1/telemetry?modes=0")[1]
