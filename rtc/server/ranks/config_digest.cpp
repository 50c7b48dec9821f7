#include "rtc/server/ranks/config_digest.hpp"

#include <fmt/format.h>
#include <xxhash.h>

#include <fstream>

namespace tau0::cluster {
namespace {

using ConfigDigest = std::vector<std::pair<std::string, std::uint64_t>>;

std::uint64_t digest_of_file(const std::filesystem::path& path) {
  std::uint64_t digest = 1;
  std::vector<char> block(std::size_t{1} << 18);
  for (std::ifstream file(path, std::ios::binary); file.read(block.data(), std::ssize(block)).gcount() > 0;)
    digest = XXH3_64bits_withSeed(block.data(), static_cast<std::size_t>(file.gcount()), digest);
  return digest;
}

/// The configuration first, and then each of its texts that names a file.
ConfigDigest digest_of_config(const Config& config) {
  ConfigDigest files{{config.path.string(), digest_of_file(config.path)}};
  for (const std::filesystem::path& path : config.inputs) {
    std::error_code failure;
    if (is_regular_file(path, failure) &&
        std::ranges::count(files, path.string(), &ConfigDigest::value_type::first) == 0)
      files.emplace_back(path.string(), digest_of_file(path));
  }
  return files;
}

}  // namespace

void compare_config_digests(Ranks& ranks, const Config& config) {
  std::vector<Message> messages = ranks.gather(Message::of(MessageType::set_up, digest_of_config(config)));
  const auto roots = messages[0].take<ConfigDigest>();
  for (unsigned rank = 1; rank < messages.size(); ++rank) {
    const auto others = messages[rank].take<ConfigDigest>();
    const auto [root, other] =
        std::ranges::mismatch(roots, others, {}, &ConfigDigest::value_type::second, &ConfigDigest::value_type::second);
    if (root == roots.end() && other == others.end()) continue;
    throw InputError(fmt::format("the ranks' configurations differ: {} of {} is not the same as {} of {}",
                                 other == others.end() ? "nothing" : other->first, ranks.name_of(rank),
                                 root == roots.end() ? "nothing" : root->first, ranks.name_of(0)),
                     "give every rank the same configuration, and the same files beside it");
  }
}

}  // namespace tau0::cluster
