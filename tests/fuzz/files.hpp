// What the targets for files share. A refusal must be an InputError: any other exception is a finding.
#pragma once

#include <sys/mman.h>

#include <cmath>
#include <string>
#include <string_view>

#include "rtc/base/error.hpp"
#include "rtc/base/file_descriptor.hpp"
#include "rtc/formats/arrays/decoded_file.hpp"
#include "tests/fuzz/harness.hpp"

namespace tau0::testing {

/// The path of a file with these bytes, until the next call.
inline std::string file_with(std::string_view bytes) {
  static const FileDescriptor file(memfd_create("fuzz", MFD_CLOEXEC));
  insist(ftruncate(file.get(), std::ssize(bytes)) == 0 &&
         pwrite(file.get(), bytes.data(), bytes.size(), 0) == std::ssize(bytes));
  return "/proc/self/fd/" + std::to_string(file.get());
}

/// Reads the array's end in parts and as floats, which must agree with reading all of it as doubles.
inline void read_array_in(std::string_view bytes, const std::string& name = "a") {
  try {
    const std::string path = file_with(bytes);
    if (decoded_format_of({name, path})) return;  // Another process would read it.
    const auto file = ArrayFile::open_as(name, path);
    insist(size_of(file->shape()) > 0);
    if (size_of(file->shape()) > 100'000) return;
    const std::vector<double> all = file->read_all<double>();
    std::vector<float> end(std::min<std::size_t>(all.size(), 3));
    file->read(all.size() - end.size(), std::span(end));
    insist(std::equal(end.rbegin(), end.rend(), all.rbegin(), [](float part, double whole) {
      return part == static_cast<float>(whole) || (std::isnan(part) && std::isnan(whole));
    }));
  } catch (const InputError& error) {
    insist(std::string_view(error.what()).size() < 10'000);
  }
}

}  // namespace tau0::testing
