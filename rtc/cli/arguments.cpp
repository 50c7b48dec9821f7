#include "rtc/cli/arguments.hpp"

#include <CLI/CLI.hpp>

#include <algorithm>
#include <map>
#include <span>
#include <sstream>

#include "rtc/base/console.hpp"

namespace tau0::cli {
namespace {

std::map<const CLI::Option*, std::function<Argument::Suggestions(const Argument::GivenValues&)>> suggestions;

struct ChosenCommand {
  const CLI::App* command;
  std::string words;  ///< As in "tau0 calibrate dark".
};

ChosenCommand deepest_command(const CLI::App& program) {
  ChosenCommand chosen{&program, program.get_name()};
  while (!chosen.command->get_subcommands().empty()) {
    chosen.command = chosen.command->get_subcommands()[0];
    chosen.words += " " + chosen.command->get_name();
  }
  return chosen;
}

std::string names_of_commands(const CLI::App& family) {
  const auto commands = family.get_subcommands([](const CLI::App* app) { return !app->get_name().empty(); });
  std::string names;
  for (const CLI::App* command : commands) {
    if (!names.empty()) names += command == commands.back() ? " or " : ", ";
    names += command->get_name();
  }
  return names;
}

/// What may follow the words that a shell has so far. It asks the declarations, so it needs no list of its own.
class Completion {
 public:
  Completion(const CLI::App& program, std::span<char*> whole_words) {
    enter(program);
    for (const char* word : whole_words) pass(word);
  }

  /// A line with "files", "folders" or "words", and then the words that start like this one.
  [[nodiscard]] std::string of(const std::string& begun) const {
    if (awaiting_value_ != nullptr) return of_value(*awaiting_value_, begun);
    if (const std::size_t equals = begun.find('='); begun.starts_with("--") && equals != std::string::npos) {
      const CLI::Option* option = find(begun.substr(0, equals));
      return option != nullptr ? of_value(*option, begun.substr(equals + 1)) : among({}, begun);
    }
    if (!begun.starts_with('-') && !positionals_.empty()) return of_value(*positionals_.front(), begun);
    std::vector<std::string> names;
    if (begun.starts_with('-') || commands_.empty()) {
      for (const CLI::Option* option : options_) {
        if (!option->get_group().empty()) names.push_back(option->get_name());
      }
    } else {
      for (const CLI::App* command : commands_) names.push_back(command->get_name());
    }
    return among(names, begun);
  }

 private:
  void enter(const CLI::App& command) {
    commands_.clear();
    options_.clear();
    positionals_.clear();
    for (std::vector<const CLI::App*> groups{&command}; !groups.empty(); groups.erase(groups.begin())) {
      const CLI::App& group = *groups.front();
      for (const CLI::Option* option : group.get_options())
        (option->get_positional() ? positionals_ : options_).push_back(option);
      for (const CLI::App* inner : group.get_subcommands({}))
        (inner->get_name().empty() ? groups : commands_).push_back(inner);
    }
  }

  void pass(const std::string& word) {
    const auto command = std::ranges::find(commands_, word, &CLI::App::get_name);
    if (awaiting_value_ != nullptr) {
      given_[awaiting_value_->get_name()] = word;
      awaiting_value_ = nullptr;
    } else if (word.starts_with('-')) {
      if (const std::size_t equals = word.find('='); equals != std::string::npos)
        given_[word.substr(0, equals)] = word.substr(equals + 1);
      if (const CLI::Option* option = find(word); option != nullptr && option->get_expected_min() > 0)
        awaiting_value_ = option;
    } else if (command != commands_.end()) {
      enter(**command);
    } else if (!positionals_.empty()) {
      given_[positionals_.front()->get_name()] = word;
      if (positionals_.front()->get_expected_max() == 1) positionals_.erase(positionals_.begin());
    }
  }

  [[nodiscard]] const CLI::Option* find(const std::string& name) const {
    const auto found = std::ranges::find_if(options_, [&](const auto* option) { return option->check_name(name); });
    return found == options_.end() ? nullptr : *found;
  }

  [[nodiscard]] std::string of_value(const CLI::Option& option, const std::string& begun) const {
    const std::string type = option.get_type_name();
    std::vector<std::string> names;
    if (const std::size_t brace = type.find('{'); brace != std::string::npos) {  // As in "TEXT:{cpu,cuda}".
      std::istringstream choices(type.substr(brace + 1, type.rfind('}') - brace - 1));
      for (std::string choice; std::getline(choices, choice, ',');) names.push_back(choice);
    } else if (suggestions.contains(&option) && begun.find('=') == std::string::npos) {
      const Argument::Suggestions words = suggestions.at(&option)(given_);
      return words ? among(*words, begun) : "files\n";
    } else if (type == "DIR" || option.get_name().starts_with("dir")) {
      return "folders\n";
    } else if (type == "FILE" || type == "TEXT") {
      return "files\n";
    }
    return among(names, begun);
  }

