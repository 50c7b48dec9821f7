#include "rtc/tools/doctor/cpus.hpp"

#include <hwloc.h>

#include <memory>

namespace tau0::doctor {
namespace {

auto new_bitmap() {
  return std::unique_ptr<hwloc_bitmap_s, decltype(&hwloc_bitmap_free)>(hwloc_bitmap_alloc(), hwloc_bitmap_free);
}

}  // namespace

std::optional<Cpus> parse_list(const std::string& text) {
  if (text == "(null)") return Cpus{};  // What many kernels have in nohz_full when it is not set.
  const auto bitmap = new_bitmap();
  if (hwloc_bitmap_list_sscanf(bitmap.get(), text.c_str()) != 0 || hwloc_bitmap_weight(bitmap.get()) < 0) return {};
  return members_of(bitmap.get());
}

std::string list_of(const Cpus& cpus) {
  const auto bitmap = new_bitmap();
  for (const unsigned cpu : cpus) hwloc_bitmap_set(bitmap.get(), cpu);
  std::string text(static_cast<std::size_t>(hwloc_bitmap_list_snprintf(nullptr, 0, bitmap.get())), ' ');
  hwloc_bitmap_list_snprintf(text.data(), text.size() + 1, bitmap.get());
  return text;
}

Cpus members_of(const hwloc_bitmap_s* bitmap) {
  Cpus members;
  for (int next = -1; (next = hwloc_bitmap_next(bitmap, next)) >= 0;) members.insert(static_cast<unsigned>(next));
  return members;
}

Cpus joined(Cpus cpus, const Cpus& more) {
  cpus.insert(more.begin(), more.end());
  return cpus;
}

Cpus without(Cpus cpus, const Cpus& others) {
  for (const unsigned cpu : others) cpus.erase(cpu);
  return cpus;
}

bool overlap(const Cpus& some, const Cpus& others) {
  return without(some, others).size() != some.size();
}

}  // namespace tau0::doctor
