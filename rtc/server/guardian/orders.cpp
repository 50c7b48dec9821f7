#include "rtc/server/guardian/orders.hpp"

#include <sstream>

#include "rtc/base/error.hpp"

namespace tau0::guardian {
namespace {

void visit_all(auto& visit, auto&... fields) {
  (visit(fields), ...);
}

void visit_loop_fields(auto& orders, auto visit) {
  visit_all(visit, orders.controller, orders.link, orders.period_ns);
}

void visit_mirror_fields(auto& orders, auto visit) {
  auto& [mirror, sink, state_path, state, segment] = orders;
  visit_all(visit, mirror.name, mirror.actuators, mirror.keeps_shape, state_path, state, segment, sink.address,
            sink.udp.topic, sink.udp.interface, sink.doorbell.offset, sink.doorbell.value, sink.doorbell.buffer,
            sink.doorbell.buffer_offset);
}

template <class Field>
std::string word_of(const Field& field) {
  if constexpr (std::is_same_v<Field, std::string>) {
    return field;
  } else if constexpr (std::is_integral_v<Field>) {
    return std::to_string(field);
  } else {
    return field ? word_of(*field) : "";
  }
}

[[noreturn]] void refuse_arguments() {
  throw InputError("a guardian is started by its controller, and not by hand");
}

template <class Field>
void read_word(const std::string& word, Field& field) {
  if constexpr (std::is_same_v<Field, std::string>) {
    field = word;
  } else if constexpr (std::is_integral_v<Field>) {
    if (!(std::istringstream(word) >> field)) refuse_arguments();
  } else if (!word.empty()) {
    read_word(word, field.emplace());
  }
}

}  // namespace

std::vector<std::string> Orders::to_arguments() const {
  std::vector<std::string> words{process_name};
  const auto write = [&](const auto& field) { words.push_back(word_of(field)); };
  visit_loop_fields(*this, write);
  for (const MirrorOrders& mirror : mirrors) visit_mirror_fields(mirror, write);
  return words;
}

Orders Orders::from_arguments(std::span<char* const> arguments) {
  std::size_t next = 1;
  const auto read = [&](auto& field) {
    if (next >= arguments.size()) refuse_arguments();
    read_word(arguments[next++], field);
  };
  Orders orders;
  visit_loop_fields(orders, read);
  while (next < arguments.size()) visit_mirror_fields(orders.mirrors.emplace_back(), read);
  return orders;
}

}  // namespace tau0::guardian
