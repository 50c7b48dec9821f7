// Builds the parameter table, and has its rows for the system, the blocks, the offset channels and the plug-ins. The
// other files of this folder have the rest, and parameter_table.hpp has the live scalars.
#include "rtc/model/budget.hpp"
#include "rtc/model/table/builder.hpp"
#include "rtc/model/telemetry_plan.hpp"

namespace tau0::table {
namespace {

constexpr double longest_timeout_us = 86'400'000'000;

// The shapes of the live arrays.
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
Axes sequence_axes(const System& system, std::size_t /*entry*/, std::size_t size) {
  const std::size_t actuators = system.actuator_count();
  return {size / std::max<std::size_t>(actuators, 1), actuators};
}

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
  table.fixed(
      Key{"plugins", ValueType::entries, "Libraries that replace a stage of the CPU engine.", {0, max_plugins}});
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
  table.structural(
      choice_key("reconstructor.precision", precision_names, System{}.precision,
                 "Of the stored matrix. f16 halves the bytes that each MVM reads, and compressed takes as few as "
                 "the tolerance allows; sums are always f32."));
  table.structural(Key::number("reconstructor.tolerance", {0, 1, true, true},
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

void add_plugin(TableBuilder& table) {
  table.fixed(Key::text("name", "The plug-in's name, which no other plug-in has.").required());
  table.fixed(
      Key::text("library",
                "The path of its shared library, relative to this file; or python, for a control law in Python.")
          .required());
  table.fixed(Key::text("sensor", "For a plug-in that measures: the name of its sensor.").by_default("the only one"));
  table.fixed(Key::text("argument", "Text that the plug-in gets as it starts."));
  table.fixed(Key::number("deadline_us", {1, longest_timeout_us}, "A frame is held if the plug-in takes longer for it.")
                  .by_default("one period, and in lock-step frame_timeout_us"));
  table.structural(
      Key::object("parameters", "Values for the parameters that it declares, all of which are live.").own_reader());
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
  table.structural(Key::text("name", "The block's name, which no other block has.").required());
  table.structural(
      Key::whole("first", Range::count(), "Its first mode, from 0.").by_default("the end of the block before"));
  table.structural(Key::whole("count", {1, INT32_MAX}, "How many modes it has.").by_default("all that follow"));
  table.live_scalars();
}

void add_offset_channel(TableBuilder& table) {
  table.structural(Key::text("name", "The channel's name, which no other channel has.").required());
  table.structural(Key::text("mirror", "The name of its mirror.").by_default("the only one"));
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

constexpr std::array<Text, 1> stream_schemes{"isio://"};

void add_reporting(TableBuilder& table) {
  const TelemetryPlan plan;
  table.fixed(
      Key::number(
          "telemetry.seconds", {0.001, 3600},
          "How far a reader may fall behind, and how much a fault's dump holds. With --record-root, the default is 30.")
          .by_default(plan.seconds));
  table.fixed(Key::number("telemetry.max_mb", {1, 1e6},
                          "The most memory for the frames, and again for the pixels. It cuts the seconds short.")
                  .by_default(plan.max_mb));
  table.fixed(
      Key::whole("telemetry.pixels_every", Range::count(), "Always keep the pixels of every Nth frame; 0 for none.")
          .by_default(plan.pixels_every));
  table.fixed(Key{"telemetry.streams",
                  ValueType::address,
                  "isio://PREFIX publishes the slopes, coefficients and commands as ImageStreamIO streams.",
                  {},
                  stream_schemes});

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

std::vector<KeyRow> build_table() {
  TableBuilder table;
  add_top_level(table);
  table.live_scalars();
  add_controller(table);
  add_modal_arrays(table);
  add_predictor_rows(table);
  add_reconstructor(table);
  add_supervision(table);
  add_reporting(table);
  table.owner = Owner::sensor;
  add_sensor_rows(table);
  table.owner = Owner::mirror;
  add_mirror_rows(table);
  table.owner = Owner::block;
  add_block(table);
  table.owner = Owner::offset;
  add_offset_channel(table);
  table.owner = Owner::plugin;
  add_plugin(table);
  // Not the one of std::ranges, which the fuzzers' Clang 14 cannot compile.
  std::stable_partition(table.rows.begin(), table.rows.end(), std::not_fn(&Key::is_internal));
  return std::move(table.rows);
}

}  // namespace
}  // namespace tau0::table

namespace tau0 {

std::span<const KeyRow> all_rows() {
  static const std::vector<KeyRow> rows = table::build_table();
  return rows;
}

std::span<const KeyRow> parameter_table() {
  static const std::span<const KeyRow> rows(all_rows().begin(), std::ranges::find_if(all_rows(), &Key::is_internal));
  return rows;
}

}  // namespace tau0
