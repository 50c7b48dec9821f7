#include "rtc/tools/offline/process.hpp"

#include <fmt/format.h>

#include "rtc/base/console.hpp"
#include "rtc/base/exit_status.hpp"
#include "rtc/base/ranges.hpp"
#include "rtc/base/stop_signal.hpp"
#include "rtc/formats/arrays/fits_writer.hpp"
#include "rtc/formats/arrays/frame_file.hpp"
#include "rtc/formats/arrays/result_files.hpp"
#include "rtc/formats/config/plugins.hpp"
#include "rtc/model/derived/derive.hpp"
#include "rtc/model/limits.hpp"
#include "rtc/realtime/loop/lock_step.hpp"
#include "rtc/server/controller/rank_resources.hpp"
#include "rtc/server/controller/this_rank.hpp"

namespace tau0::offline {
namespace {

constexpr std::size_t most_held_frames_named = 10;

void tell_held(const System& system, std::size_t frame, const Verdict& verdict) {
  tell(fmt::format("frame {} was held: {}{}", frame, outcome_names.at(static_cast<std::size_t>(verdict.outcome)),
                   verdict.sensor == no_sensor ? " result" : " (" + system.sensors.at(verdict.sensor).name + ")"));
}

/// A member reads its own sensors' next frame once the root has ended the one before.
class FileSources final : public cluster::RankSources {
 public:
  FileSources(const cluster::Share& share, std::vector<FrameFile>& files) : share_(share), files_(files) {}

  std::vector<Source*> open(const cluster::ShareLoop& loop) override {
    loop_ = &loop;
    const System& system = share_.system;
    return mapped(system.sensors,
                  [&](const Sensor& own) -> Source* { return &sources_.emplace_back(own, system.rate_hz); });
  }
  std::int64_t poll() override {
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
  const auto roots = ranks.broadcast(cluster::Message::of(cluster::MessageType::set_up, count)).take<std::size_t>();
  if (count != roots)
    throw InputError(fmt::format("its frame files have {} frames, but those of rank 0 have {}", count, roots));
}

std::unique_ptr<Engine> make_whole_engine(Config& config, const EngineOptions& options) {
  auto engine = make_engine(config.system, options).engine;
  config.parameters.matrix = load_matrix(config);
  derive_arrays(config.system, config.parameters);
  return engine;
}

}  // namespace

int process_frames(const ProcessOptions& options) {
  cluster::Ranks* ranks = join_ranks("process");
  Config config = load_shared_config(options.config, ranks);
  System& system = config.system;
  system.frame_timeout = lock_step_timeout;
  lift_deadlines(system);
  std::vector<FrameFile> files = open_frame_files(options.frames, system);
  const std::size_t count = files[system.first_at_full_rate()].count();
  if (ranks != nullptr) require_same_count(*ranks, count);
  const auto slopes_path = std::filesystem::path(options.out) / "slopes.fits";
  const auto commands_path = std::filesystem::path(options.out) / "commands.fits";
  for (const FrameFile& file : files) config.inputs.push_back(file.file().path());
  ResultFiles results = with_context("--out", [&] {
    return ResultFiles(options.out, std::vector<std::string>{slopes_path.filename(), commands_path.filename()},
                       config.inputs);
  });

  config.parameters.mode = LoopMode::closed;
  const auto load_columns = [](const Config& loaded, const Columns& columns) {
    return load_matrix(loaded, MatrixStorage::in_file, columns);
  };
  std::optional<RankResources> resources;
  if (ranks != nullptr) resources.emplace(*ranks, config, options.engine, false).load(config, load_columns, false);
  if (is_member(ranks)) {
    FileSources feed(resources->share(), files);
    resources->serve(feed, false);
    return done;
  }
  const std::unique_ptr<Engine> engine =
      resources ? resources->make_root_engine(system) : make_whole_engine(config, options.engine);
  engine->stage(config.parameters);
  config.parameters.matrix.reset();
  const EngineInfo info = engine->info();

  if (system.plugins.empty()) catch_stop_signals();  // A plug-in may never return, and Ctrl-C must then still work.
  with_context("--out", [&] { prepare_folder(options.out); });
  FitsWriter slopes(slopes_path, {count, system.slope_count()}, "slopes, a row per frame");
  FitsWriter commands(commands_path, {count, system.actuator_count()}, "commands, a row per frame");
  LockStep loop(system, *engine, shape_at_start(system, config.parameters));
  std::size_t held = 0;
  for (std::size_t frame = 0; frame < count; ++frame) {
    if (is_stop_requested()) throw Error("interrupted; nothing was written");
    const LockStep::Result& latest = loop.step([&](std::size_t sensor) {
      const bool is_own = !resources || std::ranges::count(resources->share().sensors, sensor) > 0;
      const std::uint32_t divisor = system.sensors[sensor].rate_divisor;
      const bool is_due = frame % divisor == 0 && frame / divisor < files[sensor].count();
      return is_own && is_due ? files[sensor].read(frame / divisor) : std::span<const std::byte>();
    });
    if (latest.verdict.outcome != Outcome::sent && ++held <= most_held_frames_named)
      tell_held(system, frame, latest.verdict);
    slopes.append(latest.slopes);
    commands.append(latest.command);
  }
  results.replace([&] {
    slopes.commit();
    commands.commit();
  });
  print(fmt::format("{} frames on the {} engine ({}): {} sent, {} held\nwrote {} and {}\n", count, info.name,
                    info.detail, count - held, held, slopes_path.string(), commands_path.string()));
  return done;
}

}  // namespace tau0::offline
