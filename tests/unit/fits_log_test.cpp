#include "rtc/formats/arrays/fits_log.hpp"

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "rtc/base/error.hpp"
#include "rtc/formats/arrays/fits_table.hpp"
#include "tests/support/scratch.hpp"
#include "tests/support/testing.hpp"

namespace tau0::testing {
namespace {

FitsLog log_at(const std::string& path) {
  return {path, "log", {{"VALUE"}}, 1};
}

std::ptrdiff_t files_in(const Scratch& scratch) {
  return std::distance(std::filesystem::directory_iterator(scratch / ""), {});
}

TEST_SUITE_BEGIN("fits_log");

TEST_CASE("a log is a table from the start, and has each row once it is appended") {
  const Scratch scratch;
  FitsLog log = log_at(scratch / "log.fits");
  CHECK(FitsTable(scratch / "log.fits").rows() == 0);
  Rows rows;
  rows.put(std::int64_t{-7});
  log.append(rows);
  FitsTable table(scratch / "log.fits");
  CHECK(table.rows() == 1);
  CHECK(table.whole("VALUE", 0) == -7);
  CHECK(files_in(scratch) == 1);
}

TEST_CASE("a log replaces no file, and leaves nothing beside it") {
  const Scratch scratch;
  const std::string path = scratch.write("log.fits", "earlier");
  CHECK_THROWS_WITH_AS(log_at(path), doctest::Contains("log.fits: File exists"), Error);
  CHECK(read_text(path) == "earlier");
  CHECK(files_in(scratch) == 1);
}

TEST_CASE("a writer that dies within the header leaves no log") {
  const Scratch scratch;
  constexpr int died = 9;
  const pid_t child = fork();
  REQUIRE(child >= 0);
  if (child == 0) {
    const rlimit one_page{4096, 4096};
    static_cast<void>(std::signal(SIGXFSZ, [](int) { _exit(died); }));
    if (setrlimit(RLIMIT_FSIZE, &one_page) == 0) log_at(scratch / "log.fits");
    _exit(0);
  }
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child);
  CHECK(WEXITSTATUS(status) == died);
  CHECK_FALSE(std::filesystem::exists(scratch / "log.fits"));
}

TEST_SUITE_END();

}  // namespace
}  // namespace tau0::testing
