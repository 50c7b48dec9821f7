// A library that is loaded only when it is needed, so that the program starts without it.
#pragma once

#include <dlfcn.h>

#include <initializer_list>
#include <memory>

namespace tau0 {

class SharedLibrary {
 public:
  SharedLibrary() = default;
  /// The first of these that loads, or none.
  explicit SharedLibrary(std::initializer_list<const char*> names, int flags = 0) {
    for (const char* name : names) {
      if (!handle_) handle_.reset(dlopen(name, RTLD_NOW | RTLD_LOCAL | flags));
    }
  }

  explicit operator bool() const noexcept { return handle_ != nullptr; }

  /// Null if it is not there.
  template <class Function>
  [[nodiscard]] Function* find(const char* name) const noexcept {
    return handle_ ? reinterpret_cast<Function*>(dlsym(handle_.get(), name)) : nullptr;
  }

 private:
  struct Closer {
    void operator()(void* handle) const noexcept { dlclose(handle); }
  };
  std::unique_ptr<void, Closer> handle_;
};

}  // namespace tau0
