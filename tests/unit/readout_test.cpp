// Raw frames: their packing, their decoding row by row, and the order of the work on them.
#include <cstring>

#include "rtc/model/packed/band_plan.hpp"
#include "rtc/realtime/transport/decoded_source.hpp"
#include "rtc/realtime/transport/local_source.hpp"
#include "sim/raw_frame.hpp"
#include "tests/support/systems.hpp"
#include "tests/support/testing.hpp"

namespace tau0::testing {
namespace {

Frame decoded_whole(const Sensor& sensor, std::span<const std::byte> raw) {
  Frame image(sensor.frame_bytes());
  FrameDecoder(sensor).decode(raw.data(), image.data(), 0, sensor.raw_rows());
  return image;
}

void check_packing(Packing packing, const std::vector<std::uint8_t>& bytes, const std::vector<std::uint16_t>& pixels) {
  const Sensor sensor{.width = 4, .height = 1, .readout = Readout{packing, 4, 4}};
  CHECK(std::ranges::equal(decoded_whole(sensor, std::as_bytes(std::span(bytes))), std::as_bytes(std::span(pixels))));
  Frame sent;
  sim::make_raw_frame(sensor, std::as_bytes(std::span(pixels)), 0, sent);
  CHECK(std::ranges::equal(sent, std::as_bytes(std::span(bytes))));
}

TEST_CASE("known bytes of each packed format") {
  check_packing(Packing::mono12p, {0xbc, 0x3a, 0x12, 0x01, 0xf0, 0xff}, {0xabc, 0x123, 0x001, 0xfff});
  check_packing(Packing::mono12_packed, {0xab, 0x3c, 0x12, 0x00, 0xf1, 0xff}, {0xabc, 0x123, 0x001, 0xfff});
  check_packing(Packing::mono10p, {0xa7, 0x8a, 0x14, 0xc0, 0xff}, {0x2a7, 0x122, 0x001, 0x3ff});
  check_packing(Packing::mono10_packed, {0xa9, 0x23, 0x48, 0x00, 0x31, 0xff}, {0x2a7, 0x122, 0x001, 0x3ff});
}

TEST_CASE("a pixel is right once its rows have come, whatever the later bytes are") {
  for (unsigned seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    Random random(seed);
    Sensor sensor{.width = 4 * pick(random, 1, 40), .height = 2 * pick(random, 1, 9)};
    if (seed % 3 == 0) {
      sensor.readout = eight_amplifiers(sensor, pick(random, 0, 6));
    } else {
      sensor.readout = {.width = sensor.width + pick(random, 0, 3), .header_pixels = pick(random, 0, 50)};
      sensor.readout->pixels = round_up(sensor.readout->header_pixels + sensor.height * sensor.readout->width, 4U);
    }
    sensor.readout->packing = static_cast<Packing>(seed % packing_names.size());
    std::vector<std::uint16_t> image(sensor.pixel_count());
    for (std::uint16_t& pixel : image) pixel = static_cast<std::uint16_t>(pick(random, 0, 1023));
    Frame sent;
    sim::make_raw_frame(sensor, std::as_bytes(std::span(image)), seed, sent);

    FrameDecoder decoder(sensor);
    Frame raw(sent.size(), std::byte{0xff});
    std::vector<std::uint16_t> found(image.size(), UINT16_MAX);
    std::size_t wrong = 0;
    for (std::uint32_t rows = 1; rows <= sensor.raw_rows(); ++rows) {
      std::memcpy(raw.data(), sent.data(), divide_up<std::size_t>(rows * sent.size(), sensor.raw_rows()));
      decoder.decode(raw.data(), reinterpret_cast<std::byte*>(found.data()), rows - 1, rows);
      for (std::size_t i = 0; i < image.size(); ++i)
        wrong += found[i] != (sensor.rows_for(i) <= rows ? image[i] : UINT16_MAX) ? 1U : 0U;
    }
    CHECK(wrong == 0);
    CHECK(found == image);
  }
}

TEST_CASE("bands follow the order of arrival, and wait for the background") {
  Sensor sensor = grid_sensor(40, 6);
  sensor.readout = eight_amplifiers(sensor, 6);
  REQUIRE(sensor.raw_rows() == 121);
  const BandPlan plan(make_system({sensor}, {1}), {});
  CHECK(plan.bands.size() > 8);
  CHECK(plan.bands.front().rows <= 19);
  CHECK(plan.bands.back().subapertures == 80);
  CHECK(plan.pixel_range(plan.bands.back()) == std::pair<std::size_t, std::size_t>(114 * 240, 126 * 240));
  for (const Band& band : plan.bands) {
    const auto corners = std::span(plan.subaperture_pixel).subspan(band.first_subaperture, band.subapertures);
    CHECK(std::ranges::is_sorted(corners));
    const auto has_come = [&](std::uint32_t corner) {
      return std::max(sensor.rows_for(corner), sensor.rows_for(corner + 5 * 240)) <= band.rows;
    };
    CHECK(std::ranges::all_of(corners, has_come));
  }
  sensor.background_pixels = {0, 200 * 240};
  CHECK(BandPlan(make_system({sensor}, {1}), {}).bands.front().rows >= 41);
}

TEST_CASE("the ring of images has the raw ring's numbers, times and restarts") {
  Sensor sensor = grid_sensor(2, 4);
  sensor.readout = eight_amplifiers(sensor, 1);
  const auto camera =
      std::make_shared<LocalSource>(Sensor{.width = sensor.raw_width(), .height = sensor.raw_rows()}, 1000);
  DecodedSource source(camera, sensor);
  Random random(1);
  std::uint32_t number = UINT32_MAX - 30;
  for (int step = 0; step < 200; ++step) {
    if (step % 50 == 49) camera->writer() = FrameWriter(camera->ring(), 1000);
    const Frame image = random_frames({.sensors = {sensor}}, random)[0];
    const Frame raw = raw_frame(sensor, image);
    const bool is_whole = pick(random, 0, 3) > 0;
    REQUIRE(camera->write(number += pick(random, 1, 3), std::span(raw).first(raw.size() / (is_whole ? 1 : 2))));
    if (pick(random, 0, 3) > 0) continue;
    source.poll();
    const FrameRingHeader& theirs = camera->ring().header();
    const FrameRingHeader& own = source.ring().header();
    CHECK(std::tie(own.head, own.begun, own.origin, own.restarts) ==
          std::tie(theirs.head, theirs.begun, theirs.origin, theirs.restarts));
    CHECK(std::ranges::equal(own.slots, theirs.slots, [](const FrameSlot& one, const FrameSlot& other) {
      return one.progress == other.progress && one.first_pixel_ns == other.first_pixel_ns;
    }));
    if (!is_whole) continue;
    CHECK(source.ring().slot(number).last_pixel_ns == camera->ring().slot(number).last_pixel_ns);
    CHECK(std::memcmp(source.ring().pixels(number), image.data(), image.size()) == 0);
  }
}

}  // namespace
}  // namespace tau0::testing
