// What happens, as a seed decides. An episode is a calm, an accident, and an operator who closes the loop again; a live
// change falls into the calm or into the accident. Each kind comes once in each round, in a random order.
#pragma once

#include <functional>

#include "tests/soak/accidents/rig.hpp"

namespace soak {

class Script {
 public:
  /// With `keeps_limits`, no change touches a limit or a safe shape.
  Script(Rig& rig, std::uint64_t seed, bool keeps_limits, Findings& findings)
      : rig_(rig), random_(~seed), findings_(findings) {
    add_accidents();
    add_changes();
    if (!keeps_limits) add_limit_changes();
  }

  void play(std::size_t frames) {
    rig_.play_answered(100);
    recover();
    for (std::size_t episode = 0; rig_.cameras.log().size() < frames; ++episode) {
      Accident& accident = draw(accidents_, episode);
      Change& change = draw(changes_, episode);
      findings_.context = fmt::format(" (episode {}: {}, {})", episode, accident.name, change.name);
      play_episode(accident, change);
    }
    rig_.play(200);
    findings_.context.clear();
  }

  /// Prints what was played.
  void require_coverage() {
    fmt::print("{:<24}{:>10}{:>18}\n", "accident", "played", "opened or parked");
    std::ranges::sort(accidents_, {}, &Accident::name);
    for (const Accident& accident : accidents_) {
      fmt::print("{:<24}{:>10}{:>18}\n", accident.name, accident.played, accident.opened);
      if (accident.played == 0) findings_.add(Check::coverage, "\"{}\" was never played", accident.name);
      if (accident.must_open && accident.opened == 0)
        findings_.add(Check::coverage, "\"{}\" never opened the loop", accident.name);
    }
    fmt::print("\n{:<24}{:>10}{:>18}\n", "live change", "accepted", "refused");
    std::ranges::sort(changes_, {}, &Change::name);
    for (const Change& change : changes_) {
      fmt::print("{:<24}{:>10}{:>18}\n", change.name, change.accepted, change.refused);
      if (change.accepted == 0) findings_.add(Check::coverage, "\"{}\" was never accepted", change.name);
    }
  }

 private:
  struct Accident {
    std::string name;
    bool must_open = false;  ///< If it lasts.
    std::function<void(std::size_t pick)> begin;
    std::function<void(std::size_t pick)> end = [](std::size_t) {};
    std::size_t played = 0;
    std::size_t opened = 0;
  };
  struct Change {
    std::string name;
    std::function<bool()> make;
    std::size_t accepted = 0;
    std::size_t refused = 0;
  };

  template <class Kind>
  Kind& draw(std::vector<Kind>& kinds, std::size_t episode) {
    const std::size_t drawn = episode % kinds.size();
    std::swap(kinds[drawn], kinds[drawn + random_.below(kinds.size() - drawn)]);
    return kinds[drawn];
  }

  void play_episode(Accident& accident, Change& change) {
    const bool is_long = accident.played++ % 2 == 0;
    const std::size_t frames = is_long ? 2 * unsent_frames + random_.below(400) : 1 + random_.below(50);
    const std::size_t pick = random_.next();
    const bool changes_in_calm = random_.chance(0.5F);
    const auto make_change = [&] { ++(change.make() ? change.accepted : change.refused); };

    if (changes_in_calm) make_change();
    rig_.play(random_.below(400));
    if (changes_in_calm) recover();
    // Without min_flux, the light is judged only once the loop's first frames have been measured.
    rig_.play_answered(500 + random_.below(1500));

    accident.begin(pick);
    const std::size_t before_change = random_.below(frames);
    rig_.play(before_change);
    if (!changes_in_calm) make_change();
    rig_.play(frames - before_change);
    if (is_long && rig_.cameras.has_silent_camera()) rig_.dawdle(silence_limit * 3 / 2);
    accident.end(pick);
    rig_.cameras.suffer(Trouble::none);
    rig_.play(50);
    if (recover()) ++accident.opened;
  }

  /// Returns whether the loop had been opened or parked, and not by an operator.
  bool recover() {
    const json found = rig_.status();
    if (found.at("loop") != "closed") await_dumps();
    for (json now = found; lag_of(now) > telemetry_frames / 2; now = rig_.status()) rig_.dawdle(10ms);
    const Clock::time_point deadline = Clock::now() + hang_limit;
    while (rig_.post("close").is_null()) {
      if (Clock::now() > deadline) throw std::runtime_error("the loop does not close again: " + rig_.status().dump());
    }
    return found.at("loop") != "closed" && !found.at("reason").get<std::string>().starts_with("an operator");
  }

