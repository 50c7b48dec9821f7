// The files of the live page, as they were when the program was built.
#pragma once

#include <map>
#include <string_view>

namespace tau0::control {

/// By name.
const std::map<std::string_view, std::string_view>& page_files();

}  // namespace tau0::control
