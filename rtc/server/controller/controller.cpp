#include "rtc/server/controller/controller.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/file.h>

#include <cerrno>

#include "rtc/base/exit_status.hpp"
#include "rtc/base/stop_signal.hpp"
#include "rtc/formats/arrays/output.hpp"
#include "rtc/formats/report/report_page.hpp"
#include "rtc/model/derived/derive.hpp"
#include "rtc/server/controller/log_thread.hpp"
#include "rtc/server/controller/published_streams.hpp"
#include "rtc/server/controller/this_rank.hpp"
#include "rtc/server/controller/transports.hpp"
#include "rtc/server/supervisor/host.hpp"

namespace tau0 {
namespace {

constexpr std::int64_t longest_noise_floor_ns = ns_per_s;
constexpr double saved_seconds = 30;  // A person takes that long to see that something has happened, and to save it.
constexpr std::size_t live_disturbance_bytes = std::size_t{64} << 20;

template <class T>
T* pointer_to(std::optional<T>& value) noexcept {
  return value ? &*value : nullptr;
}

std::string status_text(LoopMode mode, const LiveStatus& live) {
  if (live.sent + live.held + live.dropped == 0) return "waiting for frames";
  return fmt::format("{}  sent {}  held {}  dropped {}  latency {:.0f} µs ({:.1f} after last pixel)  rms {:.3g}",
                     name_of(mode), live.sent.load(), live.held.load(), live.dropped.load(),
                     static_cast<double>(live.from_first_pixel_ns) / 1000,
                     static_cast<double>(live.from_last_pixel_ns) / 1000, live.residual.load());
}

}  // namespace

Controller::Controller(Config config, LoopOptions options, const MatrixLoader& load, cluster::Ranks* ranks)
    : config_(std::move(config)), options_(std::move(options)) {
  check_addresses(config_);
  options_.recording.check();
  if (options_.control) {
    const std::string token = control::find_token(options_.token_file);
    with_context("--control", [&] { server_.emplace(control::HostAndPort::parse(*options_.control), token); });
  } else if (options_.token_file || options_.recording.root) {
    throw InputError(fmt::format("{} is for --control", options_.token_file ? "--token-file" : "--record-root"));
  }
  if (ranks != nullptr) options_.rebuild_obstacle = "ranks cannot do that";
  build(load, ranks, {});
}

void Controller::build(const MatrixLoader& load, cluster::Ranks* ranks, std::span<const float> parked) {
  System& system = config_.system;
  if (server_) {
    const std::size_t rows = live_disturbance_bytes / (sizeof(float) * system.actuator_count());
    system.max_disturbance_rows = std::max({system.max_disturbance_rows, rows, std::size_t{1}});
  }
  if (options_.recording.root && !config_.states_telemetry_seconds) config_.telemetry.seconds = saved_seconds;
  if (ranks != nullptr) {
    resources_.emplace(*ranks, config_, options_.engine, true)
        .load(config_, load, options_.needs_telemetry() || has_slow_loops(config_));
    auto engine = resources_->make_root_engine(system);
    cluster_ = engine.get();
    placed_.engine = std::move(engine);
  } else {
    placed_ = make_engine(system, options_.engine, {.network_interfaces = network_interfaces(config_)});
    config_.parameters.matrix = load(config_, {});
    derive_arrays(system, config_.parameters);
  }
  if (options_.out) with_context("--out", [&] { claim_out(); });
  config_.parameters.resumption = guardian::find_resumption(config_, sink_identities(config_), parked);
  placed_.engine->stage(config_.parameters);
}

void Controller::claim_out() {
  const std::filesystem::path folder = *options_.out;
  prepare_folder(folder);
  out_lock_ = FileDescriptor(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  // A file system without locks is no reason not to run.
  if (flock(out_lock_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
    throw InputError(folder.string() + " is in use by another controller", "stop that one, or pick another folder");
  std::vector<std::string> names{report_name, report_page_name, timings_name, partial_timings_name};
  std::ranges::copy(images_beside(folder / report_name), std::back_inserter(names));
  std::ranges::copy(options_.images, std::back_inserter(names));
  results_.emplace(folder, std::move(names), config_.inputs);
}

// Only once the loop runs, so that a start which is refused leaves the folder as it was.
void Controller::start_results(TimingLog* timings, Journal& journal) {
  try {
    if (const std::string note = results_->keep_earlier(); !note.empty()) journal.write(EventKind::note, note);
  } catch (const Error& error) {
    return journal.write(EventKind::alarm, std::string("the frames' timings are not kept: ") + error.what());
  }
  if (timings != nullptr) timings->start();
}

// With ranks, the control law runs on the CPU, so no GPU kernel can ring a sink's doorbell.
Transports Controller::open_own_transports() const {
  if (cluster_ == nullptr) return open_transports(config_, placed_.engine->gpu());
  auto own = open_sources(config_, cluster_->gpu(), resources_->share().sensors);
  Transports transports{.sinks = open_sinks(config_, nullptr)};
  for (std::size_t s = 0, next = 0; s < config_.sources.size(); ++s) {
    std::unique_ptr<Source> remote = cluster_->remote_source(s);
    transports.sources.push_back(remote ? std::move(remote) : std::move(own.at(next++)));
  }
  return transports;
}

std::string Controller::ready_line() const {
  const EngineInfo engine = placed_.engine->info();
  return fmt::format("ready: {} engine ({}) on CPU {}, loop {}{}\n", engine.name, engine.detail,
                     fmt::join(placement().engine_cpus(), ","), name_of(config_.parameters.mode),
                     server_ ? ", control at " + server_->url() : "");
}

void Controller::add_measurements(Report& report) const {
  if (resources_) report.ranks = resources_->reports();
  for (unsigned rank = 0; rank < report.ranks.size(); ++rank) report.ranks[rank].tally = cluster_->tally(rank);
  const std::int64_t length_ns = report.measured.timeline.length_ns();
  // After a signal, mpirun leaves too little time for it.
  if (options_.out && !report.is_lock_step && length_ns > 0 && !(resources_ && is_stop_requested()))
    report.noise_floor = measure_noise_floor(placement(), std::min(length_ns, longest_noise_floor_ns));
}

void Controller::write_report(Report& report, const ControllerHooks& hooks, Journal& journal) {
  try {
    // It does nothing unless it failed at the start.
    if (const std::string note = results_ ? results_->keep_earlier() : ""; !note.empty())
      journal.write(EventKind::note, note);
    if (hooks.on_report) hooks.on_report(report);
  } catch (const std::exception& error) {
    if (report.failure.empty()) report.failure = error.what();
  }
  if (!results_) return;
  const std::filesystem::path folder = *options_.out;
  try {
    results_->replace([&] {
      prepare_folder(folder);  // It may have been removed during the run.
      write_text(folder / report_name, to_json(report));
      write_text(folder / report_page_name, to_page(std::array{StoredRun::open(folder / report_name, {})}));
    });
  } catch (const std::exception& error) {
    report_failure_ = error.what();
  }
  out_lock_ = {};
}

Report Controller::run(const ControllerHooks& hooks) {
  catch_stop_signals();  // Before there is any shared memory to leave behind.
  Report report = run_loop(hooks);
  while (succession_) {
    const std::optional<RecordingReport> earlier = report.recording;
    report = rebuild_and_run(*std::exchange(succession_, std::nullopt), hooks);
    if (earlier && !earlier->loss.empty()) report.recording = earlier;  // For the exit status.
  }
  return report;
}

Report Controller::run_loop(const ControllerHooks& hooks) {
  Engine& engine = *placed_.engine;
  placement().bind_to_others();
  // First, so that it is waited for last. What mpirun passes on looks like a terminal, even if it goes into a file.
  LogThread log_thread(!resources_);
  Journal journal;
  std::optional<Telemetry> telemetry;
  std::optional<Recordings> recordings;
  std::optional<PublishedStreams> streams;
  if (options_.needs_telemetry() || has_slow_loops(config_) || !config_.telemetry.streams.empty()) {
    const RecordingOptions& wanted = options_.recording;
    telemetry.emplace(config_.system, config_.telemetry, wanted.pixels_every, server_.has_value(),
                      wanted.root.has_value());
    recordings.emplace(wanted, recording::Description{config_.label, config_.system, engine.info()}, *telemetry,
                       journal);
    streams.emplace(config_, *telemetry, journal);
  }
  std::optional<TimingLog> timings;
  if (options_.out && options_.kept_timings > 0)
    timings.emplace(std::filesystem::path(*options_.out) / timings_name, options_.kept_timings, journal);
  const Transports transports = open_own_transports();
  if (!placement().is_dedicated()) tell("warning: no core is left for the rest of the machine, so latency will suffer");
  guardian::Guardian guardian(config_, sink_identities(config_), pointers_to(transports.sinks), journal,
                              pointer_to(recordings));
  Supervisor supervisor(config_, engine, transports, placement(),
                        {journal, pointer_to(telemetry), &guardian, pointer_to(timings), &guardian});
  config_.parameters = {.mode = config_.parameters.mode};  // The parameter server has its own copy.
  if (recordings) recordings->open();
  supervisor.start(options_.frames.value_or(UINT64_MAX));
  if (results_) start_results(pointer_to(timings), journal);

  RebuildRequest request(options_.rebuild_obstacle);
  std::unique_ptr<control::Service> service;
  std::optional<control::Server::Serving> serving;
  if (server_) {
    // NOLINTNEXTLINE(modernize-make-unique): that cannot make an aggregate with every compiler.
    service.reset(new control::Service{config_, engine.info(), supervisor, *telemetry, journal, *recordings});
    service->rebuild = [&](Config next) { return request.make(*service, std::move(next)); };
    serving.emplace(*server_, *service);
  }

  const auto announce = [&] {
    log_thread.print(ready_line());
    if (hooks.on_ready) hooks.on_ready();
  };
  const auto tick = [&](const LiveStatus& live) {
    if (is_stop_requested() || (cluster_ != nullptr && cluster_->is_stop_wanted())) return false;
    if (hooks.check_health) hooks.check_health();
    guardian.check();
    if (recordings) recordings->free_old_sets();
    log_thread.show_status(status_text(supervisor.parameter_server().loop_state().parameters->mode, live));
    return true;
  };
  const auto pass_on = [&](const std::string& line) { log_thread.tell(line); };
  Report report = supervisor.watch({announce, tick, pass_on, hooks.on_end});
  std::optional<Rebuild> rebuild = request.take();
  if (!supervisor.is_engine_abandoned()) guardian.finish();  // Else it may hang in a sink, with a command half sent.
  if (recordings) report.recording = recordings->finish();
  if (timings) timings->finish();
  supervisor.forward_notices(pass_on);
  if (!supervisor.is_engine_abandoned()) add_measurements(report);
  write_report(report, hooks, journal);
  supervisor.forward_notices(pass_on);
  if (serving) prepare_succession(std::move(rebuild), report, *service, *serving);
  if (supervisor.is_engine_abandoned()) {
    serving.reset();
    log_thread.finish();
    abandon(report);
  }
  return report;
}

// Nothing that a hanging engine uses may be freed, and it cannot be waited for.
void Controller::abandon(const Report& report) const {
  try {
    static_cast<void>(conclude(report));
  } catch (const std::exception& error) {
    tell(std::string("error: ") + error.what());
  }
  std::_Exit(failed);
}

int Controller::conclude(const Report& report) const {
  print(fmt::format("\n{}", to_table(report)));
  if (options_.out && report_failure_.empty()) {
    const std::filesystem::path folder = *options_.out;
    print(fmt::format("report    {}, {}\n", (folder / report_page_name).string(), (folder / report_name).string()));
  }
  std::vector<std::string> failures{report.failure, report_failure_};
  if (const auto& recording = report.recording; recording && !recording->loss.empty())
    failures.push_back(fmt::format("the recording in {} is not whole: {}", recording->folder, recording->loss));
  std::erase(failures, "");
  if (!failures.empty()) throw Error(fmt::format("{}", fmt::join(failures, "; and ")));
  return options_.check && !assess(report).is_met ? budget_missed : done;
}

int run_controller(const RunOptions& options) {
  cluster::Ranks* ranks = join_ranks("run");
  Config config = load_shared_config(options.config, ranks);
  config.parameters.mode = options.closed ? LoopMode::closed : LoopMode::open;
  set_light_limits(config.system, {}, config.parameters);
  const MatrixStorage storage =
      options.loop.needs_telemetry() || has_slow_loops(config) ? MatrixStorage::in_memory : MatrixStorage::in_file;
  const auto load = [&](const Config& loaded, const Columns& columns) { return load_matrix(loaded, storage, columns); };
  if (is_member(ranks)) return serve_cameras(*ranks, std::move(config), options.loop.engine, load);
  Controller controller(std::move(config), options.loop, load, ranks);
  return controller.conclude(controller.run());
}

}  // namespace tau0
