// The JSON that the control interface answers with.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <cfloat>
#include <cmath>
#include <numeric>

#include "rtc/base/statistics.hpp"
#include "rtc/formats/config/plugins.hpp"
#include "rtc/formats/report/count_summary.hpp"
#include "rtc/model/keys.hpp"
#include "rtc/server/http/handlers.hpp"
#include "rtc/server/http/upload.hpp"
#include "rtc/server/supervisor/guard_counts.hpp"
#include "rtc/server/supervisor/truth_loop.hpp"

namespace tau0::control {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::size_t events_shown = 20;

std::string text_of(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

template <class T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

/// An f32 is shown as it was most likely written: a limit was even rounded toward zero.
Json number_json(const KeyRow& row, double value) {
  if (row.type == ValueType::flag) return value != 0;
  if (row.type == ValueType::whole) return static_cast<std::int64_t>(value);
  return row.is_f32 ? Json::parse(fmt::format("{:.6g}", value)).get<double>() : value;
}

/// Each in its shortest form that gives the same f32.
Json list_of(std::span<const float> values) {
  return Json::parse(fmt::format("[{}]", fmt::join(values, ",")));
}

Json numbers_of(const System& system, const Parameters& set) {
  Json json;
  for (const LiveKey& key : live_keys(system)) {
    const KeyRow& row = *key.row;
    if (row.type == ValueType::coefficients && row.storage == Storage::array)
      json[key.text()] = list_of(key.values(system, set));
    if (!row.is_number() || row.parent() == "disturbance") continue;  // The receipt has those.
    const std::optional<double> value = key.number(system, set);
    json[key.text()] = value ? number_json(row, *value) : Json();
  }
  return json;
}

/// Of an array with a value for each mode. No limit, which is the largest f32 or an empty array, is null.
Json spread_of(std::span<const float> values) {
  const auto shown = [](float value) { return value < FLT_MAX ? list_of(std::array{value})[0] : Json(); };
  const std::vector<float> all = values.empty() ? std::vector{FLT_MAX} : std::vector(values.begin(), values.end());
  return {
      {"least", shown(std::ranges::min(all))}, {"median", shown(median(all))}, {"most", shown(std::ranges::max(all))}};
}

Json per_mode_status(const System& system, const Parameters& set) {
  Json json = Json::object();
  for (const KeyRow& row : parameter_table()) {
    if (row.type == ValueType::per_mode && system.modes > 0)
      json[std::string(row.name)] = spread_of(row.values.read(set, 0));
  }
  return json;
}

Json describe(const ModeBlock& block) {
  return {{"name", block.name}, {"first", block.first}, {"count", block.count}};
}

Json block_status(const ModeBlock& block, std::span<const float> gains) {
  static constexpr std::array<float, 1> standard{1};
  Json json = describe(block);
  json["modal_gain"] = spread_of(gains.empty() ? standard : gains.subspan(block.first, block.count));
  return json;
}

Json offset_status(const std::string& name, std::span<const float> shape) {
  const double squares = std::inner_product(shape.begin(), shape.end(), shape.begin(), 0.0);
  return {{"name", name}, {"rms", shape.empty() ? 0 : std::sqrt(squares / static_cast<double>(shape.size()))}};
}

Json receipt(const LoopState& state) {
  const Parameters& set = *state.parameters;
  Json disturbance;
  if (set.disturbance.sequence) {
    disturbance = {{"first_frame", set.disturbance.first_frame},
                   {"rows", set.disturbance.sequence->size() / set.limit.size()},
                   {"repeat", set.disturbance.repeat}};
  }
  return {{"format", format},          {"version", state.version},    {"first_frame", or_null(state.first_frame)},
          {"loop", name_of(set.mode)}, {"reason", state.mode_reason}, {"disturbance", disturbance}};
}

Json highest_of(const CountSummary& summary) {
  Json list = Json::array();
  for (const auto& [index, count] : summary.highest) list.push_back({index, count});
  return list;
}

Json sensor_status(const System& system, const Supervisor& supervisor, std::size_t sensor) {
  const CountSummary dark = summarize_counts(dark_frames_of(system, supervisor.guard(), sensor));
  return {{"name", system.sensors[sensor].name},
          {"state", sensor_state_names.at(static_cast<std::size_t>(supervisor.sensor_state(sensor)))},
          {"flux", or_null(supervisor.live().fluxes.at(sensor).get())},
          {"ever_dark", dark.affected},
          {"most_dark", highest_of(dark)}};
}

Json mirror_status(const System& system, const Parameters& set, const Guard& guard, std::size_t mirror) {
  const std::size_t first = system.first_actuator(mirror);
  const std::size_t count = system.mirrors[mirror].actuators;
  std::vector<unsigned> mask((count + 7) / 8);
  std::size_t saturated = 0;
  for (std::size_t a = 0; a < count; ++a) {
    if (!guard.saturation().is_saturated(first + a)) continue;
    mask[a / 8] |= 0x80U >> (a % 8);
    ++saturated;
  }
  std::vector<float> range = set.law(mirror).range;
  if (range.empty()) range = {-set.limit[first], set.limit[first]};
  const CountSummary ever = summarize_counts(saturated_commands_of(system, guard, mirror));
  return {{"name", system.mirrors[mirror].name},
          {"range", list_of(std::array{std::ranges::min(range), std::ranges::max(range)})},
          {"saturated", saturated},
          {"saturated_mask", fmt::format("{:02x}", fmt::join(mask, ""))},
          {"ever_saturated", ever.affected},
          {"most_saturated", highest_of(ever)}};
}

Json slow_loop_status(const System& system, const Parameters& set, const SlowLoopStatus& loop) {
  Json json{{"kind", loop.kind},       {"sensor", system.sensors[loop.sensor].name},
            {"frames", loop.frames},   {"averaged", loop.averaged},
            {"updates", loop.updates}, {"last", nullptr}};
  if (loop.updates > 0) json["last"] = {{"utc", utc_text(loop.utc_ns)}, {"version", loop.version}};
  json["offset_rms"] = loop.kind == "truth" ? Json(truth_offset_rms(set)) : Json();
  return json;
}

Json pairs(std::span<const Point> points) {
  Json list = Json::array();
  for (const Point& point : points) list.push_back({point.x, point.y});
  return list;
}

Json describe(const Sensor& sensor, std::size_t first_slope) {
  return {{"name", sensor.name},
          {"type", name_of(sensor.type)},
          {"width", sensor.width},
          {"height", sensor.height},
          {"pixel_type", name_of(sensor.pixel_type)},
          {"window", sensor.window},
          {"centroider", name_of(sensor.centroider)},
          {"max_shift", sensor.max_shift},
          {"truth", sensor.is_truth},
          {"pupils", pairs(sensor.pupils)},
          {"rate_divisor", sensor.rate_divisor},
          {"optional", sensor.is_optional},
          {"first_slope", first_slope},
          {"slopes", sensor.slope_count()},
          {"sites", pairs(sensor.subapertures)},
          {"background_pixels", sensor.background_pixels}};
}

}  // namespace

std::string receipt_document(const LoopState& state) {
  return text_of(receipt(state));
}

std::string load_document(const LoopState& state, bool is_rebuilt, const std::vector<std::string>& ignored) {
  Json json = receipt(state);
  json["rebuilt"] = is_rebuilt;
  json["ignored"] = ignored;
  return text_of(json);
}

std::string recording_document(const RecordingState& state) {
  return text_of({{"format", format},
                  {"folder", state.folder},
                  {"rows", state.rows},
                  {"first_frame", state.extent ? Json(state.extent->first_frame) : Json()},
                  {"last_frame", state.extent ? Json(state.extent->last_frame) : Json()},
                  {"loss", state.loss.empty() ? Json() : Json(state.loss)}});
}

std::string lines_document(const std::vector<std::string>& lines) {
  return text_of({{"format", format}, {"lines", lines}});
}

std::string error_document(const std::string& message, const std::string& hint) {
  return text_of({{"format", format}, {"error", message}, {"hint", hint}});
}

std::string status_document(const Service& service) {
  const auto alarms = service.journal.alarms();  // First, so that none is shown with the mode from before its cause.
  const LoopState state = service.supervisor.parameter_server().loop_state();
  const LiveStatus& live = service.supervisor.live();
  const std::uint64_t sent = live.sent;
  const std::uint64_t held = live.held;
  const std::uint64_t dropped = live.dropped;
  const auto latest = [&](double value) { return sent > 0 ? Json(value) : Json(); };
  Json json = receipt(state);
  json["run"] = std::to_string(service.run);
  const std::optional<std::size_t> lost = state.parameters->lost_sensor;
  json["matrix_without"] = lost ? Json(service.config.system.sensors[*lost].name) : Json();
  json["label"] = service.config.label;
  json["engine"] = service.engine.name;
  json["ended"] = service.has_ended.load();
  const auto newest = service.telemetry.newest([](Outcome) { return true; });
  json["frame"] = newest ? Json(newest->frame + newest->count - 1) : Json();
  json["frames"] = {{"total", sent + held + dropped}, {"sent", sent}, {"held", held}, {"dropped", dropped}};
  json["latency_us"] = {{"first_pixel", latest(static_cast<double>(live.from_first_pixel_ns) / 1000)},
                        {"last_pixel", latest(static_cast<double>(live.from_last_pixel_ns) / 1000)}};
  json["residual"] = latest(live.residual);
  const auto last_sent = service.telemetry.newest([](Outcome outcome) { return outcome == Outcome::sent; });
  json["age_s"] = last_sent ? Json(static_cast<double>(now_ns() - last_sent->sent_ns) / ns_per_s) : Json();
  const auto last_measured = service.telemetry.newest(
      [](Outcome outcome) { return outcome == Outcome::sent || outcome == Outcome::held_dark; });
  json["dark_windows"] = last_measured ? Json(last_measured->dark_windows) : Json();
  const System& system = service.config.system;
  const Guard& guard = service.supervisor.guard();
  for (std::size_t s = 0; s < system.sensors.size(); ++s)
    json["sensors"].push_back(sensor_status(system, service.supervisor, s));
  for (std::size_t m = 0; m < system.mirrors.size(); ++m)
    json["mirrors"].push_back(mirror_status(system, *state.parameters, guard, m));
  for (const char* list : {"blocks", "offsets"}) json[list] = Json::array();
  for (const ModeBlock& block : system.blocks)
    json["blocks"].push_back(block_status(block, state.parameters->modal.gain));
  for (std::size_t c = 0; c < system.offsets.size(); ++c)
    json["offsets"].push_back(offset_status(system.offsets[c].name, state.parameters->offsets.at(c)));
  json["slow_loops"] = Json::array();
  for (const SlowLoopStatus& loop : service.supervisor.slow_loops().status())
    json["slow_loops"].push_back(slow_loop_status(system, *state.parameters, loop));
  json["parameters"] = numbers_of(system, *state.parameters);
  json["per_mode"] = per_mode_status(system, *state.parameters);
  const CompressedMatrix* matrix = state.compressed.get();
  json["compression"] =
      matrix == nullptr ? Json()
                        : Json{{"form", matrix->form()}, {"bytes", matrix->bytes(system)}, {"error", matrix->error}};
  const std::optional<RecordingState> recording = service.recordings.current();
  json["recording"] = recording ? Json{{"folder", recording->folder}, {"rows", recording->rows}} : Json();
  json["max_body_bytes"] = most_body_bytes(system);
  json["alarms"] = json["alarm_history"] = json["events"] = Json::array();
  for (const auto& [name, event] : alarms)
    json["alarms"].push_back({{"utc", utc_text(event.utc_ns)}, {"text", event.text}});
  for (const Event& event : service.journal.latest_alarms())
    json["alarm_history"].push_back({{"utc", utc_text(event.utc_ns)}, {"text", event.text}});
  for (const Event& event : service.journal.latest(events_shown)) {
    json["events"].push_back({{"utc", utc_text(event.utc_ns)},
                              {"kind", event_kind_names.at(static_cast<std::size_t>(event.kind))},
                              {"text", event.text}});
  }
  return text_of(json);
}

std::string system_document(const Service& service) {
  const System& system = service.config.system;
  const Budget& budget = service.config.budget;
  Json json{{"format", format},
            {"run", std::to_string(service.run)},
            {"label", service.config.label},
            {"engine", service.engine.name},
            {"engine_detail", service.engine.detail},
            {"engine_cpus", service.supervisor.engine_cpus()},
            {"rate_hz", system.rate_hz},
            {"lock_step", service.config.is_lock_step},
            {"precision", name_of(system.precision)},
            {"slopes", system.slope_count()},
            {"actuators", system.actuator_count()},
            {"max_disturbance_rows", system.max_disturbance_rows},
            {"budget",
             {{"latency_us", budget.latency_us},
              {"jitter_us", budget.jitter_us},
              {"percentile", budget.percentile},
              {"from", latency_origin_names.at(static_cast<std::size_t>(budget.from))}}}};
  for (std::size_t s = 0; s < system.sensors.size(); ++s)
    json["sensors"].push_back(describe(system.sensors[s], system.first_slope(s)));
  for (std::size_t m = 0; m < system.mirrors.size(); ++m) {
    const Mirror& mirror = system.mirrors[m];
    json["mirrors"].push_back(
        {{"name", mirror.name},
         {"first_actuator", system.first_actuator(m)},
         {"actuators", mirror.actuators},
         {"sites", mirror.sites.empty() ? Json() : pairs(mirror.sites)},
         {"grid_size", mirror.sites.empty() ? Json() : Json::array({mirror.grid_size.x, mirror.grid_size.y})}});
  }
  json["modes"] = system.modes;
  for (const char* list : {"blocks", "offsets"}) json[list] = Json::array();
  for (const ModeBlock& block : system.blocks) json["blocks"].push_back(describe(block));
  for (const auto& [name, mirror] : system.offsets) json["offsets"].push_back({{"name", name}, {"mirror", mirror}});
  json["record_root"] = or_null(service.recordings.root());
  json["plugins"] = describe_plugins(system);
  return text_of(json);
}

}  // namespace tau0::control
