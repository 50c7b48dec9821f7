#include "rtc/base/child_process.hpp"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <cerrno>
#include <csignal>

#include "rtc/base/clock.hpp"
#include "rtc/base/error.hpp"

namespace tau0 {

ChildProcess::ChildProcess(std::vector<std::string> arguments) : output_(memfd_create("output", MFD_CLOEXEC)) {
  if (!output_) throw Error("cannot keep a child's output: " + system_message(errno));
  std::vector<char*> pointers;
  pointers.reserve(arguments.size() + 1);
  for (std::string& argument : arguments) pointers.push_back(argument.data());
  pointers.push_back(nullptr);
  const pid_t parent = getpid();
  // vfork, because fork would make every page of a running loop copy-on-write. And not posix_spawn, which cannot ask
  // for a signal on the parent's death. Until its exec, the child makes system calls only.
  // NOLINTBEGIN(*vfork,*Vfork,*-unsafe-functions,cert-msc*)
  const pid_t id = vfork();
  if (id == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() == parent && dup2(output_.get(), STDOUT_FILENO) >= 0 && dup2(output_.get(), STDERR_FILENO) >= 0) {
      execv(pointers[0], pointers.data());
    }
    _exit(127);
  }
  // NOLINTEND(*vfork,*Vfork,*-unsafe-functions,cert-msc*)
  if (id < 0) throw Error("cannot start " + arguments[0] + ": " + system_message(errno));
  id_ = id;
}

ChildProcess::~ChildProcess() {
  if (status()) return;
  signal(SIGKILL);
  waitpid(id_, nullptr, 0);
}

std::optional<int> ChildProcess::status() noexcept {
  int state = 0;
  if (!status_ && waitpid(id_, &state, WNOHANG) == id_)
    status_ = WIFEXITED(state) ? WEXITSTATUS(state) : 128 + WTERMSIG(state);
  return status_;
}

std::optional<int> ChildProcess::wait(double seconds) noexcept {
  const std::int64_t deadline_ns = now_ns() + static_cast<std::int64_t>(seconds * ns_per_s);
  while (!status() && now_ns() < deadline_ns) nap_ns(2 * ns_per_ms);
  return status_;
}

void ChildProcess::signal(int number) noexcept {
  if (!status()) kill(id_, number);
}

std::string ChildProcess::output() const {
  std::string text;
  std::string block(4096, '\0');
  for (ssize_t size = 0;
       (size = pread(output_.get(), block.data(), block.size(), static_cast<off_t>(text.size()))) > 0;) {
    text.append(block, 0, static_cast<std::size_t>(size));
  }
  return text;
}

}  // namespace tau0
