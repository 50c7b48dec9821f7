// The parameter table's rows for a mirror.
#include "rtc/base/device_code.hpp"
#include "rtc/model/endpoint.hpp"
#include "rtc/model/table/builder.hpp"

namespace tau0::table {
namespace {

constexpr double max_actuators = 100'000'000;  // So that all mirrors together stay within 32 bits.
constexpr double max_register_offset = 0x1p36;
constexpr std::array<Text, 5> sink_schemes{"shm://", "udp://", "rdma://", "doorbell://", "isio://"};
constexpr std::array<Text, 2> count_words{"count", "slot"};

template <std::size_t Rows>
Axes actuator_rows(const System& system, std::size_t mirror, std::size_t /*size*/) {
  return {Rows, system.mirrors[mirror].actuators};
}
Axes offload_axes(const System& system, std::size_t mirror, std::size_t /*size*/) {
  const Mirror& own = system.mirrors[mirror];
  return {own.actuators, own.offloaded_mirror ? system.mirrors.at(*own.offloaded_mirror).actuators : 0};
}

Key register_key(Text name, double most, std::uint32_t alignment, Text meaning) {
  return Key{name, ValueType::register_number, meaning, {0, most}}.with(&Key::alignment, alignment);
}

void add_mirror_commands(TableBuilder& table) {
  table.fixed(Key::text("name", "The mirror's name, which no other mirror has.").required());
  table.fixed(Key::whole("actuators", {1, max_actuators}, "How many actuators it has.").required());
  table.structural(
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
  table.structural(Key::flag("remove_piston", "Takes the mean out of this mirror's correction."));
  table.structural(Key::object("offload", "Offloads another mirror onto this one."));
  table.structural(Key::text("offload.from", "The name of the mirror that is offloaded.").required());
  table.array(in_law(&MirrorLaw::offload), offload_axes,
              Key::array("offload.matrix", "this mirror's actuators × the offloaded one's",
                         "The command here that has the effect of a command there.")
                  .required()
                  .recorded_as("OFFLOAD"));
  table.live_scalars();
}

void add_mirror_sink(TableBuilder& table) {
  table.fixed(Key{"sink",
                  ValueType::address,
                  "Where commands go: shm://NAME, udp://HOST:PORT, rdma://HOST:PORT, doorbell://PATH or isio://NAME. "
                  "tau0 run needs it.",
                  {},
                  sink_schemes});
  table.fixed(Key::whole("topic", {0, UINT32_MAX}, "The topic of its packets.").for_transport("udp://").by_default(0));
  table.fixed(Key::text("interface", "The network interface of a multicast group.")
                  .for_transport("udp://")
                  .by_default("that of the routing table"));
  table.fixed(choice_key("posted_by", doorbell_writer_names, DoorbellWriter::cpu,
                         "What posts its commands: the CPU, or on an mlx5 card the GPU kernel.")
                  .for_transport("rdma://"));
  table.fixed(Key::object("doorbell", "The card's register and mailbox.").for_transport("doorbell://").required());
  table.fixed(
      register_key("doorbell.offset", max_register_offset, sizeof(std::uint32_t), "Of the register in its window.")
          .required());
  table.fixed(register_key("doorbell.value", UINT32_MAX, 1,
                           "What is written to the register: a number, or \"count\" for the count of commands. "
                           "\"slot\" is that too, for a card that reads only the slot of that count.")
                  .with(&Key::names, Key::Names(count_words))
                  .required());
  table.fixed(
      Key::text("doorbell.buffer", "The file or device that holds the mailbox.").by_default("the register's window"));
  table.fixed(
      register_key("doorbell.buffer_offset", max_register_offset, cache_line_bytes, "Of the mailbox in its buffer.")
          .by_default("0 if buffer is given"));
  table.fixed(choice_key("doorbell.rung_by", doorbell_writer_names, DoorbellWriter::automatic,
                         "What writes the mailbox and the register: the GPU kernel, or the CPU."));
}

}  // namespace

void add_mirror_rows(TableBuilder& table) {
  add_mirror_commands(table);
  add_mirror_law(table);
  add_mirror_sink(table);
}

}  // namespace tau0::table
