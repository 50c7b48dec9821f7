#include "sim/simulator.hpp"

#include <algorithm>

#include "rtc/base/clock.hpp"
#include "sim/camera_path.hpp"
#include "sim/pacer.hpp"

namespace tau0::sim {
namespace {

class Simulator {
 public:
  Simulator(const System& system, Scene& scene, const Links& links, const Pacing& pacing,
            const NetworkSettings& network)
      : sensors_(system.sensors),
        scene_(scene),
        pacing_(pacing),
        period_ns_(static_cast<std::int64_t>(ns_per_s / system.rate_hz)),
        commands_(system, links, pacing, summary_),
        pacer_(system, links, pacing, commands_, [this] { return pump(); }),
        has_frame_(sensors_.size()) {
    paths_.reserve(system.sensors.size());
    for (std::size_t s = 0; s < system.sensors.size(); ++s)
      paths_.emplace_back(system, s, *links.cameras[s], network, pacing.readout_us);
  }

  Summary run() {
    const Exposure& first = expose();
    if (!pacer_.wait_for_controller()) return std::move(summary_);
    pacer_.reconnect();
    bool is_whole = prepare(first);
    const std::int64_t start_ns = now_ns();
    for (std::int64_t due_ns = start_ns; pacer_.wait_until(due_ns); due_ns += period_ns_) {
      const std::int64_t begin_ns = now_ns();
      // A camera cannot send two frames at once, so lost time is not made up.
      if (begin_ns - due_ns > period_ns_ / 10) {
        ++summary_.late_frames;
        due_ns = begin_ns;
      }
      if (summary_.frames > 0)
        summary_.rate_hz = static_cast<double>(summary_.frames) * ns_per_s / static_cast<double>(begin_ns - start_ns);
      if (!is_whole) ++summary_.incomplete_frames;
      read_out(begin_ns);
      const bool is_last = summary_.frames == pacing_.frames;
      const bool lacks_sensor = std::ranges::count(has_frame_, false) > 0;
      if (!pacer_.end_frame({is_whole, is_last, scene_.is_dim(), lacks_sensor}) || is_last) break;
      const Exposure& next = expose();
      pacer_.reconnect();
      is_whole = prepare(next);
    }
    return std::move(summary_);
  }

 private:
  [[nodiscard]] std::uint32_t next_frame() const noexcept { return static_cast<std::uint32_t>(summary_.frames); }

  const Exposure& expose() {
    return scene_.expose(summary_.frames, commands_.command(), [this] { pacer_.poll(); });
  }

  /// Whether all will come that the loop's frame needs.
  bool prepare(const Exposure& exposure) {
    bool is_whole = true;
    slow_.clear();
    fast_.clear();
    for (std::size_t s = 0; s < paths_.size(); ++s) {
      const Sensor& sensor = sensors_[s];
      if (!ends_exposure(sensor, summary_.frames)) continue;
      if (exposure[s].empty()) {
        has_frame_[s] = false;
        is_whole = is_whole && (sensor.is_slow() || sensor.is_optional);
        continue;
      }
      const auto number = static_cast<std::uint32_t>(summary_.frames / sensor.rate_divisor);
      has_frame_[s] = paths_[s].prepare(number, exposure[s], scene_.are_frames_lasting());
      is_whole = is_whole && (has_frame_[s] || sensor.is_slow());
      (sensor.is_slow() ? slow_ : fast_).push_back(&paths_[s]);
      summary_.transfer_us = std::max(summary_.transfer_us, paths_[s].transfer_us());
      pacer_.poll();
    }
    return is_whole && !fast_.empty();
  }

  void read_out(std::int64_t begin_ns) {
    for (CameraPath* path : slow_) path->launch(begin_ns);
    if (pacing_.is_lock_step && !slow_.empty()) {
      // Or timing would decide which of the loop's frames is the first to use them.
      pacer_.flush();
      begin_ns = now_ns();
    }
    commands_.expect(next_frame(), begin_ns);
    for (CameraPath* path : fast_) path->launch(begin_ns);
    pacer_.wait_until(begin_ns + static_cast<std::int64_t>(pacing_.readout_us * ns_per_us) + 1);
  }

  Pacer::Traffic pump() {
    Pacer::Traffic traffic;
    for (CameraPath& path : paths_) {
      traffic.is_behind = path.pump(commands_) || traffic.is_behind;
      traffic.is_over = traffic.is_over && path.is_empty();
    }
    return traffic;
  }

  const std::vector<Sensor>& sensors_;
  Scene& scene_;
  const Pacing& pacing_;
  std::int64_t period_ns_;
  Summary summary_;
  CommandReceiver commands_;
  Pacer pacer_;
  std::vector<CameraPath> paths_;
  std::vector<CameraPath*> slow_, fast_;  ///< Those that have a frame prepared.
  std::vector<bool> has_frame_;           ///< Whether each sensor's latest exposure comes whole.
};

}  // namespace

Summary simulate(const System& system, Scene& scene, const Links& links, const Pacing& pacing,
                 const NetworkSettings& network) {
  return Simulator(system, scene, links, pacing, network).run();
}

}  // namespace tau0::sim
