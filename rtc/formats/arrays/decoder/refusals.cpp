// The checks and messages that the readers share.
#include <fmt/format.h>

#include <algorithm>

#include "rtc/base/error.hpp"
#include "rtc/formats/arrays/decoder/decoders.hpp"

namespace tau0 {

void refuse_damaged(const std::string& name, std::string_view cause) {
  throw InputError(fmt::format("{} is damaged: {}", name, excerpt(cause, 200)), "copy the file again");
}

void refuse_truncated(const std::string& name) {
  throw InputError(name + " is truncated: it ends before its data does", "copy the file again");
}

void require_small_piece(const std::string& name, const char* piece, double bytes) {
  if (bytes <= max_piece_bytes) return;
  throw InputError(fmt::format("{} is too large: {} of it unpacks to over {} MiB", name, piece, max_piece_bytes >> 20),
                   "save it as FITS or .npy");
}

void add_array(const std::string& name, std::vector<NamedArray>& arrays, NamedArray array) {
  if (arrays.size() == max_named_arrays)
    throw InputError(fmt::format("{} has over {} arrays, the most for a file", name, max_named_arrays));
  arrays.push_back(std::move(array));
}

std::size_t pick_array(const std::string& name, const std::vector<NamedArray>& arrays, const std::string& wanted) {
  if (arrays.empty()) throw InputError(name + " holds no array of numbers");
  if (wanted.empty() && arrays.size() == 1) return 0;
  const auto found = std::ranges::find(arrays, wanted, &NamedArray::name);
  if (found == arrays.end())
    refuse_choice(name, wanted.empty() ? "is ambiguous" : "has no such array", "arrays", arrays);
  return static_cast<std::size_t>(found - arrays.begin());
}

void refuse_kind(const std::string& name, const std::string& variable, const std::string& kind) {
  const std::string shown = excerpt(variable);
  std::string hint = "save its numbers as an array";
  if (kind == "sparse") hint = fmt::format("save full({})", shown);
  if (kind == "complex") hint = fmt::format("save real({}), if that is what you mean", shown);
  throw InputError(fmt::format("{}: {} is {}, but needs to be a full array of real numbers", name, shown, kind), hint);
}

}  // namespace tau0
