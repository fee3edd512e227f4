#include "training/run_state.hpp"

#include "training/run_settings.hpp"

namespace overspill::training {

RunState RunState::from(const CheckpointInfo& checkpoint) try {
  const Json note = io::from_exact_bytes(Json::parse(checkpoint.note));
  RunState state{upgraded(note.at("settings")),
                 {checkpoint.steps, note.at("epoch"), note.at("loss")},
                 note.at("evaluated_step"),
                 {note.at("first_loss")},
                 note.value("good_step", std::int64_t{0}),
                 note.contains("good_step")};
  LossWatch& losses = state.losses;  // Version 1 has only the first and the last loss.
  losses.recent = note.value("recent_loss", state.last.loss);
  losses.lowest = note.value("lowest_loss", std::min(state.last.loss, losses.first));
  losses.has_run_away = note.value("has_run_away", losses.is_past_limit(state.last.loss));
  return state;
} catch (const Json::exception&) {
  throw std::invalid_argument(
      "--resume: the checkpoint was not saved by overspill train; --init reads its weights");
}

std::string RunState::note() const {
  return dump(io::with_exact_bytes({{"settings", settings},
                                    {"epoch", last.epoch},
                                    {"loss", last.loss},
                                    {"evaluated_step", evaluated_step},
                                    {"first_loss", losses.first},
                                    {"recent_loss", losses.recent},
                                    {"lowest_loss", losses.lowest},
                                    {"has_run_away", losses.has_run_away},
                                    {"good_step", good_step}}));
}

}  // namespace overspill::training
