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
  visit_all(visit, mirror.grid_size.x, mirror.grid_size.y);
  visit_all(visit, mirror.name, mirror.actuators, mirror.keeps_shape, state_path, state, segment, sink.address,
            sink.udp.topic, sink.udp.interface, sink.doorbell.offset, sink.doorbell.value, sink.doorbell.buffer,
            sink.doorbell.buffer_offset);
}

/// Actuators that follow one another along a row of the grid. A mask has few such runs, which keeps the arguments
/// short.
struct SiteRun {
  Point first;
  std::int32_t length = 0;
};

std::vector<SiteRun> runs_of(const std::vector<Point>& sites) {
  std::vector<SiteRun> runs;
  for (const Point site : sites) {
    if (runs.empty() || site.y != runs.back().first.y || site.x != runs.back().first.x + runs.back().length)
      runs.push_back({site});
    ++runs.back().length;
  }
  return runs;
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

std::set<int> Orders::descriptors() const {
  std::set<int> all{link};
  for (const MirrorOrders& mirror : mirrors) all.insert({mirror.state, mirror.segment});
  all.erase(-1);
  return all;
}

std::vector<std::string> Orders::to_arguments() const {
  std::vector<std::string> words{process_name};
  const auto write = [&](const auto& field) { words.push_back(word_of(field)); };
  visit_loop_fields(*this, write);
  for (const MirrorOrders& mirror : mirrors) {
    visit_mirror_fields(mirror, write);
    const std::vector<SiteRun> runs = runs_of(mirror.mirror.sites);
    write(runs.size());
    for (const SiteRun& run : runs) visit_all(write, run.first.x, run.first.y, run.length);
  }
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
  while (next < arguments.size()) {
    MirrorOrders& mirror = orders.mirrors.emplace_back();
    visit_mirror_fields(mirror, read);
    std::size_t runs = 0;
    for (read(runs); runs > 0; --runs) {
      SiteRun run;
      visit_all(read, run.first.x, run.first.y, run.length);
      for (std::int32_t i = 0; i < run.length; ++i) mirror.mirror.sites.push_back({run.first.x + i, run.first.y});
    }
  }
  return orders;
}

}  // namespace tau0::guardian
