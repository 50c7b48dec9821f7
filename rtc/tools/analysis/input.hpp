// A loop's telemetry, from a recording or a running controller, as blocks of consecutive frames with their pseudo
// open-loop slopes. Its memory does not grow with the run.
#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "rtc/formats/config/optics.hpp"
#include "rtc/model/parameters.hpp"

namespace tau0::analysis {

class Stream;
struct StreamEntry;

struct InputOptions {
  std::optional<std::string> folder;  ///< A recording; or else
  std::optional<std::string> at;      ///< a controller's ADDRESS:PORT.
  std::optional<std::string> token_file;
  bool takes_history = true;  ///< Live: begin with the frames that the controller still holds.
  std::optional<std::uint32_t> first_frame;
  std::optional<std::uint64_t> frames;  ///< How many to go through, used or not. By default, all.

  std::optional<std::string> optics;       ///< By default the recording's optics.json, if it has one.
  std::optional<std::string> interaction;  ///< Likewise its interaction.fits.
  std::optional<double> delay_frames;
  // In place of an optics file.
  std::optional<double> diameter_m;
  std::optional<double> obstruction;
  std::optional<double> pixel_arcsec;
};

/// What stays the same throughout.
struct Loop {
  std::string source;  ///< The folder or the address.
  System system;
  /// Those of the first closed loop, or else the last. Its matrix may be read through `rows` only. A running
  /// controller gives just the matrix, gain, leak, mode, laws, pseudo open loop, offsets and references.
  std::shared_ptr<const Parameters> parameters;
  /// Slopes × actuators. Empty if there is none, and then no command may move.
  std::vector<float> interaction;
  bool is_interaction_measured = false;  ///< Else it is the pseudo-inverse of the reconstructor.
  std::vector<double> delay_frames;      ///< For each mirror: a command is seen so many frames after its own.
  /// Without an optics file it has no mirrors. Its atmosphere and vibrations are not to be used: they are the question.
  std::optional<Optics> optics;
  double clipped_share = 0;              ///< Of the windows, in the first pictures of a recording that has pixels.
  std::vector<std::string> assumptions;  ///< What was not given, and what stands in for it.
};

/// Consecutive frames of one parameter set, a row for each. The views last until the next block is asked for.
struct Block {
  static constexpr std::size_t most_frames = 512;

  std::size_t frames = 0;
  std::uint32_t first_frame = 0;
  bool follows = false;  ///< It goes on from the last block without a gap, though perhaps with other parameters.
  std::uint64_t version = 0;
  std::shared_ptr<const Parameters> parameters;  ///< With the loop's mode.
  std::size_t saturated_frames = 0;              ///< In which over 2% of the actuators were at a limit.
  std::span<const float> slopes;
  std::span<const float> commands;
  /// What the sensors would have measured with the mirrors at their offsets and the references of `Loop::parameters`.
  std::span<const float> open_slopes;
};

/// What became of the frames so far.
struct Account {
  std::uint64_t total = 0;
  std::uint64_t used = 0;  ///< Those in blocks. The next three are among them.
  std::uint64_t closed = 0;
  std::uint64_t saturated = 0;
  std::uint64_t bridged = 0;  ///< A gap of one or two frames in a good run is filled with the frame before it.
  std::uint64_t gaps = 0;     ///< That were not bridged.
  std::uint64_t versions = 0;
  std::uint64_t dark_windows = 0;  ///< Summed over the used frames.
};

/// What to say if `Loop::optics` is needed, but empty.
constexpr const char* missing_dimensions =
    "the telescope's diameter and the sensors' pixel scale are missing: give --optics FILE, or --diameter and "
    "--pixel-arcsec";

class Input {
 public:
  /// Throws InputError for options or files that do not fit, and Error if the controller cannot be reached.
  explicit Input(const InputOptions& options);
  /// For frames from elsewhere.
  Input(const InputOptions& options, std::unique_ptr<Stream> stream);
  ~Input();

  [[nodiscard]] const Loop& loop() const noexcept { return loop_; }
  [[nodiscard]] const Account& account() const noexcept { return account_; }
  /// Null at the end: of the recording, of `frames`, of the controller's run, or on a stop signal. A running controller
  /// is waited for until the block is full, and Error is thrown if its camera stays silent.
  const Block* next();

 private:
  struct Entry;

  bool fetch();
  bool take(const StreamEntry& entry);
  void remember(std::span<const float> command);
  void append(const StreamEntry& entry, bool is_bridge);
  void open_the_loop();

  std::unique_ptr<Stream> stream_;
  std::optional<std::uint32_t> first_frame_;
  std::uint64_t most_frames_;
  Loop loop_;
  Account account_;
  Block block_;
  std::unique_ptr<Entry> entry_;
  std::optional<std::uint32_t> expected_frame_;
  std::optional<std::uint64_t> expected_serial_;
  std::deque<std::vector<float>> past_commands_;  ///< The newest first, without a gap.
  std::size_t depth_ = 0;                         ///< How many of them the delay needs.
  std::vector<float> last_slopes_, last_seen_;
  std::size_t good_run_ = 0;  ///< Frames since the last gap, bridged or not.
  std::size_t missing_ = 0;   ///< Frames since the last one that was used.
  std::vector<float> slopes_, commands_, seen_commands_, open_slopes_;
};

}  // namespace tau0::analysis
