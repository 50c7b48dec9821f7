// A dataset of an HDF5 file, or a variable of a MATLAB file of version 7.3, which is one. No other file is opened.
#include <fmt/format.h>
#include <hdf5.h>

#include <algorithm>
#include <array>
#include <exception>

#include "rtc/base/device_code.hpp"
#include "rtc/base/error.hpp"
#include "rtc/formats/arrays/decoder/slab_array.hpp"

namespace tau0 {
namespace {

/// Deflate packs at most 1,032 bytes into one. Past that, a dataset is mostly chunks that were never written.
constexpr std::size_t max_hdf5_ratio = 2000;
constexpr std::size_t max_chunks_per_read = 1024;  // The library takes some kilobytes for each.
constexpr const char* copy_the_dataset = "name the file that holds the data, or copy the data into this one";

/// Owns an identifier of any kind, which is negative after a failure.
class Hdf5Id {
 public:
  explicit Hdf5Id(hid_t id) : id_(id) {}
  Hdf5Id(Hdf5Id&& other) noexcept : id_(std::exchange(other.id_, -1)) {}
  ~Hdf5Id() {
    if (id_ >= 0) H5Idec_ref(id_);
  }
  hid_t operator*() const noexcept { return id_; }

 private:
  hid_t id_;
};

/// Passes on the result of a call that worked. Else it refuses the file with the library's innermost message.
template <class Result>
Result checked(const std::string& name, Result result) {
  if (result >= 0) return result;
  std::string cause;
  const auto keep_first = [](unsigned depth, const H5E_error2_t* error, void* text) -> herr_t {
    if (depth == 0 && error->desc != nullptr) *static_cast<std::string*>(text) = error->desc;
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, keep_first, &cause);
  if (cause.starts_with("truncated file")) refuse_truncated(name);
  if (cause.find("version") != std::string::npos) {
    throw InputError(fmt::format("{} is damaged, or needs an HDF5 library after {}.{}: {}", name, H5_VERS_MAJOR,
                                 H5_VERS_MINOR, excerpt(cause, 200)),
                     R"(save it in the default format, without h5py's libver="latest")");
  }
  refuse_damaged(name, cause);
}

Hdf5Id open_hdf5_file(const InputFile& file) {
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  checked(file.name(), H5PLset_loading_state(0));
  checked(file.name(), H5Lunregister(H5L_TYPE_EXTERNAL));
  const Hdf5Id access(H5Pcreate(H5P_FILE_ACCESS));
  H5Pset_fapl_stdio(*access);                 // The default driver needs a real path, which an unpacked file lacks.
  H5Pset_file_locking(*access, false, true);  // Some network file systems have no locks.
  // The cache of the chunks' index would grow with the stack.
  H5AC_cache_config_t cache{.version = H5AC__CURR_CACHE_CONFIG_VERSION};
  H5Pget_mdc_config(*access, &cache);
  cache.initial_size = cache.min_size = cache.max_size = 1 << 18;
  H5Pset_mdc_config(*access, &cache);
  return Hdf5Id(checked(file.name(), H5Fopen(file.path().c_str(), H5F_ACC_RDONLY, *access)));
}

/// One value, for a scalar.
Shape dataset_shape(const std::string& name, hid_t dataset) {
  const Hdf5Id space(checked(name, H5Dget_space(dataset)));
  std::vector<hsize_t> lengths(static_cast<std::size_t>(checked(name, H5Sget_simple_extent_ndims(*space))));
  if (lengths.empty()) return {H5Sget_simple_extent_type(*space) == H5S_SCALAR ? 1U : 0U};
  checked(name, H5Sget_simple_extent_dims(*space, lengths.data(), nullptr));
  return {lengths.begin(), lengths.end()};
}

/// Asks nothing that would make the library open them.
bool lies_in_other_files(const std::string& name, hid_t dataset) {
  const Hdf5Id creation(checked(name, H5Dget_create_plist(dataset)));
  return H5Pget_layout(*creation) == H5D_VIRTUAL || H5Pget_external_count(*creation) != 0;
}

std::string matlab_class_of(hid_t object) {
  const Hdf5Id attribute(H5Aopen(object, "MATLAB_class", H5P_DEFAULT));
  const Hdf5Id type(H5Aget_type(*attribute));
  const Hdf5Id space(H5Aget_space(*attribute));
  std::array<char, 64> text{};
  if (H5Tget_class(*type) == H5T_STRING && H5Tis_variable_str(*type) == 0 && H5Tget_size(*type) < text.size() &&
      H5Sget_simple_extent_npoints(*space) == 1)
    H5Aread(*attribute, *type, text.data());
  return text.data();
}

/// What an object is, if that is not a full array of real numbers. Empty if it is one, and nothing if it has no
/// numbers.
std::optional<std::string> kind_of(const std::string& name, hid_t object, bool is_from_matlab) {
  const auto has = [&](const char* attribute) { return is_from_matlab && H5Aexists(object, attribute) > 0; };
  if (has("MATLAB_sparse")) return "sparse";
  if (H5Iget_type(object) != H5I_DATASET || has("MATLAB_empty")) return std::nullopt;
  if (is_from_matlab && (matlab_class_of(object) == "char" || matlab_class_of(object) == "string")) return std::nullopt;
  if (has("MATLAB_object_decode")) return "an object";
  const Hdf5Id type(checked(name, H5Dget_type(object)));
  switch (H5Tget_class(*type)) {
    case H5T_INTEGER:
    case H5T_FLOAT:
    case H5T_ENUM: return "";
    case H5T_STRING: return std::nullopt;
    case H5T_COMPOUND: return is_from_matlab ? "complex" : "complex or a table";
    default: return is_from_matlab ? "a cell array" : "a list of other objects";
  }
}

/// Lists a file's arrays, by their paths or, for MATLAB, as its structures' fields.
struct Hdf5Listing {
  std::string name;
  bool is_from_matlab = false;
  std::vector<NamedArray> arrays;
  std::exception_ptr failure;

