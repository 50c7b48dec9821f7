// What the routes of the control interface answer with, for this module alone.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rtc/server/http/connection.hpp"
#include "rtc/server/http/server.hpp"

namespace httplib {
class Server;
struct Request;
struct Response;
}  // namespace httplib

namespace tau0::control {

constexpr const char* binary_type = "application/octet-stream";

/// `current` must outlive the server. An empty token admits anybody on this machine.
void add_routes(httplib::Server& server, CurrentService& current, const HostAndPort& address, const std::string& token);

// The JSON answers.
std::string status_document(const Service& service);
std::string system_document(const Service& service);
/// The answer to a change.
std::string receipt_document(const LoopState& state);
std::string load_document(const LoopState& state, bool is_rebuilt, const std::vector<std::string>& ignored);
std::string recording_document(const RecordingState& state);
std::string lines_document(const std::vector<std::string>& lines);
std::string error_document(const std::string& message, const std::string& hint);

/// In Prometheus's text format.
std::string metrics_text(const Service& service);

/// Runs `tau0 calibrate STEP --apply` on the controller at this address, and returns its results and warnings. It is a
/// process of its own, so that it shares no memory with the loop. Throws Conflict with the step's error.
std::vector<std::string> run_calibration_step(const std::string& step, const HostAndPort& address,
                                              const std::string& token);

/// An array of the parameter set in force, as a .npy file that is made a part at a time. Throws InputError if the key
/// is no array, or has none at present.
void serve_array(const Service& service, const std::string& key_text, httplib::Response& response);
/// The configuration in force with all its arrays, of one parameter set, likewise.
void serve_configuration(const Service& service, httplib::Response& response);

/// The controller keeps nothing about a reader of telemetry: each says where it wants to go on.
struct BatchQuery {
  std::optional<std::uint64_t> from;  ///< By default, the next one that comes.
  std::uint64_t last = 0;             ///< Without `from`: start so many entries back.
  std::uint64_t max_entries = 0;
  bool wants_arrays = true;
  std::vector<std::uint32_t> modes;  ///< If there are any, their coefficients take the place of all arrays.
  std::uint32_t pixels_every = 0;
  std::int64_t wait_ns = 0;
};

/// Throws InputError.
BatchQuery read_batch_query(const httplib::Request& request, const System& system);
/// Waits for up to `wait_ns` if there is nothing yet. The current connection then holds the batch's part of
/// `unsent_bytes`. Throws Error.
std::string make_batch(const Service& service, const BatchQuery& query, Usage& unsent_bytes);

}  // namespace tau0::control
