// Reads a controller's status for tau0 ctl: its blocks and mirrors by name, and all of it as text.
#pragma once

#include <nlohmann/json.hpp>

#include "rtc/formats/config/update.hpp"

namespace tau0::cli {

using Json = nlohmann::ordered_json;

/// A block or a mirror, which can be closed and opened by itself.
struct LoopPart {
  std::string name;
  std::string full_name;  ///< "blocks.low", for a name that a block and a mirror share.
  std::string key;        ///< "blocks[1]."
  bool is_block = false;
};

std::vector<LoopPart> parts_in(const Json& status);
/// For each, the shortest that tells it from the others.
std::vector<std::string> unique_names(const std::vector<LoopPart>& parts);
/// What closes or opens these. Throws InputError for a name that is unknown or ambiguous.
std::vector<Setting> settings_to(const std::string& action, const std::vector<std::string>& names,
                                 const std::vector<LoopPart>& parts);

std::string closed_and_open_lines(const Json& status);
/// Of a receipt too.
std::string version_text(const Json& json);
std::string status_text(const Json& json);

}  // namespace tau0::cli
