#include "rtc/tools/prediction/size_search.hpp"

#include <array>
#include <cmath>

namespace tau0::prediction {
namespace {

// These keep a fit to seconds, and a predictor's weights to a few megabytes.
constexpr std::array<std::size_t, 3> local_sources{13, 29, 57};
constexpr std::size_t most_own_terms = 480;
constexpr std::size_t most_shared_terms = 2600;
constexpr double least_regularisation = 1e-4;

// A predictor also follows the sensor's aliasing, which the measured residual counts as a gain. It does so less with
// all sources, and with more regularisation. So each is taken if it keeps this share of the gain.
constexpr double share_for_all_sources = 0.7;
constexpr double share_for_regularisation = 0.97;

struct Trial {
  FitSize size;
  double gain = 0;
};

/// One of its two numbers at a time.
Trial best_with(std::size_t sources, std::size_t most_frames, const GainOf& gain_of) {
  Trial best{{sources, std::min<std::size_t>(8, most_frames), 0.1}};
  best.gain = gain_of(best.size);
  const FitSize other{sources, best.size.frames, best.size.regularisation, true};
  if (const double gain = gain_of(other); gain > best.gain) best = {other, gain};
  const auto improves = [&](std::size_t frames, double regularisation) {
    if (frames == 0 || (frames == best.size.frames && regularisation == best.size.regularisation)) return false;
    if (regularisation < least_regularisation || regularisation >= most_regularisation) return false;
    const FitSize size{sources, frames, regularisation, best.size.is_from_newest};
    const double gain = gain_of(size);
    // A small step is not worth the time of the next.
    if (!(gain > best.gain + 0.005 * std::abs(best.gain))) return false;
    best = {size, gain};
    return true;
  };
  const auto regularise = [&] {
    const double first = best.size.regularisation;
    while (improves(best.size.frames, best.size.regularisation * 4)) continue;
    while (best.size.regularisation <= first && improves(best.size.frames, best.size.regularisation / 4)) continue;
  };
  regularise();
  const std::size_t first = best.size.frames;
  while (improves(std::min(best.size.frames * 3 / 2, most_frames), best.size.regularisation)) continue;
  while (best.size.frames <= first && improves(best.size.frames * 2 / 3, best.size.regularisation)) continue;
  if (best.size.frames != first) regularise();
  return best;
}

}  // namespace

FitSize best_size(std::size_t outputs, bool may_have_all_sources, std::size_t most_frames, const GainOf& gain_of) {
  Trial best{.gain = -HUGE_VAL};
  for (const std::size_t sources : local_sources) {
    if (sources >= outputs) break;
    const Trial own = best_with(sources, std::min(most_frames, most_own_terms / sources), gain_of);
    if (best.size.sources > 0 && !(own.gain > best.gain)) break;
    best = own;
  }
  if (may_have_all_sources) {
    const Trial all = best_with(outputs, std::min(most_frames, most_shared_terms / outputs), gain_of);
    if (best.size.sources == 0 || all.gain > share_for_all_sources * best.gain) best = all;
  }
  for (FitSize next = best.size; (next.regularisation *= 2) < most_regularisation; best.size = next) {
    if (!(gain_of(next) > share_for_regularisation * best.gain)) break;
  }
  return best.size;
}

}  // namespace tau0::prediction
