// tau0_tables: writes, or checks, the files that are generated from the parameter table.
#include <fmt/format.h>

#include <fstream>
#include <sstream>

#include "rtc/base/error.hpp"
#include "rtc/tools/tables/key_texts.hpp"

namespace tau0::tables {
namespace {

std::string content_of(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

void provide(const std::string& path, const std::string& text, bool may_write) {
  if (content_of(path) == text) return;
  if (!may_write) throw Error(path + " is behind the parameter table", "cmake --build build --target tables");
  if (!(std::ofstream(path) << text << std::flush)) throw Error("cannot write " + path);
}

void generate(const std::string& action, const std::string& path) {
  if (action == "schema") return provide(path, config_schema(), true);
  if (action != "write" && action != "check")
    throw Error("unknown action", "use schema FILE, write CHECKOUT or check CHECKOUT");
  const std::string page = path + "/docs/configuration.md";
  provide(page, with_key_tables(content_of(page)), action == "write");
  provide(path + "/rtc/python/tau0/_live_keys.json", live_keys_json(), action == "write");
}

}  // namespace
}  // namespace tau0::tables

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): any other is a fault of the table.
  try {
    tau0::tables::generate(argc == 3 ? argv[1] : "", argv[argc - 1]);
  } catch (const tau0::Error& error) {
    fmt::print(stderr, "error: {}\nhint: {}\n", error.what(), error.hint());
    return 1;
  }
}
