"""Under a limit on its memory, a command that needs OpenBLAS ends with its result or with a refusal."""

import numpy as np
import pytest
from harness import IS_SANITIZED, Process
from inversion import fried

pytestmark = pytest.mark.skipif(IS_SANITIZED, reason="a sanitizer cannot start under a limit on its address space")


def outcomes(folder, resource, limits_mb, *arguments):
    """The exit status under each limit. One on processor time ends a command that spins."""
    statuses = []
    for limit in limits_mb:
        wrapper = ("env", "-u", "OPENBLAS_NUM_THREADS", "prlimit", f"--{resource}={limit << 20}", "--cpu=30")
        process = Process(*arguments, "--out", f"out{limit}", wrapper=wrapper, cwd=folder)
        statuses.append(process.popen.wait())
        output = process.output()
        process.close()
        assert statuses[-1] == 0 or (statuses[-1] == 2 and "memory" in output), (limit, statuses, output)
    return statuses


@pytest.mark.parametrize(("resource", "least_mb"), [("as", 150), ("data", 40)])
def test_an_inversion_is_done_or_refused(tmp_path, resource, least_mb):
    np.save(tmp_path / "d.npy", fried(16)[0])
    limits = [*range(least_mb, least_mb + 200, 20), 2000]
    statuses = outcomes(tmp_path, resource, limits, "calibrate", "reconstructor", "d.npy")
    assert (statuses[0], statuses[-1]) == (2, 0)


@pytest.mark.slow
def test_a_large_inversion_starts_no_thread_that_has_no_room(tmp_path):
    np.save(tmp_path / "d.npy", fried(40)[0])
    assert outcomes(tmp_path, "as", [260, 300, 340, 380, 420], "calibrate", "reconstructor", "d.npy")[-1] == 0
