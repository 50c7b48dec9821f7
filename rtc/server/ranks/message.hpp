// A message between ranks that is not part of the loop. Values are read in the order in which they were written.
#pragma once

#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <tuple>
#include <type_traits>
#include <vector>

#include "rtc/base/error.hpp"

namespace tau0::cluster {

enum class MessageType : std::uint8_t { set_up, failure, shutdown, start, stop, summary, update, rows, answer };

class Message {
 public:
  explicit Message(MessageType type = MessageType::set_up, std::vector<std::byte> bytes = {})
      : type_(type), bytes_(std::move(bytes)) {}
  template <class... Values>
  static Message of(MessageType type, const Values&... values) {
    Message message(type);
    message.write(values...);
    return message;
  }

  [[nodiscard]] MessageType type() const noexcept { return type_; }
  [[nodiscard]] const std::vector<std::byte>& bytes() const noexcept { return bytes_; }

  template <class... Values>
  void write(const Values&... values) {
    (put(values), ...);
  }
  template <class... Values>
  void read(Values&... values) {
    (get(values), ...);
  }
  template <class Value>
  Value take() {
    Value value{};
    get(value);
    return value;
  }

 private:
  /// Plain data, a pair, a struct that lists its `fields`, or a string or vector of such.
  template <class Value>
  void put(const Value& value) {
    if constexpr (requires { value.second; }) {
      write(value.first, value.second);
    } else if constexpr (requires { Value::fields(value); }) {
      std::apply([this](const auto&... fields) { this->write(fields...); }, Value::fields(value));
    } else if constexpr (std::is_trivially_copyable_v<Value>) {
      append(std::as_bytes(std::span(&value, 1)));
    } else if constexpr (std::is_arithmetic_v<typename Value::value_type> ||
                         std::is_enum_v<typename Value::value_type>) {
      put(value.size());
      append(std::as_bytes(std::span(value)));
    } else {
      put(value.size());
      for (const auto& item : value) put(item);
    }
  }

  template <class Value>
  void get(Value& value) {
    if constexpr (requires { value.second; }) {
      read(value.first, value.second);
    } else if constexpr (requires { Value::fields(value); }) {
      std::apply([this](auto&... fields) { this->read(fields...); }, Value::fields(value));
    } else if constexpr (std::is_trivially_copyable_v<Value>) {
      extract(std::as_writable_bytes(std::span(&value, 1)));
    } else if constexpr (std::is_arithmetic_v<typename Value::value_type> ||
                         std::is_enum_v<typename Value::value_type>) {
      value.resize(require(take<std::size_t>()));
      extract(std::as_writable_bytes(std::span(value)));
    } else {
      value.resize(require(take<std::size_t>()));
      for (auto& item : value) get(item);
    }
  }

  void append(std::span<const std::byte> more) {
    bytes_.resize(bytes_.size() + more.size());
    if (!more.empty()) std::memcpy(&bytes_[bytes_.size() - more.size()], more.data(), more.size());
  }
  void extract(std::span<std::byte> to) {
    if (require(to.size()) > 0) std::memcpy(to.data(), &bytes_[read_], to.size());
    read_ += to.size();
  }
  [[nodiscard]] std::size_t require(std::size_t size) const {
    if (size > bytes_.size() - read_)
      throw Error("another rank's message is too short", "run the same tau0 on all ranks");
    return size;
  }

  MessageType type_;
  std::vector<std::byte> bytes_;
  std::size_t read_ = 0;
};

}  // namespace tau0::cluster
