// Gives another controller's telemetry as entries of tau0's own. Its files do not say when the loop was closed or an
// actuator at its limit, so both are told from the commands.
#include <fmt/format.h>

#include <cmath>
#include <deque>

#include "rtc/base/ranges.hpp"
#include "rtc/base/statistics.hpp"
#include "rtc/tools/analysis/outside_loop.hpp"
#include "rtc/tools/analysis/telemetry_source.hpp"

namespace tau0::analysis {
namespace {

constexpr std::int64_t longest_hold = 2;  // Over so few missing frames, the mirror is taken to have kept its shape.
constexpr int frames_to_open = 8;

double float_dot(std::span<const double> row, std::span<const float> values) {
  return std::inner_product(row.begin(), row.end(), values.begin(), 0.0);
}

/// Tells, from a few outputs, whether each frame follows the law that was fitted.
class LawMonitor {
 public:
  explicit LawMonitor(const LawFit& law) : law_(law), tolerance_(std::max(0.02, 4 * std::sqrt(law.misfit))) {
    std::vector<std::size_t> moving = indices_below(law.outputs.size());
    std::erase_if(moving, [&](std::size_t output) { return law.outputs[output].inputs.empty(); });
    outputs_ = spread(moving, 15);
  }

  void interrupt() noexcept { past_.clear(); }

  /// Nothing until it has enough frames in a row.
  std::optional<bool> follows(std::span<const float> slopes, std::span<const float> command) {
    past_.push_front(mapped(outputs_, [&](std::size_t output) {
      return Values{law_.to_outputs.empty() ? command[output] : float_dot(law_.to_outputs.row(output), command),
                    float_dot(law_.matrix.row(output), slopes)};
    }));
    if (outputs_.empty() || past_.size() <= law_.outputs[outputs_[0]].inputs.size()) return std::nullopt;
    const std::vector<double> errors = mapped(indices_below(outputs_.size()), [&](std::size_t i) {
      const OutputFit& own = law_.outputs[outputs_[i]];
      double error = past_[0][i].output - own.constant;
      for (std::size_t lag = 0; lag < own.inputs.size(); ++lag)
        error -= own.feedback[lag] * past_[lag + 1][i].output + own.inputs[lag] * past_[lag][i].input;
      return std::abs(error) / own.step_rms;
    });
    past_.pop_back();
    return median(errors) < tolerance_;
  }

 private:
  struct Values {
    double output, input;
  };

  const LawFit& law_;
  double tolerance_;
  std::vector<std::size_t> outputs_;
  std::deque<std::vector<Values>> past_;  ///< The newest first.
};

class OutsideSource final : public TelemetrySource {
 public:
  explicit OutsideSource(const TelemetryOptions& options)
      : telemetry_(open_outside_files(options)),
        found_(identify_loop(telemetry_, options)),
        frames_(telemetry_, found_.law.shift),
        monitor_(found_.law),
        slopes_(found_.slope_order.size()),
        command_(found_.loop.parameters->offset),
        modal_command_(found_.loop.system.modes) {
    auto open = std::make_shared<Parameters>(*found_.loop.parameters);
    open->mode = LoopMode::open;
    open_ = std::move(open);
  }

  [[nodiscard]] const System& system() const override { return found_.loop.system; }
  [[nodiscard]] const Loop* own_loop() const override { return &found_.loop; }
  std::shared_ptr<const Parameters> main_parameters(std::optional<std::uint32_t> /*first_frame*/) override {
    return found_.loop.parameters;
  }
  std::shared_ptr<const Parameters> parameters(std::uint64_t version) override {
    return version == 0 ? open_ : found_.loop.parameters;
  }

