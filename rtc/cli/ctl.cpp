// tau0 ctl: watches and changes a running controller.
#include <nlohmann/json.hpp>

#include "rtc/base/ranges.hpp"
#include "rtc/cli/commands.hpp"
#include "rtc/formats/arrays/array_file.hpp"
#include "rtc/formats/control/client.hpp"
#include "rtc/formats/report/count_summary.hpp"
#include "rtc/model/keys.hpp"

namespace tau0::cli {
namespace {

using Json = nlohmann::ordered_json;

struct CtlOptions {
  std::string at{control::default_address};
  std::optional<std::string> token_file;
  std::string action;
  std::vector<std::string> settings;
  bool is_json = false;
  bool is_forced = false;
};

/// In JSON's spelling, if it is a number: people also write .5, 5. and +1.
std::optional<std::string> as_number(std::string_view text) {
  if (text.starts_with('+')) text.remove_prefix(1);
  double value = 0;
  const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (failure == std::errc::invalid_argument || end != text.data() + text.size()) return std::nullopt;
  return failure == std::errc{} ? fmt::format("{}", value) : std::string(text);
}

Setting parse_setting(const std::string& word) {
  const std::size_t equals = word.find('=');
  if (equals == 0 || equals == std::string::npos || equals + 1 == word.size())
    throw InputError("set: found \"" + word + "\", but needs KEY=VALUE without spaces, such as controller.gain=0.3");
  const std::string key = word.substr(0, equals);
  const std::string value = word.substr(equals + 1);
  if (const auto number = as_number(value)) return {key, *number};
  if (value == "true" || value == "false" || value == "null") return {key, value};
  if (takes_list(key) && value.starts_with('[')) return {key, value};
  const auto [path, extension] = split_extension(value);
  if (std::error_code ignored; !std::filesystem::is_regular_file(path, ignored))
    throw InputError(
        fmt::format("{}: found \"{}\", which is not a number, true, false or null, nor a file", key, value));
  return {key, std::filesystem::path(path).filename().string() + value.substr(path.size()), path};
}

std::string version_text(const Json& json) {
  const Json& first = json.at("first_frame");
  return fmt::format("version {} from {}", json.at("version").dump(),
                     first.is_null() ? "the first frame" : "frame " + first.dump());
}

CountSummary summary_from(const Json& affected, const Json& highest) {
  CountSummary summary{affected};
  for (const Json& pair : highest) summary.highest.push_back({pair.at(0), pair.at(1)});
  return summary;
}

/// A controller of release 0.1.0 has none of these keys.
std::string saturated_and_dark_lines(const Json& json) {
  std::string lines;
  for (const Json& mirror : json.value("mirrors", Json::array())) {
    const CountSummary ever = summary_from(mirror.at("ever_saturated"), mirror.at("most_saturated"));
    if (ever.affected == 0) continue;
    lines += fmt::format("saturated   {}: {} now; so far {}\n", mirror.at("name").get<std::string>(),
                         mirror.at("saturated").dump(), ever.describe("actuator", "command"));
  }
  if (const Json dark = json.value("dark_windows", Json()); dark.is_number() && dark != 0)
    lines += fmt::format("dark        {} now, over all sensors\n", dark.dump());
  for (const Json& sensor : json.value("sensors", Json::array())) {
    const CountSummary ever = summary_from(sensor.at("ever_dark"), sensor.at("most_dark"));
    if (ever.affected == 0) continue;
    lines += fmt::format("dark        {}: so far {}\n", sensor.at("name").get<std::string>(),
                         ever.describe("window", "frame"));
  }
  return lines;
}

std::string age_text(const Json& json) {
  const auto age = json.find("age_s");
  if (age == json.end()) return {};
  return age->is_null() ? "; sent before the oldest telemetry" : fmt::format("; sent {:.1f} s ago", age->get<double>());
}

std::string status_text(const Json& json) {
  const auto text = [&](const char* key) { return json.at(key).get<std::string>(); };
  const Json& frames = json.at("frames");
  std::string lines =
      fmt::format("loop        {}: {}\nparameters  {}\n", text("loop"), text("reason"), version_text(json));
  for (const auto& item : json.at("parameters").items())
    lines += fmt::format("  {}={}\n", item.key(), item.value().dump());
  if (const Json& played = json.at("disturbance"); !played.is_null()) {
    lines += fmt::format("disturbance {} rows × {} from frame {}\n", played.at("rows").dump(),
                         played.at("repeat").dump(), played.at("first_frame").dump());
  }
  lines += fmt::format("frames      {} sent, {} held, {} dropped\n", frames.at("sent").dump(), frames.at("held").dump(),
                       frames.at("dropped").dump());
  if (json.at("residual").is_number()) {
    lines += fmt::format("latest      frame {}: {:.0f} µs ({:.1f} after the last pixel), residual {:.3g} rms{}\n",
                         json.at("frame").dump(), json.at("latency_us").at("first_pixel").get<double>(),
                         json.at("latency_us").at("last_pixel").get<double>(), json.at("residual").get<double>(),
                         age_text(json));
  }
  lines += saturated_and_dark_lines(json);
  if (const Json& recording = json.at("recording"); !recording.is_null())
    lines += fmt::format("recording   {}: {} rows\n", recording.at("folder").get<std::string>(),
                         recording.at("rows").dump());
  for (const Json& alarm : json.at("alarms"))
    lines +=
        fmt::format("alarm       {} {}\n", alarm.at("utc").get<std::string>(), alarm.at("text").get<std::string>());
  return lines;
}

int control_loop(const CtlOptions& options) {
  const std::string& action = options.action;
  if (action == "set" && options.settings.empty()) throw InputError("set needs KEY=VALUE, such as controller.gain=0.3");
  if (action != "set" && !options.settings.empty())
    throw InputError(fmt::format("{} takes no arguments, but found \"{}\"", action, options.settings[0]));
  if (action != "set" && options.is_forced) throw InputError("--force is for set, and not for " + action);
  const std::vector<Setting> settings = mapped(options.settings, parse_setting);
  const control::Client client(options.at, options.token_file);

  const auto change = [&] { return action == "set" ? client.set(settings, options.is_forced) : client.order(action); };
  const Json json = Json::parse(action == "status" ? client.status() : change());
  if (options.is_json) {
    print(json.dump(2) + "\n");
  } else if (action == "status") {
    print(status_text(json));
  } else {
    print(action == "stop" ? "stopped\n"
                           : fmt::format("{}, loop {}\n", version_text(json), json.at("loop").get<std::string>()));
  }
  return done;
}

}  // namespace

void declare_ctl(Arguments& program) {
  program.command(
      "ctl", "Watch or change a controller that runs with --control", control_loop,
      [](Arguments& command, CtlOptions& options) {
        command.text("action", options.action, "What to do")
            .required()
            .one_of({"status", "open", "close", "hold", "stop", "set"});
        std::vector<std::string> keys = live_key_names();
        for (std::string& key : keys) key += "=";
        command
            .text("settings", options.settings,
                  "For set: KEY=VALUE, such as controller.gain=0.3 or reconstructor.matrix=new.fits")
            .suggests(keys);
        command.text("--at", options.at, "The controller (default: " + options.at + ")").shown_as("ADDRESS:PORT");
        add_token(command, options.token_file);
        command.flag("--force", options.is_forced, "For set: accept a gain above 2");
        command.flag("--json", options.is_json, "Print the controller's answer as JSON");
      });
}

}  // namespace tau0::cli
