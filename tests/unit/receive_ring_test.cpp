// The choice among the GPUDirect paths, and the flush rule: on the host-run GPU, with the test as the network card.
#include "drivers/rdma/receive_ring.hpp"

#include <sys/stat.h>

#include <cstring>
#include <deque>

#include "kernels/cuda/cuda_engine.hpp"
#include "rtc/base/error.hpp"
#include "rtc/base/host_memory.hpp"
#include "tests/host_gpu/host_gpu.hpp"
#include "tests/support/rig.hpp"
#include "tests/support/testing.hpp"

namespace tau0::testing {
namespace {

/// A region's address is where the test can write. By address, it reaches a GPU only with `has_peermem`: the GPU's
/// pixels are the first thing that it is asked for, and the host's come after that has failed.
struct Card final : rdma::MemoryRegistrar {
  rdma::Region expose(std::span<std::byte> memory, Access /*access*/) override {
    if (is_gpu_next && !has_peermem) {
      is_gpu_next = false;
      throw Error("Bad address");
    }
    exposed_bytes += memory.size();
    return {reinterpret_cast<std::uintptr_t>(memory.data())};
  }
  rdma::Region expose_dma_buf(const FileDescriptor& buffer, std::size_t offset, std::span<std::byte> memory,
                              Access access) override {
    if (!has_dma_buf) throw Error("Operation not supported");
    is_gpu_next = false;
    return expose(mappings.emplace_back(buffer.get(), offset + memory.size()).bytes().subspan(offset), access);
  }

