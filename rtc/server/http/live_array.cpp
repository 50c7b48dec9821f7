// Serves the arrays of the parameter set in force.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <httplib.h>
#include <nlohmann/json.hpp>

#include "rtc/base/device_code.hpp"
#include "rtc/base/error.hpp"
#include "rtc/formats/config/snapshot.hpp"
#include "rtc/server/http/handlers.hpp"

namespace tau0::control {
namespace {

std::string npy_header(const Shape& shape) {
  constexpr std::size_t preamble = 10;
  std::string text =
      fmt::format("{{'descr': '<f4', 'fortran_order': False, 'shape': ({},), }}", fmt::join(shape, ", "));
  text.resize(round_up<std::size_t>(preamble + text.size() + 1, 64) - preamble - 1, ' ');
  text += '\n';
  return std::string("\x93NUMPY\1\0", 8) + static_cast<char>(text.size()) + '\0' + text;
}

/// Sends a heading, and then arrays as f32. It holds the set, and with it their values, until the last part is sent.
/// An array without values is the control matrix.
void send_arrays(std::string heading, std::vector<std::span<const float>> arrays, std::shared_ptr<const Parameters> set,
                 httplib::Response& response) {
  const auto size_of_array = [matrix_size = set->matrix->outputs() * set->matrix->slopes()](auto values) {
    return (values.empty() ? matrix_size : values.size()) * sizeof(float);
  };
  std::size_t bytes = heading.size();
  for (const auto values : arrays) bytes += size_of_array(values);
  std::vector<float> row(set->matrix->slopes());
  const auto provide = [=, heading = std::move(heading), arrays = std::move(arrays), set = std::move(set)](
                           std::size_t offset, std::size_t, httplib::DataSink& sink) mutable {
    if (offset < heading.size()) return sink.write(&heading[offset], heading.size() - offset);
    offset -= heading.size();
    auto values = arrays.begin();
    for (; offset >= size_of_array(*values); ++values) offset -= size_of_array(*values);
    const std::size_t row_bytes = row.size() * sizeof(float);
    const auto part = values->empty()
                          ? std::as_bytes(set->matrix->rows(offset / row_bytes, row)).subspan(offset % row_bytes)
                          : std::as_bytes(*values).subspan(offset);
    return sink.write(reinterpret_cast<const char*>(part.data()), part.size());
  };
  response.set_content_provider(bytes, binary_type, provide);
}

}  // namespace

void serve_array(const Service& service, const std::string& key_text, httplib::Response& response) {
  const System& system = service.config.system;
  const LiveKey key = parse_readable_key(key_text, system);
  if (key.row->storage == Storage::none)
    throw InputError(key.text() + " is not an array: it only goes into the value of another key");
  if (key.row->is_number()) throw InputError(key.text() + " is not an array", "the status has its value");
  const std::shared_ptr<const Parameters> set = service.supervisor.parameter_server().loop_state().parameters;
  const bool is_matrix = key.row->storage == Storage::matrix;
  const std::span<const float> values = is_matrix ? std::span<const float>() : key.values(system, *set);
  if (!is_matrix && values.empty()) throw InputError(key.text() + " is not set");
  send_arrays(npy_header(key.shape(system, values.size())), {values}, set, response);
}

void serve_configuration(const Service& service, httplib::Response& response) {
  const LoopState state = service.supervisor.parameter_server().loop_state();
  Snapshot snapshot = snapshot_of(service.config, *state.parameters, state.has_matrix);
  // The configuration's own go into the heading, since that may end with its loop while they are sent.
  const auto is_fixed = [&](const SnapshotArray& array) { return service.config.fixed_arrays.contains(array.key); };
  std::stable_partition(snapshot.arrays.begin(), snapshot.arrays.end(), is_fixed);
  nlohmann::json json{{"format", format},
                      {"version", state.version},
                      {"has_disturbance", state.parameters->disturbance.sequence != nullptr},
                      {"has_conventions", !service.config.conventions.is_plain()},
                      {"config", snapshot.text},
                      {"arrays", nlohmann::json::array()}};
  std::string fixed;
  std::vector<std::span<const float>> arrays;
  for (const SnapshotArray& array : snapshot.arrays) {
    json["arrays"].push_back({{"key", array.key}, {"file", array.file}, {"shape", array.shape}});
    is_fixed(array)
        ? static_cast<void>(fixed.append(reinterpret_cast<const char*>(array.values.data()), array.values.size_bytes()))
        : arrays.push_back(array.values);
  }
  send_arrays("tau0" + json.dump() + "\n" + fixed, std::move(arrays), state.parameters, response);
}

}  // namespace tau0::control
