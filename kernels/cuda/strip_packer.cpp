#include "kernels/cuda/strip_packer.hpp"

#include <map>
#include <numeric>
#include <set>

#include "rtc/model/packed/precision.hpp"

namespace tau0::gpu {
namespace {

/// About what an A100's workers can prefetch. It is the same on every card, since the rounding follows from it.
constexpr std::size_t most_dense_tail_bytes = std::size_t{16} << 20;

}  // namespace

class StripPacker::Writer {
 public:
  Writer(const StripPacker& packer, std::uint32_t workers)
      : packer_(packer), rows_per_worker_(divide_up(packer.plan_.outputs, workers)), lists_(workers) {}

  PackedStrips write(std::uint32_t bands) && {
    packed_.chunks.resize(bands);
    std::uint32_t first_follower = 0;
    for (std::uint32_t b = 0; b < bands; ++b) {
      BandPass pass{write_band(b), first_follower, first_follower};
      if (b + 1 == bands || !arrive_together(b, b + 1)) {
        end_coefficient_pass();
        pass.end_follower = first_follower = static_cast<std::uint32_t>(followers_.size());
      }
      packed_.chunks[b] = std::bit_cast<Chunk>(pass);
    }
    packed_.coefficient_passes = append(followers_);
    return std::move(packed_);
  }

 private:
  /// Rows with the same inputs, before they are cut into strips.
  struct Draft {
    std::vector<std::uint32_t> outputs;
    std::vector<std::uint32_t> inputs;
    std::vector<float> entries;  ///< A column at a time.
  };

  /// A pass's rows of the left factors or the dense blocks, by sensor and leaf.
  using SumDrafts = std::map<std::pair<std::uint32_t, std::uint32_t>, Draft>;

  [[nodiscard]] bool arrive_together(std::uint32_t first, std::uint32_t second) const noexcept {
    const Band& a = packer_.plan_.bands[first];
    const Band& b = packer_.plan_.bands[second];
    const std::vector<Sensor>& sensors = packer_.system_.sensors;
    return std::uint64_t{a.rows} * sensors[b.sensor].raw_rows() == std::uint64_t{b.rows} * sensors[a.sensor].raw_rows();
  }

  StripLists write_band(std::uint32_t band) {
    const std::uint32_t sensor = packer_.plan_.bands[band].sensor;
    SumDrafts dense;
    std::map<std::vector<std::uint32_t>, std::vector<const Part*>> stacks;  // The low-rank parts, by their inputs.
    for (const Part& part : packer_.parts_[band]) {
      if (part.block->rank > 0) stacks[part.inputs].push_back(&part);
      for (std::size_t c = 0; part.block->rank == 0 && c < part.columns.size(); ++c)
        add_column(dense, sensor, *part.block, part.columns[c], part.inputs[c]);
    }
    std::vector<Draft> factors;
    factors.reserve(stacks.size() + 1);
    for (const auto& [inputs, parts] : stacks) factors.push_back(draft_right_factors(sensor, parts));
    // Workers wait for whole chunks of coefficients, so rows without inputs fill the last one.
    for (Draft& filler = factors.emplace_back(); packed_.coefficients % 4 != 0;)
      filler.outputs.push_back(packed_.coefficients++);
    // The coefficients come first, and the longest before all, since every worker will wait for them.
    std::ranges::stable_sort(factors, std::greater(), [](const Draft& draft) { return draft.inputs.size(); });
    for (const Draft& draft : factors) deal_coefficients(draft);
    return end_pass(dense);
  }

  /// Numbers their coefficients, and adds the left factors' columns to the passes over those.
  Draft draft_right_factors(std::uint32_t sensor, const std::vector<const Part*>& parts) {
    Draft draft{.inputs = parts[0]->inputs};
    for (const Part* part : parts) {
      for (std::uint32_t k = 0; k < part->block->rank; ++k) {
        if (packed_.coefficients - first_coefficient_ == coefficients_per_pass(packer_.plan_)) end_coefficient_pass();
        add_column(left_factors_, sensor, *part->block, k, packed_.coefficients - first_coefficient_);
        draft.outputs.push_back(packed_.coefficients++);
      }
    }
    for (std::size_t c = 0; c < draft.inputs.size(); ++c) {
      for (const Part* part : parts) {
        const MatrixBlock& block = *part->block;
        for (std::size_t k = 0; k < block.rank; ++k)
          draft.entries.push_back(block.right[k * block.columns.count + part->columns[c]]);
      }
    }
    return draft;
  }

