// tau0 sim and tau0 run as two processes, with a network between them. Every command that the simulator's mirror gets
// is compared with what tau0 process makes of the same frames.
#include "sim/network.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <cmath>
#include <csignal>
#include <numeric>

#include "tests/program/program.hpp"
#include "tests/support/addresses.hpp"
#include "tests/support/packets.hpp"
#include "tests/support/systems.hpp"

namespace tau0::testing {
namespace {

constexpr std::size_t actuators = 7;
using Rows = std::vector<std::vector<float>>;
using Arguments = std::vector<std::string>;

Rows read_rows(const std::string& path) {
  const std::vector<float> values = ArrayFile::open(path)->read_all<float>();
  Rows rows;
  for (std::size_t at = 0; at < values.size(); at += actuators) rows.emplace_back(&values[at], &values[at] + actuators);
  return rows;
}

/// A system with one camera of 32 × 32 pixels, and random frames for it.
class Bench {
 public:
  Bench(const std::string& scheme, std::size_t count, Build build = Build::real) : build_(build) {
    std::vector<double> matrix(actuators * 32);
    for (double& entry : matrix) entry = std::uniform_real_distribution(-1.0, 1.0)(random_);
    scratch.write_array("matrix.npy", {actuators, 32}, matrix);
    const auto addresses = fresh_addresses(scheme);
    config = scratch.write("config.json", fmt::format(R"({{"format": 1, "rate_hz": 1000, "frame_timeout_us": 100000000,
        "sensors": [{{"name": "wfs", "type": "shack-hartmann", "width": 32, "height": 32, "window": 8,
                     "grid": {{"count": [4, 4]}}, "source": "{}"}}],
        "reconstructor": {{"matrix": "matrix.npy"}}, "controller": {{"gain": 0.4, "leak": 0.1}},
        "mirrors": [{{"name": "dm", "actuators": {}, "limit": 100, "sink": "{}"}}]}})",
                                                      addresses[0], actuators, addresses[1]));
    while (frames.size() < count) frames.push_back(random_frames(make_system({grid_sensor(4, 8)}, {1}), random_)[0]);
  }

  void start_controller(std::size_t frame_limit) {
    controller.emplace(Arguments{"run", config, "--closed", "--frames", std::to_string(frame_limit), "--engine",
                                 engine(), "--out", scratch / "run"},
                       build_);
    controller->wait_for_output("ready");
  }
  nlohmann::json report() {
    controller->ends_with(0);
    return read_report(scratch / "run");
  }

  /// The commands that came, with NaN for none.
  Rows simulate(const std::string& replay, const Arguments& more = {}) {
    Arguments arguments{"sim", config, "--lock-step", "--out", scratch / "sim", "--replay", replay};
    arguments.insert(arguments.end(), more.begin(), more.end());
    said = Tau0(arguments).ends_with(0);
    return read_rows(scratch / "sim/commands.fits");
  }
  Rows process(const std::vector<Frame>& chosen) {
    Tau0({"process", config, file_of(chosen), "--engine", engine(), "--out", scratch / "process"}, build_).ends_with(0);
    return read_rows(scratch / "process/commands.fits");
  }
  [[nodiscard]] std::string file_of(const std::vector<Frame>& chosen) const {
    std::string bytes;
    for (const Frame& frame : chosen) bytes += bytes_of(frame);
    return scratch.write("frames.npy", npy_bytes("<u2", fmt::format("({}, 32, 32)", chosen.size()), bytes));
  }

  Scratch scratch;
  std::string config;
  std::vector<Frame> frames;
  std::optional<Tau0> controller;
  std::string said;

 private:
  [[nodiscard]] std::string engine() const { return build_ == Build::real ? "cpu" : "cuda"; }

  Build build_;
  Random random_{3};
};

