// Measures an interaction matrix, a mirror at a time.
#include <fmt/format.h>

#include <cmath>

#include "rtc/base/memory_check.hpp"
#include "rtc/base/ranges.hpp"
#include "rtc/base/statistics.hpp"
#include "rtc/tools/calibration/mirror_measurements.hpp"
#include "rtc/tools/calibration/sensor_measurements.hpp"
#include "rtc/tools/calibration/slow_sensors.hpp"
#include "rtc/tools/reconstruction/drawing.hpp"
#include "rtc/tools/reconstruction/inputs.hpp"

namespace tau0::calibration {
namespace {

constexpr double wanted_error_share = 0.04;
constexpr double warned_error_share = 0.25;
// A saturated response counts as optical gain there, and scales the reference slopes of the NCPA.
constexpr double modal_loop_shortfall = 0.015;
constexpr double most_chosen_frames = 64;
constexpr double faint_share = 0.01;  // Of a typical response: below it an actuator is dead, however low the noise.
// Where errors gather, a dead actuator's column has up to about three times the blanks' power.
constexpr double gathered_excess = 4;
constexpr double most_gathered_share = 0.04;  // Of a typical response, since the amplitude keeps the error that low.
constexpr std::size_t many_actuators = 16;

/// The modes that move this mirror more than any other, relative to each mirror's limit.
std::vector<std::size_t> modes_of(const RemoteLoop& loop, const algebra::Dense& modes, std::size_t mirror) {
  const System& system = loop.system();
  std::vector<std::size_t> own;
  for (std::size_t mode = 0; mode < modes.rows; ++mode) {
    std::vector<double> shares(system.mirrors.size());
    for (std::size_t m = 0; m < shares.size(); ++m) {
      for (const double value : modes.row(mode).subspan(system.first_actuator(m), system.mirrors[m].actuators))
        shares[m] = std::max(shares[m], std::abs(value));
      shares[m] /= loop.number(mirror_key(m, "limit")).value_or(1);
    }
    if (shares[mirror] > 0 && std::ranges::max_element(shares) == shares.begin() + static_cast<std::ptrdiff_t>(mirror))
      own.push_back(mode);
  }
  return own;
}

/// One mirror's columns, from the choice of an amplitude to the list of dead ones.
class MirrorInteraction {
 public:
  MirrorInteraction(PokeSequencer& sequencer, std::size_t mirror, Patterns patterns, const StepTiming& timing)
      : sequencer_(sequencer),
        name_(sequencer.loop().system().mirrors[mirror].name),
        patterns_(std::move(patterns)),
        timing_(timing),
        run_{.mirror = mirror, .shapes = patterns_.count()} {}

  void plan(const InteractionPlan& plan, double start) {
    if (plan.options.amplitude && *plan.options.amplitude > patterns_.most_amplitude() * (1 + 1e-4)) {
      throw InputError(fmt::format("--amplitude: found {:g}, but the limit of mirror \"{}\" leaves room for {:.4g}",
                                   *plan.options.amplitude, name_, patterns_.most_amplitude()));
    }
    const auto members = static_cast<double>(patterns_.columns().size());
    const std::optional<double> given = patterns_.within_limit(plan.options.amplitude);
    ProbeResult probe;
    double column_signal = 0;
    if (plan.method == Method::push_pull && plan.modes.rows == 0) {
      // One actuator's few slopes would drown among the rest, so all are moved. One alone can go twice as far.
      const RemoteLoop& loop = sequencer_.loop();
      const Patterns all = Patterns::zonal(loop.system(), loop.stroke(), run_.mirror, Method::hadamard);
      const double leverage = patterns_.columns().size() >= many_actuators ? 2 : 1;
      probe = probe_amplitude(sequencer_, all, name_, timing_, start, given ? std::optional(*given / leverage) : given);
      run_.amplitude = given.value_or(std::min(leverage * probe.amplitude, patterns_.safe_amplitude()));
      column_signal = probe.all.signal / members * std::pow(run_.amplitude / probe.amplitude, 2);
    } else {
      probe = probe_amplitude(sequencer_, patterns_, name_, timing_, start, given,
                              plan.responses.empty() ? usual_shortfall : modal_loop_shortfall);
      run_.amplitude = probe.amplitude;
      column_signal =
          probe.all.signal * (plan.method == Method::hadamard ? static_cast<double>(run_.shapes) / members : 1);
    }
    const double needed =
        column_signal > 0 ? probe.all.noise / column_signal / std::pow(wanted_error_share, 2) : INFINITY;
    run_.frames =
        plan.options.frames.value_or(static_cast<std::size_t>(std::clamp(std::round(needed), 1.0, most_chosen_frames)));
  }

