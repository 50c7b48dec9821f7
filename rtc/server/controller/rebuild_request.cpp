#include "rtc/server/controller/rebuild_request.hpp"

#include "rtc/model/limits.hpp"
#include "rtc/server/supervisor/limit_check.hpp"

namespace tau0 {

std::future<void> RebuildRequest::make(const control::Service& service, Config config) {
  const std::string need = "this has other subapertures, modes or the like, so the loop must be rebuilt";
  if (!obstacle_.empty()) throw Conflict(need + ", but " + obstacle_, "start tau0 run with it");
  const std::shared_ptr<const Parameters> standing = service.supervisor.parameter_server().loop_state().parameters;
  if (standing->mode == LoopMode::closed || standing->mode == LoopMode::hold)
    throw Conflict(need + ", which needs it open", "tau0 ctl open");
  if (service.recordings.is_any_open()) {
    throw Conflict(need + ", but a recording holds only one geometry", service.recordings.current()
                                                                           ? "end it with tau0 ctl record stop"
                                                                           : "start the controller without --dump");
  }
  const System& system = service.config.system;
  const Guard& guard = service.supervisor.guard();
  check_limits(system, *standing, config.parameters, parked_shape(system, *standing, guard.shape()),
               guard.fault(Fault::refused));

  const std::scoped_lock lock(mutex_);
  if (rebuild_ || is_taken_) throw Conflict("the loop has ended, or is being rebuilt already");
  service.journal.write(EventKind::note, "an operator has loaded a loop of another shape, so this run ends");
  service.supervisor.request_stop();
  return rebuild_.emplace(Rebuild{std::move(config), {}}).answer.get_future();
}

std::optional<Rebuild> RebuildRequest::take() {
  const std::scoped_lock lock(mutex_);
  is_taken_ = true;
  return std::exchange(rebuild_, std::nullopt);
}

}  // namespace tau0
