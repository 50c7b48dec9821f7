// The optics of a WFS, which turn an optical path difference across the pupil into light on its detector. Where that
// light goes is taken from the configuration's geometry.
#pragma once

#include <memory>
#include <span>

#include "sim/optics/pupil.hpp"

namespace tau0::sim {

constexpr std::size_t most_pupil_samples = 2048;

class WfsModel {
 public:
  virtual ~WfsModel() = default;
  /// The sampling that it needs.
  [[nodiscard]] virtual const Pupil& pupil() const = 0;
  /// Adds to the pixels. A whole subaperture passes a light of 1.
  virtual void illuminate(std::span<const float> path_nm, std::span<float> pixels) = 0;
};

// They take at least `least_samples` across the pupil, and throw InputError for a sensor that they cannot model. All
// that they are given must outlive the model.
std::unique_ptr<WfsModel> make_shack_hartmann(const Sensor& sensor, const SensorOptics& optics,
                                              const TelescopeOptics& telescope, std::size_t least_samples);
/// A Shack-Hartmann sensor on an LGS in a sodium layer that has a thickness.
std::unique_ptr<WfsModel> make_elongated_spots(const Sensor& sensor, const SensorOptics& optics,
                                               const SodiumLayer& sodium, const TelescopeOptics& telescope,
                                               std::size_t least_samples);
std::unique_ptr<WfsModel> make_pyramid(const Sensor& sensor, const SensorOptics& optics,
                                       const TelescopeOptics& telescope, std::size_t least_samples);

}  // namespace tau0::sim
