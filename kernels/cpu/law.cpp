#include "kernels/cpu/law.hpp"

#include "kernels/cpu/one_hand.hpp"
#include "rtc/model/packed/packing.hpp"
#include "rtc/realtime/stages/filter_history.hpp"

namespace tau0::cpu {

Law::Law(const System& system, std::size_t parts)
    : system_{.mirrors = system.mirrors},
      plan_(system_, {}),
      routines_(*supported_routines().front()),
      past_(plan_.tables.of(Past::rows) * sizeof(float)),
      ones_(plan_.padded_actuators, 1),
      terms_(parts, {nullptr, ones_.data(), 1}),
      workspace_{.at = plan_.tables, .mirrors = plan_.mirrors, .past = past_.as<float>()} {
  for (Pages& bank : banks_) bank = Pages(plan_.tables.size * sizeof(float));
  for (Pages& state : states_) state = Pages(2 * plan_.tables.memory_stride * sizeof(float));
}

void Law::fill_product(std::uint32_t bank, const Parameters& parameters) {
  const auto& product = parameters.pseudo_open_loop.product;
  if (!product) return;
  const std::size_t size = std::size_t{plan_.actuators} * plan_.padded_actuators;
  Pages& rows = products_.at(bank);
  if (rows.bytes().empty()) rows = Pages(size * sizeof(float));
  pack_product(plan_, *product, 0, {rows.as<float>(), size});
}

void Law::fill_tables(std::uint32_t bank, const Parameters& parameters) {
  pack_tables(system_, plan_, parameters, {}, {banks_.at(bank).as<float>(), plan_.tables.size});
}

void Law::adopt(std::uint32_t bank, const LoopParameters& loop_parameters) noexcept {
  tables_ = banks_[bank].as<float>();
  product_ = loop_parameters.is_pseudo_open ? products_[loop_parameters.matrix_bank].as<float>() : nullptr;
  if (loop_parameters.resumes)
    std::copy_n(tables_ + plan_.tables.resumed, 2 * plan_.tables.memory_stride, states_[0].as<float>());
  if (loop_parameters.clears_state()) std::fill_n(states_[0].as<float>(), plan_.actuators, 0.0F);
}

bool Law::apply(std::span<const float* const> parts, const FrameParameters& cue, float* command) noexcept {
  for (std::size_t part = 0; part < terms_.size(); ++part) terms_[part].sums = parts[part];
  const bool is_finite = routines_.control({.terms = terms_.data(),
                                            .sensors = terms_.size(),
                                            .tables = tables_,
                                            .at = &plan_.tables,
                                            .cue = cue,
                                            .state = states_[0].as<float>(),
                                            .next_state = states_[1].as<float>(),
                                            .command = command,
                                            .past = workspace_.past,
                                            .first = 0,
                                            .end = plan_.padded_actuators});
  if (is_finite) std::swap(states_[0], states_[1]);
  return is_finite;
}

void Law::update_history(HistoryUpdate how) noexcept {
  const FilterHistory<OneHand> foresight{.hands = {routines_.dot},
                                         .workspace = workspace_,
                                         .tables = tables_,
                                         .product = product_,
                                         .state = states_[0].as<float>(),
                                         .first = 0,
                                         .end = plan_.padded_actuators};
  for (const Phase phase : {Phase::recall, Phase::multiply, Phase::level}) foresight.run(phase, how);
}

}  // namespace tau0::cpu
