// The two cameras and their network. They see turbulence plus the mirrors' shape, suffer what they are told to, and log
// what became of each exposure.
#pragma once

#include <cstring>
#include <deque>
#include <vector>

#include "tests/soak/accidents/bench.hpp"

namespace soak {

enum class Trouble : std::uint8_t {
  none,
  bad_seeing,
  no_light,
  dark_windows,
  hot_pixel,
  hot_pixel_in_the_dark,
  frozen,
  not_a_number,
  silence,
  one_silent,
  outage,
  loss,
  duplicates,
  reordering,
  late_packets,
  second_sender
};

struct Exposure {
  std::uint32_t number = 0;     ///< The first camera's.
  bool is_damaged : 1 = false;  ///< Some packet did not arrive in time.
  bool is_dark : 1 = false;
  bool is_not_finite : 1 = false;
  bool is_out_of_step : 1 = false;   ///< The second camera gave it another number.
  bool is_after_jump : 1 = false;    ///< A controller may take it for a stray.
  bool was_interrupted : 1 = false;  ///< This process was held up between its packets.
  bool has_late_start : 1 = false;   ///< That happened between the cameras' first packets, after a slip.

  [[nodiscard]] bool is_usable() const {
    return !is_damaged && !is_dark && !is_not_finite && !is_out_of_step && !is_after_jump;
  }
};

class Cameras {
 public:
  explicit Cameras(std::uint64_t seed) : random_(seed) {
    for (std::size_t i = 0; i < slope_count; ++i) {
      for (std::size_t a = 0; a < actuators; ++a) interaction_.at(i).at(a) = interaction(i, a);
    }
    numbers_.fill(UINT32_MAX - 500);
  }

  /// `pick` says which sensor, window or pixel it strikes.
  void suffer(Trouble trouble, std::size_t pick = 0) {
    trouble_ = trouble;
    pick_ = pick;
    if (trouble == Trouble::second_sender) stranger_.reopen();
  }

  void restart_both(std::uint32_t number, bool is_new_process) {
    numbers_.fill(number);
    unproven_ = 2;
    if (is_new_process) socket_.reopen();
  }
  void shift_second(std::uint32_t frames) { numbers_[1] += frames; }
  [[nodiscard]] bool is_in_step() const { return numbers_[0] == numbers_[1]; }
  [[nodiscard]] bool has_slipped() const { return numbers_[0] - numbers_[1] == 1 || numbers_[1] - numbers_[0] == 1; }
  [[nodiscard]] bool is_silent() const { return trouble_ == Trouble::silence; }

  [[nodiscard]] bool has_silent_camera() const { return is_silent() || trouble_ == Trouble::one_silent; }

  void expose(const Shape& mirrors) {
    Exposure exposure{.number = numbers_[0], .is_out_of_step = !is_in_step(), .is_after_jump = unproven_ > 0};
    unproven_ -= unproven_ > 0 ? 1 : 0;
    paint(slopes_of(mirrors));
    spoil(exposure);
    tag(hartmann_, hartmann_width);
    tag(pyramid_, pyramid_width);
    queue_packets(exposure);
    log_.push_back(exposure);
  }

  const Exposure& send() {
    const Clock::time_point begun = Clock::now();
    const std::size_t first_packets = has_slipped() ? std::min<std::size_t>(2, queue_.size()) : queue_.size();
    transmit(socket_, std::span(queue_).first(first_packets));
    log_.back().has_late_start = has_slipped() && Clock::now() - begun > period;
    if (first_packets < queue_.size()) transmit(socket_, std::span(queue_).subspan(first_packets));
    log_.back().was_interrupted = Clock::now() - begun > period * 3 / 4;  // The default max_skew.
    if (trouble_ == Trouble::second_sender) {
      for (Packet& packet : queue_) {
        packet.header.frame = htonl(ntohl(packet.header.frame) + static_cast<std::uint32_t>(pick_ % 4));
        packet.payload.fill(std::byte{0x41});
      }
      transmit(stranger_, queue_);
    }
    for (std::uint32_t& number : numbers_) ++number;
    return log_.back();
  }

  [[nodiscard]] std::deque<Exposure>& log() { return log_; }

