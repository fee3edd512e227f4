// Ranks as threads of one process, and as processes under mpirun.
#pragma once

#include <barrier>
#include <cstring>
#include <functional>
#include <thread>

#include "devices/team.hpp"
#include "support/command.hpp"

namespace overspill::test {

class ThreadTeam final : public devices::Team {
 public:
  struct Table {
    explicit Table(int size) : barrier(size), offers(size) {}
    std::barrier<> barrier;
    std::vector<const void*> offers;
  };

  ThreadTeam(int rank, std::shared_ptr<Table> table)
      : Team(rank, static_cast<int>(table->offers.size())), table_(std::move(table)) {}

  void all_gather(std::span<const std::byte> own, std::span<std::byte> all) override {
    meet(own.data(), [&](int rank, const void* offer) {
      std::memcpy(&all[rank * own.size()], offer, own.size());
    });
  }
  void all_reduce(std::span<const float> own, std::span<float> sums) override {
    meet(own.data(), [&](int rank, const void* offer) {
      for (std::size_t i = 0; i < own.size(); ++i)
        sums[i] = (rank > 0 ? sums[i] : 0) + static_cast<const float*>(offer)[i];
    });
  }
  void check(double /*waited_seconds*/) override {}

 private:
  void meet(const void* own, const std::function<void(int, const void*)>& take) {
    table_->offers[rank()] = own;
    table_->barrier.arrive_and_wait();
    for (int other = 0; other < size(); ++other) take(other, table_->offers[other]);
    table_->barrier.arrive_and_wait();
  }

  std::shared_ptr<Table> table_;
};

inline std::vector<std::shared_ptr<const Ranks>> thread_ranks(int count) {
  const auto table = std::make_shared<ThreadTeam::Table>(count);
  std::vector<std::shared_ptr<const Ranks>> all(count);
  for (int rank = 0; rank < count; ++rank)
    all[rank] = std::make_shared<Ranks>(Ranks{count, std::make_shared<ThreadTeam>(rank, table)});
  return all;
}

/// The start of a shell line. Its ranks use shared memory and the loopback interface, and no other.
inline const std::string kMpirun =
    "mpirun --allow-run-as-root --oversubscribe --bind-to none --mca btl self,vader --mca pml ob1 "
    "--mca oob_tcp_if_include lo --mca odls_base_sigkill_timeout 0 ";

/// The bundle's machine may have none.
inline bool lacks_mpirun() { return std::system("command -v mpirun >/dev/null") != 0; }

}  // namespace overspill::test
