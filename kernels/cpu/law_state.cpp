#include "kernels/cpu/law_state.hpp"

namespace tau0::cpu {
namespace {

/// For `update_filter_history`: a thread works on its actuators alone.
struct SingleThread {
  decltype(Routines::dot) dot;
  decltype(Routines::dot_picked) dot_picked;

  static constexpr std::uint32_t index() noexcept { return 0; }
  static constexpr std::uint32_t count() noexcept { return 1; }
  static constexpr std::uint32_t group() noexcept { return 0; }
  static constexpr std::uint32_t groups() noexcept { return 1; }
  static constexpr bool is_first_of_group() noexcept { return true; }
  template <class Term>
  static float sum(std::uint32_t size, Term term) noexcept {
    double total = 0;
    for (std::uint32_t i = 0; i < size; ++i) total += term(i);
    return static_cast<float>(total);
  }
};

}  // namespace

LawState::LawState(const LawPlan& plan, const Routines& routines, unsigned workers)
    : routines_(routines),
      count_(plan.outputs),
      history_(history_floats(plan.tables) * sizeof(float)),
      workspace_{.layout = plan.tables, .mirrors = plan.mirrors, .history = history_.as<float>()} {
  for (Pages& state : states_) state = Pages(2 * workspace_.layout.stride * sizeof(float));
  for (unsigned w = 0; w < workers; ++w) parts_.push_back(PanelRange::part_of(count_, w, workers));
}

void LawState::adopt(const float* tables, const LawMatrices& matrices, const LoopParameters& parameters) noexcept {
  tables_ = tables;
  product_ = parameters.is_pseudo_open ? matrices.product.as<float>() : nullptr;
  predictor_ = parameters.predicts ? matrices.predictor.as<float>() : nullptr;
  if (parameters.resumes)
    std::copy_n(tables_ + workspace_.layout.resumed, 2 * workspace_.layout.stride, state().data());
  if (parameters.clears_state()) std::ranges::fill(state(), 0.0F);
}

void LawState::update_history(HistoryPhase phase, HistoryUpdate update, const LawState* seen,
                              unsigned worker) const noexcept {
  const HistoryWork work{workspace_,
                         tables_,
                         product_,
                         state().data(),
                         seen != nullptr ? seen->workspace_.delayed_state() : std::span<const float>(),
                         predictor_};
  update_filter_history(SingleThread{routines_.dot, routines_.dot_picked}, work, phase, update, parts_[worker].first,
                        parts_[worker].end);
}

}  // namespace tau0::cpu
