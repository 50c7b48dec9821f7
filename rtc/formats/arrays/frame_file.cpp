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
bool holds(double value, Packing packing) {
  using Limits = std::numeric_limits<Pixel>;
  const double most = packing == Packing::none ? double{Limits::max()} : (1 << group_of(packing).pixel_bits) - 1;
  return !Limits::is_integer || (value >= Limits::min() && value <= most && value == std::floor(value));
}

/// Whether `found` is one of these, or a stack of them along its first axis. Neither has an axis of length 1.
bool is_stack_of(const Shape& found, const Shape& one) {
  return found == one || (!found.empty() && Shape(found.begin() + 1, found.end()) == one);
}

/// It may bring a MATLAB stack's last axis to the front.
bool has_raw_frames(ArrayFile& file, const Sensor& sensor) {
  if (!sensor.readout) return false;
  const Shape raw{sensor.raw_rows(), sensor.raw_width()};
  if (!std::ranges::search(file.shape(), raw).empty() || std::ranges::count(file.shape(), sensor.readout->pixels) > 0)
    file.expect_frames(raw);
  const Shape found = squeezed(file.shape());
  return is_stack_of(found, {sensor.readout->pixels}) ||
         (sensor.readout->is_rectangle() && is_stack_of(found, squeezed(raw)));
}

/// Each frame has this shape, or is flattened to a row.
void require_frames(const ArrayFile& file, const Shape& frame, const std::string& sensor) {
  const Shape found = squeezed(file.shape());
  const Shape row{size_of(frame)};
  if (is_stack_of(found, squeezed(frame))) return;
  if (found == Shape{row[0], row[0]}) {
    throw InputError(fmt::format("{} is ambiguous: it is {}, so a frame of sensor \"{}\" could be a row or a column",
                                 file.name(), describe(found), sensor),
                     "save it as frames × height × width");
  }
  if (is_stack_of(found, row)) return;
  std::string hint;
  if (found.size() == 2 && found[0] == row[0]) {
    hint = frame.size() == 1 ? "it looks transposed"
                             : "it looks like pixels × frames, where a frame could run by rows or by columns; save it "
                               "as frames × height × width";
  } else if (found.size() == 3 && Shape{found[0], found[1]} == frame) {
    hint = "it looks like height × width × frames; move the last axis to the front";
  }
  throw InputError(fmt::format("{} is {}, but sensor \"{}\" needs frames of {}{}, alone or stacked on the first axis",
                               file.name(), describe(file.shape()), sensor, describe(frame),
                               frame.size() == 1 ? "" : fmt::format(" (height × width) or rows of {}", row[0])),
                   hint);
}

}  // namespace

FrameFile::FrameFile(const std::string& name, const Sensor& sensor)
    : file_(ArrayFile::open(name)),
      sensor_(&sensor),
      is_raw_(has_raw_frames(*file_, sensor)),
      values_(is_raw_ ? sensor.readout->pixels : sensor.pixel_count()),
      pixels_(sensor.frame_bytes()) {
  const Shape frame = sensor.type == SensorType::slopes ? Shape{sensor.width} : Shape{sensor.height, sensor.width};
  if (!is_raw_) {
    file_->expect_frames(frame);
    require_frames(*file_, frame, sensor.name);
  }
  count_ = size_of(file_->shape()) / values_.size();
}

std::span<const std::byte> FrameFile::read(std::size_t frame) {
  file_->read(frame * values_.size(), std::span(values_));
  with_pixel_type(sensor_->pixel_type, [&]<class Pixel>(Pixel) {
    const Packing packing = sensor_->packing();
    for (std::size_t i = 0; i < sensor_->pixel_count(); ++i) {
      const std::size_t stored = is_raw_ ? sensor_->readout->raw_pixel(i, sensor_->width) : i;
      if (!holds<Pixel>(values_[stored], packing)) {
        throw InputError(
            fmt::format("{} has {} at {}, which the {} of sensor \"{}\" cannot hold", file_->name(), values_[stored],
                        describe_position(file_->shape(), frame * values_.size() + stored),
                        packing == Packing::none ? fmt::format("pixel_type {}", name_of(sensor_->pixel_type))
                                                 : fmt::format("{} bits", group_of(packing).pixel_bits),
                        sensor_->name),
            packing == Packing::none ? R"(set "pixel_type" to what the camera sends: "u8", "u16", "i16" or "f32")"
                                     : "");
      }
      const auto pixel = static_cast<Pixel>(values_[stored]);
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
  files.reserve(names.size());
  for (std::size_t s = 0; s < names.size(); ++s) files.emplace_back(names[s], system.sensors[s]);
  const std::size_t leader = system.first_at_full_rate();
  const std::size_t count = files[leader].count();
  for (std::size_t s = 0; s < names.size(); ++s) {
    const std::size_t divisor = system.sensors[s].rate_divisor;
    if (files[s].count() == count / divisor || files[s].count() == divide_up(count, divisor)) continue;
    throw InputError(fmt::format("{} has {} frames, but {} has {}; {}", names[s], files[s].count(), names[leader],
                                 count,
                                 divisor == 1 ? "every sensor needs the same number"
                                              : fmt::format("at its rate it needs {}", divide_up(count, divisor))));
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
