// Checks a reconstructor against the real mirrors and sensors, with the loop open.
//
// A reconstructor is not meant to return every shape, since it leaves modes out. So random shapes are first played and
// reconstructed, which gives shapes that it does claim. Those must then come back as they are: from their slopes, and
// once more through the mirrors. Only the matrix is needed, however it was made.
#include <fmt/format.h>

#include <cmath>

#include "rtc/base/ranges.hpp"
#include "rtc/model/output_laws.hpp"
#include "rtc/tools/calibration/mirror_measurements.hpp"
#include "rtc/tools/reconstruction/derived_config.hpp"
#include "rtc/tools/reconstruction/drawing.hpp"
#include "rtc/tools/reconstruction/significance.hpp"

namespace tau0::calibration {
namespace {

constexpr std::size_t checked_shapes = 12;
constexpr double least_likeness = 0.8;
constexpr double good_likeness = 0.9;
constexpr double least_size = 0.2;
constexpr double most_size = 1.5;
constexpr double wanted_snr = 50;  // Signal to noise, in sums of squares.
constexpr double least_snr = 2;
constexpr double most_averaged_frames = 32;
constexpr std::size_t most_miswired = 16;  // More have a common cause, and are not listed.
constexpr double gain_margin = 0.9;        // Of the gain at which the loop goes unstable.
constexpr const char* not_safe = "the loop is not safe to close: ";

/// A row for each of the shapes.
using Rows = std::vector<float>;

class ReconstructorCheck {
 public:
  /// It plays shapes on these mirrors. If it `keeps_apart`, each shape is reconstructed on its own mirror alone.
  ReconstructorCheck(PokeSequencer& sequencer, std::span<const float> matrix, StepTiming timing,
                     std::span<const double> amplitudes, std::vector<std::size_t> mirrors, bool keeps_apart)
      : sequencer_(sequencer),
        system_(sequencer.loop().system()),
        matrix_(matrix),
        timing_(timing),
        mirrors_(std::move(mirrors)),
        keeps_apart_(keeps_apart) {
    for (const std::size_t m : mirrors_) played_actuators_ += system_.mirrors[m].actuators;
    for (std::size_t m = 0; m < system_.mirrors.size(); ++m)
      amplitudes_.insert(amplitudes_.end(), system_.mirrors[m].actuators, amplitudes[m]);
  }

  [[nodiscard]] Rows random_shapes() const {
    Rows shapes(checked_shapes * amplitudes_.size());
    // The mirrors move in separate shapes, or their signals would add up to more than was found linear.
    for (std::size_t i = 0; i < mirrors_.size(); ++i) {
      const std::size_t m = mirrors_[i];
      for (std::size_t k = i % checked_shapes; k < checked_shapes; k += mirrors_.size()) {
        for (std::size_t a = system_.first_actuator(m); a < system_.first_actuator(m + 1); ++a) {
          const auto size = std::min(static_cast<float>(amplitudes_[a]), sequencer_.loop().stroke().headroom[a]);
          shapes[k * amplitudes_.size() + a] = size * random_sign(2 + k, a);
        }
      }
    }
    return shapes;
  }

  [[nodiscard]] Rows reconstruct(const Rows& slopes) const {
    const std::size_t count = system_.slope_count();
    Rows shapes = random_shapes();
    for (std::size_t a = 0; a < amplitudes_.size(); ++a) {
      for (std::size_t k = 0; k < checked_shapes; ++k) {
        if (keeps_apart_ && shapes[k * amplitudes_.size() + a] == 0) continue;
        shapes[k * amplitudes_.size() + a] =
            static_cast<float>(dot(matrix_.subspan(a * count, count), std::span(slopes).subspan(k * count, count)));
      }
    }
    return shapes;
  }

