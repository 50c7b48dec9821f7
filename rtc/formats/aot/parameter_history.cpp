#include "rtc/formats/aot/parameter_history.hpp"

#include <fmt/format.h>

#include <limits>

#include "rtc/base/algebra/dense.hpp"
#include "rtc/base/error.hpp"
#include "rtc/base/memory_check.hpp"
#include "rtc/formats/aot/exporter.hpp"
#include "rtc/formats/config/arrays.hpp"
#include "rtc/formats/recording/array_store.hpp"
#include "rtc/formats/recording/description.hpp"
#include "rtc/model/keys.hpp"
#include "rtc/model/output_laws.hpp"

namespace tau0::aot {
namespace {

void append_filter(Filter& filter, const MirrorLaw& law, double gain, double retention, std::size_t order) {
  const auto at = [](const std::vector<float>& side, std::size_t k) { return k < side.size() ? side[k] : 0.0F; };
  for (std::size_t k = order; k > 0; --k) {
    filter.numerator.push_back(static_cast<float>(gain * at(law.numerator, k - 1)));
    filter.denominator.push_back(static_cast<float>(0 + retention * at(law.denominator, k)));
  }
  filter.denominator.push_back(1);
}

}  // namespace

ParameterHistory::ParameterHistory(std::filesystem::path folder, const System& system, const std::vector<Epoch>& epochs)
    : folder_(std::move(folder)), system_(system), epochs_(epochs), table_(folder_ / recording::changes_name) {
  std::size_t row = 0;
  const auto version = [&] { return static_cast<std::uint64_t>(table_.whole("VERSION", row)); };
  for (const Epoch& epoch : epochs) {
    while (row < table_.rows() && version() < epoch.version) ++row;
    rows_.emplace_back();
    if (row < table_.rows() && version() == epoch.version) rows_.back() = row;
  }
}

std::vector<std::size_t> ParameterHistory::changes_of(const std::function<std::string(std::size_t)>& key) const {
  std::vector<std::size_t> changes;
  std::string latest;
  for (std::size_t epoch = 0; epoch < epochs_.size(); ++epoch) {
    throw_if_interrupted();
    std::string next = key(epoch);
    if (epoch == 0 || next != latest) changes.push_back(epoch);
    latest = std::move(next);
  }
  return changes;
}

bool ParameterHistory::has_changed(const std::string& column) {
  if (!table_.has(column)) return false;
  std::optional<std::string> first;
  for (const auto& row : rows_) {
    if (!row) continue;
    const std::string text = table_.text(column, *row);
    if (first && text != *first) return true;
    first = text;
  }
  return false;
}

std::string ParameterHistory::where(const std::string& column, std::size_t epoch) const {
  return fmt::format("{}: version {}: {}", table_.path().string(), epochs_[epoch].version, column);
}

std::string ParameterHistory::name(const std::string& column, std::size_t epoch) {
  return is_known(epoch) && table_.has(column) ? table_.text(column, row_of(epoch)) : "";
}

std::vector<float> ParameterHistory::array(const std::string& column, std::size_t epoch, std::size_t size) {
  const std::string file = name(column, epoch);
  return with_context(where(column, epoch), [&] { return recording::load_array(folder_, file, size); });
}

std::vector<float> ParameterHistory::sum(const std::vector<std::string>& columns, std::size_t epoch, std::size_t size) {
  std::vector<float> total = array(columns.at(0), epoch, size);
  for (const std::string& column : std::span(columns).subspan(1)) {
    if (!name(column, epoch).empty())
      std::ranges::transform(total, array(column, epoch, size), total.begin(), std::plus());
  }
  return total;
}

void ParameterHistory::read_filter(std::size_t epoch, std::size_t mirror, MirrorLaw& law) {
  const auto side = [&](const char* stem) {
    const std::string column = fmt::format("{}_{}", stem, mirror);
    const auto size = [&] { return size_of(recording::open_stored(folder_, name(column, epoch))->shape()); };
    return array(column, epoch, std::min<std::size_t>(with_context(where(column, epoch), size), history_depth + 1));
  };
  if (name(fmt::format("NUMERATOR_{}", mirror), epoch).empty()) return;
  law.numerator = side("NUMERATOR");
  law.denominator = side("DENOMINATOR");
}

const SharedArray& ParameterHistory::basis(std::size_t epoch) {
  if (const std::string file = name("MODES", epoch); !basis_.second || file != basis_.first) {
    const std::size_t size = system_.actuator_count() * system_.modes;
    require_memory(4.0 * sizeof(float) * static_cast<double>(size), "the basis", "export it on a larger machine");
    basis_ = {file, std::make_shared<const std::vector<float>>(array("MODES", epoch, size))};
  }
  return basis_.second;
}

std::span<const float> ParameterHistory::projection(std::size_t epoch) {
  auto& [file, values] = projection_;
  if (values.empty() || file != name("MODES", epoch)) {
    const std::vector<float> shapes = mode_shapes(system_, *basis(epoch));
    const std::size_t actuators = system_.actuator_count();
    values.resize(shapes.size());
    for (std::size_t i = 0; i < shapes.size(); ++i) values[i % actuators * system_.modes + i / actuators] = shapes[i];
    file = name("MODES", epoch);
  }
  return values;
}

// Not by recording::ChangeReader, which would load every dark and flat for each epoch.
const Parameters& ParameterHistory::control_law(std::size_t epoch) {
  if (control_law_.first == epoch) return control_law_.second;
  Parameters set;
  set.laws.resize(system_.mirrors.size());
  set.modal.blocks.resize(system_.blocks.size());
  for (const Plugin& plugin : system_.plugins) set.plugins.emplace_back(plugin.parameters.size());
  for (const LiveKey& key : live_keys(system_)) {
    const KeyRow& row = *key.row;
    const std::string column = row.column_stem() + (row.owner == Owner::system ? "" : fmt::format("_{}", key.entry));
    if (row.storage == Storage::scalar && row.owner != Owner::sensor && table_.has(column)) {
      const double value = table_.number(column, row_of(epoch));
      with_context(where(column, epoch), [&] { key.check_number(value); });
      row.set(set, key.entry, value);
    } else if (row.type == ValueType::per_mode && !name(column, epoch).empty()) {
      row.values.write(set, 0) = array(column, epoch, system_.modes);
    }
  }
  for (std::size_t m = 0; m < system_.mirrors.size(); ++m) read_filter(epoch, m, set.laws[m]);
  if (system_.modes > 0) set.modal.basis = basis(epoch);
  control_law_ = {epoch, std::move(set)};
  return control_law_.second;
}

std::size_t ParameterHistory::filter_order(std::size_t mirror) {
  std::size_t order = 0;
  for (std::size_t epoch = 0; epoch < epochs_.size(); ++epoch) {
    if (!is_known(epoch)) continue;
    if (const MirrorLaw& own = control_law(epoch).law(mirror); !own.is_integrator() || own.gain != 1 || !own.is_closed)
      order = std::max({order, own.numerator.size(), own.denominator.size() - 1});
  }
  return order;
}

Filter ParameterHistory::filter(std::size_t epoch, std::size_t mirror, std::size_t order) {
  constexpr double unknown = std::numeric_limits<double>::quiet_NaN();
  const LoopMode mode = epochs_[epoch].mode;
  const std::size_t rows = std::max<std::size_t>(system_.modes, 1);
  Filter result;
  if (mode != LoopMode::closed || !is_known(epoch) || has_predictor(epoch) || system_.has_filter_plugin()) {
    const double gain = mode == LoopMode::closed ? unknown : 0;
    for (std::size_t k = 0; k < rows; ++k) append_filter(result, {}, gain, mode == LoopMode::hold ? 1 : gain, order);
    return result;
  }
  const Parameters& set = control_law(epoch);
  const std::vector<OutputLaw> outputs = output_laws(system_, set);
  for (const OutputLaw& own :
       std::span(outputs).subspan(system_.modes > 0 ? 0 : system_.first_actuator(mirror), rows)) {
    const MirrorLaw integrator;
    const MirrorLaw& law = own.mirror ? set.law(*own.mirror) : integrator;
    append_filter(result, law, set.gain * own.gain / own.optical_gain, (1 - set.leak) * own.retention, order);
  }
  return result;
}

bool ParameterHistory::has_predictor(std::size_t epoch) {
  return !name("PRED_WEIGHTS", epoch).empty() && control_law(epoch).predictor.is_enabled;
}

bool ParameterHistory::has_ramp(std::size_t epoch) {
  const auto least = epochs_[epoch].least_closed_frames;
  return epochs_[epoch].mode == LoopMode::closed && least &&
         std::int64_t{*least} + 1 < table_.whole("RAMP_FRAMES", row_of(epoch));
}

void ParameterHistory::read_matrix(std::size_t epoch, std::size_t first_row, std::size_t rows, std::size_t sensor,
                                   const ValueSink& sink) {
  const std::string file_name = name("MATRIX", epoch);
  const std::size_t slopes = system_.slope_count();
  const std::string gain_column = fmt::format("SENSOR_GAIN_{}", sensor);
  const auto gain = static_cast<float>(table_.has(gain_column) ? table_.number(gain_column, row_of(epoch)) : 1);
  with_context(where("MATRIX", epoch), [&] {
    const auto file = recording::open_stored(folder_, file_name);
    const WantedShape wanted{{system_.output_count(), slopes},
                             system_.modes > 0 ? "modes × slopes" : "actuators × slopes"};
    if (!has_shape(*file, wanted.shape)) refuse_shape(*file, wanted);
    std::vector<float> row(system_.sensors[sensor].slope_count());
    for (std::size_t output = first_row; output < first_row + rows; ++output) {
      read_finite(*file, row, output * slopes + system_.first_slope(sensor));
      for (float& entry : row) entry *= gain;
      sink(row);
    }
  });
}

void ParameterHistory::read_control_matrix(std::size_t epoch, std::size_t mirror, std::size_t sensor,
                                           const ValueSink& sink) {
  constexpr std::size_t rows_together = 256;
  const std::size_t first = system_.first_actuator(mirror);
  const std::size_t actuators = system_.mirrors[mirror].actuators;
  const std::size_t modes = system_.modes;
  if (modes == 0) return read_matrix(epoch, first, actuators, sensor, sink);
  const std::size_t slopes = system_.sensors[sensor].slope_count();
  require_memory(sizeof(float) * static_cast<double>((modes + rows_together) * slopes), "the control matrix",
                 "export it on a larger machine");
  std::vector<float> matrix;
  matrix.reserve(modes * slopes);
  read_matrix(epoch, 0, modes, sensor,
              [&](std::span<const float> row) { matrix.insert(matrix.end(), row.begin(), row.end()); });
  for (std::size_t done = 0; done < actuators; done += rows_together) {
    const std::size_t rows = std::min(rows_together, actuators - done);
    std::vector<float> product(rows * slopes);
    algebra::add_product(product, {projection(epoch).subspan((first + done) * modes, rows * modes), modes},
                         {matrix, slopes});
    sink(product);
  }
}

}  // namespace tau0::aot
