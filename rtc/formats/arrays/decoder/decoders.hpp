// The readers of tau0-decode, one for each library, and what they share. A process reads one file, on one thread.
#pragma once

#include "rtc/formats/arrays/decoded_file.hpp"

namespace tau0 {

/// Of what a library unpacks at once: a picture, a TIFF page or tile, or an HDF5 chunk.
constexpr std::size_t max_piece_bytes = std::size_t{1} << 28;
constexpr std::size_t max_named_arrays = 10'000;

std::unique_ptr<ArrayFile> open_tiff(InputFile file, const std::string& series);
std::unique_ptr<ArrayFile> open_png(InputFile file);
std::unique_ptr<ArrayFile> open_bmp(InputFile file);
std::unique_ptr<ArrayFile> open_matlab(const InputFile& file, const std::string& array, bool is_version_4);
std::unique_ptr<ArrayFile> open_hdf5(const InputFile& file, const std::string& array, bool is_from_matlab);

/// `cause` may be a library's own words.
[[noreturn]] void refuse_damaged(const std::string& name, std::string_view cause);
[[noreturn]] void refuse_truncated(const std::string& name);
/// `piece` is as in "a page".
void require_small_piece(const std::string& name, const char* piece, double bytes);

/// Raises the limit on this process's memory, which keeps a library from believing a damaged size.
void allow_more_memory(std::size_t bytes);

/// Adds one more to those that a file has.
void add_array(const std::string& name, std::vector<NamedArray>& arrays, NamedArray array);
/// The index of the wanted array, or of the only one if `wanted` is empty.
std::size_t pick_array(const std::string& name, const std::vector<NamedArray>& arrays, const std::string& wanted);

/// Refuses a variable or a dataset that is no full array of real numbers. `kind` is as in "sparse".
[[noreturn]] void refuse_kind(const std::string& name, const std::string& variable, const std::string& kind);

}  // namespace tau0
