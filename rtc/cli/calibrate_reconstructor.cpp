// tau0 calibrate reconstructor and tau0 calibrate modes: the steps that need only files.
#include <fmt/core.h>

#include <csignal>

#include "rtc/base/console.hpp"
#include "rtc/base/memory_check.hpp"
#include "rtc/cli/arguments.hpp"
#include "rtc/cli/commands.hpp"
#include "rtc/formats/arrays/fits_writer.hpp"
#include "rtc/formats/config/config.hpp"
#include "rtc/tools/analysis/profile_file.hpp"
#include "rtc/tools/reconstruction/inputs.hpp"
#include "rtc/tools/reconstruction/inversion.hpp"
#include "rtc/tools/reconstruction/optical_model.hpp"
#include "rtc/tools/reconstruction/tomography.hpp"

namespace tau0::cli {
namespace {

using reconstruction::Basis;
using OptionalName = std::optional<std::string>;

struct MirrorDescription {
  std::vector<std::string> grids;
  OptionalName config;
  OptionalName optics;
};

struct ModesOptions {
  MirrorDescription mirrors;
  std::optional<std::size_t> keep;
  std::string out;
};

struct ReconstructorOptions {
  std::string interaction;
  std::string out;
  MirrorDescription mirrors;
  reconstruction::Conventions conventions;
  reconstruction::Settings settings;
  std::optional<std::size_t> actuators;
  bool is_karhunen_loeve = false;
  OptionalName modes;
  OptionalName measured_on;
  OptionalName gains;
  OptionalName slope_mask;
  OptionalName ignored;
  OptionalName saved_modes;
  OptionalName saved_interaction;
  OptionalName profile;
  std::optional<double> slope_noise_px;
  std::optional<double> stroke_penalty;

  [[nodiscard]] bool is_tomography() const {
    return mirrors.optics && !is_karhunen_loeve && settings.slaved_below == 0;
  }
};

/// What the files beside the matrix say of the system.
struct KnownSystem {
  std::optional<System> system;
  std::optional<Optics> optics;
  std::vector<reconstruction::Place> places;
  std::vector<std::filesystem::path> inputs;

  explicit KnownSystem(const MirrorDescription& description) : places(reconstruction::read_places(description.grids)) {
    for (const std::string& grid : description.grids) note_input(grid);
    if (!description.config) return;
    Config config = load_config(*description.config, Role::simulator);
    system = std::move(config.system);
    // Its matrix is just what the user may want to replace.
    const std::filesystem::path matrix = config.path.parent_path() / split_extension(config.matrix_file).first;
    for (const std::filesystem::path& input : config.inputs) {
      if (std::error_code ignored; !equivalent(input, matrix, ignored)) inputs.push_back(input);
    }
    if (!description.optics) return;
    if (!places.empty()) throw InputError("--grid and --optics both describe the mirrors", "give one of them");
    optics = load_optics(*description.optics, *system);
    places = reconstruction::places_of(*optics);
    inputs.insert(inputs.end(), optics->inputs.begin(), optics->inputs.end());
  }

  void note_input(const OptionalName& name) {
    if (name) inputs.emplace_back(split_extension(*name).first);
  }

