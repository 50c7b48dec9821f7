#include "rtc/formats/config/config.hpp"

#include <fmt/format.h>

#include <cmath>
#include <set>

#include "rtc/formats/config/update.hpp"
#include "rtc/formats/recording/change_log.hpp"
#include "rtc/model/keys.hpp"
#include "tests/support/scratch.hpp"
#include "tests/support/testing.hpp"

namespace tau0::testing {
namespace {

constexpr const char* grid = R"("grid": {"count": [3, 2]})";

/// 12 slopes and 4 actuators, unless a test changes it.
class Sample {
 public:
  Sample() { scratch.write_array("matrix.npy", {4, 12}, {1, 2, 3, 4, 5}); }

  Sample& with(const std::string& from, const std::string& to) {
    text_ = replaced(text_, from, to);
    return *this;
  }
  Sample& sensor_has(const std::string& keys) { return with(R"("name": "wfs")", R"("name": "wfs", )" + keys); }
  Sample& array(const std::string& name, const Shape& shape, const std::vector<double>& values) {
    scratch.write_array(name, shape, values);
    return *this;
  }
  Sample& valid(const std::vector<double>& cells) {
    return with("[3, 2]", R"([3, 2], "valid": "valid.npy")").array("valid.npy", {2, 3}, cells);
  }
  Sample& pyramid(const std::string& pupils) {
    with("shack-hartmann", "pyramid").with(R"("window": 4, )", "").array("pupil.npy", {2, 3}, {0, 1, 0, 1, 1, 0});
    return with(grid, R"("valid": "pupil.npy", "pupils": )" + pupils);
  }

  [[nodiscard]] Config load() const { return load_config(scratch.write("config.json", text_), Role::controller); }
  [[nodiscard]] std::string subapertures() const {
    std::string list;
    const Config config = load();
    for (const Point& subaperture : config.system.sensors[0].subapertures)
      list += fmt::format("({},{})", subaperture.x, subaperture.y);
    return list;
  }
  /// As an engine would read it.
  [[nodiscard]] std::vector<float> matrix() const {
    const auto matrix = load_matrix(load());
    std::vector<float> values;
    std::vector<float> room(matrix->slopes());
    for (std::size_t a = 0; a < matrix->outputs(); ++a)
      std::ranges::copy(matrix->rows(a, room), std::back_inserter(values));
    return values;
  }
  void is_refused(std::initializer_list<std::string> parts) const {
    const std::string message = input_error_of([&] { static_cast<void>(matrix()); });
    check_mentions(message, {"config.json"});
    check_mentions(message, parts);
  }

  Scratch scratch;

 private:
  std::string text_ = R"({"format": 1, "rate_hz": 500,  // A comment.
    "sensors": [{"name": "wfs", "type": "shack-hartmann", "width": 14, "height": 10, "window": 4, "grid": {"count": [3, 2]}}],
    "reconstructor": {"matrix": "matrix.npy"}, /* And another. */
    "controller": {"gain": 0.4},
    "mirrors": [{"name": "dm", "actuators": 4, "limit": 0.1}]})";
};

TEST_SUITE_BEGIN("config");