  /// The rows that the recorder has yet to write. No count says how many rows the dropped frames take, so the largest
  /// surplus of rows so far stands for that.
  std::uint64_t lag_of(const json& status) {
    const auto rows = status.at("recording").at("rows").get<std::uint64_t>();
    const json& frames = status.at("frames");
    const auto due = frames.at("sent").get<std::uint64_t>() + frames.at("held").get<std::uint64_t>();
    surplus_rows_ = std::max(surplus_rows_, rows - std::min(rows, due));
    return due + surplus_rows_ - rows;
  }

  // Faults come far more often than in life, and the telemetry would overwrite what their dumps have yet to read.
  void await_dumps() {
    constexpr std::size_t most_dumps = 100;
    if (dumps_ == most_dumps) return;
    rig_.dawdle(60ms);
    const auto next = [&] { return rig_.controller.recording() / fmt::format("fault-{:04}", dumps_ + 1); };
    for (; exists(next()); ++dumps_) {
      for (int tries = 0; tries < 1000 && !exists(next() / "recording.json"); ++tries) rig_.dawdle(10ms);
    }
  }

  void add_trouble(const char* name, Trouble trouble, bool must_open = false) {
    accidents_.push_back({name, must_open, [this, trouble](std::size_t pick) { rig_.cameras.suffer(trouble, pick); }});
  }

  void add_accidents() {
    add_trouble("bad seeing", Trouble::bad_seeing);
    add_trouble("lost light", Trouble::no_light, true);
    add_trouble("dark windows", Trouble::dark_windows);
    add_trouble("hot pixel", Trouble::hot_pixel);
    add_trouble("hot pixel in the dark", Trouble::hot_pixel_in_the_dark, true);
    add_trouble("frozen camera", Trouble::frozen, true);
    add_trouble("NaN frames", Trouble::not_a_number, true);
    add_trouble("silence", Trouble::silence, true);
    add_trouble("one camera silent", Trouble::one_silent, true);
    add_trouble("network outage", Trouble::outage, true);
    add_trouble("lost packets", Trouble::loss);
    add_trouble("repeated packets", Trouble::duplicates);
    add_trouble("reordered packets", Trouble::reordering);
    add_trouble("late packets", Trouble::late_packets);
    add_trouble("second sender", Trouble::second_sender);

    const auto set_matrix = [this](float factor) {
      return
          [this, factor](std::size_t) { rig_.set(Settings().array("reconstructor.matrix", control_matrix(factor))); };
    };
    const auto set_gain = [this](double gain) {
      return [this, gain](std::size_t) { rig_.set(Settings().value("controller.gain", gain)); };
    };
    const auto set_route = [this](bool is_cut) {
      return [this, is_cut](std::size_t pick) {
        rig_.while_playing([&] { rig_.controller.set_route(pick % mirror_count, is_cut); });
      };
    };
    const auto restart_both = [this](std::size_t pick) {
      rig_.cameras.restart_both(static_cast<std::uint32_t>(pick >> 32), pick % 2 == 0);
    };
    const auto restart_one = [this](std::size_t pick) { rig_.cameras.shift_second(static_cast<std::uint32_t>(pick)); };
    const auto slip = [this](std::size_t pick) { rig_.cameras.shift_second(pick / 2 % 2 == 0 ? 1 : UINT32_MAX); };
    accidents_.push_back({"wrong sign", true, set_matrix(-1), set_matrix(1)});
    accidents_.push_back({"high gain", true, set_gain(4), set_gain(usual_gain)});
    accidents_.push_back({"refusing sink", true, set_route(true), set_route(false)});
    accidents_.push_back({"both cameras restart", false, restart_both});
    accidents_.push_back({"one camera restarts", true, restart_one, restart_both});
    accidents_.push_back({"a count slips", true, slip, restart_both});
  }

  Shape random_shape(float most) {
    Shape shape{};
    for (float& value : shape) value = random_.between(-most, most);
    return shape;
  }

  static Settings shape_settings(const char* key, const Shape& shape) {
    Settings settings;
    for (std::size_t m = 0; m < mirror_count; ++m)
      settings.array(fmt::format("mirrors[{}].{}", m, key), npy_of(part_of(m, shape)));
    return settings;
  }

