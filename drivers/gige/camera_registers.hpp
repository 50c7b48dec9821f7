// The control side of the simulator's GigE Vision camera: its registers, their GenICam description, and its answers to
// GVCP. It has one size, and the pixel formats of one type. It answers no discovery.
#pragma once

#include <optional>
#include <vector>

#include "drivers/gige/gvsp.hpp"

namespace tau0::gige {

struct Stream {
  std::uint32_t host = 0;
  std::uint16_t port = 0;
  std::uint16_t packet_bytes = 0;
  Image image;

  [[nodiscard]] bool goes_to(const Stream& other) const noexcept { return host == other.host && port == other.port; }
};

class CameraRegisters {
 public:
  explicit CameraRegisters(const Sensor& sensor);

  /// `sender` tells controllers apart. The answer is empty if the datagram is no request.
  std::vector<std::byte> answer(std::span<const std::byte> request, std::uint64_t sender, std::int64_t now_ns);
  /// Nothing unless a controller has started the acquisition, and keeps its heartbeat.
  std::optional<Stream> stream(std::int64_t now_ns);

 private:
  enum class Status : std::uint16_t;

  Status perform(std::uint16_t command, std::span<const std::byte> body, std::uint64_t sender,
                 std::vector<std::byte>& reply);
  Status read(std::uint32_t address, std::size_t bytes, std::vector<std::byte>& reply) const;
  Status write(std::uint32_t address, std::uint32_t value, std::uint64_t sender);
  [[nodiscard]] std::uint32_t word(std::uint32_t address) const noexcept;
  void set_word(std::uint32_t address, std::uint32_t value) noexcept;
  void set_text(std::uint32_t address, const std::string& text);
  void release() noexcept;

  PixelFormat default_format_;
  std::vector<std::byte> memory_;
  std::optional<std::uint64_t> controller_;
  std::int64_t heard_ns_ = 0;
};

}  // namespace tau0::gige
