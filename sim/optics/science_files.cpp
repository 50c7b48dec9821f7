#include "sim/optics/science_files.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "rtc/formats/arrays/fits_writer.hpp"
#include "rtc/formats/arrays/png.hpp"

namespace tau0::sim {
namespace {

constexpr const char* closed_psf_name = "psf.fits";
constexpr const char* open_psf_name = "psf-open.fits";
constexpr const char* closed_picture_name = "star-closed.png";
constexpr const char* open_picture_name = "star-open.png";
constexpr const char* map_picture_name = "strehl-map.png";

/// All pictures share one logarithmic scale, on which a perfect star's peak is white.
Rgb colour_of(double light) {
  constexpr double decades = 4;
  const double level = light > 0 ? 1 + std::log10(light) / decades : 0;
  const auto ramp = [&](double from, double to) {
    return static_cast<std::uint8_t>(255 * std::clamp((level - from) / (to - from), 0.0, 1.0));
  };
  return {ramp(0, 0.5), ramp(0.3, 0.85), ramp(0.65, 1)};
}

class Canvas {
 public:
  explicit Canvas(std::size_t side) : side_(side), pixels_(side * side) {}

  /// The middle `shown` pixels of a star.
  void draw_star(const Psf& psf, std::size_t shown, std::size_t zoom, std::size_t left, std::size_t top) {
    const std::size_t first = (Psf::side - shown) / 2;
    for (std::size_t y = 0; y < shown; ++y) {
      for (std::size_t x = 0; x < shown; ++x)
        fill(left + x * zoom, top + y * zoom, zoom, colour_of(psf.at(first + y, first + x)));
    }
  }

  void write_strehl(const Psf& psf, std::size_t zoom, std::size_t left, std::size_t top) {
    write(fmt::format("{:.{}f}", psf.strehl(), psf.strehl() < 0.1 ? 3 : 2), zoom, left + zoom, top + zoom,
          {255, 255, 255});
  }

  /// A ring for a laser and a diamond for a natural star, wide enough to go round a star's image.
  void mark_guide_star(bool is_laser, std::size_t centre_x, std::size_t centre_y) {
    const Rgb colour = is_laser ? Rgb{90, 255, 120} : Rgb{90, 200, 255};
    for (std::size_t y = centre_y - mark_radius; y <= centre_y + mark_radius; ++y) {
      for (std::size_t x = centre_x - mark_radius; x <= centre_x + mark_radius; ++x) {
        const double across = std::abs(static_cast<double>(x) - static_cast<double>(centre_x));
        const double down = std::abs(static_cast<double>(y) - static_cast<double>(centre_y));
        const double distance = is_laser ? std::hypot(across, down) : across + down;
        if (distance <= mark_radius && distance > mark_radius - 2.5) fill(x, y, 1, colour);
      }
    }
    write(is_laser ? "LGS" : "NGS", 2, centre_x - 11, centre_y + mark_radius + 4, colour);
  }

  void save(const std::filesystem::path& path) const { write_png(path, side_, pixels_); }

 private:
  static constexpr std::size_t mark_radius = 34;

  void fill(std::size_t left, std::size_t top, std::size_t size, Rgb colour) {
    for (std::size_t y = top; y < top + size; ++y) std::fill_n(&pixels_[y * side_ + left], size, colour);
  }

  void write(const std::string& text, std::size_t dot, std::size_t left, std::size_t top, Rgb colour) {
    // An octal digit for each row of three dots. The last is for any other letter.
    constexpr std::string_view letters = "0123456789GLNS";
    constexpr std::array<unsigned, 15> shapes{075557, 026227, 071747, 071717, 055711, 074717, 074757, 071111,
                                              075757, 075717, 034553, 044447, 065555, 034216, 02};
    for (const char letter : text) {
      const unsigned dots = shapes.at(std::min(letters.find(letter), letters.size()));
      for (unsigned i = 0; i < 15; ++i) {
        if ((dots >> (14 - i) & 1U) != 0) fill(left + i % 3 * dot, top + i / 3 * dot, dot, colour);
      }
      left += 4 * dot;
    }
  }

  std::size_t side_;
  std::vector<Rgb> pixels_;
};

void draw_picture(const Psf& psf, const std::filesystem::path& path) {
  constexpr std::size_t zoom = 4;
  Canvas canvas(Psf::side * zoom);
  canvas.draw_star(psf, Psf::side, zoom, 0, 0);
  canvas.write_strehl(psf, zoom, 0, 0);
  canvas.save(path);
}

/// The least square about some directions, in arcsec.
struct Field {
  explicit Field(const std::vector<Xy>& directions) {
    const auto [left, right] = std::ranges::minmax(directions, {}, &Xy::x);
    const auto [top, bottom] = std::ranges::minmax(directions, {}, &Xy::y);
    centre = {(left.x + right.x) / 2, (top.y + bottom.y) / 2};
    extent = std::max({right.x - left.x, bottom.y - top.y, 1e-9});
  }

