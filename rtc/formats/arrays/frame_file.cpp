#include "rtc/formats/arrays/frame_file.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "rtc/base/error.hpp"
#include "rtc/base/ranges.hpp"

namespace tau0 {
namespace {

template <class Pixel>
bool holds(double value) {
  using Limits = std::numeric_limits<Pixel>;
  return !Limits::is_integer || (value >= Limits::min() && value <= Limits::max() && value == std::floor(value));
}

}  // namespace

FrameFile::FrameFile(const std::string& name, const Sensor& sensor)
    : file_(ArrayFile::open(name)), sensor_(&sensor), values_(sensor.pixel_count()), pixels_(sensor.frame_bytes()) {
  const Shape found = squeezed(file_->shape());
  const Shape frame = sensor.type == SensorType::slopes ? Shape{sensor.width} : Shape{sensor.height, sensor.width};
  const Shape one = squeezed(frame);
  if (found.size() < one.size() || found.size() > one.size() + 1 ||
      !std::equal(one.rbegin(), one.rend(), found.rbegin())) {
    throw InputError(fmt::format("{} is {}, but sensor \"{}\" needs frames of {}{}, alone or stacked on the first axis",
                                 name, describe(file_->shape()), sensor.name, describe(frame),
                                 sensor.type == SensorType::slopes ? "" : " (height × width)"));
  }
  count_ = size_of(found) / sensor.pixel_count();
}

std::span<const std::byte> FrameFile::read(std::size_t frame) {
  file_->read(frame * values_.size(), std::span(values_));
  with_pixel_type(sensor_->pixel_type, [&]<class Pixel>(Pixel) {
    for (std::size_t i = 0; i < values_.size(); ++i) {
      if (!holds<Pixel>(values_[i])) {
        throw InputError(
            fmt::format("{} has {} at {}, which the pixel_type {} of sensor \"{}\" cannot hold", file_->name(),
                        values_[i], describe_position(file_->shape(), frame * values_.size() + i),
                        name_of(sensor_->pixel_type), sensor_->name),
            R"(set "pixel_type" to what the camera sends: "u8", "u16", "i16" or "f32")");
      }
      const auto pixel = static_cast<Pixel>(values_[i]);
      std::memcpy(&pixels_[i * sizeof pixel], &pixel, sizeof pixel);
    }
  });
  return pixels_;
}

std::vector<FrameFile> open_frame_files(const std::vector<std::string>& names, const System& system) {
  if (names.size() != system.sensors.size()) {
    const std::vector<std::string> sensors = mapped(system.sensors, &Sensor::name);
    throw InputError(fmt::format("{} frame file(s) given, but the configuration needs {}: one for each sensor ({})",
                                 names.size(), sensors.size(), fmt::join(sensors, ", ")));
  }
  std::vector<FrameFile> files;
  for (std::size_t s = 0; s < names.size(); ++s) {
    if (files.emplace_back(names[s], system.sensors[s]).count() == files[0].count()) continue;
    throw InputError(fmt::format("{} has {} frames, but {} has {}; every sensor needs the same number", names[s],
                                 files[s].count(), names[0], files[0].count()));
  }
  return files;
}

std::vector<float> pixels_as_floats(const Sensor& sensor, std::span<const std::byte> frame) {
  std::vector<float> values(sensor.pixel_count());
  with_pixel_type(sensor.pixel_type, [&](auto pixel) {
    for (std::size_t i = 0; i < values.size(); ++i) {
      std::memcpy(&pixel, &frame[i * sizeof pixel], sizeof pixel);
      values[i] = pixel;
    }
  });
  return values;
}

}  // namespace tau0
