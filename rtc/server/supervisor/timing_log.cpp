#include "rtc/server/supervisor/timing_log.hpp"

namespace tau0 {

TimingLog::TimingLog(std::filesystem::path path, std::uint64_t capacity, Journal& journal)
    : path_(std::move(path)), capacity_(capacity), journal_(journal), batch_(ring_.capacity()) {}

void TimingLog::add(const FrameTiming& timing) noexcept {
  ring_.begin();
  ring_.put(std::as_bytes(std::span(&timing, 1)));
  ring_.publish();
}

void TimingLog::attempt(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    writer_.reset();
    journal_.write(EventKind::alarm, std::string("the frames' timings are not kept: ") + error.what());
  }
}

void TimingLog::start() {
  attempt([&] { writer_.emplace(path_, capacity_); });
  thread_.start(std::chrono::milliseconds(500), [this] { drain(); });
}

void TimingLog::drain() {
  const std::uint64_t end = ring_.end();
  const std::uint64_t due = end - taken_;
  std::size_t count = 0;
  for (taken_ = end - std::min<std::uint64_t>(due, batch_.size()); taken_ < end; ++taken_) {
    if (ring_.read(taken_, std::as_writable_bytes(std::span(&batch_[count], 1)))) ++count;
  }
  if (writer_ && due > 0) attempt([&] { writer_->append(std::span(batch_).first(count), due - count); });
}

void TimingLog::finish() {
  thread_.stop();
  drain();
  if (writer_) attempt([&] { writer_->commit(); });
}

}  // namespace tau0