  bool has_dma_buf = true;
  bool has_peermem = true;
  bool is_gpu_next = true;
  std::size_t exposed_bytes = 0;
  std::deque<Pages> mappings;
};

/// The controller's ring by the card's addresses.
FrameRing as_the_card_sees(const rdma::ReceiveRing& receiver) {
  // NOLINTBEGIN(performance-no-int-to-ptr)
  return receiver.ring().at(reinterpret_cast<std::byte*>(receiver.grant().header.address),
                            reinterpret_cast<std::byte*>(receiver.grant().body.address - sizeof(FrameRingHeader)),
                            RingLocation::host);
  // NOLINTEND(performance-no-int-to-ptr)
}

constexpr RemoteWrites ordered{.are_supported = true, .has_dma_buf = true, .are_ordered = true};
constexpr RemoteWrites flushable{.are_supported = true, .has_dma_buf = true, .can_flush = true};

TEST_SUITE_BEGIN("receive_ring");

TEST_CASE("dma-buf, else nvidia-peermem, else pinned host memory; and the path says why") {
  const Sensor sensor = grid_sensor(3, 4);
  const auto check = [&](const RemoteWrites& writes, bool card_has_dma_buf, bool has_peermem, RingLocation location,
                         std::initializer_list<std::string> words) {
    const auto gpu = open_host_gpu({.remote_writes = writes});
    Card card;
    card.has_dma_buf = card_has_dma_buf;
    card.has_peermem = has_peermem;
    const rdma::ReceiveRing receiver(sensor, gpu.get(), card);
    check_mentions(receiver.path(), words);
    CHECK(receiver.ring().location() == location);
    CHECK(receiver.grant().host_publishes == (location == RingLocation::pixels_on_gpu));
    CHECK(card.exposed_bytes == FrameRing::bytes_for(sensor.frame_bytes()));
  };
  check(ordered, true, true, RingLocation::gpu, {"GPU memory, by dma-buf", "no CPU"});
  check(ordered, false, true, RingLocation::gpu, {"by nvidia-peermem", "Operation not supported", "no CPU"});
  check({.are_supported = true, .are_ordered = true}, true, true, RingLocation::gpu,
        {"by nvidia-peermem", "exports none"});
  check(ordered, false, false, RingLocation::host,
        {"pinned host memory", "Operation not supported", "Bad address", "modprobe"});
  check({}, true, true, RingLocation::host, {"pinned host memory", "no GPUDirect"});
  check(flushable, true, false, RingLocation::pixels_on_gpu, {"by dma-buf", "flushes and publishes"});
  check(flushable, false, true, RingLocation::pixels_on_gpu, {"by nvidia-peermem", "flushes and publishes"});
  check({.are_supported = true, .has_dma_buf = true}, true, true, RingLocation::host,
        {"pinned host memory", "nor can flush"});
}

TEST_CASE("the configuration may forgo either") {
  const auto gpu = open_host_gpu({});
  Card card;
  CHECK(rdma::ReceiveRing(grid_sensor(3, 4), gpu.get(), card, GpuDirect::flush).grant().host_publishes);
  CHECK(rdma::ReceiveRing(grid_sensor(3, 4), gpu.get(), card, GpuDirect::off).ring().location() == RingLocation::host);
}

TEST_CASE("the kernel reads what the card wrote: at once if the GPU orders it, and else only after a flush") {
  struct Fed final : Source {
    [[nodiscard]] FrameRing ring() const noexcept override { return receiver->ring(); }
    [[nodiscard]] std::uint64_t activity() const noexcept override { return 0; }
    [[nodiscard]] std::string_view timing_method() const noexcept override { return {}; }
    std::optional<rdma::ReceiveRing> receiver;
  };
  for (const RemoteWrites& writes : {ordered, flushable}) {
    Random random(1);
    const System system = make_system({grid_sensor(3, 4)}, {5});
    const Parameters parameters = random_parameters(system, random);
    ReferenceModel model(system);
    model.adopt(parameters);
    const auto engine = make_cuda_engine(system, open_host_gpu({.remote_writes = writes}), std::chrono::hours(1));
    Card card;
    Fed source;
    rdma::ReceiveRing& receiver = source.receiver.emplace(system.sensors[0], engine->gpu(), card);
    Recorder recorder;
    Wiring wiring(system, {&source}, {}, recorder);
    engine->stage(parameters);
    engine->start(wiring, {});

    FrameWriter camera(as_the_card_sees(receiver), 1000);
    for (std::uint16_t number = 0; number < 12; ++number) {
      const Frame frame = random_frames(system, random)[0];
      CHECK(camera.begin(number, 0));
      std::memcpy(camera.pixels().data(), frame.data(), frame.size());
      if (writes.are_ordered) {
        camera.publish(frame.size(), 0);
      } else {
        CHECK(std::memcmp(receiver.ring().pixels(number), frame.data(), frame.size()) != 0);
        receiver.take(std::vector<rdma::Mark>{{number, 0}, {number, 5}, {number, 12}}, 0);
      }
      model.measure(0, frame.data());
      model.control();
      CHECK(worst_error(recorder.next().command, model.command()) <= 1e-4);
    }
    engine->stop();
    CHECK(Progress::unpack(receiver.header().head).number == 11);
  }
}

TEST_CASE("a late or impossible mark publishes nothing, and a frame is timed only by its own") {
  const auto gpu = open_host_gpu({.remote_writes = flushable});
  Card card;
  rdma::ReceiveRing receiver(grid_sensor(3, 4), gpu.get(), card);
  FrameWriter camera(as_the_card_sees(receiver), 1000);
  CHECK(camera.begin(0x1'0001, 0));
  receiver.take(std::array{rdma::Mark{1, 0}}, 100);
  CHECK(camera.begin(0x1'0009, 0));
  receiver.take(std::vector<rdma::Mark>{{1, 12}, {9, 0}, {9, 13}}, 200);
  CHECK(receiver.ring().slot(9).progress == Progress{0x1'0009, 1, 0}.pack());
  CHECK(receiver.arrival_of(0x1'0001).first_pixel_ns == 100);
  CHECK(receiver.arrival_of(0x1'0001).last_pixel_ns == 200);
  CHECK(receiver.arrival_of(0x1'0009).first_pixel_ns == 0);
  CHECK(receiver.arrival_of(0x1'0401).first_pixel_ns == 0);
}

TEST_CASE("a handshake may be padded, but not cut short") {
  const rdma::Message welcome{rdma::Message::Kind::welcome, StreamShape::of(grid_sensor(3, 4)), {{1, 2}, {3, 4}, true}};
  std::vector<std::byte> bytes = rdma::encode(welcome);
  CHECK_FALSE(rdma::decode(std::span(bytes).first(bytes.size() - 1)));
  bytes.resize(196);
  CHECK((rdma::decode(bytes) == welcome));
  bytes[9] = std::byte{2};
  CHECK(rdma::decode(bytes).value_or(welcome).version == 2);
}

TEST_SUITE_END();

}  // namespace
}  // namespace tau0::testing
