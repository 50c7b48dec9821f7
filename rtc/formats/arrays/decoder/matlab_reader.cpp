// A variable of a MATLAB file before version 7.3, or a field of a structure in one, through matio.
#include <fcntl.h>
#include <fmt/format.h>
#include <matio.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstring>

#include "rtc/base/error.hpp"
#include "rtc/formats/arrays/decoder/slab_array.hpp"
#include "rtc/formats/arrays/output.hpp"

namespace tau0 {
namespace {

constexpr std::size_t matlab_header_bytes = 128;
constexpr std::size_t max_variable_bytes = INT_MAX;  // MATLAB's own limit, and matio counts in int.
constexpr const char* save_as_hdf5 = "save it with -v7.3";

using MatlabVariable = std::unique_ptr<matvar_t, void (*)(matvar_t*)>;

std::uint32_t word_in(std::string_view bytes, std::size_t index, bool is_big_endian) {
  std::uint32_t word = 0;
  std::memcpy(&word, &bytes[index * sizeof word], sizeof word);
  return is_big_endian ? __builtin_bswap32(word) : word;
}

bool is_big_endian_matlab(const InputFile& file) {
  return file.bytes_at(matlab_header_bytes - 2, 2) == "MI";
}

/// Where each variable starts, and the last one ends. matio reads past the end of a truncated file without a word.
std::vector<std::size_t> variable_bounds(const InputFile& file, bool is_version_4) {
  std::vector<std::size_t> bounds{is_version_4 ? 0 : matlab_header_bytes};
  const bool is_big_endian = is_version_4 ? word_in(file.bytes_at(0, 4), 0, false) > 52 : is_big_endian_matlab(file);
  while (bounds.back() != file.size()) {
    if (bounds.size() > max_named_arrays)
      throw InputError(fmt::format("{} has over {} arrays, the most for a file", file.name(), max_named_arrays));
    const std::size_t tag_bytes = is_version_4 ? 20 : 8;
    const std::string tag = file.bytes_at(bounds.back(), tag_bytes);
    if (tag.size() < tag_bytes) refuse_truncated(file.name());
    const auto word = [&](std::size_t index) -> double { return word_in(tag, index, is_big_endian); };
    constexpr std::array<double, 10> item_bytes{8, 4, 4, 2, 2, 1};
    const double bytes = is_version_4 ? word(4) + word(1) * word(2) * (word(3) + 1) *
                                                      item_bytes[word_in(tag, 0, is_big_endian) / 10 % 10]
                                      : word(1);
    if (bytes > static_cast<double>(file.size())) refuse_truncated(file.name());
    bounds.push_back(bounds.back() + tag_bytes + static_cast<std::size_t>(bytes));
  }
  return bounds;
}

/// A file without a name that holds this one compressed variable, unpacked. matio would unpack it from its start for
/// each part that is read, and never compare its checksum.
FileDescriptor unpack_variable(const InputFile& file, std::size_t start, std::size_t end) {
  const TemporaryFolder folder;
  FileDescriptor unpacked = create_new_file(folder.path() / "variable.mat");
  std::filesystem::remove_all(folder.path());  // So that nothing stays if this process is killed.
  std::size_t size = 0;
  const auto append = [&](std::string_view bytes) {
    if (const int failure = write_at(unpacked, size, std::as_bytes(std::span(bytes))); failure != 0) {
      throw InputError(fmt::format("cannot unpack {} into {}: {}", file.name(), folder.path().parent_path().string(),
                                   system_message(failure)),
                       "set TMPDIR to a folder with more room");
    }
    size += bytes.size();
  };
  append(file.bytes_at(0, matlab_header_bytes));
  z_stream stream{};
  if (inflateInit(&stream) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, int (*)(z_stream*)> ender(&stream, inflateEnd);
  std::string packed;
  std::string run(1 << 18, '\0');
  std::size_t declared = 0;
  for (std::size_t offset = start + 8, status = Z_OK; status != Z_STREAM_END;) {
    if (stream.avail_in == 0) {
      packed = file.bytes_at(offset, std::min(run.size(), end - offset));
      offset += packed.size();
      stream.next_in = reinterpret_cast<Bytef*>(packed.data());
      stream.avail_in = static_cast<uInt>(packed.size());
    }
    stream.next_out = reinterpret_cast<Bytef*>(run.data());
    stream.avail_out = static_cast<uInt>(run.size());
    status = static_cast<std::size_t>(inflate(&stream, Z_NO_FLUSH));
    if (declared == 0) declared = std::size_t{8} + word_in(run, 1, is_big_endian_matlab(file));
    if (status > Z_STREAM_END || stream.total_out > declared + 8)
      refuse_damaged(file.name(), "a compressed variable cannot be unpacked");
    if (declared > max_variable_bytes)
      throw InputError(file.name() + " is too large: its variable unpacks to over 2 GiB", save_as_hdf5);
    append(std::string_view(run).substr(0, run.size() - stream.avail_out));
  }
  return unpacked;
}

/// As numpy has it. Empty for a class that is no number.
std::string type_of_class(matio_classes type) {
  constexpr std::array<const char*, 10> types{"f8", "f4", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"};
  return type >= MAT_C_DOUBLE && type <= MAT_C_UINT64 ? types.at(type - MAT_C_DOUBLE) : "";
}

Shape variable_shape(const matvar_t& variable) {
  return variable.dims == nullptr ? Shape{0} : Shape(variable.dims, variable.dims + variable.rank);
}

/// Empty for a full array of real numbers.
std::string variable_kind(const matvar_t& variable) {
  if (!type_of_class(variable.class_type).empty()) return variable.isComplex != 0 ? "complex" : "";
  if (variable.class_type == MAT_C_SPARSE) return "sparse";
  if (variable.class_type == MAT_C_STRUCT) return "an array of structures";
  return variable.class_type == MAT_C_CELL ? "a cell array" : "an object";
}

/// A file's arrays, without their values.
class MatlabListing {
 public:
  MatlabListing(std::string name, const std::string& path, std::size_t variables)
      : name_(std::move(name)), file_(Mat_Open(path.c_str(), MAT_ACC_RDONLY), Mat_Close) {
    while (variables_.size() < variables) {
      MatlabVariable variable(file_ ? Mat_VarReadNextInfo(file_.get()) : nullptr, Mat_VarFree);
      if (!variable) refuse_damaged(name_, fmt::format("its variable {} cannot be read", variables_.size() + 1));
      // What has no name is MATLAB's own store of objects.
      if (variable->name != nullptr && *variable->name != 0) add(variable->name, *variable, 0);
      variables_.push_back(std::move(variable));
    }
  }

  struct Place {
    matvar_t* array;
    std::size_t variable;  ///< The one that it is, or is a field of.
  };

  [[nodiscard]] mat_t* file() const noexcept { return file_.get(); }
  /// Sets the name if it was left out.
  Place pick(std::string& wanted) const {
    const std::size_t index = pick_array(name_, arrays_, wanted);
    wanted = arrays_[index].name;
    const std::string kind = variable_kind(*places_[index].array);
    if (!kind.empty()) refuse_kind(name_, wanted, kind);
    return places_[index];
  }

 private:
  // NOLINTNEXTLINE(misc-no-recursion): the depth is limited.
  void add(const std::string& label, matvar_t& array, std::size_t depth) {
    const Shape shape = variable_shape(array);
    if (array.class_type == MAT_C_CHAR || std::ranges::count(shape, 0) > 0) return;
    if (array.class_type == MAT_C_STRUCT && size_of(shape) == 1 && depth < max_array_axes) {
      char* const* labels = Mat_VarGetStructFieldnames(&array);
      for (unsigned index = 0; labels != nullptr && index < Mat_VarGetNumberOfFields(&array); ++index) {
        if (matvar_t* field = Mat_VarGetStructFieldByIndex(&array, index, 0))
          add(label + "." + labels[index], *field, depth + 1);
      }
      return;
    }
    const std::string kind = variable_kind(array);
    add_array(name_, arrays_, {label, kind.empty() ? describe(shape) : kind});
    places_.push_back({&array, variables_.size()});
  }

  std::string name_;
  std::unique_ptr<mat_t, int (*)(mat_t*)> file_;
  std::vector<MatlabVariable> variables_;
  std::vector<NamedArray> arrays_;
  std::vector<Place> places_;
};

class MatlabReader final : public SlabArray {
 public:
  MatlabReader(const InputFile& file, MatlabListing listing, MatlabAddress address)
      : SlabArray(file.name(), file.path()),
        listing_(std::move(listing)),
        array_(listing_.pick(address.variable).array) {
    const Shape own = variable_shape(*array_);
    if (own.empty()) refuse_damaged(name(), "its variable has no shape");
    Shape chunk(own.size(), 1);
    chunk.back() = own[0];  // A part of each column would take a call for each.
    set_storage({own.rbegin(), own.rend()}, chunk, {type_of_class(array_->class_type)}, std::move(address));
    if (size_of(own) > max_variable_bytes)
      throw InputError(fmt::format("{} is too large: it is {}, over 2³¹ values", name(), describe(own)), save_as_hdf5);
    // matio does not say if a value is missing, but then leaves its place as it was.
    std::array<std::uint64_t, 2> last{0, UINT64_MAX};
    for (std::uint64_t& value : last) read_run(size_of(own) - 1, 1, &value);
    if ((last[0] ^ last[1]) % 256 != 0) refuse_damaged(name(), "its variable has fewer values than its shape needs");
  }

 private:
  void read_run(std::size_t first, std::size_t count, void* values) {
    if (Mat_VarReadDataLinear(listing_.file(), array_, values, static_cast<int>(first), 1, static_cast<int>(count)) !=
        0)
      refuse_damaged(name(), "its values cannot be read");
  }

  void read_slab(std::size_t axis, std::size_t first, std::size_t count, std::span<std::byte> bytes) override {
    const Shape& stored = stored_shape();
    if (count == stored[axis]) return read_run(0, size_of(stored), bytes.data());
    const std::size_t runs = size_of({stored.begin(), stored.begin() + static_cast<std::ptrdiff_t>(axis)});
    const std::size_t step = size_of(stored) / runs / stored[axis];
    for (std::size_t run = 0; run < runs; ++run)
      read_run((run * stored[axis] + first) * step, count * step, &bytes[run * (bytes.size() / runs)]);
  }

  MatlabListing listing_;
  matvar_t* array_;
};

}  // namespace

std::unique_ptr<ArrayFile> open_matlab(const InputFile& file, const std::string& array, bool is_version_4) {
  const std::vector<std::size_t> bounds = variable_bounds(file, is_version_4);
  MatlabListing listing(file.name(), file.path(), bounds.size() - 1);
  MatlabAddress address(array);
  const std::size_t variable = listing.pick(address.variable).variable;
  if (is_version_4 || word_in(file.bytes_at(bounds[variable], 4), 0, is_big_endian_matlab(file)) != MAT_T_COMPRESSED)
    return std::make_unique<MatlabReader>(file, std::move(listing), address);
  const FileDescriptor unpacked = unpack_variable(file, bounds[variable], bounds[variable + 1]);
  return std::make_unique<MatlabReader>(
      file, MatlabListing(file.name(), fmt::format("/proc/self/fd/{}", unpacked.get()), 1), address);
}

}  // namespace tau0
