// tau0 run, sim and demo, as real processes.
#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <csignal>

#include "drivers/shm/shm.hpp"
#include "rtc/server/supervisor/placement.hpp"
#include "tests/program/program.hpp"
#include "tests/support/addresses.hpp"

namespace tau0::testing {
namespace {

bool is_in_shared_memory(const std::string& address) {
  return std::filesystem::exists("/dev/shm/tau0." + address.substr(6));
}

void check_either_order(bool is_lock_step) {
  for (const char* scheme : {"shm", "udp"}) {
    for (const bool is_camera_first : {false, true}) {
      INFO(scheme, is_camera_first ? ", camera first" : ", controller first");
      const Scratch scratch;
      const auto addresses = fresh_addresses(scheme);
      const std::string config = init_bench(scratch, addresses);
      std::vector<std::string> simulate{"sim", config, "--frames", "4"};
      if (is_lock_step) simulate.emplace_back("--lock-step");
      std::optional<Tau0> camera;
      if (is_camera_first) camera.emplace(simulate).wait_for_output("waiting for the controller");
      Tau0 controller({"run", config, "--frames", "4", "--engine", "cpu", "--out", scratch / "out"});
      controller.wait_for_output("ready");
      if (!is_camera_first) camera.emplace(simulate);
      controller.ends_with(0);
      check_mentions(camera->ends_with(0), {"sim: 4 frames"});
      const auto report = read_report(scratch / "out");
      CHECK(report["frames"]["total"] == 4);
      CHECK(report["frames"]["dropped"] == report["frames"]["late"]);
      CHECK(report["frames"]["held"] == 0);
      CHECK(report["loop"] == "open");
      CHECK_FALSE(is_in_shared_memory(addresses[0]));
    }
  }
}

TEST_SUITE_BEGIN("loop");

TEST_CASE("the demo closes the loop and ends in a report [real time]") {
  for (const char* transport : {"shm", "udp"}) {
    const Scratch scratch;
    Tau0 demo({"demo", "bench-sh", "--frames", "1500", "--transport", transport, "--engine", "cpu", "--out",
               scratch / "out"});
    check_mentions(demo.ends_with(0), {"ready", "sim: round trip", "1500 total", "verdict"});
    const auto report = read_report(scratch / "out");
    CHECK(report["frames"]["total"] == 1500);
    CHECK(report["frames"]["sent"] > 0);
    CHECK((report["loop"] == "closed") == report["interventions"].empty());  // A long stall sets a guard off.
    CHECK(report["latency_us"]["last_pixel"]["min"] > 0);
    CHECK(report["latency_us"]["first_pixel"]["min"] > report["latency_us"]["last_pixel"]["min"]);
  }
}

TEST_CASE("closed standard streams do no harm") {
  const Scratch scratch;
  ChildProcess shell({"/bin/sh", "-c", R"(exec "$0" demo bench-sh --engine cpu --frames 20 --out "$1" <&- >&- 2>&-)",
                      option("tau0"), scratch / "out"});
  CHECK(shell.wait(hang_limit_s).value_or(-1) == 0);
  CHECK(read_report(scratch / "out")["frames"]["total"] == 20);
}

TEST_CASE("the controller and the camera start in either order, and no frame goes uncounted") {
  check_either_order(true);
}

TEST_CASE("and so they do when the camera does not wait for commands [real time]") {
  check_either_order(false);
}

TEST_CASE("the CUDA engine runs under the supervisor") {
  const Scratch scratch;
  const std::string config = init_bench(scratch, fresh_addresses("udp"));
  Tau0 controller({"run", config, "--closed", "--frames", "3", "--out", scratch / "out"}, Build::host_gpu);
  controller.wait_for_output("ready");
  const Tau0 camera({"sim", config, "--frames", "3", "--lock-step"});
  check_mentions(controller.ends_with(0), {"auto chose cuda"});
  const auto report = read_report(scratch / "out");
  CHECK(report["engine"] == "cuda");
  CHECK(report["frames"]["sent"] == 3);
}

TEST_CASE("the CUDA engine assembles packets if it is asked to, and the CPU engine refuses [slow]") {
  const Scratch scratch;
  const auto addresses = fresh_addresses("udp");
  const std::string text = read_text(init_bench(scratch, addresses));
  const auto with_source = [&](const std::string& source) {
    return scratch.write("config.json", replaced(text, addresses[0] + '"', source));
  };
  const auto check_refusal = [&](const std::string& config) {
    Tau0 refusing({"run", config, "--engine", "cpu", "--out", scratch / "none"});
    check_mentions(refusing.ends_with(2), {"sensors[0].source", "assembled_by", "--engine cuda"});
  };
  const std::string config = with_source(addresses[0] + R"(", "assembled_by": "gpu-by-socket")");
  check_refusal(config);
  Tau0 controller({"run", config, "--closed", "--frames", "3", "--out", scratch / "out"}, Build::host_gpu);
  controller.wait_for_output("ready");
  const Tau0 camera({"sim", config, "--frames", "3", "--lock-step"});
  check_mentions(controller.ends_with(0), {"assembled by the GPU kernel; a socket", "3 sent"});
  if (has_scheme("gige")) check_refusal(with_source(R"(gige://127.0.0.1", "camera": {"assembled_by": "gpu"})"));
}

TEST_CASE("a stop signal ends the run, writes the report and leaves no shared memory") {
  for (const int stop : {SIGINT, SIGTERM}) {
    const Scratch scratch;
    const auto addresses = fresh_addresses("shm");
    Tau0 controller({"run", init_bench(scratch, addresses), "--engine", "cpu", "--out", scratch / "out"});
    controller.wait_for_output("ready");
    CHECK(is_in_shared_memory(addresses[0]));
    controller.signal(stop);
    check_mentions(controller.ends_with(0), {"no frame arrived"});
    CHECK(read_report(scratch / "out")["budget"]["met"] == false);
    CHECK_FALSE(is_in_shared_memory(addresses[0]));
    CHECK_FALSE(is_in_shared_memory(addresses[1]));
  }
}

TEST_CASE("a second controller is refused, and one that was killed needs no clean-up [real time]") {
  const Scratch scratch;
  const std::string config = init_bench(scratch, fresh_addresses("shm"));
  Tau0 first({"run", config, "--engine", "cpu"});
  first.wait_for_output("ready");
  check_mentions(Tau0({"run", config, "--engine", "cpu"}).ends_with(2), {"sensors[0].source", "in use"});
  Tau0 camera({"sim", config});
  first.signal(SIGKILL);
  first.ends_with(128 + SIGKILL);
  check_mentions(Tau0({"run", config, "--frames", "20", "--engine", "cpu"}).ends_with(0), {"20 total"});
  camera.signal(SIGINT);
  camera.ends_with(0);
}

TEST_CASE("frames that come while the controller is paused are late, and --check fails") {
  const Scratch scratch;
  const auto addresses = fresh_addresses("shm");
  Tau0 controller({"run", init_bench(scratch, addresses), "--frames", "100", "--check", "--engine", "cpu", "--out",
                   scratch / "out"});
  controller.wait_for_output("ready");
  controller.signal(SIGSTOP);
  const auto tasks = std::filesystem::path(fmt::format("/proc/{}/task", controller.id()));
  for (const auto& task : std::filesystem::directory_iterator(tasks)) {
    REQUIRE(eventually([&] { return read_text(task.path() / "status").find("(stopped)") != std::string::npos; }));
  }
  const auto camera = shm::make_camera(addresses[0].substr(6), {.width = 128, .height = 128}, 1000);
  const std::vector<std::byte> frame(std::size_t{2} * 128 * 128);
  for (std::uint32_t number = 0; number < 100; ++number) {
    camera->begin(number, frame);
    camera->advance(frame.size());
  }
  controller.signal(SIGCONT);
  controller.ends_with(3);
  const auto report = read_report(scratch / "out");
  CHECK(report["frames"] == nlohmann::json{{"total", 100}, {"sent", 1}, {"held", 0}, {"dropped", 99}, {"late", 99}});
  CHECK(report["latency_us"]["last_pixel"]["p50"].is_null());
}

TEST_CASE("a machine too slow for its system says so [real time]") {
  if (Placement().core_count() < 2) return skip("on one core the camera cannot outrun the controller");
  const Scratch scratch;
  const auto addresses = fresh_addresses("shm");
  // 32 MB for each frame at 100 kHz is beyond any core.
  scratch.write("matrix.npy", npy_bytes("|u1", "(8000, 1000)", std::string(8'000'000, '\1')));
  const std::string config = scratch.write("config.json", fmt::format(R"({{"format": 1, "rate_hz": 100000,
      "sensors": [{{"name": "wfs", "type": "slopes", "count": 1000, "source": "{}"}}],
      "reconstructor": {{"matrix": "matrix.npy"}}, "controller": {{"gain": 0.1}},
      "mirrors": [{{"name": "dm", "actuators": 8000, "limit": 1, "sink": "{}"}}]}})",
                                                                      addresses[0], addresses[1]));
  Tau0 controller(
      {"run", config, "--closed", "--frames", "50000", "--engine", "cpu", "--threads", "1", "--out", scratch / "out"});
  controller.wait_for_output("ready");
  const Tau0 camera({"sim", config, "--frames", "50000"});
  check_mentions(controller.ends_with(0), {"too slow", "budget missed"});
  const auto report = read_report(scratch / "out");
  CHECK(report["frames"]["total"] == 50000);
  CHECK(report["frames"]["sent"] > 0);
  CHECK(report["frames"]["dropped"] > 25000);
  CHECK(report["frames"]["late"] == report["frames"]["dropped"]);
  CHECK(report["latency_us"]["first_pixel"]["p50"].is_null());
}

TEST_SUITE_END();

}  // namespace
}  // namespace tau0::testing