  /// The slopes of the shapes, as if they had been played at their own size. They are in fact scaled to the mirrors'
  /// amplitudes, so a matrix in the wrong unit does no harm.
  MeasurementPair respond(const Rows& shapes, const std::string& task) {
    double largest = INFINITY;
    double squares = 0;
    for (std::size_t at = 0; at < shapes.size(); ++at) {
      const std::size_t a = at % amplitudes_.size();
      squares += std::pow(shapes[at] / amplitudes_[a], 2) / static_cast<double>(checked_shapes * played_actuators_);
      if (headroom(a) > 0 && shapes[at] != 0) largest = std::min(largest, headroom(a) / std::abs(shapes[at]));
    }
    if (!std::isfinite(squares) || !std::isfinite(largest))
      throw Error(fmt::format("{}the matrix is zero, or makes nothing of the slopes", not_safe),
                  "run tau0 calibrate all");
    double scale =
        usual_signal_ == 0 ? 1 : std::min(largest, 1 / std::sqrt(squares * static_cast<double>(mirrors_.size())));
    MeasurementPair slopes = play(shapes, scale, task);
    if (usual_signal_ == 0) {
      usual_signal_ = std::max(slopes.signal(), slopes.noise());
    } else if (const double wanted = std::sqrt(usual_signal_ / std::max(slopes.signal(), slopes.noise()));
               wanted < 0.6 || (wanted > 2 && largest > 2 * scale)) {
      // Smooth shapes make small slopes.
      scale = std::min(largest, scale * std::min(wanted, 8.0));
      slopes = play(shapes, scale, task);
    }
    if (slopes.signal() < wanted_snr / 2 * slopes.noise()) {
      const double needed = wanted_snr * slopes.noise() / std::max(slopes.signal(), slopes.noise() / wanted_snr);
      frames_ = static_cast<std::size_t>(std::min(most_averaged_frames, needed * static_cast<double>(frames_)));
      slopes = play(shapes, scale, task);
    }
    for (Rows* rows : {&slopes.first, &slopes.second}) {
      for (float& value : *rows) value = static_cast<float>(value / scale);
    }
    return slopes;
  }

  /// Actuators that come back with an error larger than what was played, such as swapped or reversed ones. A few
  /// would not show in the whole.
  [[nodiscard]] std::vector<std::size_t> misplaced(const Rows& played, const MeasurementPair& slopes,
                                                   double size) const {
    const MeasurementPair back{reconstruct(slopes.first), reconstruct(slopes.second)};
    std::vector<double> powers(amplitudes_.size());
    std::vector<double> errors(amplitudes_.size());
    for (std::size_t at = 0; at < played.size(); ++at) {
      const double first = back.first[at] / std::max(size, 1.0) - played[at];
      const double second = back.second[at] / std::max(size, 1.0) - played[at];
      powers[at % powers.size()] += std::pow(played[at], 2);
      errors[at % powers.size()] += first * second - (first - second) * (first - second);
    }
    std::vector<std::size_t> found;
    for (std::size_t m = 0; m < system_.mirrors.size(); ++m) {
      const auto own = std::span(powers).subspan(system_.first_actuator(m), system_.mirrors[m].actuators);
      const double usual = lower_quantile(std::vector(own.begin(), own.end()), 0.5);
      for (std::size_t a = system_.first_actuator(m); a < system_.first_actuator(m + 1); ++a) {
        if (headroom(a) > 0 && powers[a] > usual / 4 && errors[a] > 1.2 * powers[a]) found.push_back(a);
      }
    }
    return found;
  }

  /// How much of each actuator's motion comes back.
  void draw_sizes(const Rows& played, const MeasurementPair& slopes, std::span<const std::size_t> crossed_out) const {
    const Rows back = reconstruct(slopes.second);
    std::vector<reconstruction::Regression> fits(amplitudes_.size());
    for (std::size_t at = 0; at < played.size(); ++at) fits[at % fits.size()].add(back[at], played[at]);
    const std::vector<double> sizes = mapped(fits, &reconstruction::Regression::factor);
    reconstruction::draw_actuators(sequencer_.loop().listener().picture, "Share that comes back", "misplaced",
                                   system_.mirrors, sizes, crossed_out, 1);
  }

