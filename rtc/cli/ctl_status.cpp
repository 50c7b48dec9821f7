#include "rtc/cli/ctl_status.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "rtc/base/error.hpp"
#include "rtc/base/ranges.hpp"
#include "rtc/formats/report/count_summary.hpp"
#include "rtc/model/keys.hpp"

namespace tau0::cli {
namespace {

/// The shortest that tells it from the others.
std::string unique_name(const LoopPart& part, const std::vector<LoopPart>& parts) {
  return std::ranges::count(parts, part.name, &LoopPart::name) > 1 ? part.full_name : part.name;
}

std::string limit_text(const Json& value) {
  return value.is_null() ? "none" : fmt::format("{:.3g}", value.get<double>());
}

std::string spread_text(const Json& spread) {
  if (spread.at("least") == spread.at("most")) return limit_text(spread.at("most"));
  return fmt::format("{} to {}, median {}", limit_text(spread.at("least")), limit_text(spread.at("most")),
                     limit_text(spread.at("median")));
}

/// The modes' arrays, the blocks, the mirrors that are open or have a gain, and the offset channels.
std::string modal_lines(const Json& json) {
  std::string lines;
  const Json per_mode = json.value("per_mode", Json::object());
  for (const auto& item : per_mode.items()) lines += fmt::format("  {}: {}\n", item.key(), spread_text(item.value()));
  const Json& parameters = json.at("parameters");
  const std::vector<LoopPart> parts = parts_in(json);
  for (std::size_t index = 0; index < parts.size(); ++index) {
    const LoopPart& part = parts[index];
    const bool is_closed = parameters.value(part.key + "closed", true);
    const double gain = parameters.value(part.key + "gain", 1.0);
    const char* closed = json.at("loop") == "closed" ? "closed" : "closes with the loop";
    const std::string state = fmt::format("{}: {}, gain {:g}", part.name, is_closed ? closed : "open", gain);
    if (part.is_block) {
      const Json& block = json.at("blocks").at(index);
      const std::size_t first = block.at("first");
      lines +=
          fmt::format("block       {}, leak {:g}, limit {}; modes {} to {}, with modal gains of {}\n", state,
                      parameters.at(part.key + "leak").get<double>(), limit_text(parameters.at(part.key + "limit")),
                      first, first + block.at("count").get<std::size_t>() - 1, spread_text(block.at("modal_gain")));
    } else if (!is_closed || gain != 1) {
      lines += fmt::format("mirror      {}\n", state);
    }
  }
  for (const Json& offset : json.value("offsets", Json::array())) {
    lines += fmt::format("offset      {}: {:.3g} rms\n", offset.at("name").get<std::string>(),
                         offset.at("rms").get<double>());
  }
  return lines;
}

CountSummary summary_from(const Json& affected, const Json& highest) {
  CountSummary summary{affected};
  for (const Json& pair : highest) summary.highest.push_back({pair.at(0), pair.at(1)});
  return summary;
}

/// A controller of release 0.1.0 has none of these keys.
std::string saturated_and_dark_lines(const Json& json) {
  std::string lines;
  for (const Json& mirror : json.value("mirrors", Json::array())) {
    const CountSummary ever = summary_from(mirror.at("ever_saturated"), mirror.at("most_saturated"));
    if (ever.affected == 0) continue;
    lines += fmt::format("saturated   {}: {} now; so far {}\n", mirror.at("name").get<std::string>(),
                         mirror.at("saturated").dump(), ever.describe("actuator", "command"));
  }
  if (const Json dark = json.value("dark_windows", Json()); dark.is_number() && dark != 0)
    lines += fmt::format("dark        {} now, over all sensors\n", dark.dump());
  for (const Json& sensor : json.value("sensors", Json::array())) {
    if (const std::string state = sensor.value("state", "used"); state != "used") {
      lines += fmt::format("sensor      {}: {}{}\n", sensor.at("name").get<std::string>(), state,
                           json.at("matrix_without") == sensor.at("name") ? "; the matrix without it is in force" : "");
    }
    const CountSummary ever = summary_from(sensor.at("ever_dark"), sensor.at("most_dark"));
    if (ever.affected == 0) continue;
    lines += fmt::format("dark        {}: so far {}\n", sensor.at("name").get<std::string>(),
                         ever.describe("window", "frame"));
  }
  return lines;
}

std::string slow_loop_lines(const Json& json) {
  std::string lines;
  for (const Json& loop : json.value("slow_loops", Json::array())) {
    std::vector<std::string> parts{"off"};
    if (loop.at("frames") != 0)
      parts[0] = fmt::format("{} of {} frames averaged", loop.at("averaged").dump(), loop.at("frames").dump());
    if (const Json& last = loop.at("last"); !last.is_null())
      parts.push_back(fmt::format("update {} at {}", loop.at("updates").dump(), last.at("utc").get<std::string>()));
    if (loop.at("offset_rms").is_number())
      parts.push_back(fmt::format("offset {:.3g} rms", loop.at("offset_rms").get<double>()));
    lines += fmt::format("{:12}{}: {}\n", loop.at("kind").get<std::string>(), loop.at("sensor").get<std::string>(),
                         fmt::join(parts, "; "));
  }
  return lines;
}

std::string age_text(const Json& json) {
  const auto age = json.find("age_s");
  if (age == json.end()) return {};
  return age->is_null() ? "; sent before the oldest telemetry" : fmt::format("; sent {:.1f} s ago", age->get<double>());
}

}  // namespace

std::vector<LoopPart> parts_in(const Json& status) {
  std::vector<LoopPart> parts;
  for (const Owner owner : {Owner::block, Owner::mirror}) {
    const std::string list(owner_lists.at(static_cast<std::size_t>(owner)));
    const Json entries = status.value(list, Json::array());
    for (std::size_t index = 0; index < entries.size(); ++index) {
      const std::string name = entries[index].at("name");
      parts.push_back({name, fmt::format("{}.{}", list, name), entry_key(owner, index, ""), owner == Owner::block});
    }
  }
  return parts;
}

std::vector<std::string> unique_names(const std::vector<LoopPart>& parts) {
  return mapped(parts, [&](const LoopPart& part) { return unique_name(part, parts); });
}

std::vector<Setting> settings_to(const std::string& action, const std::vector<std::string>& names,
                                 const std::vector<LoopPart>& parts) {
  std::vector<Setting> settings;
  for (const std::string& name : names) {
    if (std::ranges::count(parts, name, &LoopPart::name) > 1) {
      throw InputError(fmt::format("{}: \"{}\" is both a block and a mirror, so nothing was changed", action, name),
                       fmt::format("write blocks.{0} or mirrors.{0}", name));
    }
    auto part = std::ranges::find(parts, name, &LoopPart::name);
    if (part == parts.end()) part = std::ranges::find(parts, name, &LoopPart::full_name);
    if (part == parts.end()) {
      throw InputError(fmt::format("{}: there is no block or mirror \"{}\", so nothing was changed", action, name),
                       fmt::format("this loop has {}", fmt::join(unique_names(parts), ", ")));
    }
    const std::string key = part->key + "closed";
    if (std::ranges::count(settings, key, &Setting::key) == 0)
      settings.push_back({key, action == "close" ? "true" : "false"});
  }
  return settings;
}

/// A name never closes the whole loop: that would also close the modes outside it, or undo what a guard has done.
std::string closed_and_open_lines(const Json& status) {
  const std::vector<LoopPart> parts = parts_in(status);
  std::vector<std::string> closed;
  std::vector<std::string> open;
  for (const LoopPart& part : parts)
    (status.at("parameters").value(part.key + "closed", true) ? closed : open).push_back(unique_name(part, parts));
  const std::string loop = status.at("loop");
  const bool acts = loop == "closed";
  std::string lines;
  if (!closed.empty()) lines += fmt::format("{:12}{}\n", acts ? "closed" : "will close", fmt::join(closed, ", "));
  if (!open.empty()) lines += fmt::format("{:12}{}\n", acts ? "open" : "stays open", fmt::join(open, ", "));
  if (!acts)
    lines += fmt::format("the whole loop is {}, so this takes effect with \"tau0 ctl close\" without a name\n",
                         loop == "hold" ? "held" : loop);
  return lines;
}

std::string version_text(const Json& json) {
  const Json& first = json.at("first_frame");
  return fmt::format("version {} from {}", json.at("version").dump(),
                     first.is_null() ? "the first frame" : "frame " + first.dump());
}

std::string status_text(const Json& json) {
  const auto text = [&](const char* key) { return json.at(key).get<std::string>(); };
  const Json& frames = json.at("frames");
  std::string lines =
      fmt::format("loop        {}: {}\nparameters  {}\n", text("loop"), text("reason"), version_text(json));
  for (const auto& item : json.at("parameters").items()) {
    if (!item.key().starts_with("blocks[")) lines += fmt::format("  {}={}\n", item.key(), item.value().dump());
  }
  lines += modal_lines(json);
  if (const Json& played = json.at("disturbance"); !played.is_null()) {
    lines += fmt::format("disturbance {} rows × {} from frame {}\n", played.at("rows").dump(),
                         played.at("repeat").dump(), played.at("first_frame").dump());
  }
  lines += fmt::format("frames      {} sent, {} held, {} dropped\n", frames.at("sent").dump(), frames.at("held").dump(),
                       frames.at("dropped").dump());
  if (json.at("residual").is_number()) {
    lines += fmt::format("latest      frame {}: {:.0f} µs ({:.1f} after the last pixel), residual {:.3g} rms{}\n",
                         json.at("frame").dump(), json.at("latency_us").at("first_pixel").get<double>(),
                         json.at("latency_us").at("last_pixel").get<double>(), json.at("residual").get<double>(),
                         age_text(json));
  }
  lines += saturated_and_dark_lines(json);
  lines += slow_loop_lines(json);
  if (const Json& recording = json.at("recording"); !recording.is_null())
    lines += fmt::format("recording   {}: {} rows\n", recording.at("folder").get<std::string>(),
                         recording.at("rows").dump());
  for (const Json& alarm : json.at("alarms"))
    lines +=
        fmt::format("alarm       {} {}\n", alarm.at("utc").get<std::string>(), alarm.at("text").get<std::string>());
  return lines;
}

}  // namespace tau0::cli