  void add(hid_t file, std::string path, H5L_type_t link) {
    if (link == H5L_TYPE_SOFT || (is_from_matlab && path.starts_with('#'))) return;
    std::string description = "in another file";
    if (link == H5L_TYPE_HARD) {
      const Hdf5Id object(checked(name, H5Oopen(file, path.c_str(), H5P_DEFAULT)));
      const auto kind = kind_of(name, *object, is_from_matlab);
      if (!kind) return;
      if (!kind->empty()) {
        description = *kind;
      } else if (!lies_in_other_files(name, *object)) {
        const Shape shape = dataset_shape(name, *object);
        description = describe(is_from_matlab ? Shape(shape.rbegin(), shape.rend()) : shape);
      }
    }
    if (is_from_matlab) std::ranges::replace(path, '/', '.');
    const bool is_part = !arrays.empty() && arrays.back().description == "sparse";
    if (!is_part || !path.starts_with(arrays.back().name + ".")) add_array(name, arrays, {path, description});
  }
};

std::vector<NamedArray> arrays_in(const std::string& name, hid_t file, bool is_from_matlab) {
  Hdf5Listing listing{name, is_from_matlab};
  const auto visit = [](hid_t root, const char* path, const H5L_info_t* link, void* context) -> herr_t {
    auto& own = *static_cast<Hdf5Listing*>(context);
    try {
      own.add(root, path, link->type);
    } catch (...) {
      own.failure = std::current_exception();
    }
    return own.failure ? 1 : 0;
  };
  checked(name, H5Lvisit(file, H5_INDEX_NAME, H5_ITER_INC, visit, &listing));
  if (listing.failure) std::rethrow_exception(listing.failure);
  return listing.arrays;
}

class Hdf5Reader final : public SlabArray {
 public:
  Hdf5Reader(const InputFile& file, Hdf5Id dataset, std::optional<MatlabAddress> matlab)
      : SlabArray(file.name(), file.path()), dataset_(std::move(dataset)), type_(type_in_memory()) {
    const Shape stored = dataset_shape(name(), *dataset_);
    const Hdf5Id creation(checked(name(), H5Dget_create_plist(*dataset_)));
    require_filters(*creation);
    std::vector<hsize_t> chunk(stored.size(), 1);
    is_chunked_ = H5Pget_layout(*creation) == H5D_CHUNKED;
    if (is_chunked_) {
      checked(name(), H5Pget_chunk(*creation, static_cast<int>(chunk.size()), chunk.data()));
    } else if (matlab && squeezed(stored).size() > 1) {
      chunk.back() = stored.back();  // MATLAB's first axis is stored fastest.
    }
    const std::size_t item = H5Tget_size(*type_);
    char kind = H5Tget_sign(*type_) == H5T_SGN_NONE ? 'u' : 'i';
    if (H5Tget_class(*type_) == H5T_FLOAT) kind = 'f';
    const Encoding encoding{fmt::format("{}{}", kind, item)};
    if (encoding.item_bytes() == 0 || (std::ranges::count(chunk, 0) > 0 && size_of(stored) > 0))
      refuse_damaged(name(), "its dataset has an impossible type or chunk");
    set_storage(stored, {chunk.begin(), chunk.end()}, encoding, std::move(matlab));
    auto chunk_bytes = static_cast<double>(item);
    for (const hsize_t length : chunk) chunk_bytes *= static_cast<double>(length);
    require_small_piece(name(), "a chunk", chunk_bytes);
    allow_more_memory(4 * static_cast<std::size_t>(chunk_bytes));  // Each filter has a buffer.
    require_written(file, size_of(stored) * item);
  }

