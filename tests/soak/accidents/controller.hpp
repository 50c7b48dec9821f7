// `tau0 run` as a user meets it: a configuration, a process and a control port.
#pragma once

#include <fcntl.h>
#include <fmt/format.h>
#include <httplib.h>
#include <nlohmann/json.hpp>
#include <spawn.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <optional>

#include "tests/soak/accidents/bench.hpp"

namespace soak {

using nlohmann::json;
namespace fs = std::filesystem;

class Process {
 public:
  /// Its output is appended to the log. It is killed if this thread ends, so that no controller is left spinning.
  Process(std::vector<std::string> words, const fs::path& log) {
    words.insert(words.begin(), {"setpriv", "--pdeathsig", "KILL"});
    std::vector<char*> arguments(words.size() + 1);
    std::ranges::transform(words, arguments.begin(), [](std::string& word) { return word.data(); });
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log.c_str(), O_WRONLY | O_CREAT | O_APPEND, 0644);
    posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
    const int failure = posix_spawnp(&id_, arguments[0], &actions, nullptr, arguments.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    if (failure != 0) throw std::system_error(failure, std::generic_category(), arguments[0]);
  }
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process() {
    if (!status_) kill(id_, SIGKILL);
    wait();
  }

  /// Its exit status, as a shell gives it. With WNOHANG, there is none while it runs.
  std::optional<int> wait(int options = 0) {
    if (int status = 0; !status_ && waitpid(id_, &status, options) == id_)
      status_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    return status_;
  }

 private:
  pid_t id_ = 0;
  std::optional<int> status_;
};

inline std::string read_text(const fs::path& file) {
  std::ostringstream text;
  text << std::ifstream(file).rdbuf();
  return text.str();
}

/// The bytes of a .npy file.
inline std::string npy_of(std::span<const float> values, std::size_t rows = 1) {
  const std::string head = fmt::format(
      "{:<117}\n",
      fmt::format("{{'descr': '<f4', 'fortran_order': False, 'shape': ({}, {})}}", rows, values.size() / rows));
  return std::string("\x93NUMPY\1\0\x76\0", 10) + head +
         std::string(reinterpret_cast<const char*>(values.data()), values.size_bytes());
}

inline std::string control_matrix(float factor) {
  std::vector<float> matrix(actuators * slope_count);
  for (std::size_t i = 0; i < matrix.size(); ++i)
    matrix[i] = factor * inverse_scale * interaction(i % slope_count, i / slope_count);
  return npy_of(matrix, actuators);
}

/// Live keys and their values.
class Settings {
 public:
  Settings& value(const std::string& key, const json& value) {
    parts.push_back({key, value.dump(), {}, {}});
    return *this;
  }
  Settings& array(const std::string& key, const std::string& npy) {
    parts.push_back({key, npy, "array.npy", "application/octet-stream"});
    return *this;
  }

