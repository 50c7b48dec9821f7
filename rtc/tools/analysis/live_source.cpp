// Reads telemetry and parameters from a running controller.
#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "rtc/base/error.hpp"
#include "rtc/base/stop_signal.hpp"
#include "rtc/formats/control/batch.hpp"
#include "rtc/model/keys.hpp"
#include "rtc/tools/analysis/telemetry_source.hpp"
#include "rtc/tools/calibration/remote_loop.hpp"

namespace tau0::analysis {
namespace {

using calibration::mirror_key;
using calibration::sensor_key;

class LiveSource final : public TelemetrySource {
 public:
  LiveSource(control::Client client, bool takes_history)
      : client_(std::move(client)),
        remote_(calibration::describe_remote(client_)),
        slopes_(remote_.system.slope_count()),
        command_(remote_.system.actuator_count()),
        coefficients_(std::size_t{2} * remote_.system.modes) {
    if (takes_history) next_serial_ = 0;
    read_parameters();
    first_version_ = version_;
  }

  [[nodiscard]] const System& system() const override { return remote_.system; }
  std::shared_ptr<const Parameters> main_parameters(std::optional<std::uint32_t> /*first_frame*/) override {
    return parameters_;
  }

  std::shared_ptr<const Parameters> parameters(std::uint64_t version) override {
    // A frame can show a version a moment before the status does.
    for (int attempt = 0; attempt < 100 && version > version_; ++attempt) {
      if (attempt > 0) nap_ns(10 * ns_per_ms);
      read_parameters();
    }
    return version == version_ ? parameters_ : nullptr;
  }

  std::optional<SourceEntry> next() override {
    EntryHead head;
    // The controller still holds frames from before its last change, but not their parameters.
    do {
      if (position_ == batch_.head().entries && !fetch()) return std::nullopt;
      head = batch_.entry(position_++, slopes_, command_, coefficients_);
    } while (head.version < first_version_);
    return SourceEntry{head, slopes_, command_, std::span(coefficients_).last(remote_.system.modes)};
  }

 private:
  bool fetch() {
    const double timeout_s = remote_.is_lock_step ? 120 : 10;
    for (WakingTime waited; static_cast<double>(waited.add_ns()) < timeout_s * ns_per_s;) {
      if (is_stop_requested() || batch_.head().has_ended != 0) return false;
      batch_ = control::BatchReader(
          client_.get("/v1/telemetry?wait_ms=100" + (next_serial_ ? fmt::format("&from={}", *next_serial_) : "")));
      if (batch_.head().run != remote_.run)
        throw Error("the controller was started again in the middle of the analysis");
      next_serial_ = batch_.head().next;
      position_ = 0;
      if (batch_.head().entries > 0) return true;
    }
    throw Error(fmt::format("the camera is silent: no frame has come for {:g} s", timeout_s),
                "check that it streams to the sensor's source");
  }

  [[nodiscard]] std::vector<float> array(const std::string& key, std::size_t size) const {
    std::vector<float> values = calibration::remote_array(client_, key);
    if (values.size() != size) throw Error("the controller's " + key + " does not fit its system");
    return values;
  }

  /// Empty if it is not set.
  [[nodiscard]] std::vector<float> optional_array(const std::string& key, std::size_t size) const {
    try {
      return array(key, size);
    } catch (const InputError&) {
      return {};
    }
  }

  [[nodiscard]] SharedArray shared_array(const std::string& key, std::size_t size) const {
    return std::make_shared<const std::vector<float>>(array(key, size));
  }

  [[nodiscard]] ModalControl modal_control(const nlohmann::json& numbers) const {
    const std::size_t modes = remote_.system.modes;
    ModalControl modal{.basis = shared_array("reconstructor.modes", command_.size() * modes),
                       .inverse = shared_array("reconstructor.modes_inverse", command_.size() * modes),
                       .gain = optional_array("controller.modal_gain", modes),
                       .leak = optional_array("controller.modal_leak", modes),
                       .limit = optional_array("controller.modal_limit", modes),
                       .optical_gain = optional_array("controller.optical_gain", modes)};
    for (std::size_t b = 0; b < remote_.system.blocks.size(); ++b) {
      const auto own = [&](const char* name) { return numbers.at(entry_key(Owner::block, b, name)); };
      modal.blocks.push_back(
          {own("gain"), own("leak"), own("limit").is_null() ? FLT_MAX : own("limit").get<double>(), own("closed")});
    }
    return modal;
  }

