#include "rtc/server/http/service.hpp"

namespace tau0::control {

void CurrentService::offer(Service& service) {
  std::shared_ptr<Service> shared(&service, [this](Service*) {
    const std::scoped_lock lock(mutex_);
    is_in_use_ = false;
    changed_.notify_all();
  });
  const std::scoped_lock lock(mutex_);
  service_ = std::move(shared);
  is_in_use_ = true;
  changed_.notify_all();
}

void CurrentService::withdraw() {
  std::unique_lock lock(mutex_);
  std::shared_ptr<Service> own = std::exchange(service_, nullptr);
  lock.unlock();
  own.reset();
  lock.lock();
  changed_.wait(lock, [&] { return !is_in_use_; });
}

void CurrentService::close() {
  const std::scoped_lock lock(mutex_);
  is_closed_ = true;
  changed_.notify_all();
}

std::shared_ptr<Service> CurrentService::hold() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return service_ || is_closed_; });
  if (!service_) throw Conflict("the loop has ended");
  return service_;
}

}  // namespace tau0::control
