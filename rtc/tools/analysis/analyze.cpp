#include "rtc/tools/analysis/analyze.hpp"

#include <fmt/format.h>

#include "rtc/formats/arrays/output.hpp"
#include "rtc/formats/arrays/result_files.hpp"
#include "rtc/tools/analysis/estimators.hpp"

namespace tau0::analysis {
namespace {

constexpr std::uint64_t default_live_frames = 10'000;
constexpr std::uint64_t least_frames = 256;

struct Topic {
  std::string subject;            ///< It completes "no …", as in "no wind".
  std::vector<std::string> keys;  ///< In analysis.json; null unless they are estimated.
  std::unique_ptr<Estimator> estimator;
  std::string refusal;  ///< Why there is no estimator.
};

/// In the order in which they report.
std::vector<Topic> topics_for(const Loop& loop, const std::filesystem::path& out) {
  std::vector<Topic> topics;
  const auto add = [&](const std::string& subject, const std::vector<std::string>& keys, auto make) {
    Topic& topic = topics.emplace_back(Topic{subject, keys});
    try {
      topic.estimator = make(loop);
    } catch (const InputError& error) {
      topic.refusal = refusal_of(subject, error);
    }
  };
  add(has_shack_hartmann(loop) || loop.obstacles.lenslets ? "r0 or sensor gains" : "outer scale or sensor gains",
      {"r0_m", "seeing_arcsec", "outer_scale_m", "centroid_gain", "pairs", "sensors"}, make_slope_estimator);
  add("wind", {"wind_speed_m_s", "wind_direction_deg", "coherence_time_ms", "winds"}, make_wind_estimator);
  if (loop.obstacles.lenslets) topics.back().refusal = "no wind, for the same reason";
  if (loop.system.sensors.size() > 1) add("turbulence profile", {"profile"}, make_profile_estimator);
  add(has_shack_hartmann(loop) ? "spectra, vibrations or Strehl ratio" : "r0, spectra or vibrations",
      {"vibrations", "other_peaks", "optical_gain", "noise_rms", "residual_rms", "bandwidth_hz", "strehl", "image",
       "rejection", "modes", "blocks"},
      [&](const Loop& same) { return make_modal_estimator(same, out); });
  return topics;
}

void note_cone_effect(const Loop& loop, Results& results) {
  if (!results.has("sensors") || !find_lenslets(loop)[0].star.altitude_m) return;
  results.add_limit(fmt::format("{} that a laser star sees: its cone makes high layers weaker and faster",
                                results.has("profile") ? "the winds are those" : "r0 and the wind are those"));
}

}  // namespace

std::string analyze(TelemetryOptions options, const std::filesystem::path& out) {
  if (options.at && !options.frames) options.frames = default_live_frames;
  options.may_negate_slopes = true;
  TelemetryReader input(options);
  ResultFiles files = with_context("--out", [&] {
    prepare_folder(out);
    return ResultFiles(out, {"analysis.json", "analysis.html", "spectra.fits", "modes.fits", "psf.fits"});
  });
  const std::vector<Topic> topics = topics_for(input.loop(), out);
  while (const Block* block = input.next()) {
    for (const Topic& topic : topics) {
      if (topic.estimator) topic.estimator->add(*block);
    }
  }
  const FrameCounts& counts = input.counts();
  if (counts.used < least_frames) {
    throw InputError(fmt::format("{} is too short: {} of its {} frames can be used, but an analysis needs {}",
                                 input.loop().source, counts.used, counts.total, least_frames),
                     "take several seconds of frames that were sent; held and dropped ones have no slopes");
  }
  Results results(input.loop(), counts);
  files.replace([&] {
    for (const Topic& topic : topics) {
      for (const std::string& key : topic.keys) results.set(key, nullptr);
      if (topic.estimator) results.attempt(topic.subject, [&] { topic.estimator->report(results); });
      if (!topic.refusal.empty()) results.add_limit(topic.refusal);
    }
    note_cone_effect(input.loop(), results);
    write_text(out / "analysis.json", results.json());
    write_text(out / "analysis.html", results.page());
  });
  return results.summary();
}

}  // namespace tau0::analysis
