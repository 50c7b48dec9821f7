// Times the ranks' exchange of one vector beside a bare MPI_Reduce of it.
#include "rtc/base/pages.hpp"
#include "rtc/base/wide_vectors.hpp"
#include "rtc/realtime/loop/real_time_thread.hpp"
#include "rtc/server/ranks/exchange.hpp"
#include "rtc/tools/bench/rank_benchmark.hpp"

namespace tau0::bench {
namespace {

TAU0_WIDE_VECTORS void add_parts(const float* one, const float* other, std::span<float> sum) noexcept {
  for (std::size_t a = 0; a < sum.size(); ++a) sum[a] = one[a] + other[a];
}

CommandRing make_ring(cluster::World& world, std::size_t actuators) {
  const CommandRing shape(nullptr, actuators, 1);
  const auto memory = std::make_shared<Pages>(shape.bytes());
  world.keep(memory);
  return shape.at(memory->bytes().data());
}

class ExchangeTrial {
 public:
  ExchangeTrial(cluster::Ranks& ranks, std::size_t actuators, bool is_dedicated)
      : ranks_(ranks),
        world_(ranks.open_channel()),
        is_dedicated_(is_dedicated),
        ring_(make_ring(world_, actuators)),
        sender_(world_, ring_, 0),
        sum_(actuators) {
    for (unsigned rank = 0; ranks.is_root() && rank < ranks.size(); ++rank)
      queues_.emplace_back(world_, rank, actuators, 1);
  }
  ExchangeTrial(const ExchangeTrial&) = delete;
  ExchangeTrial& operator=(const ExchangeTrial&) = delete;
  ~ExchangeTrial() { ranks_.release_world(); }

  /// The first fifth are for warming up.
  double median_us(bool is_ours, std::size_t calls) {
    std::vector<double> times_us;
    for (std::size_t call = 0; call < calls + calls / 4; ++call) {
      prepare_call();
      const std::int64_t start_ns = now_ns();
      is_ours ? exchange() : world_.reduce(part_, sum_);
      if (call >= calls / 4) times_us.push_back(us_since(start_ns));
      if (is_ours) sender_.send_slopes(true);
      const float wanted = part_[0] * static_cast<float>(ranks_.size());
      is_right_ = is_right_ && (!ranks_.is_root() || std::ranges::count(sum_, wanted) == std::ssize(sum_));
    }
    return median_of(times_us);
  }
  [[nodiscard]] bool is_right() const noexcept { return is_right_; }

 private:
  void poll_queues() noexcept {
    world_.progress();
    for (cluster::ResultQueue& queue : queues_) queue.gather(0, 0);
  }

  /// The last call's slopes are waited for. The vector is new for each call, as it is in the loop.
  void prepare_call() {
    const auto is_open = [](const cluster::ResultQueue& queue) {
      return queue[cluster::results_in_flight - 1].slopes_slot->is_busy();
    };
    for (poll_queues(); sender_.freed() < entry_ || std::ranges::any_of(queues_, is_open); poll_queues())
      relax(is_dedicated_);
    ranks_.progress_messages(now_ns());
    part_ = ring_.command(entry_);
    std::ranges::fill(part_, static_cast<float>(++calls_ % 1024));
    world_.barrier();
  }

  void exchange() noexcept {
    sender_.send({.frame = entry_++}, 0);
    if (queues_.empty()) return;
    const auto is_empty = [](const cluster::ResultQueue& queue) { return queue.size() == 0; };
    for (poll_queues(); std::ranges::any_of(queues_, is_empty); poll_queues()) relax(is_dedicated_);
    for (std::size_t rank = 1; rank < queues_.size(); ++rank)
      add_parts(rank == 1 ? queues_[0][0].part() : sum_.data(), queues_[rank][0].part(), sum_);
    for (cluster::ResultQueue& queue : queues_) queue.pop();
  }

  cluster::Ranks& ranks_;
  cluster::World& world_;
  bool is_dedicated_;
  CommandRing ring_;
  cluster::ResultSender sender_;
  std::vector<cluster::ResultQueue> queues_;
  std::span<float> part_;
  std::vector<float> sum_;
  std::uint32_t entry_ = 0;
  std::uint32_t calls_ = 0;
  bool is_right_ = true;
};

}  // namespace

void time_exchange(cluster::Ranks& ranks, std::size_t actuators, std::size_t rounds, std::size_t calls,
                   bool is_dedicated, Row& row) {
  ranks.flush();  // No message is delivered within a barrier.
  ExchangeTrial trial(ranks, actuators, is_dedicated);
  std::vector<double> exchange_us;
  std::vector<double> reduce_us;
  for (std::size_t round = 0; round < rounds; ++round) {
    exchange_us.push_back(trial.median_us(true, calls));
    reduce_us.push_back(trial.median_us(false, calls));
  }
  row.exchange_us = median_of(exchange_us);
  row.reduce_us = median_of(reduce_us);
  row.exchange_to_reduce = Ratio::of(exchange_us, reduce_us);
  if (!trial.is_right()) row.error = HUGE_VAL;
}

}  // namespace tau0::bench
