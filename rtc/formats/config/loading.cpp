#include "rtc/formats/config/loading.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <set>

#include "rtc/base/error.hpp"
#include "rtc/base/ranges.hpp"
#include "rtc/formats/config/readers.hpp"
#include "rtc/formats/config/snapshot.hpp"
#include "rtc/model/derived/derive.hpp"

namespace tau0 {
namespace {

using OrderedJson = nlohmann::ordered_json;
using JsonPointer = OrderedJson::json_pointer;

constexpr const char* config_part = "config";

/// An array that the controller keeps, whatever has become of its file.
class KeptArray final : public ArrayFile {
 public:
  KeptArray(const std::string& name, const FixedArray& array) : ArrayFile(name, {}), values_(array.values) {
    set_shape(array.shape, false);
  }

 private:
  void read_stored(std::size_t first, std::span<double> values) override {
    std::ranges::copy(values_.subspan(first, values.size()), values.begin());
  }

  std::span<const float> values_;
};

/// For an object: whether any key in it is.
bool is_loaded(const KeyRow& row) {
  if (row.parent() == "disturbance" || row.name == "disturbance") return false;
  if (row.is_live || row.shapes_loop || row.type == ValueType::entries) return true;
  return row.type == ValueType::object && std::ranges::any_of(parameter_table(), [&](const KeyRow& inner) {
           return inner.owner == row.owner && inner.name.starts_with(fmt::format("{}.", row.name)) &&
                  (inner.is_live || inner.shapes_loop);
         });
}

/// Each key of the table, for each of this document's entries.
void for_each_key(const OrderedJson& document, const std::function<void(const KeyRow&, const std::string&)>& visit) {
  for (const KeyRow& row : parameter_table()) {
    const std::size_t entries =
        row.owner == Owner::system ? 1 : document.value(std::string(row.list()), OrderedJson::array()).size();
    for (std::size_t entry = 0; entry < entries; ++entry) visit(row, entry_key(row.owner, entry, row.name));
  }
}

OrderedJson value_at(const OrderedJson& document, const std::string& key) {
  const JsonPointer pointer(json_pointer_to(key));
  return document.contains(pointer) ? document.at(pointer) : OrderedJson();
}

OrderedJson parse_checked(const std::filesystem::path& path) {
  const JsonNode root = JsonNode::parse_file(path);
  if (root.find("format")) root.require_format(config_format);
  check_keys(root);
  return OrderedJson::parse(read_json_text(path), nullptr, true, true);
}

void require_same(const std::string& key, const std::string& found, const std::string& own) {
  if (found == own) return;
  throw InputError(fmt::format("{}: found {}, but this controller has {}", key, found, own),
                   "other cameras, mirrors or plug-ins need a controller that is started with them");
}

void require_same_devices(const OrderedJson& given, const OrderedJson& own) {
  for (const char* list : {"sensors", "mirrors", "plugins"}) {
    const auto names = [&](const OrderedJson& document) {
      std::vector<std::string> all;
      for (const OrderedJson& entry : document.value(list, OrderedJson::array()))
        all.push_back(entry.at("name").dump());
      return all.empty() ? "none" : fmt::format("{}", fmt::join(all, ", "));
    };
    require_same(list, names(given), names(own));
  }
  for_each_key(own, [&](const KeyRow& row, const std::string& key) {
    const bool is_size = row.type == ValueType::whole && row.is_required && row.parent().empty() && !is_loaded(row);
    if (is_size && value_at(given, key) != value_at(own, key))
      require_same(key, value_at(given, key).dump(), value_at(own, key).dump());
  });
}

/// Returns the keys whose values are lost by that.
std::vector<std::string> keep_own_keys(OrderedJson& given, const Config& running) {
  const OrderedJson own = OrderedJson::parse(running.text, nullptr, true, true);
  require_same_devices(given, own);
  const OrderedJson saved = OrderedJson::parse(snapshot_of(running, default_parameters(running.system), false).text);
  std::vector<std::string> ignored;
  for_each_key(given, [&](const KeyRow& row, const std::string& key) {
    const bool is_within_own =
        !row.parent().empty() && std::ranges::none_of(parameter_table(), [&](const KeyRow& outer) {
          return outer.owner == row.owner && outer.name == row.parent() && is_loaded(outer);
        });
    if (is_loaded(row) || is_within_own) return;
    const OrderedJson found = value_at(given, key);
    const OrderedJson kept = value_at(own, key);
    const bool is_noted = key != "$schema" && key != "simulator" && key != "disturbance";
    if (is_noted && !found.is_null() && found != kept && found != value_at(saved, key)) ignored.push_back(key);
    const JsonPointer pointer(json_pointer_to(key));
    if (!kept.is_null()) {
      given[pointer] = kept;
    } else if (!found.is_null()) {
      given[pointer.parent_pointer()].erase(pointer.back());
    }
  });
  // The loop keeps the one that it has, and its file is not among the uploads.
  for (const KeyRow* row : keys_in(Owner::system, "disturbance")) {
    if (row->is_live && given.contains("disturbance")) given["disturbance"].erase(std::string(row->leaf()));
  }
  return ignored;
}

bool is_same_matrix(const Matrix& one, const Matrix& other) {
  std::vector<float> room(one.slopes());
  std::vector<float> other_room(one.slopes());
  for (std::size_t row = 0; row < one.outputs(); ++row) {
    if (!std::ranges::equal(one.rows(row, room), other.rows(row, other_room))) return false;
  }
  return true;
}

}  // namespace

std::vector<Setting> uploads_of(const std::filesystem::path& config) {
  const OrderedJson document = parse_checked(config);
  std::vector<Setting> uploads{{config_part, config.filename(), config}};
  const auto add = [&](const std::string& key, const OrderedJson& value) {
    if (!value.is_string()) return;
    const auto& name = value.get_ref<const std::string&>();
    const auto file =
        with_context(config.string() + ": " + key, [&] { return ArrayFile::open(name, config.parent_path()); });
    uploads.push_back({key, "array", file->path()});
  };
  for_each_key(document, [&](const KeyRow& row, const std::string& key) {
    const bool may_name_arrays = row.type >= ValueType::array && row.type <= ValueType::actuator_mask;
    const bool is_plugins = row.owner == Owner::plugin && row.type == ValueType::object;
    if (!is_loaded(row) || !(may_name_arrays || is_plugins)) return;
    const OrderedJson value = value_at(document, key);
    if (!value.is_structured()) return add(key, value);
    for (const auto& item : value.items())
      add(value.is_array() ? fmt::format("{}[{}]", key, item.key()) : key + "." + item.key(), item.value());
  });
  return uploads;
}

LoadedConfig merge_uploads(const Config& running, std::span<const Setting> uploads) {
  const auto find_upload = [&](const std::string& key) {
    const auto found = std::ranges::find(uploads, key, &Setting::key);
    if (found == uploads.end() || found->upload.empty())
      throw InputError(fmt::format("the form has no file \"{}\"", key), "the controller opens no file by its name");
    return found->upload;
  };
  OrderedJson document = parse_checked(find_upload(config_part));
  std::vector<std::string> ignored = keep_own_keys(document, running);
  std::set<std::string> own_keys;
  for_each_key(document, [&](const KeyRow& row, const std::string& key) {
    if (!is_loaded(row)) own_keys.insert(key);
  });
  const auto open_array = [&](const std::string& key, const std::string& text) -> std::unique_ptr<ArrayFile> {
    if (own_keys.contains(key) && running.fixed_arrays.contains(key))
      return std::make_unique<KeptArray>(text, running.fixed_arrays.at(key));
    return ArrayFile::open_as(text, find_upload(key));
  };
  const std::string text = document.dump();
  const JsonNode root = JsonNode::of(nlohmann::json::parse(text), open_array, running.path.parent_path());
  Config config = read_config(running.path, text, root, Role::controller);
  config.inputs = running.inputs;
  const JsonNode matrix = root.at("reconstructor").at("matrix");
  config.parameters.matrix = config.lacks_matrix ? load_matrix(config)
                                                 : read_matrix(matrix.where(), matrix.array(), config.system,
                                                               config.conventions, MatrixStorage::in_memory);
  derive_arrays(config.system, config.parameters);
  // A site's scripts go on uploading as they did, whatever the order and sign of these arrays.
  config.conventions.matrix = running.conventions.matrix;
  config.conventions.references = running.conventions.references;
  return {std::move(config), std::move(ignored)};
}

bool is_same_loop(const System& one, const System& other) {
  const auto shape = [](const System& system) {
    return std::tie(system.sensors, system.mirrors, system.precision, system.tolerance, system.modes, system.blocks,
                    system.offsets);
  };
  return shape(one) == shape(other);
}

Update update_to(const System& system, const Parameters& before, Parameters loaded, bool has_matrix) {
  for (const LiveKey& key : stored_keys(system)) {
    if (key.row->storage == Storage::shared_array && std::ranges::equal(key.stored(before), key.stored(loaded)))
      key.row->shared.write(loaded, key.entry) = key.row->shared.read(before, key.entry);
  }
  if (is_same_matrix(*before.matrix, *loaded.matrix)) loaded.matrix = before.matrix;
  loaded.disturbance = before.disturbance;
  return {.parameters = std::move(loaded),
          .summary = "a configuration was loaded",
          .has_leak = true,
          .has_predictor = true,
          .lacks_matrix = !has_matrix};
}

}  // namespace tau0
