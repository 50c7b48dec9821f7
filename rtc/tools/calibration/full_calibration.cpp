#include "rtc/tools/calibration/full_calibration.hpp"

#include <fmt/format.h>

#include "rtc/base/ranges.hpp"
#include "rtc/base/stop_signal.hpp"
#include "rtc/formats/arrays/fits_writer.hpp"
#include "rtc/formats/config/json_node.hpp"
#include "rtc/formats/config/plugins.hpp"
#include "rtc/formats/control/saving.hpp"
#include "rtc/tools/calibration/flux_limit.hpp"
#include "rtc/tools/calibration/geometry_step.hpp"
#include "rtc/tools/calibration/result_folder.hpp"
#include "rtc/tools/calibration/sensor_measurements.hpp"
#include "rtc/tools/calibration/solution.hpp"
#include "rtc/tools/calibration/steps.hpp"
#include "rtc/tools/reconstruction/inputs.hpp"
#include "rtc/tools/reconstruction/optical_model.hpp"

namespace tau0::calibration {
namespace {

constexpr const char* picture_file = "calibration.svg";

bool takes_darks(const FullOptions& options, const System& system) {
  return !options.keeps_dark && std::ranges::any_of(system.sensors, has_pixels, &Sensor::type);
}

void require_light_switch(const FullOptions& options, const System& system, const LightSwitch& light) {
  if (options.geometry && options.keeps_reference)
    throw InputError("--keep-reference cannot go with --geometry, since new subapertures need new references");
  if (options.keeps_dark && (options.light_off || options.threshold_sigmas))
    throw InputError("--keep-dark measures no dark, so it cannot go with --light-off or --threshold-sigmas");
  if (!takes_darks(options, system) || (options.light_off && options.lamp_on) || light.ask_user) return;
  throw InputError("there is no terminal on which to ask for the light to be switched",
                   "give --light-off COMMAND and --lamp-on COMMAND; or --keep-dark, with the lamp on");
}

void require_same_system(const Config& config, const System& running) {
  const auto same_sensor = [](const Sensor& a, const Sensor& b) {
    return a.name == b.name && a.type == b.type && a.width == b.width && a.height == b.height && a.window == b.window &&
           a.subapertures == b.subapertures && a.pupils == b.pupils && a.rate_divisor == b.rate_divisor &&
           a.is_optional == b.is_optional && a.is_truth == b.is_truth;
  };
  const auto same_mirror = [](const Mirror& a, const Mirror& b) {
    return a.name == b.name && a.actuators == b.actuators;
  };
  const auto require = [&](bool is_same, const char* what) {
    if (is_same) return;
    throw InputError(fmt::format("{} has other {} than the running controller", config.path.string(), what),
                     "leave the configuration out, and the controller gives its own");
  };
  const System& system = config.system;
  require(std::ranges::equal(system.sensors, running.sensors, same_sensor), "sensors");
  require(std::ranges::equal(system.mirrors, running.mirrors, same_mirror), "mirrors");
  require(system.modes == running.modes, "modes");
  require(system.blocks == running.blocks, "blocks");
  require(system.offsets == running.offsets, "offset channels");
  require(have_same_plugins(system, running), "plug-ins");
}

void check_modal_options(const FullOptions& options, const Config& config) {
  refuse_zonal_options(
      options.inversion, options.is_karhunen_loeve || options.pokes.modes, options.gains.has_value(),
      options.basis ? "--basis asks for a modal one" : config.path.string() + " has reconstructor.modes");
  if (options.inversion.keep && !options.basis)
    throw InputError("--keep chooses among the modes of --basis",
                     "give that too; without it, the loop keeps its modes");
}

bool calls_for_tomography(const System& system, const Optics& optics) {
  return reconstruction::calls_for_split(system, optics) || reconstruction::has_several_dm_altitudes(optics) ||
         !std::ranges::all_of(optics.mirrors, &MirrorOptics::is_common);
}

/// Reads all that the inversion needs, so that a bad file is found before anything is measured.
InversionPlan read_inversion_plan(const FullOptions& options, Config& config) {
  InversionPlan plan{.settings = options.inversion, .low_orders = reconstruction::parse_low_orders(options.low_orders)};
  reconstruction::Settings& settings = plan.settings;
  if (options.optics && !options.grids.empty())
    throw InputError("--grid and --optics both describe the mirrors", "give one of them");
  if (options.is_karhunen_loeve && options.pokes.modes)
    throw InputError("--kl and --modes each give a basis", "pick one");
  const bool is_modal = options.basis || config.system.modes > 0;
  if (is_modal) check_modal_options(options, config);
  const std::vector<Mirror> grids = reconstruction::read_mirror_grids(options.grids);
  reconstruction::adopt_grids(config.system.mirrors, grids);
  settings.positions = reconstruction::positions_on_grids(grids);
  if (options.gains) settings.gains = reconstruction::read_gains(*options.gains);
  if (options.is_karhunen_loeve) settings.basis = reconstruction::Basis::karhunen_loeve;
  const bool needs_positions = options.is_karhunen_loeve || settings.slaved_below > 0;
  if (options.optics) {
    const Optics optics = load_optics(*options.optics, config.system);
    config.inputs.insert(config.inputs.end(), optics.inputs.begin(), optics.inputs.end());
    settings.positions = reconstruction::actuator_positions(optics);
    reconstruction::adopt_grids(config.system.mirrors, reconstruction::mirror_grids(optics));
    const bool is_least_squares = is_modal || needs_positions || options.pokes.modes || options.gains ||
                                  settings.keep || settings.condition || settings.tikhonov;
    if (!is_least_squares && (plan.low_orders || calls_for_tomography(config.system, optics))) plan.tomography = optics;
  }
  if (plan.tomography) {
    check_low_orders(config.system, *plan.tomography, plan.low_orders);
  } else if (plan.low_orders) {
    throw InputError("--low-orders is for tomography", "give --optics, and no option that chooses modes");
  }
  if (needs_positions && settings.positions.size() != config.system.actuator_count()) {
    throw InputError(fmt::format("--kl and --slave need the places of all {} actuators, but have {}",
                                 config.system.actuator_count(), settings.positions.size()),
                     "give --grid for each mirror, or --optics");
  }
  if (options.basis) {
    settings.control_basis.emplace(*options.basis, settings.keep, &config, settings.positions, config.system.mirrors);
    if (settings.control_basis->kind() == reconstruction::BasisKind::given)
      config.inputs.emplace_back(split_extension(*options.basis).first);
  }
  for (const auto& name : {options.pokes.modes, options.gains}) {
    if (name) config.inputs.emplace_back(split_extension(*name).first);
  }
  config.inputs.insert(config.inputs.end(), options.grids.begin(), options.grids.end());
  return plan;
}

void switch_lamp_on(const FullOptions& options, const LightSwitch& light, bool may_be_off) {
  if (options.lamp_on) {
    light.run_command("--lamp-on", *options.lamp_on);
  } else if (may_be_off) {
    light.ask_user("switch the calibration source on");
  }
}

void find_geometries(const FullOptions& options, const System& system, ProgressListener& listener) {
  for (const std::size_t s : chosen_sensors(system, {}, true)) {
    const std::filesystem::path out = file_for_sensor(std::filesystem::path(options.out) / "geometry", system, s);
    run_geometry_step({options.connection,
                       {.out = out, .type = kind_named<SensorType>(sensor_type_names, *options.geometry)},
                       system.sensors[s].name,
                       true},
                      listener);
  }
}

/// Returns whether the controller has taken it.
bool load_result(const FullOptions& options, ProgressListener& listener) {
  const std::string config = std::filesystem::path(options.out) / "config.json";
  try {
    static_cast<void>(options.connection.open().load(config, true));
    listener.result("loaded", "the controller has rebuilt its loop for these modes");
    return true;
  } catch (const Error& error) {
    listener.result("restart", fmt::format("the controller stays as it was: {}. To use the result:", error.what()));
    const std::string& at = options.connection.at;
    listener.result("", "tau0 ctl stop" + (at == control::usual_address() ? "" : " --at " + at));
    listener.result("", fmt::format("tau0 run {} --control {}", config, at));
    return false;
  }
}

struct FullResult {
  bool is_live = false;
  std::optional<Error> unsafe_gain;
};

class FullCalibration {
 public:
  FullCalibration(const FullOptions& options, const Config& config, ProgressListener& listener)
      : options_(options),
        config_(config),
        sensors_(indices_below(config.system.sensors.size())),
        loop_(options.connection, listener) {
    require_same_system(config, loop_.system());
  }

