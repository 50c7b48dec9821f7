// A seeded soak of `tau0 run` through random accidents, network faults and live changes. It is the cameras and the
// mirrors itself, and shares no code with tau0. The exit status is 1 if a check fails.
#include <charconv>

#include "tests/soak/accidents/audit.hpp"
#include "tests/soak/accidents/script.hpp"

namespace soak {
namespace {

struct Options {
  fs::path program;
  fs::path folder;
  std::uint64_t frames = 0;
  std::uint64_t seed = 0;
  bool sabotages = false;
};

/// The controller gets looser limits than the mirrors check, and no guard against mixed exposures.
json sabotaged(json config) {
  config["mirrors"][0].update({{"range", {-0.55, 0.8}}, {"max_difference", 0.55}, {"max_stroke", 3.3}});
  config["mirrors"][1].update({{"max_step", 0.07}, {"safe_shape", 0.03}});
  config["safety"].update({{"walk_share", 0.055}, {"max_skew", 0}});
  return config;
}

/// What no configuration makes a controller do.
void sabotage_evidence(Rig& rig) {
  rig.mirrors.take(1, 0, std::array{NAN, 0.0F});
  rig.mirrors.log(0).at(50).hash ^= 1;
  rig.cameras.log().emplace_back();
  // A pixel of the first picture's first window, after two FITS headers and the row's SERIAL and FRAME.
  std::fstream pixels(rig.controller.recording() / "pixels-000000.fits", std::ios::in | std::ios::out);
  pixels.seekp(std::streamoff{2} * 2880 + 16 + std::streamoff{hartmann_width}).put('\xff');
}

void run(const Options& options, Findings& findings) {
  const Clock::time_point begun = Clock::now();
  const auto seconds = [&] { return std::chrono::duration<double>(Clock::now() - begun).count(); };
  const json config = options.sabotages ? sabotaged(first_configuration()) : first_configuration();
  Rig rig(options.program, options.folder, config, options.seed, findings);
  Script script(rig, options.seed, options.sabotages, findings);
  if (options.sabotages) {
    Limits limits = first_limits();
    limits.is_disabled[0] = true;  // The controller is not told.
    rig.mirrors.begin_change(limits);
    rig.mirrors.end_change(true);
  }
  script.play(options.frames);
  if (const int status = rig.stop(); status != 0) findings.add(Check::recording, "tau0 run exited with {}", status);
  const double played_s = seconds();
  rig.mirrors.require_safe_shape();
  if (options.sabotages) sabotage_evidence(rig);

  script.require_coverage();
  fmt::print("\n");
  Audit(rig, findings).run(json::parse(read_text(options.folder / "report.json")));
  rig.mirrors.require_coverage();
  const double audited_s = seconds();

  const fs::path log = options.folder / "replay.log";
  if (const int status = *Process({options.program, "replay", rig.controller.recording(), "--verify"}, log).wait())
    findings.add(Check::recording, "tau0 replay --verify exited with {}; see {}", status, log.filename().string());
  fmt::print("\nseed {}: played in {:.1f} s, audited in {:.1f} s, verified in {:.1f} s\n", options.seed, played_s,
             audited_s - played_s, seconds() - audited_s);
}

bool has_caught_all(const Findings& findings) {
  bool has_all = true;
  for (std::size_t i = 0; i < static_cast<std::size_t>(Check::coverage); ++i) {
    if (findings.has(static_cast<Check>(i))) continue;
    fmt::print("the check \"{}\" missed the sabotage\n", check_names.at(i));
    has_all = false;
  }
  return has_all;
}

int soak(const Options& options) {
  // It binds fixed ports on all addresses, and changes routes.
  if (std::getenv("TAU0_IN_NAMESPACE") == nullptr) {  // NOLINT(concurrency-mt-unsafe): there is one thread so far.
    fmt::print(stderr, "error: this needs a network namespace of its own\nhint: run it through tests/in-namespace\n");
    return 2;
  }
  if (!create_directory(options.folder)) throw std::runtime_error(options.folder.string() + " exists already");
  Findings findings;
  bool has_passed = false;
  try {
    run(options, findings);
    has_passed = true;
  } catch (const std::exception& error) {
    fmt::print("error: {}{}\n", error.what(), findings.context);
  }
  findings.print();
  if (!has_passed || !(options.sabotages ? has_caught_all(findings) : findings.is_empty())) {
    fmt::print("\nFAILED with seed {}; the logs and the recording are in {}\n", options.seed, options.folder.string());
    return 1;
  }
  remove_all(options.folder);
  fmt::print("\npassed: {}\n", options.sabotages ? "each check caught its sabotage"
                                                 : "no command broke a limit, every frame is accounted for, and the "
                                                   "recording verifies");
  return 0;
}

Options parse(const std::vector<std::string_view>& words) {
  const auto read = [](std::string_view word, std::uint64_t& number) {
    return std::from_chars(word.begin(), word.end(), number) == std::from_chars_result{word.end(), {}};
  };
  Options options{.folder = fs::temp_directory_path() / fmt::format("tau0-accidents-{}", getpid()),
                  .sabotages = words.size() == 4 && words[3] == "--sabotage"};
  if (words.size() != (options.sabotages ? 4 : 3) || !read(words[1], options.frames) || !read(words[2], options.seed))
    throw std::runtime_error("the arguments are TAU0 FRAMES SEED [--sabotage], with two whole numbers");
  options.program = fs::absolute(words[0]);
  return options;
}

}  // namespace
}  // namespace soak

int main(int argc, char** argv) try {
  return soak::soak(soak::parse({argv + 1, argv + argc}));
} catch (const std::exception& error) {
  static_cast<void>(std::fprintf(stderr, "error: %s\n", error.what()));
  return 2;
}
