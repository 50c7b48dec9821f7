// A recording's arrays: a FITS file each, named by its content, so that none is stored twice.
#pragma once

#include <filesystem>
#include <functional>
#include <map>

#include "rtc/formats/arrays/array_file.hpp"
#include "rtc/model/parameters.hpp"

namespace tau0::recording {

/// The most that a name takes.
constexpr std::size_t array_name_width = 56;

class ArrayStore {
 public:
  /// In the recording's own folder, whose `arrays` must exist.
  explicit ArrayStore(std::filesystem::path folder) : folder_(std::move(folder)) {}

  // These return the file's name within the recording, or "" for no values. They throw Error.
  std::string keep(const std::string& kind, const Shape& shape, std::span<const float> values);
  std::string keep(const std::shared_ptr<const Matrix>& matrix);
  std::string keep(const std::shared_ptr<const CompressedMatrix>& matrix);
  std::string keep_shared(const std::string& kind, const Shape& shape, const SharedArray& array);

 private:
  using Take = std::function<void(std::span<const float>)>;
  /// A large array that the next set is likely to share.
  struct Recent {
    std::weak_ptr<const void> array;
    std::string name;
  };

  std::string keep_parts(const std::string& kind, const Shape& shape, const std::function<void(const Take&)>& give);

  std::filesystem::path folder_;
  Recent matrix_;
  std::map<std::string, Recent> shared_;  ///< By kind.
};

/// Throws InputError unless the name is one of the recording's own arrays.
std::unique_ptr<ArrayFile> open_stored(const std::filesystem::path& folder, const std::string& name);
/// Likewise; and unless it has just so many values, all finite.
std::vector<float> load_array(const std::filesystem::path& folder, const std::string& name, std::size_t size);

}  // namespace tau0::recording