  FullResult run(InversionPlan inversion, const LightSwitch& light) {
    if (config_.system.modes > 0 && !options_.basis)
      inversion.settings.control_basis.emplace(config_.system, loop_.array("reconstructor.modes"));
    const InteractionPlan plan(options_.pokes, config_.system);
    const bool is_polc = inversion.tomography || loop_.is_pseudo_open();
    if (is_polc && !plan.modes.empty()) throw InputError("pseudo open-loop control needs a zonal matrix, not --modes");
    const bool has_darks = takes_darks(options_, config_.system);
    if (has_darks) {
      options_.light_off ? light.run_command("--light-off", *options_.light_off)
                         : light.ask_user("switch all light off");
      take_darks();
    }
    switch_lamp_on(options_, light, has_darks);
    std::optional<WithoutNcpa> flat(loop_);
    if (!options_.keeps_reference) take_spots();
    if (!options_.keeps_reference) take_references();
    PokeSequencer sequencer(loop_);
    const std::vector<Delay> delays = measure_delays(sequencer, {});
    MeasuredInteraction measured = measure_interaction(sequencer, delays, plan);
    loop_.listener().progress("inverting", 0, 0);
    auto [reconstructor, check] = solve_and_check(sequencer, delays, plan, measured, inversion);
    flat.reset();

    write_fits(folder_.pending("interaction.fits"), measured.shape(), measured.content(), measured.values);
    write_text(folder_.pending("calibration.json"), results_json(delays, &measured, check));
    write(folder_.pending("matrix.fits"), reconstructor);
    use_file("reconstructor.matrix", "matrix.fits");
    settings_.push_back({"reconstructor.transpose", "false"});
    changes_["reconstructor.transpose"] = "";
    changes_.merge(reconstruction::without_prepared_matrices(config_.system));
    use_companions(reconstructor);
    if (is_polc) use_polc(delays, reconstructor);
    if (reconstructor.modes > 0) use_basis(reconstructor);
    const bool is_live = reconstructor.modes == config_.system.modes;
    commit(is_live);
    return {is_live, unsafe_gain_error(loop_, delays, check)};
  }

