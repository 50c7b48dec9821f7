#include "rtc/base/console.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>

#include "rtc/base/error.hpp"

namespace tau0 {
namespace {

std::string line_lead;

}  // namespace

void secure_standard_streams() {
  for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; ++stream) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDWR);  // It takes the lowest free number.
  }
}

void print(const std::string& text) {
  if (std::ferror(stdout) != 0) return;
  if ((std::fputs(text.c_str(), stdout) >= 0 && std::fflush(stdout) == 0) || errno == EPIPE) return;
  tell("warning: cannot write to standard output: " + system_message(errno));
}

void tell(const std::string& line) {
  static_cast<void>(std::fputs((line_lead + line + "\n").c_str(), stderr));
}

void tell_as(const std::string& speaker) {
  line_lead = speaker;
}

}  // namespace tau0
