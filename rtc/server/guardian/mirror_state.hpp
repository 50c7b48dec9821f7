// A DM's last command and its way to the safe shape, in shared memory that outlives the controller. Real-time where a
// method says so.
#pragma once

#include <optional>
#include <vector>

#include "rtc/base/file_descriptor.hpp"
#include "rtc/base/pages.hpp"
#include "rtc/model/walk.hpp"

namespace tau0::guardian {

/// The newest of a series of vectors, whose writer may be killed at any point. Two slots are written in turn, and each
/// has a checksum. So a write that was cut short leaves the one before, and damage is noticed. A view.
class SavedVector {
 public:
  struct Entry {
    std::uint32_t frame;
    std::vector<float> values;
  };

  static std::size_t bytes_for(std::size_t size) noexcept;
  SavedVector(std::byte* memory, std::size_t size) noexcept;

  /// Real-time.
  void save(std::uint32_t frame, std::span<const float> values) noexcept;
  /// Not while another saves.
  [[nodiscard]] std::optional<Entry> load() const;
  /// Whether nothing was ever saved.
  [[nodiscard]] bool is_blank() const noexcept;

 private:
  struct Head;
  [[nodiscard]] Head& slot(std::uint64_t serial) const noexcept;
  [[nodiscard]] std::span<float> values_of(Head& head) const noexcept;
  [[nodiscard]] std::uint64_t checksum_of(Head& head) const noexcept;
  [[nodiscard]] Head* newest() const noexcept;

  std::byte* memory_;
  std::size_t size_;
  std::uint64_t serial_ = 0;
};

class MirrorState {
 public:
  static std::size_t bytes_for(std::size_t actuators) noexcept;
  /// Maps a file of that size.
  MirrorState(const FileDescriptor& file, std::size_t actuators);

  [[nodiscard]] SavedVector& command() noexcept { return command_; }
  [[nodiscard]] const SavedVector& command() const noexcept { return command_; }

  void save_plan(const WalkPlan& plan);
  /// The shape that the configuration takes the mirror to have at a start.
  void save_start(std::span<const float> shape) noexcept { start_.save(0, shape); }
  /// Whether the mirror has had a command, and is somewhere else.
  [[nodiscard]] bool is_needed_at_restart() const;
  /// The last command, within the plan's range; nothing if there was none.
  [[nodiscard]] std::optional<SavedVector::Entry> allowed_command() const;
  /// The step after the last command; nothing if there was none, or if it has arrived.
  [[nodiscard]] std::optional<std::vector<float>> next_command(bool keeps_shape) const;

 private:
  Pages pages_;
  SavedVector command_;
  SavedVector start_;
  SavedVector plan_;
};

}  // namespace tau0::guardian
