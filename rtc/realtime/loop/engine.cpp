#include "rtc/realtime/loop/engine.hpp"

#include <algorithm>
#include <cstdio>
#include <utility>

#include "rtc/base/clock.hpp"
#include "rtc/base/error.hpp"
#include "rtc/base/host_memory.hpp"
#include "rtc/model/limits.hpp"
#include "rtc/model/predictor.hpp"

namespace tau0 {

constexpr std::int64_t start_timeout_ns = 30 * ns_per_s;

std::uint32_t Engine::provide_matrix(const Parameters& parameters) {
  std::vector<float> references;
  for (std::size_t s = 0; s < system_.sensors.size(); ++s) {
    if (is_normalised(system_.sensors[s].type))
      std::ranges::copy(parameters.sensors[s].moved_reference(), std::back_inserter(references));
  }
  const auto& product = parameters.pseudo_open_loop.product;
  const Predictor& predictor = parameters.predictor;
  const std::uint32_t spare = used_matrix_ ^ 1U;
  for (const std::uint32_t bank : {used_matrix_, spare}) {
    const PackedMatrix& packed = matrices_.at(bank);
    const auto is_same = [&](SharedArray Predictor::*array) { return packed.predictor.*array == predictor.*array; };
    if (packed.source.lock() == parameters.matrix && packed.product == product &&
        std::ranges::all_of(Predictor::packed_arrays(), is_same) && packed.basis == parameters.modal.basis &&
        packed.references == references)
      return bank;
  }
  validate_values(*parameters.matrix);
  if (product && first_non_finite(*product) < product->size())
    throw InputError("parameters refused: the matrix times the interaction matrix must be finite");
  for (const auto member : Predictor::packed_arrays()) {
    if (const SharedArray& array = predictor.*member; array && first_non_finite(*array) < array->size())
      throw InputError("parameters refused: the predictor must be finite");
  }
  matrices_.at(spare) = {};
  fill_matrix(spare, parameters);
  matrices_.at(spare) = {parameters.matrix, product, parameters.modal.basis, predictor, std::move(references)};
  return spare;
}

std::uint32_t Engine::provide_disturbance(const Disturbance& disturbance) {
  if (!disturbance.sequence) return used_disturbance_;
  const std::uint32_t spare = used_disturbance_ ^ 1U;
  for (const std::uint32_t bank : {used_disturbance_, spare}) {
    if (disturbances_.at(bank).source.lock() == disturbance.sequence) return bank;
  }
  const std::span<const float> values = *disturbance.sequence;
  if (first_non_finite(values) < values.size()) throw InputError("parameters refused: a disturbance must be finite");
  const std::size_t actuators = system_.actuator_count();
  const auto stride = round_up<std::size_t>(actuators, panel_rows);
  const std::size_t rows = values.size() / actuators;
  PackedDisturbance& packed = disturbances_.at(spare) = {.rows = Pages(rows * stride * sizeof(float))};
  for (std::size_t row = 0; row < rows; ++row)
    std::copy_n(&values[row * actuators], actuators, packed.rows.as<float>() + row * stride);
  packed.address = fill_disturbance(spare, {packed.rows.as<float>(), rows * stride});
  packed.source = disturbance.sequence;
  return spare;
}

void Engine::prepare(const Parameters& parameters) {
  validate(system_, parameters);
  const std::uint32_t matrix = provide_matrix(parameters);
  provide_disturbance(parameters.disturbance);
  prepare_extra(matrix, parameters);
}

std::uint64_t Engine::stage(const Parameters& parameters, std::int64_t timeout_ns) {
  fill_banks(parameters, false);
  if (words_ != nullptr) publish_version(timeout_ns);
  return version_;
}

void Engine::amend(const Parameters& parameters, std::int64_t timeout_ns) {
  fill_banks(parameters, false, true);
  if (words_ != nullptr) publish_version(timeout_ns);
}

std::uint64_t Engine::stage_scheduled(const Parameters& parameters) {
  fill_banks(parameters, true);
  return version_;
}

void Engine::fill_banks(const Parameters& parameters, bool is_scheduled, bool is_amendment) {
  if (is_running() && !has_adopted()) throw Error("the engine has not taken up the last parameter set");
  validate(system_, parameters);
  const std::uint32_t matrix = provide_matrix(parameters);
  const std::uint32_t sequence_bank = provide_disturbance(parameters.disturbance);
  fill_tables(bank_of(version_ + 1), matrix, parameters);
  const bool lacks_modes = parameters.resumption ? parameters.resumption->modes.empty()
                                                 : parameters.modal.basis != matrices_.at(used_matrix_).basis;
  // Only if they change, since `prepare` may be reading them.
  if (matrix != used_matrix_) used_matrix_ = matrix;
  if (sequence_bank != used_disturbance_) used_disturbance_ = sequence_bank;

  const bool predicts = parameters.mode == LoopMode::closed && parameters.predictor.is_on();
  loop_parameters_ = {.mode = parameters.mode,
                      .resumes = parameters.resumption.has_value(),
                      .keeps_corrections = parameters.resumption && parameters.resumption->keeps_corrections,
                      .projects_state = system_.modes > 0 && lacks_modes,
                      .has_history = has_history(system_, parameters),
                      .has_bounds = has_bounds(parameters),
                      .is_pseudo_open = parameters.pseudo_open_loop.product != nullptr,
                      .predicts = predicts,
                      .continues_prediction = predicts && continues_prediction(predictor_, parameters.predictor),
                      .is_scheduled = is_scheduled,
                      .amendments = loop_parameters_.amendments + (is_amendment ? 1 : 0),
                      .matrix_bank = matrix,
                      .ramp_frames = parameters.ramp_frames,
                      .closed_frames = parameters.resumption ? parameters.resumption->closed_frames : 0,
                      .fade = {predicts && parameters.resumption ? parameters.resumption->predicted_frames : 0}};
  predictor_ = parameters.predictor;
  if (const Disturbance& disturbance = parameters.disturbance; disturbance.sequence) {
    const auto actuators = static_cast<std::uint32_t>(system_.actuator_count());
    const auto rows = static_cast<std::uint32_t>(disturbance.sequence->size() / actuators);
    loop_parameters_.disturbance = {disturbances_.at(sequence_bank).address, round_up(actuators, panel_rows), rows,
                                    disturbance.first_frame, rows * disturbance.repeat};
  }
  ++version_;
  if (words_ != nullptr) words_->loop_parameters.at(bank_of(version_)) = loop_parameters_;
}

bool Engine::has_adopted() const noexcept {
  return words_ != nullptr && HostMemory::load_acquire(words_->adopted_version) == version_;
}

std::optional<std::uint32_t> Engine::first_frame() const noexcept {
  const std::uint64_t frame = has_adopted() ? HostMemory::load_acquire(words_->adopted_frame) : no_frame_yet;
  return frame == no_frame_yet ? std::nullopt : std::optional(static_cast<std::uint32_t>(frame));
}

// Waiting for the acknowledgement here is what frees the other bank for the next set.
bool Engine::publish_version(std::int64_t timeout_ns) {
  HostMemory::store_release(words_->staged_version, version_);
  for (WakingTime waited(*clock_); !has_adopted() && is_running(); nap_ns(50 * ns_per_us)) {
    if (waited.add_ns() > timeout_ns) return false;
  }
  return true;
}

void Engine::start(Wiring& wiring, const ThreadPlan& threads, std::uint64_t frame_limit) {
  if (version_ == 0) throw Error("an engine needs a parameter set before it starts");
  if (words_ != nullptr) throw Error("the engine has been started already");
  words_ = &wiring.commands().header();
  clock_ = &wiring.clock();
  loop_parameters_.resumes = true;
  loop_parameters_.is_scheduled = false;
  words_->loop_parameters.at(bank_of(version_)) = loop_parameters_;
  HostMemory::store_release(words_->staged_version, version_);
  try {
    launch(wiring, threads,
           {.commands = wiring.commands(),
            .bands = {},
            .frame_timeout_ns = std::chrono::nanoseconds(system_.frame_timeout).count(),
            .frame_limit = frame_limit});
    if (!publish_version(start_timeout_ns)) {
      throw Error("the engine did not start within 30 s", "a GPU must have no other user: see nvidia-smi");
    }
    if (!has_adopted() && !cause_of_failure().empty()) stop();  // It throws the cause.
  } catch (...) {
    halt();
    throw;
  }
}

bool Engine::is_running() {
  return words_ != nullptr && HostMemory::load_acquire(words_->ended) == 0 && !has_failed();
}

void Engine::request_stop() noexcept {
  if (words_ != nullptr) HostMemory::store_release(words_->stop, 1);
}

void Engine::stop() {
  if (words_ == nullptr) return;
  request_stop();
  words_ = nullptr;
  join();
}

void Engine::halt() noexcept {
  try {
    stop();
  } catch (const std::exception& error) {
    static_cast<void>(std::fprintf(stderr, "error: %s\n", error.what()));
  }
}

}  // namespace tau0
