// An array of the parameter set in force, as a .npy file that is made a part at a time.
#pragma once

#include "rtc/formats/arrays/array_file.hpp"
#include "rtc/model/keys.hpp"

namespace tau0::control {

class LiveArray {
 public:
  /// Throws InputError if the key is no array, or has none at present.
  LiveArray(const System& system, std::shared_ptr<const Parameters> parameters, const LiveKey& key);

  [[nodiscard]] std::size_t size() const noexcept { return header_.size() + size_of(shape_) * sizeof(float); }
  /// Some of the file's bytes from here on. They stay valid until the next call.
  std::span<const std::byte> part_at(std::size_t offset);

 private:
  std::shared_ptr<const Parameters> parameters_;
  std::span<const float> values_;  ///< Empty for the matrix.
  Shape shape_;
  std::string header_;
  std::vector<float> row_;
};

}  // namespace tau0::control
