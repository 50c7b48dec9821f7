// Writes the program's output while a loop runs, on a thread of its own, so that a paused terminal or a pipe that is
// not read cannot block the thread that stops the loop.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <string>
#include <thread>

namespace tau0 {

class LogThread {
 public:
  explicit LogThread(bool may_show_status);

  // These never wait. What finds no room is counted and dropped.
  void print(const std::string& text);
  void tell(const std::string& line);
  /// A line that is rewritten in place on a terminal, and erased at the end. Elsewhere it shows nothing.
  void show_status(const std::string& text);

  /// Waits until all is written. The destructor does so too.
  void finish() { thread_ = {}; }

 private:
  struct Message {
    std::string text;
    bool is_for_stderr = false;
  };

  void post(Message message);
  void work(const std::stop_token& stop);
  void write_status(const std::string& text) const;

  bool is_terminal_;
  std::mutex mutex_;
  std::condition_variable_any has_work_;
  std::deque<Message> messages_;
  std::string status_;
  std::size_t dropped_ = 0;
  std::jthread thread_;
};

}  // namespace tau0
