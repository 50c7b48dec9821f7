// The steps of tau0 calibrate that work through a running controller, and what they share: their arguments, the
// display of progress, and the words for their results.
#pragma once

#include <optional>
#include <string>

#include "rtc/cli/arguments.hpp"
#include "rtc/tools/calibration/check.hpp"
#include "rtc/tools/calibration/interaction.hpp"
#include "rtc/tools/calibration/zero_points.hpp"
#include "rtc/tools/reconstruction/reconstructor.hpp"

namespace tau0::cli {

struct ReachOptions {
  std::string at;
  std::optional<std::string> token_file;
  calibration::RemoteLoop::Patience patience;
};

struct PokeOptions {
  std::string method{calibration::method_names[0]};
  std::optional<std::string> modes;
  std::optional<double> amplitude;
  std::optional<std::size_t> frames;

  [[nodiscard]] calibration::InteractionPlan plan(const System& system) const;
};

void add_reach(Arguments& command, ReachOptions& options);
void add_amplitude(Arguments& command, std::optional<double>& amplitude);
void add_pokes(Arguments& command, PokeOptions& options);
void add_threshold(Arguments& command, std::optional<double>& sigmas, const std::string& help);

/// Progress goes to standard error: a line that is redrawn on a terminal, and else a plain one now and then.
class ProgressDisplay final : public calibration::ProgressListener {
 public:
  ProgressDisplay();
  ProgressDisplay(const ProgressDisplay&) = delete;
  ProgressDisplay& operator=(const ProgressDisplay&) = delete;
  ~ProgressDisplay() override;

  void progress(const std::string& task, std::size_t done, std::size_t total) override;
  void warn(const std::string& text) override;
  /// A line of the results, under the step's name.
  void result(const std::string& step, const std::string& text);
  void clear();

 private:
  bool is_terminal_;
  bool is_showing_ = false;
  std::string task_;
  std::int64_t began_ns_ = 0;
  std::int64_t shown_ns_ = 0;
  std::vector<std::string> warnings_;
};

/// A controller under calibration. From here on a signal ends a step in order.
class Workbench {
 public:
  explicit Workbench(const ReachOptions& options);

  [[nodiscard]] const System& system() const noexcept { return loop.system(); }

  // These measure, and print what they found.
  std::vector<calibration::Dark> darks(std::span<const std::size_t> sensors, std::size_t frames, bool allows_light);
  std::vector<calibration::Reference> references(std::span<const std::size_t> sensors, std::size_t frames);
  std::vector<calibration::Delay> delays(std::optional<double> amplitude);
  calibration::MeasuredInteraction interaction(std::span<const calibration::Delay> delays,
                                               const calibration::InteractionPlan& plan);
  calibration::Checked check(std::span<const float> matrix, const calibration::CheckPlan& plan);

  void show(const reconstruction::Reconstructor& reconstructor);

  /// Those that the matrix was measured at, if they suit random shapes; else they are probed for.
  std::vector<double> check_amplitudes(std::span<const calibration::Delay> delays,
                                       const calibration::MeasuredInteraction& measured,
                                       const calibration::InteractionPlan& plan);
  /// Why the gain in force is too high for an integrator, if it is.
  [[nodiscard]] std::optional<Error> gain_objection(std::span<const calibration::Delay> delays, double size) const;

  ProgressDisplay display;
  calibration::RemoteLoop loop;
  calibration::Player player{loop};
};

void declare_frame(Arguments& calibrate);
void declare_measurements(Arguments& calibrate);
void declare_check(Arguments& calibrate);
void declare_all(Arguments& calibrate);

}  // namespace tau0::cli
