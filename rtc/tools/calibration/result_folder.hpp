// The results of a whole calibration, as files and as settings of the controller: all of them, or none.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "rtc/formats/config/snapshot.hpp"
#include "rtc/tools/calibration/remote_loop.hpp"
#include "rtc/tools/reconstruction/derived_config.hpp"

namespace tau0::calibration {

using reconstruction::ConfigChanges;

constexpr const char* modes_file = "modes.fits";

/// Changes to a controller that are taken back unless they are kept.
class ProvisionalSettings {
 public:
  explicit ProvisionalSettings(RemoteLoop& loop) : loop_(loop) {}
  ProvisionalSettings(const ProvisionalSettings&) = delete;
  ProvisionalSettings& operator=(const ProvisionalSettings&) = delete;
  ~ProvisionalSettings();

  void set_array(const std::string& key, const Shape& shape, std::span<const float> values);
  void set_number(const std::string& key, const std::string& value);
  /// Only notes the value to go back to.
  void save_array(const std::string& key, const Shape& shape);
  void keep() noexcept { undoing_.clear(); }

 private:
  RemoteLoop& loop_;
  std::vector<Setting> undoing_;
  TemporaryFolder former_;
};

/// Takes a modal loop's NCPA off the mirrors and the reference slopes while it lives. The controller adds them to what
/// a calibration finds, so that must be found without them.
class WithoutNcpa {
 public:
  explicit WithoutNcpa(RemoteLoop& loop);

 private:
  ProvisionalSettings settings_;
};

/// Files are written aside, and take the place of earlier ones only on `commit`.
class ResultFolder {
 public:
  /// Throws InputError if it cannot be written in.
  explicit ResultFolder(std::filesystem::path folder);
  ResultFolder(const ResultFolder&) = delete;
  ResultFolder& operator=(const ResultFolder&) = delete;
  ~ResultFolder();

  /// Where to write the file of this name for now.
  [[nodiscard]] std::filesystem::path pending(const std::string& name) const;
  /// Adds to the changes each live key that the controller has otherwise than the configuration, since the results
  /// were measured with it. That leaves out the matrix, which a calibration replaces, and the disturbance.
  void carry_over(const RemoteLoop& loop, const Config& config, ConfigChanges& changes) const;
  /// Writes config.json: this configuration with these changes.
  void derive_config(const std::filesystem::path& config, const ConfigChanges& changes) const;
  /// Likewise for a configuration that is only temporary, so the folder gets the arrays that it still names.
  void adopt_config(const std::filesystem::path& config, const ConfigChanges& changes) const;
  /// Throws InputError if a file would replace one of these.
  void refuse_to_replace(std::span<const std::filesystem::path> inputs) const;
  /// The files that it replaces are kept. With the configuration of a whole calibration, so are the arrays that only an
  /// earlier one has.
  void commit(const Config* config = nullptr) const;

 private:
  std::filesystem::path folder_;
  std::filesystem::path aside_;
  bool is_new_ = false;
};

}  // namespace tau0::calibration
