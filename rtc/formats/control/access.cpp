#include "rtc/formats/control/access.hpp"

#include <arpa/inet.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <cstdlib>
#include <fstream>

namespace tau0::control {
namespace {

constexpr std::size_t least_token_length = 16;
constexpr std::size_t most_token_length = 1024;

/// "[::1]:80" gives "::1" and "80". The port may be absent.
std::pair<std::string, std::string> split_port(const std::string& text) {
  const std::size_t colon = text.rfind(':');
  const bool has_port = colon != std::string::npos && !text.ends_with(']');
  std::string host = has_port ? text.substr(0, colon) : text;
  if (host.starts_with('[') && host.ends_with(']')) {
    host = host.substr(1, host.size() - 2);
  } else if (host.find_first_of(":[]/ ") != std::string::npos) {
    host.clear();
  }
  return {host, has_port ? text.substr(colon + 1) : ""};
}

std::string read_token(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::string text(2 * most_token_length, '\0');
  if (file) file.read(text.data(), static_cast<std::streamsize>(text.size()));
  if (!file && !file.eof())
    throw InputError(fmt::format("--token-file: cannot read {}: {}", path, system_message(errno)));
  text.resize(static_cast<std::size_t>(file.gcount()));
  if (text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);
  text.erase(0, text.find_first_not_of(" \t\r\n"));
  return text.erase(text.find_last_not_of(" \t\r\n") + 1);
}

/// In a time that does not tell how much was right.
bool is_same_secret(const std::string& given, const std::string& secret) noexcept {
  unsigned difference = given.size() == secret.size() ? 0 : 1;
  for (std::size_t i = 0; i < given.size(); ++i)
    difference |= static_cast<unsigned char>(given[i] ^ secret[i % secret.size()]);
  return difference == 0;
}

}  // namespace

HostAndPort HostAndPort::parse(const std::string& text) {
  std::string bare = text.starts_with("http://") ? text.substr(7) : text;
  if (bare.ends_with('/')) bare.pop_back();
  const auto [host, port] = split_port(bare);
  std::uint16_t number = 0;
  const auto [end, failure] = std::from_chars(port.data(), port.data() + port.size(), number);
  if (host.empty() || failure != std::errc{} || end != port.data() + port.size()) {
    throw InputError(
        fmt::format("found \"{}\", but needs ADDRESS:PORT, such as {} or [::1]:7070", text, default_address));
  }
  return {host, number};
}

std::string HostAndPort::text() const {
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port) : fmt::format("[{}]:{}", host, port);
}

bool is_loopback(const std::string& host) {
  std::array<unsigned char, 16> bytes{};
  if (inet_pton(AF_INET, host.c_str(), bytes.data()) == 1) return bytes[0] == 127;
  if (inet_pton(AF_INET6, host.c_str(), bytes.data()) == 1)
    return std::count(bytes.begin(), bytes.end(), 0) == 15 && bytes[15] == 1;
  return host == "localhost";
}

std::optional<std::string> address_variable() {
  const char* variable = std::getenv("TAU0_AT");  // NOLINT(*-mt-unsafe): nothing sets any while threads run.
  return variable == nullptr || *variable == '\0' ? std::nullopt : std::optional(variable);
}

std::string usual_address() {
  return address_variable().value_or(default_address);
}

std::string find_token(const std::optional<std::string>& file) {
  const char* variable = std::getenv("TAU0_TOKEN");  // NOLINT(*-mt-unsafe): nothing sets any while threads run.
  if (!file && (variable == nullptr || *variable == '\0')) return {};
  std::string token = file ? read_token(*file) : variable;
  const bool is_plain =
      std::ranges::all_of(token, [](char letter) { return letter > ' ' && letter <= '~' && letter != '%'; });
  if (!is_plain || token.size() < least_token_length || token.size() > most_token_length) {
    throw InputError(fmt::format("{}: a token needs {} to {} printable ASCII characters, without spaces or %",
                                 file ? "--token-file" : "TAU0_TOKEN", least_token_length, most_token_length),
                     "make one with: head -c 24 /dev/urandom | base64");
  }
  return token;
}

void admit(const Credentials& credentials, const std::string& token) {
  const auto& [host, origin, fetch_site, authorization] = credentials;
  const bool is_own_origin = origin.empty() || origin == "http://" + host || origin == "https://" + host;
  if (!is_own_origin || !(fetch_site.empty() || fetch_site == "same-origin" || fetch_site == "none"))
    throw Refusal(403, "a page from another origin may not use this controller");
  if (token.empty()) {
    // A page could have its own name resolve to loopback, and would then count as the same origin.
    if (is_loopback(split_port(host).first)) return;
    throw Refusal(403, "without a token, this controller answers only as localhost, 127.0.0.1 or [::1]");
  }
  if (is_same_secret(authorization, "Bearer " + token)) return;
  throw Refusal(401, authorization.empty() ? "this controller needs a token" : "the token is wrong",
                "give the controller's own, in TAU0_TOKEN or with --token-file");
}

}  // namespace tau0::control
