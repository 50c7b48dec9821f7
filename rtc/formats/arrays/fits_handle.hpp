// What the FITS reader and writer share: an owning handle for CFITSIO's files, and its error texts.
#pragma once

#include <fitsio.h>

#include <array>
#include <memory>
#include <string>

namespace tau0 {

struct FitsCloser {
  void operator()(fitsfile* file) const noexcept {
    int status = 0;
    fits_close_file(file, &status);
  }
};
using FitsHandle = std::unique_ptr<fitsfile, FitsCloser>;

inline std::string fits_message(int status) {
  std::array<char, FLEN_STATUS> text{};
  fits_get_errstatus(status, text.data());
  fits_clear_errmsg();
  return text.data();
}

}  // namespace tau0
