#include "rtc/formats/aot/exporter.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "rtc/formats/aot/interruption.hpp"
#include "rtc/formats/aot/notes.hpp"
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
  fs::path place = weakly_canonical(absolute(output).parent_path(), ignored) / output.filename();
  if (place.parent_path().filename() == recording::arrays_name) place = place.parent_path();
  if (!exists(place.parent_path() / recording::description_name, ignored)) return false;
  const std::string name = place.filename();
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
  for (const fs::path& place : {folder, folder / recording::arrays_name}) {
    for (const auto& entry : fs::directory_iterator(place, ignored))
      if (belongs_to_a_recording(entry.path())) inputs.push_back(entry.path());
  }
  refuse_to_replace(output, inputs);
}

std::string likely_mode(const System& system) {
  if (system.sensors.size() == 1) return "SCAO";
  return system.mirrors.size() == 1 ? "GLAO" : "MCAO";
}

/// FITS takes no zone.
std::string date_of(const Moment& moment) {
  std::string text = utc_text(moment.utc_ns);
  text.pop_back();
  return text;
}

std::vector<std::pair<std::string, std::string>> keywords_of(const std::string& label, const std::string& mode,
                                                             const Receipt& receipt) {
  std::vector<std::pair<std::string, std::string>> keywords{{"AOT-VERS", standard_version},
                                                            {"TIMESYS", "UTC"},
                                                            {"AO-MODE", mode},
                                                            {"DATE-BEG", date_of(receipt.survey.epochs[0].start)},
                                                            {"DATE-END", date_of(receipt.survey.last)}};
  if (!label.empty()) keywords.emplace_back("SYS-NAME", escaped(label));
  keywords.emplace_back("CONFIG", fmt::format("TAU0FMT = {}; {}", recording::format, fmt::join(receipt.notes, "; ")));
  return keywords;
}

void append_time(AotFile& file, const TimeAxis& axis, const EntryHead& head) {
  file.append(axis.timestamps, Moment{head.frame, head.utc_ns}.unix_s());
  file.append(axis.numbers, head.frame);
}

/// The recording has zeros and an old command for a held frame, which would pass for data.
void append_vectors(AotFile& file, const Streams& streams, const System& system, const RecordedFrame& frame) {
  const auto take = [&](const std::string& name, std::span<const float>& rest, std::size_t count) {
    frame.head.outcome == Outcome::sent ? file.append(name, rest.first(count)) : file.append_nulls(name, count);
    rest = rest.subspan(count);
  };
  append_time(file, streams.frames, frame.head);
  std::span<const float> slopes = frame.slopes;
  std::span<const float> command = frame.command;
  for (std::size_t s = 0; s < system.sensors.size(); ++s)
    take(streams.measurements[s], slopes, system.sensors[s].slope_count());
  for (std::size_t m = 0; m < system.mirrors.size(); ++m)
    take(streams.commands[m], command, system.mirrors[m].actuators);
}

void append_picture(AotFile& file, const Streams& streams, const System& system, const RecordedFrame& frame) {
  append_time(file, streams.pictures, frame.head);
  for (std::size_t s = 0; s < system.sensors.size(); ++s) {
    if (streams.pixels[s].empty()) continue;
    std::vector<float> values(system.sensors[s].pixel_count());
    with_pixel_type(system.sensors[s].pixel_type, [&](auto pixel) {
      for (std::size_t i = 0; i < values.size(); ++i) {
        std::memcpy(&pixel, &frame.pixels[s][i * sizeof pixel], sizeof pixel);
        values[i] = pixel;
      }
    });
    file.append(streams.pixels[s], values);
  }
}

/// A recording may still be growing, so this takes just as much as the survey has seen.
void append_frames(AotFile& file, const Streams& streams, const fs::path& folder, const System& system,
                   const Survey& survey) {
  const bool has_pixels = std::ranges::any_of(streams.pixels, [](const std::string& name) { return !name.empty(); });
  FrameReader reader(folder, system, has_pixels ? FrameReader::Parts::all : FrameReader::Parts::vectors);
  std::size_t frames = survey.frames;
  std::size_t pictures = has_pixels ? survey.pictures : 0;
  for (std::uint64_t row = 0; frames > 0; ++row) {
    stop_if_asked();
    const RecordedFrame* frame = reader.next();
    if (frame == nullptr) break;
    if (row < survey.skipped_rows || is_dropped(frame->head.outcome)) continue;
    append_vectors(file, streams, system, *frame);
    --frames;
    if (!frame->has_pixels || pictures == 0) continue;
    if (!frame->are_pixels_intact) {
      throw InputError(
          fmt::format("{}: the pixels of frame {} do not match their checksum", folder.string(), frame->head.frame),
          "--first-frame and --frames can leave it out");
    }
    append_picture(file, streams, system, *frame);
    --pictures;
  }
  if (frames + pictures > 0) throw InputError(folder.string() + " lost frames while it was being read");
}

}  // namespace

Receipt write_export(const Request& request) {
  const recording::Description description = recording::read_description(request.folder);
  const System& system = description.system;
  with_context("--aot", [&] { check_output(request.output, request.folder); });
  const std::vector<SensorForm> forms = forms_of(system, request.sensor_types);
  Receipt receipt{make_survey(request.folder, system, request.range)};
  History history(request.folder, receipt.survey.epochs);
  Contents contents = contents_of(system, forms, receipt.survey, history);
  receipt.notes = notes_on(description, forms, receipt.survey, history, contents);
  const std::string mode = request.ao_mode.empty() ? likely_mode(system) : request.ao_mode;
  if (request.ao_mode.empty())
    receipt.notes.push_back("the mode " + mode + " is a guess, since --ao-mode was not given");

  with_context("--aot", [&] { prepare_folder(absolute(request.output).parent_path()); });
  AotFile file(request.output, keywords_of(description.label, mode, receipt));
  for (const TableSchema& schema : table_schemas()) {
    const std::vector<Row>& rows = contents.tables[schema.name];
    if (schema.is_mandatory || !rows.empty()) file.add(schema, rows);
  }
  for (const Image& image : contents.images) file.add(image);
  for (const auto& fill : contents.fillers) fill(file);
  append_frames(file, contents.streams, request.folder, system, receipt.survey);
  file.commit();
  return receipt;
}

}  // namespace tau0::aot