 private:
  /// The library converts to it.
  [[nodiscard]] Hdf5Id type_in_memory() const {
    const Hdf5Id stored(checked(name(), H5Dget_type(*dataset_)));
    if (H5Tget_class(*stored) == H5T_FLOAT)
      return Hdf5Id(H5Tcopy(H5Tget_size(*stored) <= sizeof(float) ? H5T_NATIVE_FLOAT : H5T_NATIVE_DOUBLE));
    return Hdf5Id(checked(name(), H5Tget_native_type(*stored, H5T_DIR_ASCEND)));
  }

  void require_filters(hid_t creation) const {
    for (int index = 0; index < H5Pget_nfilters(creation); ++index) {
      std::array<char, 64> label{};
      const H5Z_filter_t filter = H5Pget_filter2(creation, static_cast<unsigned>(index), nullptr, nullptr, nullptr,
                                                 label.size(), label.data(), nullptr);
      if (filter < H5Z_FILTER_RESERVED) continue;
      throw InputError(fmt::format("{} is compressed with the filter {} ({}), which is a plug-in to HDF5", name(),
                                   filter, excerpt(label.data())),
                       "compress it with gzip, as by h5repack -f GZIP=4");
    }
  }

  void require_written(const InputFile& file, std::size_t bytes) const {
    if (H5Dget_storage_size(*dataset_) == 0)
      throw InputError(fmt::format("{} is {}, but none of its values was ever written", name(), describe(shape())));
    if (bytes > max_unpacked_bytes && bytes / max_hdf5_ratio > file.size()) {
      throw InputError(fmt::format("{} is too large: it claims to be {}, which is over 1 GiB and {} times its size",
                                   name(), describe(shape()), max_hdf5_ratio),
                       "resize the dataset to what was written");
    }
  }

  void read_slab(std::size_t axis, std::size_t first, std::size_t count, std::span<std::byte> bytes) override {
    std::vector<hsize_t> lengths(stored_shape().begin(), stored_shape().end());
    lengths[axis] = count;
    const Hdf5Id in_file(checked(name(), H5Dget_space(*dataset_)));
    const Hdf5Id in_memory(H5Screate_simple(static_cast<int>(lengths.size()), lengths.data(), nullptr));
    const auto select = [&](hid_t space, std::size_t from) {
      std::vector<hsize_t> start(lengths.size());
      start[axis] = from;
      if (size_of(stored_shape()) > 1)  // A scalar has no axes to select along.
        checked(name(), H5Sselect_hyperslab(space, H5S_SELECT_SET, start.data(), nullptr, lengths.data(), nullptr));
    };
    const std::size_t step = is_chunked_ ? layers_per_read(axis) : count;
    for (std::size_t done = 0; done < count; done += step) {
      lengths[axis] = std::min(step, count - done);
      select(*in_file, first + done);
      select(*in_memory, done);
      checked(name(), H5Dread(*dataset_, *type_, *in_memory, *in_file, H5P_DEFAULT, bytes.data()));
    }
  }

  [[nodiscard]] std::size_t layers_per_read(std::size_t axis) const {
    std::size_t chunks = max_chunks_per_read;
    for (std::size_t other = 0; other < chunk_shape().size(); ++other)
      chunks /= other == axis ? 1 : divide_up(stored_shape()[other], chunk_shape()[other]);
    return std::max<std::size_t>(chunks, 1) * chunk_shape()[axis];
  }

  Hdf5Id dataset_;  ///< It keeps the file open.
  Hdf5Id type_;
  bool is_chunked_ = false;
};

}  // namespace

std::unique_ptr<ArrayFile> open_hdf5(const InputFile& file, const std::string& array, bool is_from_matlab) {
  const std::string& name = file.name();
  if (is_from_matlab) file.require_size(512 + 48, "its header");
  const Hdf5Id root = open_hdf5_file(file);
  std::optional<MatlabAddress> matlab;
  if (is_from_matlab) matlab.emplace(array);
  std::string plain_path = array;
  std::string& path = matlab ? matlab->variable : plain_path;
  const auto open_path = [&] {
    std::string parts = path;
    if (matlab) std::ranges::replace(parts, '.', '/');
    return Hdf5Id(H5Oopen(*root, parts.c_str(), H5P_DEFAULT));
  };
  // A path that leads to numbers needs no look at the rest of the file, and may pass through links within it.
  if (const Hdf5Id named = open_path(); *named < 0 || !kind_of(name, *named, is_from_matlab)) {
    const std::vector<NamedArray> arrays = arrays_in(name, *root, is_from_matlab);
    path = arrays[pick_array(name, arrays, path)].name;
  }
  Hdf5Id object = open_path();
  const std::string kind = *object < 0 ? "" : kind_of(name, *object, is_from_matlab).value_or("text");
  if (!kind.empty()) refuse_kind(name, path, kind);
  if (*object < 0 || lies_in_other_files(name, *object))
    throw InputError(fmt::format("{}: the data of {} lies in another file", name, excerpt(path)), copy_the_dataset);
  return std::make_unique<Hdf5Reader>(file, std::move(object), std::move(matlab));
}

}  // namespace tau0
