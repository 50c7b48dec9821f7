// The UDP source's rate beside that of a bare recvmmsg loop, in alternating rounds on loopback.
//   live:   a sender on another core sends as fast as it can, never more than a few frames ahead.
//   queued: the frames wait in the socket already, so that the receiver's own cost is all that is timed.
// A third receiver shows what the kernel alone charges for that which a controller cannot do without.
#include <fmt/format.h>
#include <sched.h>
#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <thread>

#include "drivers/datagram/socket.hpp"
#include "drivers/udp/udp.hpp"
#include "rtc/base/clock.hpp"
#include "rtc/base/error.hpp"
#include "rtc/base/host_memory.hpp"
#include "rtc/base/pages.hpp"

namespace tau0 {
namespace {

constexpr int rounds = 41;
constexpr std::size_t round_bytes = std::size_t{32} << 20;
constexpr std::size_t ahead_bytes = std::size_t{2} << 20;

void pin_to(int cpu) {
  cpu_set_t set;
  CPU_ZERO(&set);
  CPU_SET(static_cast<std::size_t>(cpu), &set);
  sched_setaffinity(0, sizeof set, &set);
}

Endpoint free_endpoint() {
  return {.address = "udp://" + net::reserve_loopback_address()};
}

/// It does not look at the datagrams. It takes them into the same few buffers; or, if it `Keeps` them, with their time
/// stamps and one behind the other into as much memory as a frame ring has.
template <bool Keeps>
class BareReceiver {
 public:
  BareReceiver(const Endpoint& endpoint, const Sensor& sensor, std::size_t payload_bytes)
      : socket_(net::open_socket(net::Address(endpoint.address))),
        packets_per_frame_(divide_up(sensor.frame_bytes(), payload_bytes)),
        stride_(payload_bytes + cache_line_bytes),
        places_(Keeps ? frame_slots * packets_per_frame_ : batch),
        memory_(places_ * stride_) {
    if (net::enlarge_buffer(socket_, net::Direction::receive, 2 * ahead_bytes) < 2 * ahead_bytes) {
      throw Error("the socket buffer is too small: sysctl net.core.rmem_max=4194304");
    }
    if (Keeps) net::set_option(socket_, SO_TIMESTAMPNS, 1);
    net::bind_to(socket_, net::Address(endpoint.address));
    lay_out();
  }

  /// Returns how many frames have come.
  std::uint64_t poll() {
    const int count = recvmmsg(socket_.get(), messages_.data(), batch, MSG_DONTWAIT, nullptr);
    if (count > 0) packets_ += static_cast<std::uint64_t>(count);
    if (count > 0 && Keeps) lay_out();
    return packets_ / packets_per_frame_;
  }

 private:
  static constexpr unsigned batch = 32;

  void lay_out() {
    for (std::size_t i = 0; i < batch; ++i) {
      parts_[i] = {&memory_.bytes()[(packets_ + i) % places_ * stride_], stride_};
      messages_[i].msg_hdr = {.msg_iov = &parts_[i],
                              .msg_iovlen = 1,
                              .msg_control = Keeps ? &notes_[i] : nullptr,
                              .msg_controllen = Keeps ? sizeof notes_[i] : 0};
    }
  }

  FileDescriptor socket_;
  std::size_t packets_per_frame_;
  std::size_t stride_;
  std::size_t places_;
  Pages memory_;
  std::array<iovec, batch> parts_{};
  std::array<std::array<std::uint64_t, 8>, batch> notes_{};
  std::array<mmsghdr, batch> messages_{};
  std::uint64_t packets_ = 0;
};

class OurReceiver {
 public:
  OurReceiver(const Endpoint& endpoint, const Sensor& sensor, std::size_t /*payload_bytes*/)
      : source_(udp::make_source(endpoint, sensor, 1000)) {
    source_->start();
  }

  std::uint64_t poll() {
    source_->poll();
    const FrameRing ring = source_->ring();
    const std::uint32_t newest = Progress::unpack(HostMemory::load_acquire(ring.header().head)).number;
    return newest +
           (Progress::unpack(HostMemory::load_acquire(ring.slot(newest).progress)).rows == ring.rows() ? 1 : 0);
  }

