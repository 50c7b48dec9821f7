// Serves the telemetry in batches.
#include <fmt/format.h>

#include <cstring>

#include "rtc/server/http/handlers.hpp"
#include "rtc/server/http/query.hpp"

namespace tau0::control {
namespace {

/// A batch ends after `bytes`, if all unsent batches then stay within `most_unsent_bytes`.
struct BatchSize {
  std::size_t bytes;
  std::size_t most_unsent_bytes;
};
// Readers that do not read make the batches of the others shorter, which loses those nothing.
constexpr std::array<BatchSize, 2> batch_sizes{
    {{.bytes = std::size_t{4} << 20, .most_unsent_bytes = std::size_t{64} << 20},
     {.bytes = std::size_t{128} << 10, .most_unsent_bytes = std::size_t{128} << 20}}};
constexpr std::int64_t gathering_ns = 20 * ns_per_ms;

/// Ends early once the entries from `first` on fill a quarter of the history. In lock-step they come at any rate.
void wait_for_entries(const Service& service, std::uint64_t first, std::int64_t duration_ns) {
  const Telemetry& telemetry = service.telemetry;
  const std::int64_t step_ns = service.config.is_lock_step ? ns_per_ms : telemetry.safe_pause_ns();
  const std::int64_t until_ns = now_ns() + duration_ns;
  for (std::int64_t left_ns = duration_ns; left_ns > 0; left_ns = until_ns - now_ns()) {
    if (telemetry.entries().end() >= first + telemetry.history() / 4) return;
    nap_ns(std::min(step_ns, left_ns));
  }
}

/// Even if a few entries are there: a reader that came back for each one would keep a core busy.
void wait_for_batch(const Service& service, const BatchQuery& query, std::uint64_t first) {
  const double usual = service.config.system.rate_hz * gathering_ns / ns_per_s;
  auto enough = static_cast<std::uint64_t>(std::clamp(usual, 1.0, static_cast<double>(query.max_entries)));
  if (query.last > 0) enough = 1;
  const std::int64_t until_ns = now_ns() + query.wait_ns;
  while (service.telemetry.entries().end() < first + enough && !service.has_ended && now_ns() < until_ns) {
    wait_for_entries(service, first, std::min(gathering_ns, query.wait_ns));
    enough = 1;
  }
}

/// Returns the bytes after which a batch of up to `count` entries ends. Its last entry may reach beyond them.
std::size_t hold_batch_bytes(Usage& unsent_bytes, std::uint64_t count, std::size_t bytes_each) {
  for (const BatchSize& size : batch_sizes) {
    const std::size_t needed = std::min(size.bytes + bytes_each, count * bytes_each);
    // One entry with its pixels can always be had, however large.
    if (Connection::current().hold(unsent_bytes, needed, std::max(size.most_unsent_bytes, needed))) return size.bytes;
  }
  throw Error("too much telemetry waits for its readers", "ask again, or end the readers that do not read");
}

/// Makes the text longer, and returns the new part.
std::span<std::byte> extend(std::string& text, std::size_t bytes) {
  text.resize(text.size() + bytes);
  return std::as_writable_bytes(std::span(text)).last(bytes);
}

/// Copies the part of each entry that a query asks for.
class EntryCopier {
 public:
  EntryCopier(const Telemetry& telemetry, const BatchQuery& query)
      : telemetry_(telemetry), query_(query), whole_(query.modes.empty() ? 0 : telemetry.entries().entry_bytes()) {}

  [[nodiscard]] std::size_t bytes() const noexcept {
    if (query_.modes.empty() && query_.wants_arrays) return telemetry_.entries().entry_bytes();
    return sizeof(EntryHead) + 2 * sizeof(float) * query_.modes.size();
  }

  /// False if the entry has been overwritten.
  bool copy(std::uint64_t serial, std::span<std::byte> to) {
    if (query_.modes.empty()) return telemetry_.entries().read(serial, to);
    if (!telemetry_.entries().read(serial, whole_)) return false;
    auto next = std::copy_n(whole_.begin(), sizeof(EntryHead), to.begin());
    const std::span<const std::byte> both = telemetry_.coefficients_of(whole_);
    for (const auto half : {both.first(both.size() / 2), both.last(both.size() / 2)}) {
      for (const std::uint32_t mode : query_.modes)
        next = std::ranges::copy(half.subspan(mode * sizeof(float), sizeof(float)), next).out;
    }
    return true;
  }

