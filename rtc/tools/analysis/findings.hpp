// What an analysis has found, as it goes into analysis.json, onto the page and to the terminal; and the sections that
// find it.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include <map>

#include "rtc/tools/analysis/input.hpp"

namespace tau0::analysis {

using Json = nlohmann::ordered_json;

struct Estimate {
  double value = 0;
  double error = 0;  ///< One standard deviation.
};

/// {"value": …, "error": …}, to six digits.
Json json_of(const Estimate& estimate);
/// "0.152 ± 0.004", to the digits that the error leaves.
std::string text_of(const Estimate& estimate);
/// To six digits.
double rounded(double value);

class Findings {
 public:
  struct Figure {
    std::string label;
    std::string text;
  };

  Findings(const Loop& loop, const Account& account);
  ~Findings();

  [[nodiscard]] const Account& account() const noexcept { return account_; }
  /// A figure under a key of its own, which the page's first table and the terminal show too.
  void state(const std::string& key, const std::string& label, const Estimate& estimate, const std::string& unit);
  /// One that an earlier section has stated, such as "r0_m" or "outer_scale_m".
  [[nodiscard]] std::optional<Estimate> stated(const std::string& key) const;
  /// A line for that table and the terminal alone.
  void show(const std::string& label, const std::string& text);
  /// Anything else for analysis.json.
  void put(const std::string& key, Json value);
  /// A sentence on what is missing or not to be trusted, and why.
  void limit(const std::string& text);
  /// If the action throws InputError, that becomes the limit "no `subject`: …".
  void attempt(const std::string& subject, const std::function<void()>& action);
  /// Whether an earlier section has set this key.
  [[nodiscard]] bool has(const std::string& key) const;
  /// A part of the page. The title is plain text.
  void add_part(const std::string& title, const std::string& markup);

  [[nodiscard]] std::string json() const;
  [[nodiscard]] std::string page() const;
  [[nodiscard]] std::string summary() const;

 private:
  std::string source_;
  Account account_;
  std::unique_ptr<Json> json_;
  std::map<std::string, Estimate> estimates_;
  std::vector<Figure> figures_;
  std::vector<std::string> limits_;
  std::string parts_;
};

/// One subject of an analysis. If its constructor or `conclude` throws InputError, the message and the hint become a
/// limit, the keys that it has not set stay null, and the other sections go on.
class Section {
 public:
  virtual ~Section() = default;
  /// In memory that does not grow with the run.
  virtual void add(const Block& block) = 0;
  virtual void conclude(Findings& findings) = 0;
};

/// Feeds all blocks to the sections, and lets them conclude in their order.
class Analysis {
 public:
  /// The input must outlive this.
  explicit Analysis(Input& input) : input_(input) {}

  /// `subject` completes "no …", as in "no Strehl ratio", and `keys` are those that the section sets. The section is
  /// made from the loop, which outlives it, and any further arguments.
  template <class Kind, class... Extras>
  void add(const std::string& subject, const std::vector<std::string>& keys, const Extras&... extras) {
    add_made(subject, keys, [&] { return std::make_unique<Kind>(input_.loop(), extras...); });
  }

  [[nodiscard]] const Loop& loop() const noexcept { return input_.loop(); }
  /// Throws InputError if too few frames can be used.
  std::unique_ptr<Findings> run();

 private:
  struct Part {
    std::string subject;
    std::vector<std::string> keys;
    std::unique_ptr<Section> section;
    std::string refusal;
  };

  void add_made(const std::string& subject, const std::vector<std::string>& keys,
                const std::function<std::unique_ptr<Section>()>& make);

  Input& input_;
  std::vector<Part> parts_;
};

}  // namespace tau0::analysis
