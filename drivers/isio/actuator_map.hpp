// Where a mirror's actuators lie in a stream: on its grid if the stream has that size, and else in their order.
// Real-time, but for `check`.
#pragma once

#include <cstring>

#include "drivers/isio/stream.hpp"
#include "rtc/base/error.hpp"
#include "rtc/model/system.hpp"

namespace tau0::isio {

class ActuatorMap {
 public:
  explicit ActuatorMap(const Mirror& mirror)
      : sites_(mirror.sites),
        actuators_(mirror.actuators),
        own_(sites_.empty() ? Layout{.width = actuators_}
                            : Layout{.width = static_cast<std::uint32_t>(mirror.grid_size.x),
                                     .height = static_cast<std::uint32_t>(mirror.grid_size.y)}) {}

  /// For a stream that tau0 creates.
  [[nodiscard]] const Layout& own_layout() const noexcept { return own_; }

  /// Throws Error unless the others can be used with it.
  void check(const Layout& found) const {
    if (found.type == own_.type && (is_grid(found) || found.cells() == actuators_)) return;
    const std::string in_order = std::to_string(actuators_) + " f32 values";
    throw Error(
        "the DM's stream is " + found.describe() + ", but the mirror needs " +
            (sites_.empty() ? in_order : "its grid of " + own_.describe() + ", or " + in_order),
        found.type == own_.type ? "give the mirror a \"grid\" of the stream's size, to place its actuators" : "");
  }

  /// The cells without an actuator stay as they are.
  void write(std::span<const std::byte> command, const Layout& layout, std::span<std::byte> slice) const noexcept {
    if (!is_grid(layout)) return void(std::memcpy(slice.data(), command.data(), command.size()));
    for (std::size_t a = 0; a < actuators_; ++a)
      std::memcpy(&slice[offset_of(a)], &command[a * sizeof(float)], sizeof(float));
  }

  void read(std::span<const std::byte> slice, const Layout& layout, std::span<float> command) const noexcept {
    const bool is_on_grid = is_grid(layout);
    for (std::size_t a = 0; a < actuators_; ++a)
      std::memcpy(&command[a], &slice[is_on_grid ? offset_of(a) : a * sizeof(float)], sizeof(float));
  }

 private:
  [[nodiscard]] bool is_grid(const Layout& layout) const noexcept {
    return !sites_.empty() && layout.width == own_.width && layout.height == own_.height;
  }
  [[nodiscard]] std::size_t offset_of(std::size_t actuator) const noexcept {
    const Point site = sites_[actuator];
    return (static_cast<std::size_t>(site.y) * own_.width + static_cast<std::size_t>(site.x)) * sizeof(float);
  }

  std::vector<Point> sites_;
  std::uint32_t actuators_;
  Layout own_;
};

}  // namespace tau0::isio
