// The constrained matched filter, as docs/laws.md defines it, worked out anew for each window of each frame.
#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "kernels/reference/centroiders/centre_of_gravity.hpp"

namespace tau0::reference {

class MatchedFilter {
 public:
  using Image = std::vector<double>;

  MatchedFilter(Image spot, std::vector<bool> is_masked, int n, double read_noise, double counts_per_electron)
      : n_(n), pedestal_(0.4 * read_noise * n * n), is_masked_(std::move(is_masked)), spot_(std::move(spot)) {
    for (std::size_t i = 0; i < spot_.size(); ++i) spot_[i] = is_masked_[i] ? 0 : std::max(spot_[i], 0.0);
    whole_ = image_of([&](int x, int y) { return is_masked_[index(x, y)] ? guess(x, y) : spot_[index(x, y)]; });
    const double peak = std::ranges::max(whole_);
    deviation_ = image_of([&](int x, int y) {
      const double light = at(x, y) / 3 + (at(x - 1, y) + at(x + 1, y) + at(x, y - 1) + at(x, y + 1)) / 6;
      return std::sqrt(read_noise * read_noise + counts_per_electron * (light + peak / 100));
    });
  }

  [[nodiscard]] Centroid locate(std::span<const double> pixels) const {
    const Centroid plain = centre_of_gravity(pixels, static_cast<std::size_t>(n_));
    if (n_ < 3 || !(correlation_of_neighbours() > 0.25)) return plain;
    const Centroid rest = centre_of_gravity(spot_, static_cast<std::size_t>(n_));
    const Image even(spot_.size(), mean());
    std::vector<Demand> demands{{spot_, rest.flux}, {derivative(1, 0)}, {derivative(0, 1)}, {even, 0, 0.03}};
    for (const int step : {-1, 1}) {
      demands.push_back({moved(step, 0), rest.flux, 0.3});
      demands.push_back({moved(0, step), rest.flux, 0.3});
    }
    const Image signal = quietest_weights(demands);
    const auto weights_along = [&](int x, int y, double position) {
      demands = {{derivative(x, y), rest.flux}, {derivative(y, x)}, {spot_}, {even, 0, 0.1}};
      for (const int step : {-1, 1}) {
        demands.push_back({moved(step * x, step * y), step * dot(signal, moved(step * x, step * y)), 0.1});
        demands.push_back({moved(step * y, step * x), 0, 0.1});
      }
      Image weights = quietest_weights(demands);
      add(weights, position, signal);
      return weights;
    };
    const Image along_x = weights_along(1, 0, rest.x);
    const Image along_y = weights_along(0, 1, rest.y);
    for (const Image* weights : {&signal, &along_x, &along_y}) {
      if (!std::ranges::all_of(*weights, [&](double weight) { return std::abs(weight) <= 16 * n_; })) return plain;
    }
    const double least_signal = plain.flux / 2 * std::max(rest.flux / (rest.flux + pedestal_), 0.25);
    const auto slope = [&](const Image& weights) {
      return std::clamp(dot(weights, pixels) / std::max(dot(signal, pixels), least_signal), -n_ / 2.0, n_ / 2.0);
    };
    return {plain.flux, slope(along_x), slope(along_y)};
  }

 private:
  /// What the weights should make of an image.
  struct Demand {
    Image image;
    double sum = 0;
    double tolerance = 0;
  };

  static double dot(std::span<const double> a, std::span<const double> b) {
    return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
  }
  static void add(Image& to, double factor, const Image& image) {
    for (std::size_t i = 0; i < to.size(); ++i) to[i] += factor * image[i];
  }

  [[nodiscard]] std::size_t index(int x, int y) const {
    return static_cast<std::size_t>(y) * static_cast<std::size_t>(n_) + static_cast<std::size_t>(x);
  }
  [[nodiscard]] bool is_inside(int x, int y) const { return x >= 0 && x < n_ && y >= 0 && y < n_; }
  [[nodiscard]] double mean() const { return std::accumulate(whole_.begin(), whole_.end(), 0.0) / n_ / n_; }

