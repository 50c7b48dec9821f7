#include "rtc/tools/reconstruction/reconstructor.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "rtc/base/error.hpp"
#include "rtc/formats/arrays/fits_writer.hpp"

namespace tau0::reconstruction {
namespace {

std::string describe_spectrum(std::span<const double> values, std::size_t kept) {
  std::string text =
      fmt::format("singular values: {} of {} kept, from {:.4g} to {:.4g} (median {:.4g}): condition {:.4g}\n", kept,
                  values.size(), values[0], values[kept - 1], values[kept / 2], values[0] / values[kept - 1]);
  if (kept < values.size()) {
    constexpr std::size_t most_shown = 6;
    const auto dropped = values.subspan(kept);
    text += fmt::format("dropped: {:.3g}{}\n", fmt::join(dropped.first(std::min(dropped.size(), most_shown)), ", "),
                        dropped.size() > most_shown ? fmt::format(" and on to {:.3g}", dropped.back()) : "");
  }
  return text;
}

std::string describe_denoising(const Denoised& denoised) {
  std::string text =
      fmt::format("denoised: removed {:.3g} rms from the {:.1f}% of the entries that are far from their actuator\n",
                  denoised.rms, 100 * denoised.share);
  if (denoised.patterns + denoised.whole_actuators.size() + denoised.whole_slopes.size() == 0) return text;
  return text + fmt::format("kept whole: actuators {}, slopes {}, shared patterns {}\n",
                            denoised.whole_actuators.size(), denoised.whole_slopes.size(), denoised.patterns);
}

std::string denoising_json(const std::optional<Denoised>& denoised) {
  if (!denoised) return "null";
  return fmt::format(R"({{"share": {:.4f}, "rms": {:.7g}, "noise_floor": {:.7g}, "patterns": {}, )"
                     R"("whole_actuators": [{}], "whole_slopes": [{}]}})",
                     denoised->share, denoised->rms, denoised->noise_floor, denoised->patterns,
                     fmt::join(denoised->whole_actuators, ", "), fmt::join(denoised->whole_slopes, ", "));
}

}  // namespace

void require_f32_range(double largest) {
  if (largest < 1e-30 || largest > 1e30) {
    throw InputError(
        fmt::format("the reconstructor's largest entry would be {:.2g}, too {} for the controller's f32 sums", largest,
                    largest > 1 ? "huge" : "small"),
        "check the units of the interaction matrix");
  }
}

std::string describe_list(std::span<const std::size_t> rising) {
  std::string text;
  for (std::size_t first = 0, end = 0; first < rising.size(); first = end) {
    for (end = first + 1; end < rising.size() && rising[end] == rising[end - 1] + 1;) ++end;
    if (end - first == 2) --end;
    text += fmt::format("{}{}", first == 0 ? "" : ", ", rising[first]);
    if (end - first > 1) text += fmt::format(" to {}", rising[end - 1]);
  }
  return text;
}

std::string summary(const Reconstructor& reconstructor) {
  const bool is_modal = reconstructor.modes > 0;
  std::string text = fmt::format("{} {} × {} slopes, by {}\n", reconstructor.matrix.size() / reconstructor.slopes,
                                 is_modal ? "modes" : "actuators", reconstructor.slopes, reconstructor.method);
  if (reconstructor.kept > 0 && !is_modal) text += describe_spectrum(reconstructor.singular_values, reconstructor.kept);
  for (const std::string& note : reconstructor.notes) text += note + "\n";
  for (const auto& [name, first, count] : reconstructor.blocks) {
    text += fmt::format("{}{} {} to {}{}", first == 0 ? "blocks: " : "", name, first, first + count - 1,
                        first + count == reconstructor.modes ? "\n" : ", ");
  }
  if (reconstructor.noise > 0) text += fmt::format("noise of an entry: {:.3g}\n", reconstructor.noise);
  if (reconstructor.denoised) text += describe_denoising(*reconstructor.denoised);
  const auto list = [&](const char* kind, const std::vector<std::size_t>& actuators) {
    if (actuators.empty()) return;
    text += fmt::format("{} {} actuator{}, counting from 0: {}\n", actuators.size(), kind,
                        actuators.size() == 1 ? "" : "s", describe_list(actuators));
  };
  list("dead", reconstructor.dead);
  list("slaved", reconstructor.slaved);
  return text;
}

std::filesystem::path side_file(const std::filesystem::path& path) {
  return path.string() + ".json";
}

void write(const std::filesystem::path& path, const Reconstructor& reconstructor) {
  // The large file is whole before either appears.
  const bool is_modal = reconstructor.modes > 0;
  FitsWriter matrix(path, {reconstructor.matrix.size() / reconstructor.slopes, reconstructor.slopes},
                    is_modal ? "reconstructor, modes x slopes" : "reconstructor, actuators x slopes");
  const std::string modal_keys = is_modal ? fmt::format("  \"modes\": {},\n  \"unseen\": [{}],\n", reconstructor.modes,
                                                        fmt::join(reconstructor.unseen, ", "))
                                          : "";
  matrix.append(reconstructor.matrix);
  PendingFile side(side_file(path));
  write_text(
      side.path(),
      fmt::format("{{\n  \"format\": 1,\n  \"method\": \"{}\",\n  \"actuators\": {},\n  \"slopes\": {},\n{}"
                  "  \"kept\": {},\n  \"noise\": {:.7g},\n  \"dead\": [{}],\n  \"slaved\": [{}],\n"
                  "  \"denoised\": {},\n  \"singular_values\": [{:.7g}]\n}}\n",
                  reconstructor.method, reconstructor.actuators, reconstructor.slopes, modal_keys, reconstructor.kept,
                  reconstructor.noise, fmt::join(reconstructor.dead, ", "), fmt::join(reconstructor.slaved, ", "),
                  denoising_json(reconstructor.denoised), fmt::join(reconstructor.singular_values, ", ")));
  matrix.commit();
  side.commit();
}

}  // namespace tau0::reconstruction
