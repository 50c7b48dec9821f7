#include "rtc/tools/bench/workload.hpp"

#include <cmath>
#include <cstring>
#include <numeric>
#include <random>

#include "kernels/reference/reference_model.hpp"
#include "rtc/base/error.hpp"
#include "rtc/base/memory_check.hpp"
#include "rtc/formats/config/plugins.hpp"
#include "rtc/model/derived/derive.hpp"
#include "rtc/model/keys.hpp"
#include "rtc/realtime/loop/predictor_fade.hpp"
#include "rtc/realtime/stages/python_law.hpp"

namespace tau0::bench {
namespace {

/// A linear congruential sequence, since the largest matrix has 886 million entries.
void fill_randomly(std::span<float> entries, std::size_t columns, std::mt19937_64& random, double scale = 1) {
  const float step = static_cast<float>(0.1 * scale) / std::sqrt(static_cast<float>(columns)) / 0x1p31F;
  std::uint64_t state = random();
  for (float& entry : entries) {
    state = state * 6364136223846793005U + 1442695040888963407U;
    entry = step * static_cast<float>(static_cast<std::int32_t>(state >> 32));
  }
}

SharedArray random_array(std::size_t rows, std::size_t columns, std::mt19937_64& random, double scale = 1) {
  std::vector<float> entries(rows * columns);
  fill_randomly(entries, columns, random, scale);
  return std::make_shared<const std::vector<float>>(std::move(entries));
}

/// What a matrix multiplies the RMS of a random vector by.
double rms_gain(std::span<const float> entries, std::size_t rows) {
  const auto add_square = [](double sum, double entry) { return sum + entry * entry; };
  return std::sqrt(std::accumulate(entries.begin(), entries.end(), 0.0, add_square) / static_cast<double>(rows));
}

std::shared_ptr<const Matrix> random_matrix(const System& system, std::mt19937_64& random) {
  auto matrix = std::make_shared<Matrix>(system.output_count(), system.slope_count());
  fill_randomly(matrix->stored(), system.slope_count(), random);
  return matrix;
}

std::vector<std::byte> random_frame(const Sensor& sensor, std::mt19937_64& random) {
  std::vector<std::byte> frame(sensor.frame_bytes());
  with_pixel_type(sensor.pixel_type, [&]<class Pixel>(Pixel) {
    for (std::size_t at = 0; at < frame.size(); at += sizeof(Pixel)) {
      const auto pixel = static_cast<Pixel>(random() % (group_of(sensor.packing()).pixel_bits == 10 ? 1024 : 4096));
      std::memcpy(&frame[at], &pixel, sizeof pixel);
    }
  });
  return frame;
}

}  // namespace

Workload::Workload(std::string label, System geometry, Parameters calibration, std::string matrix_label)
    : name(std::move(label)),
      matrix_name(std::move(matrix_label)),
      system(std::move(geometry)),
      plugins_(std::exchange(system.plugins, {})),
      plugin_values_(std::move(calibration.plugins)) {
  std::mt19937_64 random(1);
  system.frame_timeout = std::chrono::hours(1);
  system.allows_polc = system.allows_predictor = false;
  for (Sensor& sensor : system.sensors) sensor.frame_offset = 0;
  for (Mirror& mirror : system.mirrors) mirror = {mirror.name, mirror.actuators};
  system.blocks.clear();
  system.offsets.clear();
  parameters = default_parameters(system);
  parameters.modal.basis = std::move(calibration.modal.basis);
  parameters.sensors = std::move(calibration.sensors);
  for (SensorCalibration& sensor : parameters.sensors) {
    sensor.numerator = sensor.denominator = {1};  // Or the commands would not repeat with the frames.
    sensor.without = {};
  }
  parameters.matrix = calibration.matrix ? std::move(calibration.matrix) : random_matrix(system, random);
  parameters.gain = 0.4;
  parameters.leak = 1;
  parameters.limit.assign(system.actuator_count(), 1e30F);
  parameters.mode = LoopMode::closed;
  for (auto& slot : frames) {
    for (const Sensor& sensor : system.sensors) slot.push_back(random_frame(sensor, random));
  }
  find_commands();
}

void Workload::find_commands() {
  derive_arrays(system, parameters);
  ReferenceModel model(system);
  model.adopt(parameters);
  for (std::size_t frame = 0; frame < settling_frames + frame_slots; ++frame) {
    const std::size_t slot = frame % frame_slots;
    for (std::size_t s = 0; s < system.sensors.size(); ++s) model.measure(s, frames.at(slot)[s].data());
    model.control();
    commands.at(slot).assign(model.command().begin(), model.command().end());
    if (std::ranges::all_of(commands.at(slot), [](double value) { return value == 0; })) {
      throw InputError(name + ": random pixels of up to 4095 counts give a command of zero, which checks nothing",
                       "the matrix is zero, or the dark, the threshold or min_flux is too high for such frames");
    }
  }
}

Workload Workload::with_modes(std::uint32_t count) const {
  const std::size_t actuators = system.actuator_count();
  if (system.modes > 0) throw InputError("--modes: " + name + " is modal already", "leave the option out");
  if (count > actuators) throw InputError("--modes: " + name + " has only " + std::to_string(actuators) + " actuators");
  require_memory(count * static_cast<double>(16 * system.slope_count() + 48 * actuators), "--modes", "use fewer");
  std::mt19937_64 random(2);
  System modal = system;
  modal.modes = count;
  return {name, modal, {.sensors = parameters.sensors, .modal = {.basis = random_array(actuators, count, random)}}};
}

Workload Workload::with_predictor() const {
  constexpr std::size_t sources = 52;
  constexpr std::size_t states = 32;
  const std::size_t outputs = system.output_count();
  const std::size_t actuators = system.actuator_count();
  require_memory(static_cast<double>(actuators * (4 * system.slope_count() + 16 * outputs)), "--predictor",
                 "name a smaller system");
  std::mt19937_64 random(3);
  std::vector<float> picks(outputs * sources);
  for (float& pick : picks) pick = static_cast<float>(random() % (outputs + states));
  const double gain = rms_gain(parameters.matrix->stored(), outputs) *
                      (system.modes > 0 ? rms_gain(*parameters.modal.basis, actuators) : 1);
  Workload predicted = *this;
  predicted.system.allows_predictor = true;
  predicted.parameters.predictor = {.weights = random_array(outputs, sources * predictor_depth, random),
                                    .sources = std::make_shared<const std::vector<float>>(std::move(picks)),
                                    .newest = std::make_shared<const std::vector<float>>(outputs, 0.5F),
                                    .states = random_array(states, outputs + states, random, 4),
                                    .interaction = random_array(system.slope_count(), actuators, random, 0.2 / gain)};
  predicted.settling_frames = PredictorFade::all_frames + 2 * predictor_depth;
  predicted.find_commands();
  return predicted;
}

std::vector<Workload> Workload::with_each_plugin() const {
  std::vector<Workload> all;
  for (std::size_t p = 0; p < plugins_.size(); ++p) {
    if (is_python_law(plugins_[p])) continue;
    Workload& next = all.emplace_back(*this);
    next.system.plugins = {plugins_[p]};
    lift_deadlines(next.system);
    next.parameters.plugins = {plugin_values_.at(p)};
  }
  return all;
}

Parameters Workload::pseudo_open() const {
  const std::size_t actuators = system.modes > 0 ? 0 : system.actuator_count();
  std::vector<float> identity(actuators * actuators);
  for (std::size_t a = 0; a < actuators; ++a) identity[a * actuators + a] = 1;
  Parameters set = parameters;
  set.pseudo_open_loop = {.product = system.modes > 0 ? parameters.modal.inverse
                                                      : std::make_shared<const std::vector<float>>(std::move(identity)),
                          .delay_frames = 1};
  return set;
}

double Workload::error_of(std::uint32_t frame, std::span<const float> command) const noexcept {
  if (frame < settling_frames) return 0;
  const std::vector<double>& expected = commands[frame % frame_slots];
  double error = 0;
  double norm = 0;
  for (std::size_t a = 0; a < command.size(); ++a) {
    error += (command[a] - expected[a]) * (command[a] - expected[a]);
    norm += expected[a] * expected[a];
  }
  return std::isfinite(error / norm) ? std::sqrt(error / norm) : HUGE_VAL;
}

}  // namespace tau0::bench
