#include "rtc/server/guardian/process.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <cerrno>
#include <csignal>

#include "rtc/base/clock.hpp"
#include "rtc/base/error.hpp"
#include "rtc/base/ranges.hpp"

namespace tau0::guardian {
namespace {

constexpr std::int64_t ready_timeout_ns = 30 * ns_per_s;

/// Without a launcher's variables, by which it would pass for a rank.
std::vector<char*> own_environment() {
  std::vector<char*> variables;
  for (char* const* variable = environ; *variable != nullptr; ++variable) {
    const std::string_view text = *variable;
    if (!text.starts_with("OMPI_") && !text.starts_with("PMI")) variables.push_back(*variable);
  }
  variables.push_back(nullptr);
  return variables;
}

void pass_on(const Orders& orders, posix_spawn_file_actions_t& actions) {
  // There and back clears the close-on-exec flag. A dup2 onto itself does so only from glibc 2.29.
  for (const int file : orders.descriptors()) {
    posix_spawn_file_actions_adddup2(&actions, file, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, STDIN_FILENO, file);
  }
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
}

// Not fork, which would make every page of a running loop copy-on-write.
pid_t spawn(const Orders& orders) {
  std::vector<std::string> words = orders.to_arguments();
  std::vector<char*> arguments = mapped(words, [](std::string& word) { return word.data(); });
  arguments.push_back(nullptr);
  const std::vector<char*> environment = own_environment();
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  pass_on(orders, actions);

  // A service manager or a batch system asks all of a job's processes to stop, just when this one is needed.
  sigset_t blocked;
  sigemptyset(&blocked);
  for (const int signal : {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2}) sigaddset(&blocked, signal);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &blocked);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK);

  pid_t id = -1;
  const int failure = posix_spawn(&id, "/proc/self/exe", &actions, &attributes, arguments.data(), environment.data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (failure != 0) throw Error(system_message(failure));
  return id;
}

}  // namespace

Process::Process(Orders orders) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) throw Error(system_message(errno));
  link_ = FileDescriptor(ends[0]);
  {
    const FileDescriptor far_end(ends[1]);
    orders.controller = getpid();
    orders.link = far_end.get();
    id_ = spawn(orders);
  }
  for (WakingTime waited; !has_spoken(100) && waited.add_ns() < ready_timeout_ns;) continue;
  if (char ready = 0; recv(link_.get(), &ready, 1, MSG_DONTWAIT) == 1) return;
  dismiss();
  throw Error("its process did not get ready");
}

bool Process::has_spoken(int timeout_ms) const noexcept {
  pollfd request{.fd = link_.get(), .events = POLLIN};
  return poll(&request, 1, timeout_ms) > 0;
}

bool Process::has_died() const noexcept {
  return has_spoken(0);
}

void Process::dismiss() const noexcept {
  if (!has_died()) kill(id_, SIGKILL);
  while (waitpid(id_, nullptr, 0) < 0 && errno == EINTR) continue;
}

}  // namespace tau0::guardian
