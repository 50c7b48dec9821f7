#include "rtc/server/guardian/mirror_state.hpp"

#include <xxhash.h>

#include "rtc/base/device_code.hpp"

namespace tau0::guardian {
namespace {

constexpr std::size_t plan_rows = 4;

WalkPlan plan_in(std::span<const float> rows) noexcept {
  const std::size_t size = rows.size() / plan_rows;
  const auto row = [&](std::size_t index) { return rows.subspan(index * size, size); };
  return {row(0), row(1), row(2), row(3)};
}

}  // namespace

/// The values follow it.
struct SavedVector::Head {
  std::uint64_t checksum;
  std::uint64_t serial;
  std::uint64_t frame;
};

std::size_t SavedVector::bytes_for(std::size_t size) noexcept {
  return 2 * round_up(sizeof(Head) + size * sizeof(float), cache_line_bytes);
}

SavedVector::SavedVector(std::byte* memory, std::size_t size) noexcept : memory_(memory), size_(size) {
  if (const Head* head = newest()) serial_ = head->serial;
}

SavedVector::Head& SavedVector::slot(std::uint64_t serial) const noexcept {
  return *reinterpret_cast<Head*>(memory_ + serial % 2 * bytes_for(size_) / 2);
}

std::span<float> SavedVector::values_of(Head& head) const noexcept {
  return {reinterpret_cast<float*>(&head + 1), size_};
}

std::uint64_t SavedVector::checksum_of(Head& head) const noexcept {
  return XXH3_64bits(&head.serial, sizeof head - sizeof head.checksum + size_ * sizeof(float));
}

SavedVector::Head* SavedVector::newest() const noexcept {
  Head* found = nullptr;
  for (Head* head : {&slot(0), &slot(1)}) {
    if (head->checksum == checksum_of(*head) && (found == nullptr || head->serial > found->serial)) found = head;
  }
  return found;
}

void SavedVector::save(std::uint32_t frame, std::span<const float> values) noexcept {
  Head& head = slot(++serial_);
  head.serial = serial_;
  head.frame = frame;
  std::ranges::copy(values, values_of(head).begin());
  head.checksum = checksum_of(head);
}

std::optional<SavedVector::Entry> SavedVector::load() const {
  Head* head = newest();
  if (head == nullptr) return std::nullopt;
  const std::span<const float> values = values_of(*head);
  return Entry{static_cast<std::uint32_t>(head->frame), {values.begin(), values.end()}};
}

bool SavedVector::is_blank() const noexcept {
  return slot(0).serial == 0 && slot(1).serial == 0;
}

std::size_t MirrorState::bytes_for(std::size_t actuators) noexcept {
  // The last term is unused. It gives each count of actuators a length of its own.
  return 2 * SavedVector::bytes_for(actuators) + SavedVector::bytes_for(plan_rows * actuators) + actuators;
}

MirrorState::MirrorState(const FileDescriptor& file, std::size_t actuators)
    : pages_(file.get(), bytes_for(actuators)),
      command_(pages_.as<std::byte>(), actuators),
      start_(pages_.as<std::byte>() + SavedVector::bytes_for(actuators), actuators),
      plan_(pages_.as<std::byte>() + 2 * SavedVector::bytes_for(actuators), plan_rows * actuators) {}

void MirrorState::save_plan(const WalkPlan& plan) {
  std::vector<float> rows;
  for (const auto row : {plan.goal, plan.steps, plan.low, plan.high}) rows.insert(rows.end(), row.begin(), row.end());
  plan_.save(0, rows);
}

bool MirrorState::is_needed_at_restart() const {
  const std::optional<SavedVector::Entry> last = command_.load();
  const std::optional<SavedVector::Entry> start = start_.load();
  return last && (!start || last->values != start->values);
}

std::optional<SavedVector::Entry> MirrorState::allowed_command() const {
  std::optional<SavedVector::Entry> last = command_.load();
  const std::optional<SavedVector::Entry> plan = plan_.load();
  if (!last || !plan) return std::nullopt;
  plan_in(plan->values).clamp(last->values);
  return last;
}

std::optional<std::vector<float>> MirrorState::next_command(bool keeps_shape) const {
  const std::optional<SavedVector::Entry> last = command_.load();
  const std::optional<SavedVector::Entry> rows = plan_.load();
  if (!last || !rows) return std::nullopt;
  WalkPlan plan = plan_in(rows->values);
  if (keeps_shape) plan.goal = last->values;
  std::vector<float> next = last->values;
  plan.step(next);
  return next == last->values ? std::nullopt : std::optional(std::move(next));
}

}  // namespace tau0::guardian