  void add_column(SumDrafts& drafts, std::uint32_t sensor, const MatrixBlock& block, std::uint32_t column,
                  std::uint32_t input) const {
    const std::vector<std::uint32_t>& leaves = packer_.leaf_of_row_;
    for (std::uint32_t leaf = leaves[block.rows.first]; leaf <= leaves[block.rows.end() - 1]; ++leaf) {
      Draft& draft = drafts[{sensor, leaf}];
      if (draft.outputs.empty()) draft.outputs = packer_.leaves_[leaf].outputs;
      draft.inputs.push_back(input);
      for (const std::uint32_t output : draft.outputs) draft.entries.push_back(packer_.left_row(block, output)[column]);
    }
  }

  void end_coefficient_pass() {
    if (packed_.coefficients == first_coefficient_) return;
    followers_.push_back({end_pass(left_factors_), first_coefficient_, packed_.coefficients - first_coefficient_});
    first_coefficient_ = packed_.coefficients;
    left_factors_.clear();
  }

  void deal_coefficients(const Draft& draft) {
    Strip strip = begin_strips(draft);
    strip.gives_coefficients = true;
    for (std::size_t top = 0; top < draft.outputs.size(); top += strip_rows) {
      strip.rows = static_cast<std::uint8_t>(std::min<std::size_t>(strip_rows, draft.outputs.size() - top));
      std::copy_n(&draft.outputs[top], strip.rows, strip.outputs.begin());
      lists_[dealt_++ % lists_.size()].push_back(with_entries(strip, draft, top));
    }
  }

  void deal_sums(const Draft& draft, std::uint32_t sensor) {
    Strip strip = begin_strips(draft);
    for (std::size_t top = 0; top < draft.outputs.size(); top += strip.rows) {
      const std::uint32_t worker = draft.outputs[top] / rows_per_worker_;
      strip.rows = 0;
      for (const std::uint32_t output : std::span(draft.outputs).subspan(top)) {
        if (strip.rows == strip_rows || output / rows_per_worker_ != worker) break;
        strip.outputs.at(strip.rows++) = sensor * rows_per_worker_ + output % rows_per_worker_;
      }
      lists_[worker].push_back(with_entries(strip, draft, top));
    }
  }

  StripLists end_pass(const SumDrafts& drafts) {
    for (const auto& [key, draft] : drafts) deal_sums(draft, key.first);
    const std::size_t length = std::ranges::max_element(lists_, {}, &std::vector<Strip>::size)->size();
    const StripLists lists{static_cast<std::uint32_t>(packed_.chunks.size()), static_cast<std::uint32_t>(length)};
    for (std::vector<Strip>& list : lists_) {
      list.resize(length);
      append(list);
      list.clear();
    }
    return lists;
  }

  /// Writes what a draft's strips share. Neighbouring lanes get neighbouring columns, whose inputs mostly lie in
  /// different banks of shared memory. The padding repeats an input, with entries of zero.
  Strip begin_strips(const Draft& draft) {
    const auto steps = divide_up<std::size_t>(draft.inputs.size(), step_columns);
    std::vector<std::uint16_t> inputs(steps * step_columns);
    for (std::size_t c = 0; c < inputs.size(); ++c) {
      inputs[c % steps * step_columns + c / steps] =
          static_cast<std::uint16_t>(draft.inputs[std::min(c, draft.inputs.size() - 1)]);
    }
    float largest = 0;
    for (const float entry : draft.entries) largest = std::max(largest, std::abs(entry));
    int exponent = 0;
    with_precision(packer_.matrix_.entries, [&]<class Format>(Format) { exponent = scale_exponent<Format>(largest); });
    return {.inputs = append(inputs), .scale = std::ldexp(1.0F, exponent), .steps = static_cast<std::uint16_t>(steps)};
  }

  /// Writes the strip's rows, which begin at the draft's row `top`.
  Strip with_entries(Strip strip, const Draft& draft, std::size_t top) {
    with_precision(packer_.matrix_.entries, [&]<class Format>(Format) {
      constexpr std::size_t per_chunk = sizeof(Chunk) / sizeof(typename Format::Entry);
      const std::size_t steps = strip.steps;
      const float factor = 1 / strip.scale;
      std::vector<typename Format::Entry> entries(strip.rows * steps * step_columns);
      for (std::size_t c = 0; c < draft.inputs.size(); ++c) {
        const std::size_t place = (c / steps / per_chunk * steps + c % steps) * per_chunk + c / steps % per_chunk;
        for (std::size_t row = 0; row < strip.rows; ++row) {
          entries[row * steps * step_columns + place] =
              Format::encode(draft.entries[c * draft.outputs.size() + top + row] * factor);
        }
      }
      strip.entries = append(entries);
    });
    return strip;
  }

