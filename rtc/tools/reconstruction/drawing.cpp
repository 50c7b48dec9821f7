#include "rtc/tools/reconstruction/drawing.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "rtc/base/ranges.hpp"
#include "rtc/tools/reconstruction/interaction_stats.hpp"

namespace tau0::reconstruction {
namespace {

using html::Trace;

constexpr std::size_t drawn_modes = 9;
constexpr double least_shown_share = 1e-4;  // Of the largest, on a logarithmic axis.

/// The first trace has the values that are not listed, and the second those that are.
std::vector<Trace> split_traces(std::span<const double> values, std::size_t first,
                                std::span<const std::size_t> listed) {
  const auto point = [&](std::size_t i) { return std::pair(static_cast<double>(first + i), values[i]); };
  return {Trace{Trace::Kind::dots, 0, mapped(all_but(values.size(), listed, "value"), point)},
          Trace{Trace::Kind::crosses, 7, mapped(listed, point)}};
}

html::Axis logarithmic(std::string title, std::span<const double> values) {
  return {.title = std::move(title),
          .is_log = true,
          .least = least_shown_share * std::max(std::ranges::max(values), 1e-30)};
}

void draw_mirror(html::Picture& picture, const std::string& title, const Mirror& mirror, std::size_t first,
                 std::span<const double> values, std::span<const std::size_t> crossed_out, double least_scale) {
  if (mirror.sites.empty()) {
    return picture.add({.title = title,
                        .x = html::Axis{"number"},
                        .y = html::Axis{.least = std::max(least_scale, 1e-30)},
                        .traces = split_traces(values, first, crossed_out)});
  }
  html::Map map(static_cast<std::size_t>(mirror.grid_size.x), static_cast<std::size_t>(mirror.grid_size.y));
  for (std::size_t a = 0; const auto& [x, y] : mirror.sites)
    map.add(static_cast<std::size_t>(x), static_cast<std::size_t>(y), static_cast<float>(values[a++]));
  map.least_scale = static_cast<float>(least_scale);
  for (const auto& [x, y] : picked(mirror.sites, crossed_out))
    map.cross_out(static_cast<std::size_t>(x), static_cast<std::size_t>(y));
  picture.add(title, map);
}

}  // namespace

void draw_actuators(html::Picture& picture, const std::string& title, const std::string& fault,
                    std::span<const Mirror> mirrors, std::span<const double> values,
                    std::span<const std::size_t> crossed_out, double least_scale) {
  const Mirror whole{"", static_cast<std::uint32_t>(values.size())};
  if (ActuatorAxes(mirrors).count() != values.size()) mirrors = {&whole, 1};
  std::size_t first = 0;
  for (std::size_t m = 0; m < mirrors.size(); first += mirrors[m++].actuators) {
    const Mirror& mirror = mirrors[m];
    std::vector<std::size_t> own;
    for (const std::size_t a : crossed_out) {
      if (a >= first && a < first + mirror.actuators) own.push_back(a - first);
    }
    const std::string name = mirror.name.empty() ? fmt::format("mirror {}", m) : mirror.name;
    const std::string place = mirrors.size() > 1 || !mirror.name.empty() ? " on " + name : "";
    draw_mirror(picture, fmt::format("{}{}{}{}", title, place, fault.empty() ? "" : "; × is ", fault), mirror, first,
                values.subspan(first, mirror.actuators), own, least_scale);
  }
}

void draw_interaction(html::Picture& picture, const Interaction& interaction) {
  html::Map map = html::Map::of_image(interaction.values, interaction.actuators);
  map.is_stretched = true;
  picture.add(
      fmt::format("Interaction matrix: {} slopes down, {} columns across", interaction.slopes, interaction.actuators),
      map);
}

void draw_responses(html::Picture& picture, const Interaction& interaction, std::span<const Mirror> mirrors,
                    std::span<const std::size_t> dead) {
  std::vector<double> lengths(interaction.actuators);
  for (std::size_t s = 0; s < interaction.slopes; ++s) {
    for (std::size_t a = 0; a < lengths.size(); ++a) {
      if (const double value = interaction.at(s, a); std::isfinite(value)) lengths[a] += value * value;
    }
  }
  for (double& length : lengths) length = std::sqrt(length);
  draw_actuators(picture, "Response of each column", "dead", mirrors, lengths, dead);
}

void draw_singular_values(html::Picture& picture, const Reconstructor& result, double noise_floor) {
  const std::vector<double>& values = result.singular_values;
  html::Chart chart{.title = fmt::format("Singular values: {} of {} kept; × is dropped", result.kept, values.size()),
                    .x = html::Axis{"number"},
                    .y = logarithmic("singular value", values),
                    .traces = split_traces(values, 0, all_but(values.size(), indices_below(result.kept), "mode")),
                    .rules = {html::Rule{true, std::max(0.0, static_cast<double>(result.kept) - 0.5), "cut"}}};
  if (noise_floor > 0) chart.rules.push_back({false, noise_floor, "noise"});
  picture.add(chart);
}

void draw_modal_response(html::Picture& picture, const ModalResponse& response, std::span<const std::size_t> kept) {
  const std::vector<double> lengths = row_lengths(response.slopes);
  html::Chart chart{
      .title = fmt::format("Modes: {} of {} kept; × is left out, and the line is noise", kept.size(), lengths.size()),
      .x = html::Axis{"mode"},
      .y = logarithmic("length of its slopes", lengths),
      .traces = split_traces(lengths, 0, all_but(lengths.size(), kept, "mode"))};
  Trace& noise = chart.traces.emplace_back(Trace{Trace::Kind::line, 1});
  for (std::size_t mode = 0; mode < response.errors.size(); ++mode) {
    if (response.errors[mode] > 0) noise.points.emplace_back(mode, response.errors[mode]);
  }
  picture.add(chart);
}

void draw_modes(html::Picture& picture, const algebra::Dense& modes, std::span<const Mirror> mirrors) {
  for (std::size_t mode = 0; mode < std::min(modes.rows, drawn_modes); ++mode)
    draw_actuators(picture, fmt::format("Mode {}", mode), "", mirrors, modes.row(mode), {});
}

}  // namespace tau0::reconstruction
