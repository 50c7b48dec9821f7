#include "rtc/formats/arrays/fits_writer.hpp"

#include "rtc/formats/arrays/fits_handle.hpp"

namespace tau0 {

constexpr int fits_format_version = 1;

struct FitsWriter::Handle {
  FitsHandle file;
};

FitsWriter::FitsWriter(const std::filesystem::path& path, const Shape& shape, const std::string& content)
    : pending_(path), handle_(std::make_unique<Handle>()) {
  fitsfile* file = nullptr;
  int status = 0;
  check(fits_create_diskfile(&file, pending_.path().c_str(), &status));
  handle_->file.reset(file);
  std::vector<LONGLONG> lengths(shape.rbegin(), shape.rend());
  fits_create_imgll(file, FLOAT_IMG, static_cast<int>(lengths.size()), lengths.data(), &status);
  fits_write_key_lng(file, "TAU0FMT", fits_format_version, "version of tau0's array format", &status);
  check(fits_write_key_str(file, "CONTENT", content.c_str(), "", &status));
}

FitsWriter::~FitsWriter() {
  // Closing would first pad the file to its full size, which for a matrix is gigabytes that nobody wants.
  int status = 0;
  if (handle_->file) fits_modify_key_lng(handle_->file.get(), "NAXIS1", 0, "", &status);
}

void FitsWriter::check(int status) const {
  if (status != 0) fail_to_write(pending_.destination(), fits_message(status), "check that the disk has room");
}

void FitsWriter::append(std::span<const float> values) {
  int status = 0;
  check(fits_write_img(handle_->file.get(), TFLOAT, static_cast<LONGLONG>(written_) + 1,
                       static_cast<LONGLONG>(values.size()), const_cast<float*>(values.data()), &status));
  written_ += values.size();
}

void FitsWriter::commit() {
  int status = 0;
  check(fits_close_file(handle_->file.release(), &status));
  pending_.commit();
}

void write_fits(const std::filesystem::path& path, const Shape& shape, const std::string& content,
                std::span<const float> values) {
  FitsWriter writer(path, shape, content);
  writer.append(values);
  writer.commit();
}

}  // namespace tau0
