"""/metrics, against what the camera sent and the mirror got, and as Prometheus's own tool reads it."""

import re
import shutil
import subprocess

import numpy as np
import pytest
import tau0
from astropy.io import fits
from plain_http import TOKEN, request

NAME = 'dm "1" \\ é'


def scrape(bench):
    status, body = request(bench, "GET", "/metrics")
    assert status == 200
    return body.decode()


def samples(text):
    return {name: float(value) for name, value in re.findall(r"^tau0_(.*) (\S+)$", text, re.MULTILINE)}


@pytest.fixture
def scrapes(bench):
    """Before any frame, after ten that saturate the mirror, and after the light has gone."""
    bench.config |= {"lock_step": True, "label": NAME}
    bench.config["sensors"][0] |= {"dark": 100, "flat": 1, "threshold": 0}
    bench.config["mirrors"][0] |= {"name": NAME, "limit": 0.001, "max_step": None}
    bench.config["safety"] |= {"unsent_frames": 3, "runaway_frames": 0, "frozen_frames": 0}
    bench.run("--closed", "--record-root", bench.folder)
    texts = [scrape(bench)]
    frame = np.full((128, 128), 100)
    frame[2::8, 2::8] = 700
    with tau0.LockStep(bench.path) as camera:
        commands = [camera.step(frame) for _ in range(10)]
        texts.append(scrape(bench))
        for _ in range(3):
            camera.step(np.full((128, 128), 100))
    return [*texts, scrape(bench)], commands[-1]


def test_the_metrics_tell_what_happened(bench, scrapes):
    (before, lit, dark), command = list(map(samples, scrapes[0])), scrapes[1]
    assert (before['frames_total{outcome="sent"}'], before["alarms"]) == (0, 0)
    assert not [name for name in before if name.startswith(("flux", "residual"))]

    assert (lit['frames_total{outcome="sent"}'], lit['loop_state{state="closed"}']) == (10, 1)
    assert lit['flux{sensor="wfs"}'] == 600
    slopes = -1.5 - fits.getdata(bench.folder / "reference.fits")
    assert lit["residual_rms"] == pytest.approx(np.sqrt(np.mean(slopes**2)), rel=1e-5)
    mirror = r'{mirror="dm \"1\" \\ é"}'
    assert lit["saturated_actuators" + mirror] == np.sum(np.abs(command) > 0.000999) > 0
    assert lit["saturations_total" + mirror] > lit["saturated_actuators" + mirror]
    entries = tau0.Recording(bench.ctl("record", "last")["folder"]).frames
    for origin in ("first_pixel", "last_pixel"):
        latencies = (entries["sent_ns"][:10] - entries[origin + "_ns"][:10]) / 1e9
        buckets = re.findall(rf'_bucket{{from="{origin}",le="(\S+)"}} (\d+)', scrapes[0][1])
        assert [int(count) for _, count in buckets] == [np.sum(latencies <= float(bound)) for bound, _ in buckets]
        assert lit[f'latency_seconds_count{{from="{origin}"}}'] == 10
        assert lit[f'latency_seconds_sum{{from="{origin}"}}'] == pytest.approx(latencies.sum())

    assert (dark['frames_total{outcome="dark"}'], dark['flux{sensor="wfs"}']) == (3, 0)
    assert (dark['loop_state{state="open"}'], dark['alarm{name="guard"}']) == (1, 1)
    assert dark["alarms_raised_total"] >= dark["alarms"] == len(bench.ctl("status")["alarms"])


def test_promtool_finds_nothing_wrong(scrapes):
    if not shutil.which("promtool"):
        pytest.skip("there is no promtool, so /metrics was not checked with it")
    for text in scrapes[0]:
        result = subprocess.run(["promtool", "check", "metrics"], input=text, text=True, capture_output=True)
        assert (result.returncode, result.stdout + result.stderr) == (0, "")


def test_the_metrics_need_the_token(bench):
    (bench.folder / "token").write_text(TOKEN)
    bench.run("--token-file", bench.folder / "token")
    assert request(bench, "GET", "/metrics")[0] == 401
    assert request(bench, "GET", "/metrics", headers={"Authorization": "Bearer " + TOKEN})[0] == 200
