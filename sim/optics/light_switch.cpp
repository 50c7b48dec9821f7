#include "sim/optics/light_switch.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <iomanip>
#include <utility>

#include "rtc/base/error.hpp"

namespace tau0::sim {

constexpr std::array<std::string_view, 3> light_names{"off", "lamp", "sky"};

LightSwitch::LightSwitch(std::filesystem::path path, std::function<void(const std::string&)> warn)
    : path_(std::move(path)), warn_([](const std::string& message) { throw InputError(message); }) {
  std::error_code ignored;
  if (exists(path_, ignored) && !is_regular_file(path_, ignored))
    throw InputError(path_.string() + " needs to be a plain file that holds off, lamp or sky");
  if (!is_directory(absolute(path_, ignored).parent_path(), ignored))
    throw InputError(fmt::format("the folder of \"{}\" does not exist", path_.string()));
  (*this)();
  warn_ = std::move(warn);
}

Light LightSwitch::operator()() {
  std::string word;
  std::ifstream(path_) >> std::setw(32) >> word;
  if (word.empty() || word == std::exchange(word_, word)) return light_;
  const auto* const name = std::ranges::find(light_names, word);
  if (name != light_names.end()) {
    light_ = static_cast<Light>(name - light_names.begin());
  } else {
    std::ranges::replace_if(
        word, [](char letter) { return letter < ' ' || letter > '~'; }, '?');
    warn_(fmt::format("{} holds \"{}\", but needs off, lamp or sky", path_.string(), word));
  }
  return light_;
}

}  // namespace tau0::sim