  static std::string among(const std::vector<std::string>& names, const std::string& begun) {
    std::string lines = "words\n";
    for (const std::string& name : names) {
      if (name.starts_with(begun)) lines += name + "\n";
    }
    return lines;
  }

  std::vector<const CLI::App*> commands_;
  std::vector<const CLI::Option*> options_;
  std::vector<const CLI::Option*> positionals_;  ///< Those that are yet to be given.
  const CLI::Option* awaiting_value_ = nullptr;
  Argument::GivenValues given_;
};

}  // namespace

Argument& Argument::required() {
  option_->required();
  return *this;
}

Argument& Argument::hidden() {
  option_->group("");
  return *this;
}

Argument& Argument::shown_as(const std::string& name) {
  option_->type_name(name);
  return *this;
}

Argument& Argument::one_of(const std::vector<std::string>& choices) {
  option_->check(CLI::IsMember(choices));
  return *this;
}

Argument& Argument::excludes(const Argument& other) {
  option_->excludes(other.option_);
  return *this;
}

Argument& Argument::needs(const Argument& other) {
  option_->needs(other.option_);
  return *this;
}

Argument& Argument::one_at_a_time() {
  option_->allow_extra_args(false);
  return *this;
}

Argument& Argument::suggests(std::vector<std::string> words) {
  return suggests_from([words = std::move(words)](const GivenValues&) { return words; });
}

Argument& Argument::suggests_from(std::function<Suggestions(const GivenValues&)> words) {
  suggestions[option_] = std::move(words);
  return *this;
}

int Arguments::perform(int argc, char** argv, const std::function<void(Arguments&)>& declare) {
  CLI::App program("tau0: a real-time controller for adaptive optics", "tau0");
  program.set_version_flag("--version", "tau0 " TAU0_VERSION);
  program.require_subcommand(0, 1);
  Action action;
  Arguments arguments(&program, &action);
  declare(arguments);
  if (const std::span words(argv, static_cast<std::size_t>(argc)); argc > 2 && words[1] == std::string("--complete")) {
    print(Completion(program, words.subspan(2, words.size() - 3)).of(words.back()));
    return 0;
  }
  program.footer(
      "Exit status: 0 done, 1 failed while running, 2 bad arguments or input, 3 budget missed under --check.");
  try {
    program.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return program.exit(error);
    throw InputError(error.what(), "see " + deepest_command(program).words + " --help");
  }
  if (action) return action();
  const ChosenCommand chosen = deepest_command(program);
  throw InputError(chosen.words + " needs a command: " + names_of_commands(*chosen.command),
                   chosen.command == &program ? "try tau0 demo, or tau0 --help" : "see " + chosen.words + " --help");
}

Argument Arguments::text(const std::string& name, std::string& target, const std::string& help) {
  return Argument(app_->add_option(name, target, help));
}

Argument Arguments::text(const std::string& name, std::optional<std::string>& target, const std::string& help) {
  return Argument(app_->add_option(name, target, help));
}

Argument Arguments::text(const std::string& name, std::vector<std::string>& target, const std::string& help) {
  return Argument(app_->add_option(name, target, help));
}

Argument Arguments::path(const std::string& name, std::filesystem::path& target, const std::string& help) {
  return Argument(app_->add_option_function<std::string>(
      name, [&target](const auto& typed) { target = typed; }, help));
}

Argument Arguments::flag(const std::string& name, bool& target, const std::string& help) {
  return Argument(app_->add_flag(name, target, help));
}

Argument Arguments::choice(const std::string& name, std::string& target, const std::vector<std::string>& choices,
                           const std::string& help) {
  return text(name, target, help + " (default: " + target + ")").one_of(choices);
}

Argument Arguments::parsed(const std::string& name, const std::string& help,
                           const std::function<void(const std::string&)>& parse) {
  const auto take = [name, parse, copies = copies_](const std::string& typed) {
    parse(typed);
    if (copies != nullptr) copies->push_back(name + "=" + typed);
  };
  return Argument(app_->add_option_function<std::string>(name, take, help)).shown_as("N");
}

Arguments Arguments::group(const std::string& name, const std::string& help) {
  return {app_->add_option_group(name, help), chosen_, copies_};
}

Arguments Arguments::family(const std::string& name, const std::string& help) {
  return {app_->add_subcommand(name, help)->require_subcommand(0, 1), chosen_};
}

Arguments Arguments::subcommand(const std::string& name, const std::string& help, Action action) {
  CLI::App* command = app_->add_subcommand(name, help);
  command->callback([chosen = chosen_, action = std::move(action)] { *chosen = action; });
  return {command, chosen_};
}

}  // namespace tau0::cli
