#define OMPI_SKIP_MPICXX
#include <mpi.h>

#include <vector>

#include "rtc/base/error.hpp"
#include "rtc/server/ranks/loopback.hpp"

namespace tau0::cluster {
namespace {

class MpiSlot final : public Slot {
 public:
  MpiSlot(std::vector<MPI_Request>& requests, unsigned peer, int tag, std::size_t bytes)
      : requests_(requests), index_(requests.size()), peer_(static_cast<int>(peer)), tag_(tag), memory_(bytes) {
    requests.push_back(MPI_REQUEST_NULL);
  }

  [[nodiscard]] std::span<std::byte> bytes() const noexcept override { return memory_.bytes(); }
  [[nodiscard]] bool is_busy() const noexcept override { return has_failed_ || requests_[index_] != MPI_REQUEST_NULL; }

  // NOLINTBEGIN(*MPI-Checker): `progress` completes the requests.
  void send(std::span<const std::byte> message, bool awaits_receiver) noexcept override {
    note((awaits_receiver ? MPI_Issend : MPI_Isend)(message.data(), static_cast<int>(message.size()), MPI_BYTE, peer_,
                                                    tag_, MPI_COMM_WORLD, &requests_[index_]));
  }
  void receive() noexcept override {
    is_receiving_ = true;
    note(MPI_Irecv(bytes().data(), static_cast<int>(bytes().size()), MPI_BYTE, peer_, tag_, MPI_COMM_WORLD,
                   &requests_[index_]));
  }
  // NOLINTEND(*MPI-Checker)

  void note(int code) noexcept { has_failed_ = has_failed_ || code != MPI_SUCCESS; }
  void withdraw() noexcept {
    if (requests_[index_] == MPI_REQUEST_NULL) return;
    if (is_receiving_) MPI_Cancel(&requests_[index_]);
    MPI_Request_free(&requests_[index_]);
  }

 private:
  std::vector<MPI_Request>& requests_;
  std::size_t index_;
  int peer_;
  int tag_;
  Pages memory_;
  bool is_receiving_ = false;
  bool has_failed_ = false;
};

class MpiWorld final : public World {
 public:
  MpiWorld() {
    int level = 0;
    if (MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &level) != MPI_SUCCESS ||
        level < MPI_THREAD_SERIALIZED)
      throw Error("MPI does not start with MPI_THREAD_SERIALIZED");
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);  // Rank 0 has mirrors to look after.
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
    MPI_Comm_size(MPI_COMM_WORLD, &size_);
  }

  [[nodiscard]] unsigned rank() const noexcept override { return static_cast<unsigned>(rank_); }
  [[nodiscard]] unsigned size() const noexcept override { return static_cast<unsigned>(size_); }

  Slot& make_slot(unsigned peer, Tag tag, std::size_t bytes) override {
    if (peer == rank()) return loopback_.make_slot(first_tag_ + static_cast<int>(tag), bytes);
    slots_.push_back(std::make_unique<MpiSlot>(requests_, peer, first_tag_ + static_cast<int>(tag), bytes));
    ended_.resize(slots_.size());
    statuses_.resize(slots_.size());
    return *slots_.back();
  }

  void keep(std::shared_ptr<void> owner) override { kept_.push_back(std::move(owner)); }
  void open_channel() noexcept override { first_tag_ += static_cast<int>(Tag::count); }

  // Open MPI moves messages along only in a call that finds none ended, and tells of them in the next.
  void progress() noexcept override {
    if (collect() == 0) collect();
  }

  void finalize() noexcept override {
    for (const auto& slot : slots_) slot->withdraw();
    MPI_Finalize();
  }
  void barrier() override { require(MPI_Barrier(MPI_COMM_WORLD)); }
  void reduce(std::span<const float> part, std::span<float> sum) override {
    require(MPI_Reduce(part.data(), sum.data(), static_cast<int>(part.size()), MPI_FLOAT, MPI_SUM, 0, MPI_COMM_WORLD));
  }

 private:
  static void require(int code) {
    if (code != MPI_SUCCESS) throw Error("MPI has failed, with code " + std::to_string(code));
  }

  int collect() noexcept {
    int count = 0;
    const int code =
        MPI_Testsome(static_cast<int>(requests_.size()), requests_.data(), &count, ended_.data(), statuses_.data());
    for (std::size_t i = 0; code == MPI_ERR_IN_STATUS && i < static_cast<std::size_t>(count); ++i)
      slots_[static_cast<std::size_t>(ended_[i])]->note(statuses_[i].MPI_ERROR);
    return count;
  }

  int rank_ = 0;
  int size_ = 0;
  int first_tag_ = 0;
  Loopback loopback_;
  std::vector<std::shared_ptr<void>> kept_;
  std::vector<MPI_Request> requests_;
  std::vector<std::unique_ptr<MpiSlot>> slots_;
  std::vector<int> ended_;
  std::vector<MPI_Status> statuses_;
};

}  // namespace

std::unique_ptr<World> open_world() {
  return std::make_unique<MpiWorld>();
}

}  // namespace tau0::cluster
