// Takes a finished run's recording and report through the audits of frames and commands.
#pragma once

#include "tests/soak/accidents/command_audit.hpp"
#include "tests/soak/accidents/frame_audit.hpp"
#include "tests/soak/accidents/rig.hpp"
#include "tests/soak/accidents/table.hpp"

namespace soak {

class Audit {
 public:
  Audit(Rig& rig, Findings& findings)
      : findings_(findings),
        rows_(rig.controller.recording(), "frames-{:06}.fits",
              {"FRAME", "UTC_NS", "COMMAND", "SERIAL", "COUNT", "OUTCOME", "MODE", "LATE", "SEND_FAILED"}),
        takeovers_(rig.controller.recording(), "takeovers.fits", {"FRAME", "UTC_NS", "COMMAND"}),
        pictures_(rig.controller.recording(), "pixels-{:06}.fits", {"SERIAL", "PIXELS_0", "PIXELS_1"}),
        exposures_(rig.cameras.log().size()),
        frames_(rig.cameras.log(), findings),
        mirrors_{CommandAudit(0, rig.mirrors.log(0), findings), CommandAudit(1, rig.mirrors.log(1), findings)} {}

  void run(const json& report) {
    has_takeover_ = takeovers_.next();
    while (rows_.next()) {
      if (rows_.text(outcome) == "sent") {
        enter_sent();
      } else {
        frames_.enter_unsent(frame_of(rows_), rows_.number(count), rows_.text(outcome), rows_.number(late) != 0);
      }
    }
    enter_takeovers_before(INFINITY);
    frames_.finish();
    for (CommandAudit& mirror : mirrors_) mirror.finish();
    compare_with(report);
    print_figures();
    if (frames_.closed < exposures_ / 4)
      findings_.add(Check::coverage, "the loop was closed for only {} of {} frames", frames_.closed, exposures_);
  }

 private:
  enum Column : std::uint8_t { frame, utc_ns, command, serial, count, outcome, mode, late, send_failed };

  static std::uint32_t frame_of(const Table& table) { return static_cast<std::uint32_t>(table.number(frame)); }

  static Shape command_of(const Table& table) {
    Shape shape{};
    std::ranges::transform(table.values(command), shape.begin(),
                           [](double value) { return static_cast<float>(value); });
    return shape;
  }

  static std::size_t exposure_in(std::span<const double> row) {
    std::size_t index = 0;
    for (std::size_t i = tag_pixels; i-- > 0;) index = index << 8 | static_cast<std::size_t>(row[i]);
    return index;
  }

  void enter_sent() {
    enter_takeovers_before(rows_.values(utc_ns)[0]);
    for (CommandAudit& mirror : mirrors_)
      mirror.enter_engine(frame_of(rows_), command_of(rows_), rows_.text(mode) == "open",
                          rows_.number(send_failed) != 0);
    do {
      if (!pictures_.next() || pictures_.number(0) > rows_.number(serial))
        throw std::runtime_error(fmt::format("the recording lacks the pixels of frame {}", frame_of(rows_)));
    } while (pictures_.number(0) < rows_.number(serial));
    const std::span<const double> hartmann = pictures_.values(1);
    const std::span<const double> pyramid = pictures_.values(2);
    frames_.enter_sent(frame_of(rows_), rows_.text(mode) == "closed",
                       {exposure_in(hartmann), exposure_in(hartmann.last(hartmann_width)), exposure_in(pyramid),
                        exposure_in(pyramid.last(pyramid_width))});
  }

  void enter_takeovers_before(double time_ns) {
    for (; has_takeover_ && takeovers_.values(utc_ns)[0] < time_ns; has_takeover_ = takeovers_.next()) {
      for (CommandAudit& mirror : mirrors_) mirror.enter_supervisor(frame_of(takeovers_), command_of(takeovers_));
      ++supervisor_steps_;
    }
  }

  void compare_with(const json& report) {
    json claimed = report.at("reasons").at("held");
    claimed.update(report.at("reasons").at("dropped"));
    claimed["sent"] = report.at("frames").at("sent");
    std::uint64_t total = 0;
    for (const auto& [name, frames] : claimed.items()) {
      total += frames_.outcomes[name];
      if (frames != frames_.outcomes[name])
        findings_.add(Check::frames, "the report has {} frames as {}, unlike the recording", frames.dump(), name);
    }
    if (report.at("frames").at("total") != total) findings_.add(Check::frames, "the report's total is not the sum");
  }

  void print_figures() {
    const auto print = [](const std::string& name, std::uint64_t figure) {
      fmt::print("{:<24}{:>10}\n", name, figure);
    };
    print("exposures", exposures_);
    for (const auto& [name, frames] : frames_.outcomes) print("  " + name, frames);
    print("commands in closed loop", frames_.closed);
    print("mixed, the camera late", frames_.mixed_by_delay);
    print("refused commands", mirrors_[0].refused + mirrors_[1].refused);
    print("the supervisor's steps", supervisor_steps_);
    if (supervisor_steps_ == 0) findings_.add(Check::coverage, "the supervisor never sent a command");
  }

  Findings& findings_;
  Table rows_;
  Table takeovers_;
  Table pictures_;
  std::size_t exposures_;
  FrameAudit frames_;
  std::array<CommandAudit, mirror_count> mirrors_;
  bool has_takeover_ = false;
  std::uint64_t supervisor_steps_ = 0;
};

}  // namespace soak
