// The interface of a slow loop: it averages one sensor's frames, and works new arrays of the parameter set out from the
// mean. `SlowLoops` decides which frames count, and makes the change. Off the real-time path.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "rtc/model/parameters.hpp"

namespace tau0 {

struct SlowUpdate {
  struct Array {
    std::size_t sensor = 0;
    std::vector<float> SensorCalibration::*member = nullptr;
    std::vector<float> values;
  };

  std::vector<Array> arrays;
  /// What is wrong, or empty if nothing is. Without any, the alarm stays as it is.
  std::optional<std::string> alarm;
};

class SlowLoop {
 public:
  virtual ~SlowLoop() = default;

  /// As the status names it.
  [[nodiscard]] virtual std::string_view kind() const noexcept = 0;
  /// How many of its sensor's frames make an update; 0 if the set turns it off.
  [[nodiscard]] virtual std::uint32_t frames_needed(const Parameters& set) const noexcept = 0;
  /// Whether a mean that was taken with the one set still applies to the other.
  [[nodiscard]] virtual bool carries_over(const Parameters& before, const Parameters& after) const = 0;

  /// For each loop frame that counts, with its sensor's slopes. False if it has not added that frame.
  virtual bool add(const Parameters& set, std::span<const float> slopes, bool is_newest) = 0;
  virtual void clear() = 0;
  /// It may take long.
  [[nodiscard]] virtual SlowUpdate work_out(const Parameters& set) const = 0;
};

}  // namespace tau0
