#include "rtc/server/ranks/launch.hpp"

#include <vector>

#include "tests/support/testing.hpp"

namespace tau0::testing {
namespace {

TEST_SUITE_BEGIN("launch");

// The variables are those that Open MPI 4.1 and 5.0 give a rank.
TEST_CASE("a binding is mpirun's own unless the user has asked for it") {
  using Words = std::vector<std::string>;
  const auto is_default = [](const Words& own, const Words& parents = {"mpirun", "-n", "2", "tau0", "rankfile.json"}) {
    return cluster::is_bound_by_default(own, parents);
  };
  CHECK_FALSE(is_default({"PMIX_RANK=0", "SLURM_STEP_NUM_TASKS=2"}));

  const std::string four = "OMPI_MCA_orte_bound_at_launch=1";
  CHECK(is_default({four}));
  CHECK_FALSE(is_default({four, "OMPI_MCA_hwloc_base_binding_policy=core"}));
  CHECK_FALSE(is_default({four, "OMPI_MCA_rmaps_base_mapping_policy=socket"}));

  const std::string five = "PRTE_LAUNCHED=1";
  CHECK(is_default({five, "OMPI_COMMAND=tau0", "OMPI_MCA_PREFIXES=mca,opal,hwloc"}));
  CHECK_FALSE(is_default({five}, {"prterun", "--bind-to", "core", "tau0"}));
  CHECK_FALSE(is_default({five}, {"prterun", "-map-by", "slot:PE=4", "tau0"}));
  CHECK_FALSE(is_default({five}, {"prterun", "--bind-to=numa", "tau0"}));
  CHECK_FALSE(is_default({five}, {"prterun", "--prtemca", "hwloc_default_binding_policy", "core", "tau0"}));
  CHECK_FALSE(is_default({five}, {"prterun", "tau0", "PRTE_MCA_rmaps_default_mapping_policy=core"}));
  CHECK_FALSE(is_default({five, "OMPI_MCA_hwloc_base_binding_policy=core"}, {"prted"}));
  CHECK_FALSE(is_default({five, "OMPI_COMMAND=taskset"}, {"prted"}));
}

TEST_SUITE_END();

}  // namespace
}  // namespace tau0::testing
