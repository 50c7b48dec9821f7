#include "tests/program/program.hpp"

#include <nlohmann/json.hpp>

#include "tests/support/addresses.hpp"

namespace tau0::testing {
namespace {

std::vector<std::string> with_program(std::vector<std::string> arguments, Build build) {
  arguments.insert(arguments.begin(), option(build == Build::real ? "tau0" : "tau0-on-host-gpu"));
  REQUIRE_MESSAGE(!arguments[0].empty(), "run this through ctest, which names the programs");
  return arguments;
}

}  // namespace

Tau0::Tau0(std::vector<std::string> arguments, Build build) : ChildProcess(with_program(std::move(arguments), build)) {}

void Tau0::wait_for_output(const std::string& text) {
  const auto has_text = [&] { return output().find(text) != std::string::npos; };
  eventually([&] { return has_text() || status(); });
  REQUIRE_MESSAGE(has_text(), output());
}

std::string Tau0::ends_with(int expected_status) {
  const int found = wait(5 * hang_limit_s).value_or(-1);
  REQUIRE_MESSAGE(found == expected_status, output());
  return output();
}

std::vector<std::string> fresh_addresses(const std::string& scheme) {
  return {fresh_address(scheme), fresh_address(scheme == "gige" ? "udp" : scheme)};
}

std::string init_bench(const Scratch& scratch, const std::vector<std::string>& addresses) {
  Tau0({"init", "bench-sh", scratch / ""}).ends_with(0);
  std::string text = read_text(scratch / "config.json");
  text = replaced(replaced(text, "shm://bench-sh-wfs", addresses[0]), "shm://bench-sh-dm", addresses[1]);
  text = replaced(text, R"(, "saturated_frames": 100, "unsent_frames": 1000, "silence_us": 1000000)", "");
  return scratch.write("config.json", replaced(text, R"("rate_hz")", R"("frame_timeout_us": 60000000, "rate_hz")"));
}

nlohmann::json read_report(const std::string& folder) {
  auto report = nlohmann::json::parse(read_text(folder + "/report.json"));
  const auto count = [&](const char* key) { return report["frames"][key].get<std::uint64_t>(); };
  CHECK(count("total") == count("sent") + count("held") + count("dropped"));
  CHECK(count("late") <= count("held") + count("dropped"));
  return report;
}

}  // namespace tau0::testing
