// Serves an array of the parameter set in force.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <httplib.h>

#include "rtc/base/device_code.hpp"
#include "rtc/base/error.hpp"
#include "rtc/model/keys.hpp"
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

/// No request can set a derived array, but tools need them.
LiveKey readable_key(const std::string& text, const System& system) {
  for (const LiveKey& key : stored_keys(system)) {
    if (key.row->is_derived && key.text() == text) return key;
  }
  return parse_live_key(text, system);
}

}  // namespace

void serve_array(const Service& service, const std::string& key_text, httplib::Response& response) {
  const System& system = service.config.system;
  const LiveKey key = readable_key(key_text, system);
  if (key.row->storage == Storage::none || key.row->is_number())
    throw InputError(key.text() + " is not an array", "the status has its value");
  const std::shared_ptr<const Parameters> set = service.supervisor.parameter_server().loop_state().parameters;
  const bool is_matrix = key.row->storage == Storage::matrix;
  const std::span<const float> values = is_matrix ? std::span<const float>() : key.values(system, *set);
  if (!is_matrix && values.empty()) throw InputError(key.text() + " is not set");
  const Shape shape = key.shape(system, values.size());
  const std::string header = npy_header(shape);

  // It holds the set, and with it the values, until the last part is sent.
  const auto provide = [set, values, header, row = std::vector<float>(system.slope_count())](
                           std::size_t offset, std::size_t, httplib::DataSink& sink) mutable {
    if (offset < header.size()) return sink.write(&header[offset], header.size() - offset);
    offset -= header.size();
    const std::size_t row_bytes = row.size() * sizeof(float);
    const auto part = values.empty()
                          ? std::as_bytes(set->matrix->rows(offset / row_bytes, row)).subspan(offset % row_bytes)
                          : std::as_bytes(values).subspan(offset);
    return sink.write(reinterpret_cast<const char*>(part.data()), part.size());
  };
  response.set_content_provider(header.size() + size_of(shape) * sizeof(float), binary_type, provide);
}

}  // namespace tau0::control
