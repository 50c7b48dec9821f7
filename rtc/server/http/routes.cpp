// What each request to the control interface does.
#include <fmt/format.h>
#include <httplib.h>

#include <set>

#include "rtc/server/http/change_requests.hpp"
#include "rtc/server/http/handlers.hpp"
#include "rtc/server/http/page_files.hpp"
#include "rtc/server/http/query.hpp"

// NOLINTBEGIN(*-redundant-string-cstr): cpp-httplib 0.10 takes only C strings.
namespace tau0::control {
namespace {

using httplib::ContentReader;
using httplib::Request;
using httplib::Response;

constexpr const char* json_type = "application/json; charset=utf-8";

void refuse(Response& response, int status, const std::string& message, const std::string& hint = {}) {
  response.status = status;
  response.set_content(error_document(message, hint), json_type);
  if (status == 401) response.set_header("WWW-Authenticate", "Bearer");
}

/// False if the action has failed; the response then says why.
bool run_or_refuse(Response& response, const std::function<void()>& action) {
  try {
    action();
    return true;
  } catch (const Refusal& error) {
    refuse(response, error.status(), error.what(), error.hint());
  } catch (const InputError& error) {
    refuse(response, 400, error.what(), error.hint());
  } catch (const Conflict& error) {
    refuse(response, 409, error.what(), error.hint());
  } catch (const Error& error) {
    refuse(response, 503, error.what(), error.hint());
  } catch (const std::exception& error) {
    refuse(response, 500, error.what());
  }
  return false;
}

void add_get_routes(httplib::Server& server, CurrentService& current, const std::shared_ptr<Load>& load) {
  const auto get = [&](const std::string& pattern, const httplib::Server::Handler& action) {
    server.Get(pattern, [action](const Request& request, Response& response) {
      run_or_refuse(response, [&] { action(request, response); });
    });
  };
  get("/v1/status", [&current](const Request&, Response& response) {
    response.set_content(status_document(*current.hold()), json_type);
  });
  get("/v1/system", [&current](const Request&, Response& response) {
    response.set_content(system_document(*current.hold()), json_type);
  });
  get("/metrics", [&current](const Request&, Response& response) {
    response.set_content(metrics_text(*current.hold()), "text/plain; version=0.0.4; charset=utf-8");
  });
  get("/v1/telemetry", [&current, load](const Request& request, Response& response) {
    count_among(load->readers, most_readers, "reads of telemetry or arrays");
    const std::shared_ptr<Service> service = current.hold();
    response.body = make_batch(*service, read_batch_query(request, service->config.system), load->unsent_batch_bytes);
    service->last_read_ns = now_ns();
    response.set_header("Content-Type", binary_type);
  });
  get("/v1/arrays/(.{1,300})", [&current, load](const Request& request, Response& response) {
    count_among(load->readers, most_readers, "reads of telemetry or arrays");
    serve_array(*current.hold(), request.matches[1], response);
  });
  get("/v1/configuration", [&current, load](const Request&, Response& response) {
    count_among(load->readers, most_readers, "reads of telemetry or arrays");
    serve_configuration(*current.hold(), response);
  });
  for (const auto& file : page_files()) {
    const std::string name(file.first);
    const std::string extension = name.substr(name.find('.') + 1);
    const std::string type = "text/" + (extension == "js" ? "javascript" : extension) + "; charset=utf-8";
    get(name == "index.html" ? "/" : "/" + name, [type, text = file.second](const Request&, Response& response) {
      response.set_content(text.data(), text.size(), type.c_str());
    });
  }
}

/// Returns their paths.
std::set<std::string> add_post_routes(httplib::Server& server, CurrentService& current,
                                      const std::shared_ptr<Load>& load, const HostAndPort& address,
                                      const std::string& token) {
  std::set<std::string> paths;
  // The action returns JSON. A body is read only if it does that itself.
  const auto post = [&](const std::string& path,
                        const std::function<std::string(const Request&, const ContentReader&)>& action) {
    paths.insert(path);
    server.Post(path, [action](const Request& request, Response& response, const ContentReader& reader) {
      run_or_refuse(response, [&] {
        require_waiting_client();
        response.set_content(action(request, reader), json_type);
        response.status = 200;
      });
    });
  };
  for (const auto& route : {std::pair{"open", LoopMode::open}, {"close", LoopMode::closed}, {"hold", LoopMode::hold}}) {
    post(std::string("/v1/") + route.first, [mode = route.second, &current](const Request&, const ContentReader&) {
      return receipt_document(current.hold()->supervisor.parameter_server().set_mode(mode));
    });
  }
  post("/v1/stop", [&current](const Request&, const ContentReader&) {
    const std::shared_ptr<Service> service = current.hold();
    service->journal.write(EventKind::note, "an operator has stopped the loop");
    service->is_stop_wanted = true;
    service->supervisor.request_stop();
    while (!service->has_ended) nap_ns(ns_per_ms);
    return status_document(*service);
  });
  post("/v1/parameters", [&current, load](const Request& request, const ContentReader& reader) {
    return set_parameters(current, *load, request, reader);
  });
  post("/v1/load", [&current, load](const Request& request, const ContentReader& reader) {
    return load_configuration(current, *load, request, reader);
  });
  post("/v1/record/start", [&current](const Request& request, const ContentReader&) {
    const Query query(request, {"name", "pixels"});
    const auto pixels_every = static_cast<std::uint32_t>(query.whole("pixels", 0, INT32_MAX).value_or(0));
    const std::shared_ptr<Service> service = current.hold();
    return recording_document(service->recordings.start(service->supervisor, query.text("name"), pixels_every));
  });
  post("/v1/record/stop", [&current](const Request&, const ContentReader&) {
    const std::shared_ptr<Service> service = current.hold();
    return recording_document(service->recordings.stop(service->supervisor));
  });
  post("/v1/record/last", [&current](const Request& request, const ContentReader&) {
    const Query query(request, {"name", "seconds"});
    const std::shared_ptr<Service> service = current.hold();
    return recording_document(
        service->recordings.save_last(service->supervisor, query.text("name"), query.positive("seconds")));
  });
  for (const std::string step : {"dark", "reference"}) {
    post("/v1/calibrate/" + step, [step, load, address, token](const Request&, const ContentReader&) {
      const std::unique_lock turn(load->calibration, std::try_to_lock);
      if (!turn) throw Conflict("another step of the calibration is running");
      return lines_document(run_calibration_step(step, address, token));
    });
  }
  return paths;
}

void check_request(const Request& request, const std::set<std::string>& changes, const std::string& token) {
  // Nothing here is served in parts, and the library would cut up even a refusal.
  const_cast<Request&>(request).ranges.clear();
  const bool is_reading = request.method == "GET" || request.method == "HEAD";
  // The page itself is the same everywhere.
  if (is_reading && !request.path.starts_with("/v1/") && request.path != "/metrics") return;
  admit({request.get_header_value("Host"), request.get_header_value("Origin"),
         request.get_header_value("Sec-Fetch-Site"), request.get_header_value("Authorization")},
        token);
  // For any other, the library would first read a body of any size.
  const bool is_change = changes.contains(request.path);
  if (is_change && request.method != "POST") throw Refusal(405, request.path + " needs POST");
  if (!is_change && !is_reading) throw Refusal(404, fmt::format("there is no {} {:.80}", request.method, request.path));
}

}  // namespace

void add_routes(httplib::Server& server, CurrentService& current, const HostAndPort& address,
                const std::string& token) {
  using Handling = httplib::Server::HandlerResponse;
  const auto load = std::make_shared<Load>();
  add_get_routes(server, current, load);
  const std::set<std::string> changes = add_post_routes(server, current, load, address, token);
  server.set_default_headers({{"Cache-Control", "no-store"},
                              {"X-Content-Type-Options", "nosniff"},
                              {"Referrer-Policy", "same-origin"},
                              {"Content-Security-Policy",
                               "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; "
                               "frame-ancestors 'none'"}});
  server.set_pre_routing_handler([changes, token](const Request& request, Response& response) {
    return run_or_refuse(response, [&] { check_request(request, changes, token); }) ? Handling::Unhandled
                                                                                    : Handling::Handled;
  });
  server.set_error_handler(httplib::Server::HandlerWithResponse([](const Request& request, Response& response) {
    if (!response.body.empty()) return Handling::Handled;
    if (response.status == 404) {
      refuse(response, 404, fmt::format("there is no {:.80}", request.path), "this controller speaks /v1/");
    } else {
      refuse(response, response.status, "the request is malformed, too long or too slow",
             fmt::format("its head may have {} headers and {} bytes, and must come without delay", most_headers,
                         most_head_bytes));
    }
    return Handling::Handled;
  }));
}

}  // namespace tau0::control
// NOLINTEND(*-redundant-string-cstr)
