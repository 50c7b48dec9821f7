// Writes the program's output while a loop runs, on a thread of its own, so that a paused terminal or a pipe that is
// not read cannot block the thread that stops the loop.
#pragma once

#include <unistd.h>

#include <condition_variable>
#include <deque>
#include <mutex>
#include <string>
#include <thread>
#include <utility>

#include "rtc/base/console.hpp"

namespace tau0 {

class LogThread {
 public:
  explicit LogThread(bool may_show_status)
      : is_terminal_(may_show_status && isatty(STDOUT_FILENO) != 0),
        thread_([this](const std::stop_token& stop) { work(stop); }) {}

  // These never wait. What finds no room is counted and dropped.
  void print(const std::string& text) { post({text, false}); }
  void tell(const std::string& line) { post({line, true}); }
  /// A line that is rewritten in place on a terminal, and erased at the end. Elsewhere it shows nothing.
  void show_status(const std::string& text) {
    if (!is_terminal_) return;
    const std::scoped_lock lock(mutex_);
    status_ = text;
    has_work_.notify_one();
  }

  /// Waits until all is written. The destructor does so too.
  void finish() { thread_ = {}; }

 private:
  static constexpr std::size_t most_queued_messages = 1000;

  struct Message {
    std::string text;
    bool is_for_stderr = false;
  };

  void post(Message message) {
    const std::scoped_lock lock(mutex_);
    if (messages_.size() < most_queued_messages) {
      messages_.push_back(std::move(message));
    } else {
      ++dropped_;
    }
    has_work_.notify_one();
  }

  void work(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (has_work_.wait(lock, stop, [&] { return !messages_.empty() || !status_.empty(); })) {
      const std::deque<Message> messages = std::exchange(messages_, {});
      const std::string status = std::exchange(status_, {});
      const std::size_t dropped = std::exchange(dropped_, 0);
      lock.unlock();
      if (!messages.empty()) write_status("");
      for (const Message& message : messages)
        message.is_for_stderr ? tau0::tell(message.text) : tau0::print(message.text);
      if (dropped > 0)
        tau0::tell("warning: " + std::to_string(dropped) + " lines were dropped, since nobody read them");
      if (!status.empty()) write_status(status);
      lock.lock();
    }
    write_status("");
  }

  void write_status(const std::string& text) const {
    // Wrapping is off while it is written: on a narrow terminal, a wrapped line could not be written over.
    if (is_terminal_) tau0::print("\r\x1b[?7l" + text + "\x1b[K\x1b[?7h");
  }

  bool is_terminal_;
  std::mutex mutex_;
  std::condition_variable_any has_work_;
  std::deque<Message> messages_;
  std::string status_;
  std::size_t dropped_ = 0;
  std::jthread thread_;
};

}  // namespace tau0
