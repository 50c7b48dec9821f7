#include "tests/support/systems.hpp"

#include <algorithm>
#include <cstring>
#include <string>

#include "rtc/model/derived/derive.hpp"
#include "rtc/model/derived/product.hpp"

namespace tau0::testing {
namespace {

Point point(std::uint32_t x, std::uint32_t y) {
  return {static_cast<std::int32_t>(x), static_cast<std::int32_t>(y)};
}

/// Most of the cells, so that there are both long runs and gaps; and never none.
std::vector<Point> random_cells(Random& random, std::uint32_t width, std::uint32_t height) {
  std::vector<Point> cells;
  cells.reserve(std::size_t{width} * height);
  for (std::uint32_t i = 0; i < width * height; ++i) cells.push_back(point(i % width, i / width));
  std::shuffle(cells.begin(), cells.end(), random);
  cells.resize(cells.size() - pick(random, 0, (width * height - 1) / 6));
  return cells;
}

/// To each window, since a filter is matched only to what has a shape.
void add_spots(Random& random, std::uint32_t side, std::span<float> windows) {
  const auto n = static_cast<float>(side);
  for (; !windows.empty(); windows = windows.subspan(std::size_t{side} * side)) {
    const std::vector<float> centre = scatter(random, 2, 0.4F * n - 0.5F, 0.6F * n - 0.5F);
    const std::vector<float> width = scatter(random, 2, 0.2F * n, 0.4F * n);
    for (std::uint32_t y = 0, i = 0; y < side; ++y) {
      for (std::uint32_t x = 0; x < side; ++x, ++i) {
        const float radius =
            std::hypot((static_cast<float>(x) - centre[0]) / width[0], (static_cast<float>(y) - centre[1]) / width[1]);
        windows[i] += 50 * std::exp(-radius * radius);
      }
    }
  }
}

}  // namespace

std::uint32_t pick(Random& random, std::uint32_t least, std::uint32_t most) {
  return std::uniform_int_distribution<std::uint32_t>(least, most)(random);
}

std::vector<float> scatter(Random& random, std::size_t count, float least, float most) {
  std::uniform_real_distribution<float> value(least, most);
  std::vector<float> values(count);
  for (float& entry : values) entry = value(random);
  return values;
}

Sensor grid_sensor(std::uint32_t windows, std::uint32_t side, std::uint32_t margin, PixelType type) {
  Sensor sensor{
      .pixel_type = type, .width = windows * side + margin, .height = windows * side + margin, .window = side};
  for (std::uint32_t i = 0; i < windows * windows; ++i)
    sensor.subapertures.push_back(point(i % windows * side, i / windows * side));
  return sensor;
}

Sensor slopes_sensor(std::uint32_t count) {
  Sensor sensor{.type = SensorType::slopes, .pixel_type = PixelType::f32, .width = count, .height = 1};
  for (std::uint32_t i = 0; i < count; ++i) sensor.subapertures.push_back(point(i, 0));
  return sensor;
}

Sensor random_sensor(Random& random, SensorType type, PixelType pixel_type) {
  if (type == SensorType::slopes) return slopes_sensor(pick(random, 1, 150));
  Sensor sensor{.type = type, .pixel_type = pixel_type, .width = pick(random, 2, 61), .height = pick(random, 2, 45)};
  if (type == SensorType::pixels) {
    sensor.subapertures = random_cells(random, sensor.width, sensor.height);
  } else if (type == SensorType::pyramid) {
    const std::uint32_t across = pick(random, 1, sensor.width / 2);
    const std::uint32_t down = pick(random, 1, sensor.height / 2);
    sensor.subapertures = random_cells(random, across, down);
    for (std::uint32_t p = 0; p < 4; ++p) {
      sensor.pupils.at(p) = point(p % 2 * (sensor.width / 2) + pick(random, 0, sensor.width / 2 - across),
                                  p / 2 * (sensor.height / 2) + pick(random, 0, sensor.height / 2 - down));
    }
  } else {
    sensor.window = pick(random, 1, std::min({sensor.width, sensor.height, 21U}));
    const std::uint32_t last_x = sensor.width - sensor.window;
    const std::uint32_t last_y = sensor.height - sensor.window;
    sensor.subapertures = {point(last_x, last_y), point(0, 0)};
    for (std::uint32_t i = pick(random, 0, 35); i > 0; --i) {
      sensor.subapertures.push_back(point(pick(random, 0, last_x), pick(random, 0, last_y)));
    }
  }
  return sensor;
}

System make_system(std::vector<Sensor> sensors, const std::vector<std::uint32_t>& actuators, Precision precision) {
  System system{.sensors = std::move(sensors), .precision = precision, .frame_timeout = std::chrono::hours(1)};
  system.max_skew = 0;  // When a test writes its frames must not matter.
  for (std::size_t s = 0; s < system.sensors.size(); ++s) system.sensors[s].name = "wfs" + std::to_string(s);
  for (const std::uint32_t count : actuators)
    system.mirrors.push_back({"dm" + std::to_string(system.mirrors.size()), count});
  return system;
}

System random_system(Random& random, Precision precision) {
  std::vector<Sensor> sensors(pick(random, 1, 3));
  for (Sensor& sensor : sensors) {
    const auto type = static_cast<SensorType>(pick(random, 0, 3));
    sensor = random_sensor(random, type, static_cast<PixelType>(pick(random, 0, 3)));
    sensor.frame_offset = pick(random, 0, UINT32_MAX);
  }
  std::vector<std::uint32_t> actuators(pick(random, 1, 3));
  for (std::uint32_t& count : actuators) count = pick(random, 1, 53);
  return make_system(sensors, actuators, precision);
}

Parameters random_parameters(const System& system, Random& random) {
  const std::size_t actuators = system.actuator_count();
  const std::size_t slopes = system.slope_count();
  Parameters parameters{.limit = scatter(random, actuators, 0.5F, 3),
                        .offset = scatter(random, actuators, -0.1F, 0.1F),
                        .mode = LoopMode::closed};
  parameters.gain = 0.4;
  parameters.leak = 0.05;
  for (const Sensor& sensor : system.sensors) {
    parameters.sensors.push_back({.dark = scatter(random, sensor.pixel_count(), 5, 15),
                                  .flat = scatter(random, sensor.pixel_count(), 0.8F, 1.2F),
                                  .reference = scatter(random, sensor.slope_count(), -0.5F, 0.5F)});
    SensorCalibration& calibration = parameters.sensors.back();
    calibration.threshold = scatter(random, 1, -2, 10)[0];
    calibration.min_flux = 3;
    if (uses_spot(sensor.centroider)) {
      const std::size_t spots = pick(random, 0, 1) == 1 ? sensor.subapertures.size() : 1;
      calibration.spot = scatter(random, spots * sensor.window_pixels(), 0.1F, 1);
      if (sensor.centroider == Centroider::matched_filter) add_spots(random, sensor.window, calibration.spot);
    }
    if (sensor.centroider == Centroider::brightest)
      calibration.brightest = pick(random, 1, sensor.window * sensor.window);
  }
  for (const Mirror& mirror : system.mirrors) {
    const std::size_t relieved = mirror.offloaded_mirror ? system.mirrors[*mirror.offloaded_mirror].actuators : 0;
    parameters.laws.push_back({.offload = scatter(random, mirror.actuators * relieved, -0.2F, 0.2F)});
    parameters.laws.back().offload_gain = 0.1;
  }
  auto matrix = std::make_shared<Matrix>(system.output_count(), slopes, pick(random, 0, 1) == 1);
  const float bound = 2 / std::sqrt(static_cast<float>(slopes));
  const std::vector<float> entries = scatter(random, system.output_count() * slopes, -bound, bound);
  std::copy(entries.begin(), entries.end(), matrix->stored().begin());
  parameters.matrix = matrix;
  parameters.modal.blocks.resize(system.blocks.size());
  if (system.modes > 0) set_random_basis(system, parameters, random);
  return parameters;
}

void set_random_basis(const System& system, Parameters& parameters, Random& random) {
  const float bound = 1.5F / std::sqrt(static_cast<float>(system.modes));
  std::vector<float> basis = scatter(random, system.actuator_count() * system.modes, -bound, bound);
  std::vector<std::size_t> driven;
  for (std::size_t m = 0; m < system.mirrors.size(); ++m) {
    if (!system.mirrors[m].offloaded_mirror) driven.push_back(m);
  }
  for (std::size_t i = 0; i < basis.size(); ++i) {
    const std::size_t mirror = driven[i % system.modes % driven.size()];
    const std::size_t a = i / system.modes;
    if (a < system.first_actuator(mirror) || a >= system.first_actuator(mirror + 1)) basis[i] = 0;
  }
  parameters.modal.basis = std::make_shared<const std::vector<float>>(std::move(basis));
  parameters.modal.inverse = nullptr;
  derive_arrays(system, parameters);
}

void make_pseudo_open(Parameters& parameters, Random& random, double delay_frames) {
  const std::size_t actuators = parameters.limit.size();
  const float bound = 1 / std::sqrt(static_cast<float>(actuators));
  parameters.pseudo_open_loop = {.interaction = std::make_shared<const std::vector<float>>(
                                     scatter(random, parameters.matrix->slopes() * actuators, -bound, bound)),
                                 .delay_frames = delay_frames};
  parameters.pseudo_open_loop.product = multiply_out(*parameters.matrix, *parameters.pseudo_open_loop.interaction);
}

void set_pixel(const Sensor& sensor, Frame& frame, std::size_t index, float value) {
  with_pixel_type(sensor.pixel_type, [&]<class Pixel>(Pixel) {
    const auto pixel = static_cast<Pixel>(value);
    std::memcpy(&frame.at(index * sizeof pixel), &pixel, sizeof pixel);
  });
}

Readout eight_amplifiers(const Sensor& sensor, std::uint32_t prescan) {
  const std::uint32_t columns = sensor.width / 4;
  Readout readout{.width = 8 * (prescan + columns)};
  readout.pixels = readout.width * (1 + sensor.height / 2);
  for (std::uint32_t y = 0; y < sensor.height; ++y) {
    const bool is_top = y < sensor.height / 2;
    for (std::uint32_t x = 0; x < sensor.width; ++x) {
      const std::uint32_t amplifier = is_top ? x / columns : 7 - x / columns;
      const std::uint32_t turn = x / columns % 2 == 0 ? columns - 1 - x % columns : x % columns;
      readout.map.push_back((is_top ? y + 1 : sensor.height - y) * readout.width + 8 * (prescan + turn) + amplifier);
    }
  }
  return readout;
}

Frame raw_frame(const Sensor& sensor, const Frame& image) {
  if (!sensor.readout) return image;
  Frame raw(sensor.raw_bytes(), std::byte{0xff});
  const std::size_t bytes = size_of(sensor.pixel_type);
  for (std::size_t i = 0; i < sensor.pixel_count(); ++i)
    std::copy_n(&image[i * bytes], bytes, &raw[sensor.readout->raw_pixel(i, sensor.width) * bytes]);
  return raw;
}

Frames random_frames(const System& system, Random& random) {
  // The ranges use each type's top bit.
  constexpr std::array<std::array<float, 2>, 4> ranges{{{0, 255}, {0, 65535}, {-8000, 32767}, {-100, 1000}}};
  Frames frames;
  for (const Sensor& sensor : system.sensors) {
    auto [least, most] = ranges.at(static_cast<std::size_t>(sensor.pixel_type));
    if (sensor.type == SensorType::slopes) least = -(most = 1);
    const std::vector<float> values = scatter(random, sensor.pixel_count(), least, most);
    Frame& frame = frames.emplace_back(sensor.frame_bytes());
    for (std::size_t i = 0; i < values.size(); ++i) set_pixel(sensor, frame, i, values[i]);
  }
  return frames;
}

}  // namespace tau0::testing
