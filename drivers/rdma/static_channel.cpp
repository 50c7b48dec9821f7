// Both ends of rdma:// for a static sender, which never connects: it is configured with what the controller publishes.
#include <fmt/format.h>

#include <cstring>

#include "drivers/datagram/packet_camera.hpp"
#include "drivers/rdma/listener.hpp"
#include "drivers/rdma/rdma.hpp"
#include "drivers/rdma/sender_settings.hpp"
#include "drivers/rdma/static_receiver.hpp"
#include "drivers/rdma/unreliable_queue.hpp"
#include "rtc/realtime/transport/periodic_thread.hpp"

namespace tau0::rdma {
namespace {

constexpr std::uint32_t waiting_frames = 1024;
constexpr std::chrono::milliseconds upkeep_interval{10};

PageLayout layout_of(const Endpoint& endpoint, const Sensor& sensor) {
  return {sensor.raw_bytes(), endpoint.static_rdma.payload_bytes, endpoint.static_rdma.page_bits};
}

net::Address host_of(const Endpoint& endpoint) {
  net::Address host(endpoint.address);
  if (!host.is_ipv4()) throw InputError(fmt::format("a static sender needs IPv4, but found {}", endpoint.address));
  return host;
}

net::Address sender_of(const Endpoint& endpoint) {
  const net::Address host = host_of(endpoint);
  return with_context(R"("static.sender")", [&] { return host.peer(endpoint.static_rdma.sender); });
}

class StaticSource final : public Source {
 public:
  StaticSource(const Endpoint& endpoint, const Sensor& sensor, double rate_hz, bool has_gpu)
      : host_(host_of(endpoint)),
        sender_(sender_of(endpoint)),
        has_gpu_(has_gpu),
        receiver_(sensor, rate_hz, layout_of(endpoint, sensor)),
        id_(bound_id(channel_, host_)),
        domain_(id_->verbs),
        queue_(*id_, host_, domain_, waiting_frames),
        settings_{host_.host_text(), queue_.number(), domain_.expose_from_zero(receiver_.pages()),
                  layout_of(endpoint, sensor)},
        file_(endpoint.static_rdma.settings_file) {}

  void start() override {
    thread_.start(upkeep_interval, [this] { keep_up(); });
  }

  [[nodiscard]] FrameRing ring() const noexcept override { return receiver_.ring(); }
  void poll() noexcept override {
    const std::int64_t looked_ns = now_ns();
    std::span<const std::uint32_t> immediates;
    borrowed_.use([&](UnreliableQueue& queue) { immediates = queue.take_immediates(room_); });
    receiver_.poll(immediates, looked_ns);
  }
  [[nodiscard]] bool has_ignored(std::uint32_t number) const noexcept override { return receiver_.has_ignored(number); }

  [[nodiscard]] std::string_view timing_method() const noexcept override {
    return "the last look at the pages and the completion queue before the pixels came";
  }
  [[nodiscard]] std::string path() const override {
    return fmt::format(
        "from a static sender into pinned host memory{}, since only a CRC of the CPU's copy shows a "
        "frame to be whole",
        has_gpu_ ? ", and not the GPU's" : "");
  }
  std::vector<std::string> take_notices() override { return thread_.notices().take(); }
  std::string alarm() override {
    const std::scoped_lock lock(mutex_);
    return obstacle_.empty() ? receiver_.alarm() : obstacle_;
  }
  [[nodiscard]] Counters counters() const override { return receiver_.counters(); }

 private:
  void keep_up() {
    while (const std::optional<Event> event = channel_.next()) {
      if (event->type != RDMA_CM_EVENT_DEVICE_REMOVAL) continue;
      is_removed_ = true;
      set_obstacle("the RDMA device was removed; restart once it is back");
    }
    if (is_removed_ || (is_receiving_ && queue_.status() == IBV_WC_SUCCESS)) return;
    borrowed_.recall();
    if (std::exchange(is_receiving_, false)) {
      thread_.notices().post(fmt::format(R"(the RDMA device reports "{}"; check the sender's rkey and addresses)",
                                         ibv_wc_status_str(queue_.status())));
    }
    try {
      queue_.receive_from(sender_);
      borrowed_.lend(queue_);
      file_.publish(settings_);
    } catch (const Error& error) {
      return set_obstacle(fmt::format("no frame can come from the static sender: {}; {}", error.what(), error.hint()));
    }
    is_receiving_ = true;
    set_obstacle({});
    if (!std::exchange(is_announced_, true))
      thread_.notices().post(fmt::format("configure {} with {}", sender_.host_text(), settings_.text()));
  }

  void set_obstacle(std::string text) {
    const std::scoped_lock lock(mutex_);
    obstacle_ = std::move(text);
  }

