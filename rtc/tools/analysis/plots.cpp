#include "rtc/tools/analysis/plots.hpp"

#include <fmt/format.h>

#include "rtc/formats/report/chart.hpp"
#include "rtc/formats/report/markup.hpp"

namespace tau0::analysis {
namespace {

constexpr std::size_t rejection_bands = 60;  // So many are one channel wide, as many two wide, and so on.
constexpr int decades_shown = 5;
constexpr int greys = 32;

/// A chart's logarithmic axis ends at 0.001, so the values are lifted, and their labels lowered again.
std::string draw_logarithmic(html::Chart chart) {
  constexpr double lift = 1e30;
  for (html::Trace& trace : chart.traces) {
    for (auto& point : trace.points) point.second *= lift;
  }
  for (html::Rule& rule : chart.rules) rule.value *= lift;
  chart.y.label = [label = chart.y.label](double value) {
    return label ? label(value / lift) : fmt::format("{:g}", value / lift);
  };
  return html::draw(chart);
}

/// The power in each channel, over the first modes.
std::vector<double> summed(const Spectra& spectra, std::size_t count) {
  std::vector<double> sums(spectra.channels());
  for (std::size_t mode = 0; mode < count; ++mode)
    std::ranges::transform(sums, spectra.power.row(mode), sums.begin(), std::plus{});
  return sums;
}

html::Trace density_trace(const Spectra& spectra, std::size_t count, std::size_t series) {
  html::Trace trace{html::Trace::Kind::line, series};
  const std::vector<double> power = summed(spectra, count);
  for (std::size_t channel = 1; channel + 1 < power.size(); ++channel) {
    if (power[channel] > 0)
      trace.points.emplace_back(static_cast<double>(channel) * spectra.channel_hz, power[channel] / spectra.channel_hz);
  }
  return trace;
}

/// A path for each grey, with y downwards.
std::string draw_image(const Psf& psf) {
  std::array<std::string, greys> paths;
  const auto grey_at = [&](std::size_t x, std::size_t y) {
    const double light = std::max(psf.image[y * Psf::side + x], 1e-30);
    return static_cast<std::size_t>(
        std::clamp(static_cast<int>(greys * (1 + std::log10(light) / decades_shown)), 0, greys - 1));
  };
  for (std::size_t y = 0; y < Psf::side; ++y) {
    for (std::size_t x = 0, end = 0; x < Psf::side; x = end) {
      for (end = x + 1; end < Psf::side && grey_at(end, y) == grey_at(x, y);) ++end;
      paths.at(grey_at(x, y)) += fmt::format("M{} {}.5h{}", x, y, end - x);
    }
  }
  std::string drawn;
  for (std::size_t grey = 0; grey < paths.size(); ++grey)
    drawn +=
        fmt::format(R"svg(<path stroke="rgb({0},{0},{0})" d="{1}"/>)svg", grey * 255 / (greys - 1), paths.at(grey));
  const std::string svg =
      fmt::format(R"(svg viewBox="0 0 {0} {0}" shape-rendering="crispEdges" style="max-width:280px")", Psf::side);
  return html::element("figure", html::element("figcaption", "64 λ/D across, from 10⁻⁵ to 1 of a perfect star's peak") +
                                     html::element(svg, drawn));
}

}  // namespace

std::string aside(std::string_view text) {
  return html::element(R"(p class="aside")", text);
}

std::string figure_row(std::string_view figures) {
  return html::element(R"(div class="figures")", figures);
}

Rejection::Rejection(const Spectra& residual, const Spectra& open_loop) {
  const std::vector<double> after = summed(residual, residual.power.rows);
  const std::vector<double> before = summed(open_loop, open_loop.power.rows);
  for (std::size_t first = 1, end = 0; first + 1 < after.size(); first = end) {
    end = std::min(first + 1 + first / rejection_bands, after.size() - 1);
    const double left = std::accumulate(after.data() + first, after.data() + end, 0.0);
    const double given = std::accumulate(before.data() + first, before.data() + end, 0.0);
    if (!(left > 0 && given > 0)) continue;
    frequency_hz.push_back(rounded(0.5 * static_cast<double>(first + end - 1) * residual.channel_hz));
    db.push_back(rounded(10 * std::log10(left / given)));
  }
}

std::string draw_spectra(const ModalSpectra& spectra, const Modes& modes, std::size_t count,
                         std::span<const SpectralLine> lines) {
  html::Chart chart{
      .title = fmt::format("{}: {} open loop {} residual", count < modes.count() ? "The first two modes" : "All modes",
                           html::swatch(0), html::swatch(1)),
      .x = html::Axis{"frequency, Hz", true},
      .y = html::Axis{modes.is_in_nm ? "nm²/Hz" : "command²/Hz", true},
      .traces = {density_trace(spectra.open_loop, count, 0), density_trace(spectra.residual, count, 1)}};
  const double noise = std::accumulate(spectra.noise.data(), spectra.noise.data() + count, 0.0);
  if (noise > 0) chart.rules.emplace_back(html::Rule{false, 2 * noise / spectra.open_loop.rate_hz(), "noise"});
  html::Trace& marks = chart.traces.emplace_back(html::Trace{html::Trace::Kind::dots, 7});
  const std::vector<double> power = summed(spectra.open_loop, count);
  for (const SpectralLine& line : lines) {
    const double peak = power[line.channel];
    if (line.stream < count) marks.points.emplace_back(line.frequency_hz.value, peak / spectra.open_loop.channel_hz);
  }
  return draw_logarithmic(chart);
}

std::string draw_modes(const ModeVariances& variances, const std::string& unit) {
  html::Chart chart{.title = fmt::format("Each mode: {} open loop {} residual {} noise", html::swatch(0),
                                         html::swatch(1), html::swatch(2)),
                    .x = html::Axis{"mode's number + 1", true},
                    .y = html::Axis{"rms, " + unit, true}};
  if (!variances.commanded.empty()) chart.title += fmt::format(" {} commanded", html::swatch(3));
  for (const auto* series : {&variances.open_loop, &variances.residual, &variances.noise, &variances.commanded}) {
    const std::vector<double>& values = *series;
    if (values.empty()) continue;
    html::Trace& trace = chart.traces.emplace_back(html::Trace{html::Trace::Kind::line, chart.traces.size()});
    for (std::size_t mode = 0; mode < values.size(); ++mode) {
      if (values[mode] > 0) trace.points.emplace_back(mode + 1, std::sqrt(values[mode]));
    }
  }
  return draw_logarithmic(chart);
}

std::string draw_rejection(const Rejection& measured, const std::optional<Rejection>& expected) {
  const auto in_db = [](double share) { return fmt::format("{:.0f}", std::round(10 * std::log10(share)) + 0.0); };
  html::Chart chart{.title = fmt::format("Rejection: {} measured", html::swatch(0)),
                    .x = html::Axis{"frequency, Hz", true},
                    .y = html::Axis{"residual over open loop, dB", true, in_db}};
  const auto add = [&](const Rejection& curve) {
    html::Trace& trace = chart.traces.emplace_back(html::Trace{html::Trace::Kind::line, chart.traces.size()});
    for (std::size_t i = 0; i < curve.db.size(); ++i)
      trace.points.emplace_back(curve.frequency_hz[i], std::pow(10, curve.db[i] / 10));
  };
  add(measured);
  if (expected) {
    chart.title += fmt::format(" {} from the control law", html::swatch(1));
    add(*expected);
  }
  return draw_logarithmic(chart);
}

std::string draw_psf(const Psf& psf, double pixel_arcsec) {
  constexpr std::size_t centre = Psf::side / 2;
  std::vector<double> sums(centre);
  std::vector<double> counts(centre);
  for (std::size_t y = 0; y < Psf::side; ++y) {
    for (std::size_t x = 0; x < Psf::side; ++x) {
      const auto ring = static_cast<std::size_t>(
          std::lround(std::hypot(static_cast<double>(x) - centre, static_cast<double>(y) - centre)));
      if (ring >= centre) continue;
      sums[ring] += psf.image[y * Psf::side + x];
      ++counts[ring];
    }
  }
  html::Trace trace;
  for (std::size_t ring = 0; ring < centre; ++ring)
    trace.points.emplace_back(static_cast<double>(ring) * pixel_arcsec, std::max(sums[ring] / counts[ring], 1e-12));
  const html::Chart profile{.title = "Its mean profile",
                            .x = html::Axis{"from the star, arcsec"},
                            .y = html::Axis{"of a perfect star's peak", true},
                            .traces = {trace}};
  return draw_image(psf) + draw_logarithmic(profile);
}

}  // namespace tau0::analysis
