#include "kernels/cpu/table_banks.hpp"

#include "rtc/model/compressed_matrix.hpp"
#include "rtc/model/output_laws.hpp"
#include "rtc/model/packed/packing.hpp"
#include "rtc/model/packed/predictor_bank.hpp"

namespace tau0::cpu {
namespace {

std::span<float> floats_of(Pages& bank, std::size_t count) {
  if (bank.bytes().size() < count * sizeof(float)) bank = Pages(count * sizeof(float));
  return {bank.as<float>(), count};
}

/// The share of its norm by which rounding may change a mode. With f32, it is worth it only for a basis that outgrows a
/// core's own cache, and must leave the commands well within 10⁻⁴.
double allowed_rounding(const System& system) noexcept {
  constexpr std::size_t least_rounded_entries = 500'000;
  switch (system.precision) {
    case Precision::f16: return half_precision_bound;
    case Precision::compressed: return system.tolerance / 2;
    case Precision::f32: break;
  }
  return system.actuator_count() * system.modes >= least_rounded_entries ? 5e-5 : 0;
}

/// In 16 bits, whole numbers keep a mode several times better than f16 does, since it spreads over the mirror.
bool may_round(const System& system, std::span<const float> shapes) {
  double errors = 0;  // The mean over the modes, of their squares.
  for (; !shapes.empty(); shapes = shapes.subspan(system.actuator_count())) {
    const std::span<const float> mode = shapes.first(system.actuator_count());
    double squares = 0;
    for (const double value : mode) squares += value * value;
    const double step = RowBank::scale_of(mode);
    if (squares > 0) errors += step * step / 12 * static_cast<double>(mode.size()) / squares / system.modes;
  }
  return std::sqrt(errors) < allowed_rounding(system);
}

}  // namespace

void TableBanks::fill_matrices(std::uint32_t bank, const System& system, const Parameters& parameters) {
  LawMatrices& own = matrices_.at(bank);
  const std::size_t actuators = system.actuator_count();
  if (const auto& product = parameters.pseudo_open_loop.product)
    pad_rows(*product, actuators, floats_of(own.product, plan_.outputs * plan_.actuator_law().tables.stride));
  if (const Predictor& predictor = parameters.predictor; predictor.weights) {
    pack_predictor(system, plan_, predictor,
                   floats_of(own.predictor, lay_out_predictor(plan_, size_of(system, predictor)).size));
  }
  const ModalControl& modal = parameters.modal;
  if (system.modes == 0 || own.source.lock() == modal.basis) return;
  own.source.reset();
  const std::vector<float> shapes = mode_shapes(system, *modal.basis);
  own.basis.allocate(system.modes, actuators, may_round(system, shapes), workers_);
  own.inverse.allocate(actuators, system.modes, false, workers_);
  for (std::size_t k = 0; k < system.modes; ++k)
    own.basis.fill_row(k, std::span(shapes).subspan(k * actuators, actuators));
  std::vector<float> column(system.modes);
  for (std::size_t a = 0; a < actuators; ++a) {
    for (std::size_t k = 0; k < system.modes; ++k) column[k] = (*modal.inverse)[k * actuators + a];
    own.inverse.fill_row(a, column);
  }
  own.source = modal.basis;
}

void TableBanks::fill_tables(std::uint32_t bank, const System& system, const Parameters& parameters,
                             const MatrixConstants& constants) {
  pack_tables(system, plan_, parameters, constants, filters_, floats_of(tables_.at(bank), plan_.table_size));
}

}  // namespace tau0::cpu
