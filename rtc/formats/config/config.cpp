#include "rtc/formats/config/config.hpp"

#include <fmt/format.h>

#include <cmath>
#include <set>

#include "rtc/base/error.hpp"
#include "rtc/base/memory_check.hpp"
#include "rtc/formats/config/arrays.hpp"
#include "rtc/formats/config/geometry.hpp"
#include "rtc/formats/config/readers.hpp"
#include "rtc/model/compressed_matrix.hpp"
#include "rtc/model/packed/band_plan.hpp"
#include "rtc/realtime/rings/frame_ring.hpp"

namespace tau0 {
namespace {

// Not for ever, because an engine takes up no change in the middle of a frame.
constexpr std::chrono::seconds lock_step_frame_timeout{10};
constexpr std::chrono::microseconds default_silence_timeout{2'000'000};
constexpr double least_default_unsent_frames = 200;
constexpr double default_truth_seconds = 10;

void require_unique_names(const std::vector<JsonNode>& nodes) {
  std::set<std::string> names;
  for (const JsonNode& node : nodes) {
    const JsonNode name = node.at("name");
    if (!names.insert(name.text()).second) name.expected("a name that no other entry has");
  }
}

std::vector<unsigned> read_ranks(const std::vector<JsonNode>& sensors) {
  std::vector<unsigned> ranks;
  if (std::ranges::none_of(sensors, [](const JsonNode& node) { return node.find("rank").has_value(); })) return ranks;
  for (const JsonNode& node : sensors) {
    if (!node.find("rank"))
      node.fail(R"(another sensor has a "rank", but this one has none)", "give it for all, or for none");
    ranks.push_back(node.at("rank").as<unsigned>());
  }
  return ranks;
}

/// Sums in f32 lose digits as the root of their terms, which are a band's slopes at the most.
void read_tolerance(const JsonNode& root, System& system) {
  const std::optional<JsonNode> node = root.find_path("reconstructor.tolerance");
  if (!node) return;
  system.tolerance = node->number();
  const double terms = std::min<double>(static_cast<double>(system.slope_count()), BandPolicy().max_columns);
  const double least =
      system.precision == Precision::f16 ? half_precision_bound : std::ceil(0.3 * std::sqrt(terms)) * 1e-7;
  if (system.tolerance >= least) return;
  node->fail(fmt::format("found {:g}, which cannot be met: rounding to {} alone may give {:g}", system.tolerance,
                         system.precision == Precision::f16 ? "f16" : "f32", least),
             system.precision == Precision::f16 ? R"(use "precision": "compressed")" : "1e-3 suits most loops");
}

/// The keys that stay fixed, and belong to no sensor or mirror.
void read_fixed_keys(const JsonNode& root, Config& config) {
  System& system = config.system;
  root.read("label", config.label);
  root.read("rate_hz", system.rate_hz);
  root.read("lock_step", config.is_lock_step);
  if (config.is_lock_step) system.frame_timeout = lock_step_frame_timeout;
  root.read("frame_timeout_us", system.frame_timeout);
  root.read("safety.max_skew", system.max_skew);
  if (config.is_lock_step) system.max_skew = 0;
  config.silence_timeout = std::max(default_silence_timeout, system.frame_timeout);
  root.read("safety.silence_us", config.silence_timeout);
  if (config.is_lock_step) config.silence_timeout = {};
  config.parks_open_loop = root.find_path("safety.silence_us").has_value();
  root.read("safety.guardian", config.has_guardian);
  // The supervisor can take the mirrors over only between two frames.
  if (config.silence_timeout.count() > 0) system.frame_timeout = std::min(system.frame_timeout, config.silence_timeout);

  config.lacks_matrix = root.at("reconstructor").at("matrix").is_null();
  if (!config.lacks_matrix) root.read("reconstructor.matrix", config.matrix_file);
  root.read("reconstructor.precision", system.precision, precision_names);
  root.read("disturbance.max_rows", system.max_disturbance_rows);
  root.read("telemetry.seconds", config.telemetry.seconds);
  config.states_telemetry_seconds = root.find_path("telemetry.seconds").has_value();
  root.read("telemetry.max_mb", config.telemetry.max_mb);
  root.read("telemetry.pixels_every", config.telemetry.pixels_every);
  root.read("telemetry.streams", config.telemetry.streams);

  const double period_us = 1e6 / system.rate_hz;
  config.budget = {.latency_us = period_us, .jitter_us = period_us / 10};
  root.read("budget.latency_us", config.budget.latency_us);
  root.read("budget.jitter_us", config.budget.jitter_us);
  root.read("budget.percentile", config.budget.percentile);
  root.read("budget.from", config.budget.from, latency_origin_names);
  config.readout_us = std::min(500.0, period_us / 2);
  root.read("simulator.readout_us", config.readout_us);
  root.read("simulator.interaction", config.interaction_file);
}

void set_truth_defaults(const std::vector<JsonNode>& nodes, const System& system, Parameters& set) {
  if (std::ranges::all_of(system.sensors, &Sensor::is_truth))
    nodes[0].at("truth").fail("a truth sensor moves the references of the other sensors, but there is no other");
  for (std::size_t s = 0; s < system.sensors.size(); ++s) {
    const double frames = std::ceil(default_truth_seconds * system.rate_hz / system.sensors[s].rate_divisor);
    if (system.sensors[s].is_truth) set.sensors[s].truth.frames = static_cast<std::uint32_t>(frames);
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
    if (sensor.readout) bytes += static_cast<double>(FrameRing::bytes_for(sensor.raw_bytes()));
  }
  const auto outputs = static_cast<double>(system.output_count());
  if (role == Role::controller) bytes += outputs * slopes * size_of(system.precision);
  bytes += 4 * sizeof(float) * actuators * system.modes;  // The basis and its inverse, as read and as packed.
  // The interaction matrix, and the product as made and as packed.
  if (system.allows_polc) bytes += sizeof(float) * actuators * (slopes + 2 * outputs);
  require_memory(bytes,
                 fmt::format("{}: reconstructor.matrix: a system of {} actuators × {} slopes", config.path.string(),
                             system.actuator_count(), system.slope_count()),
                 R"(check "actuators" and the sensors' sizes; "precision": "f16" needs half as much)");
}

void keep_fixed_arrays(const JsonNode& root, Config& config) {
  for (const KeyRow& row : parameter_table()) {
    if (row.is_live || row.type != ValueType::array || row.owner == Owner::system) continue;
    const std::vector<JsonNode> entries = root.at(row.list()).items();
    for (std::size_t entry = 0; entry < entries.size(); ++entry) {
      const std::optional<JsonNode> node = entries[entry].find_path(row.name);
      if (!node) continue;
      const auto file = node->array();
      config.fixed_arrays[entry_key(row.owner, entry, row.name)] = {file->shape(), file->read_all<float>()};
    }
  }
}

}  // namespace

Config load_config(const std::filesystem::path& path, Role role) {
  const JsonNode root = JsonNode::parse_file(path);
  return read_config(path, read_json_text(path), root, role);
}

Config read_config(const std::filesystem::path& path, std::string text, const JsonNode& root, Role role) {
  // The format first: a later one may have keys that this release does not know.
  if (root.find("format")) root.require_format(config_format);
  check_keys(root);

  Config config{.path = path, .inputs = root.named_files(), .text = std::move(text)};
  config.inputs.push_back(path);
  System& system = config.system;
  read_fixed_keys(root, config);
  const auto sensors = root.at("sensors").items();
  for (const JsonNode& node : sensors) {
    system.sensors.push_back(read_sensor(node, system.rate_hz));
    config.sources.push_back(read_source(node, system.sensors.back()));
    // A running controller writes this one.
    std::erase_if(config.inputs, [&](const std::filesystem::path& file) {
      return file.lexically_normal() == config.sources.back().static_rdma.settings_file;
    });
  }
  if (std::ranges::all_of(system.sensors, &Sensor::is_slow)) {
    root.at("rate_hz").fail(fmt::format("no sensor runs at {:g} Hz, so none would drive the loop", system.rate_hz),
                            "set it to the rate of the fastest sensor");
  }
  const auto mirrors = root.at("mirrors").items();
  for (const JsonNode& node : mirrors) {
    system.mirrors.push_back({node.at("name").text(), node.at("actuators").as<std::uint32_t>()});
    node.read("keep_shape", system.mirrors.back().keeps_shape);
    config.sinks.push_back(read_sink(node));
  }
  config.sensor_ranks = read_ranks(sensors);
  require_unique_names(sensors);
  require_unique_names(mirrors);
  read_law_structure(root, system);
  read_offset_channels(root, system);
  for (const char* list : {"blocks", "offsets", "plugins"}) {
    if (const auto entries = root.find(list)) require_unique_names(entries->items());
  }
  read_tolerance(root, system);
  if (system.precision != Precision::f32)
    config.least_leak = system.precision == Precision::f16 ? half_precision_bound : system.tolerance;
  root.read("safety.least_leak", config.least_leak);

  check_memory(config, role);  // Before the conventions list the actuators, and again with the modes.
  config.conventions = Conventions::read(root, system);
  for (std::size_t m = 0; m < mirrors.size(); ++m) config.conventions.actuators.of_mirror(m).place(system.mirrors[m]);
  read_modal_structure(root, config.conventions.actuators, system);
  check_memory(config, role);
  read_plugins(root, config.is_lock_step ? static_cast<double>(system.frame_timeout.count()) : 1e6 / system.rate_hz,
               system);
  config.parameters = default_parameters(system);
  Safety& safety = config.parameters.safety;
  safety.unsent_frames = static_cast<std::uint32_t>(std::max(system.rate_hz, least_default_unsent_frames));
  if (root.find_path("safety.saturated_frames")) safety.saturated_share = 0;  // Then any actuator counts.
  set_truth_defaults(sensors, system, config.parameters);
  read_live_values(root, system, config.conventions, config.parameters);
  if (const auto& sequence = config.parameters.disturbance.sequence)
    system.max_disturbance_rows = std::max(system.max_disturbance_rows, sequence->size() / system.actuator_count());
  if (role != Role::simulator) keep_fixed_arrays(root, config);
  return config;
}

std::shared_ptr<const Matrix> load_matrix(const Config& config, MatrixStorage storage, const Columns& columns) {
  const std::string where = config.path.string() + ": reconstructor.matrix";
  if (config.lacks_matrix) {
    if (config.parameters.mode == LoopMode::closed)
      throw InputError(where + ": found null, but a closed loop needs a matrix", "tau0 calibrate all measures one");
    return std::make_shared<Matrix>(config.system.output_count(),
                                    columns.empty() ? config.system.slope_count() : columns.size());
  }
  const std::shared_ptr<ArrayFile> file =
      with_context(where, [&] { return ArrayFile::open(config.matrix_file, config.path.parent_path()); });
  return read_matrix(where, file, config.system, config.conventions, storage, columns);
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
