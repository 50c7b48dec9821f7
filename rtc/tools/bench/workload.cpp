#include "rtc/tools/bench/workload.hpp"

#include <cmath>
#include <cstring>
#include <random>

#include "kernels/reference/reference_model.hpp"
#include "rtc/base/error.hpp"
#include "rtc/base/memory_check.hpp"
#include "rtc/model/derived/derive.hpp"
#include "rtc/model/keys.hpp"

namespace tau0::bench {
namespace {

/// A linear congruential sequence, since the largest matrix has 886 million entries.
void fill_randomly(std::span<float> entries, std::size_t columns, std::mt19937_64& random) {
  const float step = 0.1F / std::sqrt(static_cast<float>(columns)) / 0x1p31F;
  std::uint64_t state = random();
  for (float& entry : entries) {
    state = state * 6364136223846793005U + 1442695040888963407U;
    entry = step * static_cast<float>(static_cast<std::int32_t>(state >> 32));
  }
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
      const auto pixel = static_cast<Pixel>(random() % 4096);
      std::memcpy(&frame[at], &pixel, sizeof pixel);
    }
  });
  return frame;
}

}  // namespace

Workload::Workload(std::string label, System geometry, Parameters calibration, std::string matrix_label)
    : name(std::move(label)), matrix_name(std::move(matrix_label)), system(std::move(geometry)) {
  std::mt19937_64 random(1);
  system.frame_timeout = std::chrono::hours(1);
  system.allows_polc = false;
  for (Sensor& sensor : system.sensors) sensor.frame_offset = 0;
  for (Mirror& mirror : system.mirrors) mirror = {mirror.name, mirror.actuators};
  system.blocks.clear();
  system.offsets.clear();
  parameters = default_parameters(system);
  parameters.modal.basis = std::move(calibration.modal.basis);
  parameters.sensors = std::move(calibration.sensors);
  parameters.matrix = calibration.matrix ? std::move(calibration.matrix) : random_matrix(system, random);
  parameters.gain = 0.4;
  parameters.leak = 1;
  parameters.limit.assign(system.actuator_count(), 1e30F);
  parameters.mode = LoopMode::closed;
  derive_arrays(system, parameters);
  ReferenceModel model(system);
  model.adopt(parameters);
  for (std::size_t slot = 0; slot < frame_slots; ++slot) {
    for (std::size_t s = 0; s < system.sensors.size(); ++s) {
      model.measure(s, frames.at(slot).emplace_back(random_frame(system.sensors[s], random)).data());
    }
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
  std::vector<float> basis(actuators * count);
  fill_randomly(basis, count, random);
  System modal = system;
  modal.modes = count;
  return {name,
          modal,
          {.sensors = parameters.sensors,
           .modal = {.basis = std::make_shared<const std::vector<float>>(std::move(basis))}}};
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
