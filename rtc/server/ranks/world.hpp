// All that tau0 asks of MPI: messages that never block. It is for one thread at a time.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

namespace tau0::cluster {

enum class Tag : int { message, heartbeat, root_status, status, result, slopes, count };

/// Room for one message at a time, to or from one rank. Messages with the same tag keep their order. Real-time.
class Slot {
 public:
  virtual ~Slot() = default;
  /// Aligned to a page. It must be left alone while the slot is busy.
  [[nodiscard]] virtual std::span<std::byte> bytes() const noexcept = 0;
  /// Until `World::progress` has seen the message through. For good, if the other rank is gone.
  [[nodiscard]] virtual bool is_busy() const noexcept = 0;
  /// The message lies in `bytes`, or in memory that the world keeps. If it `awaits_receiver`, the slot stays busy until
  /// that has taken it; so nothing piles up before a rank that is paused.
  virtual void send(std::span<const std::byte> message, bool awaits_receiver) noexcept = 0;
  virtual void receive() noexcept = 0;

  template <class T>
  [[nodiscard]] T* as(std::size_t offset = 0) const noexcept {
    return reinterpret_cast<T*>(bytes().data() + offset);
  }
};

class World {
 public:
  virtual ~World() = default;
  [[nodiscard]] virtual unsigned rank() const noexcept = 0;
  [[nodiscard]] virtual unsigned size() const noexcept = 0;

  /// It lasts as long as the world, since MPI cannot take a message back.
  virtual Slot& make_slot(unsigned peer, Tag tag, std::size_t bytes) = 0;
  /// For the same reason, it keeps the owner of any other memory that is sent from.
  virtual void keep(std::shared_ptr<void> owner) = 0;
  /// Slots that are made from now on have nothing to do with earlier ones. All ranks call it at the same point.
  virtual void open_channel() noexcept = 0;
  /// Real-time.
  virtual void progress() noexcept = 0;

  // These wait for all ranks.
  virtual void finalize() noexcept = 0;
  virtual void barrier() = 0;
  /// MPI_Reduce to rank 0, as a baseline.
  virtual void reduce(std::span<const float> part, std::span<float> sum) = 0;
};

/// Starts MPI. Throws InputError in a build without it.
std::unique_ptr<World> open_world();

}  // namespace tau0::cluster
