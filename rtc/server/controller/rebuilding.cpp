// How a controller goes from one run to the next, when an operator has loaded a loop of another shape.
#include <fmt/format.h>

#include "rtc/base/console.hpp"
#include "rtc/base/stop_signal.hpp"
#include "rtc/server/controller/controller.hpp"

namespace tau0 {

// The mirrors are at their safe shapes, since nothing guards them until the next run.
Report Controller::rebuild_and_run(Succession next, ControllerHooks hooks) {
  options_.recording = {.root = options_.recording.root};  // An operator has ended that of --record.
  const auto run_with = [&](Config config) {
    if (placed_.placement) placed_.placement->unbind();
    placed_.engine.reset();
    placed_ = {};
    out_lock_ = {};
    config_ = std::move(config);
    config_.parameters.mode = LoopMode::open;
    set_light_limits(config_.system, {}, config_.parameters);
    build([](const Config& loaded, const Columns&) { return loaded.parameters.matrix; }, nullptr, next.parked);
    return run_loop(hooks);
  };
  std::optional<Config> former = config_;
  hooks.on_ready = [&] {
    former.reset();
    next.rebuild.answer.set_value();
  };
  try {
    return run_with(std::move(next.rebuild.config));
  } catch (const std::exception& error) {
    if (!former) throw;
    const std::string text = fmt::format("the new loop did not start, so the former runs again: {}", error.what());
    tell(text);
    hooks.on_ready = [&] { next.rebuild.answer.set_exception(std::make_exception_ptr(Conflict(text))); };
    return run_with(std::move(*former));
  }
}

void Controller::prepare_succession(std::optional<Rebuild> rebuild, const Report& report, control::Service& service,
                                    control::Server::Serving& serving) {
  if (!rebuild) return;
  serving.hand_over();
  if (!report.failure.empty() || service.is_stop_wanted || is_stop_requested()) {
    rebuild.reset();  // Its request waits until then.
    return server_->stop();
  }
  const LoopState state = service.supervisor.parameter_server().loop_state();
  config_.parameters = *state.parameters;  // To go back to.
  config_.parameters.disturbance = {};
  config_.lacks_matrix = !state.has_matrix;
  succession_ = {std::move(*rebuild), service.supervisor.guard().shape()};
}

}  // namespace tau0
