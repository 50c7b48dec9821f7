#include "rtc/server/ranks/launch.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <vector>

// NOLINTBEGIN(concurrency-mt-unsafe): no other thread runs yet.
namespace tau0::cluster {
namespace {

bool is_set(const char* name) {
  return std::getenv(name) != nullptr;
}

unsigned count_in(const char* name) {
  const char* count = std::getenv(name);
  return count == nullptr ? 1 : static_cast<unsigned>(std::clamp(std::strtol(count, nullptr, 10), 1L, long{INT_MAX}));
}

/// The arguments or the variables of a process.
void append_words(const std::string& path, std::vector<std::string>& words) {
  std::ifstream file(path);
  for (std::string word; std::getline(file, word, '\0');) words.push_back(word);
}

/// Whether it is an option or an MCA parameter that chooses cores, as an argument or as a variable.
bool asks_for_binding(std::string_view word) {
  constexpr std::array names{"bind-to",
                             "bindto",
                             "bind-to-core",
                             "bind-to-socket",
                             "map-by",
                             "mapby",
                             "cpu-set",
                             "cpu-list",
                             "cpus-per-proc",
                             "cpus-per-rank",
                             "rankfile",
                             "hwloc_base_binding_policy",
                             "hwloc_base_cpu_set",
                             "hwloc_base_cpu_list",
                             "hwloc_default_binding_policy",
                             "hwloc_default_cpu_list",
                             "rmaps_base_mapping_policy",
                             "rmaps_default_mapping_policy",
                             "rmaps_rank_file_path",
                             "orte_rankfile"};
  for (const std::string_view prefix : {"-", "-", "OMPI_MCA_", "PRTE_MCA_"}) {
    if (word.starts_with(prefix)) word.remove_prefix(prefix.size());
  }
  return std::ranges::count(names, word.substr(0, word.find('='))) > 0;
}

}  // namespace

unsigned claim_rank() {
  constexpr const char* claimed = "TAU0_RANK_CLAIMED";
  if (is_set(claimed)) return 1;
  unsigned count = count_in("PMI_SIZE");
  // Slurm's count alone is not enough: without PMIx, its tasks are separate jobs to MPI.
  if (count == 1 && is_set("PMIX_RANK")) count = count_in("SLURM_STEP_NUM_TASKS");
  if (is_set("OMPI_COMM_WORLD_SIZE")) count = count_in("OMPI_COMM_WORLD_SIZE");
  if (count > 1) setenv(claimed, "1", 1);
  return count;
}

bool is_bound_by_default(std::span<const std::string> own, std::span<const std::string> parents) {
  const auto has = [&](std::string_view start) {
    return std::ranges::any_of(own, [&](const std::string& variable) { return variable.starts_with(start); });
  };
  if (std::ranges::any_of(own, asks_for_binding)) return false;
  if (has("OMPI_MCA_orte_bound_at_launch=")) return true;
  // Open MPI 5 gives a rank the same variables whether it was told how to bind, chose by itself, or did not bind.
  return has("PRTE_LAUNCHED=") && std::ranges::none_of(parents, asks_for_binding) && !has("OMPI_COMMAND=taskset") &&
         !has("OMPI_COMMAND=numactl");
}

void undo_default_binding() {
  std::vector<std::string> own;
  std::vector<std::string> parents;
  for (char* const* variable = environ; *variable != nullptr; ++variable) own.emplace_back(*variable);
  for (const char* file : {"/cmdline", "/environ"}) append_words("/proc/" + std::to_string(getppid()) + file, parents);
  cpu_set_t cpus;
  if (is_bound_by_default(own, parents) && sched_getaffinity(getppid(), sizeof cpus, &cpus) == 0)
    sched_setaffinity(0, sizeof cpus, &cpus);
}

std::string clock_identity() {
  std::string boot;
  if (!(std::ifstream("/proc/sys/kernel/random/boot_id") >> boot)) return std::to_string(getpid());
  std::error_code no_time_namespaces;
  return boot + std::filesystem::read_symlink("/proc/self/ns/time", no_time_namespaces).string();
}

}  // namespace tau0::cluster
// NOLINTEND(concurrency-mt-unsafe)
