// Runs a step of the calibration for a client that cannot, such as the live page.
#include <fmt/format.h>
#include <sys/mman.h>

#include <csignal>
#include <sstream>

#include "rtc/base/child_process.hpp"
#include "rtc/formats/arrays/input_file.hpp"
#include "rtc/formats/arrays/output.hpp"
#include "rtc/server/http/handlers.hpp"

namespace tau0::control {

std::vector<std::string> run_calibration_step(const std::string& step, const HostAndPort& address,
                                              const std::string& token) {
  std::vector<std::string> command{"/proc/self/exe", "calibrate", step, "--apply", "--at", address.text()};
  // Any user can read a command line.
  const FileDescriptor token_file(memfd_create("tau0-token", MFD_CLOEXEC));
  if (!token_file || write_at(token_file, 0, std::as_bytes(std::span(token))) != 0)
    throw Error("cannot pass the token on: " + system_message(errno));
  if (!token.empty()) command.push_back(fmt::format("--token-file=/proc/{}/fd/{}", getpid(), token_file.get()));
  ChildProcess child(command);
  while (!child.wait(0.05)) {
    if (!Connection::current().is_abandoned()) continue;
    child.signal(SIGTERM);  // It then puts back what it has changed.
    break;
  }
  const std::optional<int> status = child.wait(60);

  std::vector<std::string> lines;
  std::string error = fmt::format("tau0 calibrate {} has failed", step);
  std::string hint;
  std::istringstream output(child.output());
  for (std::string line; std::getline(output, line);) {
    if (line.starts_with("error: ")) error = line.substr(line.find(' ') + 1);
    if (line.starts_with("hint: ")) hint = line.substr(line.find(' ') + 1);
    const bool is_progress = line.find_first_not_of(' ') == 2;
    if (!is_progress) lines.emplace_back(trimmed(line));
  }
  if (status != 0) throw Conflict(error, hint);
  return lines;
}

}  // namespace tau0::control
