// The rows of the parameter table that are not in its header: the keys that stay fixed, and the live arrays.
#include <algorithm>
#include <type_traits>

#include "rtc/base/device_code.hpp"
#include "rtc/model/budget.hpp"
#include "rtc/model/endpoint.hpp"
#include "rtc/model/keys.hpp"
#include "rtc/model/telemetry_plan.hpp"

namespace tau0 {
namespace {

using Text = Key::Text;
using Axes = KeyRow::Axes;
using AxesRule = decltype(KeyRow::axes);

constexpr double longest_timeout_us = 86'400'000'000;
constexpr double max_actuators = 100'000'000;  // So that all mirrors together stay within 32 bits.
constexpr double max_register_offset = 0x1p36;
constexpr std::array<Text, 4> source_schemes{"shm://", "udp://", "gige://", "rdma://"};
constexpr std::array<Text, 4> sink_schemes{"shm://", "udp://", "rdma://", "doorbell://"};
constexpr std::array<Text, 1> count_word{"count"};

// The shapes of the live arrays.
Axes frame_axes(const System& system, std::size_t sensor, std::size_t /*size*/) {
  return {system.sensors[sensor].height, system.sensors[sensor].width};
}
Axes slope_axes(const System& system, std::size_t sensor, std::size_t /*size*/) {
  return {system.sensors[sensor].slope_count()};
}
Axes spot_axes(const System& system, std::size_t sensor, std::size_t size) {
  return system.sensors[sensor].spot_shape(size);
}
Axes actuator_axes(const System& system, std::size_t mirror, std::size_t /*size*/) {
  return {system.mirrors[mirror].actuators};
}
Axes subaperture_axes(const System& system, std::size_t sensor, std::size_t /*size*/) {
  return {system.sensors[sensor].subapertures.size()};
}
template <std::size_t Rows>
Axes actuator_rows(const System& system, std::size_t mirror, std::size_t /*size*/) {
  return {Rows, system.mirrors[mirror].actuators};
}
Axes filter_axes(const System& /*system*/, std::size_t /*mirror*/, std::size_t size) {
  return {std::clamp<std::size_t>(size, 1, history_depth + 1)};
}
Axes offload_axes(const System& system, std::size_t mirror, std::size_t /*size*/) {
  const Mirror& own = system.mirrors[mirror];
  return {own.actuators, own.offloaded_mirror ? system.mirrors.at(*own.offloaded_mirror).actuators : 0};
}
Axes matrix_axes(const System& system, std::size_t /*entry*/, std::size_t /*size*/) {
  return {system.output_count(), system.slope_count()};
}
Axes mode_axes(const System& system, std::size_t /*entry*/, std::size_t /*size*/) {
  return {system.modes};
}
Axes basis_axes(const System& system, std::size_t /*entry*/, std::size_t /*size*/) {
  return {system.actuator_count(), system.modes};
}
Axes inverse_axes(const System& system, std::size_t /*entry*/, std::size_t /*size*/) {
  return {system.modes, system.actuator_count()};
}
Axes command_axes(const System& system, std::size_t /*entry*/, std::size_t /*size*/) {
  return {system.actuator_count()};
}
Axes channel_axes(const System& system, std::size_t channel, std::size_t size) {
  return actuator_axes(system, system.offsets[channel].mirror, size);
}
Axes interaction_axes(const System& system, std::size_t /*entry*/, std::size_t /*size*/) {
  return {system.slope_count(), system.actuator_count()};
}
Axes sequence_axes(const System& system, std::size_t /*entry*/, std::size_t size) {
  const std::size_t actuators = system.actuator_count();
  return {size / std::max<std::size_t>(actuators, 1), actuators};
}

/// A set may leave out a list that has an entry for each mirror, and then each has the default.
template <class Value>
const Value& of_mirror(const std::vector<Value>& list, std::size_t mirror) {
  static const Value standard;
  return list.empty() ? standard : list.at(mirror);
}
template <class Value>
Value& of_mirror(std::vector<Value>& list, std::size_t mirror) {
  return list.at(mirror);
}

// Each of these gives a function that finds a member in a set, whether that is const or not.
template <class Value, class Base>
auto in_set(Value Base::*member) {
  return [member](auto& set, std::size_t /*entry*/) -> auto& {
    return set.*member;
  };
}
template <class Part, class Value>
auto in_set(Part Parameters::*part, Value Part::*member) {
  return [=](auto& set, std::size_t /*entry*/) -> auto& {
    return set.*part.*member;
  };
}
template <class Value, class Base>
auto in_sensor(Value Base::*member) {
  return [member](auto& set, std::size_t sensor) -> auto& {
    return set.sensors.at(sensor).*member;
  };
}
template <class Value, class Base>
auto in_law(Value Base::*member) {
  return [member](auto& set, std::size_t mirror) -> auto& {
    return of_mirror(set.laws, mirror).*member;
  };
}

template <class Value>
auto in_block(Value BlockScalars::*member) {
  return [member](auto& set, std::size_t block) -> auto& {
    return set.modal.blocks.at(block).*member;
  };
}

template <class Enum>
Key choice_key(Text name, Key::Names names, Enum standard, Text meaning) {
  return Key::choice(name, names, meaning).by_default(static_cast<int>(standard));
}

Key filter_key(Text name, Text meaning) {
  return Key{name, ValueType::coefficients, meaning, {1, history_depth + 1}}.own_reader();
}

Key register_key(Text name, double most, std::uint32_t alignment, Text meaning) {
  return Key{name, ValueType::register_number, meaning, {0, most}}.with(&Key::alignment, alignment);
}

class TableBuilder {
 public:
  Owner owner = Owner::system;
  std::vector<KeyRow> rows;

