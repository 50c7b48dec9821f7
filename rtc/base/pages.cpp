#include "rtc/base/pages.hpp"

#include <sys/mman.h>

#include <cerrno>
#include <cstdint>

#include "rtc/base/device_code.hpp"
#include "rtc/base/error.hpp"

namespace tau0 {
namespace {

constexpr std::size_t huge_page_bytes = std::size_t{2} << 20;
constexpr int two_mebibyte_pages = MAP_HUGETLB | (21 << MAP_HUGE_SHIFT);

std::span<std::byte> try_map(std::size_t bytes, int flags, int descriptor) {
  void* address = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, descriptor, 0);
  if (address == MAP_FAILED) return {};
  return {static_cast<std::byte*>(address), bytes};
}

std::span<std::byte> map(std::size_t bytes, int flags, int descriptor) {
  const auto mapped = try_map(bytes, flags, descriptor);
  if (mapped.empty()) {
    const std::string cause = system_message(errno);
    throw InputError("cannot map " + std::to_string(bytes) + " bytes of memory: " + cause,
                     "free some memory, or raise the limit (ulimit -v)");
  }
  return mapped;
}

}  // namespace

Pages::Pages(std::size_t bytes) {
  constexpr int flags = MAP_PRIVATE | MAP_ANONYMOUS;
  if (bytes < huge_page_bytes / 8) {
    mapped_ = map(round_up(bytes + 1, small_page_bytes), flags | MAP_POPULATE, -1);
    used_ = mapped_.first(bytes);
    return;
  }
  const std::size_t whole = round_up(bytes, huge_page_bytes);
  mapped_ = try_map(whole, flags | two_mebibyte_pages | MAP_POPULATE, -1);
  if (!mapped_.empty()) {
    used_ = mapped_.first(bytes);
    return;
  }
  // None are reserved. Transparent huge pages need an aligned range, advised before its first touch.
  mapped_ = map(whole + huge_page_bytes, flags, -1);
  const auto address = reinterpret_cast<std::uintptr_t>(mapped_.data());
  used_ = mapped_.subspan(round_up(address, huge_page_bytes) - address, bytes);
  madvise(used_.data(), whole, MADV_HUGEPAGE);
  for (std::size_t at = 0; at < bytes; at += small_page_bytes) used_[at] = std::byte{0};
}

Pages::Pages(int descriptor, std::size_t bytes)
    : mapped_(map(bytes, MAP_SHARED | MAP_POPULATE, descriptor)), used_(mapped_) {}

Pages Pages::adopt(std::span<std::byte> mapping) noexcept {
  Pages pages;
  pages.mapped_ = pages.used_ = mapping;
  return pages;
}

Pages::Pages(Pages&& other) noexcept
    : mapped_(std::exchange(other.mapped_, {})), used_(std::exchange(other.used_, {})) {}

Pages& Pages::operator=(Pages&& other) noexcept {
  std::swap(mapped_, other.mapped_);
  std::swap(used_, other.used_);
  return *this;
}

Pages::~Pages() {
  if (!mapped_.empty()) munmap(mapped_.data(), mapped_.size());
}

}  // namespace tau0
