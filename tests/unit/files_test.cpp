#include <fmt/format.h>

#include <cmath>

#include "rtc/formats/arrays/fits_writer.hpp"
#include "rtc/formats/arrays/frame_file.hpp"
#include "tests/support/scratch.hpp"
#include "tests/support/systems.hpp"
#include "tests/support/testing.hpp"

namespace tau0::testing {
namespace {

using namespace std::string_literals;
using Values = std::vector<double>;

/// One header and its data, each padded to FITS's blocks.
std::string fits_unit(const std::vector<std::pair<std::string, std::string>>& cards, std::string data) {
  std::string header;
  for (const auto& [key, value] : cards) {
    header += fmt::format(
        "{:<80}", value[0] == '\'' ? fmt::format("{:<8}= {}", key, value) : fmt::format("{:<8}= {:>20}", key, value));
  }
  header += "END";
  header.resize(round_up<std::size_t>(header.size(), 2880), ' ');
  data.resize(round_up<std::size_t>(data.size(), 2880));
  return header + data;
}

std::string empty_primary() {
  return fits_unit({{"SIMPLE", "T"}, {"BITPIX", "8"}, {"NAXIS", "0"}, {"EXTEND", "T"}}, "");
}

std::string extension(const std::string& name, const std::string& bytes) {
  return fits_unit({{"XTENSION", "'IMAGE   '"},
                    {"BITPIX", "8"},
                    {"NAXIS", "1"},
                    {"NAXIS1", std::to_string(bytes.size())},
                    {"PCOUNT", "0"},
                    {"GCOUNT", "1"},
                    {"EXTNAME", fmt::format("'{:<8}'", name)}},
                   bytes);
}

Values values_in(const std::string& name) {
  return ArrayFile::open(name)->read_all<double>();
}

std::string refusal_of(const std::string& name) {
  return input_error_of([&] { values_in(name); });
}

TEST_SUITE_BEGIN("files");

TEST_CASE("npy of each type and byte order") {
  const Scratch scratch;
  const auto read = [&](const char* type, const std::string& data) {
    return values_in(scratch.write("a.npy", npy_bytes(type, "(2,)", data)));
  };
  CHECK(read("|b1", "\1\0"s) == Values{1, 0});
  CHECK(read("|i1", "\xff\2") == Values{-1, 2});
  CHECK(read("<u2", "\1\0\xff\xff"s) == Values{1, 65535});
  CHECK(read(">i2", "\1\0\xff\xfe"s) == Values{256, -2});
  CHECK(read("<i8", bytes_of<std::int64_t>({-5, 1LL << 40})) == Values{-5, 0x1p40});
  CHECK(read("<f2", bytes_of<std::uint16_t>({0xc100, 0x0001})) == Values{-2.5, 0x1p-24});
  CHECK(read(">f4", "\x3f\xc0\0\0\xc0\0\0\0"s) == Values{1.5, -2});
}

TEST_CASE("npy in Fortran order reads in row-major order, whole or in parts") {
  const Scratch scratch;
  const auto file =
      ArrayFile::open(scratch.write("a.npy", npy_bytes("|u1", "(2, 2, 3)", "\0\6\3\11\1\7\4\12\2\10\5\13"s, true)));
  CHECK(file->read_all<double>() == Values{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11});
  Values part(3);
  file->read(6, std::span(part));
  CHECK(part == Values{6, 7, 8});
}

TEST_CASE("FITS integers are scaled, and a blank is not a number") {
  const Scratch scratch;
  const auto file = ArrayFile::open(scratch.write("a.fits", fits_unit({{"SIMPLE", "T"},
                                                                       {"BITPIX", "16"},
                                                                       {"NAXIS", "2"},
                                                                       {"NAXIS1", "3"},
                                                                       {"NAXIS2", "1"},
                                                                       {"BZERO", "32768"},
                                                                       {"BLANK", "7"}},
                                                                      "\x80\0\x7f\xff\0\7"s)));
  CHECK(file->shape() == Shape{1, 3});
  const Values values = file->read_all<double>();
  CHECK(Values{values[0], values[1]} == Values{0, 65535});
  CHECK(std::isnan(values[2]));
}

TEST_CASE("floats are the same whether they are read as they lie or converted") {
  const Scratch scratch;
  std::string big_endian;
  for (int i = 0; i < 37; ++i) big_endian += "\x3f\xc0\0"s + static_cast<char>(i);
  const auto fits = [&](const std::string& key, const std::string& value) {
    return fits_unit({{"SIMPLE", "T"}, {"BITPIX", "-32"}, {"NAXIS", "1"}, {"NAXIS1", "37"}, {key, value}}, big_endian);
  };
  for (const std::string& bytes : {fits("BZERO", "0"), fits("BZERO", "1.0D1"), fits("BSCALE", "2"),
                                   npy_bytes(">f4", "(37,)", big_endian), npy_bytes("<f4", "(37,)", big_endian)}) {
    const auto file = ArrayFile::open(scratch.write("a", bytes));
    const Values converted = file->read_all<double>();
    std::vector<float> part(34);
    file->read(3, std::span(part));
    CHECK(std::equal(part.begin(), part.end(), converted.begin() + 3,
                     [](float a, double b) { return a == static_cast<float>(b); }));
  }
}

TEST_CASE("a FITS extension is taken by number, by name, or as the only one with data") {
  const Scratch scratch;
  CHECK(values_in(scratch.write("one.fits", empty_primary() + extension("DARK", "\1\2"))) == Values{1, 2});
  const std::string two =
      scratch.write("two.fits", empty_primary() + extension("DARK", "\1\2") + extension("FLAT", "\3"));
  CHECK(values_in(two + "[1]") == Values{1, 2});
  CHECK(values_in(two + "[flat]") == Values{3});
  check_mentions(refusal_of(two), {"two.fits", "ambiguous", "[1] DARK", "[2] FLAT"});
  check_mentions(refusal_of(two + "[BIAS]"), {"no such extension"});
  check_mentions(refusal_of(two + "[0]"), {"no image"});
}

TEST_CASE("64-bit integers keep their small values, and only the blank itself is missing") {
  const Scratch scratch;
  const Values values = values_in(scratch.write("a.fits", fits_unit({{"SIMPLE", "T"},
                                                                     {"BITPIX", "64"},
                                                                     {"NAXIS", "1"},
                                                                     {"NAXIS1", "2"},
                                                                     {"BZERO", "9223372036854775808"},
                                                                     {"BLANK", "-9223372036854775807"}},
                                                                    "\x80\0\0\0\0\0\0\2\x80\0\0\0\0\0\0\1"s)));
  CHECK(values[0] == 2);
  CHECK(std::isnan(values[1]));
}

TEST_CASE("a file's type is a camera's only if its values are") {
  const Scratch scratch;
  const auto type_of = [&](const std::string& bits, const std::string& key, const std::string& value) {
    const std::string bytes =
        fits_unit({{"SIMPLE", "T"}, {"BITPIX", bits}, {"NAXIS", "1"}, {"NAXIS1", "1"}, {key, value}}, "1");
    return ArrayFile::open(scratch.write("a.fits", bytes))->camera_type();
  };
  CHECK(type_of("8", "BZERO", "0") == PixelType::u8);
  CHECK(type_of("16", "BZERO", "0") == PixelType::i16);
  CHECK(type_of("16", "BZERO", "32768") == PixelType::u16);
  CHECK(type_of("-16", "BZERO", "0") == PixelType::u16);
  CHECK_FALSE(type_of("8", "BZERO", "-128"));
  CHECK_FALSE(type_of("16", "BSCALE", "0.5"));
}

TEST_CASE("a name is never a CFITSIO filter") {
  const Scratch scratch;
  write_fits(scratch / "odd [x](y)+1.fits", {2}, "test", std::vector{1.0F, 2.0F});
  CHECK(values_in(scratch / "odd [x](y)+1.fits") == Values{1, 2});
  check_mentions(refusal_of(scratch / "odd [x](y)+1.fits[1:1]"), {"no such extension"});
}

TEST_CASE("a file that is not a whole array is refused when it is opened") {
  const Scratch scratch;
  write_fits(scratch / "whole.fits", {50, 100}, "test", std::vector<float>(5000));
  const std::string fits = read_text(scratch / "whole.fits");
  const std::string npy = npy_bytes("<f4", "(10,)", std::string(40, '\0'));
  const auto refusal = [&](const std::string& bytes) {
    return input_error_of([&] { ArrayFile::open(scratch.write("bad", bytes)); });
  };
  for (const std::size_t size : {100U, 2880U, 10000U, 22879U})
    check_mentions(refusal(fits.substr(0, size)), {"bad", "truncated"});
  for (const std::size_t size : {7U, 50U, 167U}) check_mentions(refusal(npy.substr(0, size)), {"bad", "truncated"});
  check_mentions(refusal(""), {"empty"});
  check_mentions(refusal("\1\2\3"), {"neither"});
  check_mentions(refusal(npy_bytes("<M8", "(1,)", "12345678")), {"<M8"});
  check_mentions(refusal(npy_bytes("<f4", "(0, 3)", "")), {"no data"});
  check_mentions(refusal(npy_bytes("<f4", "(-1,)", "")), {"damaged"});
  check_mentions(refusal(npy_bytes("<f4", "(4294967296, 4294967296)", "")), {"no file can hold"});
  check_mentions(refusal_of(scratch / "absent.fits"), {"absent.fits", "No such file"});
  check_mentions(refusal_of(scratch / "."), {"not a regular file"});
}

TEST_CASE("an unfinished output leaves the earlier file as it was, and nothing beside it") {
  const Scratch scratch;
  write_fits(scratch / "a.fits", {1}, "test", std::vector{5.0F});
  FitsWriter(scratch / "a.fits", {1000, 1000}, "test").append(std::vector{6.0F});
  CHECK(values_in(scratch / "a.fits") == Values{5});
  CHECK(std::distance(std::filesystem::directory_iterator(scratch / ""), {}) == 1);
  check_mentions(read_text(scratch / "a.fits"), {"TAU0FMT =                    1"});
}

TEST_CASE("an unfinished array is not first padded to its full size") {
  const Scratch scratch;
  {
    FitsWriter writer(scratch / "large.fits", {1000, 10000}, "large");
    writer.append(std::vector<float>(100));
    create_hard_link(std::filesystem::directory_iterator(scratch / "")->path(), scratch / "link");
  }
  CHECK(std::filesystem::file_size(scratch / "link") < 1'000'000);
}

TEST_CASE("frames must have the sensor's shape, and values that its pixels can hold") {
  const Scratch scratch;
  const System system = make_system({grid_sensor(1, 2), slopes_sensor(3)}, {1});
  const auto open = [&](const Shape& image, const Values& values, const Shape& slopes) {
    return open_frame_files({scratch.write_array("i.npy", image, values), scratch.write_array("s.npy", slopes, {0.5})},
                            system);
  };
  CHECK(open({2, 2}, {1}, {3})[0].count() == 1);
  CHECK(open({5, 2, 2}, {1}, {5, 3})[1].count() == 5);
  auto files = open({2, 2, 2}, {0, 0, 0, 0, 1, 2, 3, 65535}, {2, 3});
  const auto second = files[0].read(1);
  CHECK(std::string(reinterpret_cast<const char*>(second.data()), second.size()) ==
        bytes_of<std::uint16_t>({1, 2, 3, 65535}));
  check_mentions(input_error_of([&] { open({4, 3}, {1}, {3}); }), {"i.npy is 4 × 3", "2 × 2"});
  check_mentions(input_error_of([&] { open({5, 2, 2}, {1}, {4, 3}); }), {"s.npy has 4 frames", "has 5"});
  check_mentions(input_error_of([&] { open_frame_files({scratch / "i.npy"}, system); }), {"needs 2", "wfs0, wfs1"});
  for (const double value : {-183.0, 65536.0, 0.5, std::nan("")}) {
    check_mentions(input_error_of([&] { open({2, 2}, {1, 1, value, 1}, {3})[0].read(0); }), {"i.npy", "[1, 0]", "u16"});
  }
}

TEST_SUITE_END();

}  // namespace
}  // namespace tau0::testing
