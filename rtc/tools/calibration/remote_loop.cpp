#include "rtc/tools/calibration/remote_loop.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <cmath>
#include <cstring>
#include <numeric>

#include "rtc/base/stop_signal.hpp"
#include "rtc/formats/arrays/fits_writer.hpp"
#include "rtc/formats/config/plugins.hpp"
#include "rtc/model/keys.hpp"
#include "rtc/tools/calibration/slow_sensors.hpp"
#include "rtc/tools/reconstruction/derived_config.hpp"

namespace tau0::calibration {
namespace {

using nlohmann::json;

constexpr double camera_timeout_s = 10;
constexpr double simulator_timeout_s = 120;
constexpr std::int64_t rate_span_ns = 200 * ns_per_ms;
constexpr double granted_pixel_bytes_per_s = 250e6;  // See docs/control.md.
constexpr std::size_t frames_after_walk = 8;         // For the loop's delay, which is not known yet.
constexpr std::size_t most_frames_to_rest = 2000;

bool is_walking(const EntryHead& head) {
  return head.outcome == Outcome::sent && head.guard().has(GuardAction::walks);
}

template <class Enum>
Enum named(std::span<const std::string_view> names, const json& name) {
  const auto found = std::ranges::find(names, name.get<std::string>());
  if (found == names.end()) throw Error("the controller has " + name.dump() + ", which this release does not know");
  return static_cast<Enum>(found - names.begin());
}

Sensor sensor_from(const json& entry) {
  const auto point = [](const json& pair) { return Point{pair.at(0), pair.at(1)}; };
  Sensor sensor{.name = entry.at("name"),
                .type = named<SensorType>(sensor_type_names, entry.at("type")),
                .pixel_type = named<PixelType>(pixel_type_names, entry.at("pixel_type")),
                .width = entry.at("width"),
                .height = entry.at("height"),
                .window = entry.at("window"),
                .centroider = named<Centroider>(centroider_names, entry.at("centroider"))};
  for (const json& subaperture : entry.at("sites")) sensor.subapertures.push_back(point(subaperture));
  sensor.rate_divisor = entry.value("rate_divisor", 1U);
  sensor.is_optional = entry.value("optional", false);
  sensor.is_truth = entry.value("truth", false);
  entry.at("background_pixels").get_to(sensor.background_pixels);
  for (std::size_t p = 0; p < sensor.pupils.size(); ++p) sensor.pupils.at(p) = point(entry.at("pupils").at(p));
  return sensor;
}

Mirror mirror_from(const json& entry) {
  Mirror mirror{entry.at("name"), entry.at("actuators")};
  const json size = entry.value("grid_size", json());
  if (size.is_null()) return mirror;
  mirror.grid_size = {size.at(0), size.at(1)};
  for (const json& site : entry.at("sites")) mirror.sites.push_back({site.at(0), site.at(1)});
  return mirror;
}

}  // namespace

std::optional<std::uint32_t> disturbance_start(const control::Client& client) {
  const json status = json::parse(client.status());
  const json& set = status.at("disturbance");
  if (set.is_null()) return std::nullopt;
  const std::uint32_t first = set.at("first_frame");
  const std::int64_t played = status.at("frame").is_null() ? -1 : frames_between(first, status.at("frame"));
  if (played + 1 >= set.at("rows").get<std::int64_t>() * set.at("repeat").get<std::int64_t>()) return std::nullopt;
  return first;
}

void refuse_disturbance(const control::Client& client) {
  if (!disturbance_start(client)) return;
  throw Error("a disturbance is playing on the mirrors, or is about to",
              "wait for its end, or end it with tau0 ctl set disturbance.sequence=null");
}

std::string sensor_key(std::size_t sensor, const std::string& name) {
  return entry_key(Owner::sensor, sensor, name);
}

std::string mirror_key(std::size_t mirror, const std::string& name) {
  return entry_key(Owner::mirror, mirror, name);
}

control::Client Connection::open() const {
  control::Client client(at, token_file);
  client.wait_for_controller(wait_s);
  return client;
}

RemoteLoop::RemoteLoop(const Connection& connection, ProgressListener& listener)
    : client_(connection.open()), connection_(connection), listener_(listener), remote_(describe_remote(client_)) {
  const json status = json::parse(client_.status());
  if (status.at("loop") != "open") refuse_mode(status.at("loop").get<std::string>());
  refuse_disturbance(client_);
  read_parameters();
  stroke_ = Stroke(system(), read_limits());
  catch_stop_signals();
}

Parameters RemoteLoop::read_limits() const {
  Parameters set;
  set.safety.walk_share = number("safety.walk_share").value_or(1);
  set.added_offset = optional_array("added_offset");
  for (std::size_t m = 0; m < system().mirrors.size(); ++m) {
    const auto own = [&](const char* name) { return number(mirror_key(m, name)).value_or(0); };
    std::ranges::copy(array(mirror_key(m, "offset")), std::back_inserter(set.offset));
    std::ranges::copy(array(mirror_key(m, "user_offset")), std::back_inserter(set.user_offset));
    set.limit.resize(set.offset.size(), static_cast<float>(own("limit")));
    set.max_step.resize(set.offset.size(), static_cast<float>(own("max_step")));
    MirrorLaw& law = set.laws.emplace_back();
    law.max_difference = own("max_difference");
    law.max_stroke = own("max_stroke");
    law.range = optional_array(mirror_key(m, "range"));
    law.disabled = optional_array(mirror_key(m, "disabled"));
    law.slaved = optional_array(mirror_key(m, "slaved"));
    law.neighbours = optional_array(mirror_key(m, "neighbours"));
  }
  return set;
}

Parameters RemoteLoop::modal_parameters() const {
  Parameters set = default_parameters(system());
  for (const LiveKey& key : live_keys(system())) {
    if (key.row->type == ValueType::per_mode) key.row->values.write(set, 0) = optional_array(key.text());
    if (key.row->leaf() == "gain" && key.row->is_number()) key.row->set(set, key.entry, number(key.text()).value_or(1));
  }
  if (system().modes > 0) set.modal.basis = std::make_shared<const std::vector<float>>(array("reconstructor.modes"));
  return set;
}

std::vector<float> RemoteLoop::optional_array(const std::string& key) const {
  try {
    return array(key);
  } catch (const InputError&) {
    return {};
  }
}

RemoteSystem describe_remote(const control::Client& client) {
  const json description = json::parse(client.get("/v1/system"));
  RemoteSystem remote;
  remote.run = std::stoull(description.at("run").get<std::string>());
  remote.is_lock_step = description.value("lock_step", false);
  remote.system.rate_hz = description.at("rate_hz");
  remote.system.max_disturbance_rows = description.at("max_disturbance_rows");
  for (const json& sensor : description.at("sensors")) remote.system.sensors.push_back(sensor_from(sensor));
  for (const json& mirror : description.at("mirrors")) remote.system.mirrors.push_back(mirror_from(mirror));
  remote.system.modes = description.value("modes", 0U);
  for (const json& block : description.value("blocks", json::array()))
    remote.system.blocks.push_back({block.at("name"), block.at("first"), block.at("count")});
  for (const json& channel : description.value("offsets", json::array()))
    remote.system.offsets.push_back({channel.at("name"), channel.at("mirror")});
  read_plugin_descriptions(JsonNode::of(description, {}), remote.system);
  return remote;
}

void RemoteLoop::read_parameters() {
  const json status = json::parse(client_.status());
  numbers_.clear();
  for (const auto& item : status.at("parameters").items()) {
    if (item.value().is_number()) numbers_[item.key()] = item.value();
    if (item.value().is_boolean()) numbers_[item.key()] = item.value().get<bool>() ? 1 : 0;
  }
}

// A frame can show a new mode before the status does, and the status may have moved on again.
void RemoteLoop::refuse_mode(std::string_view mode) const {
  if (mode == "parked") {
    const json status = json::parse(client_.status());
    throw Error("the supervisor has the mirrors" +
                    (status.at("loop") == "parked" ? ": " + status.at("reason").get<std::string>() : ""),
                "the camera has stopped or is too slow: check it and its link, or raise safety.silence_us");
  }
  throw Error(fmt::format("the loop is {}, but a calibration needs it open", mode == "hold" ? "on hold" : "closed"),
              "tau0 ctl open");
}

bool RemoteLoop::is_silent(std::size_t sensor) const {
  return json::parse(client_.status()).at("sensors").at(sensor).value("state", "") == "silent";
}

std::optional<double> RemoteLoop::number(const std::string& key) const {
  const auto found = numbers_.find(key);
  return found == numbers_.end() ? std::nullopt : std::optional(found->second);
}

std::vector<float> remote_array(const control::Client& client, const std::string& key) {
  const std::string npy = client.get("/v1/arrays/" + key);
  const std::size_t first = std::min(npy.size(), npy.find('\n', 10) + 1);
  std::vector<float> values((npy.size() - first) / sizeof(float));
  std::memcpy(values.data(), &npy[first], values.size() * sizeof(float));
  return values;
}

Setting RemoteLoop::upload(const std::string& key, const Shape& shape, std::span<const float> values) const {
  const std::filesystem::path path = uploads_.path() / (key + ".fits");
  write_fits(path, shape, "from tau0 calibrate", values);
  return {key, "calibration.fits", path};
}

std::uint32_t RemoteLoop::set(std::span<const Setting> settings) {
  // With a key of its own, a reference takes none of the configuration's conventions.
  std::vector<Setting> declared(settings.begin(), settings.end());
  for (const Setting& setting : settings) {
    if (setting.key.ends_with(".reference")) declared.push_back({setting.key + "_interleaved", "false"});
  }
  const bool removes_predictor = std::ranges::count(settings, "reconstructor.matrix", &Setting::key) > 0 &&
                                 number("controller.predictor.enabled").has_value();
  for (const KeyRow* row : keys_in(Owner::system, reconstruction::predictor_key)) {
    if (removes_predictor && !row->is_number()) declared.push_back({std::string(row->name), "null"});
  }
  const json receipt = json::parse(client_.set(declared, true));
  if (removes_predictor) listener_.warn(reconstruction::predictor_warning);
  if (!settings.front().key.starts_with("disturbance.")) read_parameters();
  return receipt.at("first_frame").is_null() ? 0 : receipt.at("first_frame").get<std::uint32_t>();
}

void RemoteLoop::move_base(const Setting& setting) {
  set(std::array{setting});
  stroke_ = Stroke(system(), read_limits());
  catch_up();
  FrameLosses losses;
  for (std::size_t frames = 0, at_rest = 0; at_rest < frames_after_walk + poke_lag(*this);) {
    if (frames > most_frames_to_rest + poke_lag(*this))
      losses.give_up(system(), "the mirrors do not come to rest: something else moves them");
    read_frames([&](const LoopFrame& frame) {
      ++frames;
      if (losses.count_frame(frame)) at_rest = stroke_.has_shape(frame.command, {}) ? at_rest + 1 : 0;
    });
  }
}

control::BatchReader RemoteLoop::fetch(const std::string& query) {
  const double timeout_s =
      connection_.timeout_s.value_or(remote_.is_lock_step ? simulator_timeout_s : camera_timeout_s);
  for (WakingTime waited; static_cast<double>(waited.add_ns()) < timeout_s * ns_per_s;) {
    if (is_stop_requested()) throw Error("interrupted");
    control::BatchReader batch(client_.get("/v1/telemetry?wait_ms=100&" + query));
    const control::BatchHead& head = batch.head();
    if (head.run != remote_.run) throw Error("the controller was started again in the middle of the calibration");
    if (head.has_ended != 0) throw Error("the controller was stopped in the middle of the calibration");
    next_serial_ = head.next;
    if (head.entries > 0) return batch;
  }
  throw Error(fmt::format("the camera is silent or too slow: no frame has come for {:g} s", timeout_s),
              "check that it streams to the sensor's source; if it is just that slow, raise --timeout");
}

std::uint32_t RemoteLoop::catch_up() {
  const control::BatchReader batch = fetch("last=1&arrays=0");
  EntryHead newest = batch.entry(batch.head().entries - 1);
  // In lock-step, the newest frame may be from before the loop was opened.
  const bool is_moving = newest.mode != LoopMode::open || is_walking(newest);
  for (std::size_t at_rest = 0; is_moving && at_rest < frames_after_walk;) {
    read_frames([&](const LoopFrame& frame) {
      newest = frame.head;
      at_rest = is_walking(newest) ? 0 : at_rest + 1;
    });
  }
  return newest.frame + newest.count - 1;
}

void RemoteLoop::follow_rate(const EntryHead& head) {
  if (!rate_start_ || head.serial < rate_start_->serial || head.utc_ns < rate_start_->utc_ns) rate_start_ = head;
  const std::int64_t span_ns = head.utc_ns - rate_start_->utc_ns;
  const std::int32_t frames = frames_between(rate_start_->frame, head.frame);
  if (span_ns < rate_span_ns || head.serial < rate_start_->serial + 4) return;
  rate_start_ = head;
  if (frames <= 0) return;
  rate_hz_ = frames * static_cast<double>(ns_per_s) / static_cast<double>(span_ns);
  if (remote_.is_lock_step || rate_hz_ > system().rate_hz / 2 || std::exchange(has_warned_of_rate_, true)) return;
  listener_.warn(fmt::format(
      "the camera is slow: {:.3g} frames come in a second, where rate_hz is {:g}. A dark and a delay hold only for the "
      "rate and the exposure at which they were measured",
      rate_hz_, system().rate_hz));
}

void RemoteLoop::visit_entries(const control::BatchReader& batch, const FrameVisitor& visit) {
  std::vector<float> slopes(system().slope_count());
  std::vector<float> command(system().actuator_count());
  for (std::size_t e = 0; e < batch.head().entries; ++e) {
    const EntryHead entry = batch.entry(e, slopes, command);
    if (entry.mode != LoopMode::open) refuse_mode(name_of(entry.mode));
    follow_rate(entry);
    visit({entry, slopes, command, e == 0 ? batch.head().missed : 0});
  }
}

void RemoteLoop::read_frames(const FrameVisitor& visit) {
  visit_entries(fetch(fmt::format("from={}", next_serial_)), visit);
}

void RemoteLoop::read_pictures(const FrameVisitor& visit_frame, const PictureVisitor& visit) {
  const std::size_t bytes = control::batch_picture_bytes(system());
  const double least = std::ceil(static_cast<double>(bytes) * system().rate_hz / granted_pixel_bytes_per_s);
  const auto every = connection_.pixels_every > 0 ? connection_.pixels_every : static_cast<std::uint32_t>(least);
  const control::BatchReader batch = fetch(fmt::format("from={}&pixels={}", next_serial_, every));
  visit_entries(batch, visit_frame);
  for (std::size_t p = 0; p < batch.head().pictures; ++p) visit(batch.picture(p, system()));
}

bool FrameLosses::count_frame(const LoopFrame& frame) noexcept {
  const EntryHead& head = frame.head;
  missed_ += frame.missed;
  outcomes_[std::min(static_cast<std::size_t>(head.outcome), outcomes_.size() - 1)] += head.count;
  if (head.sensor != no_sensor) sensor_ = head.sensor;
  const bool is_refused = (head.flags & EntryHead::has_failed) != 0;
  if (is_refused) ++refused_;
  return head.outcome == Outcome::sent && !is_refused;
}

void FrameLosses::give_up(const System& system, const std::string& otherwise) const {
  const std::uint64_t total = std::accumulate(outcomes_.begin(), outcomes_.end(), std::uint64_t{0});
  if (10 * refused_ > total) {
    throw Error(
        fmt::format("a mirror does not move: its sink refused the commands of {} of {} frames", refused_, total),
        "check that its driver runs, and listens at the mirror's sink");
  }
  if (10 * missed_ > total && missed_ > total - outcomes_[0]) {
    throw Error(fmt::format("the telemetry is overwritten before it is read: {} of {} frames were missed", missed_,
                            missed_ + total),
                "start the controller with a larger telemetry.seconds or telemetry.max_mb");
  }
  if (10 * lost_ > total) {
    throw Error(fmt::format("sensor \"{}\" is dark or silent: {} of {} frames came without it",
                            system.sensors[lost_sensor_].name, lost_, total),
                "a calibration needs the optional sensors too: check its light, its min_flux and its camera");
  }
  const auto* commonest = std::max_element(outcomes_.begin() + 1, outcomes_.end());
  if (10 * (total - outcomes_[0]) <= total) throw Error(otherwise, "see tau0 ctl status");
  throw Error(
      fmt::format("too few frames come whole: {} of {} were held or dropped, most as {}{}", total - outcomes_[0], total,
                  outcome_names.at(static_cast<std::size_t>(commonest - outcomes_.begin())),
                  sensor_ < system.sensors.size() ? " at sensor \"" + system.sensors[sensor_].name + "\"" : ""),
      "check the camera, its link and its frame's size, or lower the frame rate");
}

}  // namespace tau0::calibration
