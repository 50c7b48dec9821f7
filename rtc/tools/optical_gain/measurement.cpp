#include "rtc/tools/optical_gain/measurement.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "rtc/base/console.hpp"
#include "rtc/base/device_code.hpp"
#include "rtc/base/stop_signal.hpp"
#include "rtc/formats/arrays/fits_writer.hpp"
#include "rtc/formats/arrays/output.hpp"
#include "rtc/tools/analysis/loop.hpp"
#include "rtc/tools/calibration/remote_loop.hpp"

namespace tau0::optical_gain {
namespace {

using nlohmann::json;

constexpr std::uint32_t settling_frames = 64;

void require_closed(LoopMode mode) {
  if (mode == LoopMode::closed) return;
  throw Error(fmt::format("the loop's state is \"{}\", but optical gains are measured in closed loop", name_of(mode)),
              "tau0 ctl status says why, and tau0 ctl close closes it");
}

void require_measurable(const System& system, const Parameters& parameters) {
  if (system.modes == 0) {
    throw InputError("the loop is zonal, but optical gains belong to modes",
                     "run a configuration with reconstructor.modes, as tau0 calibrate all --basis kl writes it");
  }
  if (parameters.pseudo_open_loop.interaction) {
    throw InputError("the loop is a pseudo open one, whose matrix does not measure each mode in full",
                     "optical gains are for a least-squares matrix");
  }
  analysis::refuse_if(analysis::obstacle_of_sensors(system, parameters));
  require_closed(parameters.mode);
}

/// A disturbance sequence that plays for no longer than this lives.
class PlayingDither {
 public:
  PlayingDither(const control::Client& client, std::span<const float> rows, std::size_t periods) : client_(client) {
    calibration::refuse_disturbance(client);
    const TemporaryFolder folder;
    const std::filesystem::path path = folder.path() / "dither.fits";
    write_fits(path, {period_frames, rows.size() / period_frames}, "dither: frames x actuators", rows);
    const std::array settings{Setting{"disturbance.sequence", "dither.fits", path},
                              Setting{"disturbance.repeat", std::to_string(periods)}};
    first_frame_ = json::parse(client.set(settings)).at("disturbance").at("first_frame");
  }
  PlayingDither(const PlayingDither&) = delete;
  PlayingDither& operator=(const PlayingDither&) = delete;

  ~PlayingDither() {
    try {
      if (calibration::disturbance_start(client_) == first_frame_)
        static_cast<void>(client_.set(std::array{Setting{"disturbance.sequence", "null"}}));
    } catch (const std::exception& error) {
      tell(std::string("warning: the dither could not be taken away, and runs out by itself: ") + error.what());
    }
  }

  [[nodiscard]] std::uint32_t first_frame() const noexcept { return first_frame_; }

 private:
  const control::Client& client_;
  std::uint32_t first_frame_ = 0;
};

/// Reads so many frames, from this one or from the next. False if a signal has asked for a stop.
bool read_frames(analysis::TelemetrySource& source, std::optional<std::uint32_t> first, std::size_t count,
                 LockIn& lock_in) {
  std::optional<std::uint32_t> last;
  while (const auto entry = source.next()) {
    const std::uint32_t frame = entry->head.frame;
    if (entry->head.outcome == Outcome::sent || entry->head.mode == LoopMode::parked) require_closed(entry->head.mode);
    if (frames_between(last.value_or(frame), frame) < 0)
      throw DitherUnseen("the camera has restarted its frame numbers");
    last = frame;
    first = first.value_or(frame);
    const std::int32_t place = frames_between(*first, frame);
    if (place < 0) continue;
    lock_in.add(*entry);
    if (static_cast<std::size_t>(place) < count) continue;
    if (2 * lock_in.frames() >= count) return true;
    throw DitherUnseen(fmt::format("only {} of {} frames could be used", lock_in.frames(), count),
                       "tau0 ctl status shows held and dropped frames; if there are none, raise telemetry.seconds");
  }
  if (is_stop_requested()) return false;
  throw Error("the controller was stopped in the middle of the measurement");
}

}  // namespace

std::optional<Measurement> measure(const control::Client& client, const DitherOptions& options) {
  const auto source = analysis::open_controller(client, false);
  const System& system = source->system();
  const auto before = source->main_parameters(std::nullopt);
  require_measurable(system, *before);

  LockIn quiet(system, *before);
  if (!read_frames(*source, std::nullopt, period_frames, quiet)) return std::nullopt;
  const std::vector<Dither> dithers = quiet.plan(options.amplitude);
  const std::size_t periods = divide_up(options.frames, period_frames);
  LockIn lock_in(system, *before);
  {
    const PlayingDither playing(client, dither_sequence(system, *before, dithers), periods + 1);
    if (!read_frames(*source, playing.first_frame() + settling_frames, periods * period_frames, lock_in))
      return std::nullopt;
  }

  const auto after = analysis::open_controller(client, false)->main_parameters(std::nullopt);
  require_measurable(system, *after);
  if (*after->modal.basis != *before->modal.basis ||
      !std::ranges::equal(after->matrix->stored(), before->matrix->stored()))
    throw DitherUnseen("somebody changed the basis or the matrix in the middle of the measurement");
  return Measurement{system, *after, fit_gain_curve(lock_in.responses(dithers), system)};
}

}  // namespace tau0::optical_gain
