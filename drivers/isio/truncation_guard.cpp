#include "drivers/isio/truncation_guard.hpp"

#include <sys/mman.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdint>
#include <mutex>

#include "rtc/base/error.hpp"

namespace tau0::isio {
namespace {

struct GuardedMapping {
  std::atomic<void*> start{nullptr};
  std::atomic<std::size_t> bytes{0};
};

std::array<GuardedMapping, 256> guarded_mappings;
struct sigaction earlier_action;

void on_bus_error(int signal, siginfo_t* info, void* /*context*/) {
  for (const GuardedMapping& mapping : guarded_mappings) {
    void* start = mapping.start;
    const std::size_t bytes = mapping.bytes;
    const auto offset = reinterpret_cast<std::uintptr_t>(info->si_addr) - reinterpret_cast<std::uintptr_t>(start);
    if (info->si_code != BUS_ADRERR || offset >= bytes || mapping.start != start) continue;
    if (mmap(start, bytes, PROT_READ | PROT_WRITE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == start) return;
  }
  sigaction(signal, &earlier_action, nullptr);
  static_cast<void>(raise(signal));
}

}  // namespace

TruncationGuard::TruncationGuard(void* mapping, std::size_t bytes) {
  static std::once_flag once;
  std::call_once(once, [] {
    struct sigaction action {};
    action.sa_sigaction = on_bus_error;
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGBUS, &action, &earlier_action);
  });
  for (; index_ < guarded_mappings.size(); ++index_) {
    if (void* none = nullptr; !guarded_mappings[index_].start.compare_exchange_strong(none, mapping)) continue;
    guarded_mappings[index_].bytes = bytes;
    return;
  }
  throw Error("too many streams are open");
}

TruncationGuard::~TruncationGuard() {
  guarded_mappings[index_].bytes = 0;
  guarded_mappings[index_].start = nullptr;
}

}  // namespace tau0::isio
