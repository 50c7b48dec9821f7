#include "rtc/server/ranks/exchange.hpp"

#include <algorithm>
#include <cstring>

#include "rtc/model/packed/layout.hpp"

namespace tau0::cluster {

ResultSender::ResultSender(World& world, const CommandRing& ring, std::uint32_t run) : ring_(ring), run_(run) {
  for (ResultSlots& slots : slots_) slots = {&world.make_slot(0, Tag::result, 0), &world.make_slot(0, Tag::slopes, 0)};
}

// Only a frame's last message awaits the root, whose answer would else lie on the way to the command.
void ResultSender::send(const FrameRecord& record, std::int64_t ready_ns) noexcept {
  const Result result{record, run_, next_frame_ != record.frame, ready_ns};
  const std::span<std::byte> part = std::as_writable_bytes(ring_.command(sent_));
  const std::span message(part.data() - sizeof result, sizeof result + (result.is_sent() ? part.size() : 0));
  std::memcpy(message.data(), &result, sizeof result);
  slots_[sent_++ % command_slots].result_slot->send(message, !result.is_sent());
  next_frame_ = record.frame + record.count;
}

void ResultSender::send_slopes(bool has_any) noexcept {
  if (has_any)
    slots_[described_ % command_slots].slopes_slot->send(std::as_bytes(ring_.slopes_and_fluxes(described_)), true);
  ++described_;
}

std::uint64_t ResultSender::freed() noexcept {
  while (freed_ < described_ && !slots_[freed_ % command_slots].is_busy()) ++freed_;
  return freed_;
}

ResultQueue::ResultQueue(World& world, unsigned rank, std::size_t actuators, std::size_t slopes) {
  const std::size_t part_bytes = round_up<std::size_t>(actuators, panel_rows) * sizeof(float);
  for (ResultSlots& slots : slots_) {
    slots.result_slot = &world.make_slot(rank, Tag::result, sizeof(Result) + part_bytes);
    slots.slopes_slot = &world.make_slot(rank, Tag::slopes, 2 * slopes * sizeof(float));
  }
}

std::size_t ResultQueue::gather(std::uint32_t run, std::int64_t now_ns) noexcept {
  std::size_t fresh = 0;
  for (; arrived_ < posted_ && !slots_[arrived_ % results_in_flight].result_slot->is_busy(); ++arrived_, ++fresh) {
    ResultSlots& slots = slots_[arrived_ % results_in_flight];
    slots.arrived_ns = now_ns;
    if (slots.result().is_sent()) slots.slopes_slot->receive();
  }
  while (size() > 0 && (*this)[0].result().run != run) pop();
  for (; posted_ - taken_ < results_in_flight && !slots_[posted_ % results_in_flight].is_busy(); ++posted_)
    slots_[posted_ % results_in_flight].result_slot->receive();
  return std::min(fresh, size());
}

}  // namespace tau0::cluster
