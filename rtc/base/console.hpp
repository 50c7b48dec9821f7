// What the program says. Results go to standard output and remarks to standard error. A failure to write never
// stops a loop.
#pragma once

#include <string>

namespace tau0 {

/// Puts /dev/null on any standard stream that is closed. Else a ring's file could get its number, and be printed into.
void secure_standard_streams();

/// Writes to standard output, and flushes.
void print(const std::string& text);
/// Writes a line to standard error.
void tell(const std::string& line);
/// Puts this in front of each such line, from now on.
void tell_as(const std::string& speaker);

}  // namespace tau0