  /// Without its interaction matrix, and what is derived.
  [[nodiscard]] Predictor predictor(const nlohmann::json& numbers) const {
    const nlohmann::json enabled = numbers.value("controller.predictor.enabled", nlohmann::json());
    if (enabled.is_null()) return {};
    // Another client may take the predictor away at any moment, and `read_parameters` then starts again.
    const auto own = [&](const std::string& name) -> SharedArray {
      try {
        return std::make_shared<const std::vector<float>>(
            calibration::remote_array(client_, "controller.predictor." + name));
      } catch (const InputError&) {
        return nullptr;
      }
    };
    return {.weights = own("weights"),
            .sources = own("sources"),
            .newest = own("newest"),
            .states = own("states"),
            .delay_frames = numbers.at("controller.predictor.delay_frames"),
            .is_enabled = enabled};
  }

  [[nodiscard]] Parameters parameters_in(const nlohmann::json& status) const {
    const System& system = remote_.system;
    const nlohmann::json& numbers = status.at("parameters");
    const auto* mode = std::ranges::find(loop_mode_names, status.at("loop").get<std::string>());
    Parameters set{.mode = static_cast<LoopMode>(mode - loop_mode_names.begin())};
    set.gain = numbers.at("controller.gain");
    set.leak = numbers.at("controller.leak");
    set.open_leak = numbers.value("controller.open_leak", set.open_leak);
    auto matrix = std::make_shared<Matrix>(system.output_count(), slopes_.size());
    std::ranges::copy(array("reconstructor.matrix", matrix->stored().size()), matrix->stored().begin());
    set.matrix = std::move(matrix);
    if (const auto& delay = numbers.at("controller.pseudo_open_loop.delay_frames"); !delay.is_null()) {
      set.pseudo_open_loop = {
          .interaction = shared_array("controller.pseudo_open_loop.interaction", command_.size() * slopes_.size()),
          .delay_frames = delay};
    }
    if (system.modes > 0) set.modal = modal_control(numbers);
    set.predictor = predictor(numbers);
    set.added_offset = optional_array("added_offset", command_.size());
    for (std::size_t s = 0; s < system.sensors.size(); ++s) {
      SensorCalibration& sensor = set.sensors.emplace_back();
      sensor.reference = array(sensor_key(s, "reference"), system.sensors[s].slope_count());
      sensor.ncpa_slopes = optional_array(sensor_key(s, "ncpa_slopes"), sensor.reference.size());
      sensor.truth_offset = optional_array(sensor_key(s, "truth_offset"), sensor.reference.size());
      sensor.gain = numbers.value(sensor_key(s, "gain"), sensor.gain);
      sensor.peak_share = numbers.value(sensor_key(s, "peak_share"), 0.0F);
      if (system.sensors[s].type == SensorType::shack_hartmann)
        sensor.window_thresholds =
            optional_array(sensor_key(s, "window_thresholds"), system.sensors[s].subapertures.size());
    }
    for (std::size_t m = 0; m < system.mirrors.size(); ++m) {
      const std::size_t actuators = system.mirrors[m].actuators;
      std::ranges::copy(array(mirror_key(m, "offset"), actuators), std::back_inserter(set.offset));
      std::ranges::copy(array(mirror_key(m, "user_offset"), actuators), std::back_inserter(set.user_offset));
      MirrorLaw& law = set.laws.emplace_back();
      numbers.at(mirror_key(m, "numerator")).get_to(law.numerator);
      numbers.at(mirror_key(m, "denominator")).get_to(law.denominator);
      law.gain = numbers.value(mirror_key(m, "gain"), law.gain);
      law.is_closed = numbers.value(mirror_key(m, "closed"), law.is_closed);
    }
    return set;
  }

  /// They take many requests, whose answers belong together only if the version is the same afterwards.
  void read_parameters() {
    auto status = nlohmann::json::parse(client_.status());
    for (int attempt = 0; attempt < 20; ++attempt) {
      version_ = status.at("version");
      parameters_ = std::make_shared<const Parameters>(parameters_in(status));
      status = nlohmann::json::parse(client_.status());
      if (status.at("version") == version_) return;
    }
    throw Error("the controller's parameters change faster than they can be read", "analyse a recording of it");
  }

  control::Client client_;
  calibration::RemoteSystem remote_;
  std::vector<float> slopes_;
  std::vector<float> command_;
  std::vector<float> coefficients_;
  std::uint64_t version_ = 0;
  std::uint64_t first_version_ = 0;
  std::shared_ptr<const Parameters> parameters_;
  std::optional<std::uint64_t> next_serial_;
  control::BatchReader batch_;
  std::uint32_t position_ = 0;
};

}  // namespace

std::unique_ptr<TelemetrySource> open_controller(control::Client client, bool takes_history) {
  return std::make_unique<LiveSource>(std::move(client), takes_history);
}

}  // namespace tau0::analysis
