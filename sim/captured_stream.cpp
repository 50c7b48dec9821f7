#include "sim/captured_stream.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>

#include "drivers/gige/gvsp.hpp"
#include "drivers/udp/wire.hpp"
#include "rtc/base/error.hpp"

namespace tau0::sim {
namespace {

struct Name {
  std::string path;
  std::optional<std::uint64_t> port;
};

Name split(const std::string& name) {
  const std::size_t bracket = name.rfind('[');
  if (bracket == std::string::npos || !name.ends_with(']') || is_capture(name)) return {name};
  std::uint64_t port = 0;
  const auto parsed = std::from_chars(&name[bracket + 1], &name.back(), port);
  if (parsed.ec != std::errc{} || parsed.ptr != &name.back()) return {name};
  return {name.substr(0, bracket), port};
}

std::unique_ptr<net::PacketDecoder> decoder_of(const CapturedStream& stream, const Sensor& sensor) {
  if (stream.format == net::WireFormat::gvsp) return std::make_unique<gige::Gvsp>(sensor);
  return std::make_unique<udp::Mudpi>(sensor.raw_bytes(), stream.topic);
}

/// Counts the stream's frames, and says whether any is whole. If not, it may know what does not fit.
bool has_whole_frame(CapturedStream& stream, const Sensor& sensor, double rate_hz, std::string& mismatch) {
  StreamReader reader(stream, sensor, rate_hz);
  bool has_one = false;
  stream.frames = 0;
  std::ptrdiff_t junk = 0;
  for (const CapturedDatagram& datagram : stream.datagrams) {
    if (reader.take(datagram)) ++stream.frames;
    if (stream.frames == 0) ++junk;
    has_one = has_one || reader.frames().is_whole();
  }
  const auto count = [&](net::Fault fault) { return reader.frames().counts().at(static_cast<std::size_t>(fault)); };
  const bool is_this_format = 2 * (count(net::Fault::frame_size) + count(net::Fault::topic)) > stream.datagrams.size();
  if (is_this_format && mismatch.empty()) mismatch = reader.frames().diagnosis();
  if (has_one) stream.datagrams.erase(stream.datagrams.begin(), stream.datagrams.begin() + junk);
  return has_one;
}

std::string why_no_frames(const Capture& capture, const std::string& mismatch) {
  if (!mismatch.empty()) return mismatch;
  if (capture.cut_short > 0)
    return fmt::format("{} packets are cut short; capture with tcpdump -s 0", capture.cut_short);
  if (capture.fragments > 0)
    return fmt::format("{} packets are IP fragments; make the camera's packets fit the MTU", capture.fragments);
  return "it needs a GigE Vision stream, or one in tau0's UDP format";
}

}  // namespace

StreamReader::StreamReader(const CapturedStream& stream, const Sensor& sensor, double rate_hz)
    : memory_(FrameRing::bytes_for(sensor.raw_bytes())),
      assembler_(FrameRing(memory_.bytes().data(), sensor.raw_bytes(), sensor.raw_rows()), rate_hz,
                 decoder_of(stream, sensor)) {}

bool StreamReader::take(const CapturedDatagram& datagram) noexcept {
  const Progress before = assembler_.writer().current();
  assembler_.take(datagram.bytes, {datagram.time_ns});
  const Progress& now = assembler_.writer().current();
  return now.number != before.number || now.epoch != before.epoch;
}

bool names_capture(const std::string& name) {
  return is_capture(split(name).path);
}

CapturedStream open_stream(const std::string& name, const Sensor& sensor, double rate_hz,
                           std::optional<std::uint32_t> topic) {
  const Name wanted = split(name);
  Capture capture = read_capture(wanted.path);
  std::vector<CapturedStream> found;
  std::vector<std::uint16_t> ports;
  std::string mismatch;
  for (auto& [destination, datagrams] : capture.streams) {
    CapturedStream stream{.port = destination.port, .topic = topic, .datagrams = std::move(datagrams)};
    const auto fits = [&](net::WireFormat format) {
      stream.format = format;
      return has_whole_frame(stream, sensor, rate_hz, mismatch);
    };
    if (!fits(net::WireFormat::mudpi) && !fits(net::WireFormat::gvsp)) continue;
    ports.push_back(stream.port);
    if (!wanted.port || stream.port == wanted.port) found.push_back(std::move(stream));
  }
  if (found.size() == 1) return std::move(found[0]);
  if (found.empty()) {
    throw InputError(fmt::format("{} has no whole frame of {} × {} {} pixels for sensor \"{}\"", name,
                                 sensor.raw_width(), sensor.raw_rows(), name_of(sensor.pixel_type), sensor.name),
                     ports.empty() ? why_no_frames(capture, mismatch)
                                   : fmt::format("such frames go to port {}", fmt::join(ports, ", ")));
  }
  throw InputError(fmt::format("{} has {} streams that fit sensor \"{}\", to ports {}", name, found.size(), sensor.name,
                               fmt::join(ports, ", ")),
                   ports.front() == ports.back() ? "keep one with tcpdump -r IN -w OUT dst host ADDRESS"
                                                 : fmt::format("pick one, as in '{}[{}]'", wanted.path, ports.front()));
}

}  // namespace tau0::sim