  // Frames far apart differ by more drift, so a shape is held only as long as its settling makes worth while, and
  // the whole set goes round again.
  void measure() {
    const std::size_t slopes = sequencer_.loop().system().slope_count();
    const std::size_t at_once = std::clamp<std::size_t>(2 * (timing_.settled - timing_.first_seen), 1, run_.frames);
    const std::size_t rounds = (run_.frames + at_once - 1) / at_once;
    run_.frames = rounds * at_once;
    rows_.resize(run_.shapes * slopes);
    const auto source = [&](std::size_t index, std::span<float> shape) {
      patterns_.fill(index % run_.shapes, run_.amplitude, shape);
    };
    sequencer_.push_and_pull({"interaction of " + name_, rounds * run_.shapes, source, timing_, at_once},
                             [&](std::size_t index, std::span<const float> response) {
                               add_scaled(row(index % run_.shapes), response, 1 / static_cast<double>(rounds));
                             });
    patterns_.decode(rows_);
  }

  void store(MeasuredInteraction& result) {
    const std::vector<std::size_t>& columns = patterns_.columns();
    double noise = 0;
    for (std::size_t blank = columns.size(); blank < run_.shapes; ++blank)
      noise += dot(row(blank), row(blank)) / static_cast<double>(run_.shapes - columns.size());
    std::vector<double> signals(columns.size());
    for (std::size_t member = 0; member < columns.size(); ++member)
      signals[member] = dot(row(member), row(member)) - noise;
    const double typical = lower_quantile(signals, 0.75);
    const double gathered = std::min(gathered_excess * noise, most_gathered_share * most_gathered_share * typical);
    const double faint = std::max(faint_share * faint_share * typical, patterns_.gathers_errors() ? gathered : 0);
    const double least = noise * std::max(1.0, 8 / std::sqrt(static_cast<double>(result.slopes)));
    run_.error_share = typical > 0 ? std::sqrt(noise / typical) : INFINITY;
    if (!(typical > least)) draw_against_noise(noise);
    check_signal(typical > least);

    std::vector<double> weights;
    for (std::size_t member = 0; member < columns.size(); ++member) {
      const double weight = patterns_.weight(member, run_.amplitude);
      if (weight == 0 || signals[member] <= faint || (signals[member] <= least && !has_peak(member))) continue;
      std::erase(result.dead, columns[member]);
      weights.push_back(weight);
      result.errors[columns[member]] = std::sqrt(noise) / weight;
      for (std::size_t s = 0; s < result.slopes; ++s)
        result.values[s * result.columns + columns[member]] = static_cast<float>(row(member)[s] / weight);
    }
    run_.column_length = std::sqrt(typical) / lower_quantile(weights, 0.5);
    run_.noise = std::sqrt(noise / static_cast<double>(result.slopes)) / lower_quantile(weights, 0.5);
    result.runs.push_back(run_);
  }

