#include "rtc/server/controller/this_rank.hpp"

#include <fmt/format.h>

#include "kernels/cuda/runtime.hpp"
#include "rtc/base/console.hpp"
#include "rtc/server/ranks/config_digest.hpp"
#include "rtc/server/ranks/launch.hpp"

namespace tau0 {
namespace {

std::optional<cluster::Ranks> joined_ranks;

}  // namespace

cluster::Ranks* join_ranks(const std::string& command) {
  const unsigned launched = cluster::claim_rank();
  if (launched == 1) return nullptr;
  cluster::undo_default_binding();
  // An MPI that knows CUDA would start it, before this rank has chosen its GPU. We send only from host memory.
  gpu::prepare_environment();
  setenv("UCX_MODULES", "^cuda", 0);  // NOLINT(concurrency-mt-unsafe): no other thread runs yet.
  std::unique_ptr<cluster::World> world = cluster::open_world();
  // An MPI that cannot talk to its launcher makes each process a job of its own, and each would drive the mirrors.
  if (const unsigned size = world->size(); size != launched) {
    world->finalize();
    throw InputError(fmt::format("the launcher has started {} ranks, but this one's MPI job has {}", launched, size),
                     "use the mpirun of the Open MPI that tau0 was built with, or srun --mpi=pmix; for separate runs, "
                     "srun --mpi=none");
  }
  joined_ranks.emplace(std::move(world));
  if (!joined_ranks->is_root()) tell_as("rank " + std::to_string(joined_ranks->rank()) + ": ");
  joined_ranks->handshake(command);
  return &*joined_ranks;
}

Config load_shared_config(const std::filesystem::path& path, cluster::Ranks* ranks) {
  Config config = load_config(path, ranks != nullptr ? Role::rank : Role::controller);
  if (ranks != nullptr) cluster::compare_config_digests(*ranks, config);
  return config;
}

bool report_failure_to_root(const Error& error, bool is_bad_input) noexcept {
  return joined_ranks && !joined_ranks->is_root() && joined_ranks->report_failure(error, is_bad_input);
}

int leave_ranks(int status) noexcept {
  if (joined_ranks) joined_ranks->leave(status);
  joined_ranks.reset();
  return status;
}

}  // namespace tau0
