#include "rtc/tools/calibration/player.hpp"

#include <fmt/core.h>

#include <cmath>
#include <deque>

namespace tau0::calibration {
namespace {

constexpr double chunk_seconds = 3;
constexpr std::size_t chunk_bytes = std::size_t{32} << 20;
constexpr std::uint32_t most_lead_frames = 1 << 20;
constexpr int most_fruitless_chunks = 12;
constexpr int most_doubts = 3;

/// A shape's turn in a sequence: one sign and then the other.
struct Turn {
  std::size_t index = 0;
  int doubts = 0;
  std::size_t first_row = 0;
  std::size_t hold = 0;    ///< Rows of each sign.
  std::vector<float> odd;  ///< Half the difference of the two; empty if one was lost.
  std::vector<float> even;
};

// Each shape has its own order, so that a steady drift does not add up over them.
float leading_sign(std::size_t index) {
  return scattered_sign(0, index);
}

/// Appends the turn's rows. They are as many more as `max_step` makes the mirrors late.
void lay_out(const Player::Job& job, const Stroke& stroke, Turn& turn, std::vector<float>& rows) {
  std::vector<float> shape(stroke.base.size());
  job.source(turn.index, shape);
  float steps = 1;
  for (std::size_t a = 0; a < shape.size(); ++a) {
    const float before = rows.empty() ? 0 : std::abs(rows[rows.size() - shape.size() + a]);
    steps = std::max(steps, 1.001F * (std::abs(shape[a]) + std::max(before, std::abs(shape[a]))) / stroke.max_step[a]);
  }
  turn.first_row = rows.size() / shape.size();
  turn.hold = static_cast<std::size_t>(std::ceil(steps)) - 1 + job.timing.settled - job.timing.first_seen + job.frames;
  for (const float sign : {leading_sign(turn.index), -leading_sign(turn.index)}) {
    for (std::size_t row = 0; row < turn.hold; ++row) {
      for (const float value : shape) rows.push_back(sign * value);
    }
  }
}

/// The mean of the frames that saw nothing but these rows; empty if they are fewer than half of those wanted.
std::vector<float> settled_mean(const Take& take, const Player::Job& job, std::size_t first_row, std::size_t hold) {
  std::vector<float> sum;
  std::size_t count = 0;
  std::size_t steady = 0;
  for (std::size_t row = first_row; row < first_row + hold; ++row) {
    steady = take.is_commanded[row] ? steady + 1 : 0;
    const std::vector<float>& slopes = take.slopes[row + job.timing.first_seen];
    if (steady <= job.timing.settled - job.timing.first_seen || slopes.empty()) continue;
    sum.resize(slopes.size());
    add_scaled(sum, slopes, 1);
    ++count;
  }
  if (2 * count < job.frames) return {};
  for (float& value : sum) value /= static_cast<float>(count);
  return sum;
}

void evaluate(const Take& take, const Player::Job& job, Turn& turn) {
  const std::vector<float> led = settled_mean(take, job, turn.first_row, turn.hold);
  const std::vector<float> followed = settled_mean(take, job, turn.first_row + turn.hold, turn.hold);
  if (led.empty() || followed.empty()) return;
  for (std::size_t s = 0; s < led.size(); ++s) {
    turn.odd.push_back(leading_sign(turn.index) * (led[s] - followed[s]) / 2);
    turn.even.push_back((led[s] + followed[s]) / 2);
  }
}

/// Push and pull should lie either side of the same slopes for all shapes. Where they do not, a command came late or
/// not at all, or the light flickered: things that the controller cannot know.
void doubt_outliers(std::vector<Turn>& turns, const std::vector<float>& middle) {
  std::vector<double> departures;
  std::vector<Turn*> whole;
  for (Turn& turn : turns) {
    if (turn.odd.empty()) continue;
    add_scaled(turn.even, middle, -1);
    departures.push_back(dot(turn.even, turn.even));
    whole.push_back(&turn);
  }
  const double usual = quantile(departures, 0.5);
  for (std::size_t t = 0; t < whole.size(); ++t) {
    Turn& turn = *whole[t];
    if (departures[t] > 5 * usual + 0.03 * dot(turn.odd, turn.odd) && turn.doubts++ < most_doubts) turn.odd.clear();
  }
}

/// For each slope, the median of the turns' even parts; empty if there are too few for that.
std::vector<float> middle_of(const std::vector<Turn>& turns, std::size_t slopes) {
  std::vector<float> middle;
  for (std::size_t s = 0; s < slopes; ++s) {
    std::vector<float> values;
    for (const Turn& turn : turns) {
      if (!turn.even.empty() && values.size() < 63) values.push_back(turn.even[s]);
    }
    if (values.size() < 5) return {};
    middle.push_back(quantile(std::move(values), 0.5));
  }
  return middle;
}

}  // namespace

float scattered_sign(std::uint64_t stream, std::uint64_t index) noexcept {
  std::uint64_t bits = (stream << 32 ^ index) + 0x9e3779b97f4a7c15;  // Steele, Lea and Flood's SplitMix64.
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits >> 63 == 0 ? 1.0F : -1.0F;
}

// How many frames an upload takes is learnt by trying, since the rate may be anything.
std::uint32_t Player::start(std::span<const float> rows) {
  const std::size_t actuators = loop_.system().actuator_count();
  const Setting sequence = loop_.upload("disturbance.sequence", {rows.size() / actuators, actuators}, rows);
  for (; lead_frames_ < most_lead_frames; lead_frames_ *= 2) {
    const std::uint32_t newest = loop_.catch_up();
    const std::uint32_t first = newest + lead_frames_;
    try {
      const std::uint32_t taken =
          loop_.set(std::array{sequence, Setting{"disturbance.first_frame", std::to_string(first)}});
      const std::int64_t spent = static_cast<std::int32_t>(taken - newest);
      if (spent > lead_frames_) continue;
      lead_frames_ = static_cast<std::uint32_t>(std::max<std::int64_t>(2 * spent + 4, lead_frames_ / 2));
      return first;
    } catch (const Error& error) {
      if (!std::string_view(error.what()).starts_with("disturbance.first_frame")) throw;
    }
  }
  throw Error("the controller's frames run ahead of every sequence that is sent to it");
}

void Player::follow(std::span<const float> rows, std::uint32_t first, Take& take,
                    const std::function<void(double)>& report) {
  const Stroke& stroke = loop_.stroke();
  const auto length = static_cast<std::int64_t>(take.slopes.size());
  std::int64_t reached = INT32_MIN;
  bool has_restarted = false;
  bool is_refused = false;
  while (reached < length && !has_restarted) {
    loop_.read_frames([&](const LoopFrame& frame) {
      const std::int64_t row = static_cast<std::int32_t>(frame.head.frame - first);
      has_restarted = has_restarted || row < reached;
      if (has_restarted) return;
      reached = row + frame.head.count;
      const bool is_sent = losses_.admits(frame);
      if (frame.head.outcome == Outcome::sent) is_refused = !is_sent;
      for (std::int64_t at = std::max<std::int64_t>(row, 0); at < std::min(reached, length); ++at) {
        const auto index = static_cast<std::size_t>(at);
        const auto rest = rows.subspan(std::min(rows.size(), index * stroke.base.size()));
        take.is_commanded[index] = !is_refused && stroke.has_shape(frame.command, rest);
        if (is_sent) take.slopes[index].assign(frame.slopes.begin(), frame.slopes.end());
      }
    });
    report(std::clamp(static_cast<double>(reached) / static_cast<double>(length), 0.0, 1.0));
  }
  if (has_restarted) loop_.set(std::array{Setting{"disturbance.sequence", "null"}});
}

Take Player::play(std::span<const float> rows, std::size_t tail) {
  return play(rows, tail, [](double) {});
}

Take Player::play(std::span<const float> rows, std::size_t tail, const std::function<void(double)>& report) {
  const System& system = loop_.system();
  const std::size_t count = rows.size() / system.actuator_count();
  if (count > system.most_disturbance_rows) {
    throw InputError(fmt::format("this step needs a sequence of {} rows, but the controller has room for {}", count,
                                 system.most_disturbance_rows),
                     "start it with a larger disturbance.max_rows");
  }
  Take take{std::vector<std::vector<float>>(count + tail), std::vector<bool>(count + tail)};
  try {
    follow(rows, start(rows), take, report);
  } catch (...) {
    try {
      loop_.set(std::array{Setting{"disturbance.sequence", "null"}});
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
      // The first failure is the one to tell of, and the sequence ends by itself.
    }
    throw;
  }
  return take;
}

std::size_t Player::most_rows() const {
  const System& system = loop_.system();
  const std::size_t fitting = chunk_bytes / (sizeof(float) * (system.actuator_count() + system.slope_count()));
  const auto timely = static_cast<std::size_t>(std::max(64.0, chunk_seconds * loop_.rate_hz()));
  return std::min({fitting, timely, system.most_disturbance_rows / 2});
}

void Player::push_and_pull(const Job& job, const ResponseSink& sink) {
  std::deque<Turn> waiting(job.shapes);
  for (std::size_t index = 0; index < job.shapes; ++index) waiting[index].index = index;
  std::vector<float> middle;
  losses_ = {};
  for (int fruitless = 0; !waiting.empty();) {
    const std::size_t done = job.shapes - waiting.size();
    std::vector<float> rows;
    std::vector<Turn> turns;
    for (; !waiting.empty() && rows.size() <= most_rows() * loop_.system().actuator_count(); waiting.pop_front())
      lay_out(job, loop_.stroke(), turns.emplace_back(waiting.front()), rows);
    const Take take = play(rows, job.timing.settled + 1, [&](double share) {
      const auto played = static_cast<std::size_t>(share * static_cast<double>(turns.size() - 1));
      if (!job.task.empty()) loop_.listener().progress(job.task, done + played, job.shapes);
    });
    for (Turn& turn : turns) evaluate(take, job, turn);
    if (auto fresh = middle_of(turns, loop_.system().slope_count()); !fresh.empty()) {
      middle = std::move(fresh);
      doubt_outliers(turns, middle);
    }
    for (const Turn& turn : turns) {
      if (turn.odd.empty()) {
        waiting.push_back({turn.index, turn.doubts});
      } else {
        sink(turn.index, turn.odd);
      }
    }
    fruitless = job.shapes - waiting.size() > done ? 0 : fruitless + 1;
    if (fruitless == most_fruitless_chunks) give_up();
  }
  if (!job.task.empty()) loop_.listener().progress(job.task, job.shapes, job.shapes);
}

Twins Player::measure_twice(Job job) {
  const std::size_t shapes = std::exchange(job.shapes, 2 * job.shapes);
  const std::size_t slopes = loop_.system().slope_count();
  job.source = [shapes, source = job.source](std::size_t index, std::span<float> shape) {
    source(index % shapes, shape);
  };
  Twins twins{std::vector<float>(shapes * slopes), std::vector<float>(shapes * slopes)};
  push_and_pull(job, [&](std::size_t index, std::span<const float> response) {
    std::ranges::copy(response, &(index < shapes ? twins.first : twins.second)[index % shapes * slopes]);
  });
  return twins;
}

void Player::give_up() const {
  losses_.give_up(loop_.system(), "the mirrors do not get the shapes that are played: something else changes the loop");
}

}  // namespace tau0::calibration
