// Holds a recording's outcomes against what the cameras sent. A sent frame's pixels name its exposure, and the
// exposures between two such frames must be those that the rows between them count.
#pragma once

#include <map>

#include "tests/soak/accidents/cameras.hpp"
#include "tests/soak/accidents/findings.hpp"

namespace soak {

class FrameAudit {
 public:
  FrameAudit(const std::deque<Exposure>& log, Findings& findings) : log_(log), findings_(findings) {}

  void enter_unsent(std::uint32_t first, std::uint64_t count, std::string_view outcome, bool is_late) {
    outcomes[std::string(outcome)] += count;
    for (std::uint32_t i = 0; i < count; ++i) unsent_.push_back({first + i, std::string(outcome), is_late});
  }

  /// With the exposure of each half of each sensor's picture.
  void enter_sent(std::uint32_t frame, bool is_closed, const std::array<std::size_t, 4>& exposures) {
    ++outcomes["sent"];
    const auto [earliest, latest] = std::ranges::minmax(exposures);
    if (latest >= log_.size() || exposures[0] < next_)
      return findings_.add(Check::frames, "frame {} has pixels that are old, or not the cameras'", frame);
    // docs/conventions.md: a slip shows in the arrival times, unless the cameras' own starts lie too far apart.
    if (latest - earliest == 1 && exposures[0] == exposures[1] && exposures[2] == exposures[3] &&
        (log_[earliest].has_late_start || log_[latest].has_late_start)) {
      ++mixed_by_delay;
    } else if (earliest != latest) {
      findings_.add(Check::exposures, "frame {} mixes the exposures {} and {}", frame, earliest, latest);
    }
    const Exposure& exposure = log_[exposures[0]];
    if (exposure.number != frame || exposure.is_damaged || exposure.is_not_finite || (is_closed && exposure.is_dark))
      findings_.add(Check::frames, "frame {} gave a command, but was {}", frame,
                    exposure.is_dark ? "dark" : "not whole and finite");
    if (is_closed) ++closed;
    account_until(exposures[0]);
    ++next_;
  }

  void finish() { account_until(log_.size()); }

  std::map<std::string, std::uint64_t> outcomes;
  std::uint64_t mixed_by_delay = 0;
  std::uint64_t closed = 0;  ///< Of the sent frames.

 private:
  struct Unsent {
    std::uint32_t frame = 0;
    std::string outcome;
    bool is_late = false;
  };

  void account_until(std::size_t end) {
    const std::size_t first = std::exchange(next_, end);
    const std::vector<Unsent> unsent = std::exchange(unsent_, {});
    bool is_out_of_step = false;
    for (std::size_t i = first; i < end; ++i) is_out_of_step = is_out_of_step || log_[i].is_out_of_step;
    // A camera whose count is one ahead has sent a number that the other has not.
    if (unsent.size() != end - first && !(is_out_of_step && unsent.size() == end - first + 1)) {
      return findings_.add(Check::frames, "{} exposures from frame {} on gave no command, but {} are counted",
                           end - first, log_[std::min(first, log_.size() - 1)].number, unsent.size());
    }
    if (is_out_of_step) return;
    // An engine that was behind knows how many frames came, but not which.
    const bool was_behind = std::ranges::any_of(unsent, &Unsent::is_late);
    for (std::size_t i = first; i < end; ++i) {
      const Unsent& row = unsent[i - first];
      if (row.frame != log_[i].number || !(was_behind || explains(log_[i], row.outcome)))
        findings_.add(Check::frames, "frame {} is recorded as frame {}, {}", log_[i].number, row.frame, row.outcome);
    }
  }

  /// A pause of the cameras' process between two packets can look like a count that has slipped, or time a frame out.
  static bool explains(const Exposure& exposure, std::string_view outcome) {
    if (outcome == "dark") return exposure.is_dark;
    if (outcome == "non_finite") return exposure.is_not_finite;
    if (outcome == "parked") return !exposure.is_damaged;
    return exposure.is_damaged || exposure.is_after_jump || (outcome != "absent" && exposure.was_interrupted);
  }

  const std::deque<Exposure>& log_;
  Findings& findings_;
  std::size_t next_ = 0;
  std::vector<Unsent> unsent_;
};

}  // namespace soak
