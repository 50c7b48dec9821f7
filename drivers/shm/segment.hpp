// A named piece of shared memory that the controller owns and others attach to. Ownership is a lock on the file, which
// the kernel drops when its holder dies; so a segment left by a crash is known as such, and replaced.
#pragma once

#include <cstdint>
#include <string>

#include "rtc/base/file_descriptor.hpp"
#include "rtc/base/pages.hpp"
#include "rtc/model/stream_shape.hpp"

namespace tau0::shm {

/// The controller's side. The name is removed again on destruction.
class OwnedSegment {
 public:
  /// Throws InputError if the name is bad, another controller has it, or there is no room.
  OwnedSegment(const std::string& name, const StreamShape& shape, std::size_t body_bytes);
  /// Goes on with another's segment, from a copy of its descriptor. That shares its lock.
  OwnedSegment(const std::string& name, FileDescriptor file, std::size_t body_bytes);
  OwnedSegment(const OwnedSegment&) = delete;
  OwnedSegment& operator=(const OwnedSegment&) = delete;
  ~OwnedSegment();

  /// Page-aligned, and zero at first.
  [[nodiscard]] std::byte* body() const noexcept;
  [[nodiscard]] int descriptor() const noexcept { return file_.get(); }
  /// Lets others attach.
  void open() noexcept;
  /// For `Transport::alarm`: empty unless the name has been removed. Linux cannot give a removed file its name back.
  [[nodiscard]] std::string alarm() const;

 private:
  [[nodiscard]] bool has_name() const;

  std::string path_;
  FileDescriptor file_;
  Pages pages_;
};

/// The other side.
class AttachedSegment {
 public:
  /// Throws InputError if the name is bad.
  AttachedSegment(const std::string& name, const StreamShape& shape, std::size_t body_bytes);

  enum class State { absent, fresh, unchanged };
  /// Lets go of a segment whose controller has gone, and attaches to one that is open. Frames take one writer only.
  /// Throws InputError if the segment has another shape, or a writer already.
  State refresh();
  /// Whether it is attached, and that controller is still there. Until `refresh`, the body stays either way.
  [[nodiscard]] bool has_controller() const;
  /// Null while absent.
  [[nodiscard]] std::byte* body() const noexcept;

 private:
  bool attach();

  std::string name_;
  std::string path_;
  StreamShape shape_;
  std::size_t bytes_;
  FileDescriptor file_;
  Pages pages_;
};

}  // namespace tau0::shm
