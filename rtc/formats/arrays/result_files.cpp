#include "rtc/formats/arrays/result_files.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <fstream>
#include <utility>

#include "rtc/base/console.hpp"
#include "rtc/base/error.hpp"
#include "rtc/formats/arrays/output.hpp"

namespace tau0 {
namespace {

constexpr std::string_view earlier_prefix = "earlier-";
constexpr std::size_t signature_bytes = 4096;

/// An empty file, as mktemp makes it, only holds a name.
bool has_content(const std::filesystem::path& file) {
  std::error_code failure;
  return is_regular_file(file, failure) && file_size(file, failure) > 0;
}

bool has_signature(const std::filesystem::path& file, std::string_view signature) {
  std::string start(signature_bytes, '\0');
  std::ifstream(file, std::ios::binary).read(start.data(), std::ssize(start));
  return start.find(signature) != std::string::npos;
}

/// Its number is above all others, so that they stay in order when the user removes old ones.
std::filesystem::path make_earlier_folder(const std::filesystem::path& parent, std::error_code& failure) {
  std::uint64_t highest = 0;
  for (const auto& entry : std::filesystem::directory_iterator(parent / ".", failure)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(earlier_prefix)) continue;
    std::uint32_t number = 0;
    std::from_chars(name.data() + earlier_prefix.size(), name.data() + name.size(), number);
    highest = std::max<std::uint64_t>(highest, number);
  }
  for (;;) {  // Another command may take a number first.
    std::filesystem::path folder = parent / fmt::format("{}{:04}", earlier_prefix, ++highest);
    if (create_directory(folder, failure) || failure) return folder;
  }
}

}  // namespace

void refuse_foreign(const std::filesystem::path& file, const FileKind& kind,
                    std::span<const std::filesystem::path> inputs) {
  refuse_to_replace(file, inputs);
  if (has_content(file) && !has_signature(file, kind.signature)) {
    throw InputError(fmt::format("{} exists already, and is not {}", file.string(), kind.description),
                     "pick another name, or remove that file");
  }
}

ResultFiles::ResultFiles(std::filesystem::path folder, std::vector<std::string> names, Paths inputs)
    : folder_(std::move(folder)), names_(std::move(names)) {
  for (const std::string& name : names_) refuse_to_replace(folder_ / name, inputs);
}

ResultFiles::ResultFiles(const std::filesystem::path& file, const FileKind& kind, Paths inputs)
    : folder_(file.parent_path()), names_{file.filename().string()} {
  refuse_foreign(file, kind, inputs);
}

void ResultFiles::add_leftover(const std::string& name, Paths inputs) {
  const auto is_it = [&](const std::filesystem::path& input) {
    std::error_code ignored;
    return equivalent(folder_ / name, input, ignored);
  };
  if (std::ranges::count(names_, name) == 0 && std::ranges::none_of(inputs, is_it)) names_.push_back(name);
}

std::string ResultFiles::keep_earlier() {
  if (is_earlier_kept_) return {};
  std::error_code failure;
  for (const std::string& name : names_) {
    if (!has_content(folder_ / name)) continue;
    if (moved_.empty()) earlier_folder_ = make_earlier_folder(folder_, failure);
    if (!failure) rename(folder_ / name, earlier_folder_ / name, failure);
    if (failure) {
      restore();
      throw Error(fmt::format("cannot move the earlier {} into {}: {}", (folder_ / name).string(),
                              earlier_folder_.string(), failure.message()),
                  "make room there, or pick another folder");
    }
    moved_.push_back(name);
  }
  is_earlier_kept_ = true;
  if (moved_.empty()) return {};
  return fmt::format("the earlier result is kept in {}: {}", earlier_folder_.string(), fmt::join(moved_, ", "));
}

void ResultFiles::replace(const std::function<void()>& write) {
  const std::string note = keep_earlier();
  if (!note.empty()) tell("note: " + note);
  try {
    write();
  } catch (...) {
    if (!note.empty() && std::ranges::none_of(names_, [&](const auto& name) { return has_content(folder_ / name); })) {
      restore();
      tell("note: nothing was written, so the earlier result is back in its place");
    }
    throw;
  }
}

void ResultFiles::restore() {
  std::error_code ignored;
  for (const std::string& name : std::exchange(moved_, {})) rename(earlier_folder_ / name, folder_ / name, ignored);
  rmdir(earlier_folder_.c_str());
  is_earlier_kept_ = false;
}

}  // namespace tau0
