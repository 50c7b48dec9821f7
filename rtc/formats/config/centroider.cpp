// Reads a Shack-Hartmann sensor's centroider.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "rtc/base/error.hpp"
#include "rtc/formats/config/arrays.hpp"
#include "rtc/formats/config/readers.hpp"

namespace tau0 {
namespace {

std::vector<float> gaussian_spot(std::uint32_t side, double fwhm) {
  const double centre = (side - 1) / 2.0;
  std::vector<float> spot;
  for (std::uint32_t y = 0; y < side; ++y) {
    for (std::uint32_t x = 0; x < side; ++x) {
      const double widths = std::hypot(x - centre, y - centre) / fwhm;
      spot.push_back(static_cast<float>(std::exp(-4 * std::numbers::ln2 * widths * widths)));
    }
  }
  return spot;
}

std::vector<float> read_spot(const JsonNode& node, const Sensor& sensor) {
  const std::size_t side = sensor.window;
  const auto file = node.array();
  if (!has_shape(*file, {side, side}) && !has_shape(*file, {sensor.subapertures.size(), side, side})) {
    const std::string meaning = fmt::format("a window; or {} of them, in slope order", sensor.subapertures.size());
    with_context(node.where(), [&] { refuse_shape(*file, {{side, side}, meaning}); });
  }
  std::vector<float> spots = read_finite(node, *file);
  const bool is_weighted = sensor.centroider == Centroider::weighted;
  for (std::size_t first = 0; first < spots.size(); first += side * side) {
    const auto [least, most] = std::ranges::minmax(std::span(spots).subspan(first, side * side));
    const auto refuse = [&](const char* fault) {
      node.fail(fmt::format("{}: window {} {}", file->name(), first / (side * side), fault));
    };
    if (is_weighted && least < 0) refuse("has a negative weight");
    if (is_weighted && most == 0) refuse("has no weight above 0, so it would always be dark");
    if (sensor.centroider == Centroider::correlation && least == most)
      refuse("is even, so its correlation has no peak");
  }
  return spots;
}

}  // namespace

void read_centroider(const JsonNode& node, Sensor& sensor) {
  node.read("centroider", sensor.centroider, centroider_names);
  const bool correlates = sensor.centroider == Centroider::correlation;
  if (sensor.centroider == Centroider::centre_of_gravity) return;

  const std::uint32_t least = correlates || sensor.centroider == Centroider::matched_filter ? least_matched_window : 1;
  if (sensor.window < least || sensor.window > max_held_window) {
    node.at("window").expected(
        fmt::format("{} to {} for the {} centroider", least, max_held_window, name_of(sensor.centroider)));
  }
  if ((correlates || sensor.centroider == Centroider::weighted) && !node.find("spot") && !node.find("spot_fwhm")) {
    node.fail(fmt::format(R"(the {} centroider needs "spot" or "spot_fwhm")", name_of(sensor.centroider)),
              "spot_fwhm is the width of a Gaussian spot, in pixels");
  }
  if (!correlates) return;
  const auto shift = node.find("max_shift");
  sensor.max_shift =
      shift ? static_cast<std::uint32_t>(shift->whole(1, (sensor.window - 1) / 2)) : (sensor.window + 2) / 4;
}

void read_centroider_values(const JsonNode& node, const Sensor& sensor, SensorCalibration& calibration) {
  if (const auto count = node.find("brightest"))
    calibration.brightest = static_cast<std::uint32_t>(count->whole(1, std::int64_t{sensor.window} * sensor.window));
  const auto spot = node.find("spot");
  const auto fwhm = node.find("spot_fwhm");
  if (spot && fwhm) node.fail(R"(has both "spot" and "spot_fwhm", but needs one)");
  if (spot) calibration.spot = read_spot(*spot, sensor);
  if (fwhm) calibration.spot = gaussian_spot(sensor.window, fwhm->number());
  if (uses_spot(sensor.centroider) && calibration.spot.empty()) calibration.spot.resize(sensor.window_pixels());
}

}  // namespace tau0
