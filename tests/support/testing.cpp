#define DOCTEST_CONFIG_IMPLEMENT
#include "tests/support/testing.hpp"

#include <iostream>
#include <vector>

#include "rtc/base/clock.hpp"
#include "rtc/base/error.hpp"
#include "rtc/formats/arrays/output.hpp"

namespace tau0::testing {
namespace {

constexpr int skipped_status = 77;
bool has_skipped = false;
std::vector<std::string> arguments;

}  // namespace

void skip(const std::string& reason) {
  std::cout << "skipped: " << reason << '\n';
  has_skipped = true;
  if (!variable("TAU0_IN_GUEST").empty()) FAIL("the guest has all that this test needs");
}

std::string option(const std::string& name) {
  for (const std::string& argument : arguments) {
    if (argument.starts_with("--" + name + "=")) return argument.substr(name.size() + 3);
  }
  return {};
}

std::string variable(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): no test changes the environment.
  return value != nullptr ? value : "";
}

bool eventually(const std::function<bool()>& condition) {
  const std::int64_t deadline_ns = now_ns() + static_cast<std::int64_t>(hang_limit_s) * ns_per_s;
  while (!condition()) {
    if (now_ns() > deadline_ns) return false;
    nap_ns(100 * ns_per_us);
  }
  return true;
}

std::string input_error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const InputError& error) {
    return std::string(error.what()) + "\n" + error.hint();
  }
  return "no error";
}

void check_mentions(const std::string& text, std::initializer_list<std::string> parts) {
  for (const std::string& part : parts) {
    INFO("looking for <", part, "> in <", text, ">");
    CHECK(text.find(part) != std::string::npos);
  }
}

}  // namespace tau0::testing

int main(int argc, char** argv) {
  tau0::testing::arguments.assign(argv, argv + argc);
  // No test reads or fills the user's cache of matrices.
  const tau0::TemporaryFolder cache;
  setenv("XDG_CACHE_HOME", cache.path().c_str(), 1);  // NOLINT(concurrency-mt-unsafe): there is no other thread yet.
  const int status = doctest::Context(argc, argv).run();
  return status == 0 && tau0::testing::has_skipped ? tau0::testing::skipped_status : status;
}
