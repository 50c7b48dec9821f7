#include "kernels/cpu/table_banks.hpp"

#include "rtc/model/compressed_matrix.hpp"
#include "rtc/model/output_laws.hpp"
#include "rtc/model/packed/packing.hpp"

namespace tau0::cpu {
namespace {

std::span<float> floats_of(Pages& bank, std::size_t count) {
  if (bank.bytes().empty()) bank = Pages(count * sizeof(float));
  return {bank.as<float>(), count};
}

Precision basis_entries(const System& system) noexcept {
  if (system.precision != Precision::compressed) return system.precision;
  return system.tolerance >= half_precision_bound ? Precision::f16 : Precision::f32;
}

}  // namespace

void TableBanks::fill_matrices(std::uint32_t bank, const System& system, const Parameters& parameters) {
  LawMatrices& own = matrices_.at(bank);
  const std::size_t actuators = system.actuator_count();
  if (const auto& product = parameters.pseudo_open_loop.product)
    pad_rows(*product, actuators, floats_of(own.product, plan_.outputs * plan_.actuator_law().tables.stride));
  const ModalControl& modal = parameters.modal;
  if (system.modes == 0 || own.source.lock() == modal.basis) return;
  own.source.reset();
  own.basis.allocate(system.modes, actuators, basis_entries(system), workers_);
  own.inverse.allocate(actuators, system.modes, Precision::f32, workers_);
  const std::vector<float> shapes = mode_shapes(system, *modal.basis);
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
  pack_tables(system, plan_, parameters, constants, floats_of(tables_.at(bank), plan_.table_size));
}

}  // namespace tau0::cpu
