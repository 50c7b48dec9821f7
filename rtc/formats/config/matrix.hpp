// Reads a reconstructor from an array.
#pragma once

#include <memory>
#include <string>

#include "rtc/formats/config/conventions.hpp"
#include "rtc/model/parameters.hpp"

namespace tau0 {

enum class MatrixStorage {
  in_file,    ///< If it can be. Its values are then checked as it is packed, and it is good for packing once.
  in_memory,  ///< For a loop that may pack it again, or record it, when the file has changed.
};

/// Some slopes, by their rising numbers; empty for all.
using Columns = std::vector<std::size_t>;

/// `where` goes in front of any error message.
std::shared_ptr<const Matrix> read_matrix(const std::string& where, const std::shared_ptr<ArrayFile>& file,
                                          const System& system, const Conventions& conventions, MatrixStorage storage,
                                          const Columns& columns = {});
/// For one in tau0's own order and sign.
std::shared_ptr<const Matrix> read_matrix(const std::string& where, const std::shared_ptr<ArrayFile>& file,
                                          const System& system, bool is_transposed, MatrixStorage storage);

}  // namespace tau0
