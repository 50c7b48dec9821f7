// Whether the links carry the cameras' frames, and the memory the matrix, in the time that a frame has.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "rtc/tools/doctor/checks.hpp"

namespace tau0::doctor {
namespace {

constexpr double tight_link_share = 0.8;
constexpr double tight_read_share = 0.7;  // A frame takes up to 1.35 times as long as the read: docs/performance.md.
constexpr double ethernet_bytes = 38;     // Preamble, header, checksum and gap.
constexpr double ip_and_udp_bytes = 28;
constexpr double jumbo_mtu = 9000;
constexpr double busy_packets_per_s = 500e3;  // About half of what one core takes from a socket.

Status status_of_share(double share, double tight) {
  if (share > 1) return Status::problem;
  return share > tight ? Status::advice : Status::ok;
}

std::string allowance_text(const Requirements& needs) {
  return fmt::format("the {} of {:.0f} µs", needs.allowed_us() < needs.period_us() ? "budget" : "period",
                     needs.allowed_us());
}

/// One frame from each camera of a link, in the largest packets that fit.
struct Traffic {
  std::vector<std::string> cameras;
  double pixel_bytes = 0;
  double wire_bytes = 0;
  double socket_packets = 0;
  double largest_packet = 0;  ///< Of those that the configuration sets.

