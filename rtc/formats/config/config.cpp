#include "rtc/formats/config/config.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "rtc/base/error.hpp"
#include "rtc/base/memory_check.hpp"
#include "rtc/formats/config/arrays.hpp"
#include "rtc/formats/config/endpoints.hpp"
#include "rtc/formats/config/geometry.hpp"
#include "rtc/formats/config/laws.hpp"
#include "rtc/formats/config/tuning.hpp"
#include "rtc/realtime/rings/frame_ring.hpp"

namespace tau0 {
namespace {

constexpr int config_format = 1;
constexpr std::int64_t longest_timeout_us = 86'400'000'000;
// Not for ever, because an engine takes no orders in the middle of a frame.
constexpr std::chrono::seconds lock_step_frame_timeout{10};
constexpr std::int64_t max_actuators = 100'000'000;  // So that all mirrors together stay within 32 bits.

void require_unique_names(const std::vector<JsonNode>& nodes) {
  std::vector<std::string> names;
  for (const JsonNode& node : nodes) {
    const JsonNode name = node.at("name");
    if (std::count(names.begin(), names.end(), name.text()) > 0) name.expected("a name that no other entry has");
    names.push_back(name.text());
  }
}

std::vector<unsigned> read_ranks(const std::vector<JsonNode>& sensors) {
  std::vector<unsigned> ranks;
  if (std::ranges::none_of(sensors, [](const JsonNode& node) { return node.find("rank").has_value(); })) return ranks;
  for (const JsonNode& node : sensors) {
    if (!node.find("rank"))
      node.fail(R"(another sensor has a "rank", but this one has none)", "give it for all, or for none");
    ranks.push_back(static_cast<unsigned>(node.at("rank").whole(0, max_sensors - 1)));
  }
  return ranks;
}

void read_reconstructor(const JsonNode& node, Config& config) {
  node.allow_keys({"matrix", "precision", "transpose", "negate", "interleaved", "side_by_side", "valid_slopes"});
  config.lacks_matrix = node.at("matrix").is_null();
  if (!config.lacks_matrix) config.matrix_file = node.at("matrix").text();
  if (const auto precision = node.find("precision"))
    config.system.precision = precision->choice<Precision>(precision_names);
}

Budget read_budget(const std::optional<JsonNode>& node, double period_us) {
  Budget budget{.latency_us = period_us, .jitter_us = period_us / 10};
  if (!node) return budget;
  node->allow_keys({"latency_us", "jitter_us", "percentile", "from"});
  if (const auto latency = node->find("latency_us")) budget.latency_us = latency->positive();
  if (const auto jitter = node->find("jitter_us")) budget.jitter_us = jitter->number_from(0);
  if (const auto percentile = node->find("percentile")) budget.percentile = percentile->number_within(50, 100);
  if (const auto from = node->find("from")) budget.from = from->choice<LatencyOrigin>(latency_origin_names);
  return budget;
}

void read_simulator(const std::optional<JsonNode>& node, double period_us, Config& config) {
  config.readout_us = std::min(500.0, period_us / 2);
  if (!node) return;
  node->allow_keys({"readout_us", "interaction"});
  if (const auto readout = node->find("readout_us")) config.readout_us = readout->number_within(0, 1e7);
  if (const auto interaction = node->find("interaction")) config.interaction_file = interaction->text();
}

/// The keys of these sections that stay fixed.
void read_supervision(const JsonNode& root, Config& config) {
  System& system = config.system;
  if (const auto safety = root.find("safety")) {
    safety->allow_keys({"ramp_frames", "saturated_share", "saturated_frames", "unsent_frames", "silence_us"});
    const auto silence = safety->find("silence_us");
    config.lasting_silence = std::chrono::microseconds(silence ? silence->whole(0, longest_timeout_us) : 0);
    if (config.is_lock_step) config.lasting_silence = {};
    // An engine takes no orders in the middle of a frame.
    if (config.lasting_silence.count() > 0)
      system.frame_timeout = std::min(system.frame_timeout, config.lasting_silence);
  }
  if (const auto disturbance = root.find("disturbance")) {
    disturbance->allow_keys({"sequence", "first_frame", "repeat", "max_rows"});
    if (const auto rows = disturbance->find("max_rows"))
      system.most_disturbance_rows = static_cast<std::size_t>(rows->whole(1, INT32_MAX));
  }
  if (const auto telemetry = root.find("telemetry")) {
    telemetry->allow_keys({"seconds", "max_mb", "pixels_every"});
    if (const auto seconds = telemetry->find("seconds")) config.telemetry.seconds = seconds->number_within(0.001, 3600);
    if (const auto size = telemetry->find("max_mb")) config.telemetry.max_mb = size->number_within(1, 1e6);
    if (const auto every = telemetry->find("pixels_every"))
      config.telemetry.pixels_every = static_cast<std::uint32_t>(every->whole(0, INT32_MAX));
  }
}

void check_memory(const Config& config, Role role) {
  const System& system = config.system;
  const auto actuators = static_cast<double>(system.actuator_count());
  const auto slopes = static_cast<double>(system.slope_count());
  double bytes = 128 * (actuators + slopes);  // Limits, offsets, states, rings and the like.
  for (const Sensor& sensor : system.sensors) {
    // The dark and the flat, as read and as packed; and a ring.
    bytes += static_cast<double>(4 * sizeof(float) * sensor.pixel_count() + FrameRing::bytes_for(sensor.frame_bytes()));
  }
  if (role == Role::controller) bytes += actuators * slopes * size_of(system.precision);
  // The interaction matrix, and the product as made and as packed.
  if (system.may_be_pseudo_open) bytes += sizeof(float) * actuators * (slopes + 2 * actuators);
  require_memory(bytes,
                 fmt::format("{}: reconstructor.matrix: a system of {} actuators × {} slopes", config.path.string(),
                             system.actuator_count(), system.slope_count()),
                 R"(check "actuators" and the sensors' sizes; "precision": "f16" needs half as much)");
}

}  // namespace

Config load_config(const std::filesystem::path& path, Role role) {
  const JsonNode root = JsonNode::parse_file(path);
  // The format first: a later one may have keys that this release does not know.
  if (const auto format = root.find("format"); format && format->number() != config_format) {
    format->expected(std::to_string(config_format), "this release of tau0 knows no other format");
  }
  root.allow_keys({"$schema", "format", "label", "rate_hz", "frame_timeout_us", "lock_step", "sensors", "reconstructor",
                   "controller", "mirrors", "budget", "simulator", "safety", "disturbance", "telemetry"});
  static_cast<void>(root.at("format"));
  if (const auto schema = root.find("$schema")) static_cast<void>(schema->text());

  Config config{.path = path, .inputs = root.named_files()};
  config.inputs.push_back(path);
  System& system = config.system;
  if (const auto label = root.find("label")) config.label = label->text();
  system.rate_hz = root.at("rate_hz").number_within(0.001, 1e7);
  if (const auto lock_step = root.find("lock_step")) config.is_lock_step = lock_step->flag();
  if (config.is_lock_step) system.frame_timeout = lock_step_frame_timeout;
  if (const auto timeout = root.find("frame_timeout_us")) {
    system.frame_timeout = std::chrono::microseconds(timeout->whole(1, longest_timeout_us));
  }
  read_reconstructor(root.at("reconstructor"), config);
  root.at("controller").allow_keys({"gain", "leak", "numerator", "denominator", "pseudo_open_loop"});
  static_cast<void>(root.at("controller").at("gain"));
  read_supervision(root, config);
  config.budget = read_budget(root.find("budget"), 1e6 / system.rate_hz);
  read_simulator(root.find("simulator"), 1e6 / system.rate_hz, config);

  const auto sensors = root.at("sensors").items(1, max_sensors);
  for (const JsonNode& node : sensors) {
    system.sensors.push_back(read_sensor(node));
    config.sources.push_back(read_source(node, system.sensors.back()));
  }
  const auto mirrors = root.at("mirrors").items(1, max_mirrors);
  for (const JsonNode& node : mirrors) {
    node.allow_keys({"name", "actuators", "grid", "limit", "offset", "user_offset", "max_step", "safe_shape", "sink",
                     "topic", "interface", "doorbell", "numerator", "denominator", "remove_piston", "offload"});
    static_cast<void>(node.at("limit"));
    system.mirrors.push_back(
        {node.at("name").text(), static_cast<std::uint32_t>(node.at("actuators").whole(1, max_actuators))});
    config.sinks.push_back(read_sink(node));
  }
  config.sensor_ranks = read_ranks(sensors);
  require_unique_names(sensors);
  require_unique_names(mirrors);
  read_law_structure(root, system);

  check_memory(config, role);
  config.parameters = default_parameters(system);
  config.conventions = Conventions::read(root, system);
  read_tuning(root, system, config.conventions, config.parameters);
  if (const auto& sequence = config.parameters.disturbance.sequence)
    system.most_disturbance_rows = std::max(system.most_disturbance_rows, sequence->size() / system.actuator_count());
  return config;
}

std::shared_ptr<const Matrix> load_matrix(const Config& config, Keeping keeping, const Columns& columns) {
  const std::string where = config.path.string() + ": reconstructor.matrix";
  if (config.lacks_matrix) {
    if (config.parameters.mode == LoopMode::closed)
      throw InputError(where + ": found null, but a closed loop needs a matrix", "tau0 calibrate all measures one");
    return std::make_shared<Matrix>(config.system.actuator_count(),
                                    columns.empty() ? config.system.slope_count() : columns.size());
  }
  const std::shared_ptr<ArrayFile> file =
      with_context(where, [&] { return ArrayFile::open(config.matrix_file, config.path.parent_path()); });
  return read_matrix(where, file, config.system, config.conventions, keeping, columns);
}

std::vector<float> load_interaction(const Config& config) {
  return with_context(config.path.string() + ": simulator.interaction", [&] {
    const WantedShape wanted{{config.system.slope_count(), config.system.actuator_count()}, "slopes × actuators"};
    const auto file = ArrayFile::open(config.interaction_file, config.path.parent_path());
    if (!has_shape(*file, wanted.shape)) refuse_shape(*file, wanted);
    require_memory(3.0 * sizeof(float) * static_cast<double>(size_of(wanted.shape)), file->name(),
                   "remove the key: the frames then ignore the mirrors");
    std::vector<float> values(size_of(wanted.shape));
    read_finite(*file, values);
    return values;
  });
}

}  // namespace tau0
