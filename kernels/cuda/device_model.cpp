#include "kernels/cuda/device_model.hpp"

#include "rtc/base/error.hpp"
#include "rtc/model/packed/packing.hpp"
#include "rtc/model/packed/precision.hpp"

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
                .history = zeros_on<float>(runtime, offset_of(HistoryRow::count, plan.tables))},
      runtime_(runtime),
      system_(system) {
  const auto floats = [&](std::size_t count) {
    return reinterpret_cast<float*>(runtime.allocate(count * sizeof(float)));
  };
  for (std::size_t b = 0; b < 2; ++b) {
    tables.at(b) = floats(plan.tables.size);
    matrices.at(b) = reinterpret_cast<Chunk*>(runtime.allocate(sizeof(Chunk) * row_chunks * plan.padded_actuators));
    states.at(b) = zeros_on<float>(runtime, 2 * plan.tables.stride);
    if (system.allows_polc) products.at(b) = floats(std::size_t{plan.padded_actuators} * plan.padded_actuators);
    if (system.max_disturbance_rows > 0)
      disturbances_.at(b) = floats(system.max_disturbance_rows * plan.padded_actuators);
  }
}

void DeviceModel::upload(const void* device, std::span<const std::byte> bytes) {
  const std::scoped_lock lock(uploads_);
  runtime_.upload(static_cast<std::byte*>(const_cast<void*>(device)), bytes);
}

void DeviceModel::fill_product(std::uint32_t bank, std::span<const float> product) {
  if (products.at(bank) == nullptr) {
    throw InputError("controller.pseudo_open_loop: the GPU has no room for it, since the loop started without it",
                     R"(start with "pseudo_open_loop": {"interaction": null})");
  }
  std::vector<float> rows(std::size_t{panel_rows} * plan.padded_actuators);
  for (std::size_t first = 0; first < plan.actuators; first += panel_rows) {
    pack_product(plan, product, first, rows);
    upload(products.at(bank) + first * plan.padded_actuators, std::as_bytes(std::span(rows)));
  }
}

void DeviceModel::fill_matrix(std::uint32_t bank, const Parameters& parameters) {
  if (const auto& product = parameters.pseudo_open_loop.product) fill_product(bank, *product);
  const std::size_t columns = plan.padded_columns;
  const std::size_t row_bytes = sizeof(Chunk) * row_chunks;
  const Pages panel(panel_rows * row_bytes);
  const Pages rows(panel_rows * row_bytes);
  const auto place = [&](std::uint32_t /*first*/, const Band& band) {
    return &panel.bytes()[std::size_t{band.first_column} * panel_rows * size_of(precision)];
  };
  const auto upload_rows = [&](std::uint32_t first) {
    with_precision(precision,
                   [&]<class Format>(Format) { transpose_panel<typename Format::Entry>(panel, rows, columns); });
    upload(matrices.at(bank) + std::size_t{first} * row_chunks, rows.bytes());
  };
  constants_.at(bank) = pack_matrix(plan, precision, parameters, {place, upload_rows});
}

void DeviceModel::fill_tables(std::uint32_t bank, std::uint32_t matrix_bank, const Parameters& parameters) {
  std::vector<float> values(plan.tables.size);
  pack_tables(system_, plan, parameters, constants_.at(matrix_bank), values);
  upload(tables.at(bank), std::as_bytes(std::span(values)));
}

const float* DeviceModel::fill_disturbance(std::uint32_t bank, std::span<const float> rows) {
  upload(disturbances_.at(bank), std::as_bytes(rows));
  return disturbances_.at(bank);
}

}  // namespace tau0::gpu
