// Binary values that lie one after the other: the data of a .npy file, or of a FITS image that is not compressed.
#include <fmt/format.h>

#include <Eigen/Core>
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "rtc/base/error.hpp"
#include "rtc/base/wide_vectors.hpp"
#include "rtc/formats/arrays/array_formats.hpp"

namespace tau0 {
namespace {

static_assert(std::endian::native == std::endian::little);

/// So few at a time that they stay in the cache from reading to converting.
constexpr std::size_t values_per_read = 1 << 15;

using Decoder = void (*)(const Encoding& encoding, const std::byte* bytes, std::span<double> values);

TAU0_WIDE_VECTORS void swap_bytes(std::span<float> values) noexcept {
  for (float& value : values) value = std::bit_cast<float>(__builtin_bswap32(std::bit_cast<std::uint32_t>(value)));
}

template <class T>
T load(const std::byte* bytes, bool is_big_endian) {
  std::array<std::byte, sizeof(T)> own{};
  for (std::size_t i = 0; i < sizeof(T); ++i) own[i] = bytes[sizeof(T) - 1 - i];
  T stored{};
  std::memcpy(&stored, is_big_endian ? own.data() : bytes, sizeof stored);
  return stored;
}

template <class T>
void decode(const Encoding& encoding, const std::byte* bytes, std::span<double> values) {
  // FITS stores an unsigned 64-bit value less 2⁶³, and a double would lose a small one in that.
  using Wide = std::conditional_t<std::is_same_v<T, std::int64_t>, long double, double>;
  const bool is_scaled = encoding.scale != 1 || encoding.zero != 0;
  for (double& value : values) {
    const T stored = load<T>(bytes, encoding.is_big_endian);
    bytes += sizeof stored;
    const auto wide = static_cast<Wide>(stored);
    value = static_cast<double>(is_scaled ? encoding.zero + encoding.scale * wide : wide);
    if constexpr (std::is_integral_v<T>) {
      if (encoding.blank == static_cast<std::int64_t>(stored)) value = std::nan("");
    }
  }
}

void decode_flags(const Encoding& /*encoding*/, const std::byte* bytes, std::span<double> values) {
  for (double& value : values) value = *bytes++ == std::byte{0} ? 0 : 1;
}

void decode_halves(const Encoding& encoding, const std::byte* bytes, std::span<double> values) {
  decode<std::uint16_t>(encoding, bytes, values);
  for (double& value : values)
    value = static_cast<float>(Eigen::numext::bit_cast<Eigen::half>(static_cast<std::uint16_t>(value)));
}

struct StoredType {
  std::string_view code;
  Decoder decoder;
  std::size_t part_bytes;
  std::size_t parts = 1;  ///< 2 for a complex number.
};

template <class T>
constexpr StoredType stored_as(std::string_view code, std::size_t parts = 1) {
  return {code, decode<T>, sizeof(T), parts};
}

static_assert(sizeof(long double) == 16, "numpy's f16 is the machine's long double");
constexpr std::array stored_types{
    StoredType{"b1", decode_flags, 1},  stored_as<std::uint8_t>("u1"),  stored_as<std::uint16_t>("u2"),
    stored_as<std::uint32_t>("u4"),     stored_as<std::uint64_t>("u8"), stored_as<std::int8_t>("i1"),
    stored_as<std::int16_t>("i2"),      stored_as<std::int32_t>("i4"),  stored_as<std::int64_t>("i8"),
    StoredType{"f2", decode_halves, 2}, stored_as<float>("f4"),         stored_as<double>("f8"),
    stored_as<long double>("f16"),      stored_as<float>("c8", 2),      stored_as<double>("c16", 2),
    stored_as<long double>("c32", 2)};

StoredType stored_type(std::string_view code) {
  const auto* found = std::ranges::find(stored_types, code, &StoredType::code);
  return found == stored_types.end() ? StoredType{} : *found;
}

class RawReader final : public ArrayFile {
 public:
  RawReader(InputFile file, std::size_t offset, const Encoding& encoding, Shape lengths, bool has_first_axis_fastest)
      : ArrayFile(file.name(), file.path()),
        file_(std::move(file)),
        offset_(offset),
        encoding_(encoding),
        type_(stored_type(encoding.type)) {
    set_shape(std::move(lengths), has_first_axis_fastest);
    file_.require_size(offset + size_of(shape()) * encoding.item_bytes(), "its " + describe(shape()));
  }

  [[nodiscard]] std::optional<PixelType> camera_type() const override { return encoding_.camera_type(); }

 private:
  bool read_stored_floats(std::size_t first, std::span<float> values) override {
    if (type_.code != "f4" || encoding_.scale != 1 || encoding_.zero != 0) return false;
    for (std::size_t done = 0; done < values.size(); done += values_per_read) {
      const std::span<float> part = values.subspan(done, std::min(values_per_read, values.size() - done));
      file_.read(offset_ + (first + done) * sizeof(float), std::as_writable_bytes(part));
      if (encoding_.is_big_endian) swap_bytes(part);
    }
    return true;
  }

  void read_parts(std::size_t first, std::span<double> parts) {
    bytes_.resize(parts.size() * type_.part_bytes);
    file_.read(offset_ + first * type_.part_bytes, bytes_);
    type_.decoder(encoding_, bytes_.data(), parts);
  }

  void read_stored(std::size_t first, std::span<double> values) override {
    if (type_.parts == 1) return read_parts(first, values);
    std::vector<double> parts(2 * values.size());
    read_parts(2 * first, parts);
    for (std::size_t i = 0; i < values.size(); ++i) {
      values[i] = parts[2 * i];
      if (parts[2 * i + 1] == 0) continue;
      throw InputError(fmt::format("{} has the complex number {:g}{:+g}i, but needs real ones", name(), parts[2 * i],
                                   parts[2 * i + 1]),
                       "save the real part, if that is what you mean");
    }
  }

  InputFile file_;
  std::size_t offset_;
  Encoding encoding_;
  StoredType type_;
  std::vector<std::byte> bytes_;
};

}  // namespace

std::size_t Encoding::item_bytes() const {
  const StoredType stored = stored_type(type);
  return stored.parts * stored.part_bytes;
}

void Encoding::convert(const std::byte* bytes, std::span<double> values) const {
  const Decoder decoder = stored_type(type).decoder;
  if (decoder == nullptr) throw Error("no number has the type " + type);
  decoder(*this, bytes, values);
}

std::optional<PixelType> Encoding::camera_type() const {
  if (scale != 1) return std::nullopt;
  if (type == "u1" && zero == 0) return PixelType::u8;
  if (type == "i2" && zero == 0) return PixelType::i16;
  if ((type == "u2" && zero == 0) || (type == "i2" && zero == 32768)) return PixelType::u16;
  return std::nullopt;
}

std::unique_ptr<ArrayFile> open_raw(InputFile file, std::size_t offset, const Encoding& encoding, Shape shape,
                                    bool is_column_major) {
  return std::make_unique<RawReader>(std::move(file), offset, encoding, std::move(shape), is_column_major);
}

}  // namespace tau0