 private:
  /// Puts a file of the folder into the controller's settings and into the configuration.
  void use_file(const std::string& key, const std::string& file) {
    settings_.push_back({key, file, folder_.pending(file)});
    changes_[key] = fmt::format("\"{}\"", file);
  }

  void use_companions(const reconstruction::Reconstructor& result) {
    for (const reconstruction::Companion& companion : result.companions) {
      const std::string file = fmt::format("matrix-{}.fits", companion.name);
      write_fits(folder_.pending(file), companion.shape, companion.content, companion.values);
      use_file(companion.key, file);
    }
  }

  void use_polc(std::span<const Delay> delays, reconstruction::Reconstructor& result) {
    if (!changes_.contains(polc_interaction_key)) use_file(polc_interaction_key, "interaction.fits");
    const Setting delay = delay_setting(config_.system, delays);
    result.notes.clear();
    ConfigChanges numbers = gains_for_late_mirrors(config_.system, loop_.modal_parameters(),
                                                   mapped(delays, &Delay::frames), std::stod(delay.text), result);
    for (const std::string& note : result.notes) loop_.listener().result("gain", note);
    numbers[delay.key] = delay.text;
    for (const auto& [key, text] : numbers) {
      settings_.push_back({key, text});
      changes_[key] = text;
    }
  }