 private:
  std::unique_ptr<Source> source_;
};

template <class Receiver>
class Side {
 public:
  Side(const Sensor& sensor, std::size_t payload_bytes)
      : frame_(sensor.frame_bytes(), std::byte{1}),
        receiver_(endpoint_, sensor, payload_bytes),
        camera_(udp::make_camera(endpoint_, sensor, payload_bytes)) {}

  /// In Gb/s of pixels. No packet is lost, or it would not end.
  double rate(bool is_live) {
    const std::uint64_t ahead = std::max<std::size_t>(1, ahead_bytes / frame_.size());
    const std::uint64_t count = round_up(round_bytes / frame_.size(), ahead);
    const std::uint64_t end = received_ + count;
    const std::jthread sender([&] {
      pin_to(0);
      for (std::uint64_t frame = sent_; frame < end; sent_ = ++frame) {
        while (is_live ? frame - received_ > ahead : (end - frame) % ahead == 0 && received_ < frame) continue;
        camera_->begin(static_cast<std::uint32_t>(frame), frame_);
        camera_->advance(frame_.size());
      }
    });
    std::int64_t spent_ns = 0;
    while (received_ < end) {
      const std::uint64_t goal = is_live ? end : received_ + ahead;
      while (sent_ < (is_live ? received_ + 1 : goal)) sched_yield();
      const std::int64_t start_ns = now_ns();
      for (std::uint64_t got = 0; (got = receiver_.poll()) < goal;) {
        if (is_live && got != received_) received_ = got;
      }
      spent_ns += now_ns() - start_ns;
      received_ = goal;
    }
    return 8 * static_cast<double>(count * frame_.size()) / static_cast<double>(spent_ns);
  }

 private:
  Endpoint endpoint_ = free_endpoint();
  std::vector<std::byte> frame_;
  Receiver receiver_;
  std::unique_ptr<CameraLink> camera_;
  std::atomic<std::uint64_t> sent_{0};
  std::atomic<std::uint64_t> received_{0};
};

double quantile(std::vector<double> values, double share) {
  std::ranges::sort(values);
  return values.at(static_cast<std::size_t>(share * static_cast<double>(values.size() - 1)));
}

long peak_memory_kib() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss;
}

void compare(std::uint32_t side, std::size_t payload_bytes, bool is_live) {
  const Sensor sensor{.width = side, .height = side};
  Side<BareReceiver<false>> bare(sensor, payload_bytes);
  Side<BareReceiver<true>> keeping(sensor, payload_bytes);
  Side<OurReceiver> ours(sensor, payload_bytes);
  long before_kib = 0;
  std::vector<double> rates;
  std::vector<double> to_bare;
  std::vector<double> to_keeping;
  for (int round = -1; round < rounds; ++round) {
    const std::array found{bare.rate(is_live), ours.rate(is_live), keeping.rate(is_live)};
    if (round < 0) {
      before_kib = peak_memory_kib();
      continue;
    }
    rates.push_back(found[1]);
    to_bare.push_back(found[1] / found[0]);
    to_keeping.push_back(found[1] / found[2]);
  }
  const auto spread = [](const std::vector<double>& ratios) {
    return fmt::format("{:.2f} ({:.2f} to {:.2f})", quantile(ratios, 0.5), quantile(ratios, 0.25),
                       quantile(ratios, 0.75));
  };
  fmt::print("{:>4}² {:>7} {:>7} {:>6.1f}   {}   {} {:>11}\n", side, payload_bytes, is_live ? "live" : "queued",
             quantile(rates, 0.5), spread(to_bare), spread(to_keeping), peak_memory_kib() - before_kib);
}

}  // namespace
}  // namespace tau0

int main() try {
  tau0::pin_to(static_cast<int>(std::thread::hardware_concurrency()) - 1);
  fmt::print("frame payload    mode   Gb/s   to bare (quartiles)   to bare that keeps    KiB grown\n");
  for (const bool is_live : {true, false}) {
    for (const std::uint32_t side : {240U, 800U}) {
      for (const std::size_t payload_bytes : {1440U, 8192U}) tau0::compare(side, payload_bytes, is_live);
    }
  }
} catch (const std::exception& error) {
  static_cast<void>(std::fprintf(stderr, "error: %s\n", error.what()));
  return 1;
}
