#include "rtc/formats/recording/array_store.hpp"

#include <fmt/format.h>
#include <xxhash.h>

#include "rtc/base/error.hpp"
#include "rtc/formats/arrays/fits_writer.hpp"
#include "rtc/formats/config/arrays.hpp"
#include "rtc/formats/recording/description.hpp"
#include "rtc/model/compressed_matrix.hpp"

namespace tau0::recording {

std::string ArrayStore::keep_parts(const std::string& kind, const Shape& shape,
                                   const std::function<void(const Take&)>& give) {
  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state(XXH3_createState(), XXH3_freeState);
  if (!state) throw std::bad_alloc();
  XXH3_128bits_reset(state.get());
  XXH3_128bits_update(state.get(), shape.data(), shape.size() * sizeof(shape[0]));
  give([&](std::span<const float> part) { XXH3_128bits_update(state.get(), part.data(), part.size_bytes()); });
  const XXH128_hash_t hash = XXH3_128bits_digest(state.get());

  std::string name = fmt::format("{}/{}-{:08x}{:016x}.fits", arrays_name, kind, hash.high64 >> 32, hash.low64);
  if (std::error_code ignored; exists(folder_ / name, ignored)) return name;
  FitsWriter writer(folder_ / name, shape, kind);
  give([&](std::span<const float> part) { writer.append(part); });
  writer.commit();
  return name;
}

std::string ArrayStore::keep(const std::string& kind, const Shape& shape, std::span<const float> values) {
  return values.empty() ? "" : keep_parts(kind, shape, [&](const Take& take) { take(values); });
}

std::string ArrayStore::keep(const std::shared_ptr<const Matrix>& matrix) {
  if (matrix_.array.lock() == matrix) return matrix_.name;
  constexpr std::size_t part_rows = 16;
  std::vector<float> room(part_rows * matrix->slopes());
  std::string name = keep_parts("matrix", {matrix->outputs(), matrix->slopes()}, [&](const Take& take) {
    for (std::size_t first = 0; first < matrix->outputs(); first += part_rows) {
      const std::size_t rows = std::min(part_rows, matrix->outputs() - first);
      take(matrix->rows(first, std::span(room).first(rows * matrix->slopes())));
    }
  });
  matrix_ = {matrix, name};
  return name;
}

std::string ArrayStore::keep(const std::shared_ptr<const CompressedMatrix>& matrix) {
  if (!matrix) return {};
  Recent& recent = shared_["compressed"];
  if (recent.array.lock() == matrix) return recent.name;
  const std::vector<float> array = matrix->to_array();
  recent = {matrix, keep("compressed", {array.size()}, array)};
  return recent.name;
}

std::string ArrayStore::keep_shared(const std::string& kind, const Shape& shape, const SharedArray& array) {
  if (!array) return {};
  Recent& recent = shared_[kind];
  if (recent.array.lock() != array) recent = {array, keep(kind, shape, *array)};
  return recent.name;
}

std::unique_ptr<ArrayFile> open_stored(const std::filesystem::path& folder, const std::string& name) {
  if (std::filesystem::path(name).parent_path() != arrays_name)
    throw InputError(fmt::format("found \"{}\", but needs the name of a file in {}/", name, arrays_name));
  return ArrayFile::open(name, folder);
}

std::vector<float> load_array(const std::filesystem::path& folder, const std::string& name, std::size_t size) {
  const auto file = open_stored(folder, name);
  if (size_of(file->shape()) != size)
    throw InputError(fmt::format("{} has {} values, but needs {}", name, size_of(file->shape()), size));
  std::vector<float> values(size);
  read_finite(*file, values);
  return values;
}

}  // namespace tau0::recording
