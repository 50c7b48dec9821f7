#include "rtc/tools/reconstruction/derived_config.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "rtc/base/error.hpp"
#include "rtc/base/ranges.hpp"
#include "rtc/formats/config/json_node.hpp"
#include "rtc/formats/config/update.hpp"
#include "rtc/tools/reconstruction/control_basis.hpp"

namespace tau0::reconstruction {
namespace {

namespace fs = std::filesystem;
using OrderedJson = nlohmann::ordered_json;

void move_paths(OrderedJson& config, const fs::path& from, const fs::path& to) {
  const OrderedJson leaves = config.flatten();
  for (const auto& leaf : leaves.items()) {
    if (!leaf.value().is_string() || leaf.key().ends_with("/name") || leaf.key().ends_with("/sensor") ||
        leaf.key() == "/label")
      continue;
    const auto& text = leaf.value().get_ref<const std::string&>();
    const std::string file = split_extension(text).first;
    if (std::error_code ignored; fs::path(file).is_absolute() || !is_regular_file(from / file, ignored)) continue;
    config[OrderedJson::json_pointer(leaf.key())] =
        relative(absolute(from / file), absolute(to)).string() + text.substr(file.size());
  }
}

/// A new value takes the place of its alternative. A new array is in tau0's own order and sign, whatever was declared
/// for the one that it replaces.
void drop_companions(OrderedJson& object, const std::string& leaf) {
  for (const KeyRow& row : parameter_table()) {
    if (row.described == leaf || row.replaced == leaf) object.erase(std::string(row.leaf()));
  }
}

bool is_same_mode(std::span<const double> one, std::span<const double> other) {
  double squares = 0;
  for (std::size_t a = 0; a < one.size(); ++a) squares += std::pow(one[a] - other[a], 2);
  return squares <= 1e-10 * algebra::dot(one, one);
}

/// The coefficients of the nearest shape.
std::vector<float> project_ncpa(const algebra::Dense& former, std::span<const float> ncpa, Reconstructor& result) {
  constexpr double ridge = 1e-9;  // For modes that depend on each other.
  algebra::Dense coefficients(1, former.rows);
  coefficients.values.assign(ncpa.begin(), ncpa.end());
  algebra::Dense shape = algebra::product(coefficients, former);
  const double squares = algebra::dot(shape.values, shape.values);
  coefficients = algebra::product(shape, transposed(result.basis));
  algebra::Dense gram = algebra::gram(transpose(result.basis));
  for (std::size_t k = 0; k < gram.rows; ++k) gram(k, k) = gram(k, k) > 0 ? gram(k, k) * (1 + ridge) : 1;
  if (!algebra::divide_by_positive(coefficients, std::move(gram))) throw Error("the basis could not be inverted");
  algebra::add_product(shape, coefficients, result.basis, -1);
  if (const double lost = std::sqrt(algebra::dot(shape.values, shape.values) / squares); lost > 0.01) {
    result.warnings.push_back(
        fmt::format("controller.ncpa is now in the new modes, which miss {:.0f}% of its shape's rms", 100 * lost));
  }
  return {coefficients.values.begin(), coefficients.values.end()};
}

}  // namespace

std::string derived_config(const fs::path& config, const fs::path& folder, const ConfigChanges& changes) {
  OrderedJson json = OrderedJson::parse(read_json_text(config), nullptr, true, true);
  move_paths(json, config.parent_path(), folder);
  if (const OrderedJson::json_pointer predictor(json_pointer_to(predictor_key)); json.contains(predictor))
    json[predictor] = OrderedJson::object();  // A GPU still keeps room for one.
  for (const auto& [key, value] : changes) {
    const OrderedJson::json_pointer pointer(json_pointer_to(key));
    if (!value.empty()) {
      json[pointer] = OrderedJson::parse(value);
      if (!key.starts_with("plugins")) drop_companions(json[pointer.parent_pointer()], pointer.back());
    } else if (json.contains(pointer)) {
      json[pointer.parent_pointer()].erase(pointer.back());
    }
  }
  return json.dump(2) + "\n";
}

ConfigChanges without_prepared_matrices(const System& system) {
  ConfigChanges changes;
  for (std::size_t s = 0; s < system.sensors.size(); ++s) {
    if (system.sensors[s].is_optional) changes[entry_key(Owner::sensor, s, "matrix_without")] = "";
  }
  return changes;
}

double polc_delay(const System& system, std::span<const double> delays) {
  double sum = 0;
  for (std::size_t m = 0; m < delays.size(); ++m) sum += delays[m] * system.mirrors[m].actuators;
  return std::max(1.0, sum / static_cast<double>(system.actuator_count()));
}

ConfigChanges gains_for_late_mirrors(const System& system, const Parameters& parameters, std::span<const double> delays,
                                     double polc_delay_frames, Reconstructor& result) {
  ConfigChanges changes;
  for (std::size_t m = 0; m < delays.size(); ++m) {
    const Mirror& mirror = system.mirrors[m];
    // The stars' modes need one gain on all DMs.
    if (delays[m] < polc_delay_frames + 1.5 || mirror.actuators > 2 || parameters.laws[m].gain != 1) continue;
    const std::string key = entry_key(Owner::mirror, m, "gain");
    changes[key] = fmt::format("{:.2g}", polc_delay_frames / (2 * delays[m]));
    result.notes.push_back(
        fmt::format("{} has a delay of {:.3g} frames, so {}={}", mirror.name, delays[m], key, changes[key]));
  }
  return changes;
}

std::string path_json(const fs::path& file) {
  return OrderedJson(file.string()).dump();
}

std::string blocks_json(std::span<const ModeBlock> blocks) {
  const auto entry = [](const ModeBlock& block) {
    return fmt::format(R"({{"name": "{}", "count": {}}})", block.name, block.count);
  };
  return fmt::format("[{}]", fmt::join(mapped(blocks, entry), ", "));
}

std::vector<ModalArray> carry_to_basis(const System& system, const Parameters& former, Reconstructor& result) {
  if (system.modes == 0) return {};
  const algebra::Dense modes = ControlBasis(system, *former.modal.basis).modes({});
  std::vector<std::size_t> staying = indices_below(std::min(modes.rows, result.modes));
  std::erase_if(staying, [&](std::size_t k) { return !is_same_mode(modes.row(k), result.basis.row(k)); });
  if (staying.size() == std::max(modes.rows, result.modes)) return {};

  std::vector<ModalArray> arrays;
  for (const Plugin& plugin : system.plugins) {
    if (!plugin.sensor && !plugin.parameters.empty())
      result.warnings.push_back(
          fmt::format("the plug-in \"{}\" keeps its parameters, though its modes are new", plugin.name));
  }
  for (const LiveKey& key : live_keys(system)) {
    if (key.row->type != ValueType::per_mode) continue;
    const auto standard = static_cast<float>(key.row->default_number.value_or(FLT_MAX));
    const auto count_own = [&](std::span<const float> all) {
      return std::ssize(all) - std::ranges::count(all, standard);
    };
    const std::span<const float> before = key.stored(former);
    std::vector<float>& values = arrays.emplace_back(ModalArray{key}).values;
    if (count_own(before) == 0) continue;
    if (key.row->leaf() == "ncpa") {
      values = project_ncpa(modes, before, result);
      continue;
    }
    values.assign(result.modes, standard);
    for (const std::size_t k : staying) values[k] = before[k];
    if (staying.size() < result.modes) {
      result.warnings.push_back(fmt::format("{} of the modes are new, and have the default in {}",
                                            result.modes - staying.size(), key.text()));
    }
    if (count_own(values) == 0) values.clear();
  }
  return arrays;
}

}  // namespace tau0::reconstruction
