// What the ranks tell each other in the loop. Each frame's result goes to the root by itself, and not through
// MPI_Reduce: a collective cannot be given up when a rank is late, and would add different frames once a rank has
// skipped one. Real-time, but for the constructors.
#pragma once

#include <array>
#include <optional>

#include "rtc/realtime/rings/command_ring.hpp"
#include "rtc/server/ranks/world.hpp"

namespace tau0::cluster {

/// From the root to each rank. Versions are those of the ranks' engines.
struct RootStatus {
  std::uint64_t run = 0;     ///< Which start of the loop this belongs to.
  std::int64_t time_ns = 0;  ///< When it left.
  std::uint64_t ended = 0;   ///< Frame numbers so far.
  std::uint64_t staged = 0;  ///< This set is to be made ready,
  std::uint64_t asked = 0;   ///< and for this one, a frame to be offered.
  ScheduledSwap agreed{};
  std::uint64_t stride_mask = 0;
};

/// From each rank to the root.
struct RankStatus {
  std::uint64_t run = 0;
  std::uint64_t ready = 0;
  ScheduledSwap offered{};
  std::array<std::uint64_t, max_sensors> activities{};
};

/// How frames ended on one rank. If one was `sent`, its part of R·s follows. Times are by the root's clock.
struct alignas(cache_line_bytes) Result {
  FrameRecord record;
  std::uint32_t run = 0;
  bool starts_anew = false;  ///< Its number does not follow the one before.
  std::int64_t ready_ns = 0;

  [[nodiscard]] bool is_sent() const noexcept { return record.verdict.outcome == Outcome::sent; }
};

static_assert(sizeof(Result) == cache_line_bytes, "It takes the spare line of a command ring's entry.");

constexpr std::size_t results_in_flight = 16;

/// A result, and the slopes with their fluxes, which come later so as not to delay it.
struct ResultSlots {
  Slot* result_slot = nullptr;
  Slot* slopes_slot = nullptr;
  std::int64_t arrived_ns = 0;

  [[nodiscard]] Result& result() const noexcept { return *result_slot->as<Result>(); }
  [[nodiscard]] float* part() const noexcept { return result_slot->as<float>(sizeof(Result)); }
  [[nodiscard]] bool is_busy() const noexcept { return result_slot->is_busy() || slopes_slot->is_busy(); }
};

/// Sends a command ring's entries from where they lie, since a copy would take as long as the transfer. So while the
/// root takes nothing, the engine finds no free entry, and skips frames.
class ResultSender {
 public:
  /// The world must keep the ring's memory.
  ResultSender(World& world, const CommandRing& ring, std::uint32_t run);

  // Each entry gets both calls, in the ring's order.
  void send(const FrameRecord& record, std::int64_t ready_ns) noexcept;
  void send_slopes(bool has_any) noexcept;
  /// How many entries may be used again.
  std::uint64_t freed() noexcept;

 private:
  CommandRing ring_;
  std::array<ResultSlots, command_slots> slots_;
  std::uint32_t run_;
  std::uint64_t sent_ = 0;
  std::uint64_t described_ = 0;
  std::uint64_t freed_ = 0;
  std::optional<std::uint32_t> next_frame_;
};

/// One rank's results at the root, the oldest first.
class ResultQueue {
 public:
  ResultQueue(World& world, unsigned rank, std::size_t actuators, std::size_t slopes);

  /// Takes in what has come, and drops what is left of earlier runs. Returns how many are new.
  std::size_t gather(std::uint32_t run, std::int64_t now_ns) noexcept;
  [[nodiscard]] std::size_t size() const noexcept { return arrived_ - taken_; }
  [[nodiscard]] const ResultSlots& operator[](std::size_t index) const noexcept {
    return slots_[(taken_ + index) % results_in_flight];
  }
  void pop() noexcept { ++taken_; }

 private:
  std::array<ResultSlots, results_in_flight> slots_;
  std::uint64_t posted_ = 0;
  std::uint64_t arrived_ = 0;
  std::uint64_t taken_ = 0;
};

}  // namespace tau0::cluster
