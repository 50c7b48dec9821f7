// The body of a request that sets parameters. Its arrays are kept in memory, in files without a name.
#pragma once

#include <string_view>
#include <vector>

#include "rtc/base/file_descriptor.hpp"
#include "rtc/formats/config/update.hpp"

namespace tau0::control {

constexpr std::size_t most_json_bytes = std::size_t{1} << 20;

/// Every array of the system at once, in double precision, and some room to spare.
std::size_t most_body_bytes(const System& system);

/// All failures are InputErrors, but for a want of memory.
class Upload {
 public:
  /// An object of keys and their values, which may be nested as in a configuration.
  static Upload from_json(const std::string& text);

  /// A part of a form: an array if it has a file's name, and else a value.
  void begin_part(const std::string& key, const std::string& file_name);
  void append(std::string_view bytes);

  [[nodiscard]] std::span<const Setting> settings() const noexcept { return settings_; }

 private:
  std::vector<Setting> settings_;
  std::vector<FileDescriptor> files_;
};

}  // namespace tau0::control