  template <class Value>
  [[nodiscard]] Image image_of(Value value) const {
    Image image(spot_.size());
    for (int i = 0; i < n_ * n_; ++i) image[static_cast<std::size_t>(i)] = value(i % n_, i / n_);
    return image;
  }

  [[nodiscard]] double guess(int x, int y) const {
    Image known;
    for (const auto& [u, v] : {std::pair(x - 1, y), {x + 1, y}, {x, y - 1}, {x, y + 1}}) {
      if (is_inside(u, v) && !is_masked_[index(u, v)]) known.push_back(spot_[index(u, v)]);
    }
    return known.empty() ? 0 : std::accumulate(known.begin(), known.end(), 0.0) / static_cast<double>(known.size());
  }

  /// Also beside the window.
  [[nodiscard]] double at(int x, int y) const {
    const int u = std::clamp(x, 0, n_ - 1);
    const int v = std::clamp(y, 0, n_ - 1);
    const int beyond = std::abs(x - u) + std::abs(y - v);
    const double edge = whole_[index(u, v)];
    if (beyond == 0 || n_ == 1) return edge;
    const double inner = whole_[index(u - (x - u) / beyond, v - (y - v) / beyond)];
    return inner > edge ? edge * std::pow(edge / inner, beyond) : edge;
  }

  [[nodiscard]] Image moved(int right, int down) const {
    return image_of([&](int x, int y) { return at(x - right, y - down); });
  }

  /// That of the polynomial through seven shifts.
  [[nodiscard]] Image derivative(int right, int down) const {
    Image image(spot_.size());
    for (int k = -3; k <= 3; ++k) {
      if (k == 0) continue;
      double lagrange = 1.0 / k;
      for (int other = -3; other <= 3; ++other) lagrange *= other == 0 || other == k ? 1 : other / (other - k + 0.0);
      add(image, lagrange, moved(k * right, k * down));
    }
    return image;
  }

  [[nodiscard]] double correlation_of_neighbours() const {
    const double level = mean();
    const auto about_mean = [&](int right, int down) {
      return image_of(
          [&](int x, int y) { return is_inside(x + right, y + down) ? at(x + right, y + down) - level : 0; });
    };
    const Image own = about_mean(0, 0);
    return (dot(own, about_mean(1, 0)) + dot(own, about_mean(0, 1))) / 2 / dot(own, own);
  }

  /// In units of the noise, and with one more unknown for each demand's miss, these are the shortest vector that meets
  /// all demands. It grows by one orthogonal step for each. The first demand sets the tolerances' scale.
  [[nodiscard]] Image quietest_weights(const std::vector<Demand>& demands) const {
    const std::size_t pixels = spot_.size();
    Image weights(pixels + demands.size());
    std::vector<Image> steps;
    double scale = 0;
    for (const Demand& demand : demands) {
      Image row(weights.size());
      for (std::size_t i = 0; i < pixels; ++i) row[i] = is_masked_[i] ? 0 : demand.image[i] / deviation_[i];
      if (steps.empty()) scale = std::sqrt(dot(row, row));
      row[pixels + steps.size()] = demand.tolerance * scale;
      Image step = row;
      for (const Image& earlier : steps) add(step, -dot(step, earlier) / dot(earlier, earlier), earlier);
      add(weights, (demand.sum - dot(weights, row)) / dot(step, step), step);
      steps.push_back(std::move(step));
    }
    weights.resize(pixels);
    for (std::size_t i = 0; i < pixels; ++i) weights[i] /= deviation_[i];
    return weights;
  }

  int n_;
  double pedestal_;  ///< What clipped noise adds to a flux.
  std::vector<bool> is_masked_;
  Image spot_;
  Image whole_;  ///< With a guess for each masked pixel.
  Image deviation_;
};

}  // namespace tau0::reference
