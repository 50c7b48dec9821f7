#include "kernels/cuda/device_model.hpp"

#include "rtc/base/clock.hpp"
#include "rtc/base/error.hpp"
#include "rtc/model/output_laws.hpp"
#include "rtc/model/packed/packing.hpp"
#include "rtc/model/packed/precision.hpp"
#include "rtc/model/packed/predictor_bank.hpp"

namespace tau0::gpu {
namespace {

template <class Entry>
void transpose_panel(const Pages& panel, const Pages& rows, std::size_t columns) {
  for (std::size_t column = 0; column < columns; ++column) {
    for (std::size_t row = 0; row < panel_rows; ++row)
      rows.as<Entry>()[row * columns + column] = panel.as<Entry>()[column * panel_rows + row];
  }
}

}  // namespace

DeviceModel::DeviceModel(Runtime& runtime, const System& system, const BandPolicy& policy)
    : plan(system, policy),
      precision(system.precision),
      row_chunks(static_cast<std::uint32_t>(std::size_t{plan.padded_columns} * size_of(precision) / sizeof(Chunk))),
      bands(copy_to(runtime, plan.bands), plan.bands.size()),
      workspace{.sensors = {copy_to(runtime, plan.sensors), plan.sensors.size()},
                .subaperture_pixel = copy_to(runtime, plan.subaperture_pixel),
                .column_of_slope = copy_to(runtime, plan.column_of_slope),
                .columns = zeros_on<float>(runtime, plan.padded_columns),
                .fluxes = zeros_on<float>(runtime, plan.padded_columns),
                .weights = zeros_on<float>(runtime, plan.subaperture_pixel.size()),
                .layout = plan.tables,
                .mirrors = {copy_to(runtime, plan.mirrors), plan.mirrors.size()},
                .history = zeros_on<float>(runtime, history_floats(plan.tables))},
      runtime_(runtime),
      system_(system) {
  const auto floats = [&](std::size_t count) {
    return reinterpret_cast<float*>(runtime.allocate(count * sizeof(float)));
  };
  const LawPlan& actuators = plan.actuator_law();
  const std::size_t stride = actuators.tables.stride;
  if (plan.projected) {
    modal = {.modes = plan.outputs,
             .actuators = actuators.outputs,
             .workspace = {.layout = actuators.tables,
                           .mirrors = {copy_to(runtime, actuators.mirrors), actuators.mirrors.size()},
                           .history = zeros_on<float>(runtime, history_floats(actuators.tables))}};
  }
  const std::size_t predictor_floats = predictor_room(system, plan);
  for (std::size_t b = 0; b < 2; ++b) {
    if (predictor_floats > 0) predictors.at(b) = floats(predictor_floats);
    tables.at(b) = floats(plan.table_size);
    matrices.at(b) = reinterpret_cast<Chunk*>(runtime.allocate(sizeof(Chunk) * row_chunks * plan.padded_outputs));
    states.at(b) = zeros_on<float>(runtime, 2 * plan.tables.stride);
    if (system.allows_polc) products.at(b) = floats(plan.padded_outputs * stride);
    if (system.max_disturbance_rows > 0) disturbances_.at(b) = floats(system.max_disturbance_rows * stride);
    if (!plan.projected) continue;
    modal.states.at(b) = zeros_on<float>(runtime, 2 * stride);
    modal.bases.at(b) = floats(plan.padded_outputs * stride);
    modal.inverses.at(b) = floats(plan.padded_outputs * stride);
  }
}

void DeviceModel::upload(const void* device, std::span<const std::byte> bytes) {
  const std::scoped_lock lock(uploads_);
  runtime_.upload(static_cast<std::byte*>(const_cast<void*>(device)), bytes);
}

void DeviceModel::upload_rows(const float* device, std::span<const float> rows, std::size_t width) {
  const auto stride = round_up<std::size_t>(width, panel_rows);
  std::vector<float> panel(panel_rows * stride);
  for (std::size_t first = 0; first * width < rows.size(); first += panel_rows) {
    pad_rows(rows.subspan(first * width), width, panel);
    upload(device + first * stride, std::as_bytes(std::span(panel)));
  }
}

void DeviceModel::fill_predictor(std::uint32_t bank, const Predictor& predictor) {
  if (predictors.at(bank) == nullptr) {
    throw InputError("controller.predictor: the GPU has no room for it, since so large a loop started without it",
                     R"(start with "predictor": {} under "controller")");
  }
  std::vector<float> block(lay_out_predictor(plan, size_of(system_, predictor)).size);
  pack_predictor(system_, plan, predictor, block);
  constexpr std::size_t piece = std::size_t{1} << 20;  // So that a watchdog's tables need not wait for it all.
  for (std::size_t first = 0; first < block.size(); first += piece, nap_ns(100 * ns_per_us))
    upload(predictors.at(bank) + first,
           std::as_bytes(std::span(block).subspan(first, std::min(piece, block.size() - first))));
}

void DeviceModel::fill_basis(std::uint32_t bank, const ModalControl& parameters) {
  const std::vector<float> shapes = mode_shapes(system_, *parameters.basis);
  std::vector<float> basis(shapes.size());
  for (std::size_t i = 0; i < shapes.size(); ++i)
    basis[i % modal.actuators * modal.modes + i / modal.actuators] = shapes[i];
  upload_rows(modal.bases.at(bank), basis, modal.modes);
  upload_rows(modal.inverses.at(bank), *parameters.inverse, modal.actuators);
}

void DeviceModel::fill_matrix(std::uint32_t bank, const Parameters& parameters) {
  if (const auto& product = parameters.pseudo_open_loop.product) {
    if (products.at(bank) == nullptr) {
      throw InputError("controller.pseudo_open_loop: the GPU has no room for it, since the loop started without it",
                       R"(start with "pseudo_open_loop": {"interaction": null})");
    }
    upload_rows(products.at(bank), *product, system_.actuator_count());
  }
  if (parameters.predictor.weights) fill_predictor(bank, parameters.predictor);
  if (plan.projected) fill_basis(bank, parameters.modal);
  const std::size_t columns = plan.padded_columns;
  const std::size_t row_bytes = sizeof(Chunk) * row_chunks;
  const Pages panel(panel_rows * row_bytes);
  const Pages rows(panel_rows * row_bytes);
  const auto place = [&](std::uint32_t /*first*/, const Band& band) {
    return &panel.bytes()[std::size_t{band.first_column} * panel_rows * size_of(precision)];
  };
  const auto upload_panel = [&](std::uint32_t first) {
    with_precision(precision,
                   [&]<class Format>(Format) { transpose_panel<typename Format::Entry>(panel, rows, columns); });
    upload(matrices.at(bank) + std::size_t{first} * row_chunks, rows.bytes());
  };
  constants_.at(bank) = pack_matrix(plan, precision, parameters, {place, upload_panel});
}

void DeviceModel::fill_tables(std::uint32_t bank, std::uint32_t matrix_bank, const Parameters& parameters) {
  std::vector<float> values(plan.table_size);
  pack_tables(system_, plan, parameters, constants_.at(matrix_bank), values);
  upload(tables.at(bank), std::as_bytes(std::span(values)));
}

const float* DeviceModel::fill_disturbance(std::uint32_t bank, std::span<const float> rows) {
  upload(disturbances_.at(bank), std::as_bytes(rows));
  return disturbances_.at(bank);
}

}  // namespace tau0::gpu
