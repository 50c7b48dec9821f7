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

  /// The middle `shown` pixels of a star, with its Strehl ratio.
  void draw_star(const Psf& psf, std::size_t shown, std::size_t zoom, std::size_t left, std::size_t top) {
    const std::size_t first = (Psf::side - shown) / 2;
    for (std::size_t y = 0; y < shown; ++y) {
      for (std::size_t x = 0; x < shown; ++x)
        fill(left + x * zoom, top + y * zoom, zoom, colour_of(psf.at(first + y, first + x)));
    }
    write(fmt::format("{:.{}f}", psf.strehl(), psf.strehl() < 0.1 ? 3 : 2), zoom, left + zoom, top + zoom);
  }

  void save(const std::filesystem::path& path) const { write_png(path, side_, pixels_); }

 private:
  void fill(std::size_t left, std::size_t top, std::size_t size, Rgb colour) {
    for (std::size_t y = top; y < top + size; ++y) std::fill_n(&pixels_[y * side_ + left], size, colour);
  }

  void write(const std::string& number, std::size_t dot, std::size_t left, std::size_t top) {
    // An octal digit for each row of three dots.
    constexpr std::array<unsigned, 10> digits{075557, 026227, 071747, 071717, 055711,
                                              074717, 074757, 071111, 075757, 075717};
    for (const char letter : number) {
      const unsigned dots = letter >= '0' && letter <= '9' ? digits.at(static_cast<std::size_t>(letter - '0')) : 02;
      for (unsigned i = 0; i < 15; ++i) {
        if ((dots >> (14 - i) & 1U) != 0) fill(left + i % 3 * dot, top + i / 3 * dot, dot, {255, 255, 255});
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
  canvas.save(path);
}

/// Each star at its place in the field, and much enlarged.
void draw_map(const std::vector<Xy>& directions, const std::vector<Psf>& stars, const std::filesystem::path& path) {
  constexpr std::size_t shown = 44;
  constexpr std::size_t zoom = 3;
  constexpr double most_pixels = 3000;
  const auto [left, right] = std::ranges::minmax(directions, {}, &Xy::x);
  const auto [top, bottom] = std::ranges::minmax(directions, {}, &Xy::y);
  const double extent = std::max({right.x - left.x, bottom.y - top.y, 1e-9});
  double nearest = extent;
  for (const Xy& a : directions) {
    for (const Xy& b : directions) {
      const double apart = std::max(std::abs(a.x - b.x), std::abs(a.y - b.y));
      if (apart > 0) nearest = std::min(nearest, apart);
    }
  }
  const double scale = std::min((shown + 1) * zoom / nearest, most_pixels / extent);
  const auto pixels = [&](double arcsec) { return static_cast<std::size_t>(std::lround(arcsec * scale)); };
  Canvas canvas(pixels(extent) + shown * zoom);
  for (std::size_t d = 0; d < stars.size(); ++d)
    canvas.draw_star(stars[d], shown, zoom, pixels(directions[d].x - left.x), pixels(directions[d].y - top.y));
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
  if (stars.size() > 1) draw_map(optics.science.directions_arcsec, stars, folder / map_picture_name);
  write_text(folder / strehl_name, strehl_text(optics, exposure));
}

}  // namespace tau0::sim
