// Keeps the files that a command is about to replace.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

namespace tau0 {

/// Gives each of these that exists a second name, in a new folder `earlier/N` beside it. Call it just before the new
/// files are renamed into place. Returns a line for the user about each such folder. Throws Error if it cannot.
[[nodiscard]] std::vector<std::string> keep_earlier_results(std::span<const std::filesystem::path> outputs);

}  // namespace tau0
