// The window is read here as a card would, by the documented layout and without the product's reader.
#include "drivers/doorbell/doorbell.hpp"

#include <cstring>

#include "drivers/doorbell/window.hpp"
#include "kernels/cuda/cuda_engine.hpp"
#include "tests/host_gpu/host_gpu.hpp"
#include "tests/support/rig.hpp"
#include "tests/support/scratch.hpp"
#include "tests/support/testing.hpp"

namespace tau0::testing {
namespace {

constexpr std::size_t window_bytes = 0x3000;
constexpr std::size_t register_at = 0x1ff8;
constexpr std::size_t buffer_at = 0x2040;

template <class T>
T read_at(const std::string& window, std::size_t offset) {
  T value{};
  std::memcpy(&value, doorbell::Window(window, offset, sizeof value).bytes().data(), sizeof value);
  return value;
}

Endpoint endpoint_for(const std::string& window, std::optional<std::uint32_t> value = {},
                      DoorbellWriter rung_by = DoorbellWriter::automatic) {
  return {.address = "doorbell://" + window,
          .doorbell = {.offset = register_at, .value = value, .buffer_offset = buffer_at, .rung_by = rung_by}};
}

/// Of three actuators: a header of 64 bytes, and then slots of 128.
void check_entry(const std::string& window, std::uint64_t serial, std::uint64_t frame,
                 const std::vector<float>& command) {
  const std::size_t slot = buffer_at + 64 + serial % 8 * 128;
  CHECK(read_at<std::uint64_t>(window, buffer_at) == serial);
  CHECK(read_at<std::array<char, 8>>(window, buffer_at + 8) == std::array{'t', 'a', 'u', '0', 'c', 'm', 'd', '1'});
  CHECK(read_at<std::uint64_t>(window, slot) == serial);
  CHECK(read_at<std::uint64_t>(window, slot + 8) == frame);
  for (std::size_t a = 0; a < 3; ++a) CHECK(read_at<float>(window, slot + 64 + 4 * a) == command.at(a));
}

struct Bench {
  Scratch scratch;
  std::string window = scratch.write("window", std::string(window_bytes, '\0'));
  Mirror mirror{"dm", 3};
};

TEST_SUITE_BEGIN("doorbell");

TEST_CASE_FIXTURE(Bench, "the kernel posts and rings while the host thread stands still, but never for a held frame") {
  Random random(1);
  const System system = make_system({slopes_sensor(4)}, {3});
  auto engine = make_cuda_engine(system, open_host_gpu({}), std::chrono::hours(1));
  const auto sink = doorbell::make_sink(endpoint_for(window), mirror, engine->gpu());
  Rig rig(system, random_parameters(system, random), std::move(engine), {sink.get()});
  rig.start();
  for (std::uint64_t serial = 1; serial <= 10; ++serial) {
    check_entry(window, serial, serial - 1, rig.step(random_frames(system, random)).command);
  }
  Frames bad = random_frames(system, random);
  set_pixel(system.sensors[0], bad[0], 0, NAN);
  rig.recorder.is_blocked = true;
  CHECK(rig.step(bad).outcome() == "non_finite");
  CHECK(read_at<std::uint32_t>(window, register_at) == 10);

  const doorbell::Window bell_register(window, register_at, 4);
  rig.write(11, random_frames(system, random));
  CHECK(eventually(
      [&] { return std::atomic_ref(*reinterpret_cast<std::uint32_t*>(bell_register.bytes().data())) == 11; }));
  rig.recorder.is_blocked = false;
  check_entry(window, 11, 11, rig.recorder.next().command);
}

TEST_CASE_FIXTURE(Bench, "commands that the GPU's writes never bring to the card count as failed") {
  for (const bool reaches : {true, false}) {
    Random random(1);
    const System system = make_system({slopes_sensor(4)}, {3});
    auto engine = make_cuda_engine(system, open_host_gpu({.reaches_windows = reaches}), std::chrono::hours(1));
    const auto sink = doorbell::make_sink(endpoint_for(window), mirror, engine->gpu());
    Rig rig(system, random_parameters(system, random), std::move(engine), {sink.get()});
    rig.start();
    CHECK(rig.step(random_frames(system, random)).delivery.failed == !reaches);
  }
}

TEST_CASE_FIXTURE(Bench, "only the register and the buffer are written") {
  const auto sink = doorbell::make_sink(endpoint_for(window, 0xb311), mirror, nullptr);
  CHECK(read_at<std::uint32_t>(window, register_at) == 0);
  sink->send(77, std::vector{1.0F, 2.0F, 3.0F});
  check_entry(window, 1, 77, {1, 2, 3});
  CHECK(read_at<std::uint32_t>(window, register_at) == 0xb311);
  CHECK(read_text(window).erase(buffer_at, 64 + 8 * 128).erase(register_at, 4).find_first_not_of('\0') ==
        std::string::npos);
}

TEST_CASE_FIXTURE(Bench, "a GPU that cannot map the window leaves it to a thread, unless the kernel was asked for") {
  const auto gpu = open_host_gpu({.maps_windows = false});
  check_mentions(doorbell::make_sink(endpoint_for(window), mirror, gpu.get())->path(),
                 {"CPU thread", "cannot reach the window"});
  const Endpoint by_kernel = endpoint_for(window, {}, DoorbellWriter::kernel);
  check_mentions(input_error_of([&] { doorbell::make_sink(by_kernel, mirror, gpu.get()); }),
                 {"cannot reach", "rung_by"});
  check_mentions(input_error_of([&] { doorbell::make_sink(by_kernel, mirror, nullptr); }), {"--engine cuda"});
}

TEST_CASE_FIXTURE(Bench, "a window that will not do is named, and left as it was") {
  const auto refusal = [&](const Endpoint& endpoint) {
    return input_error_of([&] { doorbell::make_sink(endpoint, mirror, nullptr); });
  };
  check_mentions(refusal(endpoint_for(scratch / "uio9")), {"uio9", "No such file", "driver"});
  check_mentions(refusal(endpoint_for(window + "[1]")), {"no UIO device"});
  check_mentions(refusal(endpoint_for(scratch.write("small", std::string(0x2100, '\0')))),
                 {"has 8448 bytes", "0x2040", "buffer_offset"});
  const std::string precious(window_bytes, 'x');
  check_mentions(refusal(endpoint_for(scratch.write("matrix", precious))), {"hold something else"});
  Endpoint apart = endpoint_for(scratch / "matrix");
  apart.doorbell.buffer = window;
  check_mentions(refusal(apart), {"matrix", "hold something else"});
  CHECK(read_text(scratch / "matrix") == precious);
  Endpoint overlapping = endpoint_for(window);
  overlapping.doorbell.offset = buffer_at + 128;
  check_mentions(refusal(overlapping), {"in use", "overlap"});
  const auto first = doorbell::make_sink(endpoint_for(window), mirror, nullptr);
  check_mentions(refusal(endpoint_for(window)), {"in use", "other controller"});
}

TEST_SUITE_END();

TEST_CASE("a PCI card's window, as a resource file and through UIO" * doctest::test_suite("pci")) {
  if (variable("TAU0_IN_GUEST").empty())
    return skip("no card may be written to here; scripts/qualify rdma has an emulated one");
  const std::string memory = "/sys/bus/pci/devices/0000:00:10.0/resource2";
  constexpr std::size_t inverting_register = 4;
  const Mirror mirror{"dm", 3};
  for (const std::string window : {"/sys/class/uio/uio0/device/resource0", "/dev/uio0", "/dev/uio0[0]"}) {
    const auto value = static_cast<std::uint32_t>(window.size());
    const std::vector command{1.0F, 2.0F, static_cast<float>(value)};
    const Endpoint endpoint{
        .address = "doorbell://" + window,
        .doorbell = {.offset = inverting_register, .value = value, .buffer = memory, .buffer_offset = buffer_at}};
    doorbell::make_sink(endpoint, mirror, nullptr)->send(5, command);
    check_entry(memory, 1, 5, command);
    CHECK(read_at<std::uint32_t>(window, inverting_register) == ~value);
    check_mentions(input_error_of([&] { doorbell::Window(window, 1 << 20, 4); }), {"has 1048576 bytes"});
    check_mentions(input_error_of([&] { doorbell::make_card(endpoint, mirror); }), {"only on plain files"});
  }
  check_mentions(input_error_of([] { doorbell::Window("/dev/uio0[3]", 0, 4); }), {"/dev/uio0[3]", "/sys/class/uio"});
}

}  // namespace
}  // namespace tau0::testing
