#include "rtc/server/ranks/launch.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>

// NOLINTBEGIN(concurrency-mt-unsafe): no other thread runs yet.
namespace tau0::cluster {
namespace {

bool is_set(const char* name) {
  return std::getenv(name) != nullptr;
}

}  // namespace

bool claim_rank() {
  constexpr const char* claimed = "TAU0_RANK_CLAIMED";
  if (is_set(claimed)) return false;
  const auto counts_several = [](const char* name) {
    const char* count = std::getenv(name);
    return count != nullptr && std::strtol(count, nullptr, 10) > 1;
  };
  // Slurm's count alone is not enough: without PMIx, its tasks are separate jobs to MPI.
  const bool is_rank =
      is_set("OMPI_COMM_WORLD_SIZE")
          ? counts_several("OMPI_COMM_WORLD_SIZE")
          : counts_several("PMI_SIZE") || (is_set("PMIX_RANK") && counts_several("SLURM_STEP_NUM_TASKS"));
  if (is_rank) setenv(claimed, "1", 1);
  return is_rank;
}

void undo_default_binding() {
  constexpr std::array binding_variables{"OMPI_MCA_hwloc_base_binding_policy", "OMPI_MCA_rmaps_base_mapping_policy",
                                         "OMPI_MCA_hwloc_base_cpu_set",        "OMPI_MCA_hwloc_base_cpu_list",
                                         "OMPI_MCA_rmaps_rank_file_path",      "OMPI_MCA_orte_rankfile"};
  if (!is_set("OMPI_MCA_orte_bound_at_launch") || std::ranges::any_of(binding_variables, is_set)) return;
  cpu_set_t cpus;
  if (sched_getaffinity(getppid(), sizeof cpus, &cpus) == 0) sched_setaffinity(0, sizeof cpus, &cpus);
}

std::string clock_identity() {
  std::string boot;
  if (!(std::ifstream("/proc/sys/kernel/random/boot_id") >> boot)) return std::to_string(getpid());
  std::error_code no_time_namespaces;
  return boot + std::filesystem::read_symlink("/proc/self/ns/time", no_time_namespaces).string();
}

}  // namespace tau0::cluster
// NOLINTEND(concurrency-mt-unsafe)
