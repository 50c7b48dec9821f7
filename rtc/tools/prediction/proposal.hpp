// A learnt law as users get it: a summary, optimize.json, and the settings that turn it on.
#pragma once

#include "rtc/formats/config/update.hpp"
#include "rtc/tools/analysis/results.hpp"
#include "rtc/tools/prediction/learning.hpp"

namespace tau0::prediction {

/// All that a proposal may write.
std::vector<std::string> proposal_files();

class Proposal {
 public:
  /// The loop and the model must outlive it.
  Proposal(const analysis::Loop& loop, const LoopModel& model, Design design, const analysis::FrameCounts& counts);

  /// Whether it is expected to do clearly better than the law in force.
  [[nodiscard]] bool is_worthwhile() const noexcept;
  [[nodiscard]] const Design& design() const noexcept { return design_; }
  [[nodiscard]] std::string summary() const;
  /// Their arrays are written into the folder.
  [[nodiscard]] std::vector<Setting> settings(const std::filesystem::path& folder) const;
  /// Those that bring back the gain and the filters that were in force, without any predictor.
  [[nodiscard]] std::vector<Setting> former_settings() const;
  /// Writes optimize.json and the arrays, and returns the words that `tau0 ctl set` needs to apply them.
  [[nodiscard]] std::vector<std::string> write(const std::filesystem::path& folder, const analysis::Json& trial) const;
  [[nodiscard]] std::string rms_text(double variance) const;

 private:
  void add_filters(const Parameters& set, std::vector<Setting>& settings) const;
  void add_predictor(const LinearPredictor& predictor, const std::filesystem::path& folder,
                     std::vector<Setting>& settings) const;
  [[nodiscard]] analysis::Json predictor_json() const;

  const analysis::Loop& loop_;
  const LoopModel& model_;
  Design design_;
  std::vector<std::string> limits_;
};

}  // namespace tau0::prediction
