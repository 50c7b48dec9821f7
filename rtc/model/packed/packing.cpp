#include "rtc/model/packed/packing.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "rtc/base/wide_vectors.hpp"
#include "rtc/model/packed/piston.hpp"
#include "rtc/model/packed/precision.hpp"

namespace tau0 {
namespace {

template <class T>
using PerRow = std::array<T, panel_rows>;

using Four = float __attribute__((vector_size(16)));

Four load_four(const float* from) noexcept {
  Four values;
  std::memcpy(&values, from, sizeof values);
  return values;
}

/// Lanes 4 to 7 are those of `b`. GCC 11 lacks Clang's builtin, and Clang lacks GCC's.
template <int... Lanes>
Four shuffle(Four a, Four b) noexcept {
#ifdef __clang__
  return __builtin_shufflevector(a, b, Lanes...);
#else
  using Mask = int __attribute__((vector_size(16)));
  return __builtin_shuffle(a, b, Mask{Lanes...});
#endif
}

/// Four values from each of four rows, times that row's factor, go to four columns of a panel.
void transpose(const float* from, std::size_t stride, const float* factors, float* to) noexcept {
  const Four a = load_four(from);
  const Four b = load_four(from + stride);
  const Four c = load_four(from + 2 * stride);
  const Four d = load_four(from + 3 * stride);
  const Four ab_low = shuffle<0, 4, 1, 5>(a, b);
  const Four ab_high = shuffle<2, 6, 3, 7>(a, b);
  const Four cd_low = shuffle<0, 4, 1, 5>(c, d);
  const Four cd_high = shuffle<2, 6, 3, 7>(c, d);
  const Four factor = load_four(factors);
  const auto store = [&](std::size_t column, Four values) {
    values *= factor;
    std::memcpy(to + column * panel_rows, &values, sizeof values);
  };
  store(0, shuffle<0, 1, 4, 5>(ab_low, cd_low));
  store(1, shuffle<2, 3, 6, 7>(ab_low, cd_low));
  store(2, shuffle<0, 1, 4, 5>(ab_high, cd_high));
  store(3, shuffle<2, 3, 6, 7>(ab_high, cd_high));
}

/// Magnitudes compare as their bits do, and whole numbers need no rule for NaN.
TAU0_WIDE_VECTORS float largest_of(std::span<const float> values) noexcept {
  std::int32_t largest = 0;
  for (const float value : values) largest = std::max(largest, std::bit_cast<std::int32_t>(value) & INT32_MAX);
  return std::bit_cast<float>(largest);
}

TAU0_WIDE_VECTORS void encode(F16 /*format*/, std::span<const float> values, F16::Entry* entries) noexcept {
  for (std::size_t i = 0; i < values.size(); ++i) entries[i] = F16::encode(values[i]);
}

/// R·reference must use the entries as packed, or their rounding would not cancel when the slopes are near zero.
template <class Format>
[[gnu::always_inline]] inline void add_products_of(const typename Format::Entry* entries,
                                                   std::span<const float> reference, PerRow<double>& sums) noexcept {
  PerRow<double> own = sums;
  for (const double factor : reference) {
#pragma GCC unroll 1  // Or it would not be vectorised along the rows.
    for (std::size_t row = 0; row < panel_rows; ++row) own[row] += Format::decode(entries[row]) * factor;
    entries += panel_rows;
  }
  sums = own;
}

TAU0_WIDE_VECTORS void add_products(F32 /*format*/, const F32::Entry* entries, std::span<const float> reference,
                                    PerRow<double>& sums) noexcept {
  add_products_of<F32>(entries, reference, sums);
}

TAU0_WIDE_VECTORS void add_products(F16 /*format*/, const F16::Entry* entries, std::span<const float> reference,
                                    PerRow<double>& sums) noexcept {
  add_products_of<F16>(entries, reference, sums);
}

template <class Format>
class PanelPacker {
 public:
  PanelPacker(const BandPlan& plan, const Parameters& parameters, MatrixConstants& constants)
      : plan_(plan),
        matrix_(*parameters.matrix),
        pistons_(plan, matrix_),
        constants_(constants),
        references_(references_by_column(plan, parameters)),
        slope_of_column_(plan.padded_columns),
        room_(matrix_.slopes() * panel_rows * sizeof(float)) {
    for (std::uint32_t slope = 0; slope < matrix_.slopes(); ++slope)
      slope_of_column_[plan.column_of_slope[slope]] = slope;
  }

