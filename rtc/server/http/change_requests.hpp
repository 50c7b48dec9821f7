// The requests that upload a change of parameters or a configuration, and what all long requests share.
#pragma once

#include "rtc/server/http/handlers.hpp"

namespace httplib {
class ContentReader;
}

namespace tau0::control {

// These requests may take long. The remaining connections are kept for the status and the loop's mode.
constexpr std::size_t most_readers = most_connections / 2;
constexpr std::size_t most_uploads = most_connections / 4;

/// What the requests in progress share.
struct Load {
  Usage readers{0};
  Usage uploads{0};
  Usage unsent_batch_bytes{0};
  std::mutex large_upload;
  std::mutex change;
  std::mutex calibration;
};

/// Throws Error if there are that many already.
void count_among(Usage& usage, std::size_t most, const char* what);
/// Whoever has given up believes that nothing happened, and may have done something else since. Throws InputError.
void require_waiting_client();

// These return the answer. They hold no service while they wait for their client, so as not to delay a rebuild.
std::string set_parameters(CurrentService& current, Load& load, const httplib::Request& request,
                           const httplib::ContentReader& reader);
std::string load_configuration(CurrentService& current, Load& load, const httplib::Request& request,
                               const httplib::ContentReader& reader);

}  // namespace tau0::control
