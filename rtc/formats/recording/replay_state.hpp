// The control law's state between two frames, as far as a recording tells. The states follow from the commands.
// A filter's past inputs are not recorded, so only an engine that has replayed their frames has them.
#pragma once

#include "rtc/formats/recording/frame_reader.hpp"
#include "rtc/model/parameters.hpp"

namespace tau0::recording {

class ReplayState {
 public:
  /// The system must outlive this.
  explicit ReplayState(const System& system) : system_(system) {}

  void forget();
  void start(const Parameters& set);
  /// For a set that was taken up.
  void follow(const Parameters& set);
  /// For a frame that was sent.
  void follow(const Parameters& set, const RecordedFrame& frame, bool was_replayed);

  /// Whether a replay would give the next frame's filter its right input.
  [[nodiscard]] bool knows_correction(const Parameters& set) const;
  /// Whether it would give the right command.
  [[nodiscard]] bool is_known(const Parameters& set) const;
  [[nodiscard]] Resumption at(const EntryHead& head) const;

 private:
  /// As if the state had always been the newest, with no correction.
  void fill_history();
  [[nodiscard]] bool knows_states(std::size_t count) const noexcept {
    return !command_.empty() && states_.size() >= count * command_.size();
  }

  const System& system_;
  std::vector<float> command_;  ///< Empty if it is not known.
  std::vector<float> states_;   ///< Those that are known, the newest first.
  std::size_t known_corrections_ = 0;
  bool are_corrections_zero_ = false;
};

}  // namespace tau0::recording
