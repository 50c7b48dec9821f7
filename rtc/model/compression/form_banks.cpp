#include "rtc/model/compression/form_banks.hpp"

#include <algorithm>

#include "rtc/model/compression/compress.hpp"

namespace tau0 {

const FormBanks::Form& FormBanks::fill(std::uint32_t bank, const System& system, const Parameters& parameters) {
  Form form = form_of(system, parameters);
  banks_.at(bank) = {parameters.matrix, std::move(form)};
  return at(bank);
}

FormBanks::Form FormBanks::form_of(const System& system, const Parameters& parameters) const {
  if (system.precision != Precision::compressed) return nullptr;
  if (parameters.compressed) return parameters.compressed;
  for (const Bank& bank : banks_) {
    if (bank.source.lock() == parameters.matrix) return bank.form;
  }
  return std::make_shared<const CompressedMatrix>(compress(system.as_zonal(), *parameters.matrix));
}

MatrixConstants low_rank_constants(const BandPlan& plan, const CompressedMatrix& matrix, const Parameters& parameters) {
  const std::size_t size = plan.sensors.size() * plan.padded_outputs;
  MatrixConstants constants{std::vector<double>(size), std::vector<float>(size, 1)};
  for (std::size_t s = 0; s < plan.sensors.size(); ++s) {
    if (!is_normalised(plan.sensors[s].type)) continue;
    std::vector<double> references(matrix.slope_of_column.size());
    std::ranges::copy(parameters.sensors[s].moved_reference(), &references[plan.sensors[s].first_slope]);
    std::ranges::copy(matrix.times(references, 1), &constants.biases[s * plan.padded_outputs]);
  }
  return constants;
}

}  // namespace tau0
