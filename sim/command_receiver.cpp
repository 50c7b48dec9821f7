#include "sim/command_receiver.hpp"

#include <algorithm>
#include <cmath>

#include "rtc/base/clock.hpp"
#include "rtc/base/memory_check.hpp"

namespace tau0::sim {

constexpr std::size_t remembered_frames = 4096;

CommandReceiver::CommandReceiver(const System& system, const Links& links, const Pacing& pacing, Summary& summary)
    : system_(system),
      links_(links),
      keeps_commands_(pacing.keeps_commands),
      summary_(summary),
      mirror_count_(static_cast<std::size_t>(
          std::ranges::count_if(links.mirrors, [](const auto& link) { return link != nullptr; }))),
      command_(system.actuator_count()),
      trips_(remembered_frames) {
  if (!keeps_commands_) return;
  require_memory(static_cast<double>(pacing.frames) * static_cast<double>(command_.size() * sizeof(float)),
                 "--out: keeping every frame's command", "give fewer --frames");
  summary_.commands.reserve(pacing.frames * command_.size());
}

void CommandReceiver::expect(std::uint32_t frame, std::int64_t first_pixel_ns) {
  trip_of(latest_ = frame) = {frame, summary_.frames++, first_pixel_ns, first_pixel_ns, mirror_count_};
  if (keeps_commands_) summary_.commands.resize(summary_.frames * command_.size(), NAN);
}

void CommandReceiver::note_last_pixel(std::uint32_t frame, std::int64_t time_ns) noexcept {
  RoundTrip& trip = trip_of(frame);
  if (trip.frame == frame) trip.last_pixel_ns = std::max(trip.last_pixel_ns, time_ns);
}

bool CommandReceiver::connect() {
  bool are_all = true;
  for (const auto& link : links_.mirrors) are_all = (!link || link->connect()) && are_all;
  return are_all;
}

void CommandReceiver::take() {
  std::span<float> rest = command_;
  for (std::size_t m = 0; m < links_.mirrors.size(); ++m) {
    const std::span<float> slice = rest.first(system_.mirrors[m].actuators);
    rest = rest.subspan(slice.size());
    if (!links_.mirrors[m]) continue;
    while (const auto frame = links_.mirrors[m]->receive(slice)) note_command(*frame, slice);
  }
}

void CommandReceiver::note_command(std::uint32_t frame, std::span<const float> slice) {
  const std::int64_t now = now_ns();
  RoundTrip& trip = trip_of(frame);
  if (trip.frame != frame || trip.commands_due == 0) return;
  if (keeps_commands_)
    std::ranges::copy(slice, &summary_.commands[trip.row * command_.size()] + (slice.data() - command_.data()));
  if (--trip.commands_due > 0) return;
  summary_.from_first_pixel.add(now - trip.first_pixel_ns);
  summary_.from_last_pixel.add(now - trip.last_pixel_ns);
}

}  // namespace tau0::sim
