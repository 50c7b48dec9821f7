#include "rtc/cli/sim_optics.hpp"

#include <fmt/core.h>

#include "rtc/base/console.hpp"
#include "rtc/base/error.hpp"
#include "rtc/formats/arrays/output.hpp"
#include "sim/optics/light_switch.hpp"
#include "sim/optics/science_files.hpp"

namespace tau0::cli {
namespace {

sim::SceneSettings scene_settings(const SimOptions& options) {
  if (!options.replay.empty()) throw InputError("--optics cannot go with --replay", "both say what the cameras see");
  if (options.settle_frames && !options.out) throw InputError("--settle-frames is for the exposure of --out");
  sim::SceneSettings settings{.seed = options.network.seed};
  if (options.light_switch) {
    settings.light = with_context("--light-switch", [&] {
      return sim::LightSwitch(*options.light_switch, [](const std::string& text) { tell("warning: " + text); });
    });
  }
  if (options.out) settings.settle_frames = options.settle_frames.value_or(default_settle_frames(options.frames));
  if (options.frames && settings.settle_frames >= options.frames) {
    throw InputError(fmt::format("--settle-frames: found {}, which leaves none of the {} frames for the science camera",
                                 *settings.settle_frames, *options.frames));
  }
  return settings;
}

}  // namespace

SimulatedOptics::SimulatedOptics(const Config& config, const SimOptions& options)
    : options_(options),
      optics_(load_optics(*options.optics, config.system)),
      scene_(std::make_unique<sim::OpticalScene>(config, optics_, scene_settings(options))) {
  if (!config.is_lock_step) {
    tell(fmt::format(R"(warning: {} lacks "lock_step": true, so the controller may take a slow frame for a fault)",
                     config.path.string()));
  }
  if (!options.out) return;
  with_context("--out", [&] {
    for (const std::string& name : sim::science_file_names(optics_)) {
      refuse_to_replace(std::filesystem::path(*options.out) / name, config.inputs);
      refuse_to_replace(std::filesystem::path(*options.out) / name, optics_.inputs);
    }
    prepare_folder(*options.out);
  });
}

void SimulatedOptics::conclude() const {
  if (!options_.out) return;
  const sim::ScienceExposure& exposure = scene_->science();
  if (exposure.frames == 0) {
    return tell("warning: the science camera saw no sky once the loop had settled, so there is no Strehl ratio");
  }
  sim::write_science(optics_, exposure, *options_.out);
  print(fmt::format("sim: Strehl ratio at {:g} nm over {} frames: {:.3f}, and {:.3f} with the mirrors flat\n",
                    optics_.science.wavelength_nm, exposure.frames, exposure.corrected[exposure.central].strehl(),
                    exposure.uncorrected.strehl()));
  print(fmt::format("sim: wrote {}, with the star's images beside it\n",
                    (std::filesystem::path(*options_.out) / sim::strehl_name).string()));
}

}  // namespace tau0::cli
