#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

namespace overspill::devices {

/// The processes that train one model, over MPI or torch.distributed. Every rank makes the same
/// exchanges in the same order, one at a time. Each blocks, and throws if another rank has failed
/// or is lost.
class Team {
 public:
  Team(int rank, int size) : rank_(rank), size_(size) {}
  virtual ~Team() = default;
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }

  /// `all` takes every rank's bytes, in rank order.
  virtual void all_gather(std::span<const std::byte> own, std::span<std::byte> all) = 0;
  virtual void all_reduce(std::span<const float> own, std::span<float> sums) = 0;
  /// For a wait outside this class, as in NCCL: throws what an exchange that has waited so long
  /// would. Another thread may call it.
  virtual void check(double waited_seconds) = 0;
  /// Ranks have no more data to open or steps to plan, so none need be waited for as long as
  /// before.
  virtual void begin_steps() {}

  template <class Plain>
  std::vector<Plain> gather(const Plain& own) {
    std::vector<Plain> all(size_);
    all_gather(std::as_bytes(std::span(&own, 1)), std::as_writable_bytes(std::span(all)));
    return all;
  }
  /// Lists of any length, by rank.
  template <class List>
  std::vector<List> gather_lists(List own) {
    const std::vector<std::size_t> lengths = gather(own.size());
    std::size_t longest = 1;
    for (const std::size_t length : lengths) longest = length > longest ? length : longest;
    own.resize(longest);
    List all;
    all.resize(longest * size_);
    all_gather(std::as_bytes(std::span(own)), std::as_writable_bytes(std::span(all)));
    std::vector<List> lists;
    for (auto start = all.begin(); start != all.end(); start += longest)
      lists.emplace_back(start, start + lengths[lists.size()]);
    return lists;
  }
  bool any(bool own);

  /// The ranks on this rank's machine, itself included.
  struct Neighbours {
    int place = 0;
    int count = 1;
    std::string machine;
  };
  /// The first call is an exchange.
  const Neighbours& neighbours();

  /// By the name of each device that has joined, what its back end keeps for the team's life.
  std::map<std::string, std::shared_ptr<void>> joined;

 private:
  int rank_;
  int size_;
  Neighbours neighbours_;
};

/// Marks an error that another rank has caused.
struct FromOtherRank {
  int speaker = 0;  ///< The lowest rank that knows of it, and so should tell the user.
};
template <class Error>
struct RankError : Error, FromOtherRank {
  RankError(const std::string& message, int first) : Error(message), FromOtherRank{first} {}
};

}  // namespace overspill::devices

namespace overspill {

/// What `TrainerOptions::ranks` points to.
struct Ranks {
  int count = 1;
  std::shared_ptr<devices::Team> team;  ///< Null for a plan alone.
  /// The options' batch is that of all ranks. Otherwise each rank's caller passes its own share.
  bool split_batch = true;

  [[nodiscard]] int own() const { return team ? team->rank() : 0; }
};

}  // namespace overspill
