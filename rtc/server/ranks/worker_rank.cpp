#include "rtc/server/ranks/worker_rank.hpp"

#include <xxhash.h>

#include "rtc/base/stop_signal.hpp"
#include "rtc/model/keys.hpp"

namespace tau0::cluster {
namespace {

constexpr std::size_t floats_per_message = std::size_t{1} << 18;

/// The rows of all that a set holds for each sensor, but its matrices, which are for the root's supervisor.
std::vector<const KeyRow*> calibration_rows() {
  std::vector<const KeyRow*> rows;
  for (const KeyRow& row : all_rows()) {
    if (row.owner == Owner::sensor && row.storage != Storage::none && row.storage != Storage::shared_array)
      rows.push_back(&row);
  }
  return rows;
}

class WorkerRank {
 public:
  WorkerRank(Ranks& ranks, const Share& share, Engine& engine, Parameters parameters)
      : ranks_(ranks),
        share_(share),
        engine_(engine),
        loop_(ranks, ranks.open_channel(), share.system, engine),
        staged_(std::move(parameters)) {
    ranks.release_world();
  }

  void run(std::uint32_t number, const ThreadPlan& threads, RankSources& cameras) {
    const std::vector<Source*> sources = cameras.open(loop_);
    Summary summary;
    try {
      loop_.start(number, sources, threads);
      cameras.start();
      ranks_.send(0, Message::of(MessageType::answer, std::string()));
      follow(cameras);
      loop_.stop();
    } catch (...) {
      engine_.halt();
      ranks_.release_world();
      cameras.close();
      throw;
    }
    for (const Source* source : sources)
      summary.push_back(
          {std::string(source->timing_method()), source->path(), source->counters(), source->final_header()});
    cameras.close();
    ranks_.send(0, Message::of(MessageType::summary, summary));
  }

 private:
  void follow(RankSources& cameras) {
    for (; !is_stop_requested(); nap_ns(cameras.poll())) {
      if (!engine_.is_running()) {
        loop_.stop();  // This throws the cause, if there is one.
        throw Error("the engine ended by itself");
      }
      ranks_.require_alive(0);
      stage_up_to(loop_.version_requested());
      if (!ranks_.has_message(0)) continue;
      Message message = ranks_.receive(0);
      if (message.type() == MessageType::stop) return;
      prepare(message);
    }
  }

  void stage_up_to(std::uint64_t version) {
    if (version <= engine_.version()) return;
    loop_.stage(prepared_);
    staged_ = std::move(prepared_);
  }

  void prepare(Message& message) {
    stage_up_to(message.take<std::uint64_t>());
    Parameters next = receive_parameters(ranks_, message, share_, staged_);
    // The spare banks are in use until then.
    ranks_.wait_until(0, [&] { return engine_.has_adopted() || !engine_.is_running(); });
    try {
      engine_.prepare(next);
    } catch (const InputError& error) {
      return ranks_.send(0, Message::of(MessageType::answer, std::string(error.what())));
    }
    prepared_ = std::move(next);
    ranks_.send(0, Message::of(MessageType::answer, std::string()));
  }

  Ranks& ranks_;
  const Share& share_;
  Engine& engine_;
  ShareLoop loop_;
  Parameters staged_;
  Parameters prepared_;
};

}  // namespace

void serve(Ranks& ranks, const Share& share, Engine& engine, Parameters parameters, const ThreadPlan& threads,
           RankSources& cameras) {
  WorkerRank rank(ranks, share, engine, std::move(parameters));
  // After a signal, the root's messages may cross the summary.
  for (Message message = ranks.receive(0); message.type() != MessageType::set_up; message = ranks.receive(0)) {
    if (message.type() == MessageType::start) rank.run(message.take<std::uint32_t>(), threads, cameras);
  }
}

void send_parameters(Ranks& ranks, unsigned rank, const Share& share, const Parameters& whole, bool has_matrix,
                     std::uint64_t version_before) {
  Message first = Message::of(MessageType::update, version_before, has_matrix);
  for (const std::size_t sensor : share.sensors) {
    for (const KeyRow* row : calibration_rows())
      row->storage == Storage::scalar ? first.write(row->get(whole, sensor))
                                      : first.write(row->values.read(whole, sensor));
  }
  ranks.send(rank, first);
  if (!has_matrix) return;
  const std::shared_ptr<const Matrix> matrix = share.view_of(whole.matrix);
  const std::size_t at_once = divide_up(floats_per_message, matrix->slopes());
  for (std::size_t row = 0; row < matrix->outputs(); row += at_once) {
    std::vector<float> rows(std::min(at_once, matrix->outputs() - row) * matrix->slopes());
    static_cast<void>(matrix->rows(row, rows));
    ranks.send(rank, Message::of(MessageType::rows, rows));
  }
}

Parameters receive_parameters(Ranks& ranks, Message& first, const Share& share, Parameters parameters) {
  const auto has_matrix = first.take<bool>();
  for (std::size_t sensor = 0; sensor < parameters.sensors.size(); ++sensor) {
    for (const KeyRow* row : calibration_rows())
      row->storage == Storage::scalar ? row->set(parameters, sensor, first.take<double>())
                                      : first.read(row->values.write(parameters, sensor));
  }
  if (!has_matrix) return parameters;
  auto matrix = std::make_shared<Matrix>(share.system.actuator_count(), share.slopes.size());
  for (std::span<float> left = matrix->stored(); !left.empty();) {
    const auto rows = ranks.expect(0, MessageType::rows).take<std::vector<float>>();
    std::ranges::copy(rows, left.first(rows.size()).begin());
    left = left.subspan(rows.size());
  }
  parameters.matrix = std::move(matrix);
  return parameters;
}

std::uint64_t digest_of_calibrations(const Parameters& set) {
  std::uint64_t digest = 0;
  const auto add = [&](auto values) { digest = XXH3_64bits_withSeed(values.data(), values.size_bytes(), digest); };
  for (const KeyRow* row : calibration_rows()) {
    for (std::size_t sensor = 0; sensor < set.sensors.size(); ++sensor) {
      const double number = row->storage == Storage::scalar ? row->get(set, sensor) : 0;
      row->storage == Storage::scalar ? add(std::span(&number, 1)) : add(LiveKey{row, sensor}.stored(set));
    }
  }
  return digest;
}

}  // namespace tau0::cluster