  void use_basis(reconstruction::Reconstructor& result) {
    reconstruction::write_transposed(folder_.pending(modes_file), result.basis, result.basis_content);
    use_file("reconstructor.modes", modes_file);
    if (!result.blocks.empty()) changes_["blocks"] = reconstruction::blocks_json(result.blocks);
    result.warnings.clear();
    for (const auto& [key, values] : carry_to_basis(config_.system, loop_.modal_parameters(), result)) {
      if (values.empty()) {
        const std::optional<double> standard = key.row->default_number;
        settings_.push_back({key.text(), standard ? fmt::format("{}", *standard) : "null"});
        changes_[key.text()] = "";
      } else {
        write_fits(folder_.pending(file_for_key(config_.system, key)), {values.size()}, key.text(), values);
        use_file(key.text(), file_for_key(config_.system, key));
      }
    }
    for (const std::string& warning : result.warnings) loop_.listener().warn(warning);
    if (!result.blocks.empty() && !config_.system.blocks.empty())
      loop_.listener().warn("the blocks are made anew for this number of modes, and lose their settings");
  }

  void store(std::size_t sensor, const std::string& name, const Shape& shape, std::span<const float> values) {
    const std::string file = file_for_sensor(name + ".fits", config_.system, sensor);
    write_fits(folder_.pending(file), shape, name, values);
    changes_[sensor_key(sensor, name)] = fmt::format("\"{}\"", file);
  }

  // The later steps need the darks in force.
  void take_darks() {
    for (const Dark& dark : measure_darks(loop_, sensors_, default_frames, options_.allows_light)) {
      store(dark.sensor, "dark", dark.shape, dark.image);
      provisional_.set_array(sensor_key(dark.sensor, "dark"), dark.shape, dark.image);
      if (!dark.bad_pixels.empty())
        provisional_.set_array(sensor_key(dark.sensor, "bad_pixels"), dark.shape, dark.bad_pixels);
      dark.draw(folder_.pending(file_for_sensor("dark.png", config_.system, dark.sensor)));
      // Without a threshold, half of the noise would count as light, and pull each spot to its window's centre.
      const std::string key = sensor_key(dark.sensor, "threshold");
      const double given = loop_.number(key).value_or(0);
      // A matched filter is blind to that, and needs the faint pixels. It weighs them by their noise.
      const bool is_matched = loop_.system().sensors[dark.sensor].centroider == Centroider::matched_filter;
      if (is_matched) provisional_.set_number(sensor_key(dark.sensor, "read_noise"), dark.threshold(1));
      if (!options_.threshold_sigmas && !options_.geometry && given != 0) {
        loop_.listener().result("", fmt::format("{} stays {:g}; --threshold-sigmas replaces it", key, given));
      } else if (options_.threshold_sigmas || config_.system.sensors[dark.sensor].type == SensorType::shack_hartmann) {
        const std::string threshold =
            dark.threshold(options_.threshold_sigmas.value_or(is_matched ? 0 : default_threshold_sigmas));
        provisional_.set_number(key, threshold);
        loop_.listener().result("", fmt::format("{}={}", key, threshold));
      }
      if (const auto limit = choose_flux_limit(loop_, dark, loop_.number(key).value_or(0), given))
        provisional_.set_number(limit->key, limit->text);
    }
  }

