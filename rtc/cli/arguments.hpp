// How a subcommand declares its arguments. CLI11 reads them, but its header is too heavy to be included here.
#pragma once

#include <fmt/format.h>

#include <charconv>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "rtc/base/error.hpp"

namespace CLI {  // NOLINT(readability-identifier-naming)
class App;
class Option;
}  // namespace CLI

namespace tau0::cli {

class Argument {
 public:
  explicit Argument(CLI::Option* option) : option_(option) {}

  Argument& required();
  Argument& hidden();
  Argument& shown_as(const std::string& name);
  Argument& one_of(const std::vector<std::string>& choices);
  Argument& needs(const Argument& other);
  Argument& excludes(const Argument& other);
  /// For a list: a value each time that the option is given.
  Argument& one_at_a_time();
  /// What a shell completes its value to, where `one_of` would be too strict.
  Argument& suggests(std::vector<std::string> words);
  /// Likewise, from the values that come before it on the line, by their arguments' names.
  using GivenValues = std::map<std::string, std::string>;
  using Suggestions = std::optional<std::vector<std::string>>;  ///< Nothing, where it takes a path.
  Argument& suggests_from(std::function<Suggestions(const GivenValues&)> words);

 private:
  CLI::Option* option_;
};

/// The arguments of the program, of a command, or of a group in its help. A name without dashes is positional.
class Arguments {
 public:
  using Action = std::function<int()>;

  /// Declares, reads and runs. It throws InputError for arguments that do not fit.
  /// With `--complete WORD…` it only prints what the last word may become, for the scripts in rtc/package.
  static int perform(int argc, char** argv, const std::function<void(Arguments&)>& declare);

  Argument text(const std::string& name, std::string& target, const std::string& help);
  Argument text(const std::string& name, std::optional<std::string>& target, const std::string& help);
  Argument text(const std::string& name, std::vector<std::string>& target, const std::string& help);
  /// Text that the help shows, and a shell completes, as the name of a file or of a folder.
  Argument file(const std::string& name, auto& target, const std::string& help) {
    return text(name, target, help).shown_as("FILE");
  }
  Argument folder(const std::string& name, auto& target, const std::string& help) {
    return text(name, target, help).shown_as("DIR");
  }
  Argument path(const std::string& name, std::filesystem::path& target, const std::string& help);
  Argument flag(const std::string& name, bool& target, const std::string& help);
  /// The help names the target's present value as the default.
  Argument choice(const std::string& name, std::string& target, const std::vector<std::string>& choices,
                  const std::string& help);

  /// A number in a range. It is parsed here because CLI11 would read "010" as 8, and let "nan" through.
  template <class Number, class Target>
  Argument number(const std::string& name, Target& target, Number least, Number most, const std::string& need,
                  const std::string& help) {
    return parsed(name, help, [=, &target](const std::string& typed) {
      Number value{};
      const auto [end, failure] = std::from_chars(typed.data(), typed.data() + typed.size(), value);
      if (failure != std::errc{} || end != typed.data() + typed.size() || !(value >= least && value <= most)) {
        throw InputError(name + ": found \"" + typed + "\", but needs " + need);
      }
      target = value;
    });
  }

  /// Likewise, and an error names the range.
  template <class Number, class Target>
  Argument number(const std::string& name, Target& target, Number least, Number most, const std::string& help) {
    const char* kind = std::is_integral_v<Number> ? "a whole number" : "a number";
    return number(name, target, least, most, fmt::format("{} from {} to {}", kind, least, most), help);
  }

  /// The same command. A number that is declared through it is also added to `words`, as "--name=value".
  [[nodiscard]] Arguments copied_into(std::vector<std::string>& words) const { return {app_, chosen_, &words}; }
  [[nodiscard]] Arguments group(const std::string& name, const std::string& help);
  /// A command that only holds further commands.
  [[nodiscard]] Arguments family(const std::string& name, const std::string& help);

  /// `declare` gets the command's arguments and its options, which `act` gets once they are read.
  template <class Options, class Declare>
  void command(const std::string& name, const std::string& help, int (*act)(const Options&), Declare declare) {
    const auto options = std::make_shared<Options>();
    Arguments arguments = subcommand(name, help, [act, options] { return act(*options); });
    declare(arguments, *options);
  }

 private:
  Arguments(CLI::App* app, Action* chosen, std::vector<std::string>* copies = nullptr)
      : app_(app), chosen_(chosen), copies_(copies) {}

  Argument parsed(const std::string& name, const std::string& help,
                  const std::function<void(const std::string&)>& parse);
  Arguments subcommand(const std::string& name, const std::string& help, Action action);

  CLI::App* app_;
  Action* chosen_;
  std::vector<std::string>* copies_;
};

}  // namespace tau0::cli
