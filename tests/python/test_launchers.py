"""What tau0 makes of the variables by which Open MPI 5 and Slurm start a rank. Neither has to be installed."""

import os
import re

import pytest
from harness import eventually
from ranks import System, UdpDevices, mpirun, needs_mpi

pytestmark = needs_mpi


@pytest.mark.parametrize("asked", [(), ("--bind-to", "none")])
def test_the_one_core_that_open_mpi_5_gives_a_rank_is_kept_only_if_a_binding_was_asked_for(bench, asked):
    cpu = str(min(os.sched_getaffinity(0)))
    with UdpDevices(System(bench)):
        alone = bench.run()
        best = re.search(r"on CPU (\d+)", alone.output())[1]
        alone.popen.terminate()
        alone.ends_with(0)
        if best == cpu:
            pytest.skip("a binding shows only where the engine would take another core than the first")
        of_version_4 = "OMPI_MCA_orte_bound_at_launch OMPI_MCA_hwloc_base_binding_policy"
        as_version_5 = f'unset {of_version_4}; PRTE_LAUNCHED=1 exec taskset -c {cpu} "$@"'
        ranks = bench.run(**mpirun("-n", 2, *asked, "sh", "-c", as_version_5, "sh"))
        assert re.search(r"on CPU (\d+)", ranks.output())[1] == (cpu if asked else best)


@pytest.mark.parametrize("variable", ["PMI_SIZE", "OMPI_COMM_WORLD_SIZE"])
def test_a_rank_that_mpi_leaves_alone_does_not_become_a_controller(bench, variable):
    without_network = {"OMPI_MCA_ess_singleton_isolated": "1", "OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self"}
    process = bench.spawn(
        "run", bench.save(), "--engine", "cpu", env=mpirun()["env"] | without_network | {variable: "2"}
    )
    eventually(lambda: process.popen.poll() is not None or "ready" in process.output())
    assert "the launcher has started 2 ranks, but this one's MPI job has 1" in process.output()
    assert "--mpi=pmix" in process.ends_with(2)
