#include "rtc/tools/prediction/predict.hpp"

#include <fmt/format.h>
#include <sched.h>

#include "rtc/base/console.hpp"
#include "rtc/base/stop_signal.hpp"
#include "rtc/formats/arrays/output.hpp"
#include "rtc/formats/arrays/result_files.hpp"
#include "rtc/tools/prediction/proposal.hpp"
#include "rtc/tools/tuning/proposals.hpp"

namespace tau0::prediction {
namespace {

using analysis::Json;

constexpr std::size_t most_recorded_frames = 100'000;
constexpr std::uint64_t proposal_frames = 10'000;
constexpr std::uint64_t round_frames = 3000;
constexpr std::size_t kept_rounds = 6;
constexpr std::uint64_t trial_frames = 1000;
constexpr double most_trial_growth = 1.25;  // Of the variance. The seeing changes by less in so short a time.

/// Learning takes every processor that it may, so on the controller's machine it must leave the engine's alone.
void keep_off_the_engine(const std::string& at, const control::Client& client) {
  cpu_set_t allowed;
  if (!control::is_loopback(control::HostAndPort::parse(at).host) ||
      sched_getaffinity(0, sizeof allowed, &allowed) != 0)
    return;
  const Json system = Json::parse(client.get("/v1/system"));
  for (const std::size_t cpu : system.value("engine_cpus", std::vector<std::size_t>())) CPU_CLR(cpu, &allowed);
  static_cast<void>(sched_setaffinity(0, sizeof allowed, &allowed));  // It refuses to leave none.
}

bool is_predicting(const control::Client& client) {
  return Json::parse(client.status()).at("parameters").value("controller.predictor.enabled", Json()) == true;
}

/// The folder of --out, if there is one. The rounds of one command replace each other's files.
class ProposalFolder {
 public:
  explicit ProposalFolder(std::optional<std::string> out) : out_(std::move(out)) {
    if (!out_) return;
    with_context("--out", [&] {
      prepare_folder(*out_);
      files_ = ResultFiles(*out_, proposal_files());
    });
  }

  std::vector<std::string> write(const Proposal& proposal, const Json& trial = {}) {
    std::vector<std::string> words;
    if (out_ && files_) files_->replace([&] { words = proposal.write(*out_, trial); });
    return words;
  }

 private:
  std::optional<std::string> out_;
  std::optional<ResultFiles> files_;
};

void propose(const tuning::OptimizeOptions& options, const LearningOptions& learning) {
  analysis::TelemetryReader input(options.input);
  analysis::refuse_if(input.loop().obstacles.tuning);
  analysis::refuse_if(input.loop().obstacles.law);
  ProposalFolder folder(options.out);
  const LoopModel model(input.loop());
  TrainingSet training(model, most_recorded_frames);
  while (const analysis::Block* block = input.next()) training.add(*block);
  if (is_stop_requested()) throw Error("interrupted");
  const Proposal proposal(input.loop(), model, learn(model, std::move(training), learning), input.counts());
  print(proposal.summary());
  const std::vector<std::string> words = folder.write(proposal);
  print(proposal.is_worthwhile() ? tuning::how_to_apply(input.loop(), options.input.at, words)
                                 : "the proposal does no better than the law in force\n");
}

/// Rounds of --apply. Each adds to the frames of those before, for as long as the loop and the wind stay as they were.
class OnlineLearner {
 public:
  OnlineLearner(const tuning::OptimizeOptions& options, const LearningOptions& learning, const control::Client& client)
      : input_(options.input), learning_(learning), client_(client), folder_(options.out) {}

  /// False if the proposal failed its trial.
  bool run_round() {
    const analysis::FrameCounts counts = gather();
    if (is_stop_requested()) throw Error("interrupted");
    const Proposal proposal(rounds_->loop, rounds_->model, learn(rounds_->model, rounds_->training, learning_), counts);
    if (is_stop_requested()) throw Error("interrupted");
    print(proposal.summary());
    const std::optional<double> before = proposal.design().in_force;
    // If the predictor has failed meanwhile, so would one that was learnt from the same wind.
    if (!before || !proposal.is_worthwhile() || (was_predicting_ && !is_predicting(client_))) {
      folder_.write(proposal);
      print("unchanged    the proposal does no better than the law in force\n");
      return true;
    }
    const Json trial = try_out(proposal, *before);
    folder_.write(proposal, trial);
    return trial.at("outcome") == "kept";
  }

 private:
  struct Rounds {
    Rounds(analysis::Loop given, std::size_t most_frames)
        : loop(std::move(given)), model(loop), training(model, most_frames) {}

    analysis::Loop loop;
    LoopModel model;
    TrainingSet training;
  };