void check_lossy_network(const std::string& scheme) {
  constexpr std::size_t count = 400;
  Bench bench(scheme, count);
  sim::Network network({.loss = 0.01, .reorder = 0.1, .duplicate = 0.05, .seed = 42}, 0);
  std::vector<bool> is_whole;
  std::vector<Frame> whole;
  std::uint64_t lost_packets = 0;
  const net::Cut cut{2048, 128, 0, scheme == "gige"};
  for (sim::FrameTransit transit; const Frame& frame : bench.frames) {
    network.carry(cut, {32, 0}, transit);
    is_whole.push_back(transit.is_whole);
    if (transit.is_whole) whole.push_back(frame);
    for (std::size_t packet = 0; packet < cut.count(); ++packet) {
      if (std::ranges::count(transit.arrivals, packet, &sim::PacketArrival::packet) == 0) ++lost_packets;
    }
  }
  REQUIRE((is_whole.front() && is_whole.back() && whole.size() < count - 30));

  bench.start_controller(count);
  const Rows found = bench.simulate(bench.file_of(bench.frames), {"--packet-bytes=128", "--loss=0.01", "--reorder=0.1",
                                                                  "--duplicate=0.05", "--seed=42"});
  check_mentions(bench.said, {fmt::format("{} frames came whole, and {} did not", whole.size(), count - whole.size())});
  Rows answered;
  for (std::size_t frame = 0; frame < count; ++frame) {
    CHECK(std::isnan(found.at(frame)[0]) != is_whole[frame]);
    if (is_whole[frame]) answered.push_back(found[frame]);
  }
  CHECK(answered == bench.process(whole));
  const auto report = bench.report();
  CHECK(report["frames"] ==
        nlohmann::json{
            {"total", count}, {"sent", whole.size()}, {"held", count - whole.size()}, {"dropped", 0}, {"late", 0}});
  const auto& counters = report["sensors"][0]["counters"];
  CHECK(counters["lost_on_wire"] == lost_packets);
  CHECK(counters["socket_overflow"] == 0);
  CHECK(counters["duplicate"] > 0);
}

/// The camera and the mirror end after the first half, and start again with frame 0.
nlohmann::json check_restart(Bench& bench) {
  const auto middle = bench.frames.begin() + std::ssize(bench.frames) / 2;
  bench.start_controller(bench.frames.size());
  Rows found = bench.simulate(bench.file_of({bench.frames.begin(), middle}));
  bench.controller->wait_for_output("alarm: sensor \"wfs\" fell silent");
  for (auto& row : bench.simulate(bench.file_of({middle, bench.frames.end()}))) found.push_back(std::move(row));
  CHECK(found == bench.process(bench.frames));
  auto report = bench.report();
  CHECK(report["frames"]["sent"] == bench.frames.size());
  CHECK(report["sensors"][0]["counters"]["camera_restarts"] == 1);
  CHECK(report["sensors"][0]["silences"] >= 1);
  CHECK(report["latency_us"]["last_pixel"]["min"] > 0);
  return report;
}

void check_capture(const std::string& scheme, bool is_gvsp) {
  Bench bench(scheme, 6);
  std::vector<CapturedPacket> packets;
  for (std::uint32_t i = 0; i < 6; ++i) {
    const Frame& frame = bench.frames[i];
    for (Datagram& packet : is_gvsp ? gvsp_packets_of(frame, (65532 + i) % 65535 + 1, 500, {32, 32})
                                    : packets_of(frame, UINT32_MAX - 2 + i, 500)) {
      packets.push_back({i * 1000, 6000, std::move(packet)});
    }
  }
  bench.start_controller(6);
  CHECK(bench.simulate(bench.scratch.write("capture", capture_of(packets, {.is_pcapng = is_gvsp}))) ==
        bench.process(bench.frames));
  CHECK(bench.report()["frames"]["sent"] == 6);
}

TEST_SUITE_BEGIN("network");

TEST_CASE("with loss, reordering and duplicates, whole frames give exact commands and the others are held") {
  check_lossy_network("udp");
}

