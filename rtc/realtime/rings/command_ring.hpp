// The command ring, from an engine to the sinks, and the words that steer an engine from outside. Real-time: each word
// has one writer and takes only loads and stores, so the ring works across PCIe.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "rtc/base/device_code.hpp"
#include "rtc/model/frame_record.hpp"
#include "rtc/model/sensor_inputs.hpp"
#include "rtc/realtime/loop/loop_parameters.hpp"

namespace tau0 {

constexpr std::uint32_t command_slots = 4;
constexpr std::uint64_t no_frame_yet = UINT64_MAX;

/// How loops that share a system take up a set at the same frame. On seeing the set, each offers the first frame that
/// it has not begun, and begins none until the host has told it the latest of all the offers.
struct ScheduledSwap {
  std::uint64_t frame;  ///< `no_frame_yet` for at once.
  std::uint64_t version;
};

/// From the thread that observes the frames.
struct GuardWord {
  GuardAction action;                ///< For the frames that begin from now on.
  std::uint64_t walked_version = 0;  ///< The last `walk_version` whose walk has ended.

  static constexpr GuardWord unpack(std::uint64_t word) noexcept {
    return {{static_cast<std::uint8_t>(word)}, word >> 8};
  }
  [[nodiscard]] constexpr std::uint64_t pack() const noexcept { return walked_version << 8 | action.bits; }
};

struct CommandRingHeader {
  // The engine writes these.
  alignas(cache_line_bytes) std::uint64_t doorbell;  ///< Entries whose record and command are ready.
  std::uint64_t described;                           ///< Entries whose slopes are ready too.
  std::uint64_t adopted_version;
  std::uint64_t adopted_frame;  ///< The first frame of that version; `no_frame_yet` if none had come.
  std::uint64_t ended;
  ScheduledSwap offered;
  // The host writes these.
  alignas(cache_line_bytes) std::uint64_t consumed;  ///< An engine starts a frame only when it has a free entry.
  std::uint64_t staged_version;
  std::uint64_t stop;
  std::uint64_t heartbeat;
  std::uint64_t supervisor_commands;  ///< Commands that the supervisor has sent in the engine's place.
  ScheduledSwap agreed;
  std::uint64_t stride_mask;  ///< For `reconstruct`: a frame whose number has any of these bits is skipped.
  std::uint64_t guard;
  std::uint64_t walk_version;  ///< The mirrors walk from now on, until they have arrived under this set or a later one.
  std::uint64_t all_sent;      ///< One more than a frame of which a lock-step simulator has sent all that it will.
  SensorNibbles sensor_cuts;   ///< For the frames that begin from now on.

  alignas(cache_line_bytes)
      std::array<LoopParameters, 2> loop_parameters;  ///< For each bank; written before its version is staged.
  alignas(cache_line_bytes) std::array<FrameRecord, command_slots> records;
  std::array<SensorInputs, command_slots> inputs;  ///< They come with the slopes, if a sensor is slow or optional.
};

/// A view of a ring: its header, then each entry's command, and its slopes with their fluxes, the modal
/// coefficients and the residuals, both padded to whole cache lines. A spare line lies before each command, so that it
/// can be sent under a heading without a copy.
class CommandRing {
 public:
  constexpr CommandRing() = default;
  constexpr CommandRing(std::byte* memory, std::size_t actuators, std::size_t slopes, std::size_t modes = 0) noexcept
      : memory_(memory), actuators_(actuators), slopes_(slopes), modes_(modes) {}

  [[nodiscard]] constexpr CommandRing at(std::byte* memory) const noexcept {
    return {memory, actuators_, slopes_, modes_};
  }
  [[nodiscard]] constexpr std::size_t bytes() const noexcept { return offset(command_slots); }
  [[nodiscard]] constexpr std::span<std::byte> memory() const noexcept { return {memory_, bytes()}; }

  [[nodiscard]] TAU0_DEVICE CommandRingHeader& header() const noexcept {
    return *reinterpret_cast<CommandRingHeader*>(memory_);
  }
  [[nodiscard]] TAU0_DEVICE FrameRecord& record(std::uint64_t entry) const noexcept {
    return header().records[entry % command_slots];
  }
  [[nodiscard]] TAU0_DEVICE std::span<float> command(std::uint64_t entry) const noexcept {
    return {reinterpret_cast<float*>(memory_ + offset(entry % command_slots) + cache_line_bytes), actuators_};
  }
  [[nodiscard]] TAU0_DEVICE std::span<float> slopes(std::uint64_t entry) const noexcept {
    return {reinterpret_cast<float*>(memory_ + offset(entry % command_slots) + cache_line_bytes + padded(actuators_)),
            slopes_};
  }
  /// As many as there are slopes. Each subaperture's is in the place of its first slope.
  [[nodiscard]] TAU0_DEVICE std::span<float> fluxes(std::uint64_t entry) const noexcept {
    return slopes_and_fluxes(entry).last(slopes_);
  }
  [[nodiscard]] TAU0_DEVICE std::span<float> slopes_and_fluxes(std::uint64_t entry) const noexcept {
    return {slopes(entry).data(), 2 * slopes_};
  }
  /// Each mode's residual, R·s, and then each one's command.
  [[nodiscard]] TAU0_DEVICE std::span<float> coefficients(std::uint64_t entry) const noexcept {
    return {slopes(entry).data() + 2 * slopes_, 2 * modes_};
  }
  /// Only while a predictor runs: each output's R·s, and then what that has of the mirrors' states.
  [[nodiscard]] TAU0_DEVICE std::span<float> residuals(std::uint64_t entry) const noexcept {
    return {slopes(entry).data() + 2 * (slopes_ + modes_), 2 * outputs()};
  }

 private:
  [[nodiscard]] constexpr std::size_t outputs() const noexcept { return modes_ > 0 ? modes_ : actuators_; }
  static constexpr std::size_t padded(std::size_t floats) noexcept {
    return round_up(floats * sizeof(float), cache_line_bytes);
  }
  [[nodiscard]] constexpr std::size_t offset(std::size_t slot) const noexcept {
    return sizeof(CommandRingHeader) +
           slot * (cache_line_bytes + padded(actuators_) + padded(2 * (slopes_ + modes_ + outputs())));
  }

  std::byte* memory_ = nullptr;
  std::size_t actuators_ = 0;
  std::size_t slopes_ = 0;
  std::size_t modes_ = 0;
};

}  // namespace tau0
