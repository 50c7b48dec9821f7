#include "rtc/tools/geometry/sensor_files.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <list>

#include "rtc/base/ranges.hpp"
#include "rtc/formats/arrays/fits_writer.hpp"
#include "rtc/formats/arrays/result_files.hpp"
#include "rtc/tools/geometry/bad_pixels.hpp"
#include "rtc/tools/geometry/detector_pattern.hpp"
#include "rtc/tools/geometry/overlay.hpp"
#include "rtc/tools/geometry/pupils.hpp"
#include "rtc/tools/geometry/shack_hartmann.hpp"

namespace tau0::geometry {
namespace {

struct Array {
  std::string file;
  std::string content;
  Image image;
};

/// All that is to be written.
struct SensorFiles {
  Overlay overlay;
  std::vector<std::string> keys;  ///< The lines of sensor.json.
  std::vector<Array> arrays;
  Summary summary;

  void set(std::string_view key, const auto& value) { keys.push_back(fmt::format("  \"{}\": {}", key, value)); }
  /// Returns the file's name as JSON.
  std::string attach(const std::string& file, const std::string& content, const Image& values) {
    arrays.push_back({file, content, values});
    return '"' + file + '"';
  }
};

std::string json_text(std::string_view text) {
  std::string result = "\"";
  for (const char letter : text) {
    if (letter == '"' || letter == '\\') result += '\\';
    result += letter >= 0 && letter < ' ' ? fmt::format("\\u{:04x}", int{letter}) : std::string(1, letter);
  }
  return result + '"';
}

/// A row of x and y for each.
Image as_rows(const auto& positions) {
  Image rows(2, static_cast<int>(positions.size()));
  for (std::size_t i = 0; i < positions.size(); ++i) {
    rows.values[2 * i] = static_cast<float>(positions[i].x);
    rows.values[2 * i + 1] = static_cast<float>(positions[i].y);
  }
  return rows;
}

/// 1 where a mask lies, with its first pixel at any of these corners.
Image pixels_under(const Image& mask, std::span<const Point> corners, const Image& detector) {
  Image under(detector.width, detector.height);
  for (const Point& corner : corners) {
    mask.each_pixel([&](int x, int y) {
      if (mask.at(x, y) > 0 && under.has(corner.x + x, corner.y + y)) under.at(corner.x + x, corner.y + y) = 1;
    });
  }
  return under;
}

/// Without a measured dark it is the pedestal, and the levels of strips if a pixel in use lies in one.
void add_dark(SensorFiles& files, const Exposure& exposure, const Image& in_use, float pedestal) {
  if (exposure.dark) return files.set("dark", files.attach("dark.fits", "dark", *exposure.dark));
  Image dark = exposure.strip_levels;
  bool uses_strip = false;
  dark.each_pixel([&](int x, int y) {
    uses_strip |= in_use.at(x, y) > 0 && dark.at(x, y) != 0;
    dark.at(x, y) += pedestal;
  });
  files.set("dark",
            uses_strip ? files.attach("strip-dark.fits", "estimated dark", dark) : fmt::format("{:.5g}", pedestal));
}

/// After all else is drawn and told.
void add_bad_pixels(SensorFiles& files, const Image& mask) {
  const auto count = std::ranges::count_if(mask.values, [](float value) { return value != 0; });
  if (count == 0) return;
  files.set("bad_pixels", files.attach("bad-pixels.fits", "bad pixels", mask));
  files.overlay.draw_pixels(mask, magenta);
  files.summary.text += fmt::format("{} bad pixel{} masked\n", count, count == 1 ? " is" : "s are");
}

void add_shack_hartmann(SensorFiles& files, const Exposure& exposure, const SensorRequest& request) {
  const Spots spots = find_spots(exposure, request.least_light, {request.pitch, request.window});
  // The rims of four pupils can pass for a few spots.
  const bool is_doubtful = !request.pitch && spots.valid.size() < 64 && spots.scatter_px > 0.01 * spots.lattice.pitch();
  if (is_doubtful && shows_four_pupils(exposure)) throw NotFound("pupils, and no spots");
  const Windows windows = place_windows(spots, exposure.image, request.window);
  const Image window(windows.side, windows.side, 1);
  const Image in_use = pixels_under(window, windows.corners, exposure.image);
  add_dark(files, exposure, in_use, spots.pedestal);
  files.set("threshold", fmt::format("{:.3g}", 3 * exposure.frame_noise));
  files.set("window", windows.side);
  const std::string valid = files.attach("valid.fits", "valid windows", windows.valid);
  if (windows.grid) {
    const auto& [x, y] = *windows.grid;
    files.set("grid",
              fmt::format(R"({{"count": [{}, {}], "origin": [{}, {}], "pitch": {}, "valid": {}}})", windows.valid.width,
                          windows.valid.height, x.origin, y.origin,
                          x.pitch == y.pitch ? fmt::format("{}", x.pitch) : fmt::format("[{}, {}]", x.pitch, y.pitch),
                          valid));
  } else {
    files.set("corners", files.attach("corners.fits", "first pixel of each window: x, y", as_rows(windows.corners)));
  }

  std::vector<Position> centres;
  for (const Point& corner : windows.corners) files.overlay.draw_outline(window, corner, green);
  for (const Spot& spot : windows.spots) files.overlay.draw_cross(centres.emplace_back(spot.centre), red);
  for (const auto* left_out : {&spots.faint, &windows.cut_off}) {
    for (const Spot& spot : *left_out) files.overlay.draw_cross(spot.centre, orange);
  }
  files.attach("spots.fits", "centre of each spot: x, y", as_rows(centres));

  auto& [text, warnings] = files.summary;
  const std::string grid = spots.lattice.is_hexagonal
                               ? fmt::format("hexagonal grid of {} rows", windows.valid.height)
                               : fmt::format("grid of {} × {}", windows.valid.width, windows.valid.height);
  text = fmt::format(
      "{} spots on a {}, and {} too faint to use\n"
      "pitch {:.3f} px, rotation {:.2f}°, scatter {:.2f} px; {} hot pixels\n{} slopes from windows of {} px, given as "
      "{}\n",
      centres.size(), grid, spots.faint.size(), spots.lattice.pitch(),
      std::round(spots.lattice.rotation_deg() * 100) / 100 + 0.0, spots.scatter_px, spots.hot_pixels.size(),
      2 * centres.size(), windows.side, windows.grid ? "a grid" : "corners");
  add_bad_pixels(files, bad_pixel_mask(exposure, in_use, spots.hot_pixels, spots.pedestal));
  if (!windows.cut_off.empty())
    warnings.push_back(
        fmt::format("{} spots are left out, since they are too near the detector's edge", windows.cut_off.size()));
  if (spots.saturated > 0) warnings.push_back(fmt::format("{} spots are saturated", spots.saturated));
  if (windows.side > spots.lattice.pitch() + 1)
    warnings.emplace_back("the windows are wider than the pitch, and overlap");
}

/// After the summary's text.
void add_lit_area(SensorFiles& files, const Exposure& exposure, const LitArea& area, std::span<const Point> corners) {
  const Image in_use = pixels_under(area.valid, corners, exposure.image);
  add_dark(files, exposure, in_use, area.pedestal);
  for (const Point& corner : corners) files.overlay.draw_outline(area.valid, corner, green);
  add_bad_pixels(files, bad_pixel_mask(exposure, in_use, exposure.steady_spikes(), area.pedestal));
  files.set("valid", files.attach("valid.fits", "valid pixels", area.valid));
  if (area.saturated > 0)
    files.summary.warnings.push_back(fmt::format("{} valid pixels are saturated", area.saturated));
}

void add_pyramid(SensorFiles& files, const Exposure& exposure, const SensorRequest& request) {
  const Pupils pupils = find_pupils(exposure, request.least_light);
  const auto corners = mapped(pupils.corners, [](const Point& at) { return fmt::format("[{}, {}]", at.x, at.y); });
  std::vector<std::string> centres;
  for (const Position centre : pupils.centres) {
    centres.push_back(fmt::format("({:.2f}, {:.2f})", centre.x, centre.y));
    files.overlay.draw_cross(centre, red);
  }
  files.set("pupils", fmt::format("[{}]", fmt::join(corners, ", ")));
  files.summary.text = fmt::format(
      "4 pupils of {:.1f} px, centred at {}\nwhole pixels put them up to {:.2f} px out of line\n"
      "{} slopes from {} valid pixels in each\n",
      pupils.diameter_px, fmt::join(centres, ", "), pupils.misalignment_px, 2 * pupils.area.count, pupils.area.count);
  add_lit_area(files, exposure, pupils.area, pupils.corners);
}

void add_pixels(SensorFiles& files, const Exposure& exposure, const SensorRequest& request) {
  const LitArea area = find_lit_pixels(exposure, request.least_light);
  files.summary.text = fmt::format("{} valid pixels of {}\n", area.count, area.valid.values.size());
  add_lit_area(files, exposure, area, std::array{Point{}});
}

SensorFiles describe_sensor(const Exposure& exposure, const SensorRequest& request) {
  SensorFiles files{Overlay(exposure.image, exposure.noise)};
  files.overlay.draw_outline(exposure.strip_levels, {}, blue);
  files.set("name", json_text(request.name));
  files.set("type", json_text(name_of(request.type)));
  if (request.source) files.set("source", json_text(*request.source));
  files.set("width", exposure.image.width);
  files.set("height", exposure.image.height);
  files.set("pixel_type", json_text(name_of(exposure.pixel_type)));
  if (request.type == SensorType::shack_hartmann) add_shack_hartmann(files, exposure, request);
  if (request.type == SensorType::pyramid) add_pyramid(files, exposure, request);
  if (request.type == SensorType::pixels) add_pixels(files, exposure, request);
  return files;
}

/// Throws a more helpful error than that nothing was found, if there is one.
void explain_failure(const Exposure& exposure, SensorType sought) {
  for (const SensorType other : {SensorType::shack_hartmann, SensorType::pyramid}) {
    if (other == sought) continue;
    try {
      describe_sensor(exposure, {.type = other});
    } catch (const NotFound&) {
      continue;
    }
    throw InputError(fmt::format("{} shows {}, but the type given is {}", exposure.name,
                                 other == SensorType::pyramid ? "four pupils" : "a grid of spots", name_of(sought)),
                     fmt::format("use --type {}", name_of(other)));
  }
  // A `pixels` sensor may well be lit by a smooth beam.
  if (exposure.shows_light() && (sought == SensorType::pixels || !is_smooth(exposure.image, exposure.noise))) return;
  Image raw = exposure.image;
  raw.each_pixel([&](int x, int y) { raw.at(x, y) += exposure.strip_levels.at(x, y); });
  const std::vector<std::string> patterns = name_patterns(raw, exposure.noise);
  throw InputError(fmt::format("{} shows no light: only {} {:.5g}, with a noise of {:.3g}{}{}", exposure.name,
                               exposure.dark ? "a level above the dark of" : "the detector's own levels, near",
                               median(exposure.image.values), exposure.noise, patterns.empty() ? "" : ", and ",
                               fmt::join(patterns, ", and ")),
                   std::string("switch the lamp on and open the shutter, or lengthen the exposure") +
                       (exposure.dark ? "" : "; if there is light, subtract a --dark"));
}

void save(const SensorFiles& files, const Exposure& exposure, const std::filesystem::path& folder) {
  std::vector<std::string> names{"sensor.json", "overlay.png"};
  std::vector<const Array*> arrays;
  for (const Array& array : files.arrays) {
    // A dark that is already in its place stays as it is.
    if (std::error_code ignored; array.file == "dark.fits" && exposure.is_dark_one_frame &&
                                 equivalent(folder / array.file, exposure.inputs.back(), ignored))
      continue;
    names.push_back(array.file);
    arrays.push_back(&array);
  }
  ResultFiles result(folder, names, exposure.inputs);
  for (const char* name : {"corners.fits", "spots.fits", "bad-pixels.fits", "strip-dark.fits"})
    result.add_leftover(name, exposure.inputs);
  prepare_folder(folder);
  std::list<FitsWriter> writers;
  for (const Array* array : arrays) {
    const Shape shape{static_cast<std::size_t>(array->image.height), static_cast<std::size_t>(array->image.width)};
    writers.emplace_back(folder / array->file, shape, array->content).append(array->image.values);
  }
  PendingFile entry(folder / "sensor.json");
  write_text(entry.path(), fmt::format("{{\n{}\n}}\n", fmt::join(files.keys, ",\n")));
  result.replace([&] {
    files.overlay.write(folder / "overlay.png");
    for (FitsWriter& writer : writers) writer.commit();
    entry.commit();
  });
}

}  // namespace

Summary write_sensor_files(const SensorRequest& request) {
  if (request.type != SensorType::shack_hartmann && (request.window || request.pitch))
    throw InputError(fmt::format("{} is for --type shack-hartmann only", request.window ? "--window" : "--pitch"));
  Exposure exposure = read_exposure(request.frame, request.dark, lasting_bad_pixels(request.bad_pixels));
  exposure.name = request.frame_name.value_or(exposure.name);
  exposure.pixel_type = request.pixel_type.value_or(exposure.pixel_type);
  try {
    SensorFiles files = describe_sensor(exposure, request);
    with_context("--out", [&] { save(files, exposure, request.out); });
    if (exposure.pixel_type == PixelType::f32 && !request.pixel_type)
      files.summary.warnings.emplace_back(
          "the pixel_type is f32, as in the file; if the camera sends integers, give --pixel-type");
    return files.summary;
  } catch (const NotFound&) {
    explain_failure(exposure, request.type);
    throw;
  }
}

}  // namespace tau0::geometry