  /// Whether these slopes respond to the mirror at all.
  [[nodiscard]] bool shows_in(std::size_t first_slope, std::size_t count) {
    const std::size_t members = patterns_.columns().size();
    double moved = 0;
    double blank = 0;
    for (std::size_t index = 0; index < run_.shapes; ++index) {
      const std::span<const float> part = row(index).subspan(first_slope, count);
      (index < members ? moved : blank) += dot(part, part);
    }
    return moved / static_cast<double>(members) > 2 * blank / static_cast<double>(run_.shapes - members);
  }

 private:
  [[nodiscard]] std::span<float> row(std::size_t index) {
    const std::size_t slopes = rows_.size() / run_.shapes;
    return std::span(rows_).subspan(index * slopes, slopes);
  }

  /// An actuator at the pupil's edge may move a few slopes clearly, and yet have less power than the noise of all.
  [[nodiscard]] bool has_peak(std::size_t member) {
    if (patterns_.gathers_errors()) return false;
    constexpr float least_medians = 15;  // Ten standard deviations.
    const auto size = [](float value) { return std::abs(value); };
    const auto slope = static_cast<std::size_t>(std::ranges::max_element(row(member), {}, size) - row(member).begin());
    const auto sizes = mapped(indices_below(run_.shapes), [&](std::size_t index) { return size(row(index)[slope]); });
    return sizes[member] > least_medians * median(sizes);
  }

  void draw_against_noise(double noise) {
    html::Trace trace{html::Trace::Kind::dots};
    for (std::size_t member = 0; const std::size_t column : patterns_.columns()) {
      trace.points.emplace_back(column, std::sqrt(dot(row(member), row(member))));
      ++member;
    }
    sequencer_.loop().listener().picture.add({.title = "Response of " + name_,
                                              .x = html::Axis{"number"},
                                              .y = html::Axis{.least = 1e-30},
                                              .traces = {trace},
                                              .rules = {html::Rule{false, std::sqrt(noise), "noise"}}});
  }

  void check_signal(bool stands_out) const {
    const char* cure = "use more light, more --frames, or --method hadamard";
    if (!stands_out) {
      throw Error(fmt::format("most of mirror \"{}\" does not move, or too little to stand out of the noise at an "
                              "amplitude of {:.3g}",
                              name_, run_.amplitude),
                  fmt::format("check its cables and its driver; or {}", cure));
    }
    if (run_.error_share > warned_error_share) {
      sequencer_.loop().listener().warn(
          fmt::format("the columns of mirror \"{}\" have errors of {:.0f}%: {}", name_, 100 * run_.error_share, cure));
    }
  }

