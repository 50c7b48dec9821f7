// What the isio:// driver does within one process. tests/python/test_isio.py has it face the library's own programs.
#include <sys/stat.h>

#include <thread>

#include "drivers/isio/stream.hpp"
#include "rtc/server/controller/published_streams.hpp"
#include "tests/support/addresses.hpp"
#include "tests/support/systems.hpp"
#include "tests/support/testing.hpp"

namespace tau0::testing {
namespace {

std::string fresh_stream_name() {
  return fresh_address("isio").substr(isio::scheme.size());
}

TEST_SUITE_BEGIN("isio");

TEST_CASE("a write that has begun, or ended, during a read is noticed") {
  if (!has_scheme("isio")) return;
  const std::string name = fresh_stream_name();
  isio::create_stream(name, {.width = 4}, "test", isio::Existing::keep);
  const auto writer = isio::open_stream(name);
  const auto reader = isio::open_stream(name);
  const isio::Update update = reader->newest().value();
  CHECK(reader->has_kept(update));
  writer->begin_write();
  CHECK_FALSE(reader->has_kept(update));
  CHECK_FALSE(reader->newest());
  writer->end_write(7, std::nullopt);
  CHECK_FALSE(reader->has_kept(update));
  CHECK(reader->newest().value().frame == 7);
}

TEST_CASE("a circular buffer keeps a slice until the writer comes round") {
  if (!has_scheme("isio")) return;
  const std::string name = fresh_stream_name();
  isio::create_stream(name, {.width = 4, .slices = 3}, "test", isio::Existing::keep);
  const auto stream = isio::open_stream(name);
  const isio::Update update = stream->newest().value();
  for (std::uint32_t slice = 1; slice < 3; ++slice) {
    stream->begin_write();
    CHECK(stream->has_kept(update));
    stream->end_write(0, std::nullopt);
    CHECK(stream->has_kept(update));
    CHECK(stream->newest().value().slice == slice);
  }
  CHECK((stream->begin_write().data() == stream->slice(update.slice).data()));
  CHECK_FALSE(stream->has_kept(update));
}

TEST_CASE("a stream that came first is kept") {
  if (!has_scheme("isio")) return;
  const std::string name = fresh_stream_name();
  isio::create_stream(name, {.width = 4}, "first", isio::Existing::keep);
  isio::create_stream(name, {.width = 5}, "second", isio::Existing::keep);
  CHECK(isio::open_stream(name)->origin() == "first");
}

TEST_CASE("the umask holds for other threads' files while streams are created, and for the streams") {
  if (!has_scheme("isio")) return;
  using std::filesystem::perms;
  const std::string name = fresh_stream_name();
  const mode_t before = umask(027);
  std::atomic<bool> is_creating{true};
  const std::jthread creator([&] {
    for (int i = 0; i < 200; ++i) isio::create_stream(name, {.width = 4}, "test", isio::Existing::replace);
    is_creating = false;
  });
  const std::filesystem::path other = isio::path_of(name).replace_extension("other");
  perms seen = perms::none;
  do {
    create_directory(other);
    seen |= status(other).permissions();
    remove(other);
  } while (is_creating);
  CHECK(umask(before) == 027);
  CHECK(static_cast<unsigned>(seen & perms::all) == 0750);
  CHECK(static_cast<unsigned>(status(isio::path_of(name)).permissions()) == 0640);
}

TEST_CASE("published streams are kept for the next loop, unless its sizes differ") {
  if (!has_scheme("isio")) return;
  Config config;
  const std::string prefix = fresh_stream_name();
  config.telemetry.streams = std::string(isio::scheme) + prefix;
  const auto publish = [&](std::uint32_t slopes) {
    config.system = make_system({slopes_sensor(slopes)}, {3});
    Telemetry telemetry(config.system, config.telemetry, 0, false);
    Journal journal;
    const PublishedStreams streams(config, telemetry, journal);
    check_mentions(input_error_of([&] { const PublishedStreams second(config, telemetry, journal); }),
                   {"telemetry.streams", "another tau0"});
    telemetry.publish({.frame = slopes}, {}, {}, std::vector<float>(slopes), std::vector<float>(3));
  };
  publish(4);
  const auto first_slopes = isio::open_stream(prefix + "_slopes");
  const auto command = isio::open_stream(prefix + "_command0");
  publish(6);
  CHECK_FALSE(first_slopes->is_current());
  CHECK(isio::open_stream(prefix + "_slopes")->layout().width == 6);
  CHECK(command->is_current());
  CHECK(command->count() == 2);
  CHECK(command->newest().value().frame == 6);
}

TEST_SUITE_END();

}  // namespace
}  // namespace tau0::testing
