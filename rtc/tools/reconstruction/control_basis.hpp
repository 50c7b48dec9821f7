// The basis of a modal loop: which modes the mirrors get, in which order and unit, and their blocks.
#pragma once

#include "rtc/formats/config/config.hpp"
#include "rtc/formats/config/optics.hpp"
#include "rtc/tools/reconstruction/basis.hpp"

namespace tau0::reconstruction {

enum class BasisKind : std::uint8_t { karhunen_loeve, zernike, given };
/// What `--basis` takes beside a file.
constexpr std::array<std::string_view, 2> basis_names{"kl", "zernike"};

/// All modes here are rows, over all mirrors' actuators.
class ControlBasis {
 public:
  /// `name` is one of `basis_names`, or a file. Without `positions`, the configuration's grids give them; it may be
  /// null. A file may have maps of the `grids`. Throws InputError for all that can be known before a measurement.
  ControlBasis(const std::string& name, std::optional<std::size_t> keep, const Config* config,
               std::span<const ActuatorPosition> positions, std::span<const Mirror> grids);
  /// A running loop's, from its actuators × modes.
  ControlBasis(System system, std::span<const float> basis);

  [[nodiscard]] BasisKind kind() const noexcept { return kind_; }
  /// Only its mirrors are sure to be there.
  [[nodiscard]] const System& system() const noexcept { return system_; }
  /// "239 Zernike modes", and their order and unit.
  [[nodiscard]] std::string describe(std::size_t count) const;
  /// For a FITS header.
  [[nodiscard]] std::string content() const;

  /// Modes that tau0 makes leave out these actuators. A given basis stays as it is.
  [[nodiscard]] algebra::Dense modes(std::span<const std::size_t> unused) const;
  /// Without the pistons that the mirrors remove, and with these actuators still.
  [[nodiscard]] algebra::Dense as_applied(algebra::Dense modes, std::span<const std::size_t> inactive) const;
  /// The one with its largest value.
  [[nodiscard]] std::size_t mirror_of(std::span<const double> mode) const;
  /// "tip-tilt", if the first two modes are that; and then "low", "mid" and "high".
  [[nodiscard]] std::vector<ModeBlock> blocks(const algebra::Dense& modes) const;

 private:
  void read_given(const std::string& file, const Config* config, std::span<const Mirror> grids);
  [[nodiscard]] algebra::Dense modes_of(std::size_t mirror, std::span<const std::size_t> members) const;
  [[nodiscard]] bool is_tilt(std::span<const double> mode) const;

  BasisKind kind_ = BasisKind::given;
  std::optional<std::size_t> keep_;
  System system_;
  std::vector<std::vector<Xy>> points_;  ///< Of each mirror's actuators; empty if they are not known.
  algebra::Dense given_;
};

/// The disabled and the slaved ones.
std::vector<std::size_t> inactive_actuators(const Config& config);

}  // namespace tau0::reconstruction
