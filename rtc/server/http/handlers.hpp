// What the routes of the control interface answer with, for this module alone.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rtc/server/http/connection.hpp"
#include "rtc/server/http/server.hpp"

namespace httplib {
class Server;
struct Response;
}  // namespace httplib

namespace tau0::control {

constexpr const char* binary_type = "application/octet-stream";

/// The service must outlive the server. An empty token admits anybody on this machine.
void add_routes(httplib::Server& server, Service& service, const std::string& token);

// The JSON answers.
std::string status_document(const Service& service);
std::string system_document(const Service& service);
/// The answer to a change.
std::string receipt_document(const LoopState& state);
std::string error_document(const std::string& message, const std::string& hint);

/// An array of the parameter set in force, as a .npy file that is made a part at a time. Throws InputError if the key
/// is no array, or has none at present.
void serve_array(const Service& service, const std::string& key_text, httplib::Response& response);

/// The controller keeps nothing about a reader of telemetry: each says where it wants to go on.
struct BatchQuery {
  std::optional<std::uint64_t> from;  ///< By default, the next one that comes.
  std::uint64_t last = 0;             ///< Without `from`: start so many entries back.
  std::uint64_t max_entries = UINT64_MAX;
  bool wants_arrays = true;
  std::vector<std::uint32_t> modes;  ///< If there are any, their coefficients take the place of all arrays.
  std::uint32_t pixels_every = 0;
  std::int64_t wait_ns = ns_per_s;
};

/// Waits for up to `wait_ns` if there is nothing yet. The current connection then holds the batch's part of
/// `unsent_bytes`. Throws Error.
std::string make_batch(const Service& service, const BatchQuery& query, Usage& unsent_bytes);

}  // namespace tau0::control
