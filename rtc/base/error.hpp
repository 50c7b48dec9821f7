// The exceptions of everything off the real-time path. Each carries its cause and, where one is known, its cure.
#pragma once

#include <stdexcept>
#include <string>
#include <system_error>
#include <utility>

namespace tau0 {

/// A failure while running: exit status 1.
class Error : public std::runtime_error {
 public:
  explicit Error(const std::string& message, std::string hint = {})
      : std::runtime_error(message), hint_(std::move(hint)) {}
  [[nodiscard]] const std::string& hint() const noexcept { return hint_; }

 private:
  std::string hint_;
};

/// Bad arguments or input: exit status 2.
class InputError : public Error {
 public:
  using Error::Error;
};

/// The text of an errno value.
inline std::string system_message(int code) {
  return std::generic_category().message(code);
}

/// Runs `action`, and puts `where` in front of the message of any InputError that it throws.
template <class Action>
auto with_context(const std::string& where, Action action) {
  try {
    return action();
  } catch (InputError& error) {
    error = InputError(where + ": " + error.what(), error.hint());
    throw;  // The same object, so that a derived type is kept.
  }
}

}  // namespace tau0
