// What a client makes of the bytes of a batch of telemetry.
#include "rtc/formats/control/batch.hpp"
#include "tests/support/systems.hpp"
#include "tests/support/testing.hpp"

namespace tau0::control {
namespace {

template <class Value>
std::string wire_form(const Value& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

/// One entry of three slopes and one actuator, and its pixels. Each array is padded to 8 bytes.
std::string small_batch() {
  const std::string entry = wire_form(EntryHead{.frame = 7}) + wire_form(std::array<float, 6>{1, 2, 3, 0, 4, 0});
  const std::string pixels = wire_form(PictureHead{}) + wire_form(std::array<float, 4>{5, 6, 7, 0});
  const BatchHead head{.entries = 1,
                       .entry_bytes = static_cast<std::uint32_t>(entry.size()),
                       .pictures = 1,
                       .picture_bytes = pixels.size()};
  return wire_form(head) + entry + pixels;
}

TEST_SUITE("batch_reader") {
  TEST_CASE("the arrays of a batch are read from between their padding") {
    const BatchReader batch(small_batch());
    std::array<float, 3> slopes{};
    std::array<float, 1> command{};
    CHECK(batch.entry(0, slopes, command).frame == 7);
    CHECK((slopes == std::array<float, 3>{1, 2, 3}));
    CHECK(command[0] == 4);

    const System system = testing::make_system({testing::slopes_sensor(3)}, {1});
    const std::array<float, 3> pixels{5, 6, 7};
    CHECK(batch.head().picture_bytes == batch_picture_bytes(system));
    CHECK(std::ranges::equal(batch.picture(0, system).at(0), std::as_bytes(std::span(pixels))));
  }

  TEST_CASE("a batch that is cut short, or is of a smaller system, is refused") {
    const std::string bytes = small_batch();
    for (const std::size_t size : {std::size_t{0}, sizeof(BatchHead), bytes.size() - 1})
      CHECK_THROWS_WITH(BatchReader(bytes.substr(0, size)), "the controller's telemetry came cut short");

    const BatchReader batch(bytes);
    std::array<float, 7> slopes{};
    const char* misfit = "the controller's telemetry does not fit its system";
    CHECK_THROWS_WITH(static_cast<void>(batch.entry(0, slopes)), misfit);
    CHECK_THROWS_WITH(static_cast<void>(batch.picture(0, testing::make_system({testing::slopes_sensor(5)}, {1}))),
                      misfit);
  }
}

}  // namespace
}  // namespace tau0::control