  /// Returns their place. They must fill whole chunks.
  template <class T>
  std::uint32_t append(const std::vector<T>& values) {
    const std::size_t place = packed_.chunks.size();
    const std::span<const std::byte> bytes = std::as_bytes(std::span(values));
    packed_.chunks.resize(place + bytes.size() / sizeof(Chunk));
    std::ranges::copy(bytes, std::as_writable_bytes(std::span(packed_.chunks).subspan(place)).begin());
    return static_cast<std::uint32_t>(place);
  }

  const StripPacker& packer_;
  std::uint32_t rows_per_worker_;
  PackedStrips packed_;
  std::vector<std::vector<Strip>> lists_;  ///< Of the pass in hand, by worker.
  std::size_t dealt_ = 0;
  std::vector<CoefficientPass> followers_;
  SumDrafts left_factors_;  ///< Of the coefficients from `first_coefficient_` on.
  std::uint32_t first_coefficient_ = 0;
};

std::uint32_t count_strip_bands(const BandPlan& plan) {
  auto bands = static_cast<std::uint32_t>(plan.bands.size());
  for (std::set<std::uint32_t> ended; bands > 0; --bands) {
    const Band& band = plan.bands[bands - 1];
    const std::size_t bytes = sizeof(float) * plan.outputs * (plan.padded_columns - band.first_column);
    if (bytes > most_dense_tail_bytes || !ended.insert(band.sensor).second) break;
  }
  return bands;
}

StripPacker::StripPacker(const System& system, const BandPlan& plan, const CompressedMatrix& matrix)
    : system_(system), plan_(plan), matrix_(matrix), parts_(plan.bands.size()), row_of_output_(plan.outputs) {
  cut_columns();
  cut_rows();
}

void StripPacker::cut_columns() {
  for (const MatrixBlock& block : matrix_.blocks) {
    const auto place_of = [&](std::uint32_t column) {
      return plan_.column_of_slope[matrix_.slope_of_column[block.columns.first + column]];
    };
    std::vector<std::uint32_t> columns(block.columns.count);
    std::iota(columns.begin(), columns.end(), 0U);
    std::ranges::sort(columns, {}, place_of);
    std::size_t band = 0;
    for (const std::uint32_t column : columns) {
      while (place_of(column) >= plan_.bands[band].first_column + plan_.bands[band].columns) ++band;
      std::vector<Part>& parts = parts_[band];
      if (parts.empty() || parts.back().block != &block) parts.push_back({&block});
      parts.back().columns.push_back(column);
      parts.back().inputs.push_back(place_of(column) - plan_.bands[band].first_column);
    }
  }
}

void StripPacker::cut_rows() {
  std::set<std::uint32_t> edges{0};
  for (const MatrixBlock& block : matrix_.blocks) edges.insert({block.rows.first, block.rows.end()});
  for (std::uint32_t row = 0; row < plan_.outputs; ++row) {
    if (edges.contains(row)) leaves_.emplace_back().parts.resize(parts_.size());
    leaves_.back().outputs.push_back(matrix_.actuator_of_row[row]);
    leaf_of_row_.push_back(static_cast<std::uint32_t>(leaves_.size() - 1));
    row_of_output_[matrix_.actuator_of_row[row]] = row;
  }
  for (Leaf& leaf : leaves_) std::ranges::sort(leaf.outputs);
  for (std::size_t band = 0; band < parts_.size(); ++band) {
    for (const Part& part : parts_[band]) {
      const Interval rows = part.block->rows;
      for (std::uint32_t leaf = leaf_of_row_[rows.first]; leaf <= leaf_of_row_[rows.end() - 1]; ++leaf)
        leaves_[leaf].parts[band].push_back(&part);
    }
  }
}

PackedStrips StripPacker::pack(std::uint32_t bands, std::uint32_t workers) const {
  return Writer(*this, workers).write(bands);
}

void StripPacker::multiply_out(std::uint32_t output, std::uint32_t first_band, std::span<float> row) const {
  std::vector<double> sums(row.size());
  const Leaf& leaf = leaves_[leaf_of_row_[row_of_output_[output]]];
  for (std::size_t band = first_band; band < parts_.size(); ++band) {
    double* own = &sums[plan_.bands[band].first_column - plan_.bands[first_band].first_column];
    for (const Part* part : leaf.parts[band]) {
      const MatrixBlock& block = *part->block;
      const float* left = left_row(block, output);
      for (std::size_t c = 0; c < part->columns.size(); ++c) {
        double entry = block.rank == 0 ? left[part->columns[c]] : 0;
        for (std::size_t k = 0; k < block.rank; ++k)
          entry += double{left[k]} * block.right[k * block.columns.count + part->columns[c]];
        own[part->inputs[c]] += entry;
      }
    }
  }
  std::ranges::transform(sums, row.begin(), [](double sum) { return static_cast<float>(sum); });
}

}  // namespace tau0::gpu
