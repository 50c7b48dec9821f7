// A small state that one rank keeps another up to date on. Only its newest value counts. Real-time.
#pragma once

#include "rtc/server/ranks/world.hpp"

namespace tau0::cluster {

template <class State>
class SharedStatus {
 public:
  SharedStatus(World& world, unsigned peer, Tag tag) : slot_(&world.make_slot(peer, tag, sizeof(State))) {}

  /// False if the last one has not been taken yet.
  bool try_publish(const State& state) noexcept {
    if (slot_->is_busy()) return false;
    *slot_->as<State>() = state;
    slot_->send(slot_->bytes(), true);
    return true;
  }

 private:
  Slot* slot_;
};

template <class State>
class SharedStatusReader {
 public:
  SharedStatusReader(World& world, unsigned peer, Tag tag) : slot_(&world.make_slot(peer, tag, sizeof(State))) {
    slot_->receive();
  }

  /// False if no new one has come.
  bool try_read(State& state) noexcept {
    if (slot_->is_busy()) return false;
    state = *slot_->as<State>();
    slot_->receive();
    return true;
  }

 private:
  Slot* slot_;
};

}  // namespace tau0::cluster
