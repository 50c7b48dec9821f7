// The singular values and vectors of D come from DᵀD in double precision. That takes less time and memory than an SVD
// in single, and is the more accurate of the two up to any condition that f32 entries can hold.
#include "rtc/tools/reconstruction/inversion.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "rtc/base/error.hpp"
#include "rtc/base/memory_check.hpp"
#include "rtc/base/ranges.hpp"
#include "rtc/base/statistics.hpp"
#include "rtc/tools/reconstruction/denoising.hpp"
#include "rtc/tools/reconstruction/drawing.hpp"
#include "rtc/tools/reconstruction/modal_inversion.hpp"
#include "rtc/tools/reconstruction/structure.hpp"

namespace tau0::reconstruction {
namespace {

using algebra::Dense;
using algebra::product;
using algebra::scale;
using algebra::transposed;

constexpr std::size_t block_slopes = 768;

double length_of(std::span<const double> values) {
  return std::sqrt(algebra::dot(values, values));
}

/// What is solved for. Each row is a mode of length 1, so that the scale of a basis changes nothing.
struct Unknowns {
  std::vector<std::size_t> driven;  ///< The actuators that get a row.
  Dense commands;                   ///< Modes × driven. Empty if each live actuator is an unknown of its own.
  Dense columns;                    ///< Modes × live columns of the matrix; for a zonal one, the same as `commands`.
};

/// Returns the masters among the live actuators, and lists the others as slaved.
std::vector<std::size_t> find_masters(std::span<const ActuatorPosition> positions, const InteractionStats& stats,
                                      double least_share, std::vector<std::size_t>& slaved) {
  std::vector<std::vector<double>> responses;
  for (std::size_t i = 0; i < positions.size(); ++i) {
    responses.resize(std::max(responses.size(), positions[i].mirror + 1));
    responses[positions[i].mirror].push_back(stats.responses[i]);
  }
  const std::vector<double> medians = mapped(responses, median<double>);
  std::vector<std::size_t> masters;
  for (std::size_t i = 0; i < positions.size(); ++i) {
    if (stats.responses[i] >= least_share * medians[positions[i].mirror]) {
      masters.push_back(i);
    } else {
      slaved.push_back(stats.live[i]);
    }
  }
  return masters;
}

Unknowns zonal_unknowns(const InteractionStats& stats, const Settings& settings, Reconstructor& result) {
  std::vector<ActuatorPosition> positions;
  std::vector<std::size_t> masters = indices_below(stats.live.size());
  if (!settings.positions.empty()) {
    positions = picked(settings.positions, stats.live);
    masters = find_masters(positions, stats, settings.slaved_below, result.slaved);
  }
  Dense modes;
  if (settings.basis == Basis::karhunen_loeve) modes = karhunen_loeve(picked(positions, masters));
  if (settings.basis == Basis::given) modes = select_columns(settings.modes, picked(stats.live, masters));
  if (settings.basis != Basis::none) keep_first(modes, settings.keep);
  if (!result.slaved.empty())
    modes = modes.empty() ? slaving(positions, masters) : product(modes, slaving(positions, masters));
  for (std::size_t mode = 0; mode < modes.rows; ++mode) {
    if (const double length = length_of(modes.row(mode)); length > 0) scale(modes.row(mode), 1 / length);
  }
  result.dead = stats.dead;
  return {stats.live, modes, modes};
}

Unknowns measured_unknowns(const InteractionStats& stats, const Settings& settings, Reconstructor& result) {
  Unknowns unknowns{all_but(result.actuators, settings.metadata.unused_actuators, "actuator")};
  unknowns.commands = select_columns(settings.modes, unknowns.driven);
  keep_first(unknowns.commands, settings.keep);
  unknowns.columns = Dense(unknowns.commands.rows, stats.live.size());
  for (std::size_t i = 0; i < stats.live.size() && stats.live[i] < unknowns.commands.rows; ++i) {
    const std::size_t mode = stats.live[i];
    const double length = length_of(unknowns.commands.row(mode));
    if (length == 0) continue;
    scale(unknowns.commands.row(mode), 1 / length);
    unknowns.columns(mode, i) = 1 / length;
  }
  if (!stats.dead.empty())
    result.warnings.push_back("the sensor does not see these modes, counting from 0: " + describe_list(stats.dead));
  return unknowns;
}

algebra::Eigensystem decompose(const Interaction& interaction, const InteractionStats& stats,
                               const Unknowns& unknowns) {
  Dense gram(stats.live.size(), stats.live.size());
  for (std::size_t first = 0; first < stats.slopes.size(); first += block_slopes)
    algebra::add_gram(gram, live_block(interaction, stats, first, block_slopes));
  if (!unknowns.columns.empty()) {
    algebra::mirror_lower(gram);
    gram = product(product(unknowns.columns, gram), transposed(unknowns.columns));
  }
  algebra::Eigensystem system = algebra::eigensystem(std::move(gram));
  system.values.resize(std::min(system.values.size(), stats.slopes.size()));
  for (double& value : system.values) value = std::sqrt(std::max(value, 0.0));
  return system;
}

void check_for_noise(const Interaction& interaction, const InteractionStats& stats, bool is_measured_on_modes,
                     std::vector<std::string>& warnings) {
  const auto refuse = [](const std::string& evidence) {
    throw InputError("the interaction matrix is pure noise, as when the mirror does not move: " + evidence,
                     "check the mirror, and measure it again with a larger amplitude or more frames; if the matrix is "
                     "meant to be random, say --noise 0");
  };
  if (const std::optional<std::size_t> patterns = patterns_in_noise(interaction, stats.slopes, stats.live)) {
    const std::string shared = fmt::format("apart from {} pattern{} that its columns share, such as jitter or drift, ",
                                           *patterns, *patterns == 1 ? "" : "s");
    refuse((*patterns == 0 ? "" : shared) +
           "neighbouring slopes are unrelated, and it has the singular values of a random matrix");
  }
  const MixedNoise mixed = mixed_noise_in(interaction, stats.slopes, stats.live);
  // Without the modes, it may also be a synthetic matrix of a chosen spectrum, which nothing can tell from that noise.
  if (mixed == MixedNoise::certain && is_measured_on_modes)
    refuse("its slopes are unrelated in any order, like those of noise that has been multiplied by modes");
  if (mixed != MixedNoise::ruled_out) {
    warnings.emplace_back(
        "neighbouring slopes are unrelated, so the interaction matrix is only noise, as when the mirror does not move, "
        "unless it is synthetic or its slopes are in no spatial order; run tau0 calibrate check before you close the "
        "loop");
  }
}

/// Whether each column is a mode, and the default truncation would drop some of them.
bool loses_modes(const Interaction& interaction, const InteractionStats& stats, const Settings& settings,
                 std::span<const double> values) {
  if (settings.condition || settings.tikhonov || !(values[0] > default_condition * values.back())) return false;
  if (settings.basis != Basis::none) return settings.basis == Basis::measured;
  return !settings.keep && settings.positions.empty() && !stats.is_sparse &&
         !is_local(interaction, stats.slopes, stats.live);
}

/// A mode's slopes may be small only by its unit, or as tip's are beside a high order's. So each one that is more than
/// noise is scaled to the strongest's response. Returns the rms of the factors.
double equalise_modes(const Interaction& interaction, const InteractionStats& stats, Unknowns& unknowns) {
  if (unknowns.columns.empty()) unknowns.commands = unknowns.columns = algebra::identity(stats.live.size());
  const auto response_of = [&](std::size_t mode) { return algebra::dot(unknowns.columns.row(mode), stats.responses); };
  const double strongest = std::ranges::max(mapped(indices_below(unknowns.columns.rows), response_of));
  const double before = length_of(unknowns.columns.values);
  for (std::size_t mode = 0; mode < unknowns.columns.rows; ++mode) {
    const std::span<double> weights = unknowns.columns.row(mode);
    const auto own = static_cast<std::size_t>(std::ranges::max_element(weights) - weights.begin());
    if (weights[own] == 0 || !is_wavefront(interaction, stats.slopes, stats.live[own])) continue;
    const double factor = strongest / response_of(mode);
    scale(weights, factor);
    scale(unknowns.commands.row(mode), factor);
  }
  return length_of(unknowns.columns.values) / before;
}

void check_gains(std::span<const double> gains, std::size_t needed, std::size_t most) {
  if (gains.empty()) return;
  if (gains.size() < needed || gains.size() > most) {
    throw InputError(fmt::format("there are {} modal gains, but {} modes are in use", gains.size(), needed),
                     "give one for each mode");
  }
  for (std::size_t mode = 0; mode < gains.size(); ++mode) {
    if (!(gains[mode] >= 0) || !std::isfinite(gains[mode]))
      throw InputError(fmt::format("the gain of mode {} is {}, but must be finite and at least 0", mode, gains[mode]));
  }
  if (std::ranges::max(gains.first(needed)) == 0) throw InputError("the gain of every mode in use is 0");
}

/// The matrix M of R = M·Dᵀ.
Dense inverse_gram(Dense vectors, const Unknowns& unknowns, const Settings& settings, const Reconstructor& result) {
  const bool has_basis = settings.basis != Basis::none;
  check_gains(settings.gains, has_basis ? unknowns.commands.rows : result.kept,
              std::max(result.actuators, settings.modes.rows));
  const double damping = settings.tikhonov.value_or(0) * result.singular_values[0];
  vectors.resize_rows(result.kept);
  for (std::size_t mode = 0; mode < result.kept; ++mode) {
    const double gain = has_basis || settings.gains.empty() ? 1 : settings.gains[mode];
    scale(vectors.row(mode), std::sqrt(gain) / std::hypot(result.singular_values[mode], damping));
  }
  Dense inverse = algebra::gram(vectors);
  if (unknowns.commands.empty()) return inverse;
  if (has_basis && !settings.gains.empty()) {
    for (std::size_t mode = 0; mode < inverse.rows; ++mode) scale(inverse.row(mode), settings.gains[mode]);
  }
  return product(transposed(unknowns.commands), product(inverse, unknowns.columns));
}

void fill_matrix(Reconstructor& result, const Dense& inverse, const Interaction& interaction,
                 const InteractionStats& stats, std::span<const std::size_t> driven) {
  result.matrix.resize(result.actuators * result.slopes);
  double largest = 0;
  for (std::size_t first = 0; first < stats.slopes.size(); first += block_slopes) {
    const Dense block = product(inverse, transposed(live_block(interaction, stats, first, block_slopes)));
    for (std::size_t row = 0; row < block.rows; ++row) {
      for (std::size_t i = 0; i < block.columns; ++i) {
        largest = std::max(largest, std::abs(block(row, i)));
        result.matrix[driven[row] * result.slopes + stats.slopes[first + i]] = static_cast<float>(block(row, i));
      }
    }
  }
  require_f32_range(largest);
}

/// The modes' slopes, from a zonal matrix or from one that was measured on them.
ModalResponse modal_response(const Interaction& interaction, const InteractionStats& stats, const Settings& settings,
                             double noise) {
  const ControlBasis& basis = *settings.control_basis;
  const std::vector<std::size_t>& ignored = settings.metadata.unused_actuators;
  ModalResponse response{basis.modes(all_but(interaction.actuators, stats.live, "actuator"))};
  for (std::size_t k = 0; k < response.modes.rows; ++k) {
    for (const std::size_t a : ignored) response.modes(k, a) = 0;
  }
  Dense columns = settings.basis == Basis::measured ? algebra::identity(interaction.actuators)
                                                    : basis.as_applied(response.modes, {});
  columns.resize_rows(response.modes.rows);
  columns = select_columns(columns, stats.live);
  response.slopes = Dense(columns.rows, interaction.slopes);
  for (std::size_t first = 0; first < stats.slopes.size(); first += block_slopes) {
    const Dense block = product(columns, transposed(live_block(interaction, stats, first, block_slopes)));
    for (std::size_t k = 0; k < block.rows; ++k) {
      for (std::size_t i = 0; i < block.columns; ++i) response.slopes(k, stats.slopes[first + i]) = block(k, i);
    }
  }
  for (std::size_t k = 0; k < columns.rows; ++k)
    response.errors.push_back(noise * std::sqrt(stats.slopes.size()) * length_of(columns.row(k)));
  return response;
}

void invert_for_modal_loop(const Interaction& interaction, const InteractionStats& stats, const Settings& settings,
                           Reconstructor& result) {
  if (const std::size_t count = settings.control_basis->system().actuator_count(); count != result.actuators)
    throw InputError(
        fmt::format("the interaction matrix has {} actuators, but the basis has {}", result.actuators, count));
  static_cast<void>(all_but(result.actuators, settings.metadata.unused_actuators, "actuator"));
  require_memory(4.0 * sizeof(double) * static_cast<double>(result.actuators * result.slopes),
                 "inverting the interaction matrix", "use a machine with more");
  result.noise = stats.noise;
  if (settings.basis != Basis::measured) result.dead = stats.dead;
  const double noise = stats.noise * std::sqrt(result.denoised ? 1 - result.denoised->share : 1);
  const ModalResponse response = modal_response(interaction, stats, settings, noise);
  const auto kept =
      invert_modes(*settings.control_basis, response, settings.condition.value_or(default_condition), result);
  if (settings.picture != nullptr) draw_modal_response(*settings.picture, response, kept);
}

void check_settings(const Interaction& interaction, const Settings& settings, std::size_t actuators) {
  const bool is_measured = settings.basis == Basis::measured;
  if (is_measured && settings.modes.rows != interaction.actuators) {
    throw InputError(fmt::format("the interaction matrix has {} columns, but there are {} modes", interaction.actuators,
                                 settings.modes.rows));
  }
  if (settings.basis == Basis::given && settings.modes.columns != actuators) {
    throw InputError(fmt::format("the interaction matrix has {} actuators, but the modes have {}", actuators,
                                 settings.modes.columns));
  }
  if (is_measured && settings.slaved_below > 0)
    throw InputError("a matrix that was measured on modes does not tell which actuators to slave");
  const bool needs_positions = settings.basis == Basis::karhunen_loeve || settings.slaved_below > 0;
  if (needs_positions && settings.positions.empty()) {
    throw InputError("Karhunen-Loève modes and slaving need to know where the actuators are",
                     "give --grid for each mirror, or --optics");
  }
  if (!settings.positions.empty() && settings.positions.size() != actuators) {
    throw InputError(fmt::format("the interaction matrix has {} actuators, but the mirrors' grids have {}", actuators,
                                 settings.positions.size()));
  }
}

}  // namespace

void refuse_zonal_options(const Settings& settings, bool has_other_basis, bool has_gains, const std::string& cause) {
  const auto refuse = [&](const char* option, const char* cure) {
    throw InputError(fmt::format("{} is for the matrix of a zonal loop, but {}", option, cause), cure);
  };
  if (has_other_basis) refuse("--kl or --modes", "--basis alone chooses the modes of a modal loop");
  if (has_gains) refuse("--gains", "set controller.modal_gain instead");
  if (settings.tikhonov) refuse("--tikhonov", "give the weak modes a low controller.modal_gain instead");
  if (settings.slaved_below > 0) refuse("--slave", R"(list those actuators under the mirror's "slaved" instead)");
}

Reconstructor invert(const Interaction& interaction, const Settings& settings) {
  const bool is_measured = settings.basis == Basis::measured;
  Reconstructor result{.actuators = is_measured ? settings.modes.columns : interaction.actuators,
                       .slopes = interaction.slopes};
  check_settings(interaction, settings, result.actuators);
  const double squares = settings.basis == Basis::none && settings.slaved_below == 0 ? 2 : 7;
  const double copies = settings.skips_denoising || is_measured ? 1 : 2;
  const auto order = static_cast<double>(std::max(result.actuators, interaction.actuators));
  require_memory(
      order * (squares * order * sizeof(double) + copies * static_cast<double>(result.slopes * sizeof(float))),
      "inverting the interaction matrix", "use a machine with more");

  InteractionMetadata metadata = settings.metadata;
  if (is_measured) metadata.unused_actuators.clear();
  InteractionStats stats = inspect(interaction, metadata, !is_measured);
  if (!metadata.noise && !stats.is_sparse) check_for_noise(interaction, stats, is_measured, result.warnings);
  if (!settings.skips_denoising) result.denoised = denoise(interaction, stats, metadata.noise);
  if (!settings.skips_denoising && !is_measured && !result.denoised && stats.noise > 0)
    result.notes.emplace_back("not denoised: too little of the matrix can be told to be noise alone");
  Interaction inverted = interaction;
  if (result.denoised) inverted.values = result.denoised->values;
  if (settings.control_basis) {
    invert_for_modal_loop(inverted, stats, settings, result);
    return result;
  }
  Unknowns unknowns =
      is_measured ? measured_unknowns(stats, settings, result) : zonal_unknowns(stats, settings, result);
  if (is_measured) stats.noise *= length_of(unknowns.columns.values) / std::sqrt(unknowns.columns.rows);
  algebra::Eigensystem system = decompose(inverted, stats, unknowns);
  if (loses_modes(inverted, stats, settings, system.values)) {
    stats.noise *= equalise_modes(inverted, stats, unknowns);
    system = decompose(inverted, stats, unknowns);
    result.notes.emplace_back(
        "the columns are modes of unlike strength, so the singular values are those of equal ones");
  }
  result.singular_values = system.values;
  truncate(result, stats, settings);
  const Dense inverse = inverse_gram(std::move(system.vectors), unknowns, settings, result);
  fill_matrix(result, inverse, inverted, stats, unknowns.driven);

  if (settings.basis == Basis::none) return result;
  result.method += fmt::format(" on {} {}modes", unknowns.commands.rows,
                               settings.basis == Basis::karhunen_loeve ? "Karhunen-Loève " : "");
  result.basis = Dense(unknowns.commands.rows, result.actuators);
  for (std::size_t mode = 0; mode < result.basis.rows; ++mode) {
    for (std::size_t i = 0; i < unknowns.driven.size(); ++i)
      result.basis(mode, unknowns.driven[i]) = unknowns.commands(mode, i);
  }
  return result;
}

}  // namespace tau0::reconstruction
