#include "rtc/tools/reconstruction/offline.hpp"

#include <fmt/format.h>

#include <cmath>
#include <csignal>
#include <map>

#include "rtc/base/error.hpp"
#include "rtc/base/ranges.hpp"
#include "rtc/formats/arrays/fits_writer.hpp"
#include "rtc/formats/arrays/result_files.hpp"
#include "rtc/formats/report/picture_files.hpp"
#include "rtc/tools/reconstruction/derived_config.hpp"
#include "rtc/tools/reconstruction/drawing.hpp"

namespace tau0::reconstruction {
namespace {

constexpr FileKind side_kind{"the figures of a reconstructor", R"("slaved":)"};
constexpr FileKind config_kind{"a configuration", R"("format":)"};

/// What the files beside the matrix say of the system.
struct SystemFiles {
  std::optional<Config> config;
  std::optional<Optics> optics;
  std::vector<Mirror> mirrors;  ///< With the grids of --grid, --optics or the configuration.
  std::vector<ActuatorPosition> positions;
  std::vector<std::filesystem::path> inputs;
  std::map<std::filesystem::path, std::vector<std::string>> outputs;  ///< The names in each folder.

  explicit SystemFiles(const MirrorDescription& description)
      : mirrors(read_mirror_grids(description.grids)), positions(positions_on_grids(mirrors)) {
    for (const std::string& grid : description.grids) note_input(grid);
    if (!description.config) return;
    config = load_config(*description.config, Role::simulator);
    // Its matrix is no protected input: the user may want to replace just that.
    const std::filesystem::path matrix = config->path.parent_path() / split_extension(config->matrix_file).first;
    for (const std::filesystem::path& input : config->inputs) {
      if (std::error_code ignored; !equivalent(input, matrix, ignored)) inputs.push_back(input);
    }
    if (mirrors.empty()) mirrors = config->system.mirrors;
    if (!description.optics) return;
    if (!positions.empty()) throw InputError("--grid and --optics both describe the mirrors", "give one of them");
    optics = load_optics(*description.optics, config->system);
    positions = actuator_positions(*optics);
    adopt_grids(mirrors, mirror_grids(*optics));
    inputs.insert(inputs.end(), optics->inputs.begin(), optics->inputs.end());
  }

  [[nodiscard]] ControlBasis control_basis(const std::string& name, std::optional<std::size_t> keep) {
    ControlBasis basis(name, keep, config ? &*config : nullptr, positions, mirrors);
    if (basis.kind() == BasisKind::given) note_input(name);
    return basis;
  }

  void note_input(const OptionalName& name) {
    if (name) inputs.emplace_back(split_extension(*name).first);
  }

  /// It then counts as an input, so that no two outputs are one file.
  void prepare_output(const std::filesystem::path& path, const FileKind& kind = array_kind) {
    // A limit on the size of files is then an error like a full disk, and leaves nothing behind.
    static_cast<void>(std::signal(SIGXFSZ, SIG_IGN));
    if (!path.has_filename() || path.extension() == ".npy")
      throw InputError(fmt::format("\"{}\" is no name for a FITS file", path.string()), "end it in .fits");
    refuse_foreign(path, kind, inputs);
    prepare_folder(absolute(path).parent_path());
    if (std::ranges::count(inputs, weakly_canonical(absolute(path))) > 0)
      throw InputError(path.string() + " is named twice", "give each output a name of its own");
    inputs.push_back(weakly_canonical(absolute(path)));
    outputs[path.lexically_normal().parent_path()].push_back(path.filename());
  }

