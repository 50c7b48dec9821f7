// Memory for the real-time path: whole pages, zeroed and already faulted in, huge where the machine has them.
#pragma once

#include <cstddef>
#include <span>

namespace tau0 {

constexpr std::size_t small_page_bytes = 4096;

class Pages {
 public:
  Pages() = default;
  /// Private memory. Throws InputError if the machine cannot give that much.
  explicit Pages(std::size_t bytes);
  /// A shared, writable mapping of an open file.
  Pages(int descriptor, std::size_t bytes);
  /// Takes over a mapping that the caller has made.
  static Pages adopt(std::span<std::byte> mapping) noexcept;
  Pages(Pages&& other) noexcept;
  Pages& operator=(Pages&& other) noexcept;
  ~Pages();

  [[nodiscard]] std::span<std::byte> bytes() const noexcept { return used_; }
  template <class T>
  [[nodiscard]] T* as() const noexcept {
    return reinterpret_cast<T*>(used_.data());
  }

 private:
  std::span<std::byte> mapped_;
  std::span<std::byte> used_;
};

}  // namespace tau0
