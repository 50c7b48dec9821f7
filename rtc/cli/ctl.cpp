// tau0 ctl: watches and changes a running controller.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "rtc/base/ranges.hpp"
#include "rtc/cli/commands.hpp"
#include "rtc/cli/ctl_status.hpp"
#include "rtc/formats/arrays/fits_writer.hpp"
#include "rtc/formats/control/saving.hpp"
#include "rtc/model/keys.hpp"

namespace tau0::cli {
namespace {

struct CtlOptions {
  std::string at = control::usual_address();
  std::optional<std::string> token_file;
  std::string action;
  std::vector<std::string> words;  ///< Settings, or names.
  std::optional<std::string> out;
  std::optional<std::uint32_t> pixels_every;
  std::optional<double> seconds;
  double wait_s = 0;
  bool is_json = false;
  bool is_forced = false;

  [[nodiscard]] control::Client connect() const {
    return calibration::Connection{.at = at, .token_file = token_file, .wait_s = wait_s}.open();
  }
  void show(const Json& answer, const std::string& text) const { print(is_json ? answer.dump(2) + "\n" : text); }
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

std::string receipt_text(const Json& json) {
  return fmt::format("{}, loop {}\n", version_text(json), json.at("loop").get<std::string>());
}

void show_status(const CtlOptions& options) {
  const Json status = Json::parse(options.connect().status());
  options.show(status, status_text(status));
}

void change_mode(const CtlOptions& options) {
  const control::Client client = options.connect();
  if (options.words.empty()) {
    const Json answer = Json::parse(client.order(options.action));
    return options.show(answer, options.action == "stop" ? "stopped\n" : receipt_text(answer));
  }
  const Json receipt =
      Json::parse(client.set(settings_to(options.action, options.words, parts_in(Json::parse(client.status())))));
  options.show(receipt, receipt_text(receipt) + closed_and_open_lines(Json::parse(client.status())));
}

void set_keys(const CtlOptions& options) {
  const std::vector<Setting> settings = mapped(options.words, parse_setting);
  const Json receipt = Json::parse(options.connect().set(settings, options.is_forced));
  options.show(receipt, receipt_text(receipt));
}

void get_array(const CtlOptions& options, const std::string& key, const std::string& npy) {
  const TemporaryFolder folder;
  write_text(folder.path() / "array.npy", npy);
  const auto array = ArrayFile::open("array.npy", folder.path());
  const std::vector<float> values = array->read_all<float>();
  if (options.out) {
    const bool is_npy = options.out->ends_with(".npy");
    with_context("--out", [&] {
      return ResultFiles(*options.out, is_npy ? FileKind{"a .npy file", "NUMPY"} : array_kind);
    }).replace([&] { is_npy ? write_text(*options.out, npy) : write_fits(*options.out, array->shape(), key, values); });
    return options.show({{"file", *options.out}, {"shape", array->shape()}},
                        fmt::format("wrote {}: {}\n", *options.out, describe(array->shape())));
  }
  if (options.is_json)
    return print(fmt::format("{{\"shape\": [{}], \"values\": [{}]}}\n", fmt::join(array->shape(), ", "),
                             fmt::join(values, ", ")));
  const std::size_t columns = array->shape().back();
  for (std::size_t first = 0; first < values.size(); first += columns)
    print(fmt::format("{}\n", fmt::join(std::span(values).subspan(first, columns), " ")));
}

void get_key(const CtlOptions& options) {
  const control::Client client = options.connect();
  const LiveKey key = parse_readable_key(options.words[0], calibration::describe_remote(client).system);
  if (!key.row->is_number()) return get_array(options, key.text(), client.get("/v1/arrays/" + key.text()));
  if (options.out) throw InputError(fmt::format("--out is for an array, but {} is one value", key.text()));
  const Json status = Json::parse(client.status());
  const bool is_in_receipt = key.row->parent() == "disturbance";
  const Json& values = status.at(is_in_receipt ? "disturbance" : "parameters");
  print((values.is_null() ? values : values.at(is_in_receipt ? std::string(key.row->leaf()) : key.text())).dump() +
        "\n");
}

void save_state(const CtlOptions& options) {
  const control::SavedConfig saved = save_configuration(options.connect(), options.words[0]);
  std::vector<std::string> notes;
  if (saved.omits_disturbance)
    notes.emplace_back("the disturbance is left out, since it is tied to this run's frame numbers");
  if (saved.omits_conventions) {
    notes.emplace_back(
        "the arrays have tau0's own order and sign. Unlike this controller, one that starts from them reads "
        "uploads so too, unless they come with keys such as reconstructor.negate");
  }
  options.show({{"config", saved.config.string()}, {"version", saved.version}, {"notes", notes}},
               fmt::format("wrote {} and its arrays: version {}\n", saved.config.string(), saved.version));
  for (const std::string& note : options.is_json ? std::vector<std::string>() : notes) tell("note: " + note);
}

void load_state(const CtlOptions& options) {
  const Json receipt = Json::parse(options.connect().load(options.words[0], options.is_forced));
  std::string text = (receipt.at("rebuilt") == true ? "the loop was rebuilt: " : "") + receipt_text(receipt);
  if (const std::vector<std::string> ignored = receipt.at("ignored"); !ignored.empty())
    text +=
        fmt::format("the controller keeps its own {}, which only a new start can change\n", fmt::join(ignored, ", "));
  options.show(receipt, text);
}

void record_frames(const CtlOptions& options) {
  const std::string& action = options.words[0];
  if (action != "start" && action != "last" && (action != "stop" || options.words.size() > 1))
    throw InputError(fmt::format("record: found \"{}\", but needs start [NAME], stop or last [NAME]",
                                 fmt::join(options.words, " ")));
  if (options.pixels_every && action != "start")
    throw InputError("--pixels is for record start", "record last has those that telemetry.pixels_every keeps");
  if (options.seconds && action != "last") throw InputError("--seconds is for record last");
  std::map<std::string, std::string> query;
  if (options.words.size() > 1) query["name"] = options.words[1];
  if (options.pixels_every) query["pixels"] = std::to_string(*options.pixels_every);
  if (options.seconds) query["seconds"] = fmt::format("{}", *options.seconds);
  const Json state = Json::parse(options.connect().record(action, query));
  const std::string folder = state.at("folder");
  const std::string frames =
      state.at("first_frame").is_null()
          ? ""
          : fmt::format(", frames {} to {}", state.at("first_frame").dump(), state.at("last_frame").dump());
  options.show(state, action == "start"
                          ? fmt::format("recording into {}\n", folder)
                          : fmt::format("recorded {}: {} rows{}\n", folder, state.at("rows").dump(), frames));
  if (!state.at("loss").is_null())
    throw Error(fmt::format("the recording in {} is not whole: {}", folder, state.at("loss").get<std::string>()));
}

struct CtlAction {
  std::string_view name;
  void (*perform)(const CtlOptions&);
  std::size_t least_words = 0;
  std::size_t most_words = 0;
  std::string_view need;  ///< What those are.
};

constexpr std::array ctl_actions{CtlAction{"status", show_status},
                                 CtlAction{"open", change_mode, 0, SIZE_MAX},
                                 CtlAction{"close", change_mode, 0, SIZE_MAX},
                                 CtlAction{"hold", change_mode},
                                 CtlAction{"stop", change_mode},
                                 CtlAction{"set", set_keys, 1, SIZE_MAX, "KEY=VALUE, such as controller.gain=0.3"},
                                 CtlAction{"get", get_key, 1, 1, "one KEY, such as controller.gain"},
                                 CtlAction{"save", save_state, 1, 1, "one folder"},
                                 CtlAction{"load", load_state, 1, 1, "one folder, or a configuration"},
                                 CtlAction{"record", record_frames, 1, 2, "start [NAME], stop or last [NAME]"}};

int control_loop(const CtlOptions& options) {
  const CtlAction& action = *std::ranges::find(ctl_actions, options.action, &CtlAction::name);
  if (action.most_words == 0 && !options.words.empty())
    throw InputError(fmt::format("{} takes no arguments, but found \"{}\"", action.name, options.words[0]));
  if (options.words.size() < action.least_words || options.words.size() > action.most_words)
    throw InputError(fmt::format("{} needs {}", action.name, action.need));
  const auto refuse_if = [&](bool is_misplaced, const char* text) {
    if (is_misplaced) throw InputError(fmt::format("{}, and not for {}", text, action.name));
  };
  refuse_if(options.is_forced && action.name != "set" && action.name != "load", "--force is for set and load");
  refuse_if(options.out && action.name != "get", "--out is for get");
  refuse_if((options.pixels_every || options.seconds) && action.name != "record",
            "--pixels and --seconds are for record");
  action.perform(options);
  return done;
}

Argument::Suggestions ctl_suggestions(const Argument::GivenValues& given) {
  const auto value = [&](const char* name) {
    return given.contains(name) ? std::optional(given.at(name)) : std::nullopt;
  };
  const std::optional<std::string> action = value("action");
  if (action == "save" || action == "load") return std::nullopt;
  if (action == "record" && !value("words")) return std::vector<std::string>{"start", "stop", "last"};
  const bool takes_keys = action == "set" || action == "get";
  if (!takes_keys && action != "close" && action != "open") return std::vector<std::string>();
  const char* end = action == "set" ? "=" : "";
  std::vector<std::string> words;
  if (takes_keys) words = mapped(live_key_names(), [&](const std::string& key) { return key + end; });
  try {
    const control::Client client(value("--at").value_or(CtlOptions{}.at), value("--token-file"));
    if (!takes_keys) return unique_names(parts_in(Json::parse(client.status())));
    const System system = calibration::describe_remote(client).system;
    for (const Plugin& plugin : system.plugins) {
      for (const KeyRow& row : plugin.keys->rows)
        words.push_back(fmt::format("plugins.{}.{}{}", plugin.name, row.name, end));
    }
    return words;
  } catch (const Error&) {
    return words;  // Only the controller knows the names.
  }
}

}  // namespace

void declare_ctl(Arguments& program) {
  program.command(
      "ctl", "Watch or change a controller that runs with --control", control_loop,
      [](Arguments& command, CtlOptions& options) {
        command.text("action", options.action, "What to do")
            .required()
            .one_of(mapped(ctl_actions, [](const CtlAction& action) { return std::string(action.name); }));
        command
            .text("words", options.words,
                  "For set: KEY=VALUE, such as controller.gain=0.3 or reconstructor.matrix=new.fits. For get: a KEY. "
                  "For close and open: the names of blocks or mirrors, in place of the whole loop. "
                  "For save and load: a folder. For record: start [NAME], stop or last [NAME]")
            .suggests_from(ctl_suggestions);
        add_controller(command, options.at, options.token_file);
        add_wait(command, options.wait_s);
        command.flag("--force", options.is_forced,
                     "For set and load: accept a gain above 2; for load, looser limits too");
        command.file("--out", options.out, "For get: write the array into this FITS or .npy file");
        command.number<std::uint32_t>("--pixels", options.pixels_every, 1, INT32_MAX, "a whole number from 1",
                                      "For record start: the pixels of every Nth frame too; replay needs 1");
        command.number<double>("--seconds", options.seconds, 1e-6, 1e6, "seconds, above 0",
                               "For record last: so many seconds (default: all that the telemetry has)");
        command.flag("--json", options.is_json, "Print the controller's answer as JSON");
      });
}

}  // namespace tau0::cli
