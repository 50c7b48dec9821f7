// The cases with real telescope frames. Their data is not ours to publish, so these tests skip without it.
#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <csignal>
#include <numeric>

#include "drivers/udp/udp.hpp"
#include "sim/capture.hpp"
#include "tests/program/program.hpp"
#include "tests/support/addresses.hpp"
#include "tests/support/errors.hpp"

namespace tau0::testing {
namespace {

using std::filesystem::path;

struct Case {
  const char* name;
  std::vector<std::string> frames;

  [[nodiscard]] path folder() const { return path(option("cases")) / name; }
  [[nodiscard]] std::unique_ptr<ArrayFile> expected(const std::string& what) const {
    return ArrayFile::open(folder() / ("expected-" + what + ".npy"));
  }
};

std::vector<Case> cases() {
  return {{"mmt-sky", {"../../public/mmt_f5_sh_sky.fits"}},
          {"mmt-rotated", {"../../public/mmt_mmirs_sh_ref.fits"}},
          {"scexao-pyramid", {"frames.fits"}},
          {"eris-order", {"frames.fits"}},
          {"two-sensors", {"frames-image.fits", "frames-upstream.npy"}}};
}

bool has_cases() {
  if (std::filesystem::is_directory(option("cases"))) return true;
  skip("the cases are not in " + option("cases"));
  return false;
}

/// The case's configuration, with its files named by their full paths so that it can be changed and saved elsewhere.
nlohmann::json movable_config(const Case& sample) {
  auto entries = nlohmann::json::parse(read_text(sample.folder() / "config.json")).flatten();
  for (auto& entry : entries) {
    if (entry.is_string() && is_regular_file(sample.folder() / entry)) entry = sample.folder() / entry;
  }
  return entries.unflatten();
}

void check_case(const Case& sample, const std::string& engine, const std::string& precision) {
  INFO(sample.name, " on ", engine, " in ", precision);
  const Scratch scratch;
  auto config = movable_config(sample);
  config["reconstructor"]["precision"] = precision;
  std::vector<std::string> arguments{"process", precision == "f32" ? (sample.folder() / "config.json").string()
                                                                   : scratch.write("config.json", config.dump())};
  for (const std::string& file : sample.frames) arguments.push_back(sample.folder() / file);
  arguments.insert(arguments.end(), {"--out", scratch / "out", "--engine", engine});
  Tau0(arguments, engine == "cuda" ? Build::host_gpu : Build::real).ends_with(0);

  for (const std::string what : {"slopes", "commands"}) {
    const auto found = ArrayFile::open(scratch / ("out/" + what + ".fits"));
    const auto expected = sample.expected(what);
    CHECK(found->shape() == expected->shape());
    if (precision == "f16" && what == "commands") {
      CHECK(norm_error(found->read_all<float>(), expected->read_all<double>()) <= 1e-3);
    } else {
      CHECK(worst_error(found->read_all<float>(), expected->read_all<double>()) <= 1e-4);
    }
  }
}

/// Each command is one of three pixels over the frame's mean. The frames are cut from the file here, by their headers.
void check_gvsp_capture(const std::string& scheme) {
  const Scratch scratch;
  const std::string capture = path(option("cases")) / "gvsp-mono16.pcap";
  constexpr std::size_t pixels = std::size_t{64} * 32;
  constexpr std::array<std::size_t, 3> chosen{1, 1000, pixels - 1};
  std::vector<double> matrix(3 * pixels);
  for (std::size_t a = 0; a < 3; ++a) matrix[a * pixels + chosen.at(a)] = -1;
  scratch.write_array("matrix.npy", {3, pixels}, matrix);
  scratch.write_array("valid.npy", {32, 64}, {1});
  const auto addresses = fresh_addresses(scheme);
  const std::string config =
      scratch.write("config.json", fmt::format(R"({{"format": 1, "rate_hz": 25, "frame_timeout_us": 60000000,
      "sensors": [{{"name": "wfs", "type": "pixels", "width": 64, "height": 32, "valid": "valid.npy", "source": "{}"}}],
      "reconstructor": {{"matrix": "matrix.npy"}}, "controller": {{"gain": 1, "leak": 1}},
      "mirrors": [{{"name": "dm", "actuators": 3, "limit": 100, "sink": "{}"}}]}})",
                                               addresses[0], addresses[1]));
  Tau0 controller({"run", config, "--closed", "--frames", "8", "--engine", "cpu"});
  Tau0({"sim", config, "--replay", capture, "--lock-step", "--out", scratch / "out"}).ends_with(0);
  check_mentions(controller.ends_with(0), {"8 sent"});

  std::string bytes;
  const sim::Capture packets = sim::read_capture(capture);
  for (const auto& [destination, datagrams] : packets.streams) {
    for (const auto& datagram : datagrams) {
      if (destination.port == 50010 && datagram.bytes[4] == std::byte{3}) bytes += bytes_of(datagram.bytes).substr(8);
    }
  }
  const auto values =
      ArrayFile::open(scratch.write("frames.npy", npy_bytes("<u2", "(8, 2048)", bytes)))->read_all<double>();
  std::vector<double> expected;
  for (auto frame = std::span(values); !frame.empty(); frame = frame.subspan(pixels)) {
    const double mean = std::accumulate(frame.begin(), frame.begin() + pixels, 0.0) / pixels;
    for (const std::size_t pixel : chosen) expected.push_back(frame[pixel] / mean);
  }
  CHECK(worst_error(ArrayFile::open(scratch / "out/commands.fits")->read_all<float>(), expected) <= 1e-5);
}

TEST_SUITE_BEGIN("cases");

TEST_CASE("process reproduces every case, on the CPU engine and the host-run CUDA kernel") {
  if (!has_cases()) return;
  for (const Case& sample : cases()) {
    for (const char* engine : {"cpu", "cuda"}) {
      for (const char* precision : {"f32", "f16"}) check_case(sample, engine, precision);
    }
  }
}

TEST_CASE("the MMT's star, replayed over UDP into a running controller, gives the expected first command") {
  if (!has_cases()) return;
  const Scratch scratch;
  const Case sample = cases()[0];
  const auto addresses = fresh_addresses("udp");
  auto config = movable_config(sample);
  config["frame_timeout_us"] = 60'000'000;
  config["sensors"][0]["source"] = addresses[0];
  const std::string camera_only = scratch.write("camera.json", config.dump());  // This test is the mirror.
  config["mirrors"][0]["sink"] = addresses[1];
  const auto mirror = udp::make_mirror({.address = addresses[1]}, {"dm", 20});

  Tau0 controller({"run", scratch.write("config.json", config.dump()), "--closed", "--engine", "cpu"});
  controller.wait_for_output("ready");
  // With a small socket buffer the first frames may be held; the first command is the same whichever is sent.
  const Tau0 camera({"sim", camera_only, "--replay", sample.folder() / sample.frames[0], "--frames", "1000000",
                     "--readout-us", "50000"});
  std::vector<float> command(20);
  REQUIRE(eventually([&] { return mirror->receive(command).has_value(); }));
  CHECK(worst_error(command, sample.expected("commands")->read_all<double>()) <= 1e-4);
  controller.signal(SIGINT);
  controller.ends_with(0);
}

TEST_CASE("the capture of a GigE Vision camera replays") {
  if (has_cases()) check_gvsp_capture("udp");
}

TEST_SUITE_END();

TEST_CASE("the capture's very packets replay into gige://" * doctest::test_suite("cases-gige")) {
  if (has_cases() && has_scheme("gige")) check_gvsp_capture("gige");
}

}  // namespace
}  // namespace tau0::testing
