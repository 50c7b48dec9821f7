#include "tests/support/scratch.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <fstream>
#include <sstream>

#include "tests/support/testing.hpp"

namespace tau0::testing {

std::string read_text(const std::filesystem::path& path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return text.str();
}

std::string npy_bytes(const std::string& type, const std::string& shape, const std::string& data, bool fortran_order) {
  const std::string header = fmt::format("{{'descr': '{}', 'fortran_order': {}, 'shape': {}, }}", type,
                                         fortran_order ? "True" : "False", shape);
  return fmt::format("\x93NUMPY\x01{0}{1}{0}{2:<117}\n{3}", '\0', char{118}, header, data);
}

std::string Scratch::write(const std::string& name, const std::string& bytes) const {
  std::ofstream(*this / name, std::ios::binary) << bytes;
  return *this / name;
}

std::string Scratch::write_array(const std::string& name, const Shape& shape, const std::vector<double>& values) const {
  std::vector<double> filled(size_of(shape));
  for (std::size_t i = 0; i < filled.size(); ++i) filled[i] = values[i % values.size()];
  return write(name, npy_bytes("<f8", fmt::format("({},)", fmt::join(shape, ", ")), bytes_of(filled)));
}

std::string replaced(std::string text, const std::string& from, const std::string& to) {
  INFO("replacing ", from);
  REQUIRE(text.find(from) != std::string::npos);
  return text.replace(text.find(from), from.size(), to);
}

}  // namespace tau0::testing