 private:
  using Slopes = std::array<float, slope_count>;
  using Hartmann = std::array<std::uint8_t, hartmann_width * hartmann_height>;
  using Pyramid = std::array<float, pyramid_width * pyramid_height>;
  struct Packet {
    PacketHeader header;
    std::array<std::byte, sizeof(Pyramid)> payload{};
    std::size_t sensor = 0;
  };

  Slopes slopes_of(const Shape& mirrors) {
    const float kick = trouble_ == Trouble::bad_seeing ? 0.08F : 0.02F;
    for (float& mode : turbulence_) mode = 0.99F * mode + random_.between(-kick, kick);
    Slopes slopes{};
    for (std::size_t i = 0; i < slope_count; ++i) {
      float slope = random_.between(-0.01F, 0.01F);
      for (std::size_t a = 0; a < actuators; ++a) slope += interaction_[i][a] * (turbulence_[a] + mirrors[a]);
      slopes[i] = std::clamp(slope, -0.48F, 0.48F);
    }
    return slopes;
  }

  static std::size_t hartmann_pixel(std::size_t window, std::size_t quadrant) {
    return (1 + window / 3 * 2 + quadrant / 2) * hartmann_width + window % 3 * 2 + quadrant % 2;
  }
  static std::size_t pyramid_pixel(std::size_t pixel, std::size_t quadrant) {
    return (1 + quadrant / 2 * 2 + pixel / 2) * pyramid_width + quadrant % 2 * 2 + pixel % 2;
  }
  /// A quadrant's share of the light, for slopes from −1 to 1.
  static float share(std::size_t quadrant, float x, float y) {
    return (quadrant % 2 == 0 ? 1 - x : 1 + x) * (quadrant < 2 ? 1 - y : 1 + y) / 4;
  }
  [[nodiscard]] bool strikes(std::size_t sensor) const { return pick_ % 2 == sensor; }

  void paint(const Slopes& slopes) {
    const bool is_frozen = trouble_ == Trouble::frozen;
    for (std::size_t quadrant = 0; quadrant < 4; ++quadrant) {
      for (std::size_t i = 0; i < windows && !(is_frozen && strikes(0)); ++i) {
        hartmann_[hartmann_pixel(i, quadrant)] =
            static_cast<std::uint8_t>(240 * share(quadrant, 2 * slopes[i], 2 * slopes[windows + i]));
      }
      const auto own = std::span(slopes).subspan(2 * windows);
      for (std::size_t i = 0; i < pupil_pixels && !(is_frozen && strikes(1)); ++i)
        pyramid_[pyramid_pixel(i, quadrant)] = 1000 * share(quadrant, own[i], own[pupil_pixels + i]) / 4;
    }
  }

  void darken_window(std::size_t window) {
    for (std::size_t quadrant = 0; quadrant < 4; ++quadrant)
      hartmann_[hartmann_pixel(window, quadrant)] = static_cast<std::uint8_t>(random_.below(3));
  }

  void spoil(Exposure& exposure) {
    const std::size_t place = pick_ / 2;
    const bool has_hot_pixel = trouble_ == Trouble::hot_pixel || trouble_ == Trouble::hot_pixel_in_the_dark;
    exposure.is_dark = trouble_ == Trouble::no_light || trouble_ == Trouble::hot_pixel_in_the_dark;
    exposure.is_not_finite = trouble_ == Trouble::not_a_number;
    if (exposure.is_dark && (has_hot_pixel || strikes(0))) {
      for (std::size_t window = 0; window < windows; ++window) darken_window(window);
    } else if (exposure.is_dark) {
      for (float& pixel : pyramid_) pixel = random_.between(-2, 2);
    }
    for (std::size_t i = 0; trouble_ == Trouble::dark_windows && i <= place % 5; ++i)
      darken_window((place + 2 * i) % windows);
    if (has_hot_pixel) hartmann_[hartmann_pixel(place % windows, place % 4)] = UINT8_MAX;
    if (exposure.is_not_finite) pyramid_[pyramid_pixel(place % pupil_pixels, 0)] = strikes(0) ? NAN : INFINITY;
  }

