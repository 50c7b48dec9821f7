// The processes that share a large problem of linear algebra: this one alone, or all ranks of an MPI job, as a BLACS
// grid of one row. ScaLAPACK is loaded only for the latter, so no controller has it.
#pragma once

#include <span>
#include <type_traits>
#include <vector>

#include "rtc/base/shared_library.hpp"

namespace tau0::algebra {

/// All ranks must make the same calls in the same order, unless a function says otherwise. Alone, they do nothing.
class ProcessGrid {
 public:
  ProcessGrid() = default;
  /// Starts MPI, in a job of so many ranks, before any thread starts. Throws InputError if ScaLAPACK is missing, or
  /// belongs to another MPI.
  explicit ProcessGrid(std::size_t launched);
  /// Ends MPI. A rank that fails must exit without it, so that the launcher ends the others.
  void finish() const;

  [[nodiscard]] std::size_t rank() const noexcept { return rank_; }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  /// With this one.
  [[nodiscard]] std::size_t ranks_on_host() const noexcept { return ranks_on_host_; }
  [[nodiscard]] int context() const noexcept { return context_; }
  template <class Function>
  [[nodiscard]] Function* find(const char* name) const noexcept {
    return scalapack_.find<Function>(name);
  }

  void barrier() const;
  /// Leaves the sum over all ranks on each.
  void sum(std::span<double> values) const;
  /// Moves a rank's values to rank 0. Only those two need call it.
  void move_to_root(std::size_t owner, std::span<double> values) const;

  /// Gives all ranks rank 0's value.
  template <class T>
  requires std::is_trivially_copyable_v<T>
  void broadcast(T& value) const { broadcast_bytes(std::as_writable_bytes(std::span(&value, 1))); }
  /// Items that own memory need a function `broadcast_members(grid, item)`.
  template <class T>
  void broadcast(std::vector<T>& items) const {
    std::size_t count = items.size();
    broadcast(count);
    items.resize(count);
    if constexpr (std::is_trivially_copyable_v<T>) {
      broadcast_bytes(std::as_writable_bytes(std::span(items)));
    } else {
      for (T& item : items) broadcast_members(*this, item);
    }
  }

 private:
  void broadcast_bytes(std::span<std::byte> bytes) const;

  SharedLibrary scalapack_;
  std::size_t rank_ = 0;
  std::size_t size_ = 1;
  std::size_t ranks_on_host_ = 1;
  int context_ = 0;
};

}  // namespace tau0::algebra