 private:
  /// 0 for an actuator that is at its limit, and is left there.
  [[nodiscard]] double headroom(std::size_t actuator) const {
    const Stroke& stroke = sequencer_.loop().stroke();
    if (stroke.headroom[actuator] < amplitudes_[actuator] / 2) return 0;
    return std::min<double>(stroke.headroom[actuator],
                            std::max<double>(4 * stroke.max_step[actuator], amplitudes_[actuator]));
  }

  [[nodiscard]] MeasurementPair play(const Rows& shapes, double scale, const std::string& task) const {
    const auto source = [&](std::size_t index, std::span<float> shape) {
      for (std::size_t a = 0; a < shape.size(); ++a) {
        const double most = sequencer_.loop().stroke().headroom[a];
        shape[a] = static_cast<float>(std::clamp(scale * shapes[index * shape.size() + a], -most, most));
      }
    };
    return sequencer_.measure_twice({task, checked_shapes, source, timing_, frames_});
  }

  PokeSequencer& sequencer_;
  const System& system_;
  std::span<const float> matrix_;
  StepTiming timing_;
  std::vector<std::size_t> mirrors_;
  bool keeps_apart_;
  std::size_t played_actuators_ = 0;
  std::vector<double> amplitudes_;  ///< Of each actuator.
  double usual_signal_ = 0;         ///< Of the random shapes, which is within the linear range.
  std::size_t frames_ = 1;
};

void require_snr(const MeasurementPair& slopes) {
  if (slopes.signal() > least_snr * slopes.noise()) return;
  throw Error(fmt::format("{}the shapes that the matrix makes hardly show in the slopes", not_safe),
              "it may be ill-conditioned, and so mostly make shapes that the sensors cannot see: keep fewer modes. Or "
              "there is too little light");
}

struct CheckRounds {
  Rows claimed;
  MeasurementPair seen;
  MeasurementPair again;
  CheckResult check;
};

CheckRounds play_rounds(ReconstructorCheck& test, const std::string& task) {
  Rows claimed = test.reconstruct(test.respond(test.random_shapes(), task + " 1 of 3").first);
  MeasurementPair seen = test.respond(claimed, task + " 2 of 3");
  require_snr(seen);
  MeasurementPair again = test.respond(test.reconstruct(seen.first), task + " 3 of 3");
  require_snr(again);
  // The first of what was seen has gone into the shapes, noise and all, so they are compared with the second.
  const double shared = (dot(seen.second, again.first) + dot(seen.second, again.second)) / 2;
  const CheckResult check{shared / seen.signal(),
                          std::clamp(shared / std::sqrt(seen.signal() * again.signal()), -1.0, 1.0)};
  return {std::move(claimed), std::move(seen), std::move(again), check};
}

void draw_check(html::Picture& picture, const CheckResult& check, const Rows& seen, const Rows& again) {
  constexpr std::size_t most_points = 1500;
  html::Trace points{html::Trace::Kind::dots};
  for (std::size_t at = 0; at < seen.size(); at += 1 + seen.size() / most_points)
    points.points.emplace_back(seen[at], again[at]);
  const auto [least, most] = std::ranges::minmax(points.points);
  picture.add(
      {.title = fmt::format("Check: size {:.2f}, likeness {:.2f}; both are 1 on the line", check.size, check.likeness),
       .x = html::Axis{.title = "slope of a shape", .least = 1e-30},
       .y = html::Axis{.title = "slope of its reconstruction", .least = 1e-30},
       .traces = {points,
                  html::Trace{html::Trace::Kind::line, 1, {{least.first, least.first}, {most.first, most.first}}}}});
}

void check_overall(const CheckResult& check, ProgressListener& listener) {
  if (check.likeness <= -least_likeness) {
    throw Error(fmt::format("{}shapes come back with the wrong sign, at {:.2f} of their size", not_safe, check.size),
                "the matrix needs the sign of the interaction matrix's pseudo-inverse: negate it");
  }
  if (check.likeness < least_likeness) {
    throw Error(
        fmt::format("{}shapes come back in the wrong place: their likeness is {:.2f}, but needs to be {} or more",
                    not_safe, check.likeness, least_likeness),
        "the mirror has shifted or turned since the calibration, or the matrix has x and y, an axis or the "
        "actuators in another order: calibrate again, or declare its conventions");
  }
  if (check.size < least_size || check.size > most_size) {
    throw Error(fmt::format("{}shapes come back at {:.3g} times their size", not_safe, check.size),
                "the matrix is for another unit of slopes or of commands, or the sensor's response has changed");
  }
  if (check.likeness < good_likeness)
    listener.warn(fmt::format(
        "a likeness of {:.2f} is low: the mirror may have shifted, or the modal gains differ much", check.likeness));
  if (std::abs(check.size - 1) > 0.2)
    listener.warn(
        fmt::format("shapes come back at {:.2f} times their size, which multiplies the loop's gain", check.size));
}

void check_wiring(std::span<const std::size_t> misplaced) {
  if (misplaced.empty()) return;
  if (misplaced.size() > most_miswired) {
    throw Error(
        fmt::format("{}{} actuators come back in the wrong place", not_safe, misplaced.size()),
        "the mirror has shifted or turned since the calibration, or a cable is in another socket: calibrate again");
  }
  throw Error(
      fmt::format("{}actuators {} come back reversed, or as others", not_safe,
                  reconstruction::describe_list(misplaced)),
      "check their wiring and their order. If those are right, the mirror has shifted a little: calibrate again");
}

/// A slow sensor's exposure and hold each add half its period to the delay. POLC's own term lowers an integrator's
/// gain.
std::optional<Error> unsafe_sensor_gain_error(const RemoteLoop& loop, double delay) {
  const double polc_delay = loop.is_pseudo_open() ? loop.number(reconstruction::polc_delay_key).value_or(1) : 1;
  const double loop_gain = loop.number("controller.gain").value_or(0);
  const double gain = loop_gain / (1 + loop_gain * (polc_delay - 1));
  for (std::size_t s = 0; s < loop.system().sensors.size(); ++s) {
    const Sensor& sensor = loop.system().sensors[s];
    const std::size_t coefficients = loop.optional_array(sensor_key(s, "numerator")).size() +
                                     loop.optional_array(sensor_key(s, "denominator")).size();
    if (!sensor.is_slow() || sensor.is_truth || coefficients > 2) continue;
    const std::string key = sensor_key(s, "gain");
    const double own = loop.number(key).value_or(0);
    const double critical = critical_gain(delay + sensor.rate_divisor - 1) / gain;
    if (own < gain_margin * critical) continue;
    return Error(fmt::format("{}{} is {:g}, but what \"{}\" controls goes unstable at about {:.2g}", not_safe, key, own,
                             sensor.name, critical),
                 fmt::format("before closing the loop: tau0 ctl set '{}={:.2g}'", key, 0.4 * critical));
  }
  return std::nullopt;
}

}  // namespace

std::vector<double> probe_mirrors(PokeSequencer& sequencer, std::span<const Delay> delays,
                                  std::optional<double> given) {
  const RemoteLoop& loop = sequencer.loop();
  std::vector<double> amplitudes;
  for (std::size_t m = 0; m < delays.size(); ++m) {
    const Patterns patterns = Patterns::zonal(loop.system(), loop.stroke(), m, Method::hadamard);
    const ProbeResult probe = probe_amplitude(sequencer, patterns, loop.system().mirrors[m].name, delays[m].timing,
                                              delays[m].amplitude, patterns.within_limit(given));
    amplitudes.push_back(probe.amplitude);
  }
  return amplitudes;
}

CheckResult check_reconstructor(PokeSequencer& sequencer, std::span<const float> matrix, std::span<const Delay> delays,
                                std::span<const double> amplitudes, bool is_tomographic) {
  const System& system = sequencer.loop().system();
  std::vector<std::size_t> mirrors = indices_below(system.mirrors.size());
  const auto is_steering = [&](std::size_t m) { return system.mirrors[m].actuators <= 2; };
  // Their large slopes would hide a fault of the DMs, and a jitter mirror follows what the others do.
  std::vector<std::size_t> steering;
  if (is_tomographic && !std::ranges::all_of(mirrors, is_steering)) {
    std::ranges::copy_if(mirrors, std::back_inserter(steering), [&](std::size_t m) {
      const auto rows = matrix.subspan(system.first_actuator(m) * system.slope_count(),
                                       system.mirrors[m].actuators * system.slope_count());
      return is_steering(m) && dot(rows, rows) > 0;
    });
    std::erase_if(mirrors, is_steering);
  }
  ReconstructorCheck test(sequencer, matrix, slowest_timing(delays), amplitudes, mirrors, false);
  const auto [claimed, seen, again, check] = play_rounds(test, "check");
  const auto misplaced = is_tomographic ? std::vector<std::size_t>() : test.misplaced(claimed, seen, check.size);
  draw_check(sequencer.loop().listener().picture, check, seen.second, again.first);
  if (!is_tomographic) test.draw_sizes(claimed, seen, misplaced);
  check_overall(check, sequencer.loop().listener());
  check_wiring(misplaced);
  if (!steering.empty()) {
    ReconstructorCheck of_steering(sequencer, matrix, slowest_timing(delays), amplitudes, steering, true);
    try {
      check_overall(play_rounds(of_steering, "check of the steering mirrors").check, sequencer.loop().listener());
    } catch (const Error& error) {
      throw Error(fmt::format("{}, on the mirrors of one or two actuators", error.what()), error.hint());
    }
  }
  sequencer.loop().listener().result(
      "check", fmt::format("fresh shapes come back with the right sign, {:.2f} of their size and a likeness of {:.2f}",
                           check.size, check.likeness));
  return check;
}

std::optional<Error> unsafe_gain_error(const RemoteLoop& loop, std::span<const Delay> delays,
                                       const CheckResult& check) {
  const double gain = loop.number("controller.gain").value_or(0);
  const double delay = std::ranges::max(delays, {}, &Delay::frames).frames;
  Parameters set = loop.modal_parameters();
  set.gain = 1;
  const double factor = highest_gain(loop.system(), set);
  const double critical = critical_gain(delay) / (check.size * factor);
  std::optional<Error> of_sensor =
      unsafe_sensor_gain_error(loop, reconstruction::polc_delay(loop.system(), mapped(delays, &Delay::frames)));
  if (loop.is_pseudo_open()) return of_sensor;
  if (gain < gain_margin * critical) {
    const double on_this_source = std::ranges::max(mapped(output_laws(loop.system(), set), &OutputLaw::input_gain));
    if (gain * on_this_source >= gain_margin * critical * factor) {
      loop.listener().warn(
          "controller.optical_gain is for a star, and raises the gain too far for the calibration source: set it to 1 "
          "before closing the loop on that");
    }
    return of_sensor;
  }
  return Error(
      fmt::format("{}controller.gain is {:g}, but with {:.2f} frames of delay an integrator goes unstable at {:.2f}{}",
                  not_safe, gain, delay, critical,
                  factor == 1
                      ? ""
                      : fmt::format(", since a mirror's, a block's or a mode's gain multiplies it by {:.3g}", factor)),
      fmt::format("before closing the loop: tau0 ctl set controller.gain={:.2g}", 0.4 * critical));
}

}  // namespace tau0::calibration
