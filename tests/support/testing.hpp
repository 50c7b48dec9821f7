// What every test file needs: doctest, skipping with a reason, and waiting on a loaded machine.
#pragma once

#define DOCTEST_CONFIG_SUPER_FAST_ASSERTS
#include <doctest/doctest.h>

#include <functional>
#include <ostream>
#include <string>

namespace tau0::testing {

/// No test is timed. This only keeps a broken one from hanging.
constexpr double hang_limit_s = 120;

/// Says why; the caller then returns. If no test fails, the program exits with CTest's status for "skipped".
void skip(const std::string& reason);

/// The value of --NAME=VALUE on the command line, or nothing.
std::string option(const std::string& name);

/// Of the environment, or nothing.
std::string variable(const char* name);

/// Whether the condition came true before the hang limit.
bool eventually(const std::function<bool()>& condition);

/// "message\nhint" of the InputError that the action throws, or "no error".
std::string input_error_of(const std::function<void()>& action);

/// Checks that the text has each of these in it.
void check_mentions(const std::string& text, std::initializer_list<std::string> parts);

}  // namespace tau0::testing