  httplib::MultipartFormDataItems parts;
};

constexpr double usual_gain = 0.4;

inline Limits first_limits() {
  Limits limits{.max_difference = 0.5, .max_stroke = 3, .max_step = 0.0625};
  limits.low.fill(-0.5F);
  limits.high.fill(0.5F);
  std::ranges::fill(part_of(0, limits.high), 0.75F);
  limits.safe_shape.fill(0.03125F);
  return limits;
}

/// All guards are on. Only their times are shorter than by default.
inline json first_configuration() {
  json config = json::parse(R"({
    "format": 1,
    "sensors": [
      {"name": "hartmann", "type": "shack-hartmann", "pixel_type": "u8", "min_flux": 20,
       "window": 2, "grid": {"count": [3, 3], "origin": [0, 1]}},
      {"name": "pyramid", "type": "pyramid", "pixel_type": "f32",
       "pupils": [[0, 1], [2, 1], [0, 3], [2, 3]], "valid": "pupil.npy"}],
    "reconstructor": {"matrix": "matrix.npy"},
    "controller": {"leak": 0.01},
    "mirrors": [{"name": "dm", "grid": "grid.npy"}, {"name": "tip-tilt"}],
    "disturbance": {"max_rows": 64}})");
  const Limits limits = first_limits();
  config["rate_hz"] = 1s / period;
  config["controller"]["gain"] = usual_gain;
  config["safety"] = {{"silence_us", silence_limit / 1us}, {"unsent_frames", unsent_frames}};
  config["telemetry"]["seconds"] = telemetry_frames * period / 1.0s;
  config["sensors"][0].update({{"width", hartmann_width}, {"height", hartmann_height}});
  config["sensors"][1].update({{"width", pyramid_width}, {"height", pyramid_height}});
  config["mirrors"][0].update({{"max_difference", limits.max_difference}, {"max_stroke", limits.max_stroke}});
  config["mirrors"][1]["max_step"] = limits.max_step;
  for (std::size_t i = 0; i < 2; ++i) {
    const std::size_t a = first_actuator.at(i);
    config["sensors"][i]["source"] = fmt::format("udp://127.0.0.1:{}", first_camera_port + i);
    config["mirrors"][i].update({{"actuators", part_of(i, limits.low).size()},
                                 {"range", {limits.low.at(a), limits.high.at(a)}},
                                 {"safe_shape", limits.safe_shape.at(a)},
                                 {"sink", fmt::format("udp://{}:{}", mirror_hosts.at(i), mirror_port)},
                                 {"topic", i}});
  }
  return config;
}

class Controller {
 public:
  Controller(const fs::path& program, const fs::path& folder, const json& config) : folder_(folder) {
    std::ofstream(folder / "config.json") << config.dump(2);
    std::ofstream(folder / "matrix.npy") << control_matrix(1);
    std::ofstream(folder / "pupil.npy") << npy_of(std::vector<float>(pupil_pixels, 1), 2);
    std::ofstream(folder / "grid.npy") << npy_of(std::vector<float>(dm_actuators, 1), dm_side);
    process_.emplace(std::vector<std::string>{program, "run", folder / "config.json", "--engine", "cpu", "--control",
                                              fmt::format("127.0.0.1:{}", control_port), "--record", recording(),
                                              "--record-pixels", "1", "--out", folder, "--keep-timings", "0"},
                     log());
    for (; read_text(log()).find("ready") == std::string::npos; std::this_thread::sleep_for(10ms)) {
      if (process_->wait(WNOHANG)) throw std::runtime_error("the controller did not start: " + read_text(log()));
    }
  }

  [[nodiscard]] fs::path recording() const { return folder_ / "recording"; }
  [[nodiscard]] fs::path log() const { return folder_ / "run.log"; }
  std::optional<int> exit_status() { return process_->wait(WNOHANG); }

  /// Null if the loop's state does not allow it.
  static json post(const std::string& action) { return answer_of(client().Post("/v1/" + action)); }
  static json set(const Settings& settings) {
    return answer_of(client().Post("/v1/parameters?force=1", settings.parts));
  }
  static json status() { return answer_of(client().Get("/v1/status")); }

  /// Without a route to a mirror's host, its sink refuses the commands.
  void set_route(std::size_t mirror, bool is_cut) const {
    Process ip({"ip", "route", is_cut ? "add" : "delete", "unreachable", mirror_hosts.at(mirror), "table", "local"},
               log());
    if (ip.wait() != 0) throw std::runtime_error("ip route failed");
  }

 private:
  static httplib::Client client() {
    httplib::Client client("127.0.0.1", control_port);
    client.set_read_timeout(60s);
    client.set_tcp_nodelay(true);
    return client;
  }

  static json answer_of(const httplib::Result& result) {
    if (!result) throw std::runtime_error("the controller does not answer: " + httplib::to_string(result.error()));
    if (result->status == 409) return nullptr;
    if (result->status != 200) throw std::runtime_error("the controller refuses a request: " + result->body);
    return json::parse(result->body);
  }

  fs::path folder_;
  std::optional<Process> process_;
};

}  // namespace soak