  KeyRow& fixed(const Key& key) { return rows.emplace_back(KeyRow{key, owner}); }

  /// One that only goes into the value of another key.
  KeyRow& live(const Key& key, Storage storage = Storage::none, AxesRule axes = nullptr) {
    KeyRow& row = rows.emplace_back(KeyRow{key, owner, true, storage});
    row.axes = axes;
    row.may_be_empty = key.is_nullable;
    return row;
  }

  template <class Find>
  KeyRow& scalar(Find find, const Key& key) {
    Parameters standard;
    standard.sensors.resize(1);
    standard.laws.resize(1);
    standard.modal.blocks.resize(1);
    using Value = std::remove_reference_t<decltype(find(standard, 0))>;
    KeyRow& row = live(key.by_default(find(standard, 0)), Storage::scalar);
    row.get = find;
    row.set = [find](Parameters& set, std::size_t entry, double value) {
      find(set, entry) = static_cast<Value>(value);
    };
    row.is_f32 = std::is_same_v<Value, float>;
    return row;
  }

  template <class Find>
  KeyRow& array(Find find, AxesRule axes, const Key& key, Storage storage = Storage::array) {
    KeyRow& row = live(key, storage, axes);
    row.values = {find, find};
    row.is_f32 = true;
    return row;
  }

  KeyRow& per_actuator(std::vector<float> Parameters::*member, const Key& key) {
    return array(in_set(member), actuator_axes, key, Storage::actuator_array);
  }

  template <class Find>
  KeyRow& shared(Find find, AxesRule axes, const Key& key) {
    KeyRow& row = live(key, Storage::shared_array, axes);
    row.shared = {find, find};
    return row;
  }

