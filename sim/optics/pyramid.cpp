// A face of the pyramid passes a quadrant of the focal plane. Back in the pupil, that is ¼·(1 ± i·Hx)(1 ± i·Hy) of the
// field, with H the Hilbert transform. So no focal plane is sampled, and the four images do not interfere.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "rtc/base/device_code.hpp"
#include "rtc/base/error.hpp"
#include "rtc/base/wide_vectors.hpp"
#include "sim/optics/arithmetic.hpp"
#include "sim/optics/wfs_model.hpp"

namespace tau0::sim {
namespace {

constexpr std::size_t least_pyramid_samples = 64;

/// The square of pixels that spans the pupil, in each image.
struct Square {
  Point first;
  std::size_t side = 0;
};

Square square_around(const std::vector<Point>& subapertures) {
  const auto [left, right] = std::ranges::minmax(subapertures, {}, &Point::x);
  const auto [top, bottom] = std::ranges::minmax(subapertures, {}, &Point::y);
  const std::int32_t reach = std::max(right.x - left.x, bottom.y - top.y);
  return {{(left.x + right.x - reach) / 2, (top.y + bottom.y - reach) / 2}, static_cast<std::size_t>(reach) + 1};
}

/// Each argument has real parts and then imaginary ones.
TAU0_WIDE_VECTORS void add_face(std::span<const float> field, std::span<const float> by_x, std::span<const float> by_y,
                                std::span<const float> by_both, float sign_x, float sign_y, std::span<float> light) {
  const std::size_t count = light.size();
  const float sign = sign_x * sign_y;
  for (std::size_t i = 0; i < count; ++i) {
    const float real = field[i] - sign_x * by_x[count + i] - sign_y * by_y[count + i] - sign * by_both[i];
    const float imaginary = field[count + i] + sign_x * by_x[i] + sign_y * by_y[i] - sign * by_both[count + i];
    light[i] += real * real + imaginary * imaginary;
  }
}

class Pyramid final : public WfsModel {
 public:
  Pyramid(const Sensor& sensor, const SensorOptics& optics, const TelescopeOptics& telescope, const Square& square,
          std::size_t samples)
      : sensor_(sensor),
        square_(square),
        samples_(samples),
        wavelength_nm_(optics.wavelength_nm),
        pupil_(telescope, square.side * samples),
        size_(pupil_.amplitude().size()),
        path_nm_(size_),
        field_(2 * size_),
        by_x_(2 * size_),
        by_y_(2 * size_),
        by_both_(2 * size_) {
    const auto side = static_cast<std::int64_t>(pupil_.side());
    for (std::int64_t to = 0; to < side; ++to) {
      for (std::int64_t from = 0; from < side; ++from) {
        const double weight = (to - from) % 2 == 0 ? 0 : 2 / (std::numbers::pi * static_cast<double>(to - from));
        hilbert_down_.push_back(static_cast<float>(weight));
        hilbert_across_.push_back(static_cast<float>(-weight));
      }
    }
    // A point for each λ/D of the circle, and as many on each face.
    const int points = std::max(1, 4 * static_cast<int>(std::ceil(full_turn * optics.modulation / 4)));
    const double radius = optics.modulation * optics.wavelength_nm * 1e-9 / telescope.diameter_m;
    for (int point = 0; point < points; ++point) {
      const double angle = full_turn * (point + 0.5) / points;
      pupil_.add_tilt({radius * std::cos(angle), radius * std::sin(angle)}, tilts_nm_.emplace_back(size_));
    }
  }

  [[nodiscard]] const Pupil& pupil() const override { return pupil_; }

  void illuminate(std::span<const float> path_nm, std::span<float> pixels) override {
    for (std::vector<float>& light : faces_) light.assign(size_, 0);
    for (const std::vector<float>& tilt_nm : tilts_nm_) {
      std::ranges::transform(path_nm, tilt_nm, path_nm_.begin(), std::plus{});
      make_field(pupil_.amplitude(), path_nm_, wavelength_nm_, field_);
      multiply(field_, hilbert_across_, pupil_.side(), by_x_);
      transform_down(field_, by_y_);
      transform_down(by_x_, by_both_);
      for (std::size_t face = 0; face < faces_.size(); ++face)
        add_face(field_, by_x_, by_y_, by_both_, face % 2 == 0 ? -1 : 1, face < 2 ? -1 : 1, faces_.at(face));
    }
    for (std::size_t face = 0; face < faces_.size(); ++face) place(faces_.at(face), sensor_.pupils.at(face), pixels);
  }

 private:
  void transform_down(std::span<const float> from, std::span<float> to) const {
    multiply(hilbert_down_, from.first(size_), pupil_.side(), to.first(size_));
    multiply(hilbert_down_, from.last(size_), pupil_.side(), to.last(size_));
  }

  void place(std::span<const float> light, Point corner, std::span<float> pixels) const {
    const float scale = 1 / static_cast<float>(16 * tilts_nm_.size() * samples_ * samples_);
    const std::size_t side = pupil_.side();
    for (std::size_t y = 0; y < side; ++y) {
      const std::size_t row =
          static_cast<std::size_t>(corner.y) + static_cast<std::size_t>(square_.first.y) + y / samples_;
      for (std::size_t x = 0; x < side && row < sensor_.height; x += samples_) {
        const std::size_t column =
            static_cast<std::size_t>(corner.x) + static_cast<std::size_t>(square_.first.x) + x / samples_;
        if (column >= sensor_.width) continue;  // Also if it would be negative.
        for (const float value : light.subspan(y * side + x, samples_))
          pixels[row * sensor_.width + column] += scale * value;
      }
    }
  }

  const Sensor& sensor_;
  Square square_;
  std::size_t samples_;  ///< Across a pixel.
  double wavelength_nm_;
  Pupil pupil_;
  std::size_t size_;
  std::vector<float> hilbert_down_, hilbert_across_;
  std::vector<std::vector<float>> tilts_nm_;
  std::vector<float> path_nm_, field_, by_x_, by_y_, by_both_;
  std::array<std::vector<float>, 4> faces_;
};

}  // namespace

std::unique_ptr<WfsModel> make_pyramid(const Sensor& sensor, const SensorOptics& optics,
                                       const TelescopeOptics& telescope, std::size_t least_samples) {
  const Square square = square_around(sensor.subapertures);
  // n samples reach n/2 λ/D from the tip.
  const std::size_t least = std::max(
      {least_samples, least_pyramid_samples, 2 * square.side, static_cast<std::size_t>(8 * optics.modulation)});
  const std::size_t samples = divide_up(least, square.side);
  if (samples * square.side > most_pupil_samples) {
    throw InputError(fmt::format("pupils of {} pixels need {} samples across, but the simulator takes up to {}",
                                 square.side, samples * square.side, most_pupil_samples));
  }
  return std::make_unique<Pyramid>(sensor, optics, telescope, square, samples);
}

}  // namespace tau0::sim
