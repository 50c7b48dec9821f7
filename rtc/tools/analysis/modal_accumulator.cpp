#include "rtc/tools/analysis/modal_accumulator.hpp"

#include <fmt/format.h>

#include "rtc/base/memory_check.hpp"
#include "rtc/model/output_laws.hpp"
#include "rtc/tools/analysis/spectral_lines.hpp"

namespace tau0::analysis {
namespace {

constexpr std::size_t finest_points = 1024;
constexpr std::size_t most_sampled_frames = 256;

/// Finer channels are worth less than an average of enough transforms.
constexpr std::size_t least_transforms(std::size_t points) {
  return points > 256 ? 12 : 6;
}

algebra::Dense basis_of(const Loop& loop) {
  algebra::Dense basis(loop.system.modes, loop.system.actuator_count());
  std::ranges::copy(mode_shapes(loop.system, *loop.parameters->modal.basis), basis.values.begin());
  return basis;
}

/// Without the sensors that are not analysed, and without the mirrors that only some sensors see: a laser's false tilt
/// and focus are in no wavefront.
algebra::Dense analysed_part(algebra::Dense matrix, const Loop& loop) {
  const System& system = loop.system;
  for (std::size_t s = 0; s < system.sensors.size(); ++s) {
    for (std::size_t row = 0; !loop.is_analysed(s) && row < matrix.rows; ++row)
      std::ranges::fill(matrix.row(row).subspan(system.first_slope(s), system.sensors[s].slope_count()), 0);
  }
  for (std::size_t m = 0; system.modes == 0 && loop.has_mirror_model() && m < system.mirrors.size(); ++m) {
    if (!loop.optics->mirrors[m].is_common())
      std::fill_n(matrix.row(system.first_actuator(m)).data(), system.mirrors[m].actuators * matrix.columns, 0);
  }
  return matrix;
}

Modes modes_of(const Loop& loop) {
  refuse_if(loop.obstacles.modes);
  if (loop.interaction.empty())
    throw InputError("the loop has no modes: its matrix is zero", "calibrate it first, with tau0 calibrate all");
  const auto actuators = static_cast<double>(loop.system.actuator_count());
  const auto slopes = static_cast<double>(loop.system.slope_count());
  require_memory(sizeof(double) * actuators * (6 * slopes + 8 * actuators + 10 * finest_points), "finding the modes",
                 "");
  algebra::Dense interaction(loop.system.slope_count(), loop.system.actuator_count());
  std::ranges::copy(loop.interaction, interaction.values.begin());
  const Optics* optics = loop.has_mirror_model() ? &*loop.optics : nullptr;
  Modes modes =
      loop.system.modes > 0
          ? modes_of_basis(basis_of(loop), analysed_part(to_dense(*loop.parameters->matrix), loop), interaction, optics)
          : find_modes(analysed_part(matrix_in_force(loop.system, *loop.parameters), loop), interaction, optics);
  // Several sensors also differ by anisoplanatism, and a pyramid's errors follow the residual.
  if (loop.system.sensors.size() > 1 || loop.system.sensors[0].type != SensorType::shack_hartmann)
    modes.null_space = {};
  return modes;
}

std::vector<double> excess_over_noise(const Spectra& null_space) {
  std::vector<double> excess(null_space.channels());
  double noise = 0;
  for (std::size_t stream = 0; stream < null_space.power.rows; ++stream) noise += noise_variance(null_space, stream);
  if (!(noise > 0)) return excess;
  for (std::size_t channel = 1; channel < excess.size() / 2; ++channel) {
    excess[channel] = -1 / static_cast<double>(excess.size() - 1);
    for (std::size_t stream = 0; stream < null_space.power.rows; ++stream)
      excess[channel] += null_space.power(stream, channel) / noise;
  }
  // The rest is turbulence beyond the modes: with all of it, bench-sh would have twice the aliasing of theory.
  constexpr double shared_with_modes = 0.5;
  algebra::scale(excess, shared_with_modes);
  excess[0] = excess[1] / 2;  // It has the references' errors too.
  return excess;
}

}  // namespace

double ResidualMeter::add(std::span<const float> modes) noexcept {
  double square = 0;
  for (const double value : modes) square += value * value;
  add_square(square);
  return square;
}

void ResidualMeter::add_square(double square) noexcept {
  run_ += square / run_frames;
  if (++frames_ % run_frames == 0) {
    ++runs_;
    sum_ += run_;
    squares_ += run_ * run_;
    worst_ = std::max(worst_, std::exchange(run_, 0));
  }
}

Estimate ResidualMeter::variance() const noexcept {
  const auto count = static_cast<double>(runs_);
  const double mean = sum_ / count;
  return {mean, std::sqrt(std::max(squares_ / count - mean * mean, 0.0) / (count - 1))};
}

void ModalProjector::project(std::span<const float> slopes, std::vector<float>& modes) const {
  if (values_.empty()) return;
  modes.assign(slopes.size() / slopes_ * (values_.size() / slopes_), 0);
  algebra::add_product(modes, {slopes, slopes_}, algebra::View<float>(values_, slopes_).transposed());
}

void ModalSpectra::find_noise() {
  noise.clear();
  for (std::size_t mode = 0; mode < open_loop.power.rows; ++mode) noise.push_back(noise_variance(open_loop, mode));
  const double squares = algebra::dot(noise, noise);
  total_noise = {std::reduce(noise.begin(), noise.end()), std::sqrt(squares) * noise_uncertainty(open_loop)};
}

Estimate ModalSpectra::wavefront_variance(const Estimate& measured) const {
  constexpr double gain_error = 0.1;  // Of a variance: the optical gain is known to 5% at best.
  const double scale = 1 / (optical_gain * optical_gain);
  const double variance = scale * measured.value - total_noise.value;
  return {variance, std::hypot(scale * measured.error, total_noise.error, gain_error * variance)};
}

ModalAccumulator::ModalAccumulator(const Loop& loop)
    : loop_(loop), modes_(modes_of(loop)), projector_(modes_.reconstructor), null_space_projector_(modes_.null_space) {
  start();
}

void ModalAccumulator::start() {
  sums_ = {};
  for (std::size_t points = finest_points; points >= coarsest_points; points /= 2)
    sums_.banks.emplace_back(2 * modes_.count() + modes_.null_space.rows, points, loop_.system.rate_hz);
  sums_.squares = sums_.open_sums = sums_.open_squares = std::vector<double>(modes_.count());
  sums_.command_squares.resize(loop_.system.modes);
  sums_.sample = algebra::Dense(0, modes_.count());
}

void ModalAccumulator::use_orthogonal(std::span<const std::size_t> chosen) {
  orthogonalise(modes_, chosen);
  projector_ = ModalProjector(modes_.reconstructor);
}

void ModalAccumulator::interrupt() noexcept {
  for (FilterBank& bank : sums_.banks) bank.interrupt();
  sums_.run = 0;
}

void ModalAccumulator::add(const Block& block) {
  const bool is_closed = block.parameters->mode == LoopMode::closed;
  if (is_closed && !std::exchange(is_closed_, true) && sums_.frames > 0) start();
  if (!block.follows || is_closed != is_closed_) interrupt();
  std::size_t first = 0;
  if (is_closed) {
    const std::size_t settled = settling_frames + block.parameters->ramp_frames;
    first = std::min(block.frames, settled - std::min(settled, closed_frames_));
    closed_frames_ += block.frames;
    if (std::exchange(version_, block.version) != block.version)
      has_one_law_ = has_one_law_ && has_same_law(loop_.system, *block.parameters, *loop_.parameters);
  } else {
    closed_frames_ = 0;
    if (is_closed_) return;
  }
  projector_.project(block.open_slopes, open_loop_);
  projector_.project(block.slopes, residual_);
  null_space_projector_.project(block.open_slopes, null_space_);
  correct_optical_gains(*block.parameters);
  add_commands(block, first);
  const auto row = [&](std::span<const float> rows, std::size_t frame) {
    return rows.subspan(frame * (rows.size() / block.frames), rows.size() / block.frames);
  };
  for (std::size_t frame = first; frame < block.frames; ++frame)
    add_frame(row(open_loop_, frame), row(residual_, frame), row(null_space_, frame));
}

// Only the residual passes through the sensor. The rest of the open loop is the mirrors' part.
void ModalAccumulator::correct_optical_gains(const Parameters& parameters) {
  const std::vector<double> gains = optical_gains(parameters, modes_.count());
  for (std::size_t at = 0; at < residual_.size(); ++at) {
    const auto corrected = static_cast<float>(residual_[at] / gains[at % gains.size()]);
    open_loop_[at] += corrected - std::exchange(residual_[at], corrected);
  }
}

void ModalAccumulator::add_commands(const Block& block, std::size_t first_frame) {
  const std::size_t count = loop_.system.modes;
  const std::vector<OutputLaw> laws = output_laws(loop_.system, *block.parameters);
  for (std::size_t frame = first_frame; frame < block.frames; ++frame) {
    bool is_limited = false;
    for (std::size_t mode = 0; mode < count; ++mode) {
      const double command = block.modal_commands[frame * count + mode];
      sums_.command_squares[mode] += std::pow(command * modes_.per_coefficient[mode], 2);
      is_limited = is_limited || (laws[mode].gain > 0 && std::abs(command) >= 0.9999 * laws[mode].limit);
    }
    if (is_limited) ++sums_.limited_frames;
  }
}

std::vector<double> ModalAccumulator::commanded_variances() const {
  return mapped(sums_.command_squares, [&](double sum) { return sum / static_cast<double>(sums_.frames); });
}

double ModalAccumulator::limited_share() const noexcept {
  return static_cast<double>(sums_.limited_frames) / static_cast<double>(sums_.frames);
}

void ModalAccumulator::add_frame(std::span<const float> open_loop, std::span<const float> residual,
                                 std::span<const float> null_space) {
  both_.assign(open_loop.begin(), open_loop.end());
  both_.insert(both_.end(), residual.begin(), residual.end());
  both_.insert(both_.end(), null_space.begin(), null_space.end());
  for (std::size_t i = 0; i < sums_.banks.size(); ++i) {
    sums_.banks[i].add(both_);
    if (sums_.banks[i].count() >= least_transforms(finest_points >> i))
      sums_.banks.erase(sums_.banks.begin() + static_cast<std::ptrdiff_t>(i) + 1, sums_.banks.end());
  }
  sums_.longest_run = std::max(sums_.longest_run, ++sums_.run);
  sums_.meter.add(residual);
  for (std::size_t mode = 0; mode < residual.size(); ++mode) {
    sums_.squares[mode] += std::pow(residual[mode], 2);
    sums_.open_sums[mode] += open_loop[mode];
    sums_.open_squares[mode] += std::pow(open_loop[mode], 2);
  }

  // A full sample keeps every other frame, and goes on at half the rate.
  algebra::Dense& sample = sums_.sample;
  if (sums_.frames++ % sums_.sample_every != 0) return;
  if (sample.rows == most_sampled_frames) {
    for (std::size_t row = 1; row < sample.rows / 2; ++row)
      std::ranges::copy(sample.row(2 * row), sample.row(row).begin());
    sample.resize_rows(sample.rows / 2);
    sums_.sample_every *= 2;
  }
  sample.resize_rows(sample.rows + 1);
  std::ranges::copy(residual, sample.row(sample.rows - 1).begin());
}

ModalSpectra ModalAccumulator::spectra(std::size_t least_points) const {
  const FilterBank& bank = sums_.banks.back();
  const std::size_t points = finest_points >> (sums_.banks.size() - 1);
  if (points < least_points || bank.count() < least_transforms(points)) {
    throw InputError(
        fmt::format(
            "the telemetry is too short, or has too many gaps: its longest unbroken run has {} {}frames, but {} "
            "are needed",
            sums_.longest_run, is_closed_ ? "settled, closed-loop " : "",
            FilterBank::samples_for(least_points, least_transforms(least_points))),
        "take several seconds without held or dropped frames");
  }
  const Spectra both = bank.spectra();
  ModalSpectra result{both.part(0, modes_.count()), both.part(modes_.count(), modes_.count())};
  const double total = std::reduce(both.power.values.begin(), both.power.values.end());
  if (!std::isfinite(total)) throw InputError("the slopes are too large to be squared", "check their unit");
  if (total == 0)
    throw InputError("the slopes show nothing of any mode: they are all zero", "check that there is light");
  result.find_noise();
  const auto frames = static_cast<double>(sums_.frames);
  for (std::size_t mode = 0; mode < modes_.count(); ++mode) {
    const double mean = result.means.emplace_back(sums_.open_sums[mode] / frames);
    result.variances.push_back(sums_.open_squares[mode] / frames - mean * mean);
  }
  result.aliasing = excess_over_noise(both.part(2 * modes_.count(), modes_.null_space.rows));
  return result;
}

algebra::Dense ModalAccumulator::sample(const ModalSpectra& spectra) const {
  algebra::Dense sample = sums_.sample;
  for (std::size_t mode = 0; mode < sample.columns; ++mode) {
    double has = 0;
    for (std::size_t row = 0; row < sample.rows; ++row)
      has += std::pow(sample(row, mode), 2) / static_cast<double>(sample.rows);
    const double measured = sums_.squares[mode] / static_cast<double>(sums_.frames);
    const double wanted = std::max(measured / std::pow(spectra.optical_gain, 2) - spectra.noise[mode], 0.0);
    for (std::size_t row = 0; has > 0 && row < sample.rows; ++row) sample(row, mode) *= std::sqrt(wanted / has);
  }
  return sample;
}

}  // namespace tau0::analysis
