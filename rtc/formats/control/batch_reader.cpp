// Reads a batch of telemetry.
#include <algorithm>
#include <cstring>

#include "rtc/base/device_code.hpp"
#include "rtc/base/error.hpp"
#include "rtc/base/ranges.hpp"
#include "rtc/formats/control/batch.hpp"

namespace tau0::control {
namespace {

/// Takes an array off the front, with the padding that follows it.
std::span<const std::byte> take_padded(std::span<const std::byte>& rest, std::size_t bytes) {
  const auto padded = round_up<std::size_t>(bytes, 8);
  if (padded > rest.size()) throw Error("the controller's telemetry does not fit its system");
  return std::exchange(rest, rest.subspan(padded)).first(bytes);
}

}  // namespace

BatchReader::BatchReader(std::string bytes) : bytes_(std::move(bytes)) {
  if (bytes_.size() >= sizeof head_) std::memcpy(&head_, bytes_.data(), sizeof head_);
  if (bytes_.size() !=
      sizeof head_ + std::size_t{head_.entries} * head_.entry_bytes + head_.pictures * head_.picture_bytes)
    throw Error("the controller's telemetry came cut short");
}

EntryHead BatchReader::entry(std::size_t index, std::span<float> slopes, std::span<float> command,
                             std::span<float> coefficients) const {
  auto rest = std::as_bytes(std::span(bytes_)).subspan(sizeof head_ + index * head_.entry_bytes, head_.entry_bytes);
  EntryHead entry;
  std::memcpy(&entry, take_padded(rest, sizeof entry).data(), sizeof entry);
  for (const std::span<float> values : {slopes, command, coefficients})
    std::ranges::copy(take_padded(rest, values.size_bytes()), std::as_writable_bytes(values).begin());
  return entry;
}

std::vector<std::span<const std::byte>> BatchReader::picture(std::size_t index, const System& system) const {
  auto rest = std::as_bytes(std::span(bytes_)).last((head_.pictures - index) * head_.picture_bytes);
  take_padded(rest, sizeof(PictureHead));
  return mapped(system.sensors, [&](const Sensor& sensor) { return take_padded(rest, sensor.frame_bytes()); });
}

std::size_t batch_picture_bytes(const System& system) {
  std::size_t bytes = sizeof(PictureHead);
  for (const Sensor& sensor : system.sensors) bytes += round_up<std::size_t>(sensor.frame_bytes(), 8);
  return bytes;
}

}  // namespace tau0::control
