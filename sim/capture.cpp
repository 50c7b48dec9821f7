#include "sim/capture.hpp"

#include <fmt/format.h>
#include <pcap/pcap.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <memory>

#include "rtc/base/clock.hpp"
#include "rtc/base/error.hpp"
#include "rtc/base/memory_check.hpp"

namespace tau0::sim {
namespace {

LinkLayer layer_of(int type, const std::string& path) {
  switch (type) {
    case DLT_EN10MB: return LinkLayer::ethernet;
    case DLT_LINUX_SLL: return LinkLayer::cooked;
    case DLT_LINUX_SLL2: return LinkLayer::cooked_v2;
    case DLT_NULL:
    case DLT_LOOP: return LinkLayer::loopback;
    case DLT_RAW:
    case DLT_IPV4:
    case DLT_IPV6: return LinkLayer::raw_ip;
    default:
      throw InputError(fmt::format("{} was captured on {}, but needs Ethernet, loopback or \"any\"", path,
                                   pcap_datalink_val_to_description_or_dlt(type)));
  }
}

}  // namespace

bool is_capture(const std::string& path) {
  // pcap in micro- and nanoseconds, in both byte orders; and pcapng.
  constexpr std::array<std::uint32_t, 5> magics{0xa1b2'c3d4, 0xd4c3'b2a1, 0xa1b2'3c4d, 0x4d3c'b2a1, 0x0a0d'0d0a};
  std::uint32_t first = 0;
  std::error_code unknown;
  if (std::filesystem::is_regular_file(path, unknown))
    std::ifstream(path, std::ios::binary).read(reinterpret_cast<char*>(&first), sizeof first);
  return std::ranges::count(magics, first) > 0;
}

Capture read_capture(const std::string& path) {
  require_memory(1.5 * static_cast<double>(std::filesystem::file_size(path)), "replaying " + path,
                 "cut it shorter with editcap");
  std::array<char, PCAP_ERRBUF_SIZE> complaint{};
  const std::unique_ptr<pcap_t, decltype(&pcap_close)> file(
      pcap_open_offline_with_tstamp_precision(std::filesystem::absolute(path).c_str(), PCAP_TSTAMP_PRECISION_NANO,
                                              complaint.data()),
      pcap_close);
  if (!file) throw InputError(fmt::format("cannot read {}: {}", path, complaint.data()));
  const LinkLayer layer = layer_of(pcap_datalink(file.get()), path);

  Capture capture;
  pcap_pkthdr* header = nullptr;
  const u_char* data = nullptr;
  int status = 0;
  for (std::size_t count = 0; (status = pcap_next_ex(file.get(), &header, &data)) != PCAP_ERROR_BREAK; ++count) {
    if (status < 0) {
      throw InputError(fmt::format("cannot read {} after {} packets: {}", path, count, pcap_geterr(file.get())),
                       "editcap copies the part that is whole");
    }
    const ParsedPacket found = unwrap(layer, std::as_bytes(std::span(data, header->caplen)));
    if (found.kind == ParsedPacket::Kind::cut_short) ++capture.cut_short;
    if (found.kind == ParsedPacket::Kind::fragment) ++capture.fragments;
    if (found.kind != ParsedPacket::Kind::datagram) continue;
    const std::int64_t seconds = std::clamp<std::int64_t>(header->ts.tv_sec, 0, UINT32_MAX);
    capture.streams[found.destination].push_back(
        {seconds * ns_per_s + header->ts.tv_usec, {found.payload.begin(), found.payload.end()}});
  }
  return capture;
}

}  // namespace tau0::sim
