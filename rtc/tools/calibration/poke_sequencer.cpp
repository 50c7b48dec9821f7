#include "rtc/tools/calibration/poke_sequencer.hpp"

#include <fmt/format.h>

#include <deque>

#include "rtc/tools/calibration/slow_sensors.hpp"

namespace tau0::calibration {
namespace {

constexpr double chunk_seconds = 3;
constexpr std::size_t chunk_bytes = std::size_t{32} << 20;
constexpr std::uint32_t most_lead_frames = 1 << 20;
constexpr int most_failed_chunks = 12;
constexpr int most_rejections = 3;

/// One shape's part of a sequence: one sign and then the other.
struct PushPull {
  std::size_t index = 0;
  int rejections = 0;
  std::size_t first_row = 0;
  std::size_t hold = 0;    ///< Rows of each sign.
  std::vector<float> odd;  ///< Half the difference of the two; empty if one was lost.
  std::vector<float> even;
};

// Each shape has its own order, so that a steady drift does not add up over them.
float leading_sign(std::size_t index) {
  return random_sign(0, index);
}

/// Appends the poke's rows, with extra ones for the frames that a limited step delays the mirrors by.
void append_rows(const PokeSequencer::Job& job, const Stroke& stroke, PushPull& poke, std::vector<float>& rows) {
  std::vector<float> shape(stroke.base.size());
  job.source(poke.index, shape);
  float steps = 1;
  for (std::size_t a = 0; a < shape.size(); ++a) {
    const float before = rows.empty() ? 0 : std::abs(rows[rows.size() - shape.size() + a]);
    steps = std::max(steps, 1.001F * (std::abs(shape[a]) + std::max(before, std::abs(shape[a]))) / stroke.max_step[a]);
  }
  poke.first_row = rows.size() / shape.size();
  poke.hold = static_cast<std::size_t>(std::ceil(steps)) - 1 + job.timing.settled - job.timing.first_seen + job.frames;
  if (stroke.has_slaves) poke.hold += 2;  // One command for them to follow, and one that shows that they have.
  for (const float sign : {leading_sign(poke.index), -leading_sign(poke.index)}) {
    for (std::size_t row = 0; row < poke.hold; ++row) {
      for (const float value : shape) rows.push_back(sign * value);
    }
  }
}

/// The mean of the frames that saw nothing but these rows; empty if they are fewer than half of those wanted.
std::vector<float> settled_mean(const SequenceRecord& record, const PokeSequencer::Job& job, std::size_t first_row,
                                std::size_t hold) {
  std::vector<float> sum;
  std::size_t count = 0;
  std::size_t steady = 0;
  for (std::size_t row = first_row; row < first_row + hold; ++row) {
    steady = record.has_arrived[row] ? steady + 1 : 0;
    const std::vector<float>& slopes = record.slopes[row + job.timing.first_seen];
    if (steady <= job.timing.settled - job.timing.first_seen || slopes.empty()) continue;
    sum.resize(slopes.size());
    add_scaled(sum, slopes, 1);
    ++count;
  }
  if (2 * count < job.frames) return {};
  for (float& value : sum) value /= static_cast<float>(count);
  return sum;
}

void evaluate(const SequenceRecord& record, const PokeSequencer::Job& job, PushPull& poke) {
  const std::vector<float> led = settled_mean(record, job, poke.first_row, poke.hold);
  const std::vector<float> followed = settled_mean(record, job, poke.first_row + poke.hold, poke.hold);
  if (led.empty() || followed.empty()) return;
  for (std::size_t s = 0; s < led.size(); ++s) {
    poke.odd.push_back(leading_sign(poke.index) * (led[s] - followed[s]) / 2);
    poke.even.push_back((led[s] + followed[s]) / 2);
  }
}

/// Push and pull should lie either side of the same slopes for all shapes. Where they do not, a command came late or
/// not at all, or the light flickered: things that the controller cannot know.
void reject_outliers(std::vector<PushPull>& pokes, const std::vector<float>& middle) {
  std::vector<double> departures;
  std::vector<PushPull*> whole;
  for (PushPull& poke : pokes) {
    if (poke.odd.empty()) continue;
    add_scaled(poke.even, middle, -1);
    departures.push_back(dot(poke.even, poke.even));
    whole.push_back(&poke);
  }
  const double usual = lower_quantile(departures, 0.5);
  for (std::size_t t = 0; t < whole.size(); ++t) {
    PushPull& poke = *whole[t];
    if (departures[t] > 5 * usual + 0.03 * dot(poke.odd, poke.odd) && poke.rejections++ < most_rejections)
      poke.odd.clear();
  }
}

/// For each slope, the median of the pokes' even parts; empty if there are too few for that.
std::vector<float> median_even_part(const std::vector<PushPull>& pokes, std::size_t slopes) {
  std::vector<float> middle;
  for (std::size_t s = 0; s < slopes; ++s) {
    std::vector<float> values;
    for (const PushPull& poke : pokes) {
      if (!poke.even.empty() && values.size() < 63) values.push_back(poke.even[s]);
    }
    if (values.size() < 5) return {};
    middle.push_back(lower_quantile(std::move(values), 0.5));
  }
  return middle;
}

}  // namespace

float random_sign(std::uint64_t stream, std::uint64_t index) noexcept {
  std::uint64_t bits = (stream << 32 ^ index) + 0x9e3779b97f4a7c15;  // Steele, Lea and Flood's SplitMix64.
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits >> 63 == 0 ? 1.0F : -1.0F;
}

// How many frames an upload takes is learnt by trying, since the rate may be anything.
std::uint32_t PokeSequencer::start(std::span<const float> rows) {
  const std::size_t actuators = loop_.system().actuator_count();
  const Setting sequence = loop_.upload("disturbance.sequence", {rows.size() / actuators, actuators}, rows);
  for (; lead_frames_ < most_lead_frames; lead_frames_ *= 2) {
    const std::uint32_t newest = loop_.catch_up();
    const std::uint32_t first = newest + lead_frames_;
    try {
      const std::uint32_t taken =
          loop_.set(std::array{sequence, Setting{"disturbance.first_frame", std::to_string(first)}});
      const std::int64_t spent = frames_between(newest, taken);
      if (spent > lead_frames_) continue;
      lead_frames_ = static_cast<std::uint32_t>(std::max<std::int64_t>(2 * spent + 4, lead_frames_ / 2));
      return first;
    } catch (const Error& error) {
      if (!std::string_view(error.what()).starts_with("disturbance.first_frame")) throw;
    }
  }
  throw Error("the controller's frames run ahead of every sequence that is sent to it");
}

std::vector<float> PokeSequencer::poked_slopes(const LoopFrame& frame) {
  const System& system = loop_.system();
  std::vector<float> slopes(frame.slopes.size());
  for (const std::size_t s : poked_sensors(system)) {
    if (is_lost(system, s, frame.slopes)) {
      losses_.count_lost(s);
      return {};
    }
    std::ranges::copy(frame.slopes.subspan(system.first_slope(s), system.sensors[s].slope_count()),
                      &slopes[system.first_slope(s)]);
  }
  return slopes;
}

void PokeSequencer::follow(std::span<const float> rows, std::uint32_t first, SequenceRecord& record,
                           const std::function<void(double)>& report) {
  const Stroke& stroke = loop_.stroke();
  const auto length = static_cast<std::int64_t>(record.slopes.size());
  std::int64_t reached = INT32_MIN;
  bool has_restarted = false;
  bool is_refused = false;
  bool is_still = false;
  std::vector<float> last_command;
  while (reached < length && !has_restarted) {
    loop_.read_frames([&](const LoopFrame& frame) {
      const std::int64_t row = frames_between(first, frame.head.frame);
      has_restarted = has_restarted || row < reached;
      if (has_restarted) return;
      reached = row + frame.head.count;
      const bool is_sent = losses_.count_frame(frame);
      if (frame.head.outcome == Outcome::sent) {
        is_refused = !is_sent;
        is_still = std::ranges::equal(frame.command, last_command);
        last_command.assign(frame.command.begin(), frame.command.end());
      }
      for (std::int64_t at = std::max<std::int64_t>(row, 0); at < std::min(reached, length); ++at) {
        const auto index = static_cast<std::size_t>(at);
        const auto rest = rows.subspan(std::min(rows.size(), index * stroke.base.size()));
        record.is_commanded[index] = !is_refused && stroke.has_shape(frame.command, rest);
        record.has_arrived[index] = record.is_commanded[index] && (is_still || !stroke.has_slaves);
        if (is_sent) record.slopes[index] = poked_slopes(frame);
      }
    });
    if (report) report(std::clamp(static_cast<double>(reached) / static_cast<double>(length), 0.0, 1.0));
  }
  if (has_restarted) loop_.set(std::array{Setting{"disturbance.sequence", "null"}});
}

SequenceRecord PokeSequencer::play(std::span<const float> rows, std::size_t tail,
                                   const std::function<void(double)>& report) {
  const System& system = loop_.system();
  const std::size_t count = rows.size() / system.actuator_count();
  if (count > system.max_disturbance_rows) {
    throw InputError(fmt::format("this step needs a sequence of {} rows, but the controller has room for {}", count,
                                 system.max_disturbance_rows),
                     "start it with a larger disturbance.max_rows");
  }
  SequenceRecord record{std::vector<std::vector<float>>(count + tail), std::vector<bool>(count + tail),
                        std::vector<bool>(count + tail)};
  try {
    follow(rows, start(rows), record, report);
  } catch (...) {
    try {
      loop_.set(std::array{Setting{"disturbance.sequence", "null"}});
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
      // The first failure is the one to report, and the sequence ends by itself.
    }
    throw;
  }
  return record;
}

std::size_t PokeSequencer::most_rows() const {
  const System& system = loop_.system();
  const std::size_t fitting =
      chunk_bytes / sizeof(float) / std::max<std::size_t>(system.actuator_count() + system.slope_count(), 1);
  const auto timely = static_cast<std::size_t>(std::max(64.0, chunk_seconds * loop_.rate_hz()));
  return std::min({fitting, timely, system.max_disturbance_rows / 2});
}

void PokeSequencer::push_and_pull(const Job& job, const ResponseSink& sink) {
  std::deque<PushPull> waiting(job.shapes);
  for (std::size_t index = 0; index < job.shapes; ++index) waiting[index].index = index;
  losses_ = {};
  for (int failed_chunks = 0; !waiting.empty();) {
    const std::size_t done = job.shapes - waiting.size();
    std::vector<float> rows;
    std::vector<PushPull> pokes;
    for (; !waiting.empty() && rows.size() <= most_rows() * loop_.system().actuator_count(); waiting.pop_front())
      append_rows(job, loop_.stroke(), pokes.emplace_back(waiting.front()), rows);
    const SequenceRecord record = play(rows, job.timing.settled + 1, [&](double share) {
      const auto played = static_cast<std::size_t>(share * static_cast<double>(pokes.size() - 1));
      if (!job.task.empty()) loop_.listener().progress(job.task, done + played, job.shapes);
    });
    for (PushPull& poke : pokes) evaluate(record, job, poke);
    const std::vector<float> middle = median_even_part(pokes, loop_.system().slope_count());
    if (!middle.empty()) reject_outliers(pokes, middle);
    for (const PushPull& poke : pokes) {
      if (poke.odd.empty()) {
        waiting.push_back({poke.index, poke.rejections});
      } else {
        sink(poke.index, poke.odd);
      }
    }
    failed_chunks = job.shapes - waiting.size() > done ? 0 : failed_chunks + 1;
    if (failed_chunks == most_failed_chunks) give_up();
  }
  if (!job.task.empty()) loop_.listener().progress(job.task, job.shapes, job.shapes);
}

MeasurementPair PokeSequencer::measure_twice(Job job) {
  const std::size_t shapes = std::exchange(job.shapes, 2 * job.shapes);
  const std::size_t slopes = loop_.system().slope_count();
  job.source = [shapes, source = job.source](std::size_t index, std::span<float> shape) {
    source(index % shapes, shape);
  };
  MeasurementPair pair{std::vector<float>(shapes * slopes), std::vector<float>(shapes * slopes)};
  push_and_pull(job, [&](std::size_t index, std::span<const float> response) {
    std::ranges::copy(response, &(index < shapes ? pair.first : pair.second)[index % shapes * slopes]);
  });
  return pair;
}

void PokeSequencer::give_up() const {
  losses_.give_up(loop_.system(), "the mirrors do not get the shapes that are played: something else changes the loop");
}

}  // namespace tau0::calibration