TEST_CASE("a silent camera raises an alarm, and the loop goes on when it is back") {
  Bench bench("shm", 20);
  check_restart(bench);
}

TEST_CASE("captures of both formats replay over links of either kind") {
  for (const char* scheme : {"udp", "shm"}) {
    for (const bool is_gvsp : {false, true}) check_capture(scheme, is_gvsp);
  }
}

TEST_CASE("the GPU kernel rings a configured doorbell for the simulated card") {
  Bench bench("shm", 10, Build::host_gpu);
  bench.scratch.write("window", std::string(4096, '\0'));
  bench.scratch.write("buffer", std::string(4096, '\0'));
  auto config = nlohmann::json::parse(read_text(bench.config));
  config["mirrors"][0]["sink"] = "doorbell://window";
  config["mirrors"][0]["doorbell"] = {{"offset", "0x40"}, {"value", 1}, {"buffer", "buffer"}, {"rung_by", "kernel"}};
  bench.scratch.write("config.json", config.dump());
  CHECK(check_restart(bench)["mirrors"][0]["path"] == "rung by the GPU kernel itself");
}

TEST_CASE(
    "no command comes back sooner than the link and the fibre allow, with several frames in the fibre [real time]") {
  Bench bench("shm", 30);
  bench.start_controller(30);
  const std::string said = Tau0({"sim", bench.config, "--replay", bench.file_of(bench.frames), "--readout-us=0",
                                 "--link-gbps=0.04", "--fibre-km=1000"})
                               .ends_with(0);
  check_mentions(said, {"a frame takes 832.0 µs on 0.04 Gb/s", "1000 km of fibre add 4900.0 µs"});
  const std::string lead = "first pixel: min ";
  CHECK(std::stod(said.substr(said.find(lead) + lead.size())) >= 832 + 4900);
  CHECK(bench.report()["frames"]["held"] == 0);
}

TEST_CASE("what the simulator cannot do is refused") {
  Bench bench("shm", 1);
  const auto refusal = [&](Arguments arguments) {
    arguments.insert(arguments.begin(), {"sim", bench.config});
    return Tau0(arguments).ends_with(2);
  };
  check_mentions(refusal({"--loss", "1%"}), {"--loss", "0.01 for 1%"});
  check_mentions(refusal({"--loss", "0.01"}), {"udp:// or gige://", "wfs"});
  check_mentions(refusal({"--out", bench.scratch / "out"}), {"--out", "--frames"});
  const std::string capture =
      bench.scratch.write("capture", capture_of({{0, 1, packets_of(bench.frames[0], 1, 4000)[0]}}));
  check_mentions(refusal({"--replay", capture, "--frames", "2"}), {"played once", "has 1"});
  check_mentions(refusal({"--replay", capture, "--fibre-km", "2"}), {"as it was recorded"});
  check_mentions(refusal({"--link-gbps", "0.01"}), {"--link-gbps", "every 1000 µs", "faster link"});
  check_mentions(Tau0({"demo", "bench-sh", "--engine=cpu", "--loss=0.1"}).ends_with(2), {"--transport udp"});
}

