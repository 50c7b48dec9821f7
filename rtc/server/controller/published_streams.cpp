#include "rtc/server/controller/published_streams.hpp"

#include <fmt/format.h>

#include "drivers/isio/ownership.hpp"
#include "rtc/formats/arrays/input_file.hpp"

namespace tau0 {
namespace {

constexpr const char* streams_key = "telemetry.streams";
constexpr std::chrono::milliseconds publishing_interval{1};
constexpr std::int64_t stream_check_interval_ns = 100 * ns_per_ms;

}  // namespace

std::vector<Endpoint> PublishedStreams::endpoints(const Config& config) {
  const std::string& given = config.telemetry.streams;
  if (given.empty()) return {};
  const std::string where = fmt::format("{}: {}", config.path.string(), streams_key);
  if (given.size() <= isio::scheme.size() || !lower_case(given).starts_with(isio::scheme))
    throw InputError(fmt::format("{}: found \"{}\", but needs isio://PREFIX", where, given));
  const std::string prefix = std::string(isio::scheme) + given.substr(isio::scheme.size());
  std::vector<Endpoint> streams{{where, prefix + "_slopes"}};
  for (std::size_t m = 0; m < config.system.mirrors.size(); ++m)
    streams.push_back({where, fmt::format("{}_command{}", prefix, m)});
  if (config.system.modes == 0) return streams;
  streams.push_back({where, prefix + "_modal_residual"});
  streams.push_back({where, prefix + "_modal_command"});
  return streams;
}

PublishedStreams::PublishedStreams(const Config& config, const Telemetry& telemetry, Journal& journal)
    : telemetry_(telemetry), journal_(journal), entry_(telemetry.entries().entry_bytes()) {
  const std::vector<Endpoint> streams = endpoints(config);
  if (streams.empty()) return;
  const auto add = [&](std::span<const std::byte> values, Mirror placed = {}) {
    const Endpoint& stream = streams.at(outputs_.size());
    placed.actuators = static_cast<std::uint32_t>(values.size() / sizeof(float));
    outputs_.push_back({stream.address.substr(isio::scheme.size()), isio::ActuatorMap(placed), values});
    try {
      outputs_.back().open();
    } catch (const Error& error) {
      throw InputError(stream.where + ": " + error.what(), error.hint());
    }
  };
  const System& system = config.system;
  add(telemetry.slopes_of(entry_));
  for (std::size_t m = 0; m < system.mirrors.size(); ++m) {
    const Mirror& mirror = system.mirrors[m];
    add(telemetry.command_of(entry_).subspan(system.first_actuator(m) * sizeof(float),
                                             mirror.actuators * sizeof(float)),
        mirror);
  }
  if (const std::span<const std::byte> both = telemetry.coefficients_of(entry_); !both.empty()) {
    add(both.first(both.size() / 2));
    add(both.last(both.size() / 2));
  }
  thread_.start(publishing_interval, [this] {
    keep_open();
    publish();
  });
}

PublishedStreams::~PublishedStreams() {
  if (outputs_.empty()) return;
  thread_.stop();
  publish();
  journal_.clear(streams_key);
}

void PublishedStreams::Output::open() {
  stream.reset();
  stream = isio::own_stream(name, map.own_layout(), "tau0 telemetry", isio::Existing::keep);
}

void PublishedStreams::keep_open() {
  if (now_ns() < next_check_ns_) return;
  next_check_ns_ = now_ns() + stream_check_interval_ns;
  std::string fault;
  for (Output& output : outputs_) {
    try {
      if (!output.stream || !output.stream->is_current()) output.open();
    } catch (const Error& error) {
      fault = fmt::format("{}: {}; {}", streams_key, error.what(), error.hint());
    }
  }
  journal_.set_alarm(streams_key, fault);
}

void PublishedStreams::publish() noexcept {
  const OverwritingRing& entries = telemetry_.entries();
  const std::uint64_t end = entries.end();
  const std::uint64_t first = telemetry_.first_kept(std::exchange(next_serial_, end));
  for (std::uint64_t serial = end; serial > first && entries.read(serial - 1, entry_); --serial) {
    const EntryHead head = Telemetry::head_of(entry_);
    if (head.outcome != Outcome::sent) continue;
    for (const Output& output : outputs_) {
      const std::span<std::byte> slice = output.stream ? output.stream->begin_write() : std::span<std::byte>();
      if (slice.empty()) continue;
      output.map.write(output.values, output.stream->layout(), slice);
      output.stream->end_write(head.frame, std::nullopt);
    }
    return;
  }
}

}  // namespace tau0
