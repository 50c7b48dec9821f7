// A system in a GPU's memory, as every mode of the CUDA engine has it: its plan, its workspace, two parameter banks and
// two states. All is allocated at once, because nothing can be while a persistent kernel runs.
#pragma once

#include <mutex>
#include <vector>

#include "kernels/cuda/runtime.hpp"
#include "rtc/model/compression/form_banks.hpp"

namespace tau0::gpu {

template <class T>
T* copy_to(Runtime& runtime, const std::vector<T>& values) {
  std::byte* memory = runtime.allocate(values.size() * sizeof(T));
  runtime.upload(memory, std::as_bytes(std::span(values)));
  return reinterpret_cast<T*>(memory);
}

template <class T>
T* zeros_on(Runtime& runtime, std::size_t count) {
  return reinterpret_cast<T*>(copy_to(runtime, std::vector<std::byte>(count * sizeof(T))));
}

class DeviceModel {
 public:
  /// The runtime must outlive it.
  DeviceModel(Runtime& runtime, const System& system, const BandPolicy& policy);

  // As Engine's.
  void fill_matrix(std::uint32_t bank, const Parameters& parameters);
  void prepare(const Parameters& parameters) { filters_.prepare(system_, parameters); }
  void fill_tables(std::uint32_t bank, std::uint32_t matrix_bank, const Parameters& parameters);
  const float* fill_disturbance(std::uint32_t bank, std::span<const float> rows);
  [[nodiscard]] FormBanks::Form compressed(std::uint32_t bank) const;

  /// For the persistent kernel, while it does not run: a low-rank matrix is packed for so many workers. Without this
  /// call, every form of a compressed matrix is held as dense f32.
  void share_among(std::uint32_t workers);

  const BandPlan plan;
  const Precision precision;  ///< With `row_chunks`, of a bank's room. A compressed matrix has that of f32.
  const std::uint32_t row_chunks;
  const std::span<const Band> bands;
  const Workspace workspace;
  std::array<const float*, 2> tables{};
  std::array<const Chunk*, 2> matrices{};
  std::array<const float*, 2> products{};
  std::array<const float*, 2> predictors{};
  std::array<float*, 2> states{};
  ModalArguments modal;
  const MatrixLayout* matrix_layouts = nullptr;  ///< Of each bank.
  float* coefficients = nullptr;

 private:
  void upload(const void* device, std::span<const std::byte> bytes);
  void upload_in_pieces(const void* device, std::span<const std::byte> bytes);
  void upload_rows(const float* device, std::span<const float> rows, std::size_t width);
  void fill_predictor(std::uint32_t bank, const Predictor& predictor);
  void fill_basis(std::uint32_t bank, const ModalControl& parameters);
  void fill_dense(std::uint32_t bank, Precision entries, const Parameters& parameters);
  void fill_low_rank(std::uint32_t bank, const CompressedMatrix& form);
  void describe(std::uint32_t bank, const MatrixLayout& layout);

  Runtime& runtime_;
  const System system_;
  std::size_t matrix_room_;  ///< In chunks.
  std::size_t coefficient_room_ = 0;
  std::uint32_t workers_ = 0;
  FormBanks forms_;
  std::array<MatrixConstants, 2> constants_;
  MatchedFilters filters_;
  std::array<const float*, 2> disturbances_{};
  std::mutex uploads_;  ///< One thread may fill a matrix while another fills the tables.
};

}  // namespace tau0::gpu