TEST_CASE("a static sender's keys are checked before any device is opened") {
  const Bench bench("shm", 0);
  auto config = nlohmann::json::parse(read_text(bench.config));
  config["sensors"][0]["source"] = "rdma://127.0.0.1:7471";
  config["sensors"][0]["static"] = {{"sender", "127.0.0.2"}, {"settings_file", "sender.json"}};
  const auto refusal = [&](const char* change, bool adds_sensor = false) {
    auto changed = config;
    auto& sensor = adds_sensor ? changed["sensors"].emplace_back(config["sensors"][0]) : changed["sensors"][0];
    sensor.merge_patch(nlohmann::json::parse(change));
    return Tau0({"run", bench.scratch.write("changed.json", changed.dump()), "--engine=cpu"}).ends_with(2);
  };
  check_mentions(refusal(R"({"static": {"payload_bytes": 1400}})"), {"static.payload_bytes", "multiple of 128"});
  check_mentions(refusal(R"({"static": {"page_bits": 10}})"), {"static.page_bits", "8 or 12"});
  check_mentions(refusal(R"({"gpudirect": "flush"})"), {"gpudirect", "GPU's memory"});
  bench.scratch.write_array("matrix.npy", {actuators, 64}, {1});
  check_mentions(refusal(R"({"name": "other", "source": "rdma://127.0.0.1:7472"})", true), {"a file of its own"});
}

TEST_CASE("without an RDMA device, the cure is named") {
  if (std::filesystem::exists("/sys/class/infiniband")) return;
  const Scratch scratch;
  const std::string config = init_bench(scratch, {"rdma://127.0.0.1:7471", "rdma://127.0.0.1:7472"});
  for (const char* command : {"run", "sim"}) {
    check_mentions(Tau0({command, config}).ends_with(2), {"sensors[0].source", "no RDMA device", "hint: ", "install"});
  }
}

TEST_SUITE_END();
TEST_SUITE_BEGIN("gige");

TEST_CASE("over GigE Vision too, whole frames give exact commands, and captures replay") {
  if (!has_scheme("gige")) return;
  check_lossy_network("gige");
  for (const bool is_gvsp : {false, true}) check_capture("gige", is_gvsp);
}

TEST_CASE("the simulator plays a triggered, big-endian camera") {
  if (!has_scheme("gige")) return;
  Bench bench("gige", 10);
  auto config = nlohmann::json::parse(read_text(bench.config));
  config["sensors"][0]["camera"] = {{"trigger", "Line1"}, {"big_endian", true}};
  bench.scratch.write("config.json", config.dump());
  bench.start_controller(10);
  CHECK(bench.simulate(bench.file_of(bench.frames), {"--packet-bytes=128", "--reorder=0.1", "--duplicate=0.1"}) ==
        bench.process(bench.frames));
}

TEST_CASE("a GigE Vision camera is set to each packed format, and sends a header row") {
  if (!has_scheme("gige")) return;
  for (const char* format : {"Mono10p", "Mono12p", "Mono10Packed", "Mono12Packed"}) {
    CAPTURE(format);
    Bench bench("gige", 3);
    for (Frame& frame : bench.frames) {
      for (std::size_t high = 1; high < frame.size(); high += 2) frame[high] &= std::byte{3};
    }
    auto config = nlohmann::json::parse(read_text(bench.config));
    config["sensors"][0].update({{"camera", {{"pixel_format", format}}}, {"readout", {{"header_rows", 1}}}});
    bench.scratch.write("config.json", config.dump());
    bench.start_controller(3);
    CHECK(bench.simulate(bench.file_of(bench.frames), {"--packet-bytes=128", "--reorder=0.1"}) ==
          bench.process(bench.frames));
  }
}

TEST_SUITE_END();
TEST_SUITE_BEGIN("rdma");

TEST_CASE("over RDMA every command is right, across a restart of the camera and the mirror") {
  if (!has_scheme("rdma")) return;
  Bench bench("rdma", 200);
  const auto report = check_restart(bench);
  check_mentions(bench.controller->output(), {"into pinned host memory, since the engine waits on the CPU"});
  check_mentions(report["sensors"][0].dump(), {"pinned host memory", "completion queue"});
}

TEST_CASE("and with the ring in the memory of the host-run GPU") {
  if (!has_scheme("rdma")) return;
  Bench bench("rdma", 12, Build::host_gpu);
  check_mentions(check_restart(bench)["sensors"][0]["path"], {"into GPU memory"});
}

/// The simulator's camera becomes a static sender on the same device.
void make_static(Bench& bench) {
  auto config = nlohmann::json::parse(read_text(bench.config));
  config["sensors"][0]["static"] = {
      {"sender", variable("TAU0_RDMA_HOST")}, {"settings_file", "sender.json"}, {"payload_bytes", 256}};
  bench.scratch.write("config.json", config.dump());
}

void check_static_sender(std::size_t count, Build build) {
  Bench bench("rdma", count, build);
  make_static(bench);
  sim::Network network({.loss = 0.03, .reorder = 0.1, .duplicate = 0.05, .seed = 42}, 0);
  const net::Cut cut{2048, 256, 0, true};
  std::vector<bool> is_whole;
  std::vector<Frame> whole;
  for (sim::FrameTransit transit; const Frame& frame : bench.frames) {
    network.carry(cut, {32, 0}, transit);
    const bool has_metadata = std::ranges::count(transit.arrivals, cut.count() - 1, &sim::PacketArrival::packet) > 0;
    is_whole.push_back(transit.is_whole && has_metadata);
    if (is_whole.back()) whole.push_back(frame);
  }
  REQUIRE((is_whole.front() && is_whole.back() && whole.size() < count - count / 10));

  bench.start_controller(count);
  const Rows found =
      bench.simulate(bench.file_of(bench.frames), {"--loss=0.03", "--reorder=0.1", "--duplicate=0.05", "--seed=42"});
  Rows answered;
  for (std::size_t frame = 0; frame < count; ++frame) {
    CHECK(std::isnan(found.at(frame)[0]) != is_whole[frame]);
    if (is_whole[frame]) answered.push_back(found[frame]);
  }
  CHECK(answered == bench.process(whole));
  const auto report = bench.report();
  CHECK(report["frames"]["sent"] == whole.size());
  CHECK(report["sensors"][0]["counters"]["whole_frames"] == whole.size());
  CHECK(report["sensors"][0]["counters"]["lost_packet"] > 0);
  check_mentions(report["sensors"][0]["path"], {"pinned host memory", build == Build::real ? "CRC" : "not the GPU's"});
  check_mentions(bench.controller->output(), {"configure", "\"queue_pair\""});
  CHECK_FALSE(std::filesystem::exists(bench.scratch / "sender.json"));
}

TEST_CASE("from a static sender with loss, whole frames give exact commands and the others none") {
  if (!has_scheme("rdma")) return;
  check_static_sender(200, Build::real);
}

TEST_CASE("and from a static sender to the host-run GPU") {
  if (!has_scheme("rdma")) return;
  check_static_sender(20, Build::host_gpu);
}

TEST_CASE("either side may be killed") {
  if (!has_scheme("rdma")) return;
  Bench bench("rdma", 20);
  bench.start_controller(1'000'000);
  Tau0 camera({"sim", bench.config});
  bench.controller->wait_for_output("has connected");
  bench.controller->signal(SIGKILL);
  bench.controller->ends_with(128 + SIGKILL);
  bench.start_controller(1'000'000);
  bench.controller->wait_for_output("has connected");
  camera.signal(SIGKILL);
  camera.ends_with(128 + SIGKILL);
  bench.controller->wait_for_output("has gone");
  for (const auto& row : bench.simulate(bench.file_of(bench.frames))) CHECK(std::isfinite(row[0]));
}

TEST_CASE("a low memlock limit is named") {
  if (!has_scheme("rdma")) return;
  const Bench bench("rdma", 0);
  const std::string without_privilege = geteuid() == 0 ? "setpriv --bounding-set -ipc_lock " : "";
  ChildProcess shell({"/bin/sh", "-c", "ulimit -l 8 && exec " + without_privilege + R"("$0" run "$1" --engine cpu)",
                      option("tau0"), bench.config});
  CHECK(shell.wait(hang_limit_s).value_or(-1) == 2);
  check_mentions(shell.output(), {"sensors[0].source", "memlock limit is 8 KiB", "ulimit -l"});
}

TEST_SUITE_END();

}  // namespace
}  // namespace tau0::testing
