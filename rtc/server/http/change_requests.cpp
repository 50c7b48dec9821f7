#include "rtc/server/http/change_requests.hpp"

#include <fmt/format.h>
#include <httplib.h>

#include "rtc/base/memory_check.hpp"
#include "rtc/formats/config/loading.hpp"
#include "rtc/server/http/query.hpp"
#include "rtc/server/http/upload.hpp"
#include "rtc/server/supervisor/gain_check.hpp"
#include "rtc/server/supervisor/limit_check.hpp"

namespace tau0::control {
namespace {

using httplib::ContentReader;
using httplib::Request;

/// Before any of the body is read.
std::size_t checked_length(const Request& request, std::size_t limit) {
  if (!request.has_header("Content-Length") || request.has_header("Transfer-Encoding"))
    throw Refusal(411, "the request needs a Content-Length");
  if (request.has_header("Content-Encoding")) throw Refusal(415, "the body must not be compressed");
  const std::size_t length = whole_number("Content-Length", request.get_header_value("Content-Length"), 0, UINT64_MAX);
  if (length > limit) throw Refusal(413, fmt::format("the body has {} bytes, but the limit is {}", length, limit));
  return length;
}

[[noreturn]] void refuse_unfinished(std::span<const Setting> settings) {
  throw InputError((settings.empty() ? "" : settings.back().key + ": ") +
                   "the upload ended before it was whole, so nothing was changed");
}

Upload receive_json(const Request& request, const ContentReader& reader) {
  std::string text;
  const std::size_t length = checked_length(request, most_json_bytes);
  if (!reader([&](const char* bytes, std::size_t size) { return text.append(bytes, size), true; }) ||
      text.size() != length)
    refuse_unfinished({});
  return Upload::from_json(text);
}

Upload receive_form(const ContentReader& reader) {
  Upload upload;
  const auto begin = [&](const auto& part) { return upload.begin_part(part.name, part.filename), true; };
  const auto append = [&](const char* bytes, std::size_t size) { return upload.append({bytes, size}), true; };
  if (!reader(begin, append)) refuse_unfinished(upload.settings());
  return upload;
}

bool is_forced(const Request& request) {
  return request.has_param("force") && whole_number("force", request.get_param_value("force"), 0, 1) == 1;
}

}  // namespace

void count_among(Usage& usage, std::size_t most, const char* what) {
  if (!Connection::current().hold(usage, 1, most))
    throw Error(fmt::format("{} {} are in progress, which is the limit", most, what), "ask again when one has ended");
}

void require_waiting_client() {
  if (Connection::current().is_abandoned())
    throw InputError("the client has closed the connection, so nothing was changed", "keep it open for the answer");
}

std::string set_parameters(CurrentService& current, Load& load, const Request& request, const ContentReader& reader) {
  count_among(load.uploads, most_uploads, "changes of parameters");
  std::unique_lock lock(load.large_upload, std::defer_lock);
  const bool is_form = request.is_multipart_form_data();
  if (const std::size_t length = is_form ? checked_length(request, most_body_bytes(current.hold()->config.system)) : 0;
      length > most_json_bytes) {
    lock.lock();  // One at a time, for the memory's sake.
    require_memory(static_cast<double>(length), "the upload", "send f32");
  }
  const Upload upload = is_form ? receive_form(reader) : receive_json(request, reader);
  const std::scoped_lock turn(load.change);  // A client may give up while another one's matrix is packed.
  const std::shared_ptr<Service> service = current.hold();
  require_waiting_client();
  return receipt_document(service->supervisor.parameter_server().set(upload.settings(), is_forced(request)));
}

std::string load_configuration(CurrentService& current, Load& load, const Request& request,
                               const ContentReader& reader) {
  if (!request.is_multipart_form_data()) throw Refusal(415, "the body needs to be a form, with a file \"config\"");
  count_among(load.uploads, most_uploads, "changes of parameters");
  const std::scoped_lock lock(load.large_upload);
  // Another geometry may have a matrix of any size.
  require_memory(3.0 * static_cast<double>(checked_length(request, SIZE_MAX)), "the upload", "send f32");
  const Upload upload = receive_form(reader);
  const std::scoped_lock turn(load.change);
  std::shared_ptr<Service> service = current.hold();
  LoadedConfig loaded = merge_uploads(service->config, upload.settings());
  require_waiting_client();
  const System& system = service->config.system;
  if (const LoopState standing = service->supervisor.parameter_server().loop_state(); !is_forced(request)) {
    check_gains(system, *standing.parameters, loaded.config.system, loaded.config.parameters);
    refuse_looser_limits(system, *standing.parameters, loaded.config.parameters);
  }
  if (is_same_loop(loaded.config.system, system))
    return load_document(service->supervisor.parameter_server().load(loaded.config), false, loaded.ignored);
  std::future<void> rebuilt = service->rebuild(std::move(loaded.config));
  service.reset();
  try {
    rebuilt.get();
  } catch (const std::future_error&) {
    throw Conflict("the controller has ended before its loop was rebuilt", "see its output for the cause");
  }
  return load_document(current.hold()->supervisor.parameter_server().loop_state(), true, loaded.ignored);
}

}  // namespace tau0::control
