#include "rtc/formats/control/client.hpp"

#include <fmt/format.h>
#include <httplib.h>
#include <nlohmann/json.hpp>

#include <deque>
#include <fstream>
#include <random>

#include "rtc/base/clock.hpp"
#include "rtc/formats/config/loading.hpp"

// NOLINTBEGIN(*-redundant-string-cstr): cpp-httplib 0.10 takes only C strings.
namespace tau0::control {
namespace {

constexpr std::time_t connection_timeout_s = 5;
constexpr std::time_t answer_timeout_s = 30;
// The largest matrices take a while to check and to pack, and a stop waits for the mirrors and the recording.
constexpr std::time_t long_timeout_s = 600;
constexpr int read_attempts = 3;

bool broke_off(const httplib::Result& result) {
  return !result && (result.error() == httplib::Error::Read || result.error() == httplib::Error::Write);
}

std::string send_request(const HostAndPort& address, const std::string& token, bool is_change, std::time_t timeout_s,
                         const std::function<httplib::Result(httplib::Client&)>& request) {
  httplib::Client client(address.host, address.port);
  client.set_connection_timeout(connection_timeout_s, 0);
  client.set_read_timeout(timeout_s, 0);
  client.set_write_timeout(timeout_s, 0);
  client.set_default_headers({{"Host", address.text()}});
  if (!token.empty()) client.set_bearer_token_auth(token.c_str());
  const std::int64_t start_ns = now_ns();
  httplib::Result result = request(client);
  // The controller drops the connection of a process that is paused. A change is not repeated: it may have been made.
  for (int attempt = 1; attempt < read_attempts && !is_change && broke_off(result); ++attempt) result = request(client);
  if (!result && !broke_off(result))
    throw Error("no controller answers at " + address.text(),
                "start it with --control ADDRESS:PORT, and give the same to --at or TAU0_AT");
  if (!result) {
    const bool is_late = now_ns() - start_ns >= timeout_s * ns_per_s;
    throw Error(is_late ? fmt::format("the controller at {} gave no answer within {} s", address.text(), timeout_s)
                        : "the connection to " + address.text() + " broke off",
                is_change ? "see tau0 ctl status for whether the change was made" : "");
  }
  const bool is_binary = result->get_header_value("Content-Type") == "application/octet-stream";
  if (result->status == 200 && is_binary && (result->body.starts_with("tau0") || result->body.starts_with("\x93NUMPY")))
    return std::move(result->body);
  const auto json = nlohmann::json::parse(result->body, nullptr, false);
  if (!json.is_object() || !json.contains("format")) throw Error("what answers at " + address.text() + " is not tau0");
  if (result->status == 200) return result->body;
  if (result->status == 409 || result->status >= 500) throw Error(json.value("error", ""), json.value("hint", ""));
  throw InputError(json.value("error", ""), json.value("hint", ""));
}

/// A multipart form whose files are read as it is sent.
class Form {
 public:
  explicit Form(std::span<const Setting> settings) {
    std::random_device random;
    boundary_ = fmt::format("tau0{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random());
    for (const Setting& setting : settings) {
      const std::string file = setting.upload.empty() ? "" : fmt::format("; filename=\"{}\"", quotable(setting.text));
      add_text(fmt::format("--{}\r\nContent-Disposition: form-data; name=\"{}\"{}\r\n\r\n{}", boundary_,
                           quotable(setting.key), file, setting.upload.empty() ? setting.text : ""));
      if (!setting.upload.empty()) add_file(setting);
      add_text("\r\n");
    }
    add_text("--" + boundary_ + "--\r\n");
  }

  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] std::string type() const { return "multipart/form-data; boundary=" + boundary_; }

  bool send_some(httplib::DataSink& sink) {
    Part& part = parts_.front();
    buffer_.resize(std::min<std::size_t>(part.left, std::size_t{1} << 18));
    if (!part.stream->read(buffer_.data(), static_cast<std::streamsize>(buffer_.size())))
      throw InputError(part.name + " became shorter while it was sent, so nothing was changed");
    part.left -= buffer_.size();
    if (part.left == 0) parts_.pop_front();
    return sink.write(buffer_.data(), buffer_.size());
  }

 private:
  struct Part {
    std::unique_ptr<std::istream> stream;
    std::size_t left = 0;
    std::string name;
  };

