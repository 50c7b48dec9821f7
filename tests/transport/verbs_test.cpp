// What only rdma:// has, on a real or a Soft-RoCE device.
#include "drivers/rdma/connector.hpp"
#include "drivers/rdma/rdma.hpp"
#include "rtc/base/host_memory.hpp"
#include "tests/support/addresses.hpp"
#include "tests/support/systems.hpp"
#include "tests/support/testing.hpp"

namespace tau0::testing {
namespace {

struct Listening {
  Listening() { source->start(); }

  Sensor sensor = grid_sensor(2, 4);
  Endpoint endpoint{.address = fresh_address("rdma")};
  std::unique_ptr<Source> source = rdma::make_source(endpoint, sensor, nullptr);
};

TEST_SUITE_BEGIN("verbs");

TEST_CASE("a camera reaches the ring and nothing around it, and cannot read its pixels") {
  if (!has_scheme("rdma")) return;
  const Listening controller;
  const std::span<std::byte> ring = controller.source->ring().memory();
  const Pages local(ring.size());
  rdma::Connector connector(controller.endpoint.address, StreamShape::of(controller.sensor), local.bytes(), 4, [] {});
  const auto is_allowed = [&](std::ptrdiff_t offset, bool in_header, bool reads = false) {
    REQUIRE(eventually([&] { return connector.step() == rdma::Connector::State::fresh; }));
    const rdma::Grant& grant = connector.grant();
    const rdma::Region place{grant.header.address + static_cast<std::uint64_t>(offset),
                             in_header ? grant.header.key : grant.body.key};
    const std::uint64_t word = 7;
    rdma::Connection& connection = connector.connection();
    REQUIRE((reads ? connection.post_read(local.bytes().first(8), place)
                   : connection.post(std::array{rdma::Write{std::as_bytes(std::span(&word, 1)), place}})));
    REQUIRE(eventually([&] { return connection.completed() == 1 || connection.is_broken(); }));
    const bool has_passed = !connection.is_broken();
    connector.drop();
    return has_passed;
  };
  const auto size = static_cast<std::ptrdiff_t>(ring.size());
  CHECK(is_allowed(size - 8, false));
  CHECK(ring[ring.size() - 8] == std::byte{7});
  CHECK_FALSE(is_allowed(size - 7, false));
  CHECK_FALSE(is_allowed(-8, true));
  CHECK(is_allowed(0, true, true));
  CHECK_FALSE(is_allowed(size - 8, false, true));
}

TEST_CASE("a camera of another pixel type, and a mirror at a camera's address, are refused") {
  if (!has_scheme("rdma")) return;
  const Listening controller;
  const auto camera = rdma::make_camera(controller.endpoint, grid_sensor(2, 4, 0, PixelType::i16), 1000);
  check_mentions(input_error_of([&] { eventually([&] { return camera->connect(); }); }),
                 {"8 × 8 u16", "8 × 8 i16", "same configuration"});
  std::string said;
  const auto sink = rdma::make_sink(controller.endpoint, {"dm", 8});
  said = input_error_of([&] { sink->start(); });
  CHECK(eventually([&] {
    for (const std::string& line : sink->take_notices()) said += line;
    return said.find("commands for 8 actuators") != std::string::npos;
  }));
  CHECK_FALSE(sink->send(1, std::vector<float>(8)));
}

TEST_CASE("a camera that went silent without a word gives way to a new one [real time]") {
  if (!has_scheme("rdma")) return;
  const Listening controller;
  const auto first = rdma::make_camera(controller.endpoint, controller.sensor, 1000);
  REQUIRE(eventually([&] { return first->connect(); }));
  const auto second = rdma::make_camera(controller.endpoint, controller.sensor, 1000);
  REQUIRE(eventually([&] { return second->connect(); }));
  const Frame frame(controller.sensor.frame_bytes());
  second->begin(9, frame);
  CHECK(eventually(
      [&] { return Progress::unpack(HostMemory::load_acquire(controller.source->ring().header().head)).number == 9; }));
}

TEST_CASE("a taken port and an address without a device are named") {
  if (!has_scheme("rdma")) return;
  const Listening controller;
  const auto refusal = [&](const std::string& address) {
    return input_error_of([&] { rdma::make_source({.address = address}, controller.sensor, nullptr)->start(); });
  };
  check_mentions(refusal(controller.endpoint.address), {"in use", "pick another"});
  check_mentions(refusal("rdma://127.0.0.1:7471"), {"no RDMA device", "rdma link"});
}

TEST_SUITE_END();

}  // namespace
}  // namespace tau0::testing