  template <class Pixel, std::size_t count>
  void tag(std::array<Pixel, count>& picture, std::size_t width) const {
    for (std::size_t i = 0; i < tag_pixels; ++i)
      picture[i] = picture[count - width + i] = static_cast<Pixel>(log_.size() >> (8 * i) & 0xff);
  }

  [[nodiscard]] Packet packet_of(std::size_t sensor, std::size_t part, std::size_t parts) const {
    const auto all = sensor == 0 ? std::as_bytes(std::span(hartmann_.data(), hartmann_.size()))
                                 : std::as_bytes(std::span(pyramid_.data(), pyramid_.size()));
    const auto own = all.subspan(part * all.size() / parts, all.size() / parts);
    Packet packet{.header = {.frame = htonl(numbers_.at(sensor)),
                             .packet = htons(static_cast<std::uint16_t>(part + 1)),
                             .packets = htons(static_cast<std::uint16_t>(parts)),
                             .payload_bytes = htons(static_cast<std::uint16_t>(own.size()))},
                  .sensor = sensor};
    std::ranges::copy(own, packet.payload.begin());
    return packet;
  }

  // The cameras are read out together. In a calm each sends one packet and not two, since a packet takes microseconds.
  void queue_packets(Exposure& exposure) {
    const std::vector<Packet> overtaken = std::exchange(late_, {});
    queue_.clear();
    const std::size_t parts = trouble_ == Trouble::none && is_in_step() ? 1 : 2;
    for (std::size_t i = 0; i < 2 * parts; ++i) {
      const Packet packet = packet_of(i % 2, i / 2, parts);
      const bool is_hit = random_.chance(0.1F);
      const bool is_late = trouble_ == Trouble::late_packets && is_hit;
      if (is_late) late_.push_back(packet);
      if (is_late || trouble_ == Trouble::outage || (trouble_ == Trouble::loss && is_hit) ||
          (trouble_ == Trouble::one_silent && strikes(packet.sensor))) {
        exposure.is_damaged = true;
        continue;
      }
      queue_.insert(queue_.end(), trouble_ == Trouble::duplicates && is_hit ? 2 : 1, packet);
    }
    for (std::size_t i = 1; trouble_ == Trouble::reordering && i < queue_.size(); ++i)
      std::swap(queue_[i], queue_[random_.below(i + 1)]);
    // One that no packet of its camera has overtaken would still be in time.
    for (const Packet& packet : overtaken) {
      if (std::cmp_equal(std::ranges::count(queue_, packet.sensor, &Packet::sensor), parts)) queue_.push_back(packet);
    }
    // Far-off numbers are believed only from their third frame.
    if (exposure.is_damaged && ++damaged_run_ > 100) unproven_ = 2;
    if (!exposure.is_damaged) damaged_run_ = 0;
  }

  static void transmit(const UdpSocket& socket, std::span<Packet> packets) {
    constexpr std::size_t most_packets = 12;
    std::array<sockaddr_in, most_packets> addresses{};
    std::array<iovec, most_packets> parts{};
    std::array<mmsghdr, most_packets> messages{};
    for (std::size_t i = 0; i < packets.size(); ++i) {
      const auto port = static_cast<std::uint16_t>(first_camera_port + packets[i].sensor);
      addresses.at(i) = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
      parts.at(i) = {&packets[i], sizeof(PacketHeader) + ntohs(packets[i].header.payload_bytes)};
      messages.at(i).msg_hdr = {&addresses.at(i), sizeof(sockaddr_in), &parts.at(i), 1};
    }
    checked(sendmmsg(socket.get(), messages.data(), static_cast<unsigned>(packets.size()), 0), "sendmmsg");
  }

  Random random_;
  UdpSocket socket_;
  UdpSocket stranger_;
  std::array<Shape, slope_count> interaction_{};
  Shape turbulence_{};
  Hartmann hartmann_{};
  Pyramid pyramid_{};
  Trouble trouble_ = Trouble::none;
  std::size_t pick_ = 0;
  std::array<std::uint32_t, 2> numbers_{};
  unsigned unproven_ = 0;
  unsigned damaged_run_ = 0;
  std::vector<Packet> queue_;
  std::vector<Packet> late_;
  std::deque<Exposure> log_;
};

}  // namespace soak
