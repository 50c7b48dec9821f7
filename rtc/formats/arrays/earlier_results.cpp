#include "rtc/formats/arrays/earlier_results.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <map>

#include "rtc/formats/arrays/output.hpp"

namespace tau0 {
namespace {

/// The numbers keep rising, so that the highest is the latest even after the user has removed some.
std::filesystem::path make_numbered_folder(const std::filesystem::path& parent) {
  create_directories(parent);
  unsigned long number = 0;
  for (const auto& entry : std::filesystem::directory_iterator(parent))
    number = std::max(number, std::strtoul(entry.path().filename().c_str(), nullptr, 10));
  std::filesystem::path folder;
  while (folder.empty() || !create_directory(folder)) folder = parent / std::to_string(++number);
  return folder;
}

}  // namespace

std::vector<std::string> keep_earlier_results(std::span<const std::filesystem::path> outputs) {
  std::map<std::filesystem::path, std::vector<std::string>> names_by_folder;
  for (const std::filesystem::path& output : outputs) {
    if (std::error_code ignored; is_regular_file(output, ignored))
      names_by_folder[output.parent_path()].push_back(output.filename());
  }
  std::vector<std::string> lines;
  for (auto& [folder, names] : names_by_folder) {
    std::ranges::sort(names);
    try {
      const std::filesystem::path kept = make_numbered_folder(folder / "earlier");
      for (const std::string& name : names) {
        std::error_code has_no_links;
        create_hard_link(canonical(folder / name), kept / name, has_no_links);
        if (has_no_links) copy_file(folder / name, kept / name);
      }
      lines.push_back(fmt::format("the earlier {} in {}", fmt::join(names, ", "), kept.string()));
    } catch (const std::filesystem::filesystem_error& error) {
      fail_to_write(folder / "earlier", error.code().message(),
                    fmt::format("it is to keep the earlier {}; move that away, or pick another --out", names[0]));
    }
  }
  return lines;
}

}  // namespace tau0
