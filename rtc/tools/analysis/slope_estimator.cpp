// Estimates r0 and the subapertures' gains from the covariance of each Shack-Hartmann WFS's slopes.
#include <fmt/format.h>

#include "rtc/base/statistics.hpp"
#include "rtc/formats/report/markup.hpp"
#include "rtc/tools/analysis/estimators.hpp"
#include "rtc/tools/analysis/plots.hpp"

namespace tau0::analysis {
namespace {

constexpr double most_gain_error = 0.15;

/// Blue is below 1 and orange above; a bad subaperture is black. y goes down, as in an image.
std::string gain_map(const std::string& name, const Lenslets& lenslets, const SubapertureGains& found) {
  std::string squares;
  for (std::size_t w = 0; w < lenslets.count(); ++w) {
    const std::string colour = found.faults[w].empty() ? diverging_colour((found.gains[w].value - 1) / 0.4) : "#111";
    squares += fmt::format(R"(<rect x="{}" y="{}" width=".94" height=".94" fill="{}"><title>{}: {} {}</title></rect>)",
                           lenslets.positions[w].x, lenslets.positions[w].y, colour, w, text_of(found.gains[w]),
                           found.faults[w]);
  }
  const std::string opening =
      fmt::format(R"(svg viewBox="0 0 {0} {0}" role="img" style="max-width: 340px")", lenslets.across);
  return html::element("figure", html::element("figcaption", html::escaped(name)) + html::element(opening, squares));
}

void set_gains(Json& sensor, const SubapertureGains& found) {
  sensor["bad_windows"] = Json::array();
  for (std::size_t w = 0; w < found.gains.size(); ++w) {
    sensor["gains"]["value"].push_back(rounded(found.gains[w].value));
    sensor["gains"]["error"].push_back(rounded(found.gains[w].error));
    if (!found.faults[w].empty()) sensor["bad_windows"].push_back({{"window", w}, {"fault", found.faults[w]}});
  }
}

class SlopeEstimator final : public Estimator {
 public:
  explicit SlopeEstimator(const Loop& loop) : loop_(loop) {
    for (Lenslets& lenslets : find_lenslets(loop)) sensors_.emplace_back(std::move(lenslets));
  }

  void add(const Block& block) override {
    for (SensorCovariance& sensor : sensors_) sensor.add(block);
  }

  void report(Results& results) override {
    for (SensorCovariance& sensor : sensors_) sensor.finish();
    require_turbulence(sensors_[0]);
    std::vector<CalibratedSensor> all;
    std::vector<CalibratedSensor> alike;
    for (const SensorCovariance& sensor : sensors_) {
      CalibratedSensor& calibrated = all.emplace_back(CalibratedSensor{&sensor, std::nullopt});
      results.attempt(fmt::format("gains of sensor \"{}\"", name_of(sensor)),
                      [&] { calibrated.gains = gains_of(sensor); });
      if (calibrated.gains && sensor.lenslets().is_like(sensors_[0].lenslets())) alike.push_back(calibrated);
    }
    if (alike.empty()) alike.push_back(all[0]);
    results.attempt("r0", [&] { report_seeing(loop_, alike, results); });
    report_sensors(all, results);
  }

 private:
  [[nodiscard]] const std::string& name_of(const SensorCovariance& sensor) const {
    return loop_.system.sensors[sensor.lenslets().sensor].name;
  }

  static SubapertureGains gains_of(const SensorCovariance& sensor) {
    require_turbulence(sensor);
    SubapertureGains found = solve_gains(sensor);
    if (!(found.error < most_gain_error))
      throw InputError(fmt::format("their errors would be {:.0f}%", 100 * found.error), "take a longer run");
    return found;
  }

  void report_sensors(std::span<const CalibratedSensor> sensors, Results& results) const {
    Json list = Json::array();
    for (const Sensor& sensor : loop_.system.sensors)
      list.push_back({{"name", sensor.name}, {"noise_px", nullptr}, {"gains", nullptr}, {"bad_windows", nullptr}});
    std::string maps;
    for (const auto& [sensor, found] : sensors) {
      Json& entry = list[sensor->lenslets().sensor];
      entry["noise_px"] = rounded(std::sqrt(median(sensor->noise())));
      if (!found) continue;
      set_gains(entry, *found);
      results.add_line("gains of " + name_of(*sensor),
                       fmt::format("{:.1f}% rms about 1, each ± {:.1f}%; {} bad", 100 * found->scatter,
                                   100 * found->error, entry["bad_windows"].size()));
      maps += gain_map(name_of(*sensor), sensor->lenslets(), *found);
    }
    results.set("sensors", std::move(list));
    if (maps.empty()) return;
    results.add_html("Sensor gains",
                     figure_row(maps) + aside("From 0.6 in deep blue to 1.4 in deep orange. Bad windows are black."));
    if (2 * results.counts().closed > results.counts().used) {
      results.add_limit(
          "a closed loop shows the windows' gains as they were when the interaction matrix was measured; "
          "a later change shows in an open loop");
    }
  }

  const Loop& loop_;
  std::vector<SensorCovariance> sensors_;
};

}  // namespace

std::unique_ptr<Estimator> make_slope_estimator(const Loop& loop) {
  return std::make_unique<SlopeEstimator>(loop);
}

}  // namespace tau0::analysis
