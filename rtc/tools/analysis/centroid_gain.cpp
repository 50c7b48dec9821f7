// Estimates a WFS's centroid gain, which is its slope for a tilt of one pixel, by comparing the interaction matrix with
// the DM's model. A CoG loses the spot's wings, and other centroiders have gains of their own.
#include <fmt/format.h>

#include "rtc/base/statistics.hpp"
#include "rtc/formats/arrays/array_file.hpp"
#include "rtc/tools/analysis/estimators.hpp"

namespace tau0::analysis {
namespace {

constexpr double least_model_correlation = 0.95;
constexpr Estimate usual_gain{0.97, 0.05};  // Of a CoG whose window holds the whole spot.
constexpr double gain_error_share = 0.02;

/// Sums over the x slopes of the fully lit subapertures.
struct ResponseSums {
  double measured = 0;
  double measured_near = 0;  ///< Only where the model has a response. The rest is noise.
  double modelled = 0;
  double mixed = 0;
};

/// In radians, for a command of 1; or nothing if the actuator is far.
std::optional<double> modelled_slope(const Lenslets& lenslets, Point position, const MirrorOptics& mirror,
                                     std::size_t actuator) {
  const Xy centre_m = mirror.position_m(actuator);
  const auto squared_pitches = [&](double x, double y) {
    const Xy pupil_m{(x - lenslets.across / 2.0) * lenslets.side_m, (y - lenslets.across / 2.0) * lenslets.side_m};
    const Xy there_m = lenslets.star.crossing(pupil_m, mirror.altitude_m);
    return (std::pow(there_m.x - centre_m.x, 2) + std::pow(there_m.y - centre_m.y, 2)) / std::pow(mirror.pitch_m, 2);
  };
  const double reach = std::sqrt(-7 / std::log(mirror.coupling)) + lenslets.side_m / mirror.pitch_m;
  if (squared_pitches(position.x + 0.5, position.y + 0.5) > reach * reach) return std::nullopt;
  constexpr int nodes = 6;
  double rise = 0;
  for (int node = 0; node < nodes; ++node) {
    const double y = position.y + (node + 0.5) / nodes;
    rise += std::pow(mirror.coupling, squared_pitches(position.x + 1, y)) -
            std::pow(mirror.coupling, squared_pitches(position.x, y));
  }
  return mirror.unit_m * rise / nodes / lenslets.side_m;
}

/// With the model of the first DM, if there is one.
std::optional<ResponseSums> compare_with_model(const Loop& loop, const Lenslets& lenslets) {
  if (!loop.optics || loop.interaction.empty()) return std::nullopt;
  const std::vector<MirrorOptics>& mirrors = loop.optics->mirrors;
  const auto mirror = std::ranges::find(mirrors, MirrorKind::deformable, &MirrorOptics::kind);
  if (mirror == mirrors.end()) return std::nullopt;
  const std::size_t first = loop.system.first_actuator(static_cast<std::size_t>(mirror - mirrors.begin()));
  ResponseSums sums;
  const std::size_t actuators = loop.system.actuator_count();
  for (std::size_t a = 0; a < mirror->actuator_count(); ++a) {
    ResponseSums own;
    for (std::size_t w = 0; w < lenslets.count(); ++w) {
      if (!lenslets.is_whole(w)) continue;
      const double measured = loop.interaction[(lenslets.first_slope + w) * actuators + first + a] * lenslets.pixel_rad;
      own.measured += measured * measured;
      const auto modelled = modelled_slope(lenslets, lenslets.positions[w], *mirror, a);
      if (!modelled) continue;
      own = {own.measured, own.measured_near + measured * measured, own.modelled + *modelled * *modelled,
             own.mixed + *modelled * measured};
    }
    if (own.measured_near < 0.01 * own.modelled) continue;  // A dead actuator.
    sums = {sums.measured + own.measured, sums.measured_near + own.measured_near, sums.modelled + own.modelled,
            sums.mixed + own.mixed};
  }
  return sums;
}

/// The mean of an image along a lenslet's edge, which lies at this many lenslets from the left.
double mean_on_edge(std::span<const double> image, std::size_t side, int across, int edge, int row) {
  const double per_lenslet = static_cast<double>(side) / across;
  const double x = edge * per_lenslet - 0.5;
  const std::size_t left = std::min(static_cast<std::size_t>(std::max(x, 0.0)), side - 2);
  double sum = 0;
  for (auto y = static_cast<std::size_t>(row * per_lenslet);
       static_cast<double>(y) < (row + 1) * per_lenslet && y < side; ++y) {
    const double top = std::max(static_cast<double>(y), row * per_lenslet);
    const double share = std::min(static_cast<double>(y) + 1, (row + 1) * per_lenslet) - top;
    sum += share * std::lerp(image[y * side + left], image[y * side + left + 1], x - static_cast<double>(left));
  }
  return sum / per_lenslet;
}

/// From another controller's influence functions. Nothing unless they have the interaction matrix's pattern; it
/// throws InputError if they then give an unlikely gain.
std::optional<double> gain_from_images(const Loop& loop, const Lenslets& lenslets) {
  const InfluenceImages& influence = loop.influence;
  if (!influence.images || !loop.is_interaction_zonal || loop.has_mirror_model()) return std::nullopt;
  const std::size_t side = influence.images->shape().back();
  if (side < 3 * static_cast<std::size_t>(lenslets.across)) return std::nullopt;
  std::vector<double> image(side * side);
  std::vector<double> peaks;
  ResponseSums sums;
  for (std::size_t a = 0; a < influence.images->shape().front(); ++a) {
    influence.images->read(a * image.size(), std::span(image));
    for (double& value : image) value = std::isfinite(value) ? value : 0;
    peaks.push_back(std::max(std::ranges::max(image), -std::ranges::min(image)));
    for (std::size_t w = 0; w < lenslets.count(); ++w) {
      if (lenslets.lit[w] < 1) continue;
      const auto [x, y] = lenslets.positions[w];
      const double modelled =
          (mean_on_edge(image, side, lenslets.across, x + 1, y) - mean_on_edge(image, side, lenslets.across, x, y)) /
          lenslets.side_m;
      const std::size_t at = (lenslets.first_slope + w) * loop.system.actuator_count() + influence.first_actuator + a;
      const double measured = loop.interaction[at] * lenslets.pixel_rad;
      sums = {sums.measured + measured * measured, 0, sums.modelled + modelled * modelled,
              sums.mixed + modelled * measured};
    }
  }
  if (!(std::abs(sums.mixed) > least_model_correlation * std::sqrt(sums.measured * sums.modelled))) return std::nullopt;
  // A command in metres is the height of its own actuator, whatever poke the images show. They and the commands may be
  // of the mirror's surface, which makes twice the path.
  const double gain = std::abs(sums.mixed) / sums.modelled * (influence.has_commands_in_metres ? median(peaks) : 1);
  if (gain > 0.7 && gain < 2.8) return gain > 1.4 ? gain / 2 : gain;
  throw InputError(fmt::format("the interaction matrix is {:.2g} times what the influence functions give", gain),
                   "check the slopes' unit, the pixel scale and the diameter; the commands need the BUNIT m, or else "
                   "the influence functions need to be in metres for a command of 1");
}

/// For one that is not plain.
std::string_view centroider_words(const Loop& loop, std::size_t sensor) {
  const Centroider kind = loop.system.sensors[sensor].centroider;
  if (kind != Centroider::centre_of_gravity) return name_of(kind);
  return loop.parameters->sensors[sensor].thresholds_windows() ? "thresholded" : "plug-in's";
}

std::string why_no_model(const Loop& loop) {
  std::string cause = loop.interaction.empty()
                          ? "there is no interaction matrix"
                          : "there is no model of the mirrors to hold the interaction matrix against";
  if (loop.is_outside && !loop.has_mirror_model())
    cause += ": give --optics FILE, or an AOT file with an INFLUENCE_FUNCTION that fits it";
  return cause;
}

}  // namespace

CentroidGain find_centroid_gain(const Loop& loop, const Lenslets& lenslets, bool was_closed) {
  const bool is_plain = loop.has_plain_centroids(lenslets.sensor);
  if (const auto gain = gain_from_images(loop, lenslets)) return {{*gain, gain_error_share * *gain}, ""};
  std::string warning = why_no_model(loop);
  if (const auto response = compare_with_model(loop, lenslets)) {
    const double mixed = std::abs(response->mixed);
    const double correlation = mixed / std::sqrt(response->measured_near * response->modelled);
    // A reconstructor's inverse lacks the modes that were dropped, so the model is fitted to it and not the reverse.
    const double gain = loop.is_interaction_zonal ? mixed / response->modelled : response->measured / mixed;
    const bool is_likely = gain > (is_plain ? 0.7 : 0.1) && gain < (is_plain ? 1.15 : 2);
    if (is_likely && (correlation >= least_model_correlation || !loop.is_interaction_zonal))
      return {{gain, gain_error_share * gain}, ""};
    warning =
        fmt::format("the {} is {:.2f} times the optics' model, with a correlation of {:.2f}",
                    loop.is_interaction_measured ? "interaction matrix" : "reconstructor's inverse", gain, correlation);
    if (!loop.is_interaction_measured && was_closed)
      throw InputError(warning, "give --interaction FILE, and check pixel_arcsec and the mirror's unit_m");
    if (loop.is_interaction_measured && !is_likely)
      throw InputError(warning, "check pixel_arcsec, the diameter and the mirror's unit_m");
  }
  if (!is_plain) {
    throw InputError(fmt::format("the {} centroider has a gain of its own, and {}",
                                 centroider_words(loop, lenslets.sensor), warning),
                     "give --optics FILE and --interaction FILE");
  }
  return {usual_gain, fmt::format("the centroids' gain is taken to be {} ± {}, since {}", usual_gain.value,
                                  usual_gain.error, warning)};
}

}  // namespace tau0::analysis