  PokeSequencer& sequencer_;
  std::string name_;
  Patterns patterns_;
  StepTiming timing_;
  MirrorRun run_;
  std::vector<float> rows_;
};

algebra::Dense load_modes(const std::string& file, const System& system) {
  const std::size_t actuators = system.actuator_count();
  algebra::Dense modes = reconstruction::read_modes(file, system.mirrors);
  if (modes.columns != actuators) {
    throw InputError(fmt::format("{} is {} × {}, but needs to be {} × modes, for all mirrors' actuators", file,
                                 modes.columns, modes.rows, actuators),
                     modes.rows == actuators ? "it looks transposed" : "");
  }
  if (std::ranges::all_of(modes.values, [](double value) { return value == 0; }))
    throw InputError(file + " is all zeros");
  return modes;
}

/// They count as dead, though nothing may be wrong with them.
void warn_of_unmoved(const RemoteLoop& loop) {
  const Stroke& stroke = loop.stroke();
  for (const bool is_active : {false, true}) {
    std::vector<std::size_t> unmoved = indices_below(stroke.base.size());
    std::erase_if(unmoved, [&](std::size_t a) { return stroke.headroom[a] > 0 || stroke.is_active[a] != is_active; });
    if (unmoved.empty()) continue;
    loop.listener().warn(fmt::format(
        "these actuators {}, so they were not measured: {}. Calibrate again once that changes",
        is_active ? "have their offset at a limit" : "are disabled or slaved", reconstruction::describe_list(unmoved)));
  }
}

/// A second measurement, in modes, leaves the unseen ones to the inversion to report.
void report_interaction(const RemoteLoop& loop, const MeasuredInteraction& measured, bool is_second) {
  warn_of_unmoved(loop);
  for (const MirrorRun& run : measured.runs) {
    loop.listener().result(is_second ? "modes" : "interaction",
                           fmt::format("{}: {} shapes at ±{:.3g}, {} frame{} of each sign; errors of {:.2g}%",
                                       loop.system().mirrors[run.mirror].name, run.shapes, run.amplitude, run.frames,
                                       run.frames == 1 ? "" : "s", 100 * run.error_share));
  }
  if (is_second) return;
  const std::size_t dead = measured.dead.size();
  const std::string kind =
      fmt::format("{}{}", measured.is_modal ? "unseen mode" : "dead actuator", dead == 1 ? "" : "s");
  loop.listener().result("", dead == 0
                                 ? fmt::format("no {}", kind)
                                 : fmt::format("{} {}: {}", dead, kind, reconstruction::describe_list(measured.dead)));
}

}  // namespace

InteractionPlan::InteractionPlan(const PokeOptions& pokes, const System& system)
    : options(pokes),
      method(static_cast<Method>(std::ranges::find(method_names, pokes.method) - method_names.begin())),
      mirrors(system.mirrors) {
  if (pokes.modes) modes = with_context("--modes", [&] { return load_modes(*pokes.modes, system); });
}

MeasuredInteraction measure_interaction(PokeSequencer& sequencer, std::span<const Delay> delays,
                                        const InteractionPlan& plan) {
  const RemoteLoop& loop = sequencer.loop();
  const System& system = loop.system();
  const bool is_modal = plan.modes.rows > 0;
  MeasuredInteraction result{system.slope_count(), is_modal ? plan.modes.rows : system.actuator_count(), is_modal};
  require_memory(3.0 * sizeof(float) * static_cast<double>(result.slopes * result.columns), "the interaction matrix",
                 "calibrate from another machine, with --at");
  result.values.resize(result.slopes * result.columns);
  result.errors.resize(result.columns);
  result.dead = indices_below(result.columns);

  std::vector<bool> sees = mapped(system.sensors, &Sensor::is_truth);
  for (std::size_t m = 0; m < system.mirrors.size(); ++m) {
    std::vector<std::size_t> modes = modes_of(loop, plan.modes, m);
    if (is_modal && modes.empty()) continue;
    MirrorInteraction part(
        sequencer, m,
        is_modal ? Patterns::modal(loop.stroke(), plan.modes, plan.responses, std::move(modes), plan.method)
                 : Patterns::zonal(system, loop.stroke(), m, plan.method),
        is_modal ? slowest_timing(delays) : delays[m].timing);
    part.plan(plan, delays[m].amplitude);
    part.measure();
    part.store(result);
    for (std::size_t s = 0; s < sees.size(); ++s)
      sees[s] = sees[s] || part.shows_in(system.first_slope(s), system.sensors[s].slope_count());
  }
  if (plan.responses.empty()) {
    const reconstruction::Interaction view{result.slopes, result.columns, result.values};
    draw_interaction(loop.listener().picture, view);
    draw_responses(loop.listener().picture, view, is_modal ? std::span<const Mirror>() : plan.mirrors, result.dead);
  }
  if (const auto blind = std::ranges::find(sees, false); blind != sees.end()) {
    throw Error(fmt::format("sensor \"{}\" sees no mirror move",
                            system.sensors[static_cast<std::size_t>(blind - sees.begin())].name),
                "check that it has light, that the light passes the mirrors, and that its camera sends fresh frames");
  }
  require_light(sequencer.loop(), poked_sensors(system));
  report_interaction(loop, result, !plan.responses.empty());
  return result;
}

}  // namespace tau0::calibration