  static std::string quotable(std::string text) {
    std::ranges::replace_if(
        text, [](unsigned char letter) { return letter < ' ' || letter == '"' || letter == ';'; }, '?');
    return text;
  }

  void add(Part part) {
    size_ += part.left;
    if (part.left > 0) parts_.push_back(std::move(part));
  }
  void add_text(const std::string& text) { add({std::make_unique<std::istringstream>(text), text.size()}); }
  void add_file(const Setting& setting) {
    auto file = std::make_unique<std::ifstream>(setting.upload, std::ios::binary);
    if (!*file)
      throw InputError(
          fmt::format("{}: cannot read {}: {}", setting.key, setting.upload.string(), system_message(errno)));
    add({std::move(file), file_size(setting.upload), setting.upload});
  }

  std::string boundary_;
  std::deque<Part> parts_;
  std::size_t size_ = 0;
  std::string buffer_;
};

std::string send_form(const HostAndPort& address, const std::string& token, const std::string& route, Form& form,
                      bool is_forced) {
  const std::string path = route + (is_forced ? "?force=1" : "");
  return send_request(address, token, true, long_timeout_s, [&](httplib::Client& client) {
    const auto provide = [&](std::size_t, std::size_t, httplib::DataSink& sink) { return form.send_some(sink); };
    return client.Post(path.c_str(), form.size(), provide, form.type().c_str());
  });
}

}  // namespace

void Client::wait_for_controller(double seconds) const {
  for (WakingTime waited; static_cast<double>(waited.add_ns()) < seconds * ns_per_s; nap_ns(20 * ns_per_ms)) {
    if (httplib::Client(address_.host, address_.port).Get("/")) return;
  }
}

std::string Client::status() const {
  return get("/v1/status");
}

std::string Client::get(const std::string& path) const {
  return send_request(address_, token_, false, answer_timeout_s,
                      [&](httplib::Client& client) { return client.Get(path.c_str()); });
}

std::string Client::order(const std::string& action) const {
  std::string answer = send_request(address_, token_, true, action == "stop" ? long_timeout_s : answer_timeout_s,
                                    [&](httplib::Client& client) { return client.Post(("/v1/" + action).c_str()); });
  if (action != "stop") return answer;
  try {
    while (nlohmann::json::parse(status()).value("ended", false)) nap_ns(20 * ns_per_ms);
  } catch (const Error&) {
    nap_ns(20 * ns_per_ms);  // It has gone, and is removing its shared memory.
  }
  return answer;
}

std::string Client::set(std::span<const Setting> settings, bool is_forced) const {
  Form form(settings);
  // A controller that refuses a body does not read it, and its reason would be lost with the connection.
  if (const auto limit = nlohmann::json::parse(status()).value("max_body_bytes", SIZE_MAX); form.size() > limit) {
    const Setting& largest = *std::ranges::max_element(
        settings, {}, [](const Setting& setting) { return setting.upload.empty() ? 0 : file_size(setting.upload); });
    throw InputError(fmt::format("{}: with {}, the upload has {} bytes, but this controller's limit is {}", largest.key,
                                 largest.text, form.size(), limit),
                     "that is enough for all of its arrays in double precision: check the shape");
  }
  return send_form(address_, token_, "/v1/parameters", form, is_forced);
}

std::string Client::load(std::filesystem::path config, bool is_forced) const {
  if (std::error_code ignored; is_directory(config, ignored)) config /= "config.json";
  Form form(uploads_of(config));
  static_cast<void>(status());  // As for `set`: a wrong token must be told before the body is sent.
  return with_context(config.string(), [&] { return send_form(address_, token_, "/v1/load", form, is_forced); });
}

std::string Client::record(const std::string& action, const std::map<std::string, std::string>& query) const {
  std::string path = "/v1/record/" + action;
  for (const auto& [name, value] : query) {
    path += fmt::format("{}{}=", path.find('?') == std::string::npos ? '?' : '&', name);
    for (const char letter : value) path += fmt::format("%{:02X}", static_cast<unsigned char>(letter));
  }
  return send_request(address_, token_, true, long_timeout_s,
                      [&](httplib::Client& client) { return client.Post(path.c_str()); });
}

}  // namespace tau0::control
// NOLINTEND(*-redundant-string-cstr)