  /// It then counts as an input, so that no two outputs are one file.
  void prepare_output(const std::filesystem::path& path) {
    // A limit on the size of files is then an error like a full disk, and leaves nothing behind.
    static_cast<void>(std::signal(SIGXFSZ, SIG_IGN));
    if (!path.has_filename() || path.extension() == ".npy")
      throw InputError(fmt::format("\"{}\" is no name for a FITS file", path.string()), "end it in .fits");
    refuse_to_replace(path, inputs);
    prepare_folder(absolute(path).parent_path());
    if (std::ranges::count(inputs, weakly_canonical(absolute(path))) > 0)
      throw InputError(path.string() + " is named twice", "give each output a name of its own");
    inputs.push_back(weakly_canonical(absolute(path)));
  }
};

void check_combination(const ReconstructorOptions& options) {
  const reconstruction::Settings& settings = options.settings;
  const bool has_file = options.modes || options.measured_on;
  if ((options.is_karhunen_loeve && has_file) || (options.modes && options.measured_on))
    throw InputError("--kl, --modes and --measured-on each give a basis", "pick one");
  if (options.modes && options.modes->find_first_not_of("0123456789") == std::string::npos)
    throw InputError(fmt::format("--modes: found \"{}\", but needs a file", *options.modes),
                     "--keep takes a number of modes");
  if (options.conventions.is_interleaved && options.conventions.is_side_by_side)
    throw InputError("--interleaved and --side-by-side each say where x and y are", "pick one");
  if (options.saved_modes && !options.is_karhunen_loeve && !has_file)
    throw InputError("--save-modes needs a basis", "add --kl");
  if (options.is_tomography() &&
      (has_file || options.gains || settings.keep || settings.condition || settings.tikhonov)) {
    throw InputError("--optics asks for tomography, which has no modes to choose, weigh or damp",
                     "leave --optics out for a least-squares reconstructor");
  }
  if (!options.is_tomography() && (options.profile || options.slope_noise_px || options.stroke_penalty))
    throw InputError("--profile, --slope-noise and --stroke-penalty are for tomography",
                     "give --optics without --kl or --slave");
}

reconstruction::Settings read_settings(const ReconstructorOptions& options, const KnownSystem& known) {
  reconstruction::Settings settings = options.settings;
  settings.places = known.places;
  if (options.is_karhunen_loeve) settings.basis = Basis::karhunen_loeve;
  if (const OptionalName& name = options.modes ? options.modes : options.measured_on) {
    settings.basis = options.modes ? Basis::given : Basis::measured;
    settings.modes = reconstruction::read_modes(*name);
    if (known.system && settings.modes.columns != known.system->actuator_count()) {
      throw InputError(fmt::format("{} has {} actuators, but {} has {}", *name, settings.modes.columns,
                                   *options.mirrors.config, known.system->actuator_count()));
    }
  }
  if (options.gains) settings.gains = reconstruction::read_gains(*options.gains);
  if (options.ignored) {
    settings.knowledge.unused_actuators =
        with_context("--ignore", [&] { return reconstruction::parse_list(*options.ignored); });
  }
  // The likeness to noise is only statistical. It is reason for a warning, but not worth an earlier reconstructor.
  settings.tolerates_randomness = !std::filesystem::exists(options.out);
  return settings;
}

reconstruction::Expectation expectation_of(const ReconstructorOptions& options, const KnownSystem& known,
                                           const algebra::Dense& modes) {
  reconstruction::Expectation expected;
  const auto expect = [&](std::size_t count, const std::string& source, const char* what) {
    expected.columns = count;
    expected.source = fmt::format("{} {} {}", source, count, what);
  };
  if (!known.places.empty()) expect(known.places.size(), "the grids have", "actuators");
  if (known.system) {
    for (const Sensor& sensor : known.system->sensors) expected.sensors.push_back(sensor.slope_count());
    expect(known.system->actuator_count(), *options.mirrors.config + " has", "actuators");
  }
  if (options.actuators) expect(*options.actuators, "--actuators says", "actuators");
  if (options.modes) expect(modes.columns, *options.modes + " has", "actuators (a modal matrix takes --measured-on)");
  if (options.measured_on) expect(modes.rows, *options.measured_on + " has", "modes (a zonal matrix takes --modes)");
  return expected;
}

int make_reconstructor(const ReconstructorOptions& options) {
  check_combination(options);
  KnownSystem known(options.mirrors);
  for (const OptionalName& name : {OptionalName(options.interaction), options.conventions.valid_slopes, options.modes,
                                   options.measured_on, options.gains, options.slope_mask, options.profile})
    known.note_input(name);
  if (options.profile && known.optics) analysis::adopt_profile(*options.profile, *known.optics);
  for (const OptionalName& name : {OptionalName(options.out), OptionalName(reconstruction::side_file(options.out)),
                                   options.saved_modes, options.saved_interaction}) {
    if (name) known.prepare_output(*name);
  }
  reconstruction::Settings settings = read_settings(options, known);
  const auto interaction = reconstruction::read_interaction(options.interaction, options.conventions,
                                                            expectation_of(options, known, settings.modes));
  if (options.slope_mask)
    settings.knowledge.unused_slopes = reconstruction::read_masked_slopes(*options.slope_mask, interaction.slopes);

  const reconstruction::Reconstructor result = with_context(options.interaction, [&] {
    if (!options.is_tomography()) return invert(interaction.view(), settings);
    reconstruction::TomographySettings wishes{settings.knowledge, options.slope_noise_px};
    wishes.stroke_penalty = options.stroke_penalty.value_or(wishes.stroke_penalty);
    return tomography(interaction.view(), *known.system, *known.optics, wishes);
  });
  if (options.saved_modes) reconstruction::write_modes(*options.saved_modes, result.basis);
  if (options.saved_interaction) {
    write_fits(*options.saved_interaction, {interaction.slopes, interaction.columns},
               "interaction matrix, slopes x actuators", interaction.values);
  }
  write(options.out, result);

  print(summary(result));
  for (const auto* warnings : {&interaction.warnings, &result.warnings}) {
    for (const std::string& warning : *warnings) tell("warning: " + warning);
  }
  print(fmt::format("wrote {0} and {1}{2}\n", options.out, reconstruction::side_file(options.out).string(),
                    options.is_tomography() ? "; the matrix needs controller.pseudo_open_loop" : ""));
  return done;
}

int make_modes(const ModesOptions& options) {
  KnownSystem known(options.mirrors);
  if (known.places.empty())
    throw InputError("the modes need to know where the actuators are", "give --grid for each mirror, or --optics");
  known.prepare_output(options.out);
  const auto count = static_cast<double>(known.places.size());
  require_memory(3 * sizeof(double) * count * count, fmt::format("a basis of {} actuators", count), "check the grids");
  algebra::Dense modes = reconstruction::karhunen_loeve(known.places);
  reconstruction::keep_first(modes, options.keep);
  reconstruction::write_modes(options.out, modes);
  print(fmt::format("wrote {}: {} actuators × {} Karhunen-Loève modes\n", options.out, modes.columns, modes.rows));
  return done;
}

void add_mirrors(Arguments& command, MirrorDescription& mirrors, const std::string& optics_help) {
  command.text("--grid", mirrors.grids, "A mask or index map of a mirror's actuators; once for each mirror")
      .shown_as("FILE")
      .one_at_a_time();
  const Argument config = command.text("--config", mirrors.config, "The system's configuration").shown_as("FILE");
  command.text("--optics", mirrors.optics, optics_help).shown_as("FILE").needs(config);
}

Argument add_count(Arguments& command, const std::string& name, std::optional<std::size_t>& count,
                   const std::string& help) {
  return command.number<std::size_t>(name, count, 1, 1'000'000, "a whole number from 1 to 1000000", help).shown_as("N");
}

void add_modal_arguments(Arguments command, ReconstructorOptions& options) {
  reconstruction::Settings& settings = options.settings;
  add_count(command, "--keep", settings.keep, "Use the N strongest modes, or the first N of a basis");
  command.number<double>("--condition", settings.condition, 1, reconstruction::most_condition, "a number from 1 to 1e5",
                         "Drop modes this many times weaker than the strongest (default: 50, or at the noise)");
  command.number<double>("--tikhonov", settings.tikhonov, 1 / reconstruction::most_condition, 1,
                         "a number from 1e-5 to 1",
                         "Damp modes whose singular value is below this share of the largest");
  command.flag("--kl", options.is_karhunen_loeve, "Work on Karhunen-Loève modes; needs --grid or --optics");
  command.text("--modes", options.modes, "Work on these modes, actuators × modes").shown_as("FILE");
  command.text("--measured-on", options.measured_on, "The matrix has a column for each of these modes")
      .shown_as("FILE");
  command.text("--gains", options.gains, "A gain for each mode").shown_as("FILE");
  command.number<double>("--slave", settings.slaved_below, 0.001, 1, "a share from 0.001 to 1, such as 0.6",
                         "Actuators seen less than this share of the median follow their neighbours");
  command.text("--save-modes", options.saved_modes, "Write the basis that was used").shown_as("FILE");
}

void add_convention_arguments(Arguments command, ReconstructorOptions& options) {
  reconstruction::Conventions& conventions = options.conventions;
  command.flag("--transpose", conventions.is_transposed, "It is actuators × slopes, as a cube always is");
  command.flag("--negate", conventions.is_negated, "It has the opposite sign");
  command.flag("--interleaved", conventions.is_interleaved, "x and y alternate; several sensors need --config");
  command.flag("--side-by-side", conventions.is_side_by_side, "Its slopes are a map of x beside a map of y");
  command.text("--valid-slopes", conventions.valid_slopes, "A mask of the stored slopes that the system has")
      .shown_as("FILE");
  add_count(command, "--actuators", options.actuators, "How many there are, if more than slopes");
  command.text("--save-interaction", options.saved_interaction, "Write the matrix in tau0's conventions")
      .shown_as("FILE");
}

}  // namespace

void declare_calibrate_reconstructor(Arguments& calibrate) {
  calibrate.command(
      "reconstructor", "Invert an interaction matrix", make_reconstructor,
      [](Arguments& command, ReconstructorOptions& options) {
        command.text("imat", options.interaction, "The interaction matrix, slopes × actuators").required();
        command.text("--out", options.out, "The FITS file to write, actuators × slopes").shown_as("FILE").required();
        add_mirrors(command, options.mirrors,
                    "Do tomography for these optics; with --kl or --slave, only take its grids");
        command.text("--slope-mask", options.slope_mask, "Give zero columns to the slopes where this is 0")
            .shown_as("FILE");
        command.text("--ignore", options.ignored, "Give zero rows to these actuators, as in 3,7-9").shown_as("LIST");
        command.number<double>("--noise", options.settings.knowledge.noise, 0, 1e30, "a number of at least 0",
                               "The rms error of an entry of the matrix (default: estimated)");
        add_modal_arguments(command.group("Least squares", ""), options);
        Arguments tomography = command.group("Tomography", "");
        tomography.text("--profile", options.profile, "Take the layers and r0 from this analysis.json")
            .shown_as("FILE");
        tomography.number<double>("--slope-noise", options.slope_noise_px, 0, 1000, "a number of pixels from 0 to 1000",
                                  "The rms noise of a slope, in pixels (default: by the optics' photons)");
        tomography.number<double>("--stroke-penalty", options.stroke_penalty, 1e-9, 100, "a number from 1e-9 to 100",
                                  "The price of stroke beside wavefront error (default: 0.001)");
        add_convention_arguments(command.group("How the matrix is stored", ""), options);
      });
}

void declare_calibrate_modes(Arguments& calibrate) {
  calibrate.command(
      "modes", "Write the mirrors' Karhunen-Loève modes", make_modes, [](Arguments& command, ModesOptions& options) {
        command.text("--out", options.out, "The FITS file to write, actuators × modes").shown_as("FILE").required();
        add_mirrors(command, options.mirrors, "Take the mirrors' grids from these optics");
        add_count(command, "--keep", options.keep, "Only the first N (default: all but piston)");
      });
}

}  // namespace tau0::cli
