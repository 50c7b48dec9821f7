// Reads a multipart form so that no piece ends within the "\r\n--" that starts a boundary. cpp-httplib 0.10 would take
// such a boundary, and the next part, for data.
#pragma once

#include <string>
#include <string_view>

#include "rtc/server/http/connection.hpp"

namespace tau0::control {

class FormReader {
 public:
  /// As `Connection::read`. `bytes` must not be longer than what is left of the form.
  ssize_t read(Connection& connection, std::span<char> bytes) {
    std::size_t size = held_.copy(bytes.data(), bytes.size());
    held_.erase(0, size);
    const auto whole_size = [&] { return size - split_size({bytes.data(), size}); };
    while (size < bytes.size() && whole_size() == 0) {
      const ssize_t more = connection.read(bytes.subspan(size));
      if (more <= 0) return more;
      size += static_cast<std::size_t>(more);
    }
    const std::size_t given = whole_size() > 0 ? whole_size() : size;  // The form itself ends in "\r\n".
    held_.insert(0, bytes.data() + given, size - given);
    return static_cast<ssize_t>(given);
  }

 private:
  static std::size_t split_size(std::string_view piece) {
    for (const std::string_view start : {"\r", "\r\n", "\r\n-"}) {
      if (piece.ends_with(start)) return start.size();
    }
    return 0;
  }

  std::string held_;
};

}  // namespace tau0::control
