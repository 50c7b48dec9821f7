#include "rtc/formats/recording/completeness.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cerrno>

#include "rtc/base/error.hpp"
#include "rtc/formats/arrays/output.hpp"
#include "rtc/formats/config/json_node.hpp"
#include "rtc/formats/recording/description.hpp"

namespace tau0::recording {
namespace {

constexpr std::size_t completeness_bytes = 512;  // One sector, with room for the largest counts.

constexpr std::array<std::pair<const char*, std::uint64_t Completeness::*>, 7> loss_keys{
    {{"rows", &Completeness::rows},
     {"pictures", &Completeness::pictures},
     {"parameter_sets", &Completeness::parameter_sets},
     {"events", &Completeness::events},
     {"takeovers", &Completeness::takeovers},
     {"dumps", &Completeness::dumps},
     {"files", &Completeness::files}}};

/// Returns 0, or an errno value.
int write_completeness(const FileDescriptor& file, const Completeness& state) {
  std::vector<std::string> counts;
  for (const auto& [key, count] : state.losses()) counts.push_back(fmt::format(R"("{}": {})", key, count));
  std::string text = fmt::format(R"({{"format": {}, "closed": {}, "lost": {{{}}}}})", format, state.is_closed,
                                 fmt::join(counts, ", "));
  text.resize(completeness_bytes - 1, ' ');
  text += '\n';
  return write_at(file, 0, std::as_bytes(std::span(text)));
}

}  // namespace

Counters Completeness::losses() const {
  Counters counts;
  for (const auto& [key, member] : loss_keys) counts.emplace_back(key, this->*member);
  return counts;
}

std::string Completeness::loss_text() const {
  std::vector<std::string> parts;
  for (auto& [name, count] : losses()) {
    std::ranges::replace(name, '_', ' ');
    if (count == 1) name.pop_back();
    if (count > 0) parts.push_back(fmt::format("{} {} LOST", count, name));
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

CompletenessFile::CompletenessFile(const std::filesystem::path& folder, const Completeness& first)
    : file_(create_new_file(folder / completeness_name)), state_(first) {
  if (const int cause = file_ ? write_completeness(file_, state_) : errno; cause != 0)
    fail_to_write(folder / completeness_name, system_message(cause));
}

bool CompletenessFile::update(const std::function<void(Completeness&)>& change) {
  const std::scoped_lock lock(mutex_);
  const Completeness before = state_;
  change(state_);
  if (is_written_ && state_ == before) return true;
  is_written_ = write_completeness(file_, state_) == 0;
  // A copy-on-write file system needs room even for that. An empty file needs none, and cannot pass for "no loss".
  if (!is_written_ && !state_.loss_text().empty()) static_cast<void>(ftruncate(file_.get(), 0) == 0);
  return is_written_;
}

Completeness CompletenessFile::state() const {
  const std::scoped_lock lock(mutex_);
  return state_;
}

std::optional<Completeness> read_completeness(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / completeness_name;
  std::error_code ignored;
  if (!exists(path, ignored)) return std::nullopt;
  if (file_size(path, ignored) == 0) return Completeness{.files = 1};
  const JsonNode root = JsonNode::parse_file(path);
  root.require_format(format);
  Completeness state{.is_closed = root.at("closed").flag()};
  for (const auto& [key, member] : loss_keys)
    state.*member = static_cast<std::uint64_t>(root.at("lost").at(key).whole(0, std::int64_t{1} << 62));
  return state;
}

}  // namespace tau0::recording