 private:
  const Telemetry& telemetry_;
  const BatchQuery& query_;
  std::vector<std::byte> whole_;
};

std::vector<std::uint32_t> read_modes(const std::string& list, const System& system) {
  if (system.modes == 0) throw InputError("modes: this loop is zonal, so its telemetry has none");
  std::vector<std::uint32_t> modes;
  for (std::size_t start = 0; start <= list.size();) {
    const std::size_t end = std::min(list.find(',', start), list.size());
    modes.push_back(
        static_cast<std::uint32_t>(whole_number("modes", list.substr(start, end - start), 0, system.modes - 1)));
    start = end + 1;
  }
  return modes;
}

}  // namespace

BatchQuery read_batch_query(const httplib::Request& request, const System& system) {
  const Query query(request, {"from", "last", "max", "arrays", "modes", "pixels", "wait_ms"});
  const std::optional<std::string> modes = query.text("modes");
  return {.from = query.whole("from", 0, INT64_MAX),
          .last = query.whole("last", 0, INT64_MAX).value_or(0),
          .max_entries = query.whole("max", 1, INT64_MAX).value_or(UINT64_MAX),
          .wants_arrays = query.whole("arrays", 0, 1) != 0U,
          .modes = modes ? read_modes(*modes, system) : std::vector<std::uint32_t>(),
          .pixels_every = static_cast<std::uint32_t>(query.whole("pixels", 0, INT32_MAX).value_or(0)),
          .wait_ns = static_cast<std::int64_t>(query.whole("wait_ms", 0, 10'000).value_or(1000)) * ns_per_ms};
}

std::string make_batch(const Service& service, const BatchQuery& query, Usage& unsent_bytes) {
  Telemetry& telemetry = service.telemetry;
  const OverwritingRing& entries = telemetry.entries();
  const std::uint64_t newest = entries.end();
  const std::uint64_t first =
      query.from.value_or(newest - std::min<std::uint64_t>({query.last, newest, telemetry.history()}));
  if (first > newest) {
    throw Conflict(fmt::format("from: found {}, but the next entry is {}", first, newest),
                   "the controller may have been started again");
  }
  if (query.pixels_every > 0) telemetry.ask_for_pixels(query.pixels_every);
  wait_for_batch(service, query, first);

  const bool has_ended = service.has_ended;
  const std::uint64_t end = entries.end();
  EntryCopier copier(telemetry, query);
  BatchHead head{.run = service.run,
                 .next = first,
                 .entry_bytes = static_cast<std::uint32_t>(copier.bytes()),
                 .picture_bytes = telemetry.picture_bytes()};
  const std::uint64_t count = std::min(end - first, query.max_entries);
  const std::size_t batch_bytes =
      hold_batch_bytes(unsent_bytes, count, head.entry_bytes + (query.pixels_every > 0 ? head.picture_bytes : 0));
  std::string batch(sizeof head, '\0');
  batch.reserve(sizeof head + std::min(batch_bytes + head.entry_bytes, count * head.entry_bytes));
  std::string pictures;
  while (head.next < end && head.entries < query.max_entries && batch.size() + pictures.size() < batch_bytes) {
    const std::span<std::byte> entry = extend(batch, head.entry_bytes);
    if (!copier.copy(head.next, entry)) {
      batch.resize(batch.size() - head.entry_bytes);
      if (head.entries > 0) break;  // So that a batch has no gap within it.
      head.next = std::max(telemetry.first_kept(head.next), head.next + 1);
      head.missed = head.next - first;
      continue;
    }
    ++head.next;
    ++head.entries;
    const EntryHead frame = Telemetry::head_of(entry);
    if (query.pixels_every == 0 || frame.frame % query.pixels_every != 0) continue;
    if (telemetry.read_picture(frame, extend(pictures, head.picture_bytes))) ++head.pictures;
    pictures.resize(head.pictures * head.picture_bytes);
  }
  head.has_ended = has_ended && head.next >= end ? 1 : 0;
  std::memcpy(batch.data(), &head, sizeof head);
  return std::move(batch += pictures);
}

}  // namespace tau0::control