  Xy centre;
  double extent;
};

/// Each star at its place in the field, and much enlarged; and the guide stars that are in the field or near it.
void draw_map(const Optics& optics, const std::vector<Psf>& stars, const std::filesystem::path& path) {
  constexpr std::size_t shown = 44;
  constexpr std::size_t zoom = 3;
  constexpr double most_pixels = 3000;
  const std::vector<Xy>& directions = optics.science.directions_arcsec;
  const Field science(directions);
  std::vector<Xy> places = directions;
  std::vector<Star> guide_stars;
  for (const SensorOptics& sensor : optics.sensors) {
    if (Field({science.centre, sensor.star.direction_arcsec}).extent > science.extent) continue;
    guide_stars.push_back(sensor.star);
    places.push_back(sensor.star.direction_arcsec);
  }
  const Field field(places);
  const double extent = field.extent;
  double nearest = extent;
  for (const Xy& a : directions) {
    for (const Xy& b : directions) {
      const double apart = std::max(std::abs(a.x - b.x), std::abs(a.y - b.y));
      if (apart > 0) nearest = std::min(nearest, apart);
    }
  }
  const double scale = std::min((shown + 1) * zoom / nearest, most_pixels / extent);
  const auto pixels = [&](double arcsec) {
    return static_cast<std::size_t>(std::lround(std::clamp(arcsec + extent / 2, 0.0, extent) * scale));
  };
  const auto left = [&](Xy at) { return pixels(at.x - field.centre.x); };
  const auto top = [&](Xy at) { return pixels(at.y - field.centre.y); };
  Canvas canvas(pixels(extent) + shown * zoom);
  for (std::size_t d = 0; d < stars.size(); ++d)
    canvas.draw_star(stars[d], shown, zoom, left(directions[d]), top(directions[d]));
  constexpr std::size_t middle = (shown + 1) * zoom / 2;
  for (const Star& star : guide_stars)
    canvas.mark_guide_star(star.altitude_m.has_value(), left(star.direction_arcsec) + middle,
                           top(star.direction_arcsec) + middle);
  for (std::size_t d = 0; d < stars.size(); ++d)
    canvas.write_strehl(stars[d], zoom, left(directions[d]), top(directions[d]));
  canvas.save(path);
}

void write_psfs(std::span<const Psf> stars, const Shape& shape, const std::filesystem::path& path) {
  std::vector<float> values;
  for (const Psf& psf : stars) {
    for (std::size_t i = 0; i < psf.sum.size(); ++i)
      values.push_back(static_cast<float>(psf.at(i / Psf::side, i % Psf::side)));
  }
  write_fits(path, shape, "long exposure, 2 pixels to lambda/D", values);
}

std::string strehl_text(const Optics& optics, const ScienceExposure& exposure) {
  // A wild command can leave no number.
  const auto figure = [](const Psf& psf) { return std::isfinite(psf.strehl()) ? psf.strehl() : 0; };
  std::vector<std::string> entries;
  for (const Psf& psf : exposure.corrected) {
    const Xy& direction = optics.science.directions_arcsec[entries.size()];
    entries.push_back(fmt::format(R"(    {{"direction_arcsec": [{}, {}], "closed": {:.5g}}})", direction.x, direction.y,
                                  figure(psf)));
  }
  const double wavelength_nm = optics.science.wavelength_nm;
  return fmt::format(R"({{
  "format": 1,
  "wavelength_nm": {},
  "pixel_arcsec": {:.6g},
  "frames": {},
  "open": {:.5g},
  "closed": {:.5g},
  "map": [
{}
  ]
}}
)",
                     wavelength_nm, wavelength_nm * 1e-9 / optics.telescope.diameter_m / 2 / radians_per_arcsec,
                     exposure.frames, figure(exposure.uncorrected), figure(exposure.corrected[exposure.central]),
                     fmt::join(entries, ",\n"));
}

}  // namespace

std::vector<std::string> science_file_names() {
  return {strehl_name, closed_psf_name, open_psf_name, open_picture_name, closed_picture_name, map_picture_name};
}

std::vector<std::string> science_file_names(const Optics& optics) {
  std::vector<std::string> names = science_file_names();
  if (optics.science.directions_arcsec.size() <= 1) std::erase(names, map_picture_name);
  return names;
}

void write_science(const Optics& optics, const ScienceExposure& exposure, const std::filesystem::path& folder) {
  const std::vector<Psf>& stars = exposure.corrected;
  write_psfs(stars, {stars.size(), Psf::side, Psf::side}, folder / closed_psf_name);
  write_psfs({&exposure.uncorrected, 1}, {Psf::side, Psf::side}, folder / open_psf_name);
  draw_picture(exposure.uncorrected, folder / open_picture_name);
  draw_picture(stars[exposure.central], folder / closed_picture_name);
  if (stars.size() > 1) draw_map(optics, stars, folder / map_picture_name);
  write_text(folder / strehl_name, strehl_text(optics, exposure));
}

}  // namespace tau0::sim