  /// The model follows the operator's gains and blocks. Another matrix gives another signal.
  void follow(const analysis::Loop& loop) {
    if (!loop.is_delay_stated) throw InputError("--apply needs the loop's delay", tuning::delay_hint);
    if (!loop.is_interaction_measured && loop.system.modes == 0)
      throw InputError("--apply needs the interaction matrix", "give --interaction FILE, from tau0 calibrate");
    auto next = std::make_unique<Rounds>(loop, kept_rounds * input_.frames.value_or(round_frames));
    if (rounds_ && rounds_->model.has_matrices_of(*loop.parameters) && rounds_->loop.interaction == loop.interaction)
      next->training.continue_from(std::move(rounds_->training));
    rounds_ = std::move(next);
  }

  analysis::FrameCounts gather() {
    for (;;) {
      analysis::TelemetryReader input(input_);
      follow(input.loop());
      bool has_failed = false;
      for (const analysis::Block* block = nullptr; !has_failed && (block = input.next()) != nullptr;) {
        rounds_->training.add(*block);
        has_failed = std::exchange(was_predicting_, is_predicting(client_)) && !was_predicting_;
      }
      if (!has_failed) return input.counts();
      print("fell back    the predictor is off, so the frames so far are forgotten\n");
      rounds_->training.clear();
    }
  }

  /// The coming frames' residual. It returns early if that is above the limit, and with nothing if the loop opens.
  [[nodiscard]] std::optional<double> watch(double limit) const {
    analysis::TelemetryOptions options = input_;
    options.frames = trial_frames;
    analysis::TelemetryReader input(options);
    TrainingSet watched(rounds_->model, trial_frames);
    std::optional<double> variance;
    while (const analysis::Block* block = input.next()) {
      if (block->parameters->mode != LoopMode::closed) return std::nullopt;
      watched.add(*block);
      if (const auto measured = watched.measured_variance(trial_frames)) variance = measured;
      if (variance && *variance > limit) break;
    }
    return variance;
  }

  /// The controller falls back by itself if the loop is as its model says. This is for one that is not.
  Json try_out(const Proposal& proposal, double before) {
    const TemporaryFolder scratch;
    const Json version = Json::parse(client_.set(proposal.settings(scratch.path()))).at("version");
    was_predicting_ = proposal.design().predictor.has_value();
    std::optional<double> after;
    std::string reason;
    try {
      after = watch(most_trial_growth * most_trial_growth * before);
    } catch (const Error& error) {
      reason = error.what();
    }
    if (is_stop_requested()) {
      reason = "interrupted";
    } else if (was_predicting_ && !is_predicting(client_)) {
      reason = "the predictor was turned off";
    } else if (after && *after > most_trial_growth * before) {
      reason = "the residual grew to " + proposal.rms_text(*after);
    } else if (!after && reason.empty()) {
      reason = "the loop did not stay closed for the trial";
    }
    if (!reason.empty()) static_cast<void>(client_.set(proposal.former_settings()));
    print(reason.empty()
              ? fmt::format("applied      version {}: the measured residual went from {} to {}\n", version.dump(),
                            proposal.rms_text(before), proposal.rms_text(after.value_or(before)))
              : "went back    " + reason + "\n");
    const auto rms = [](double variance) { return analysis::rounded(std::sqrt(variance)); };
    return {{"outcome", reason.empty() ? "kept" : "went back"},
            {"reason", reason},
            {"version", version},
            {"before_rms", rms(before)},
            {"after_rms", after ? Json(rms(*after)) : Json()}};
  }

  analysis::TelemetryOptions input_;
  LearningOptions learning_;
  const control::Client& client_;
  ProposalFolder folder_;
  std::unique_ptr<Rounds> rounds_;
  bool was_predicting_ = false;
};

}  // namespace

bool predict(tuning::OptimizeOptions options, const LearningOptions& learning) {
  if (options.input.at && !options.input.frames)
    options.input.frames = options.is_continuous ? round_frames : proposal_frames;
  options.input.takes_history = options.input.first_frame.has_value();
  if (options.input.at) keep_off_the_engine(*options.input.at, {*options.input.at, options.input.token_file});
  if (!options.applies) {
    propose(options, learning);
    return true;
  }
  const control::Client client = tuning::client_for_trials(options.input);
  OnlineLearner learner(options, learning, client);
  if (!options.is_continuous) return learner.run_round();
  int failed_trials = 0;
  tuning::repeat_rounds(client, [&] {
    failed_trials = learner.run_round() ? 0 : failed_trials + 1;
    return failed_trials;
  });
  return true;
}

}  // namespace tau0::prediction