  void add(const Camera& camera, double mtu) {
    // MUDPI's header, GVSP's, or RoCE's with its checksum. RoCE's payload is a power of two.
    double headers = ip_and_udp_bytes + 32;
    if (camera.scheme != Scheme::udp) headers = ip_and_udp_bytes + (camera.scheme == Scheme::gige ? 8 : 16);
    double payload = std::max(1.0, std::min(mtu, camera.packet_bytes.value_or(mtu)) - headers);
    if (camera.scheme == Scheme::rdma) payload = std::min(4096.0, std::exp2(std::floor(std::log2(payload))));
    const double packets = std::ceil(camera.frame_bytes / payload);
    cameras.push_back(camera.name);
    pixel_bytes += camera.frame_bytes;
    wire_bytes += camera.frame_bytes + packets * (headers + ethernet_bytes);
    socket_packets += camera.uses_socket() ? packets : 0;
    largest_packet = std::max(largest_packet, camera.packet_bytes.value_or(0));
  }
};

void check_bus(Finding& finding, const Device& device, double pixel_bytes, const Requirements& needs) {
  if (!device.bus_bytes_per_s) return;
  const double time_us = 1e6 * pixel_bytes / *device.bus_bytes_per_s;
  const Status status = status_of_share(time_us / needs.allowed_us(), tight_link_share);
  if (status == Status::ok) return;
  finding.add(status,
              fmt::format("its PCIe link of {:.1f} GB/s needs {:.0f} µs for the pixels", *device.bus_bytes_per_s / 1e9,
                          time_us),
              "move " + device.name + " to a faster or wider PCIe slot");
}

void check_packets(Finding& finding, const NetworkCard& card, const Traffic& traffic, const Requirements& needs) {
  const std::string jumbo = fmt::format("ip link set {} mtu {:.0f}   # and likewise on the switches and the cameras",
                                        card.name, std::max(jumbo_mtu, traffic.largest_packet));
  const double packets_per_s = traffic.socket_packets * needs.rate_hz;
  if (!card.mtu) {
    finding.add(Status::unknown, "its MTU cannot be read, and is taken as 1500");
  } else if (traffic.largest_packet > *card.mtu) {
    finding.add(Status::problem,
                fmt::format("packets of {:.0f} bytes do not fit its MTU of {:.0f}", traffic.largest_packet, *card.mtu),
                jumbo);
  } else if (packets_per_s > busy_packets_per_s) {
    finding.add(Status::advice,
                fmt::format("one thread must take {:.1f} million packets a second", packets_per_s / 1e6),
                *card.mtu < jumbo_mtu ? jumbo : "use larger packets, or rdma://");
  }
}

Finding check_link(const NetworkCard& card, const Requirements& needs) {
  Traffic traffic;
  for (const Camera& camera : needs.cameras) {
    if (camera.interface == card.name) traffic.add(camera, card.mtu.value_or(1500));
  }
  const double bits_per_s = 8 * traffic.wire_bytes * needs.rate_hz;
  Finding finding{"link", Status::ok,
                  fmt::format("modelled: {} carries {:.3g} Gb/s with headers, for {}", card.name, bits_per_s / 1e9,
                              fmt::join(traffic.cameras, ", "))};
  finding.figures = {{Basis::modelled, "needed_bits_per_s", bits_per_s}};
  if (card.is_missing)
    return finding.add(Status::problem, "there is no such interface", R"(set "interface" to one that ip link shows)");
  if (card.state == "down" || card.state == "lowerlayerdown") {
    finding.add(Status::problem, "it is down", "ip link set " + card.name + " up   # and check the cable");
  } else if (!card.bits_per_s) {
    finding.add(Status::unknown, fmt::format("/sys/class/net/{}/speed gives no speed", card.name),
                "look it up with ethtool " + card.name + ", or on the host of a virtual card");
  } else {
    const double time_us = 8e6 * traffic.wire_bytes / *card.bits_per_s;
    const Status status = status_of_share(time_us / needs.allowed_us(), tight_link_share);
    const double enough = 8e6 * traffic.wire_bytes / needs.allowed_us() / tight_link_share;
    finding.add(status,
                fmt::format("at its {:g} Gb/s a frame is {:.0f} µs on the wire, against {}", *card.bits_per_s / 1e9,
                            time_us, allowance_text(needs)),
                status == Status::ok
                    ? ""
                    : fmt::format("use a link of {:.3g} Gb/s or more{}", enough / 1e9,
                                  traffic.cameras.size() > 1 ? ", or spread the cameras over more cards" : ""));
    finding.figures.push_back({Basis::stated, "link_bits_per_s", *card.bits_per_s});
    finding.figures.push_back({Basis::modelled, "transfer_us", time_us});
  }
  check_bus(finding, card, traffic.pixel_bytes, needs);
  check_packets(finding, card, traffic, needs);
  return finding;
}

/// For a camera whose frames come by no card that is known.
Finding check_unknown_link(const Camera& camera, const Requirements& needs) {
  Finding finding{
      "link", Status::ok,
      fmt::format("{} has {:.3g} Gb/s of pixels", camera.name, 8 * camera.frame_bytes * needs.rate_hz / 1e9)};
  if (camera.scheme == Scheme::none) {
    finding.add(Status::unknown, "it has no source", R"(give it a "source")");
  } else if (camera.is_unreachable) {
    const bool is_gige = camera.scheme == Scheme::gige;
    finding.add(Status::problem, (is_gige ? "no route leads to " : "no interface has the address of ") + camera.address,
                is_gige ? "give a card an address in the camera's network, with ip address add"
                        : "use an address that ip address shows, or add this one to a card");
  } else if (camera.interface.empty() && camera.scheme != Scheme::shm) {
    finding.add(Status::unknown, camera.address + " does not tell which card they come by",
                R"(listen on the card's own address; for a multicast group, set "interface")");
  } else {
    finding.found += ", which come from this machine by " + camera.address;
  }
  return finding;
}

Finding check_gpu_link(const Gpu& gpu, const Requirements& needs) {
  double bytes = 0;
  for (const Camera& camera : needs.cameras) bytes += camera.frame_bytes;
  Finding finding{
      "gpu_link", Status::ok,
      fmt::format("modelled: {:.3g} GB/s of pixels cross PCIe to {}", bytes * needs.rate_hz / 1e9, gpu.name)};
  if (!gpu.bus_bytes_per_s) return finding.add(Status::unknown, "the speed of its link cannot be read");
  check_bus(finding, gpu, bytes, needs);
  if (finding.status == Status::ok)
    finding.found += fmt::format(", whose link has up to {:.1f} GB/s", *gpu.bus_bytes_per_s / 1e9);
  return finding;
}

bool is_disturbed(const Facts& facts) {
  return facts.read && facts.read->lost_share > 0.1;
}

void cure_slow_read(Finding& finding, const Facts& facts, const Requirements& needs, double share) {
  if (is_disturbed(facts))
    finding.cures.push_back("first end the other work on CPU " + list_of(facts.engine_cores) + ", and measure again");
  if (needs.precision == Precision::f32) {
    finding.cures.push_back(
        fmt::format(R"("precision": "f16" halves the matrix{})", share > 2 ? ", which alone may not be enough" : ""));
  }
  if (!facts.gpu) finding.cures.emplace_back(R"("precision": "compressed" shrinks a smooth matrix many times over)");
  if (const std::size_t most = facts.layout.cores.size() - 1; !facts.gpu && facts.engine_cpus.size() < most)
    finding.cures.push_back(fmt::format("try more cores, up to --threads {}", most));
  finding.cures.push_back(fmt::format("use {} whose memory gives {:.0f} GB/s",
                                      facts.gpu ? "a GPU" : "a GPU or a processor",
                                      std::ceil(needs.read_bytes / needs.allowed_us() / tight_read_share / 1e3)));
}

Finding check_matrix(const Facts& facts, const Requirements& needs) {
  if (needs.precision == Precision::compressed) {
    return {"bandwidth", Status::unknown, "what each frame reads depends on how well the matrix compresses",
            "tau0 bench CONFIG --precision compressed measures it"};
  }
  Finding finding{
      "bandwidth", Status::ok,
      fmt::format("each frame reads {} of matrix, which in {} takes {:.1f} GB/s", bytes_text(needs.read_bytes),
                  allowance_text(needs), needs.read_bytes / needs.allowed_us() / 1e3)};
  finding.figures = {{Basis::stated, "allowed_us", needs.allowed_us()},
                     {Basis::modelled, "frame_bytes", needs.read_bytes}};
  double bytes_per_s = 0;
  if (facts.gpu && facts.gpu->peak_bytes_per_s) {
    bytes_per_s = *facts.gpu->peak_bytes_per_s;
    finding.add(Status::ok, fmt::format("not measured, but the GPU's memory peaks at {:.0f} GB/s", bytes_per_s / 1e9));
    finding.figures.push_back({Basis::stated, "peak_bytes_per_s", bytes_per_s});
  } else if (facts.gpu) {
    return finding.add(Status::unknown, "the GPU does not say how fast its memory is",
                       "tau0 bench --engine cuda measures it");
  } else if (facts.read) {
    bytes_per_s = 1e6 * facts.read->bytes / facts.read->time_us;
    finding.add(Status::ok, fmt::format("measured: the engine's cores read {} at {:.1f} GB/s",
                                        bytes_text(facts.read->bytes), bytes_per_s / 1e9));
    finding.figures.push_back({Basis::measured, "sample_bytes", facts.read->bytes});
    finding.figures.push_back({Basis::measured, "bytes_per_s", bytes_per_s});
    if (is_disturbed(facts))
      finding.found += fmt::format(", while other work had {:.0f}% of the time", 100 * facts.read->lost_share);
  } else {
    const Error why = facts.no_read.value_or(Error("it was not tried"));
    return finding.add(Status::unknown, fmt::format("no read was measured, since {}", why.what()), why.hint());
  }
  const double time_us = 1e6 * needs.read_bytes / bytes_per_s;
  const double share = time_us / needs.allowed_us();
  finding.add(
      status_of_share(share, tight_read_share),
      fmt::format("modelled: the multiply takes at least {:.0f} µs, {:.0f}% of that time", time_us, 100 * share));
  finding.figures.push_back({Basis::modelled, "multiply_us", time_us});
  if (finding.status != Status::ok) cure_slow_read(finding, facts, needs, share);
  return finding;
}

}  // namespace

Findings check_bandwidth(const Facts& facts, const Requirements& needs) {
  Findings findings;
  for (const NetworkCard& card : facts.cards) findings.push_back(check_link(card, needs));
  for (const Camera& camera : needs.cameras) {
    if (camera.interface.empty() || camera.interface == "lo") findings.push_back(check_unknown_link(camera, needs));
  }
  if (facts.gpu) findings.push_back(check_gpu_link(*facts.gpu, needs));
  findings.push_back(check_matrix(facts, needs));
  return findings;
}

}  // namespace tau0::doctor