  /// The header's rows of this owner.
  void live_scalars() {
    for_each_live_scalar([this]<class Value, class Scalars>(Value Scalars::*member, const Key& key) {
      if constexpr (std::is_same_v<Scalars, LoopScalars>) {
        if (owner == Owner::system) scalar(in_set(member), key);
      } else if constexpr (std::is_same_v<Scalars, SensorScalars>) {
        if (owner == Owner::sensor) scalar(in_sensor(member), key);
      } else if constexpr (std::is_same_v<Scalars, BlockScalars>) {
        if (owner == Owner::block) scalar(in_block(member), key);
      } else if (owner == Owner::mirror) {
        scalar(in_law(member), key);
      }
    });
  }
};

void add_top_level(TableBuilder& table) {
  table.fixed(Key::whole("format", {config_format, config_format}, "The version of this format.").required());
  table.fixed(Key::text("$schema", "Where an editor finds the JSON Schema. tau0 ignores it."));
  table.fixed(Key::text("label", "Text for the report."));
  table.fixed(Key::number("rate_hz", {0.001, 1e7}, "The frame rate of the WFS cameras.").required());
  table.fixed(Key::whole("frame_timeout_us", {1, longest_timeout_us}, "How long an incomplete frame is awaited.")
                  .by_default("0.1 s, and in lock-step 10 s"));
  table.fixed(Key::flag("lock_step",
                        "The frames are the only clock, as with an optical simulator: silence is no fault, and the "
                        "engine yields its core."));
  table.fixed(
      Key{"sensors", ValueType::entries, "The wavefront sensors, in the order of the slope vector.", {1, max_sensors}}
          .required());
  table.fixed(Key::object("reconstructor", "The matrix that turns slopes into a correction.").required());
  table.fixed(Key::object("controller", "The control law. By default, a leaky integrator.").required());
  table.fixed(Key{"mirrors", ValueType::entries, "The mirrors, in the order of the matrix's rows.", {1, max_mirrors}}
                  .required());
  table.fixed(Key{"blocks", ValueType::entries, "Named runs of modes, which must not overlap.", {0, max_blocks}});
  table.fixed(Key{
      "offsets", ValueType::entries, "Offset channels: named shapes that are added to a mirror's.", {0, max_offsets}});
  table.fixed(Key::object("safety", "The gain ramp and the guards. A count or a time of 0 turns one off."));
  table.fixed(Key::object("disturbance", "A sequence that is added to the commands, in open or closed loop."));
  table.fixed(Key::object("telemetry", "The ring buffer that clients and the recorder read."));
  table.fixed(Key::object("budget", "The latency and jitter that the report's verdict asks for."));
  table.fixed(Key::object("simulator", "Only tau0 sim reads this."));
}

void add_reconstructor(TableBuilder& table) {
  table.live(Key::array("reconstructor.matrix", "actuators × slopes, or with modes of modes × slopes",
                        "The control matrix, signed like the interaction matrix's pseudo-inverse. With null, the "
                        "system is yet to be calibrated, and its loop cannot close.")
                 .or_null()
                 .required()
                 .own_reader(),
             Storage::matrix, matrix_axes);
  table
      .shared(in_set(&Parameters::modal, &ModalControl::basis), basis_axes,
              Key::array("reconstructor.modes", "actuators × modes",
                         "The modal basis: each mode's command, for a coefficient of 1. The number of modes stays as "
                         "the loop started.")
                  .own_reader()
                  .for_modes())
      .may_be_empty = true;
  table.shared(in_set(&Parameters::modal, &ModalControl::inverse), inverse_axes,
               Key::array("reconstructor.modes_inverse", {}, {}).derived());
  table.fixed(
      choice_key("reconstructor.precision", precision_names, System{}.precision,
                 "Of the stored matrix. f16 halves the bytes that each MVM reads, and compressed takes as few as "
                 "the tolerance allows; sums are always f32."));
  table.fixed(Key::number("reconstructor.tolerance", {0, 1, true, true},
                          "The relative error of R·s that a compressed matrix may have.")
                  .by_default(System{}.tolerance));
  for (const Key& key :
       {Key::flag("reconstructor.transpose", "The stored matrix is slopes × actuators."),
        Key::flag("reconstructor.negate", "The stored matrix has the opposite sign."),
        Key::flag("reconstructor.interleaved", "The stored matrix has x and y slopes in turn."),
        Key::flag("reconstructor.side_by_side",
                  "The stored matrix has a map of slopes, with x in its left half and y in its right."),
        Key::array("reconstructor.valid_slopes", {}, "A mask or index map that picks the stored matrix's slopes.")
            .or_null()})
    table.live(key.describes("matrix"));
}

void add_controller(TableBuilder& table) {
  table.live(
      filter_key("controller.numerator", "The IIR filter's numerator, in rising powers of 1/z. It sets every mirror's.")
          .by_default("[1]"));
  table.live(filter_key("controller.denominator", "The IIR filter's denominator, likewise. It starts with 1.")
                 .by_default("[1, -1]"));
  table.fixed(Key::object("controller.pseudo_open_loop",
                          "Pseudo open-loop control (POLC): adds the mirrors' effect back to the slopes, as a "
                          "tomographic reconstructor needs."));
  table.shared(in_set(&Parameters::pseudo_open_loop, &PseudoOpenLoop::interaction), interaction_axes,
               Key::array("controller.pseudo_open_loop.interaction", "slopes × actuators",
                          "The interaction matrix. With null, POLC is off until one is set.")
                   .or_null()
                   .required());
  table.scalar(in_set(&Parameters::pseudo_open_loop, &PseudoOpenLoop::delay_frames),
               Key::number("controller.pseudo_open_loop.delay_frames", {1, history_depth},
                           "The loop delay, from a command to the slopes that show it. It need not be whole.")
                   .null_without("interaction"));
}

void add_modal_arrays(TableBuilder& table) {
  const auto add = [&](std::vector<float> ModalControl::*member, Text name, Range range, Text meaning) -> KeyRow& {
    KeyRow& row = table.array(in_set(&Parameters::modal, member), mode_axes,
                              Key{name, ValueType::per_mode, meaning, range}.own_reader().for_modes());
    row.may_be_empty = true;
    return row;
  };
  add(&ModalControl::gain, "controller.modal_gain", Range::from(0), "Multiplies the loop gain.").default_number = 1;
  add(&ModalControl::leak, "controller.modal_leak", {0, 1}, "A leak on top of the loop's.").default_number = 0;
  add(&ModalControl::limit, "controller.modal_limit", Range::from(0),
      "A coefficient stays within ± this. In a file, infinity is no limit.")
      .is_nullable = true;
  add(&ModalControl::optical_gain, "controller.optical_gain", {1.0 / 64, 16},
      "The sensors' sensitivity, relative to that of the calibration. R·s is divided by it.")
      .default_number = 1;
  add(&ModalControl::ncpa, "controller.ncpa", {},
      "The shape that cancels the non-common-path aberrations (NCPA). It is added to the base, and the reference "
      "slopes move to match.")
      .default_number = 0;
  table.array(in_set(&Parameters::added_offset), command_axes, Key::array("added_offset", {}, {}).derived());
}

void add_block(TableBuilder& table) {
  table.fixed(Key::text("name", "The block's name, which no other block has.").required());
  table.fixed(Key::whole("first", Range::count(), "Its first mode, from 0.").by_default("the end of the block before"));
  table.fixed(Key::whole("count", {1, INT32_MAX}, "How many modes it has.").by_default("all that follow"));
  table.live_scalars();
}

void add_offset_channel(TableBuilder& table) {
  table.fixed(Key::text("name", "The channel's name, which no other channel has.").required());
  table.fixed(Key::text("mirror", "The name of its mirror.").by_default("the only one"));
  table.array(
      [](auto& set, std::size_t channel) -> auto& { return set.offsets.at(channel); }, channel_axes,
      Key::array("shape", "its mirror's actuators", "Added to the mirror's base, which stays within the limit.")
          .or_number()
          .by_default(0)
          .own_reader()
          .recorded_as("OFFSET_SHAPE"));
}

void add_supervision(TableBuilder& table) {
  table.scalar(in_set(&Parameters::safety, &Safety::saturated_share),
               Key::number("safety.saturated_share", Range::share(),
                           "A command is saturated if more than this share of a mirror is at any of its limits."));
  table.scalar(
      in_set(&Parameters::safety, &Safety::saturated_frames),
      Key::whole("safety.saturated_frames", Range::count(), "Saturated commands in a row that open the loop."));
  table
      .scalar(
          in_set(&Parameters::safety, &Safety::unsent_frames),
          Key::whole("safety.unsent_frames", Range::count(),
                     "Frames in a row that open the loop, if each is held, dropped, frozen or refused by a mirror."))
      .default_text = "a second's, and at least 200";
  table.scalar(in_set(&Parameters::safety, &Safety::runaway_frames),
               Key::whole("safety.runaway_frames", Range::count(),
                          "Commands that open the loop, if they saturate and the residual is above the open loop's."));
  table.scalar(in_set(&Parameters::safety, &Safety::frozen_frames),
               Key::whole("safety.frozen_frames", Range::count(),
                          "Equal frames after the mirrors have moved, from which a camera counts as frozen."));
  table.scalar(in_set(&Parameters::safety, &Safety::min_light),
               Key::number("safety.min_light", Range::share(),
                           "The share of the light that the loop closed on, below which there counts to be none."));
  table.scalar(in_set(&Parameters::safety, &Safety::walk_share),
               Key::number("safety.walk_share", {0.0001, 1},
                           "The share of its range that a mirror without max_step moves by in one command, when the "
                           "loop opens, parks or stops."));
  table.fixed(Key::whole("safety.silence_us", {0, longest_timeout_us},
                         "A camera's silence after which the supervisor takes the mirrors to their safe shapes.")
                  .by_default("2 s, and no less than frame_timeout_us"));
  table.fixed(
      Key::flag("safety.guardian", "A process of its own parks the mirrors if the controller dies.").by_default(1));
  table.fixed(Key::number("safety.least_leak", Range::share(),
                          "A loop that has integrated with less leak for 1 ÷ this many frames gets this leak, so that "
                          "the matrix's error cannot add up in modes that it does not control.")
                  .by_default("the tolerance of a compressed matrix, 0.0005 with f16, and 0 with f32"));
  table.fixed(Key::number("safety.max_skew", Range::from(0),
                          "A frame is held if one camera starts it this much later than another.")
                  .in("frame periods")
                  .by_default(System{}.max_skew));

  table.shared(in_set(&Parameters::disturbance, &Disturbance::sequence), sequence_axes,
               Key::array("disturbance.sequence", "frames × all mirrors' actuators",
                          "A row is added to the command of each frame number.")
                   .or_null()
                   .own_reader()
                   .recorded_as("DISTURBANCE"));
  table.scalar(in_set(&Parameters::disturbance, &Disturbance::first_frame),
               Key::whole("disturbance.first_frame", {0, UINT32_MAX}, "The frame number of its first row.")
                   .needs("sequence")
                   .recorded_as("DISTURBANCE_FIRST_FRAME"));
  table.scalar(in_set(&Parameters::disturbance, &Disturbance::repeat),
               Key::whole("disturbance.repeat", {1, INT32_MAX}, "How often it plays.")
                   .needs("sequence")
                   .recorded_as("DISTURBANCE_REPEAT"));
  table.fixed(
      Key::whole("disturbance.max_rows", {1, INT32_MAX}, "Room for longer sequences that are set while the loop runs.")
          .by_default("the sequence's own rows"));
}

void add_reporting(TableBuilder& table) {
  const TelemetryPlan plan;
  table.fixed(Key::number("telemetry.seconds", {0.001, 3600},
                          "How far a reader may fall behind, and how much a fault's dump holds.")
                  .by_default(plan.seconds));
  table.fixed(Key::number("telemetry.max_mb", {1, 1e6},
                          "The most memory for the frames, and again for the pixels. It cuts the seconds short.")
                  .by_default(plan.max_mb));
  table.fixed(
      Key::whole("telemetry.pixels_every", Range::count(), "Always keep the pixels of every Nth frame; 0 for none.")
          .by_default(plan.pixels_every));

  table.fixed(Key::number("budget.latency_us", Range::positive(), "The most for the latency at the percentile.")
                  .by_default("one period"));
  table.fixed(Key::number("budget.jitter_us", Range::from(0), "The most for that percentile minus the median.")
                  .by_default("a tenth of a period"));
  table.fixed(Key::number("budget.percentile", {50, 100}, "Where the budget applies.").by_default(Budget{}.percentile));
  table.fixed(choice_key("budget.from", latency_origin_names, Budget{}.from, "Where the latency starts."));

  table.fixed(Key::number("simulator.readout_us", {0, 1e7}, "From a frame's first row to its last.")
                  .by_default("500, or half a period if that is less"));
  table.fixed(Key::array("simulator.interaction", "slopes × actuators",
                         "An interaction matrix. With it, the simulated frames respond to the mirrors."));
}

void add_sensor_source(TableBuilder& table) {
  table.fixed(Key::text("name", "The sensor's name, which no other sensor has.").required());
  table.fixed(
      Key::choice("type", sensor_type_names, "The kind of WFS. It decides which other keys there are.").required());
  table.fixed(Key{"source",
                  ValueType::address,
                  "Where frames come from: shm://NAME, udp://HOST:PORT, gige://HOST or rdma://HOST:PORT. tau0 run and "
                  "tau0 sim need it.",
                  {},
                  source_schemes});
  table.fixed(
      Key::whole("topic", {0, UINT32_MAX}, "The only topic to accept.").for_transport("udp://").by_default("any"));
  table.fixed(Key::text("interface", "The network interface of a multicast group.")
                  .for_transport("udp://")
                  .by_default("that of the routing table"));
  table.fixed(Key::text("sender", "The only host whose frames are taken. With \"any\", several may send at once.")
                  .for_transport("udp://")
                  .by_default("whoever sends first, until it falls silent"));
  table.fixed(
      choice_key("gpudirect", gpu_direct_names, GpuDirect::automatic,
                 "With the CUDA engine: flush has a host thread publish each band, and off receives into host memory.")
          .for_transport("rdma://"));
  table.fixed(Key::whole("frame_offset", {INT32_MIN, UINT32_MAX},
                         "Subtracted from the camera's frame numbers, to match them with the other sensors'.")
                  .by_default(0));
  table.fixed(Key::whole("rank", {0, max_sensors - 1},
                         "Under mpirun, the rank that receives its frames. Give it for all sensors, or for none.")
                  .by_default("dealt evenly"));

  table.fixed(
      Key::object("camera", "How a GigE Vision camera is set up.").for_types(has_pixels).for_transport("gige://"));
  table.fixed(
      Key::choice("camera.pixel_format", pixel_format_names, "Mono8 needs a pixel_type of u8, and the others u16.")
          .by_default("Mono8 or Mono16"));
  table.fixed(Key::whole("camera.origin", {0, UINT16_MAX}, "The frame's first pixel on the detector.")
                  .as(Multiplicity::pair)
                  .by_default("[0, 0]"));
  table.fixed(
      Key::number("camera.exposure_us", Range::positive(), "The exposure time.").by_default("the camera's own"));
  table.fixed(Key::whole("camera.packet_bytes", {576, UINT16_MAX}, "The size of an IP packet, with its headers.")
                  .by_default("the camera's own, up to the MTU"));
  table.fixed(Key::text("camera.features", "Further GenICam features to set, as in \"BinningVertical=2 Gain=3\"."));
  table.fixed(Key::text("camera.trigger", "The source that starts each frame, such as Line1. No rate is set then.")
                  .by_default("none: the camera runs at rate_hz"));
  table.fixed(Key::flag("camera.big_endian", "The camera sends the high byte of a pixel first, whatever it is told."));
}

void add_sensor_geometry(TableBuilder& table) {
  constexpr auto is_shack_hartmann = is_type<SensorType::shack_hartmann>;
  table.fixed(Key::whole("width", {1, max_frame_side}, "The frame's columns.").for_types(has_pixels).required());
  table.fixed(Key::whole("height", {1, max_frame_side}, "The frame's rows. A frame may have 2²⁶ pixels.")
                  .for_types(has_pixels)
                  .required());
  table.fixed(choice_key("pixel_type", pixel_type_names, Sensor{}.pixel_type,
                         "The type of a raw pixel. Slopes are always f32."));
  table.fixed(Key::whole("window", {1, max_frame_side}, "The side of a subaperture.")
                  .in("pixels")
                  .for_types(is_shack_hartmann)
                  .required()
                  .own_reader());
  table.fixed(Key::object("grid", "Subapertures on a regular grid.").for_types(is_shack_hartmann).required());
  table.fixed(Key::whole("grid.count", {1, max_frame_side}, "The subapertures across and down.")
                  .as(Multiplicity::pair)
                  .required()
                  .own_reader());
  table.fixed(Key::number("grid.origin", {}, "The first subaperture's first pixel.")
                  .as(Multiplicity::pair)
                  .by_default("[0, 0]"));
  table.fixed(Key::number("grid.pitch", Range::positive(), "From one subaperture to the next. It need not be whole.")
                  .in("pixels")
                  .as(Multiplicity::one_or_pair)
                  .by_default("the window"));
  table.fixed(Key::array("grid.valid", "y × x", "A mask or index map of the valid subapertures.").by_default("all"));
  table.fixed(Key::array("corners", "N × 2", "The x and y of each subaperture's first pixel, in slope order.")
                  .for_types(is_shack_hartmann)
                  .in_place_of("grid"));
  table.fixed(
      Key::whole("pupils", {-max_frame_side, max_frame_side},
                 "The first pixel of the pupil images A (low y, low x), B (low y, high x), C (high y, low x) and D.")
          .as(Multiplicity::four_pairs)
          .for_types(is_type<SensorType::pyramid>)
          .required());
  table.fixed(
      Key::array(
          "valid", "y × x",
          "A mask or index map of the valid pixels: of one pupil image of a pyramid, or else of the whole frame.")
          .for_types(is_type<SensorType::pyramid, SensorType::pixels>)
          .required());
  table.fixed(Key::whole("count", {1, max_frame_pixels}, "How many f32 values a frame has.")
                  .for_types(is_type<SensorType::slopes>)
                  .required());
  table.fixed(
      choice_key("centroider", centroider_names, Sensor{}.centroider, "How a subaperture's slopes are measured.")
          .for_types(is_shack_hartmann));
  table.fixed(Key::whole("max_shift", {1, (max_held_window - 1) >> 1U},
                         "The farthest shift that is tried; less than half the window.")
                  .in("pixels")
                  .for_centroiders(is_centroider<Centroider::correlation>)
                  .by_default("a quarter of the window")
                  .own_reader());
}

void add_sensor_calibration(TableBuilder& table) {
  table.array(in_sensor(&SensorCalibration::dark), frame_axes,
              Key::array("dark", "height × width", "The dark frame, which is subtracted from the raw pixels.")
                  .or_number()
                  .for_types(has_pixels)
                  .by_default(0));
  table.array(in_sensor(&SensorCalibration::flat), frame_axes,
              Key::array("flat", "height × width", "The flat field, which multiplies the pixels after the dark.")
                  .or_number()
                  .for_types(has_pixels)
                  .by_default(1));
  table.live_scalars();
  table
      .array(in_sensor(&SensorCalibration::spot), spot_axes,
             Key::array("spot", "window × window, or one such for each subaperture",
                        "The weights, or the correlation's template.")
                 .for_centroiders(uses_spot)
                 .required()
                 .own_reader())
      .may_be_empty = true;
  table.array(in_sensor(&SensorCalibration::floors), subaperture_axes,
              Key::array("floors", {}, {}).or_null().internal());
  table.array(in_sensor(&SensorCalibration::ncpa_slopes), slope_axes, Key::array("ncpa_slopes", {}, {}).derived());
  table.live(Key::number("spot_fwhm", {0.5, 1000}, "The FWHM of a centred Gaussian spot.")
                 .in("pixels")
                 .for_centroiders(uses_spot)
                 .in_place_of("spot"));
  table.array(
      in_sensor(&SensorCalibration::reference), slope_axes,
      Key::array("reference", "this sensor's slopes",
                 "The reference slopes, all x and then all y, which are subtracted. An array of 2 × N will do too.")
          .by_default(0)
          .own_reader());
  for (const Key& key :
       {Key::flag("reference_interleaved", "The stored reference has x and y slopes in turn."),
        Key::flag("reference_side_by_side",
                  "The stored reference is a map with x in its left half and y in its right."),
        Key::array("reference_valid_slopes", {}, "A mask or index map that picks the stored reference's slopes.")
            .or_null()})
    table.live(key.describes("reference"));
}

void add_mirror_commands(TableBuilder& table) {
  table.fixed(Key::text("name", "The mirror's name, which no other mirror has.").required());
  table.fixed(Key::whole("actuators", {1, max_actuators}, "How many actuators it has.").required());
  table.fixed(
      Key::array("grid", "y × x",
                 "A mask or index map of its actuators, for their neighbours and for arrays that are stored as maps."));
  table.per_actuator(
      &Parameters::limit,
      Key::number("limit", Range::positive(), "Commands stay within ±limit, which is rounded toward zero in f32.")
          .required());
  table
      .array(in_law(&MirrorLaw::range), actuator_rows<2>,
             Key{"range", ValueType::range, "Each actuator's commands stay from its low to its high."}
                 .in_place_of("limit")
                 .own_reader())
      .may_be_empty = true;
  table.per_actuator(
      &Parameters::max_step,
      Key::number("max_step", Range::positive(),
                  "The most that an actuator moves from one command to the next; at least a millionth of the limit.")
          .or_null());
  table.per_actuator(
      &Parameters::offset,
      Key::array("offset", "actuators", "The mirror's flat, within the limit.").or_number().by_default(0));
  table
      .per_actuator(&Parameters::user_offset,
                    Key::array("user_offset", "actuators", "Added to the offset. The sum is within the limit.")
                        .or_number()
                        .by_default(0))
      .may_be_empty = true;
  table.array(
      [](auto& set, std::size_t mirror) -> auto& { return of_mirror(set.safety.shapes, mirror); }, actuator_axes,
      Key::array("safe_shape", "actuators", "Where the mirror is left on a stop or a silence, within the limit.")
          .or_number()
          .or_null()
          .by_default("the offset")
          .own_reader());
  table.fixed(Key::flag("keep_shape", "On a stop or a silence, the mirror keeps its last command."));
  table.array(
      in_law(&MirrorLaw::disabled), actuator_axes,
      Key{"disabled", ValueType::actuator_mask, "These actuators stay at their offset."}.or_null().own_reader());
  table.array(in_law(&MirrorLaw::slaved), actuator_axes,
              Key{"slaved", ValueType::actuator_mask, "These actuators follow their neighbours on the grid."}
                  .or_null()
                  .own_reader());
  table.array(in_law(&MirrorLaw::neighbours), actuator_rows<neighbour_sides>,
              Key::array("neighbours", {}, {}).derived());
}

void add_mirror_law(TableBuilder& table) {
  table.array(
      in_law(&MirrorLaw::numerator), filter_axes,
      filter_key("numerator", "The IIR filter's numerator, for this mirror alone.").by_default("the controller's"));
  table.array(
      in_law(&MirrorLaw::denominator), filter_axes,
      filter_key("denominator", "The IIR filter's denominator, for this mirror alone.").by_default("the controller's"));
  table.fixed(Key::flag("remove_piston", "Takes the mean out of this mirror's correction."));
  table.fixed(Key::object("offload", "Offloads another mirror onto this one."));
  table.fixed(Key::text("offload.from", "The name of the mirror that is offloaded.").required());
  table.array(in_law(&MirrorLaw::offload), offload_axes,
              Key::array("offload.matrix", "this mirror's actuators × the offloaded one's",
                         "The command here that has the effect of a command there.")
                  .required()
                  .recorded_as("OFFLOAD"));
  table.live_scalars();
}

void add_mirror_sink(TableBuilder& table) {
  table.fixed(
      Key{"sink",
          ValueType::address,
          "Where commands go: shm://NAME, udp://HOST:PORT, rdma://HOST:PORT or doorbell://PATH. tau0 run needs it.",
          {},
          sink_schemes});
  table.fixed(Key::whole("topic", {0, UINT32_MAX}, "The topic of its packets.").for_transport("udp://").by_default(0));
  table.fixed(Key::text("interface", "The network interface of a multicast group.")
                  .for_transport("udp://")
                  .by_default("that of the routing table"));
  table.fixed(Key::object("doorbell", "The card's register and mailbox.").for_transport("doorbell://").required());
  table.fixed(
      register_key("doorbell.offset", max_register_offset, sizeof(std::uint32_t), "Of the register in its window.")
          .required());
  table.fixed(register_key("doorbell.value", UINT32_MAX, 1,
                           "What is written to the register: a number, or \"count\" for the count of commands.")
                  .with(&Key::names, Key::Names(count_word))
                  .required());
  table.fixed(
      Key::text("doorbell.buffer", "The file or device that holds the mailbox.").by_default("the register's window"));
  table.fixed(
      register_key("doorbell.buffer_offset", max_register_offset, cache_line_bytes, "Of the mailbox in its buffer.")
          .by_default("0 if buffer is given"));
  table.fixed(choice_key("doorbell.rung_by", doorbell_writer_names, DoorbellWriter::automatic,
                         "What writes the mailbox and the register: the GPU kernel, or the CPU."));
}

std::vector<KeyRow> build_table() {
  TableBuilder table;
  add_top_level(table);
  table.live_scalars();
  add_controller(table);
  add_modal_arrays(table);
  add_reconstructor(table);
  add_supervision(table);
  add_reporting(table);
  table.owner = Owner::sensor;
  add_sensor_source(table);
  add_sensor_geometry(table);
  add_sensor_calibration(table);
  table.owner = Owner::mirror;
  add_mirror_commands(table);
  add_mirror_law(table);
  add_mirror_sink(table);
  table.owner = Owner::block;
  add_block(table);
  table.owner = Owner::offset;
  add_offset_channel(table);
  // Not the one of std::ranges, which the fuzzers' Clang 14 cannot compile.
  std::stable_partition(table.rows.begin(), table.rows.end(), std::not_fn(&Key::is_internal));
  return std::move(table.rows);
}

}  // namespace

std::span<const KeyRow> all_rows() {
  static const std::vector<KeyRow> rows = build_table();
  return rows;
}

std::span<const KeyRow> parameter_table() {
  static const std::span<const KeyRow> rows(all_rows().begin(), std::ranges::find_if(all_rows(), &Key::is_internal));
  return rows;
}

}  // namespace tau0
