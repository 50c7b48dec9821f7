// A program run as a child, whose output is kept. It never outlives its parent.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rtc/base/file_descriptor.hpp"

namespace tau0 {

class ChildProcess {
 public:
  /// The first argument is the program's path.
  explicit ChildProcess(std::vector<std::string> arguments);
  ~ChildProcess();

  [[nodiscard]] pid_t id() const noexcept { return id_; }
  /// Its exit status, or 128 plus the signal that ended it; nothing while it runs.
  std::optional<int> status() noexcept;
  /// Likewise, after waiting for up to this long.
  std::optional<int> wait(double seconds) noexcept;
  void signal(int number) noexcept;
  /// What it has written so far, to standard output and standard error.
  [[nodiscard]] std::string output() const;

 private:
  FileDescriptor output_;
  pid_t id_ = -1;
  std::optional<int> status_;
};

}  // namespace tau0
