#include "kernels/cuda/device_model.hpp"

#include "kernels/cuda/strip_packer.hpp"
#include "rtc/base/clock.hpp"
#include "rtc/base/console.hpp"
#include "rtc/base/error.hpp"
#include "rtc/model/output_laws.hpp"
#include "rtc/model/packed/packing.hpp"
#include "rtc/model/packed/precision.hpp"
#include "rtc/model/packed/predictor_bank.hpp"

namespace tau0::gpu {
namespace {

/// Strips have indices and padding, so those of a small matrix may take more than its dense form.
constexpr std::size_t spare_strip_chunks = (std::size_t{1} << 20) / sizeof(Chunk);
/// A block of 64 × 128 stays dense unless it has some 200 entries for each coefficient. Bands may cut it.
constexpr std::size_t least_entries_per_coefficient = 32;

std::uint32_t chunks_of_columns(std::size_t columns, Precision precision) {
  return static_cast<std::uint32_t>(columns * size_of(precision) / sizeof(Chunk));
}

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
      precision(system.precision == Precision::compressed ? Precision::f32 : system.precision),
      row_chunks(chunks_of_columns(plan.padded_columns, precision)),
      bands(copy_to(runtime, plan.bands), plan.bands.size()),
      workspace{.sensors = {copy_to(runtime, plan.sensors), plan.sensors.size()},
                .subaperture_pixel = copy_to(runtime, plan.subaperture_pixel),
                .column_of_slope = copy_to(runtime, plan.column_of_slope),
                .columns = zeros_on<float>(runtime, plan.padded_columns),
                .fluxes = zeros_on<float>(runtime, plan.padded_columns),
                .weights = zeros_on<float>(runtime, plan.subaperture_pixel.size()),
                .layout = plan.tables,
                .mirrors = {copy_to(runtime, plan.mirrors), plan.mirrors.size()},
                .history = zeros_on<float>(runtime, history_floats(plan.tables)),
                .backgrounds = std::ranges::any_of(plan.sensors, &SensorLayout::background)
                                   ? zeros_on<float>(runtime, plan.sensors.size())
                                   : nullptr,
                .slow_columns = plan.slow_columns,
                .filter_past =
                    plan.slow_columns > 0 ? zeros_on<float>(runtime, plan.slow_columns * sensor_filter_rows) : nullptr},
      runtime_(runtime),
      system_(system),
      matrix_room_(std::size_t{row_chunks} * plan.padded_outputs) {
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
  matrix_layouts = zeros_on<MatrixLayout>(runtime, 2);
  if (system.precision == Precision::compressed) {
    matrix_room_ += spare_strip_chunks;
    coefficient_room_ =
        std::size_t{plan.outputs} * plan.padded_columns / least_entries_per_coefficient + coefficients_per_pass(plan);
    coefficients = floats(coefficient_room_);
  }
  const std::size_t predictor_floats = predictor_room(system, plan);
  for (std::size_t b = 0; b < 2; ++b) {
    if (predictor_floats > 0) predictors.at(b) = floats(predictor_floats);
    tables.at(b) = floats(plan.table_size);
    matrices.at(b) = reinterpret_cast<Chunk*>(runtime.allocate(sizeof(Chunk) * matrix_room_));
    states.at(b) = zeros_on<float>(runtime, 2 * plan.tables.stride);
    if (system.allows_polc) products.at(b) = floats(plan.padded_outputs * stride);
    if (system.max_disturbance_rows > 0) disturbances_.at(b) = floats(system.max_disturbance_rows * stride);
    if (!plan.projected) continue;
    modal.states.at(b) = zeros_on<float>(runtime, 2 * stride);
    modal.bases.at(b) = floats(plan.padded_outputs * stride);
    modal.inverses.at(b) = floats(plan.padded_outputs * stride);
  }
}

void DeviceModel::upload_in_pieces(const void* device, std::span<const std::byte> bytes) {
  constexpr std::size_t piece = std::size_t{4} << 20;  // So that a watchdog's tables need not wait for it all.
  for (std::size_t first = 0; first < bytes.size(); first += piece, nap_ns(100 * ns_per_us))
    upload(static_cast<const std::byte*>(device) + first, bytes.subspan(first, std::min(piece, bytes.size() - first)));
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
  upload_in_pieces(predictors.at(bank), std::as_bytes(std::span(block)));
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
  const CompressedMatrix* form = forms_.fill(bank, system_, parameters).get();
  if (form == nullptr || form->is_dense())
    return fill_dense(bank, form != nullptr && workers_ > 0 ? form->entries : precision, parameters);
  fill_low_rank(bank, *form);
  constants_.at(bank) = low_rank_constants(plan, *form, parameters);
}

void DeviceModel::fill_dense(std::uint32_t bank, Precision entries, const Parameters& parameters) {
  const std::size_t columns = plan.padded_columns;
  const DenseMatrix dense{matrices.at(bank), chunks_of_columns(columns, entries), entries};
  const std::size_t row_bytes = sizeof(Chunk) * dense.row_chunks;
  const Pages panel(panel_rows * row_bytes);
  const Pages rows(panel_rows * row_bytes);
  const auto place = [&](std::uint32_t /*first*/, const Band& band) {
    return &panel.bytes()[std::size_t{band.first_column} * panel_rows * size_of(entries)];
  };
  const auto upload_panel = [&](std::uint32_t first) {
    with_precision(entries,
                   [&]<class Format>(Format) { transpose_panel<typename Format::Entry>(panel, rows, columns); });
    upload(dense.entries + std::size_t{first} * dense.row_chunks, rows.bytes());
  };
  constants_.at(bank) = pack_matrix(plan, entries, parameters, {place, upload_panel});
  describe(bank, {dense});
}

// What is multiplied out stays in f32: rounding it to f16 would add to the form's error, and piston would not be exact.
void DeviceModel::fill_low_rank(std::uint32_t bank, const CompressedMatrix& form) {
  const StripPacker packer(system_, plan, form);
  std::uint32_t strip_bands = workers_ > 0 ? count_strip_bands(plan) : 0;
  PackedStrips strips = strip_bands > 0 ? packer.pack(strip_bands, workers_) : PackedStrips{};
  std::size_t first_column =
      strip_bands < plan.bands.size() ? plan.bands[strip_bands].first_column : plan.padded_columns;
  const std::size_t dense_chunks =
      std::size_t{chunks_of_columns(plan.padded_columns - first_column, precision)} * plan.outputs;
  if (strips.chunks.size() + dense_chunks > std::min<std::size_t>(matrix_room_, UINT32_MAX) ||
      strips.coefficients > coefficient_room_) {
    tell("matrix: the GPU multiplies it out to dense f32, since its ranks are too high to gain from");
    strips = {};
    first_column = strip_bands = 0;
  }
  upload_in_pieces(matrices.at(bank), std::as_bytes(std::span(strips.chunks)));

  const std::size_t columns = plan.padded_columns - first_column;
  const DenseMatrix dense{matrices.at(bank) + strips.chunks.size(), chunks_of_columns(columns, precision), precision,
                          chunks_of_columns(first_column, precision)};
  std::vector<float> panel(panel_rows * columns);
  for (std::uint32_t first = 0; columns > 0 && first < plan.outputs; first += panel_rows) {
    const std::uint32_t count = std::min(panel_rows, plan.outputs - first);
    for (std::uint32_t row = 0; row < count; ++row)
      packer.multiply_out(first + row, strip_bands, std::span(panel).subspan(row * columns, columns));
    upload(dense.entries + std::size_t{first} * dense.row_chunks,
           std::as_bytes(std::span(panel).first(count * columns)));
  }
  describe(bank, {dense, strip_bands, strips.coefficient_passes, strips.coefficients, form.entries});
}

void DeviceModel::describe(std::uint32_t bank, const MatrixLayout& layout) {
  upload(matrix_layouts + bank, std::as_bytes(std::span(&layout, 1)));
}

void DeviceModel::share_among(std::uint32_t workers) {
  if (std::exchange(workers_, workers) == workers) return;
  for (const std::uint32_t bank : {0U, 1U}) {
    if (const FormBanks::Form& form = forms_.at(bank); form && !form->is_dense()) fill_low_rank(bank, *form);
  }
}

FormBanks::Form DeviceModel::compressed(std::uint32_t bank) const {
  static const auto dense_f32 = std::make_shared<const CompressedMatrix>();
  const FormBanks::Form& form = forms_.at(bank);
  return form && form->is_dense() && workers_ == 0 ? dense_f32 : form;
}

void DeviceModel::fill_tables(std::uint32_t bank, std::uint32_t matrix_bank, const Parameters& parameters) {
  std::vector<float> values(plan.table_size);
  pack_tables(system_, plan, parameters, constants_.at(matrix_bank), filters_, values);
  upload(tables.at(bank), std::as_bytes(std::span(values)));
}

const float* DeviceModel::fill_disturbance(std::uint32_t bank, std::span<const float> rows) {
  upload(disturbances_.at(bank), std::as_bytes(rows));
  return disturbances_.at(bank);
}

}  // namespace tau0::gpu
