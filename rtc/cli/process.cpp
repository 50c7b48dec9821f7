// tau0 process: the real engine, loop closed, fed from files one frame at a time.
#include <fmt/core.h>

#include "rtc/base/console.hpp"
#include "rtc/base/error.hpp"
#include "rtc/base/stop_signal.hpp"
#include "rtc/cli/launched.hpp"
#include "rtc/cli/seat.hpp"
#include "rtc/cli/shared_arguments.hpp"
#include "rtc/formats/arrays/fits_writer.hpp"
#include "rtc/formats/arrays/frame_file.hpp"
#include "rtc/formats/config/config.hpp"
#include "rtc/model/packed/product.hpp"
#include "rtc/realtime/loop/lock_step.hpp"

namespace tau0::cli {
namespace {

constexpr std::size_t most_held_frames_named = 10;

void tell_held(const System& system, std::size_t frame, const Verdict& verdict) {
  tell(fmt::format("frame {} was held: {}{}", frame, outcome_names.at(static_cast<std::size_t>(verdict.outcome)),
                   verdict.sensor == no_sensor ? " result" : " (" + system.sensors.at(verdict.sensor).name + ")"));
}

/// A member reads its own sensors' next frame once the root has ended the one before.
class FileFeed final : public cluster::Feed {
 public:
  FileFeed(const cluster::Share& share, std::vector<FrameFile>& files) : share_(share), files_(files) {}

  std::vector<Source*> open(const cluster::ShareLoop& loop) override {
    loop_ = &loop;
    std::vector<Source*> pointers;
    pointers.reserve(share_.system.sensors.size());
    for (const Sensor& sensor : share_.system.sensors)
      pointers.push_back(&sources_.emplace_back(sensor, share_.system.rate_hz));
    return pointers;
  }
  std::int64_t tend() override {
    if (next_ == files_[0].count() || loop_->frames_ended() < next_) return 20 * ns_per_us;
    for (std::size_t s = 0; s < sources_.size(); ++s) {
      const std::uint32_t number = static_cast<std::uint32_t>(next_) + share_.system.sensors[s].frame_offset;
      sources_[s].write(number, files_[share_.sensors[s]].read(next_));
    }
    ++next_;
    return 0;
  }

 private:
  const cluster::Share& share_;
  std::vector<FrameFile>& files_;
  const cluster::ShareLoop* loop_ = nullptr;
  std::deque<LocalSource> sources_;
  std::size_t next_ = 0;
};

void require_same_count(cluster::Ranks& ranks, std::size_t count) {
  const auto roots = ranks.broadcast(cluster::Message::of(cluster::Subject::set_up, count)).take<std::size_t>();
  if (count != roots)
    throw InputError(fmt::format("its frame files have {} frames, but those of rank 0 have {}", count, roots));
}

std::shared_ptr<const Matrix> load_columns(const Config& config, const Columns& columns) {
  return load_matrix(config, Keeping::in_file, columns);
}

std::unique_ptr<Engine> make_whole_engine(Config& config, const EngineOptions& options) {
  auto engine = make_engine(config.system, options).engine;
  config.parameters.matrix = load_matrix(config);
  multiply_out(config.parameters);
  return engine;
}

}  // namespace

int process(const ProcessOptions& options) {
  cluster::Ranks* ranks = join_ranks("process");
  Config config = load_shared_config(options.config, ranks);
  System& system = config.system;
  system.frame_timeout = lock_step_timeout;
  std::vector<FrameFile> files = open_frame_files(options.frames, system);
  const std::size_t count = files[0].count();
  if (ranks != nullptr) require_same_count(*ranks, count);
  const auto slopes_path = std::filesystem::path(options.out) / "slopes.fits";
  const auto commands_path = std::filesystem::path(options.out) / "commands.fits";
  for (const FrameFile& file : files) config.inputs.push_back(file.file().path());
  for (const auto& output : {slopes_path, commands_path})
    with_context("--out", [&] { refuse_to_replace(output, config.inputs); });

  config.parameters.mode = LoopMode::closed;
  std::optional<Seat> seat;
  if (ranks != nullptr) seat.emplace(*ranks, config, options.engine, false).load(config, load_columns, false);
  if (is_member(ranks)) {
    FileFeed feed(seat->share(), files);
    seat->serve(feed, false);
    return done;
  }
  const std::unique_ptr<Engine> engine = seat ? seat->lead(system) : make_whole_engine(config, options.engine);
  engine->stage(config.parameters);
  config.parameters.matrix.reset();
  const EngineInfo info = engine->info();

  catch_stop_signals();
  with_context("--out", [&] { prepare_folder(options.out); });
  FitsWriter slopes(slopes_path, {count, system.slope_count()}, "slopes, a row per frame");
  FitsWriter commands(commands_path, {count, system.actuator_count()}, "commands, a row per frame");
  LockStep loop(system, *engine, shape_at_start(system, config.parameters));
  std::size_t held = 0;
  for (std::size_t frame = 0; frame < count; ++frame) {
    if (is_stop_requested()) throw Error("interrupted; nothing was written");
    const LockStep::Result& latest = loop.step([&](std::size_t sensor) {
      const bool is_own = !seat || std::ranges::count(seat->share().sensors, sensor) > 0;
      return is_own ? files[sensor].read(frame) : std::span<const std::byte>();
    });
    if (latest.verdict.outcome != Outcome::sent && ++held <= most_held_frames_named)
      tell_held(system, frame, latest.verdict);
    slopes.append(latest.slopes);
    commands.append(latest.command);
  }
  slopes.commit();
  commands.commit();
  print(fmt::format("{} frames on the {} engine ({}): {} sent, {} held\nwrote {} and {}\n", count, info.name,
                    info.detail, count - held, held, slopes_path.string(), commands_path.string()));
  return done;
}

void declare_process(Arguments& program, GpuOpener open_gpu) {
  program.command("process", "Run the closed loop on recorded frames", process,
                  [&](Arguments& command, ProcessOptions& options) {
                    command.text("config", options.config, "The configuration file").required();
                    command.text("frames", options.frames, "A FITS, .npy or text file for each sensor").required();
                    command.text("--out", options.out, "Write slopes.fits and commands.fits into this folder")
                        .shown_as("DIR")
                        .required();
                    add_engine(command, options.engine, open_gpu);
                  });
}

}  // namespace tau0::cli