  std::optional<SourceEntry> next() override {
    if (!std::exchange(is_waiting_, false)) {
      if (!frames_.advance()) return std::nullopt;
      const std::int64_t gap = frames_.serial() - last_serial_.value_or(frames_.serial() - 1) - 1;
      last_serial_ = frames_.serial();
      if (gap > 0) monitor_.interrupt();
      missing_commands_ += gap;
      is_waiting_ = gap > 0 && missing_commands_ <= longest_hold;
      if (is_waiting_) return entry(Outcome::dropped_absent, static_cast<std::uint32_t>(gap));
      serial_ += static_cast<std::uint64_t>(gap);
    }
    for (std::size_t i = 0; i < slopes_.size(); ++i) {
      const std::size_t stored = found_.slope_order[i];
      slopes_[i] =
          frames_.slopes()[stored] - static_cast<float>(found_.slope_zero.empty() ? 0 : found_.slope_zero[stored]);
      slopes_[i] *= static_cast<float>(found_.slope_signs[i]);
    }
    if (found_.law.outputs.empty()) return open_loop_entry();
    saturated_ = 0;
    if (first_non_finite(frames_.command()) == command_.size()) {
      take_command();
    } else {
      monitor_.interrupt();
      if (++missing_commands_ > longest_hold) command_[0] = NAN;
    }
    return entry(Outcome::sent);
  }

  [[nodiscard]] std::vector<std::string> remarks() const override {
    if (100 * other_law_frames_ < serial_) return {};
    return {fmt::format(
        "in {} frames the commands follow another law, such as a ramp or another gain. They count as not closed, and "
        "the PSDs leave them out; --first-frame and --frames choose a part",
        other_law_frames_)};
  }

 private:
  /// The sign of the interaction matrix cannot be checked, so only the frames with the mirror at rest are used.
  SourceEntry open_loop_entry() {
    missing_commands_ = 0;
    const std::span<const float> command = frames_.command();
    const bool is_at_rest = std::ranges::equal(command, found_.lowest) || first_non_finite(command) < command.size();
    return entry(is_at_rest ? Outcome::sent : Outcome::held_missing);
  }

  void take_command() {
    const std::span<const float> command = frames_.command();
    const bool has_moved = !std::ranges::equal(command, command_);
    for (std::size_t a = 0; has_moved && a < command.size(); ++a) {
      const bool is_extreme = command[a] <= found_.lowest[a] || command[a] >= found_.highest[a];
      if (command[a] == command_[a] && is_extreme && found_.lowest[a] < found_.highest[a]) ++saturated_;
    }
    command_.assign(command.begin(), command.end());
    missing_commands_ = 0;
    const std::vector<float>& base = found_.loop.parameters->offset;
    for (std::size_t mode = 0; mode < modal_command_.size(); ++mode) {
      const auto row = found_.law.to_outputs.row(mode);
      modal_command_[mode] = static_cast<float>(float_dot(row, command) - float_dot(row, base));
    }
    if (first_non_finite(slopes_) < slopes_.size()) return monitor_.interrupt();
    const std::optional<bool> follows = found_.loop.obstacles.law ? true : monitor_.follows(frames_.slopes(), command);
    if (!follows) return;
    if (*follows && has_moved) {
      strayed_frames_ = 0;
    } else if (saturated_ == 0 || !is_closed()) {
      strayed_frames_ = std::min(strayed_frames_ + 1, frames_to_open);
    }
    if (has_moved && !is_closed()) ++other_law_frames_;
  }

  [[nodiscard]] bool is_closed() const noexcept { return strayed_frames_ < frames_to_open; }

  /// Of the present frame; or of so many before it, which are missing.
  SourceEntry entry(Outcome outcome, std::uint32_t missing = 0) {
    const EntryHead head{.serial = serial_++,
                         .version = is_closed() ? 1U : 0U,
                         .frame = frames_.number() - missing,
                         .count = std::max(missing, 1U),
                         .saturated = saturated_,
                         .outcome = outcome,
                         .mode = is_closed() ? LoopMode::closed : LoopMode::open};
    return {head, slopes_, command_, modal_command_};
  }

  OutsideTelemetry telemetry_;
  OutsideLoop found_;
  OutsideFrames frames_;
  LawMonitor monitor_;
  std::shared_ptr<const Parameters> open_;
  std::vector<float> slopes_, command_, modal_command_;
  std::uint64_t serial_ = 0;
  std::optional<std::int64_t> last_serial_;
  bool is_waiting_ = false;  ///< The present frame is still to be given, after the gap before it.
  std::int64_t missing_commands_ = longest_hold;
  std::uint32_t saturated_ = 0;
  int strayed_frames_ = frames_to_open;
  std::uint64_t other_law_frames_ = 0;
};

}  // namespace

std::unique_ptr<TelemetrySource> open_outside(const TelemetryOptions& options) {
  return std::make_unique<OutsideSource>(options);
}

}  // namespace tau0::analysis