  /// Up to two of the DM's, and often none.
  json some_actuators() {
    json list = json::array();
    for (std::size_t i = random_.below(3); i > 0; --i) list.push_back(random_.below(dm_actuators));
    return list.empty() ? json() : list;
  }

  bool set_value(const char* key, const json& value) { return rig_.set(Settings().value(key, value)); }

  bool disturb() {
    constexpr std::size_t rows = 32;
    std::vector<float> sequence(rows * actuators);
    const float most = random_.between(0.01F, 0.4F);
    for (float& value : sequence) value = random_.between(-most, most);
    return rig_.set(Settings()
                        .array("disturbance.sequence", npy_of(sequence, rows))
                        .value("disturbance.repeat", 1 + random_.below(20))
                        .value("disturbance.first_frame", rig_.cameras.log().back().number + 500));
  }

  void add_changes() {
    for (const char* action : {"open", "hold"})
      changes_.push_back({action, [this, action] { return !rig_.post(action).is_null(); }});
    changes_.push_back({"gain", [this] { return set_value("controller.gain", random_.between(0.1F, 0.6F)); }});
    changes_.push_back({"ramp", [this] { return set_value("safety.ramp_frames", random_.below(3) * 20); }});
    add_limit_change("slaved", [this](Limits& limits) { return change_mask("mirrors[0].slaved", limits.is_slaved); });
    changes_.push_back({"disturbance", [this] { return disturb(); }});
    changes_.push_back(
        {"user_offset", [this] { return rig_.set(shape_settings("user_offset", random_shape(0.08F))); }});
    changes_.push_back({"matrix", [this] {
                          return rig_.set(
                              Settings().array("reconstructor.matrix", control_matrix(random_.between(0.7F, 1.2F))));
                        }});
  }

  void add_limit_change(const char* name, std::function<Settings(Limits&)> edit) {
    changes_.push_back({name, [this, edit = std::move(edit)] {
                          Limits limits = rig_.mirrors.limits();
                          const Settings settings = edit(limits);
                          return rig_.set(settings, limits);
                        }});
  }

  Settings change_range(Limits& limits, std::size_t mirror) {
    std::vector<float> ends;
    for (float& low : part_of(mirror, limits.low)) ends.push_back(low = random_.between(-0.6F, -0.3F));
    for (float& high : part_of(mirror, limits.high)) ends.push_back(high = random_.between(0.3F, 0.8F));
    return Settings().array(fmt::format("mirrors[{}].range", mirror), npy_of(ends, 2));
  }

  Settings change_coupled_limit(const char* key, double& limit, float least, float most) {
    limit = random_.chance(0.3F) ? 0 : random_.between(least, most);
    return Settings().value(key, limit);
  }

  Settings change_mask(const char* key, std::array<bool, actuators>& mask) {
    const json list = some_actuators();
    mask = {};
    for (const json& actuator : list) mask.at(actuator.get<std::size_t>()) = true;
    return Settings().value(key, list);
  }

  // The shapes are small enough for the narrowest of these limits.
  void add_limit_changes() {
    add_limit_change("the DM's range", [this](Limits& limits) { return change_range(limits, 0); });
    add_limit_change("tip-tilt's range", [this](Limits& limits) { return change_range(limits, 1); });
    add_limit_change("max_step", [this](Limits& limits) {
      return Settings().value("mirrors[1].max_step", limits.max_step = random_.between(0.03F, 0.15F));
    });
    add_limit_change("max_difference", [this](Limits& limits) {
      return change_coupled_limit("mirrors[0].max_difference", limits.max_difference, 0.3F, 0.8F);
    });
    add_limit_change("max_stroke", [this](Limits& limits) {
      return change_coupled_limit("mirrors[0].max_stroke", limits.max_stroke, 1.3F, 2.5F);
    });
    add_limit_change("offset",
                     [this](Limits& limits) { return shape_settings("offset", limits.offset = random_shape(0.05F)); });
    add_limit_change("safe_shape", [this](Limits& limits) {
      return shape_settings("safe_shape", limits.safe_shape = random_shape(0.1F));
    });
    add_limit_change("disabled",
                     [this](Limits& limits) { return change_mask("mirrors[0].disabled", limits.is_disabled); });
  }

  Rig& rig_;
  Random random_;
  Findings& findings_;
  std::vector<Accident> accidents_;
  std::vector<Change> changes_;
  std::size_t dumps_ = 0;
  std::uint64_t surplus_rows_ = 0;
};

}  // namespace soak
