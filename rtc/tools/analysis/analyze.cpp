#include "rtc/tools/analysis/analyze.hpp"

#include <fmt/core.h>

#include "rtc/formats/arrays/output.hpp"
#include "rtc/tools/analysis/sections.hpp"

namespace tau0::analysis {
namespace {

constexpr std::uint64_t default_live_frames = 10'000;
constexpr std::uint64_t least_frames = 256;

struct Topic {
  std::string subject;            ///< It completes "no …", as in "no wind".
  std::vector<std::string> keys;  ///< Of analysis.json. Those that are not found stay null.
  std::unique_ptr<Section> section;
  std::string refusal;  ///< Why there is none.
};

/// In the order in which they report.
std::vector<Topic> topics_for(const Loop& loop, const std::filesystem::path& out) {
  std::vector<Topic> topics;
  const auto add = [&](const std::string& subject, const std::vector<std::string>& keys, auto make) {
    Topic& topic = topics.emplace_back(Topic{subject, keys});
    try {
      topic.section = make(loop);
    } catch (const InputError& error) {
      topic.refusal = refusal_of(subject, error);
    }
  };
  add("r0 or sensor gains", {"r0_m", "seeing_arcsec", "outer_scale_m", "centroid_gain", "pairs", "sensors"},
      make_slope_section);
  add("wind", {"wind_speed_m_s", "wind_direction_deg", "coherence_time_ms", "winds"}, make_wind_section);
  if (loop.system.sensors.size() > 1) add("turbulence profile", {"profile"}, make_profile_section);
  add("spectra, vibrations or Strehl ratio",
      {"vibrations", "other_peaks", "optical_gain", "noise_rms", "residual_rms", "bandwidth_hz", "strehl", "image",
       "rejection", "modes"},
      [&](const Loop& same) { return make_modal_section(same, out); });
  return topics;
}

}  // namespace

std::string analyze(InputOptions options, const std::filesystem::path& out) {
  if (options.at && !options.frames) options.frames = default_live_frames;
  Input input(options);
  with_context("--out", [&] { prepare_folder(out); });
  const std::vector<Topic> topics = topics_for(input.loop(), out);
  while (const Block* block = input.next()) {
    for (const Topic& topic : topics) {
      if (topic.section) topic.section->add(*block);
    }
  }
  const Account& account = input.account();
  if (account.used < least_frames) {
    throw InputError(fmt::format("{} is too short: {} of its {} frames can be used, but an analysis needs {}",
                                 input.loop().source, account.used, account.total, least_frames),
                     "take several seconds of frames that were sent; held and dropped ones have no slopes");
  }
  Findings findings(input.loop(), account);
  for (const Topic& topic : topics) {
    for (const std::string& key : topic.keys) findings.put(key, nullptr);
    if (topic.section) findings.attempt(topic.subject, [&] { topic.section->conclude(findings); });
    if (!topic.refusal.empty()) findings.limit(topic.refusal);
  }
  write_text(out / "analysis.json", findings.json());
  write_text(out / "analysis.html", findings.page());
  return findings.summary();
}

}  // namespace tau0::analysis
