#include <array>

#include "rtc/formats/config/json_node.hpp"
#include "tests/fuzz/files.hpp"

// No file that the input names is opened.
int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace tau0::testing;
  try {
    const auto root = tau0::JsonNode::parse_file(file_with(std::string(data, data + size)));
    insist(root.named_files().size() <= size);
    root.allow_keys({"rate_hz", "sensors"});
    insist(root.at("rate_hz").positive() > 0);
    for (const tau0::JsonNode& sensor : root.at("sensors").items(1, 3)) {
      constexpr std::array<std::string_view, 2> types{"pyramid", "slopes"};
      insist(sensor.at("type").choice<std::size_t>(types) < types.size() && sensor.at("count").whole(1, 99) <= 99);
    }
  } catch (const tau0::InputError& error) {
    insist(std::string_view(error.what()).starts_with("/proc/self/fd/"));
  }
  return 0;
}
