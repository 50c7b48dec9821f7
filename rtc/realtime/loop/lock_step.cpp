#include "rtc/realtime/loop/lock_step.hpp"

#include <algorithm>

#include "rtc/base/error.hpp"

namespace tau0 {

LockStep::LockStep(const System& system, Engine& engine, std::vector<float> command)
    : system_(system),
      engine_(engine),
      latest_{{},
              std::vector<float>(system.slope_count()),
              std::move(command),
              std::vector<float>(std::size_t{2} * system.modes)} {
  std::vector<Source*> pointers;
  pointers.reserve(system.sensors.size());
  for (const Sensor& sensor : system.sensors)
    pointers.push_back(sources_.emplace_back(std::make_unique<LocalSource>(sensor, system.rate_hz)).get());
  FrameObserver& observer = *this;
  System untimed = system;
  untimed.max_skew = 0;  // When the pixels are written says nothing of their exposure.
  engine_.start(wiring_.emplace(untimed, pointers, std::vector<Sink*>{}, observer), {});
}

LockStep::~LockStep() {
  engine_.halt();
}

void LockStep::observe(const FrameRecord& record, const Delivery& delivery, std::span<const float> slopes,
                       std::span<const float> command) noexcept {
  latest_.verdict = record.verdict;
  const auto rest =
      std::ranges::transform(slopes, latest_.slopes.begin(), [](float slope) { return slope + 0.0F; }).out;
  std::fill(rest, latest_.slopes.end(), 0.0F);
  std::ranges::copy(command, latest_.command.begin());
  std::ranges::copy(delivery.coefficients, latest_.coefficients.begin());
  count_.fetch_add(1, std::memory_order_release);
}

const LockStep::Result& LockStep::step(const std::function<std::span<const std::byte>(std::size_t)>& pixels_of,
                                       GuardAction guard, const SensorNibbles& cuts) {
  CommandRingHeader& words = wiring_->commands().header();
  HostMemory::store_release(words.guard, GuardWord{guard}.pack());
  for (std::size_t w = 0; w < cuts.words.size(); ++w)
    HostMemory::store_release(words.sensor_cuts.words[w], cuts.words[w]);
  const std::uint64_t frame = count_;
  for (const bool is_slow : {true, false}) {
    for (std::size_t s = 0; s < sources_.size(); ++s) {
      if (system_.sensors[s].is_slow() != is_slow) continue;
      const std::span<const std::byte> pixels = pixels_of(s);
      const std::uint32_t number = static_cast<std::uint32_t>(frame) + system_.sensors[s].frame_offset;
      if (!pixels.empty()) sources_[s]->write(is_slow ? slow_numbers_.at(s)++ : number, pixels);
    }
  }
  while (count_.load(std::memory_order_acquire) <= frame) {
    if (!engine_.is_running()) {
      engine_.stop();  // This throws the cause, if there is one.
      throw Error("the engine ended at frame " + std::to_string(frame));
    }
    relax(false);
  }
  return latest_;
}

}  // namespace tau0
