#include "kernels/cpu/law.hpp"

#include "rtc/realtime/stages/feedback.hpp"

namespace tau0::cpu {

Law::Law(const TableBanks& banks, const Routines& routines)
    : banks_(banks),
      routines_(routines),
      actuators_(banks.plan().actuator_law(), routines, banks.workers()),
      ones_(banks.plan().actuator_law().padded_outputs, 1),
      projected_(ones_.size() * sizeof(float)) {
  if (banks.plan().projected) modes_.emplace(banks.plan(), routines, banks.workers());
}

void Law::adopt(std::uint32_t bank, const LoopParameters& parameters) noexcept {
  matrices_ = &banks_.matrices(parameters.matrix_bank);
  is_closed_ = parameters.mode == LoopMode::closed;
  actuators_.adopt(banks_.tables(bank), *matrices_, parameters);
  if (modes_) modes_->adopt(banks_.tables(bank), *matrices_, parameters);
}

void Law::update_history(HistoryPhase phase, HistoryUpdate update, unsigned worker) const noexcept {
  if (!modes_) return actuators_.update_history(phase, update, &actuators_, worker);
  if (update == HistoryUpdate::project) return invert(actuators_.state(), modes_->state().data(), worker);
  actuators_.update_history(phase, update, nullptr, worker);
  if (update != HistoryUpdate::bounds) modes_->update_history(phase, update, &actuators_, worker);
}

void Law::update_history(HistoryUpdate update) const noexcept {
  for (std::uint32_t phase = 0; phase < phases_of(update); ++phase)
    update_history(static_cast<HistoryPhase>(phase), update, 0);
}

bool Law::filter_modes(std::span<const SensorTerm> terms, const FrameParameters& frame,
                       unsigned worker) const noexcept {
  return !modes_ ||
         modes_->propose(terms, frame.for_modes(), modes_->proposed().data() + banks_.plan().tables.stride, worker);
}

void Law::project(std::span<const float> coefficients, float* sums, unsigned worker) const noexcept {
  std::fill(sums + actuators_.part(worker).first, sums + actuators_.part(worker).end, 0.0F);
  add_projection(coefficients, 0, sums, worker);
}

void Law::invert(std::span<const float> shape, float* coefficients, unsigned worker) const noexcept {
  const RowsWork work = matrices_->inverse.work(worker, shape, coefficients);
  std::fill_n(work.sums, work.width, 0.0F);
  routines_.add_rows(work);
}

void Law::feed_back(unsigned worker) const noexcept {
  if (!modes_ || !is_closed_) return;
  float* state = modes_->state().data();
  float* cut = modes_->proposed().data();  // It is spare until the next frame.
  invert(actuators_.row(HistoryRow::cut), cut, worker);
  for (std::size_t k = modes_->part(worker).first, end = modes_->part(worker).end; k < end; ++k)
    state[k] = fed_back(modes_->tables(), banks_.plan().tables, k, state[k], cut[k]);
}

void Law::export_coefficients(std::span<float> to) const noexcept {
  if (modes_)
    std::ranges::copy(modes_->state(), std::ranges::copy(modes_->row(HistoryRow::correction), to.begin()).out);
}

bool Law::propose(std::span<const SensorTerm> terms, const FrameParameters& frame, float* command) const noexcept {
  if (!modes_) return actuators_.propose(terms, frame, command, 0);
  if (!filter_modes(terms, frame, 0)) return false;
  if (is_closed_) project(modes_->proposed(), projected_.as<float>(), 0);
  return actuators_.propose(std::array{term_of(projected_.as<float>())}, frame, command, 0);
}

}  // namespace tau0::cpu
