#include "rtc/server/ranks/cluster_engine.hpp"

#include "rtc/base/ranges.hpp"

namespace tau0::cluster {

class ClusterEngine::RemoteSource final : public Source {
 public:
  RemoteSource(const ClusterEngine& engine, unsigned rank, std::size_t index)
      : engine_(engine), rank_(rank), index_(index) {}

  [[nodiscard]] FrameRing ring() const noexcept override {
    return FrameRing().at(nullptr, nullptr, RingLocation::other_rank);
  }
  [[nodiscard]] std::uint64_t activity() const noexcept override {
    return engine_.coordinator_.activity(rank_, index_);
  }
  [[nodiscard]] std::string_view timing_method() const noexcept override { return summary().timing_method; }
  [[nodiscard]] std::string path() const override { return summary().path; }
  [[nodiscard]] Counters counters() const override { return summary().counters; }
  [[nodiscard]] FrameRingHeader final_header() const override { return summary().header; }

 private:
  [[nodiscard]] const SourceSummary& summary() const noexcept {
    const std::optional<Summary>& reported = engine_.rank_states_[rank_].summary;
    return reported && index_ < reported->size() ? (*reported)[index_] : unknown_;
  }

  const ClusterEngine& engine_;
  unsigned rank_;
  std::size_t index_;
  SourceSummary unknown_{"not known, since its rank did not report"};
};

ClusterEngine::ClusterEngine(Ranks& ranks, const System& whole, std::vector<Share> shares, std::unique_ptr<Engine> own,
                             std::shared_ptr<const Matrix> own_matrix)
    : Engine(whole),
      ranks_(ranks),
      shares_(std::move(shares)),
      own_(std::move(own)),
      world_(ranks.open_channel()),
      tables_(System{.mirrors = whole.mirrors,
                     .precision = whole.precision,
                     .tolerance = whole.tolerance,
                     .modes = whole.modes},
              1),
      coordinator_(world_, whole),
      tallies_(shares_.size()),
      loop_(ranks, world_, shares_[0].system, *own_),
      own_matrix_(std::move(own_matrix)),
      rank_states_(shares_.size()) {
  for (unsigned rank = 0; rank < shares_.size(); ++rank)
    queues_.emplace_back(world_, rank, whole.output_count(), shares_[rank].slopes.size());
  ranks.release_world();
}

EngineInfo ClusterEngine::info() const {
  EngineInfo info = own_->info();
  info.detail += ", first of " + std::to_string(shares_.size()) + " ranks";
  return info;
}

std::unique_ptr<Source> ClusterEngine::remote_source(std::size_t sensor) {
  for (unsigned rank = 1; rank < shares_.size(); ++rank) {
    const std::vector<std::size_t>& sensors = shares_[rank].sensors;
    if (const auto found = std::ranges::find(sensors, sensor); found != sensors.end())
      return std::make_unique<RemoteSource>(*this, rank, found - sensors.begin());
  }
  return nullptr;
}

bool ClusterEngine::attempt(unsigned rank, const std::function<void()>& action) {
  try {
    action();
    return true;
  } catch (const Error&) {
    rank_states_[rank].has_failed = true;
    if (!failure_) failure_ = std::current_exception();
    return false;
  }
}

void ClusterEngine::with_rank(unsigned rank, const std::function<void()>& action) {
  if (!attempt(rank, action)) std::rethrow_exception(failure_);
}

void ClusterEngine::take_summary(unsigned rank, Message message) {
  rank_states_[rank].summary = message.take<Summary>();
  is_stop_wanted_ = true;
}

void ClusterEngine::await_answer(unsigned rank) {
  Message message;
  with_rank(rank, [&] { message = ranks_.receive(rank); });
  if (message.type() == MessageType::summary) {
    take_summary(rank, std::move(message));
    throw Error(ranks_.name_of(rank) + " has stopped");
  }
  if (const auto refusal = message.take<std::string>(); !refusal.empty())
    throw InputError(ranks_.name_of(rank) + ": " + refusal);
}

void ClusterEngine::prepare_extra(std::uint32_t /*matrix_bank*/, const Parameters& parameters) {
  tables_.prepare(system(), parameters);
  const std::uint64_t digest = digest_of_calibrations(parameters);
  if (!staged_.matches(parameters, digest)) distribute(parameters, digest);
}

void ClusterEngine::distribute(const Parameters& parameters, std::uint64_t digest) {
  const std::scoped_lock lock(message_mutex_);
  if (failure_) std::rethrow_exception(failure_);
  if (is_stop_wanted_) throw Error("a rank has stopped");
  prepared_ = {};
  const bool has_matrix = staged_.matrix.lock() != parameters.matrix;
  own_prepared_ =
      shares_[0].parameters_of(parameters, has_matrix ? shares_[0].view_of(parameters.matrix) : own_matrix_);
  while (!own_->has_adopted() && own_->is_running()) nap_ns(100 * ns_per_us);
  own_->prepare(own_prepared_);
  // One after the other, so that no answer is left unread when one is a refusal.
  for (unsigned rank = 1; rank < shares_.size(); ++rank) {
    with_rank(rank, [&] { send_parameters(ranks_, rank, shares_[rank], parameters, has_matrix, own_->version()); });
    await_answer(rank);
  }
  prepared_ = {digest, parameters.matrix};
}

void ClusterEngine::fill_tables(std::uint32_t bank, std::uint32_t /*matrix_bank*/, const Parameters& parameters) {
  tables_.fill_tables(bank, system(), parameters, {});
  const std::uint64_t digest = digest_of_calibrations(parameters);
  if (version() == 0) staged_ = {digest, parameters.matrix};
  if (!staged_.matches(parameters, digest)) {
    if (!prepared_.matches(parameters, digest)) distribute(parameters, digest);
    loop_.stage(own_prepared_);
    own_matrix_ = std::exchange(own_prepared_, {}).matrix;
    staged_ = std::exchange(prepared_, {});
  }
  share_versions_.at(bank) = own_->version();
}

void ClusterEngine::launch(Wiring& wiring, const ThreadPlan& threads, const LoopSettings& settings) {
  const std::scoped_lock lock(message_mutex_);
  std::ranges::fill(rank_states_, RankState{Summary{}});  // Until it has started, a rank has nothing to tell.
  is_stop_wanted_ = false;
  coordinator_.begin_run(++run_);
  combiner_.emplace(wiring, settings,
                    Combiner::Setup{run_, shares_, queues_, coordinator_, tables_, share_versions_, tallies_});
  loop_.start(run_, picked(wiring.sources(), shares_[0].sensors), threads, &*combiner_);
  is_failure_reported_ = true;  // By this function, if it comes now.
  for (unsigned rank = 1; rank < shares_.size(); ++rank) {
    rank_states_[rank] = {};
    with_rank(rank, [&] { ranks_.send(rank, Message::of(MessageType::start, run_)); });
  }
  for (unsigned rank = 1; rank < shares_.size(); ++rank) await_answer(rank);
  is_failure_reported_ = false;
  combiner_->open();
}

bool ClusterEngine::has_failed() {
  // If the lock is taken, another thread is talking to the ranks, and will notice.
  if (const std::unique_lock lock(message_mutex_, std::try_to_lock); lock) {
    for (unsigned rank = 1; rank < shares_.size() && !failure_; ++rank) {
      if (rank_states_[rank].summary) continue;
      attempt(rank, [&] {
        ranks_.require_alive(rank);
        if (ranks_.has_message(rank)) take_summary(rank, ranks_.expect(rank, MessageType::summary));
      });
    }
    if (failure_) return true;
  }
  return !own_->is_running();
}

std::string ClusterEngine::cause_of_failure() {
  try {
    const std::unique_lock lock(message_mutex_, std::try_to_lock);
    if (lock && failure_) std::rethrow_exception(failure_);
  } catch (const Error& error) {
    return error.what();
  }
  return own_->cause_of_failure();
}

void ClusterEngine::join() {
  const std::scoped_lock lock(message_mutex_);
  attempt(0, [&] { loop_.stop(); });
  for (unsigned rank = 1; rank < shares_.size(); ++rank) {
    if (rank_states_[rank].summary || rank_states_[rank].has_failed) continue;
    attempt(rank, [&] {
      ranks_.send(rank, Message(MessageType::stop));
      Message message = ranks_.receive(rank);
      while (message.type() != MessageType::summary) message = ranks_.receive(rank);
      take_summary(rank, std::move(message));
    });
  }
  if (failure_ && !std::exchange(is_failure_reported_, true)) std::rethrow_exception(failure_);
}

}  // namespace tau0::cluster
