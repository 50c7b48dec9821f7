// The camera and the DM of isio_benchmark.py: it writes whole frames, polls for each command, and times the round trip.
// Over isio:// it uses ImageStreamIO alone, and over shm:// tau0's own ends.
// Usage: round_trip_benchmark SOURCE SINK WIDTH HEIGHT ACTUATORS RATE_HZ COUNT <u16 frames >results
// The frames repeat. Each result is f32: the µs from the start of the frame's copy, those from its end, and the
// command.
#if __has_include(<ImageStreamIO/ImageStreamIO.h>)  // The linter reads this file in any case.

#include <ImageStreamIO/ImageStreamIO.h>

#include <atomic>
#include <chrono>
#include <cstring>
#include <iostream>
#include <iterator>
#include <span>
#include <string>
#include <vector>

#include "drivers/shm/attached_ring.hpp"
#include "drivers/shm/shm.hpp"

namespace {

using Clock = std::chrono::steady_clock;

struct Plan {
  std::string source;
  std::string sink;
  std::uint32_t width;
  std::uint32_t height;
  std::uint32_t actuators;
  double rate_hz;
  std::uint32_t count;
};

std::string name_in(const std::string& address) {
  return address.substr(address.find("://") + 3);
}

void require(bool condition, const char* failure) {
  if (!condition) throw std::runtime_error(failure);
}

void spin_until(auto condition) {
  const auto limit = Clock::now() + std::chrono::seconds(10);
  while (!condition()) require(Clock::now() < limit, "no command came");
}

/// Not by the C library, which yields the core while it waits.
class ShmEnds {
 public:
  explicit ShmEnds(const Plan& plan)
      : ring_(name_in(plan.source), {.width = plan.width, .height = plan.height}, plan.rate_hz),
        writer_(ring_.writer()),
        mirror_(tau0::shm::make_mirror(name_in(plan.sink), {.actuators = plan.actuators})) {
    require(writer_ != nullptr && mirror_->connect(), "no controller is there");
  }

  void* begin() {
    require(writer_->begin(++number_, tau0::now_ns()), "the controller took no frame");
    return writer_->pixels().data();
  }
  void end() { writer_->publish(writer_->pixels().size(), tau0::now_ns()); }
  void receive(std::span<float> command) {
    spin_until([&] { return mirror_->receive(command).has_value(); });
  }

 private:
  tau0::shm::AttachedRing ring_;
  tau0::FrameWriter* writer_;
  std::unique_ptr<tau0::MirrorLink> mirror_;
  std::uint32_t number_ = 0;
};

class IsioEnds {
 public:
  explicit IsioEnds(const Plan& plan) {
    const auto open = [](IMAGE& image, const std::string& address) {
      require(ImageStreamIO_openIm(&image, name_in(address).c_str()) == IMAGESTREAMIO_SUCCESS, "a stream is missing");
    };
    open(camera_, plan.source);
    open(mirror_, plan.sink);
    count_ = mirror_.md->cnt0;
  }

  [[nodiscard]] void* begin() const {
    std::atomic_ref(camera_.md->write).store(1);
    return camera_.array.raw;
  }
  void end() { ImageStreamIO_UpdateIm(&camera_); }
  void receive(std::span<float> command) {
    spin_until([&] { return std::atomic_ref(mirror_.md->cnt0).load() != count_; });
    ++count_;
    std::memcpy(command.data(), mirror_.array.raw, command.size_bytes());
  }

 private:
  IMAGE camera_{};
  IMAGE mirror_{};
  std::uint64_t count_ = 0;
};

void play(const Plan& plan, auto ends) {
  const std::string frames(std::istreambuf_iterator<char>(std::cin), {});
  const std::size_t frame_bytes = std::size_t{2} * plan.width * plan.height;
  const std::size_t stride = std::size_t{2} + plan.actuators;
  std::vector<float> results(plan.count * stride);
  const std::chrono::duration<double> period(1 / plan.rate_hz);
  auto begun = Clock::now();
  for (std::size_t frame = 0; frame < plan.count; ++frame) {
    const std::span result = std::span(results).subspan(frame * stride, stride);
    while (Clock::now() < begun + period) continue;
    begun = Clock::now();
    std::memcpy(ends.begin(), &frames[frame * frame_bytes % frames.size()], frame_bytes);
    const auto copied = Clock::now();
    ends.end();
    ends.receive(result.subspan(2));
    const auto answered = Clock::now();
    result[0] = std::chrono::duration<float, std::micro>(answered - begun).count();
    result[1] = std::chrono::duration<float, std::micro>(answered - copied).count();
  }
  std::cout.write(reinterpret_cast<const char*>(results.data()),
                  static_cast<std::streamsize>(results.size() * sizeof(float)));
}

}  // namespace

int main(int argc, char** argv) try {
  require(argc == 8, "scripts/benchmark isio runs this");
  const auto whole = [&](int index) { return static_cast<std::uint32_t>(std::stoul(argv[index])); };
  const Plan plan{argv[1], argv[2], whole(3), whole(4), whole(5), std::stod(argv[6]), whole(7)};
  plan.source.starts_with("shm://") ? play(plan, ShmEnds(plan)) : play(plan, IsioEnds(plan));
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << "\n";
  return 1;
}

#endif