  void pack(std::uint32_t first, const PanelStore& store) {
    const std::span room(room_.as<float>(), std::min(panel_rows, plan_.outputs - first) * matrix_.slopes());
    rows_ = pistons_.rows(first, room);
    for (std::uint32_t s = 0; s < plan_.sensors.size(); ++s) {
      float* scales = &constants_.row_scales[std::size_t{s} * plan_.padded_outputs + first];
      for (std::size_t row = 0; row < panel_rows; ++row) {
        const int exponent = exponent_of(plan_.sensors[s], row);
        scales[row] = std::ldexp(1.0F, exponent);
        factors_[row] = std::ldexp(1.0F, -exponent);
      }
      PerRow<double> sums{};
      for (const Band& band : plan_.bands) {
        if (band.sensor == s) pack_band(band, store.place(first, band), sums);
      }
      double* biases = &constants_.biases[std::size_t{s} * plan_.padded_outputs + first];
      for (std::size_t row = 0; row < panel_rows; ++row) biases[row] = sums[row] * scales[row];
    }
    if (store.on_whole) store.on_whole(first);
  }

 private:
  static constexpr std::uint32_t columns_at_once = 16;  // They stay in the nearest cache from one step to the next.
  static constexpr std::size_t lead_bytes = 2048;

  /// Each sensor has its own scale, since their slopes may come in very different units.
  [[nodiscard]] int exponent_of(const SensorLayout& sensor, std::size_t row) const noexcept {
    const std::size_t start = row * matrix_.slopes() + sensor.first_slope;
    if (!Format::is_scaled || start >= rows_.size()) return 0;
    return scale_exponent<Format>(largest_of(rows_.subspan(start, sensor.slopes)));
  }

  void pack_band(const Band& band, std::byte* place, PerRow<double>& sums) {
    using Entry = typename Format::Entry;
    for (std::uint32_t done = 0; done < band.columns; done += columns_at_once) {
      const std::size_t count = std::min(columns_at_once, band.columns - done);
      Entry* to = reinterpret_cast<Entry*>(place) + std::size_t{done} * panel_rows;
      // Writing to memory takes the longest, so it is begun while earlier columns are transposed.
      for (std::size_t at = 0; at < count * panel_rows * sizeof(Entry); at += cache_line_bytes)
        __builtin_prefetch(reinterpret_cast<std::byte*>(to) + at + lead_bytes, 1);
      const auto slopes = std::span(slope_of_column_).subspan(band.first_column + done, count);
      if constexpr (std::is_same_v<Format, F32>) {
        gather(slopes, to);
      } else {
        gather(slopes, part_.data());
        encode(Format{}, std::span(part_).first(count * panel_rows), to);
      }
      if (!is_normalised(plan_.sensors[band.sensor].type)) continue;
      add_products(Format{}, to, std::span(references_).subspan(band.first_column + done, count), sums);
    }
  }

  /// Four slopes that follow each other are transposed in registers; any other goes one by one.
  void gather(std::span<const std::uint32_t> slopes, float* to) const noexcept {
    const std::size_t stride = matrix_.slopes();
    const std::size_t rows = rows_.size() / stride;
    for (std::size_t i = 0; i < slopes.size();) {
      const std::uint32_t slope = slopes[i];
      if (rows == panel_rows && i + 4 <= slopes.size() && slopes[i + 1] == slope + 1 && slopes[i + 2] == slope + 2 &&
          slopes[i + 3] == slope + 3) {
        for (std::size_t row = 0; row < panel_rows; row += 4)
          transpose(&rows_[row * stride + slope], stride, &factors_[row], to + i * panel_rows + row);
        i += 4;
      } else {
        for (std::size_t row = 0; row < panel_rows; ++row)
          to[i * panel_rows + row] = row < rows ? rows_[row * stride + slope] * factors_[row] : 0;
        ++i;
      }
    }
  }

  const BandPlan& plan_;
  const Matrix& matrix_;
  PistonRemover pistons_;
  MatrixConstants& constants_;
  std::vector<float> references_;
  std::vector<std::uint32_t> slope_of_column_;
  Pages room_;
  std::span<const float> rows_;
  PerRow<float> factors_{};
  alignas(cache_line_bytes) std::array<float, std::size_t{columns_at_once} * panel_rows> part_{};
};

}  // namespace

void pad_rows(std::span<const float> rows, std::size_t width, std::span<float> padded) {
  const auto stride = round_up<std::size_t>(width, panel_rows);
  for (std::size_t row = 0; row < std::min(rows.size() / width, padded.size() / stride); ++row)
    std::copy_n(&rows[row * width], width, &padded[row * stride]);
}

MatrixConstants pack_matrix(const BandPlan& plan, Precision precision, const Parameters& parameters,
                            const PanelStore& store) {
  MatrixConstants constants{std::vector<double>(plan.sensors.size() * plan.padded_outputs),
                            std::vector<float>(plan.sensors.size() * plan.padded_outputs)};
  with_precision(precision, [&]<class Format>(Format) {
    PanelPacker<Format> packer(plan, parameters, constants);
    for (std::uint32_t first = 0; first < plan.outputs; first += panel_rows) packer.pack(first, store);
  });
  return constants;
}

}  // namespace tau0
