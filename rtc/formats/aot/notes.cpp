// The notes of an export.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cfloat>

#include "rtc/formats/aot/contents.hpp"
#include "rtc/model/keys.hpp"
#include "rtc/model/output_laws.hpp"

namespace tau0::aot {
namespace {

using Notes = std::vector<std::string>;

void note_frames(const Scan& scan, Notes& notes) {
  const auto add = [&](std::uint64_t count, const char* what) {
    if (count > 0) notes.push_back(fmt::format("{}: {}", what, count));
  };
  add(scan.held, "held frames, whose measurements and commands are NaN");
  add(scan.dropped, "dropped frames, which are left out");
  add(scan.lost_rows, "rows that the recording lacks");
  add(scan.saturated, "commands that were cut to a limit or a greatest step");
  add(scan.gain_cut, "commands whose gain a guard had lowered, which the time filter lacks");
  add(scan.walking, "commands of a walk to another shape, in limited steps");
  add(scan.with_dark_windows, "frames with dark subapertures, whose measurements are 0");
  add(scan.refused, "commands that a sink refused");
  if (scan.has_frame_reset)
    notes.emplace_back("the frame numbers wrap or restart, so match frames by their timestamps");
}

void note_parameters(const Scan& scan, ParameterHistory& history, Notes& notes) {
  std::size_t lost = 0;
  bool has_ramp = false;
  bool has_disturbance = false;
  bool is_polc = false;
  bool has_predictor = false;
  for (std::size_t epoch = 0; epoch < scan.epochs.size(); ++epoch) {
    if (!history.is_known(epoch)) {
      ++lost;
      continue;
    }
    has_ramp = has_ramp || history.has_ramp(epoch);
    has_disturbance = has_disturbance || !history.name("DISTURBANCE", epoch).empty();
    is_polc = is_polc || !history.name("PRODUCT", epoch).empty();
    has_predictor = has_predictor || (scan.epochs[epoch].mode == LoopMode::closed && history.has_predictor(epoch));
  }
  const auto closed = std::ranges::count(scan.epochs, LoopMode::closed, &Epoch::mode);
  if (closed > 0 && closed < std::ssize(scan.epochs))
    notes.emplace_back("the loop was closed only part of the time, so its status is null, and its gain 0 for the rest");
  if (has_ramp) notes.emplace_back("after the loop closed the gain rose on a ramp, which the time filter lacks");
  if (has_disturbance) notes.emplace_back("a disturbance was set, which is in the commands but not in their reference");
  if (is_polc) notes.emplace_back("the control was pseudo open-loop, whose terms only the recording has");
  if (has_predictor)
    notes.emplace_back("while a predictor had the loop, which only the recording has, the time filter is NaN");
  if (lost > 0)
    notes.push_back(fmt::format("parameter sets that the recording lacks, which are null or NaN: {}", lost));
}

void note_plugins(const System& system, Notes& notes) {
  for (const Plugin& plugin : system.plugins) {
    notes.push_back(fmt::format(
        "plug-in {}: {}", escaped(plugin.name),
        plugin.sensor ? "it made the measurements of sensor " + escaped(system.sensors.at(*plugin.sensor).name)
                      : "it was the control law, so the closed loop's time filter is NaN"));
  }
}

void note_inactive_actuators(const System& system, const Scan& scan, ParameterHistory& history, Notes& notes) {
  for (std::size_t m = 0; m < system.mirrors.size(); ++m) {
    bool has_any = false;
    for (const char* stem : {"DISABLED", "SLAVED"}) {
      const std::string column = fmt::format("{}_{}", stem, m);
      for (std::size_t epoch = 0; epoch < scan.epochs.size() && !has_any; ++epoch) {
        has_any = !history.name(column, epoch).empty() &&
                  std::ranges::max(history.array(column, epoch, system.mirrors[m].actuators)) > 0;
      }
    }
    if (!has_any) continue;
    notes.push_back(
        fmt::format("mirror {}: it had disabled or slaved actuators, which do not follow the control matrix",
                    escaped(system.mirrors[m].name)));
  }
}

void note_modes(const System& system, const Scan& scan, ParameterHistory& history, Notes& notes) {
  if (system.modes == 0) return;
  notes.emplace_back("the modal coefficients are the commanded ones, and each mode has its own time filter");
  for (const ModeBlock& block : system.blocks)
    notes.push_back(
        fmt::format("block {}: modes {} to {}", escaped(block.name), block.first, block.first + block.count - 1));
  bool has_limit = false;
  bool has_optical_gain = false;
  for (std::size_t epoch = 0; epoch < scan.epochs.size(); ++epoch) {
    if (!history.is_known(epoch)) continue;
    for (const OutputLaw& law : output_laws(system, history.control_law(epoch))) {
      has_limit = has_limit || law.limit < FLT_MAX;
      has_optical_gain = has_optical_gain || law.optical_gain != 1;
    }
  }
  if (has_limit) notes.emplace_back("some modes had a limit, which their time filters lack");
  if (has_optical_gain) notes.emplace_back("each time filter's numerator is divided by its mode's optical gain");
}

/// AOT has no place for these, so at least their changing is told.
void note_unexported_changes(const System& system, ParameterHistory& history, Notes& notes) {
  std::vector<std::string> columns{"LIMIT", "MAX_STEP", "MODAL_LIMIT"};
  for (std::size_t b = 0; b < system.blocks.size(); ++b) columns.push_back(fmt::format("BLOCK_LIMIT_{}", b));
  for (std::size_t s = 0; s < system.sensors.size(); ++s) {
    for (const char* stem : {"THRESHOLD", "PEAK_SHARE", "WINDOW_THRESHOLDS", "MIN_FLUX", "SPOT", "BRIGHTEST"})
      columns.push_back(fmt::format("{}_{}", stem, s));
  }
  for (std::size_t m = 0; m < system.mirrors.size(); ++m) {
    for (const char* stem : {"RANGE", "MAX_DIFFERENCE", "MAX_STROKE", "DISABLED", "SLAVED"})
      columns.push_back(fmt::format("{}_{}", stem, m));
  }
  for (std::size_t p = 0; p < system.plugins.size(); ++p) {
    for (const KeyRow& row : system.plugins[p].keys->rows)
      columns.push_back(fmt::format("{}_{}", row.column_stem(), p));
  }
  std::erase_if(columns, [&](const std::string& column) { return !history.has_changed(column); });
  if (!columns.empty())
    notes.push_back(fmt::format("these changed, and only the recording has them: {}", fmt::join(columns, ", ")));
}

}  // namespace

Notes notes_on(const recording::Description& description, const std::vector<SensorGeometry>& geometries,
               const Scan& scan, ParameterHistory& history, const Contents& contents) {
  const System& system = description.system;
  Notes notes{"commands are in the unit of each mirror, which need not be the metre that AOT expects",
              "the types of the telescope, the sources and the mirrors are placeholders"};
  if (!description.fault.empty()) notes.push_back("the frames lead up to a fault: " + escaped(description.fault));
  if (system.sensors.size() > 1) notes.emplace_back("the loops of a mirror share its commands, to which all add");
  if (system.precision == Precision::f16) notes.emplace_back("the engine used the control matrix rounded to f16");
  if (system.precision == Precision::compressed)
    notes.push_back(fmt::format("the engine used the control matrix compressed to within {:g}", system.tolerance));
  for (std::size_t s = 0; s < geometries.size(); ++s) {
    for (const std::string& note : geometries[s].notes)
      notes.push_back(fmt::format("sensor {}: {}", escaped(system.sensors[s].name), note));
    if (system.sensors[s].is_slow())
      notes.push_back(
          fmt::format("sensor {}: its measurements and pixels repeat until its next frame, and only the recording has "
                      "its own filter",
                      escaped(system.sensors[s].name)));
    if (system.sensors[s].is_optional)
      notes.push_back(
          fmt::format("sensor {}: while it was lost its measurements are -0, and its gain then rose on a ramp",
                      escaped(system.sensors[s].name)));
    if (!system.sensors[s].background_pixels.empty())
      notes.push_back(fmt::format("sensor {}: each frame's background was subtracted with the dark",
                                  escaped(system.sensors[s].name)));
  }
  for (const Mirror& mirror : system.mirrors) {
    if (mirror.removes_piston) notes.push_back(fmt::format("mirror {}: its piston was removed", escaped(mirror.name)));
    if (mirror.offloaded_mirror)
      notes.push_back(fmt::format("mirror {}: it took an offload, which only the recording has", escaped(mirror.name)));
  }
  note_plugins(system, notes);
  note_inactive_actuators(system, scan, history, notes);
  note_modes(system, scan, history, notes);
  note_frames(scan, notes);
  if (!contents.changing.empty())
    notes.push_back(
        fmt::format("these changed, and have time as a first axis: {}", fmt::join(contents.changing, ", ")));
  note_unexported_changes(system, history, notes);
  note_parameters(scan, history, notes);
  return notes;
}

}  // namespace tau0::aot