TEST_CASE("the defaults") {
  const Config config = Sample().load();
  CHECK(Sample().subapertures() == "(0,0)(4,0)(8,0)(0,4)(4,4)(8,4)");
  CHECK(config.system.sensors[0].pixel_type == PixelType::u16);
  CHECK(config.system.precision == Precision::f32);
  CHECK(config.system.frame_timeout.count() == 100'000);
  CHECK(config.parameters.sensors[0].dark == std::vector(140, 0.0F));
  CHECK(config.parameters.sensors[0].flat == std::vector(140, 1.0F));
  CHECK(config.parameters.leak == 0);
  CHECK(config.parameters.mode == LoopMode::open);
  CHECK(config.budget.latency_us == 2000);
  CHECK(config.budget.jitter_us == 200);
  CHECK(config.budget.percentile == 99.9);
}

TEST_CASE("a byte-order mark, CRLF and letter case change nothing") {
  CHECK(
      Sample().with("{", "\xef\xbb\xbf{").with("\n", "\r\n").with("shack-hartmann", "Shack-Hartmann").subapertures() ==
      Sample().subapertures());
  const std::string bell =
      R"("sink": "DoorBell:///dev/Card", "doorbell": {"offset": 0, "value": "Count", "buffer_offset": 64}, "limit")";
  const Endpoint sink = Sample().with(R"("limit")", bell).load().sinks[0];
  CHECK(sink.address == "doorbell:///dev/Card");
  CHECK_FALSE(sink.doorbell.value);
}

TEST_CASE("a window's first pixel rounds half up, and only valid windows must fit") {
  CHECK(Sample().with("[3, 2]", R"([3, 2], "origin": [-0.5, 0.49], "pitch": 4.5)").subapertures() ==
        "(0,0)(4,0)(9,0)(0,5)(4,5)(9,5)");
  CHECK(Sample()
            .valid({0, 7, 7, 0, 0, 7})
            .with("[3, 2]", R"([3, 2], "origin": [-4, 0], "pitch": [4, 6])")
            .subapertures() == "(0,0)(4,0)(4,6)");
}

TEST_CASE("an index map gives the order, and anything else is refused") {
  CHECK(Sample().valid({0, 2, -1, 1, -1, 3}).subapertures() == "(0,0)(0,4)(4,0)(8,4)");
  CHECK(Sample().valid({5, 4, 3, 2, 1, 0}).subapertures() == "(8,4)(4,4)(0,4)(8,0)(4,0)(0,0)");
  CHECK(Sample().valid({1, 3, 0, 2, 0, 4}).subapertures() == "(0,0)(0,4)(4,0)(8,4)");
  Sample().valid({1, 2, 3, 0, 2, 0}).is_refused({"sensors[0].grid.valid", "valid.npy", "a second 2 at [1, 1]"});
  Sample().valid({2, 3, 4, -1, -1, -1}).is_refused({"neither a mask nor an index map"});
  Sample().valid({1, 0.5, 1, 1, 1, 0}).is_refused({"neither"});
  Sample().valid({0}).is_refused({"nothing as valid"});
  Sample().valid({-1}).is_refused({"nothing as valid"});
  Sample().valid({1}).array("valid.npy", {3, 2}, {1}).is_refused({"3 × 2", "2 × 3", "transposed"});
}

TEST_CASE("corners") {
  const auto corners = [](Sample&& sample, const Shape& shape, const std::vector<double>& values) -> Sample& {
    return sample.with(grid, R"("corners": "corners.npy")").array("corners.npy", shape, values);
  };
  CHECK(corners({}, {2, 2}, {10, 6, 9, 5}).subapertures() == "(10,6)(9,5)");
  corners({}, {2, 2}, {0, 0, 11, 0}).is_refused({"sensors[0].corners", "window 1", "x 11 to 14", "off the detector"});
  corners({}, {1, 2}, {1e30, 0}).is_refused({"off the detector"});
  corners({}, {1, 2}, {0.5, 0}).is_refused({"whole pixels"});
  corners({}, {2, 3}, {0}).is_refused({"2 × 3", "N × 2", "transposed"});
  Sample().sensor_has(R"("corners": "x")").is_refused({"both"});
}

TEST_CASE("a pyramid's valid pixels must lie on the detector") {
  CHECK(Sample().pyramid("[[0, 0], [12, 0], [0, 8], [12, 8]]").subapertures() == "(1,0)(0,1)(1,1)");
  Sample()
      .pyramid("[[0, 0], [12, 0], [0, 8], [12, 9]]")
      .is_refused({"sensors[0].pupils[3]", "y 10", "off the detector"});
  Sample().pyramid("[[0, 0], [12, 0], [0, 8]]").is_refused({"pupils", "a list of 4"});
}

TEST_CASE("a limit rounds toward zero, and an offset may equal it") {
  const Parameters parameters = Sample().with("0.1", R"(0.1, "offset": -0.1)").load().parameters;
  CHECK(double{parameters.limit[3]} <= 0.1);
  CHECK(parameters.limit[3] == std::nextafter(0.1F, 0.0F));
  CHECK(parameters.offset[3] == -parameters.limit[3]);
  Sample()
      .with("0.1", R"(0.1, "offset": "o.npy")")
      .array("o.npy", {4}, {0, 0, 0.25, 0})
      .is_refused({"mirrors[0].offset", "o.npy has 0.25", "actuator 2", "0.1"});
}

TEST_CASE("a matrix may be transposed, or have more axes") {
  const auto entry = [](const Sample& sample) { return sample.matrix().at(12 + 2); };
  const char* transposed = R"("matrix.npy", "transpose": true)";
  CHECK(entry(Sample()) == 5);
  CHECK(entry(Sample().array("matrix.npy", {4, 2, 6}, {1, 2, 3, 4, 5})) == 5);
  CHECK(entry(Sample().with(R"("matrix.npy")", transposed).array("matrix.npy", {12, 4}, {1, 2, 3, 4, 5, 6})) == 4);
  Sample()
      .array("matrix.npy", {12, 4}, {1})
      .is_refused({"reconstructor.matrix: matrix.npy is 12 × 4, but this system needs 4 × 12 (actuators × slopes)",
                   R"(set "transpose": true)"});
  Sample().with(R"("matrix.npy")", transposed).is_refused({"needs 12 × 4", R"(set "transpose": false)"});
  Sample().array("matrix.npy", {48}, {1}).is_refused({"48 values", "4 × 12"});
}

TEST_CASE("a wrong key names itself and the nearest right one") {
  Sample().with("gain", "gian").is_refused({"controller.gian", "unknown key", R"(did you mean "gain")"});
  Sample().with("rate_hz", "rate").is_refused({R"(did you mean "rate_hz")"});
  Sample().with("type", "typ").is_refused({"sensors[0].typ", R"(did you mean "type")"});
  Sample().sensor_has(R"("treshold": 5)").is_refused({R"(did you mean "threshold")"});
  Sample().sensor_has(R"("pupils": [])").is_refused({"sensors[0].pupils", "unknown key"});
  Sample().with(R"("width": 14, )", "").is_refused({"sensors[0].width", "missing"});
  Sample().with(R"("format": 1,)", "").is_refused({"format", "missing"});
  Sample().sensor_has(R"("width": 14)").is_refused({"sensors[0].width", "twice"});
}

TEST_CASE("a wrong value names the key, what was found and what is needed") {
  Sample().with(R"("format": 1)", R"("format": 2, "new": 0)").is_refused({"format: found 2, but needs 1"});
  Sample().with("0.4", "-0.4").is_refused({"controller.gain", "-0.4", "at least 0"});
  Sample().with("0.4", R"("0.4")").is_refused({"controller.gain", "needs a number"});
  Sample().with("0.4", "1e39").is_refused({"controller.gain", "finite"});
  Sample().with("0.4", "1e999").is_refused({"controller.gain", "1e999"});
  Sample().with("0.4", "NaN").is_refused({"controller.gain", "line 4"});
  Sample().with("0.4", R"(0.4, "leak": 1.5)").is_refused({"controller.leak", "1.5", "0 to 1"});
  Sample().with("0.1", "0").is_refused({"mirrors[0].limit", "above 0"});
  Sample().with("500", "0").is_refused({"rate_hz"});
  Sample().with("14", "14.5").is_refused({"sensors[0].width", "14.5", "whole number"});
  Sample().with("14", "11").is_refused({"sensors[0].grid", "window 2", "x 8 to 11", "x 0 to 10"});
  Sample().with("shack-hartmann", "shack_hartman").is_refused({"sensors[0].type", R"(did you mean "shack-hartmann")"});
  Sample().sensor_has(R"("min_flux": -1)").is_refused({"min_flux", "at least 0"});
  Sample()
      .with("0.1}", R"(0.1}, {"name": "dm", "actuators": 1, "limit": 1})")
      .is_refused({"mirrors[1].name", "no other"});
  Sample().with("0.4", std::string(100, '[')).is_refused({"nested"});
}

TEST_CASE("a calibration must have its shape, and be finite") {
  Sample().sensor_has(R"("dark": "d.npy")").is_refused({"sensors[0].dark", "d.npy", "No such file"});
  Sample()
      .sensor_has(R"("dark": "d.npy")")
      .array("d.npy", {14, 10}, {0})
      .is_refused({"14 × 10", "10 × 14", "transposed"});
  Sample()
      .sensor_has(R"("flat": "f.npy")")
      .array("f.npy", {10, 14}, {1, 1, NAN})
      .is_refused({"sensors[0].flat", "f.npy", "NaN at [0, 2]"});
  Sample().array("matrix.npy", {4, 12}, {1, 1e300}).is_refused({"reconstructor.matrix", "infinity at [0, 1]"});
  Sample()
      .sensor_has(R"("reference": "r.npy")")
      .array("r.npy", {6, 2}, {0})
      .is_refused({"sensors[0].reference", "6 × 2", "12 values"});
  CHECK(Sample()
            .sensor_has(R"("reference": "r.npy")")
            .array("r.npy", {2, 6}, {3})
            .load()
            .parameters.sensors[0]
            .reference == std::vector(12, 3.0F));
}

TEST_CASE("the guards are on unless they are turned off, and their keys are checked") {
  const Config bare = Sample().load();
  CHECK(bare.parameters.max_step == std::vector<float>(4));
  CHECK(bare.parameters.ramp_frames == 0);
  CHECK(bare.parameters.safety.saturated_frames == 100);
  CHECK(bare.parameters.safety.unsent_frames == std::max(bare.system.rate_hz, 200.0));
  CHECK_FALSE(bare.parameters.safety.has_shapes());
  CHECK(bare.silence_timeout == std::chrono::seconds(2));

  const auto with_section = [](Sample& sample, const std::string& text) -> Sample& {
    return sample.with(R"("controller")", text + R"(, "controller")");
  };
  Sample full;
  with_section(
      full, R"("safety": {"ramp_frames": 5, "silence_us": 50000}, "disturbance": {"sequence": "d.npy", "repeat": 2})");
  full.array("d.npy", {3, 4}, {0.01}).with("0.1}", R"(0.1, "max_step": 0.05, "safe_shape": -0.1})");
  const Config config = full.load();
  CHECK(config.parameters.max_step[3] == std::nextafter(0.05F, 0.0F));
  CHECK(config.parameters.safety.shapes[0][3] == -config.parameters.limit[3]);
  CHECK(config.system.max_disturbance_rows == 3);
  CHECK(config.system.frame_timeout.count() == 50000);
  full.array("d.npy", {4, 3}, {0}).is_refused({"disturbance.sequence", "4 × 3", "transposed"});

  for (const auto& [keys, name] : {std::pair{R"("safe_shape": 0.2)", "safe_shape"},
                                   {R"("max_step": 0)", "max_step"},
                                   {R"("max_step": 1e-9)", "millionth"},
                                   {R"("offset": 0.06, "user_offset": 0.06)", "offset + user_offset"}})
    Sample().with("0.1}", std::string("0.1, ") + keys + "}").is_refused({"mirrors[0]", name});
  for (const auto& [text, name] : {std::pair{R"("safety": {"saturated_share": 20})", "0.1 for 10%"},
                                   {R"("safety": {"ramp": 20})", "ramp_frames"},
                                   {R"("safety": {"unsent_frames": -1})", "safety.unsent_frames"},
                                   {R"("telemetry": {"seconds": 0})", "telemetry.seconds"}}) {
    Sample sample;
    with_section(sample, text).is_refused({name});
  }
}

TEST_CASE("a system too big for memory is refused before any of it is allocated") {
  Sample()
      .with(R"("actuators": 4)", R"("actuators": 100000000)")
      .with("14", "4000")
      .with("10,", "4000,")
      .with("[3, 2]", "[1000, 1000]")
      .is_refused({"100000000 actuators × 2000000 slopes", "GB of memory", "available"});
}

TEST_CASE("the keys of a camera and of a doorbell") {
  const auto camera = [](Sample&& sample, const std::string& keys) -> Sample& {
    return sample.sensor_has(R"("source": "gige://camera", "camera": {)" + keys + "}");
  };
  const CameraSettings settings =
      camera({}, R"("pixel_format": "Mono12", "origin": [8, 4], "packet_bytes": 9000)").load().sources[0].camera;
  CHECK((settings.pixel_format == "Mono12" && settings.origin[0] == 8 && settings.packet_bytes == 9000));
  camera({}, R"("pixel_format": "Mono8")").is_refused({"camera.pixel_format", "u8", "u16"});
  camera({}, R"("exposure": 5)").is_refused({"camera.exposure", "exposure_us"});
  Sample().sensor_has(R"("source": "shm://a", "camera": {})").is_refused({"camera", "for gige://"});

  const auto bell = [](Sample&& sample, const std::string& keys) -> Sample& {
    return sample.with(R"("limit")", R"("sink": "doorbell:///dev/uio0", "doorbell": {)" + keys + R"(}, "limit")");
  };
  const Endpoint sink = bell({}, R"("offset": "0x40", "value": "count", "buffer": "/dev/udmabuf0")").load().sinks[0];
  CHECK(sink.address == "doorbell:///dev/uio0");
  CHECK((sink.doorbell.offset == 64 && !sink.doorbell.value && sink.doorbell.buffer == "/dev/udmabuf0"));
  CHECK_FALSE(sink.doorbell.names_slot);
  const auto by_slot = bell({}, R"("offset": 0, "value": "Slot", "buffer_offset": 64)").load().sinks[0].doorbell;
  CHECK((by_slot.names_slot && !by_slot.value));
  bell({}, R"("offset": 2, "value": 1, "buffer_offset": 64)").is_refused({"doorbell.offset", "multiple of 4"});
  bell({}, R"("offset": "40h", "value": 1, "buffer_offset": 64)").is_refused({"doorbell.offset", "0x40"});
  bell({}, R"("offset": 0, "value": 1)").is_refused({"doorbell", "buffer_offset"});
}

TEST_CASE("every row of the parameter table is whole, and has a name and a column of its own") {
  std::set<std::string> names;
  for (const KeyRow& row : parameter_table()) {
    CAPTURE(row.name);
    CHECK(names.insert(entry_key(row.owner, 0, row.name)).second);
    CHECK(row.meaning.ends_with('.'));
    CHECK((row.parent().empty() ||
           key_in(row.owner, Key{row.parent()}.parent(), Key{row.parent()}.leaf()).type == ValueType::object));
    for (const std::string_view other : {row.needed, row.enabler, row.replaced, row.described})
      CHECK((other.empty() || &key_in(row.owner, row.parent(), other) != &row));
    if (row.storage == Storage::scalar && !row.is_required) {
      // A default that follows from other keys is put in words, and a plain sensor has a value of it.
      CHECK((row.default_number || !row.default_text.empty()));
      CHECK(row.range.contains(row.default_number ? *row.default_number
                                                  : row.get({.sensors = {SensorCalibration{}}}, 0)));
    }
    // "arrays/STEM-" and ".fits" around 24 digits.
    if (row.storage != Storage::none && row.storage != Storage::scalar)
      CHECK(row.column_stem().size() + 37 <= recording::array_name_width);
  }
  std::set<std::string> columns;
  for (const Column& column : recording::change_columns(Sample().load().system))
    CHECK(columns.insert(column.name).second);
}

/// A system that has every live scalar.
Config with_all_scalars(Sample& sample) {
  sample.array("d.npy", {3, 6}, {0.01})
      .array("i.npy", {12, 6}, {1})
      .array("o.npy", {2, 4}, {1})
      .array("square.npy", {2, 2}, {1})
      .array("row.npy", {1, 2}, {1})
      .array("weights.npy", {6, 1, 1}, {1})
      .array("sources.npy", {6, 1}, {0})
      .array("newest.npy", {6}, {1})
      .array("matrix.npy", {6, 12}, {1});
  sample.sensor_has(R"("centroider": "brightest", "brightest": 3)");
  sample.with("0.4}", R"(0.4, "pseudo_open_loop": {"interaction": "i.npy"}, "predictor": {"enabled": false, )"
                      R"("weights": "weights.npy", "sources": "sources.npy", "newest": "newest.npy", )"
                      R"("interaction": "i.npy"}}, "disturbance": {"sequence": "d.npy"})");
  sample.with("0.1}", R"(0.1, "grid": "square.npy"}, {"name": "tt", "actuators": 2, "grid": "row.npy", "limit": 1, )"
                      R"("offload": {"from": "dm", "matrix": "o.npy", "gain": 0}})");
  Config config = sample.load();
  config.parameters.matrix = load_matrix(config, MatrixStorage::in_memory);
  return config;
}

/// Writes a recording's changes with this one set, and reads it back.
Parameters through_a_recording(const System& system, const Parameters& set, const std::string& lost_column = {}) {
  const Scratch scratch;
  const std::filesystem::path folder = scratch / "";
  create_directory(folder / "arrays");
  std::vector<Column> columns = recording::change_columns(system);
  for (Column& column : columns) column.name = column.name == lost_column ? "OTHER" : column.name;
  recording::ArrayStore store(folder);
  FitsLog(folder / "changes.fits", "changes", columns, 1)
      .append(recording::make_row(system, {.version = 1, .parameters = std::make_shared<Parameters>(set)}, store).row);
  return *recording::ChangeReader(folder, system).read(0).parameters;
}

TEST_CASE("every live scalar can be set, is held to its range, and comes back from a recording") {
  Sample sample;
  const Config config = with_all_scalars(sample);
  for (const LiveKey& key : live_keys(config.system)) {
    if (key.row->storage != Storage::scalar || key.row->type == ValueType::flag) continue;
    CAPTURE(key.text());
    const auto set_to = [&](double value) {
      return apply_settings(config, config.parameters, std::array{Setting{key.text(), fmt::format("{}", value)}})
          .parameters;
    };
    const Range& range = key.row->range;
    const double value = std::max(range.least, 0.0) + (key.row->type == ValueType::whole ? 5 : 0.25);
    CHECK(key.number(config.system, through_a_recording(config.system, set_to(value))) == value);
    check_mentions(input_error_of([&] { set_to(range.least - std::abs(range.least) - 1); }), {key.text()});
    check_mentions(input_error_of([&] { set_to(2 * range.most); }), {key.text()});
  }
}

TEST_CASE("a recording that is older than a key gets its default, but one without an old column is refused") {
  Sample sample;
  const Config config = with_all_scalars(sample);
  const Parameters set =
      apply_settings(config, config.parameters, std::array{Setting{"controller.pseudo_open_loop.delay_frames", "3"}})
          .parameters;
  CHECK(through_a_recording(config.system, set, "DELAY_FRAMES").pseudo_open_loop.delay_frames == 2);
  check_mentions(input_error_of([&] { through_a_recording(config.system, set, "DARK_0"); }), {"DARK_0"});
}

TEST_SUITE_END();

}  // namespace
}  // namespace tau0::testing
