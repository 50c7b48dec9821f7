#include "rtc/formats/arrays/decoder/slab_array.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <numeric>

#include "rtc/base/error.hpp"

namespace tau0 {
namespace {

using FrameAxis = MatlabAddress::FrameAxis;

constexpr std::size_t least_slab_bytes = 1 << 20;
/// A stack's slab is held to this size, or to this many frames if that is more.
constexpr std::size_t stack_slab_bytes = 1 << 24;
constexpr std::size_t stack_slab_frames = 16;
/// A shorter axis is no side of a sensor's frame.
constexpr std::size_t least_frame_side = 16;

}  // namespace

MatlabAddress::MatlabAddress(const std::string& text) : variable(text) {
  const std::size_t comma = text.rfind(',');
  const std::string word = comma == std::string::npos ? "" : lower_case(trimmed(text.substr(comma + 1)));
  if (word != "first" && word != "last") return;
  variable.resize(comma);
  frame_axis = word == "first" ? FrameAxis::first : FrameAxis::last;
}

void SlabArray::set_storage(Shape stored, Shape chunk, const Encoding& encoding, std::optional<MatlabAddress> matlab) {
  stored_ = std::move(stored);
  chunk_ = std::move(chunk);
  encoding_ = encoding;
  matlab_ = std::move(matlab);
  arrange_axes(matlab_ && matlab_->frame_axis == FrameAxis::last);
}

void SlabArray::arrange_axes(bool is_last_first) {
  axes_.resize(stored_.size());
  std::iota(axes_.begin(), axes_.end(), 0);
  if (matlab_) std::ranges::reverse(axes_);
  const auto is_single = [&](std::size_t axis) { return stored_[axis] == 1; };
  if (is_last_first) {
    const auto last = std::find_if_not(axes_.rbegin(), axes_.rend() - 1, is_single).base();
    std::rotate(axes_.begin(), last - 1, last);
  }
  Shape lengths;
  for (const std::size_t axis : axes_) lengths.push_back(stored_[axis]);
  set_shape(lengths, false);
  std::erase_if(axes_, is_single);
  if (axes_.empty()) axes_ = {0};
  layers_ = 0;
}

/// MATLAB's users stack frames along the last axis, but SciPy saves numpy's stacks as they are.
FrameAxis SlabArray::frame_axis_for(const Shape& frame) const {
  const Shape found = squeezed(shape());
  const Shape one = squeezed(frame);
  if (found.size() < 2 || found.size() != (frame.empty() ? 2 : one.size()) + 1) return FrameAxis::unknown;
  const Shape head(found.begin(), found.end() - 1);
  const Shape tail(found.begin() + 1, found.end());
  bool may_be_first = tail == one;
  bool may_be_last = head == one;
  if (frame.empty()) {
    may_be_first = found.back() >= least_frame_side;
    may_be_last = found.front() >= least_frame_side;
    if (may_be_first && may_be_last && (head[0] == head[1]) != (tail[0] == tail[1]))
      return head[0] == head[1] ? FrameAxis::last : FrameAxis::first;
  }
  if (!may_be_first || !may_be_last) return may_be_last ? FrameAxis::last : FrameAxis::first;
  const std::string start = fmt::format("{}[{},", split_extension(name()).first, excerpt(matlab_->variable, 200));
  throw InputError(fmt::format("{} is ambiguous: it is {}, and its frames could be stacked along the first axis or, as "
                               "is usual in MATLAB, along the last",
                               name(), describe(shape())),
                   fmt::format("say which, as {0}first] or {0}last]", start));
}

void SlabArray::expect_frames(const Shape& frame) {
  is_stack_ = true;
  if (!matlab_) return;
  const Shape found = squeezed(shape());
  if (squeezed(frame).size() == 2 && found.size() <= 2 && std::ranges::count(found, size_of(frame)) > 0) {
    throw InputError(fmt::format("{} is ambiguous: it is {}, and its frames could have been flattened by rows or, as "
                                 "MATLAB does, by columns",
                                 name(), describe(shape())),
                     fmt::format("reshape each frame to {} before you save it", describe(frame)));
  }
  if (matlab_->frame_axis != FrameAxis::unknown) return;
  matlab_->frame_axis = frame_axis_for(frame);
  arrange_axes(matlab_->frame_axis == FrameAxis::last);
}

std::size_t SlabArray::slab_layers() const {
  const std::size_t length = stored_[axes_[0]];
  const std::size_t layer_bytes = size_of(stored_) / length * encoding_.item_bytes();
  if (layer_bytes > max_unpacked_bytes) {
    throw InputError(name() + " is too large: one layer along its first axis takes over 1 GiB",
                     "save it as FITS or .npy");
  }
  const std::size_t depth = chunk_[axes_[0]];
  std::size_t wanted = std::max<std::size_t>(1, least_slab_bytes / layer_bytes / depth) * depth;
  if (is_stack_) {
    wanted = std::min(wanted, std::max(stack_slab_frames, stack_slab_bytes / layer_bytes));
  } else if (depth * layer_bytes > least_slab_bytes) {
    wanted = length;  // A matrix's rows are read in any order, which would unpack each chunk many times.
  }
  return std::min({wanted, length, max_unpacked_bytes / layer_bytes});
}

void SlabArray::load(std::size_t layer) {
  const std::size_t most = slab_layers();
  layers_ = 0;
  first_layer_ = layer / most * most;
  Shape lengths = stored_;
  lengths[axes_[0]] = std::min(most, stored_[axes_[0]] - first_layer_);
  strides_.assign(lengths.size(), encoding_.item_bytes());
  for (std::size_t axis = lengths.size() - 1; axis > 0; --axis) strides_[axis - 1] = strides_[axis] * lengths[axis];
  const std::size_t bytes = strides_[0] * lengths[0];
  if (bytes > slab_.capacity()) allow_more_memory(bytes);
  slab_.resize(bytes);
  read_slab(axes_[0], first_layer_, lengths[axes_[0]], slab_);
  layers_ = lengths[axes_[0]];
}

void SlabArray::read_stored(std::size_t first, std::span<double> values) {
  const std::size_t item = encoding_.item_bytes();
  const std::size_t layer_values = size_of(stored_) / stored_[axes_[0]];
  gathered_.resize(values.size() * item);
  for (std::size_t done = 0; done < values.size();) {
    const std::size_t layer = (first + done) / layer_values;
    if (layer < first_layer_ || layer >= first_layer_ + layers_) load(layer);
    // A run is the rest of a row, as far as it is in the slab.
    std::size_t at = (layer - first_layer_) * strides_[axes_[0]];
    std::size_t run = first_layer_ + layers_ - layer;
    for (std::size_t own = axes_.size() - 1, rest = first + done; own > 0; rest /= stored_[axes_[own--]]) {
      const std::size_t position = rest % stored_[axes_[own]];
      at += position * strides_[axes_[own]];
      if (own == axes_.size() - 1) run = stored_[axes_[own]] - position;
    }
    for (const std::size_t end = std::min(values.size(), done + run); done < end; at += strides_[axes_.back()])
      std::memcpy(&gathered_[item * done++], &slab_[at], item);
  }
  encoding_.convert(gathered_.data(), values);
  // A controller keeps its matrix's file open, long after it has read all of it.
  values_read_ += values.size();
  if (values_read_ < size_of(stored_)) return;
  values_read_ = layers_ = 0;
  slab_ = std::vector<std::byte>();
}

}  // namespace tau0
