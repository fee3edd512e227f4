#include "training/agreement.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "io/data_set.hpp"
#include "io/text.hpp"
#include "scheduler/verifier.hpp"
#include "training/shares.hpp"

namespace overspill::training {
namespace {

struct Offer {
  Contribution contribution;
  std::uint64_t collectives = 0;  ///< A hash, as is the next.
  std::uint64_t hyperparameters = 0;
  std::int64_t number = 0;
};

std::uint64_t hash_of(const std::vector<scheduler::Collective>& collectives) {
  std::uint64_t hash = 0;
  for (const scheduler::Collective& one : collectives) {
    for (const std::uint64_t word :
         {static_cast<std::uint64_t>(one.kind), one.bytes, std::uint64_t{one.number}})
      hash = kernels::derive_key(hash, word);
  }
  return hash;
}

std::uint64_t hash_of(const ops::StepInputs& inputs) {
  std::uint64_t hash = kernels::derive_key(inputs.seed, inputs.skipped);
  for (const auto& [rate, momentum, decay, beta1, beta2, epsilon, nesterov] : inputs.groups) {
    for (const double figure :
         {rate, momentum, decay, beta1, beta2, epsilon, nesterov ? 1.0 : 0.0, inputs.loss_scale})
      hash = kernels::derive_key(hash, std::bit_cast<std::uint64_t>(figure));
  }
  return hash;
}

void require_agreement(devices::Team& team, const Json& facts) {
  const auto all = team.gather_lists(Json::to_cbor(facts));
  const Json first = Json::from_cbor(all[0]);
  for (std::size_t rank = 1; rank < all.size(); ++rank) {
    const Json other = Json::from_cbor(all[rank]);
    for (const auto& [key, value] : first.items()) {
      if (other.value(key, Json()) == value) continue;
      throw std::invalid_argument(fmt::format(
          "the ranks disagree: '{}' is {:.200} on rank {}, but {:.200} on rank 0", key,
          io::as_shown(other.value(key, Json())).dump(), rank, io::as_shown(value).dump()));
    }
  }
}

}  // namespace

void require_same_job(const Job& job, Json settings, const std::filesystem::path& weights) {
  devices::Team* team = team_of(job.trainer);
  if (team == nullptr) return;
  for (const char* path : {"data", "init", "flags"}) settings.erase(path);
  settings["data"] = settings["fingerprint"];
  settings.erase("fingerprint");
  settings["release"] = OVERSPILL_VERSION;
  settings["starting weights"] =
      weights.empty() ? "drawn" : "of checksum " + io::checksum_of(weights);
  require_agreement(*team, settings);
}

void fail_together(devices::Team* team, const std::function<void()>& work) {
  if (team == nullptr) return work();
  std::string own;  // A letter for its kind, and its message.
  try {
    work();
  } catch (const io::ChangedData& error) {
    own = std::string("c") + error.what();
  } catch (const std::invalid_argument& error) {
    own = std::string("i") + error.what();
  } catch (const std::exception& error) {
    own = std::string("r") + error.what();
  }
  if (!team->any(!own.empty())) return;
  const std::vector<std::string> all = team->gather_lists(own);
  const auto first = std::ranges::find_if_not(all, &std::string::empty);
  const std::string message = fmt::format("rank {}: {}", first - all.begin(), first->substr(1));
  if (first->front() == 'c') throw io::ChangedData(message);
  if (first->front() == 'i') throw std::invalid_argument(message);
  throw std::runtime_error(message);
}

JointStep agree_on_step(devices::Team& team, const execution::CompiledStep& step,
                        const ops::StepInputs& inputs, const Contribution& own) {
  const auto collectives = scheduler::issued_collectives(step.tiled.graph, step.plan);
  const std::vector<Offer> offers =
      team.gather(Offer{own, hash_of(collectives), hash_of(inputs), inputs.number});
  JointStep joint{{.is_first = team.rank() == 0, .is_idle = own.samples == 0}};
  for (int rank = 0; rank < team.size(); ++rank) {
    const Offer& offer = offers[rank];
    if (offer.collectives != offers[0].collectives) {
      try {
        scheduler::verify_same_collectives(team.gather_lists(collectives));
      } catch (const scheduler::UnsafePlan& difference) {
        throw std::invalid_argument(fmt::format(
            "the ranks do not run the same model in the same mode: {}", difference.what()));
      }
    }
    if (offer.number != offers[0].number) {
      throw std::invalid_argument(fmt::format(
          "rank {} is at step {}, but rank 0 at step {}; load a checkpoint on every rank", rank,
          offer.number, offers[0].number));
    }
    if (offer.hyperparameters != offers[0].hyperparameters) {
      throw std::invalid_argument(fmt::format(
          "rank {} has another learning rate, seed or other hyperparameter than rank 0", rank));
    }
    if (rank < team.rank()) joint.share.first_sample += offer.contribution.samples;
    joint.label_weight += offer.contribution.label_weight;
  }
  team.begin_steps();
  return joint;
}

}  // namespace overspill::training
