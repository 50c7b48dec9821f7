// tau0 calibrate reconstructor and tau0 calibrate modes: the steps that need only files.
#include "rtc/cli/commands.hpp"
#include "rtc/cli/progress_display.hpp"
#include "rtc/formats/report/picture_files.hpp"
#include "rtc/server/ranks/launch.hpp"
#include "rtc/tools/reconstruction/offline.hpp"

namespace tau0::cli {
namespace {

using reconstruction::MirrorDescription;
using reconstruction::ModesOptions;
using reconstruction::ReconstructorOptions;

void print_reconstructor(const ReconstructorOptions& options, const reconstruction::Reconstructor& result) {
  print(summary(result));
  for (const std::string& warning : result.warnings) tell("warning: " + warning);
  print(fmt::format(
      "wrote {0} and {1}{2}\n", options.out, reconstruction::side_file(options.out).string(),
      options.is_tomography() && result.companions.empty() ? "; the matrix needs controller.pseudo_open_loop" : ""));
  if (options.basis) print(fmt::format("wrote {}, for reconstructor.modes\n", options.modes_file().value_or("")));
  for (const reconstruction::Companion& companion : result.companions)
    print(fmt::format("wrote {}, for {}\n", options.beside_out(companion.name), companion.key));
  if (const auto file = options.config_file(result)) print(fmt::format("wrote {}, for tau0 run\n", *file));
  print(fmt::format("drew {}\n", html::picture_of(options.out).string()));
}

/// Under mpirun, rank 0 alone reads and writes files, and the others help it with tomography.
int make_reconstructor(const ReconstructorOptions& given) {
  const unsigned launched = cluster::claim_rank();
  if (launched > 1 && !given.is_tomography())
    throw InputError("only tomography can use several ranks", "start it without mpirun");
  if (launched > 1) cluster::undo_default_binding();
  const auto ranks = std::make_shared<const algebra::ProcessGrid>(launched);
  if (ranks->rank() == 0) {
    ProgressDisplay display;
    ReconstructorOptions options = given;
    options.tomography.ranks = ranks;
    options.tomography.progress = [&](const std::string& task, double share) {
      constexpr std::size_t steps = 10'000;
      display.progress(task, static_cast<std::size_t>(share * steps), steps);
    };
    const reconstruction::Reconstructor result = write_reconstructor_files(options);
    display.clear();
    reconstruction::dismiss_assistants(*ranks);
    print_reconstructor(options, result);
  } else {
    tell_as(fmt::format("rank {}: ", ranks->rank()));
    reconstruction::assist_tomography(*ranks);
  }
  ranks->finish();
  return done;
}

int make_modes(const ModesOptions& options) {
  print(fmt::format("wrote {}: {}\n", options.out, write_modes_file(options)));
  print(fmt::format("drew {}\n", html::picture_of(options.out).string()));
  return done;
}

/// Returns --config.
Argument add_mirrors(Arguments& command, MirrorDescription& mirrors, const std::string& optics_help) {
  command.file("--grid", mirrors.grids, "A mask or index map of a mirror's actuators; once for each mirror")
      .one_at_a_time();
  const Argument config = command.file("--config", mirrors.config, "The system's configuration");
  command.file("--optics", mirrors.optics, optics_help).needs(config);
  return config;
}

void add_modal_arguments(Arguments command, ReconstructorOptions& options) {
  reconstruction::Settings& settings = options.settings;
  command.number<std::size_t>("--keep", settings.keep, 1, 1'000'000,
                              "Use the N strongest modes, or the first N of a basis");
  command.number<double>("--condition", settings.condition, 1, reconstruction::most_condition, "a number from 1 to 1e5",
                         "Drop modes this many times weaker than the strongest (default: 50, or at the noise)");
  command.number<double>("--tikhonov", settings.tikhonov, 1 / reconstruction::most_condition, 1,
                         "a number from 1e-5 to 1",
                         "Damp modes whose singular value is below this share of the largest");
  command.flag("--kl", options.is_karhunen_loeve, "Work on Karhunen-Loève modes; needs --grid or --optics");
  command.file("--modes", options.modes, "Work on these modes, actuators × modes");
  command.file("--measured-on", options.measured_on, "The matrix has a column for each of these modes");
  command.file("--gains", options.gains, "A gain for each mode");
  command.number<double>("--slave", settings.slaved_below, 0.001, 1, "a share from 0.001 to 1, such as 0.6",
                         "Actuators seen less than this share of the median follow their neighbours");
  command.file("--save-modes", options.saved_modes, "Write the basis that was used");
  command.flag("--no-denoise", settings.skips_denoising, "Keep the noise far from each actuator's influence");
  command.file("--save-denoised", options.saved_denoised, "Write the matrix that was inverted");
}

void add_convention_arguments(Arguments command, ReconstructorOptions& options) {
  reconstruction::Conventions& conventions = options.conventions;
  command.flag("--transpose", conventions.is_transposed, "It is actuators × slopes, as a cube always is");
  command.flag("--negate", conventions.is_negated, "It has the opposite sign");
  command.flag("--interleaved", conventions.is_interleaved, "x and y alternate; several sensors need --config");
  command.flag("--side-by-side", conventions.is_side_by_side, "Its slopes are a map of x beside a map of y");
  command.file("--valid-slopes", conventions.valid_slopes, "A mask of the stored slopes that the system has");
  command.number<std::size_t>("--actuators", options.actuators, 1, 1'000'000,
                              "How many there are, if more than slopes");
  command.file("--save-interaction", options.saved_interaction, "Write the matrix in tau0's conventions");
}

}  // namespace

void declare_calibrate_reconstructor(Arguments& calibrate) {
  calibrate.command(
      "reconstructor", "Invert an interaction matrix", make_reconstructor,
      [](Arguments& command, ReconstructorOptions& options) {
        command.text("imat", options.interaction,
                     "The interaction matrix, slopes × actuators; tomography can take the model's");
        command.file("--out", options.out, "The FITS file to write, actuators × slopes").required();
        const Argument config =
            add_mirrors(command, options.mirrors,
                        "Do tomography for these optics; with --basis, --kl or --slave, only take its grids");
        command.text("--basis", options.basis, "Write modes × slopes, and the modes, for a modal loop")
            .shown_as("kl|zernike|FILE")
            .suggests({"kl", "zernike"});
        command.file("--save-config", options.saved_config, "Write --config again, for --basis or for tomography")
            .needs(config);
        command.file("--slope-mask", options.slope_mask, "Give zero columns to the slopes where this is 0");
        command.text("--ignore", options.ignored, "Give zero rows to these actuators, as in 3,7-9").shown_as("LIST");
        command.number<double>("--noise", options.settings.metadata.noise, 0, 1e30, "a number of at least 0",
                               "The rms error of an entry of the matrix (default: estimated)");
        add_modal_arguments(command.group("Least squares", ""), options);
        Arguments tomography = command.group("Tomography", "");
        tomography.file("--profile", options.profile, "Take the layers and r0 from this analysis.json");
        add_low_orders(tomography, options.low_orders);
        tomography.number<double>("--slope-noise", options.tomography.slope_noise_px, 0, 1000,
                                  "a number of pixels from 0 to 1000",
                                  "The rms noise of a slope, in pixels (default: by the optics' photons)");
        tomography.number<double>("--stroke-penalty", options.tomography.stroke_penalty, 1e-9, 100,
                                  "a number from 1e-9 to 100",
                                  "The price of stroke beside wavefront error (default: 0.001)");
        add_convention_arguments(command.group("How the matrix is stored", ""), options);
      });
}

void declare_calibrate_modes(Arguments& calibrate) {
  calibrate.command("modes", "Write the mirrors' Karhunen-Loève or Zernike modes", make_modes,
                    [](Arguments& command, ModesOptions& options) {
                      command.file("--out", options.out, "The FITS file to write, actuators × modes").required();
                      add_mirrors(command, options.mirrors, "Take the mirrors' grids from these optics");
                      command.text("--basis", options.basis, "The basis of a modal loop, as calibrate all makes it")
                          .one_of({reconstruction::basis_names.begin(), reconstruction::basis_names.end()});
                      command.number<std::size_t>("--keep", options.keep, 1, 1'000'000,
                                                  "Only the first N (default: all but piston)");
                    });
}

}  // namespace tau0::cli
