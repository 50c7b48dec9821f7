#include "rtc/base/algebra/process_grid.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <string_view>
#include <thread>

#include "rtc/base/algebra/routines.hpp"

namespace tau0::algebra {
namespace {

// The C interface of BLACS. A scope and a topology come after the context; a matrix is its rows, columns, values and
// stride; a process is its row and column in the grid.
template <class T, class... Process>
using Collective = void(int, const char*, const char*, int, int, T*, int, Process...);
using Transfer = void(int, int, int, double*, int, int, int);

double host_number() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return static_cast<double>(std::hash<std::string_view>()(name.data()));
}

}  // namespace

ProcessGrid::ProcessGrid(std::size_t launched) {
  if (launched == 1) return;
  library();  // First, so that ScaLAPACK finds it with the kernel that suits this processor.
  // conda's and the upstream name comes first, so that such an installation takes its own. Then Debian's.
  scalapack_ =
      SharedLibrary({"libscalapack.so", "libscalapack-openmpi.so.2.2", "libscalapack-openmpi.so"}, RTLD_NODELETE);
  if (!scalapack_) {
    throw InputError("several ranks need ScaLAPACK for this, which is not installed",
                     "apt-get install libscalapack-openmpi-dev, or start it without mpirun");
  }
  // A rank that spins while it waits slows the others tenfold on a busy machine.
  setenv("OMPI_MCA_mpi_yield_when_idle", "1", 0);  // NOLINT(concurrency-mt-unsafe): no other thread runs yet.
  int rank = 0;
  int size = 0;
  find<void(int*, int*)>("Cblacs_pinfo")(&rank, &size);
  rank_ = static_cast<std::size_t>(rank);
  size_ = static_cast<std::size_t>(size);
  if (size_ != launched) {
    throw InputError(fmt::format("the launcher has started {} ranks, but ScaLAPACK's MPI job has {}", launched, size),
                     "use the mpirun of the MPI that ScaLAPACK was built with, or srun --mpi=pmix");
  }
  find<void(int, int, int*)>("Cblacs_get")(0, 0, &context_);
  find<void(int*, const char*, int, int)>("Cblacs_gridinit")(&context_, "Row", 1, size);

  std::vector<double> hosts(size_);
  hosts[rank_] = host_number();
  sum(hosts);
  ranks_on_host_ = static_cast<std::size_t>(std::ranges::count(hosts, hosts[rank_]));
  limit_threads(static_cast<int>(std::thread::hardware_concurrency() / ranks_on_host_));
}

void ProcessGrid::finish() const {
  if (size_ > 1) find<void(int)>("Cblacs_exit")(0);
}

void ProcessGrid::barrier() const {
  if (size_ > 1) find<void(int, const char*)>("Cblacs_barrier")(context_, "All");
}

void ProcessGrid::sum(std::span<double> values) const {
  if (size_ == 1) return;
  const auto count = static_cast<int>(values.size());
  find<Collective<double, int, int>>("Cdgsum2d")(context_, "All", " ", count, 1, values.data(), count, -1, -1);
}

void ProcessGrid::move_to_root(std::size_t owner, std::span<double> values) const {
  if (owner == 0 || (rank_ != 0 && rank_ != owner)) return;
  const auto count = static_cast<int>(values.size());
  find<Transfer>(rank_ == 0 ? "Cdgerv2d" : "Cdgesd2d")(context_, count, 1, values.data(), count, 0,
                                                       static_cast<int>(owner - rank_));
}

void ProcessGrid::broadcast_bytes(std::span<std::byte> bytes) const {
  if (size_ == 1 || bytes.empty()) return;
  std::vector<int> words((bytes.size() + sizeof(int) - 1) / sizeof(int));
  const auto count = static_cast<int>(words.size());
  if (rank_ == 0) {
    std::memcpy(words.data(), bytes.data(), bytes.size());
    find<Collective<int>>("Cigebs2d")(context_, "All", " ", count, 1, words.data(), count);
  } else {
    find<Collective<int, int, int>>("Cigebr2d")(context_, "All", " ", count, 1, words.data(), count, 0, 0);
    std::memcpy(bytes.data(), words.data(), bytes.size());
  }
}

}  // namespace tau0::algebra