  net::Address host_;
  net::Address sender_;
  bool has_gpu_;
  StaticReceiver receiver_;  // Before the domain, so that the card lets go of the memory first.
  Channel channel_;
  Id id_;  ///< It finds the device, and its port keeps a second controller from this one's file.
  Domain domain_;
  UnreliableQueue queue_;
  SenderSettings settings_;
  SenderSettingsFile file_;
  BorrowedHandle<UnreliableQueue> borrowed_;
  std::array<std::uint32_t, waiting_frames> room_{};
  bool is_receiving_ = false;
  bool is_announced_ = false;
  bool is_removed_ = false;
  std::mutex mutex_;
  std::string obstacle_;
  PeriodicThread thread_;
};

/// In its cuts the trailer is the metadata, and the leader is not sent.
class StaticCamera final : public net::PacketCamera {
 public:
  StaticCamera(const Endpoint& endpoint, const Sensor& sensor)
      : host_(host_of(endpoint)),
        path_(endpoint.static_rdma.settings_file),
        layout_(layout_of(endpoint, sensor)),
        packet_(layout_.payload_bytes),
        id_(bound_id(channel_, sender_of(endpoint).with_port(0))),
        domain_(id_->verbs),
        local_key_(domain_.pin(packet_.bytes())),
        queue_(*id_, sender_of(endpoint), domain_, 1) {}

  bool connect() override {
    std::optional<SenderSettings> found = SenderSettings::read(path_);
    if (found && found != settings_) {
      if (found->layout != layout_) {
        throw InputError(fmt::format("{} is for other frames or packets than this side's: {}", path_, found->text()),
                         "give both sides the same configuration");
      }
      queue_.send_to(host_, found->queue_pair);
    }
    settings_ = std::move(found);
    return settings_.has_value();
  }
  bool is_streaming() override { return connect(); }

  [[nodiscard]] net::WireFormat format() const noexcept override { return net::WireFormat::static_rdma; }
  net::Cut next_cut() override {
    constexpr std::size_t roce_header_bytes = 12 + 16 + 4;
    connect();
    return {layout_.frame_bytes, layout_.payload_bytes, roce_header_bytes, true};
  }

  void send(const net::Cut& cut, std::uint32_t number, std::span<const std::byte> pixels, std::size_t first,
            std::size_t end) override {
    if (!settings_) return;
    const std::uint32_t key = settings_->key;
    const std::uint32_t page = number % layout_.pages();
    const auto write = [&](std::size_t bytes, std::size_t offset, std::optional<std::uint32_t> immediate) {
      queue_.write(packet_.bytes().first(bytes), local_key_, {page * layout_.page_bytes() + offset, key}, immediate);
    };
    for (std::size_t packet = std::max<std::size_t>(first, 1); packet < end; ++packet) {
      if (const std::size_t bytes = cut.payload_bytes(packet); bytes > 0) {
        std::memcpy(packet_.bytes().data(), &pixels[cut.offset(packet)], bytes);
        write(bytes, cut.offset(packet), std::nullopt);
        continue;
      }
      const FrameMetadata metadata = metadata_of(number, pixels);
      metadata.encode(packet_.bytes().first(PageLayout::metadata_bytes));
      write(PageLayout::metadata_bytes, layout_.metadata_offset(), layout_.immediate(page, metadata.psn));
    }
  }

  void forward(std::span<const std::byte> /*datagram*/) override {
    throw Error("a static sender has no datagrams to forward");
  }

 private:
  [[nodiscard]] FrameMetadata metadata_of(std::uint32_t number, std::span<const std::byte> pixels) const noexcept {
    const auto packets = static_cast<std::uint32_t>(layout_.packets());
    return {.psn = (number * (packets + 1) + packets) & FrameMetadata::psn_mask,
            .crc = FrameCrc().add(pixels).value(),
            .bytes = pixels.size(),
            .number = static_cast<std::uint16_t>(number)};
  }

  net::Address host_;
  std::string path_;
  PageLayout layout_;
  Pages packet_;
  Channel channel_;
  Id id_;
  Domain domain_;
  std::uint32_t local_key_;
  UnreliableQueue queue_;
  std::optional<SenderSettings> settings_;  ///< While a controller publishes them.
};

}  // namespace

std::unique_ptr<Source> make_static_source(const Endpoint& endpoint, const Sensor& sensor, double rate_hz,
                                           GpuAccess* gpu) {
  return std::make_unique<StaticSource>(endpoint, sensor, rate_hz, gpu != nullptr);
}

std::unique_ptr<CameraLink> make_static_camera(const Endpoint& endpoint, const Sensor& sensor,
                                               std::size_t payload_bytes) {
  if (payload_bytes != 0 && payload_bytes != endpoint.static_rdma.payload_bytes) {
    throw InputError(fmt::format("--packet-bytes is {}, but this static sender's payloads have {}", payload_bytes,
                                 endpoint.static_rdma.payload_bytes),
                     R"(set "static.payload_bytes" instead)");
  }
  return std::make_unique<StaticCamera>(endpoint, sensor);
}

}  // namespace tau0::rdma
