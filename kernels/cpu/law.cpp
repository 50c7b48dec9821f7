#include "kernels/cpu/law.hpp"

#include "rtc/model/packed/packing.hpp"

namespace tau0::cpu {
namespace {

/// For `update_filter_history`: a thread works on its actuators alone.
struct SingleThread {
  decltype(Routines::dot) dot;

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

std::span<float> floats_of(Pages& bank, std::size_t count) {
  if (bank.bytes().empty()) bank = Pages(count * sizeof(float));
  return {bank.as<float>(), count};
}

}  // namespace

void TableBanks::fill_product(std::uint32_t bank, const Parameters& parameters) {
  if (const auto& product = parameters.pseudo_open_loop.product)
    pack_product(plan_, *product, 0, floats_of(products_.at(bank), std::size_t{plan_.actuators} * plan_.tables.stride));
}

void TableBanks::fill_tables(std::uint32_t bank, const System& system, const Parameters& parameters,
                             const MatrixConstants& constants) {
  pack_tables(system, plan_, parameters, constants, floats_of(tables_.at(bank), plan_.tables.size));
}

Law::Law(const TableBanks& banks, const Routines& routines)
    : banks_(banks),
      routines_(routines),
      history_(offset_of(HistoryRow::count, banks.plan().tables) * sizeof(float)),
      workspace_{.layout = banks.plan().tables, .mirrors = banks.plan().mirrors, .history = history_.as<float>()} {
  for (Pages& state : states_) state = Pages(2 * workspace_.layout.stride * sizeof(float));
}

void Law::adopt(std::uint32_t bank, const LoopParameters& parameters) noexcept {
  tables_ = banks_.tables(bank);
  product_ = parameters.is_pseudo_open ? banks_.product(parameters.matrix_bank) : nullptr;
  if (parameters.resumes)
    std::copy_n(tables_ + workspace_.layout.resumed, 2 * workspace_.layout.stride, states_[0].as<float>());
  if (parameters.clears_state()) std::fill_n(states_[0].as<float>(), banks_.plan().actuators, 0.0F);
}

bool Law::propose(std::span<const SensorTerm> terms, const FrameParameters& frame, float* command,
                  ActuatorRange range) const noexcept {
  return routines_.control({work(frame), terms.data(), terms.size(), command, range.first, range.end});
}

void Law::update_history(HistoryPhase phase, HistoryUpdate update, ActuatorRange range) const noexcept {
  update_filter_history(SingleThread{routines_.dot}, {workspace_, tables_, product_, states_[0].as<float>()}, phase,
                        update, range.first, range.end);
}

void Law::update_history(HistoryUpdate update) const noexcept {
  for (std::uint32_t phase = 0; phase < phases_of(update); ++phase)
    update_history(static_cast<HistoryPhase>(phase), update, all_actuators());
}

}  // namespace tau0::cpu
