#include "tests/support/rig.hpp"

#include <algorithm>
#include <cmath>

#include "rtc/base/error.hpp"
#include "tests/support/testing.hpp"

namespace tau0::testing {

std::string Result::outcome() const {
  return std::string(outcome_names.at(static_cast<std::size_t>(record.verdict.outcome)));
}

void Recorder::observe(const FrameRecord& record, const Delivery& delivery, std::span<const float> slopes,
                       std::span<const float> command) noexcept {
  const std::size_t index = count_.load(std::memory_order_relaxed);
  const std::span<const float> coefficients = delivery.coefficients;
  const auto middle = coefficients.begin() + std::ssize(coefficients) / 2;
  results_.at(index) = {record,
                        delivery,
                        {slopes.begin(), slopes.end()},
                        {command.begin(), command.end()},
                        {delivery.fluxes.begin(), delivery.fluxes.end()},
                        {coefficients.begin(), middle},
                        {middle, coefficients.end()}};
  const bool was_blocked = is_blocked;  // A test that sets it on seeing this record means the next one.
  count_.store(index + 1, std::memory_order_release);
  while (was_blocked && is_blocked) nap_ns(ns_per_ms);
}

const Result& Recorder::next() {
  std::string failure;
  REQUIRE(eventually(
      [&] { return count() > taken_ || (engine != nullptr && !(failure = engine->cause_of_failure()).empty()); }));
  if (!failure.empty()) throw Error(failure);
  return results_[taken_++];
}

Rig::Rig(System geometry, const Parameters& first, std::unique_ptr<Engine> engine, const std::vector<Sink*>& sinks)
    : system(std::move(geometry)), model_(system), engine_(std::move(engine)) {
  recorder.engine = engine_.get();
  wire(sinks);
  stage(first);
}

void Rig::restart() {
  engine_->stop();
  model_.emplace(system).adopt(parameters_);
  wire({});
  start();
}

void Rig::wire(const std::vector<Sink*>& sinks) {
  sources_.clear();
  decoded_.clear();
  std::vector<Source*> pointers;
  pointers.reserve(system.sensors.size());
  for (const Sensor& sensor : system.sensors) {
    const Sensor raw{.pixel_type = sensor.pixel_type, .width = sensor.raw_width(), .height = sensor.raw_rows()};
    pointers.push_back(sources_.emplace_back(std::make_shared<LocalSource>(raw, system.rate_hz)).get());
    if (sensor.readout) pointers.back() = &decoded_.emplace_back(sources_.back(), sensor);
  }
  wiring_.emplace(system, pointers, sinks, recorder);
}

std::uint64_t Rig::stage(const Parameters& set) {
  const std::uint64_t version = engine_->stage(set);
  parameters_ = set;
  model_->adopt(parameters_);
  return version;
}

void Rig::write(std::size_t sensor, std::uint32_t number, const Frame& frame, std::uint32_t rows) {
  const Sensor& geometry = system.sensors[sensor];
  const Frame raw = raw_frame(geometry, frame);
  const auto part = std::span(raw).first(std::min(rows, geometry.raw_rows()) * raw.size() / geometry.raw_rows());
  REQUIRE(sources_[sensor]->write(number + geometry.frame_offset, part));
}

void Rig::write(std::uint32_t number, const Frames& frames) {
  for (std::size_t s = 0; s < frames.size(); ++s) write(s, number, frames[s]);
}

void Rig::check(const Result& result, const Frames& frames) {
  for (std::size_t s = 0; s < frames.size(); ++s) model_->measure(s, frames[s].data());
  const Result expected{{.verdict = model_->control(result.record.frame, result.record.guard, result.delivery.inputs)}};
  REQUIRE(result.outcome() == expected.outcome());
  CHECK(int{result.record.verdict.sensor} == int{expected.record.verdict.sensor});
  CHECK_FALSE(result.record.verdict.late);
  if (result.outcome() != "sent") return model_->miss(result.record.count);

  CHECK(result.record.verdict.dark_windows == expected.record.verdict.dark_windows);
  CHECK(worst_error(result.slopes, model_->slopes()) <= 1e-4);
  for (std::size_t s = 0; s < frames.size(); ++s) {
    const auto own = [&](auto all) {
      return all.subspan(system.first_slope(s), system.sensors[s].subapertures.size());
    };
    if (has_pixels(system.sensors[s].type))
      CHECK(norm_error(own(std::span(result.fluxes)), own(model_->fluxes())) <= 1e-4);
  }
  const auto check_values = [&](std::span<const float> values, std::span<const double> wanted) {
    if (system.precision == Precision::f32) {
      CHECK(worst_error(values, wanted) <= 1e-4);
    } else {
      CHECK(norm_error(values, wanted) <= (system.precision == Precision::f16 ? 1e-3 : system.tolerance));
    }
  };
  check_values(result.command, model_->command());
  if (system.modes > 0) {
    check_values(result.modal_residual, model_->modal_residual());
    check_values(result.modal_command, model_->modal_command());
  }
  if (parameters_.mode == LoopMode::reconstruct) return;
  const auto is_within = [](float command, float limit) { return std::abs(command) <= limit; };
  CHECK(std::equal(result.command.begin(), result.command.end(), parameters_.limit.begin(), is_within));
}

const Result& Rig::step(const Frames& frames) {
  write(next_number, frames);
  const Result& result = recorder.next();
  CHECK(result.record.frame == next_number++);
  check(result, frames);
  return result;
}

}  // namespace tau0::testing
