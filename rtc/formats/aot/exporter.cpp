#include "rtc/formats/aot/exporter.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "rtc/base/error.hpp"
#include "rtc/base/stop_signal.hpp"
#include "rtc/formats/aot/contents.hpp"
#include "rtc/formats/aot/modal_streams.hpp"
#include "rtc/formats/arrays/frame_file.hpp"
#include "rtc/formats/recording/frame_reader.hpp"
#include "rtc/realtime/monitoring/journal.hpp"

namespace tau0::aot {
namespace {

namespace fs = std::filesystem;
using recording::FrameReader;
using recording::RecordedFrame;

/// Whether a recording, be it another one, has or may get a file there, or would take that for one of its own.
bool belongs_to_a_recording(const fs::path& output) {
  std::error_code ignored;
  fs::path path = weakly_canonical(absolute(output).parent_path(), ignored) / output.filename();
  if (path.parent_path().filename() == recording::arrays_name) path = path.parent_path();
  if (!exists(path.parent_path() / recording::description_name, ignored)) return false;
  const std::string name = path.filename();
  const std::array own_names{recording::description_name, recording::changes_name, recording::events_name,
                             recording::takeovers_name, recording::arrays_name};
  return std::ranges::count(own_names, name) > 0 || name.starts_with("frames-") || name.starts_with("pixels-");
}

void check_output(const fs::path& output, const fs::path& folder) {
  std::error_code ignored;
  if (!output.has_filename()) throw InputError("found \"" + output.string() + "\", but needs the name of a file");
  if (belongs_to_a_recording(output))
    throw InputError(output.string() + " is a name that the recording there keeps for itself", "pick another name");
  std::vector<fs::path> inputs;  // They may be links to files elsewhere.
  for (const fs::path& path : {folder, folder / recording::arrays_name}) {
    for (const auto& entry : fs::directory_iterator(path, ignored))
      if (belongs_to_a_recording(entry.path())) inputs.push_back(entry.path());
  }
  refuse_to_replace(output, inputs);
}

std::string guess_ao_mode(const System& system) {
  if (system.sensors.size() == 1) return "SCAO";
  return system.mirrors.size() == 1 ? "GLAO" : "MCAO";
}

/// FITS takes no zone.
std::string date_of(const FrameTime& time) {
  std::string text = utc_text(time.utc_ns);
  text.pop_back();
  return text;
}

std::vector<std::pair<std::string, std::string>> keywords_of(const std::string& label, const std::string& mode,
                                                             const ExportResult& result) {
  std::vector<std::pair<std::string, std::string>> keywords{{"AOT-VERS", standard_version},
                                                            {"TIMESYS", "UTC"},
                                                            {"AO-MODE", mode},
                                                            {"DATE-BEG", date_of(result.scan.epochs[0].start)},
                                                            {"DATE-END", date_of(result.scan.last)}};
  if (!label.empty()) keywords.emplace_back("SYS-NAME", escaped(label));
  keywords.emplace_back("CONFIG", fmt::format("TAU0FMT = {}; {}", recording::format, fmt::join(result.notes, "; ")));
  return keywords;
}

void append_time(AotFile& file, const TimeAxis& axis, const EntryHead& head) {
  file.append(axis.timestamps, FrameTime{head.frame, head.utc_ns}.unix_s());
  file.append(axis.numbers, head.frame);
}

/// The recording has zeros and an old command for a held frame, which would pass for data.
void append_vectors(AotFile& file, const Streams& streams, const System& system, const RecordedFrame& frame) {
  const auto append_next = [&](const std::string& name, std::span<const float>& rest, std::size_t count) {
    frame.head.outcome == Outcome::sent ? file.append(name, rest.first(count)) : file.append_nulls(name, count);
    rest = rest.subspan(count);
  };
  append_time(file, streams.frames, frame.head);
  std::span<const float> slopes = frame.slopes;
  std::span<const float> command = frame.command;
  for (std::size_t s = 0; s < system.sensors.size(); ++s)
    append_next(streams.measurements[s], slopes, system.sensors[s].slope_count());
  for (std::size_t m = 0; m < system.mirrors.size(); ++m)
    append_next(streams.commands[m], command, system.mirrors[m].actuators);
}

/// A recording may still be growing, so this takes just as much as the scan has seen.
void append_frames(AotFile& file, const Streams& streams, const fs::path& folder, const System& system,
                   const Scan& scan, ParameterHistory& history) {
  ModalStreams modal(file, streams, system, scan, history);
  FrameReader reader(folder, system, streams.has_pixels ? FrameReader::Parts::all : FrameReader::Parts::vectors);
  std::size_t frames = scan.frames;
  std::size_t pictures = streams.has_pixels ? scan.pictures : 0;
  for (std::uint64_t row = 0; frames > 0; ++row) {
    throw_if_interrupted();
    const RecordedFrame* frame = reader.next();
    if (frame == nullptr) break;
    if (row < scan.skipped_rows || is_dropped(frame->head.outcome)) continue;
    append_vectors(file, streams, system, *frame);
    modal.append(*frame);
    --frames;
    if (!frame->has_pixels || pictures == 0) continue;
    if (!frame->are_pixels_intact) {
      throw InputError(
          fmt::format("{}: the pixels of frame {} do not match their checksum", folder.string(), frame->head.frame),
          "--first-frame and --frames can leave it out");
    }
    append_time(file, streams.pictures, frame->head);
    for (std::size_t s = 0; s < system.sensors.size(); ++s) {
      if (!streams.pixels[s].empty())
        file.append(streams.pixels[s], pixels_as_floats(system.sensors[s], frame->pixels[s]));
    }
    --pictures;
  }
  modal.flush();
  if (frames + pictures > 0) throw InputError(folder.string() + " lost frames while it was being read");
}

}  // namespace

void throw_if_interrupted() {
  if (is_stop_requested()) throw Error("interrupted; nothing was written");
}

ExportResult write_export(const ExportRequest& request) {
  const recording::Description description = recording::read_description(request.folder);
  const System& system = description.system;
  with_context("--aot", [&] { check_output(request.output, request.folder); });
  const std::vector<SensorGeometry> geometries = sensor_geometries(system, request.sensor_types);
  ExportResult result{scan_recording(request.folder, system, request.range)};
  ParameterHistory history(request.folder, system, result.scan.epochs);
  Contents contents = contents_of(system, geometries, result.scan, history);
  result.notes = notes_on(description, geometries, result.scan, history, contents);
  const std::string mode = request.ao_mode.empty() ? guess_ao_mode(system) : request.ao_mode;
  if (request.ao_mode.empty())
    result.notes.push_back("the mode " + mode + " is a guess, since --ao-mode was not given");

  with_context("--aot", [&] { prepare_folder(absolute(request.output).parent_path()); });
  AotFile file(request.output, keywords_of(description.label, mode, result));
  for (const TableSchema& schema : table_schemas()) {
    const std::vector<Row>& rows = contents.tables[schema.name];
    if (schema.is_mandatory || !rows.empty()) file.add(schema, rows);
  }
  for (const Image& image : contents.images) file.add(image);
  for (const auto& write : contents.writers) write(file);
  append_frames(file, contents.streams, request.folder, system, result.scan, history);
  file.commit();
  return result;
}

}  // namespace tau0::aot