  // The later steps need them in force. The weights and templates of other centroiders are the user's choice.
  void take_spots() {
    std::vector<std::size_t> matched = sensors_;
    std::erase_if(matched,
                  [&](std::size_t s) { return config_.system.sensors[s].centroider != Centroider::matched_filter; });
    if (matched.empty()) return;
    for (const auto& [s, shape, images] : measure_spots(loop_, matched, default_frames)) {
      const std::string key = sensor_key(s, "spot");
      store(s, "spot", shape, images);
      provisional_.save_array(key, config_.system.sensors[s].spot_shape(loop_.array(key).size()));
      loop_.set(std::array{loop_.upload(key, shape, images)});
    }
  }

  void take_references() {
    for (const auto& [sensor, slopes] : measure_references(loop_, sensors_, default_frames)) {
      store(sensor, "reference", {slopes.size()}, slopes);
      settings_.push_back(loop_.upload(sensor_key(sensor, "reference"), {slopes.size()}, slopes));
    }
  }

  [[nodiscard]] std::string written_config() const { return std::filesystem::path(options_.out) / "config.json"; }

  void commit(bool is_live) {
    folder_.carry_over(loop_, config_, changes_);
    if (!is_live) std::erase_if(changes_, [](const auto& change) { return change.first.starts_with("blocks["); });
    options_.config ? folder_.derive_config(config_.path, changes_) : folder_.adopt_config(config_.path, changes_);
    loop_.listener().picture.write(folder_.pending(picture_file));
    with_context("--out", [&] { folder_.refuse_to_replace(config_.inputs); });
    if (is_stop_requested()) throw Error("interrupted");
    if (config_.parameters.predictor.weights && !is_live) loop_.listener().warn(reconstruction::predictor_warning);
    if (is_live) {
      loop_.set(settings_);
      provisional_.keep();
    }
    folder_.commit(&config_);
    loop_.listener().result("wrote",
                            written_config() + " and its arrays" + (is_live ? ", which the controller has too" : ""));
    loop_.listener().result("drew", std::filesystem::path(options_.out) / picture_file);
  }

  const FullOptions& options_;
  const Config& config_;
  std::vector<std::size_t> sensors_;
  RemoteLoop loop_;
  ResultFolder folder_{options_.out};
  ProvisionalSettings provisional_{loop_};
  std::vector<Setting> settings_;  ///< For the controller, once all has passed.
  ConfigChanges changes_;          ///< For the configuration.
};

}  // namespace

bool run_full_calibration(const FullOptions& options, const LightSwitch& light, ProgressListener& listener) {
  const TemporaryFolder saved;
  const auto read_config = [&](const char* name) {
    return load_config(options.config
                           ? std::filesystem::path(*options.config)
                           : control::save_configuration(options.connection.open(), saved.path() / name).config,
                       Role::simulator);
  };
  Config config = read_config("first");
  require_light_switch(options, config.system, light);
  if (options.geometry) {
    // So that a bad option or file is found before the controller changes. The optics need the geometry.
    if (options.optics) JsonNode::parse_file(*options.optics);
    if (!options.optics) read_inversion_plan(options, config);
    static_cast<void>(InteractionPlan(options.pokes, config.system));
    switch_lamp_on(options, light, takes_darks(options, config.system));
    find_geometries(options, config.system, listener);
    config = read_config("second");
  }
  InversionPlan inversion = read_inversion_plan(options, config);
  for (const char* name : {"config.json", "matrix.fits", "interaction.fits"})
    with_context("--out", [&] { refuse_to_replace(std::filesystem::path(options.out) / name, config.inputs); });
  if (options.basis || config.system.modes > 0)
    with_context("--out", [&] { refuse_to_replace(std::filesystem::path(options.out) / modes_file, config.inputs); });
  const auto [was_live, unsafe_gain] = FullCalibration(options, config, listener).run(std::move(inversion), light);
  const bool is_live = was_live || load_result(options, listener);
  // The measurements are sound and stay, but a script must not go on to close the loop.
  if (unsafe_gain)
    throw Error(unsafe_gain->what(),
                unsafe_gain->hint() + ", and put that in config.json; the calibration itself is sound");
  return is_live;
}

}  // namespace tau0::calibration