  void replace_outputs(std::function<void()> write) const {
    for (const auto& output : outputs)
      write = [&output, inner = std::move(write)] { ResultFiles(output.first, output.second).replace(inner); };
    write();
  }
};

void check_combination(const ReconstructorOptions& options) {
  const Settings& settings = options.settings;
  const bool has_file = options.modes || options.measured_on;
  if (options.basis) {
    refuse_zonal_options(settings, options.is_karhunen_loeve || options.modes, options.gains.has_value(),
                         "--basis asks for a modal one");
    if (options.measured_on && options.measured_on != options.basis)
      throw InputError("a matrix that was measured on modes serves only those",
                       "give --basis the file of --measured-on");
  }
  if ((options.is_karhunen_loeve && has_file) || (options.modes && options.measured_on))
    throw InputError("--kl, --modes and --measured-on each give a basis", "pick one");
  if (options.modes && options.modes->find_first_not_of("0123456789") == std::string::npos)
    throw InputError(fmt::format("--modes: found \"{}\", but needs a file", *options.modes),
                     "--keep takes a number of modes");
  if (options.conventions.is_interleaved && options.conventions.is_side_by_side)
    throw InputError("--interleaved and --side-by-side each say where x and y are", "pick one");
  if (options.saved_modes && !options.basis && !options.is_karhunen_loeve && !has_file)
    throw InputError("--save-modes needs a basis", "add --kl");
  if (options.is_tomography() &&
      (has_file || options.gains || settings.keep || settings.condition || settings.tikhonov)) {
    throw InputError("--optics asks for tomography, which has no modes to choose, weigh or damp",
                     "leave --optics out for a least-squares reconstructor");
  }
  if (!options.is_tomography() &&
      (options.profile || options.low_orders || options.tomography.slope_noise_px || options.tomography.stroke_penalty))
    throw InputError("--profile, --low-orders, --slope-noise and --stroke-penalty are for tomography",
                     "give --optics without --kl or --slave");
  if (options.saved_config && !options.basis && !options.is_tomography())
    throw InputError("--save-config needs --basis, or --optics for tomography",
                     "any other matrix goes into reconstructor.matrix as it is");
}

Settings read_settings(const ReconstructorOptions& options, SystemFiles& known) {
  Settings settings = options.settings;
  settings.positions = known.positions;
  if (options.is_karhunen_loeve) settings.basis = Basis::karhunen_loeve;
  if (const OptionalName& name = options.modes ? options.modes : options.measured_on) {
    settings.basis = options.modes ? Basis::given : Basis::measured;
    settings.modes = read_modes(*name, known.mirrors);
    if (known.config && settings.modes.columns != known.config->system.actuator_count()) {
      throw InputError(fmt::format("{} has {} actuators, but {} has {}", *name, settings.modes.columns,
                                   known.config->path.string(), known.config->system.actuator_count()));
    }
  }
  if (options.gains) settings.gains = read_gains(*options.gains);
  if (options.ignored) {
    settings.metadata.unused_actuators = with_context("--ignore", [&] { return parse_list(*options.ignored); });
  }
  if (options.basis) {
    settings.control_basis = known.control_basis(*options.basis, settings.keep);
    if (known.config && settings.control_basis->kind() != BasisKind::given)
      std::ranges::copy(inactive_actuators(*known.config), std::back_inserter(settings.metadata.unused_actuators));
  }
  return settings;
}

ExpectedShape expected_shape(const ReconstructorOptions& options, const SystemFiles& known,
                             const algebra::Dense& modes) {
  ExpectedShape expected;
  const auto expect = [&](std::size_t count, const std::string& source, const char* what) {
    expected.columns = count;
    expected.source = fmt::format("{} {} {}", source, count, what);
  };
  if (!known.positions.empty()) expect(known.positions.size(), "the grids have", "actuators");
  if (known.config) {
    for (const Sensor& sensor : known.config->system.sensors) expected.sensors.push_back(sensor.slope_count());
    expect(known.config->system.actuator_count(), known.config->path.string() + " has", "actuators");
  }
  if (options.actuators) expect(*options.actuators, "--actuators says", "actuators");
  if (options.modes) expect(modes.columns, *options.modes + " has", "actuators (a modal matrix takes --measured-on)");
  if (options.measured_on) expect(modes.rows, *options.measured_on + " has", "modes (a zonal matrix takes --modes)");
  return expected;
}

InteractionFile obtain_interaction(const ReconstructorOptions& options, const SystemFiles& known,
                                   const algebra::Dense& modes) {
  const bool is_tomography = known.config && known.optics && options.is_tomography();
  if (is_tomography && !options.slope_mask && !options.ignored) {  // Before gigabytes are read.
    const std::size_t slopes = known.config->system.slope_count();
    const std::size_t actuators = known.config->system.actuator_count();
    require_tomography_memory(*options.tomography.ranks, slopes, actuators, {1, actuators, slopes},
                              sizeof(float) * static_cast<double>(slopes * actuators));
  }
  if (!options.interaction.empty())
    return read_interaction(options.interaction, options.conventions, expected_shape(options, known, modes));
  if (!is_tomography)
    throw InputError("the interaction matrix is not named", "only tomography, with --optics, can take the model's");
  if (options.conventions != Conventions{})
    throw InputError("the options for a stored interaction matrix do not apply to the model's", "name the file");
  if (!options.saved_interaction && !options.saved_config) {
    throw InputError("the interaction matrix is not named, and the loop will need it too",
                     "name a measured one, or keep the model's with --save-config or --save-interaction");
  }
  const System& system = known.config->system;
  return {system.slope_count(),
          system.actuator_count(),
          model_interaction(system, *known.optics),
          {"the interaction matrix is the model's, so nothing has checked the optics file against the instrument"}};
}

Reconstructor invert_and_draw(const ReconstructorOptions& options, const SystemFiles& known,
                              const Interaction& interaction, Settings settings, html::Picture& picture) {
  const auto mirrors = options.measured_on ? std::span<const Mirror>() : known.mirrors;
  draw_interaction(picture, interaction);
  draw_responses(picture, interaction, mirrors, {});
  settings.picture = &picture;
  TomographySettings wanted = options.tomography;
  wanted.metadata = settings.metadata;
  Reconstructor result = known.config && known.optics && options.is_tomography()
                             ? split_tomography(interaction, known.config->system, *known.optics, wanted,
                                                parse_low_orders(options.low_orders))
                             : invert(interaction, settings);
  if (!result.dead.empty()) draw_responses(picture, interaction, mirrors, result.dead);
  return result;
}

/// The arrays that a new basis changes become companions.
void use_basis(const Config& config, Reconstructor& result, ConfigChanges& changes) {
  if (result.modes == config.system.modes) {
    result.blocks.clear();
  } else {
    changes["blocks"] = blocks_json(result.blocks);
  }
  for (auto& [key, values] : carry_to_basis(config.system, config.parameters, result)) {
    changes[key.text()] = "";
    if (values.empty()) continue;
    const Shape shape{values.size()};
    result.companions.push_back(
        {key.text(), std::string(key.row->leaf()), shape, "a value for each mode", std::move(values)});
  }
}

/// The configuration's own delay was measured, if it has one.
void use_polc(const Config& config, const Optics& optics, const InteractionFile& interaction, Reconstructor& result,
              ConfigChanges& changes) {
  if (std::ranges::count(result.companions, polc_interaction_key, &Companion::key) == 0) {
    // Without values of its own it is the interaction matrix, which may be gigabytes.
    Companion& polc = result.companions.emplace_back(Companion{polc_interaction_key,
                                                               "polc",
                                                               {interaction.slopes, interaction.columns},
                                                               "interaction matrix, slopes x actuators"});
    if (first_non_finite(interaction.values) < interaction.values.size())
      polc.values = mapped(interaction.values, [](float value) { return std::isfinite(value) ? value : 0; });
  }
  const PseudoOpenLoop& law = config.parameters.pseudo_open_loop;
  const std::vector<double> delays =
      mapped(optics.mirrors, [](const MirrorOptics& mirror) -> double { return mirror.delay_frames; });
  const double delay = law.interaction ? law.delay_frames : polc_delay(config.system, delays);
  changes[polc_delay_key] = fmt::format("{:.2f}", delay);
  changes.merge(gains_for_late_mirrors(config.system, config.parameters, delays, delay, result));
}

/// Returns the function that writes the configuration, and the arrays that it needs beside the matrix.
std::function<void()> prepare_config(const ReconstructorOptions& options, const std::filesystem::path& path,
                                     const Config& config, SystemFiles& known, const InteractionFile& interaction,
                                     Reconstructor& result) {
  const std::filesystem::path folder = absolute(path).parent_path();
  ConfigChanges changes = without_prepared_matrices(config.system);
  changes["reconstructor.transpose"] = "";
  const auto use_file = [&](const std::string& key, const std::filesystem::path& file) {
    changes[key] = path_json(relative(absolute(file), folder));
  };
  use_file("reconstructor.matrix", options.out);
  if (const OptionalName file = options.modes_file(); file && options.basis) {
    use_file("reconstructor.modes", *file);
    use_basis(config, result, changes);
  } else if (known.optics) {
    use_polc(config, *known.optics, interaction, result, changes);
  }
  if (config.parameters.predictor.weights) result.warnings.emplace_back(predictor_warning);
  for (const Companion& companion : result.companions) {
    known.prepare_output(options.beside_out(companion.name));
    use_file(companion.key, options.beside_out(companion.name));
  }
  return [&options, &result, &interaction, path, text = derived_config(config.path, folder, changes)] {
    for (const Companion& companion : result.companions) {
      write_fits(options.beside_out(companion.name), companion.shape, companion.content,
                 companion.values.empty() ? interaction.values : companion.values);
    }
    write_text(path, text);
  };
}

}  // namespace

OptionalName ReconstructorOptions::modes_file() const {
  return basis && !saved_modes ? beside_out("modes") : saved_modes;
}

OptionalName ReconstructorOptions::config_file(const Reconstructor& result) const {
  return !saved_config && !result.companions.empty() ? beside_out("config", "json") : saved_config;
}

std::string ReconstructorOptions::beside_out(std::string_view name, std::string_view extension) const {
  const std::filesystem::path path = out;
  return path.parent_path() / fmt::format("{}-{}.{}", path.stem().string(), name, extension);
}

namespace {

void prepare_reconstructor_outputs(const ReconstructorOptions& options, SystemFiles& known) {
  known.prepare_output(options.out);
  known.prepare_output(side_file(options.out), side_kind);
  for (const OptionalName& name : {options.modes_file(), options.saved_interaction, options.saved_denoised}) {
    if (name) known.prepare_output(*name);
  }
  if (options.saved_config) known.prepare_output(*options.saved_config, config_kind);
  known.prepare_output(html::picture_of(options.out), html::picture_kind);
  // The configuration may be an earlier result of this command. The tomography can take hours, so that is refused now.
  if (options.is_tomography())
    refuse_to_replace(options.saved_config ? options.beside_out("polc") : options.beside_out("config", "json"),
                      known.inputs);
}

}  // namespace

Reconstructor write_reconstructor_files(const ReconstructorOptions& options) {
  check_combination(options);
  SystemFiles known(options.mirrors);
  for (const OptionalName& name : {OptionalName(options.interaction), options.conventions.valid_slopes, options.modes,
                                   options.measured_on, options.gains, options.slope_mask, options.profile})
    known.note_input(name);
  if (options.profile && known.optics) adopt_profile(*options.profile, *known.optics);
  Settings settings = read_settings(options, known);
  prepare_reconstructor_outputs(options, known);
  const auto interaction = obtain_interaction(options, known, settings.modes);
  if (options.slope_mask) settings.metadata.unused_slopes = read_masked_slopes(*options.slope_mask, interaction.slopes);
  if (known.config && !options.is_tomography()) leave_out_truth_sensors(known.config->system, settings.metadata);

  html::Picture picture;
  Reconstructor result;
  html::drawing_refusal(picture, options.out, [&] {
    result = with_context(options.interaction.empty() ? options.mirrors.optics.value_or("") : options.interaction, [&] {
      return invert_and_draw(options, known, interaction.view(), std::move(settings), picture);
    });
  });
  std::function<void()> write_config = [] {};
  if (const OptionalName file = options.config_file(result); file && known.config) {
    if (!options.saved_config) known.prepare_output(*file, config_kind);
    write_config = prepare_config(options, *file, *known.config, known, interaction, result);
  }
  known.replace_outputs([&] {
    write(options.out, result);
    if (const OptionalName file = options.modes_file())
      options.basis ? write_transposed(*file, result.basis, result.basis_content) : write_modes(*file, result.basis);
    write_config();
    picture.write(html::picture_of(options.out));
    if (options.saved_interaction) {
      write_fits(*options.saved_interaction, {interaction.slopes, interaction.columns},
                 "interaction matrix, slopes x actuators", interaction.values);
    }
    if (options.saved_denoised) {
      write_fits(*options.saved_denoised, {interaction.slopes, interaction.columns},
                 "denoised interaction matrix, slopes x actuators",
                 result.denoised ? result.denoised->values : interaction.values);
    }
  });
  result.warnings.insert(result.warnings.begin(), interaction.warnings.begin(), interaction.warnings.end());
  return result;
}

std::string write_modes_file(const ModesOptions& options) {
  SystemFiles known(options.mirrors);
  const ControlBasis basis = known.control_basis(options.basis.value_or("kl"), options.keep);
  known.prepare_output(options.out);
  known.prepare_output(html::picture_of(options.out), html::picture_kind);
  const auto draw = [&](const algebra::Dense& modes) {
    html::Picture picture;
    draw_modes(picture, modes, known.mirrors);
    picture.write(html::picture_of(options.out));
  };
  if (options.basis || known.positions.empty()) {
    const algebra::Dense modes =
        basis.modes(known.config ? inactive_actuators(*known.config) : std::vector<std::size_t>());
    known.replace_outputs([&] {
      write_transposed(options.out, modes, basis.content());
      draw(modes);
    });
    return fmt::format("{} actuators × {}", modes.columns, basis.describe(modes.rows));
  }
  algebra::Dense modes = karhunen_loeve(known.positions);
  keep_first(modes, options.keep);
  std::string written = fmt::format("{} actuators × {} Karhunen-Loève modes", modes.columns, modes.rows);
  known.replace_outputs([&] {
    write_modes(options.out, modes);
    draw(modes);
  });
  return written;
}

}  // namespace tau0::reconstruction
