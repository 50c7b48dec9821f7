#include "drivers/shm/shm.hpp"

#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "tests/support/peek.hpp"
#include "tests/support/systems.hpp"
#include "tests/support/testing.hpp"

namespace tau0::testing {
namespace {

struct Names {
  std::string name = "test-" + std::to_string(getpid());
  std::filesystem::path file = "/dev/shm/tau0." + name;
  Random random{1};
  Sensor sensor = grid_sensor(2, 5);
  Frame frame = random_frames(make_system({sensor}, {1}), random)[0];
};

TEST_SUITE_BEGIN("shm");

TEST_CASE_FIXTURE(Names, "a camera waits for its controller, and finds it again after a restart") {
  const auto camera = shm::make_camera(name, sensor, 1000);
  CHECK_FALSE(camera->connect());
  for (std::uint32_t number = 0; number < 4; ++number) {
    auto source = shm::make_source(name, sensor);
    CHECK_FALSE(camera->connect());
    source->start();
    camera->begin(number, frame);
    camera->advance(3 * sensor.row_bytes() + 1);
    CHECK(rows_in(*source, number) == 3);
    camera->advance(frame.size());
    CHECK(rows_in(*source, number) == 10);
    CHECK(pixels_in(*source, number) == frame);

    source.reset();
    CHECK_FALSE(exists(file));
    camera->begin(++number, frame);  // Into the void.
    camera->advance(frame.size());
  }
}

TEST_CASE_FIXTURE(Names, "a segment left by a crash is replaced, and one in use is not") {
  std::ofstream(file) << std::string(100'000, 'x');
  const auto camera = shm::make_camera(name, sensor, 1000);
  CHECK_FALSE(camera->connect());
  const auto source = shm::make_source(name, sensor);
  source->start();
  CHECK(source->ring().header().head == 0);
  check_mentions(input_error_of([&] { shm::make_source(name, sensor); }), {name, "in use"});
  CHECK(camera->connect());
}

TEST_CASE_FIXTURE(Names, "a second camera, a camera of another shape and a bad name are refused") {
  const auto source = shm::make_source(name, sensor);
  source->start();
  const auto refusal = [&](const Sensor& other) {
    return input_error_of([&] { shm::make_camera(name, other, 1000)->connect(); });
  };
  check_mentions(refusal(grid_sensor(2, 5, 0, PixelType::i16)), {"10 × 10 u16", "10 × 10 i16"});
  const auto camera = shm::make_camera(name, sensor, 1000);
  CHECK(camera->connect());
  check_mentions(refusal(sensor), {"has a camera already"});
  for (const char* bad : {"", "a/b", "a b"})
    check_mentions(input_error_of([&] { shm::make_source(bad, sensor); }), {"needs a name"});
}

TEST_CASE_FIXTURE(Names, "a mirror gets the commands in order, and a slow one the newest that are left") {
  const Mirror mirror{"dm", 3};
  const auto link = shm::make_mirror(name, mirror);
  std::vector<float> command(3);
  link->connect();
  CHECK_FALSE(link->receive(command));
  const auto sink = shm::make_sink(name, mirror);
  link->connect();
  sink->send(7, std::vector{1.0F, 2.0F, 3.0F});
  CHECK(link->receive(command).value_or(0) == 7);
  CHECK(command == std::vector{1.0F, 2.0F, 3.0F});

  for (std::uint32_t number = 100; number < 120; ++number)
    sink->send(number, std::vector(3, static_cast<float>(number)));
  for (std::uint32_t number = 112; number < 120; ++number) {
    CHECK(link->receive(command).value_or(0) == number);
    CHECK(command == std::vector(3, static_cast<float>(number)));
  }
  CHECK_FALSE(link->receive(command));
}

TEST_CASE_FIXTURE(Names,
                  "a ring or a mailbox that loses its name raises an alarm, and leaves the name's next owner alone") {
  std::unique_ptr<Transport> first;
  SUBCASE("ring") {
    first = shm::make_source(name, sensor);
  }
  SUBCASE("mailbox") {
    first = shm::make_sink(name, {"dm", 3});
  }
  first->start();
  CHECK(first->alarm().empty());
  REQUIRE(remove(file));
  check_mentions(first->alarm(), {file.string(), "restart the controller", "RemoveIPC=no"});

  const auto second = shm::make_source(name, sensor);
  second->start();
  CHECK_FALSE(first->alarm().empty());
  first.reset();
  CHECK(second->alarm().empty());
  CHECK(shm::make_camera(name, sensor, 1000)->connect());
}

TEST_SUITE_END();

}  // namespace
}  // namespace tau0::testing
