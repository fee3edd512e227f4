#pragma once

#include "arguments.hpp"
#include "devices/mpi_team.hpp"

namespace overspill::cli {

/// This process as one of the ranks that mpirun has started, if it is one.
class Membership {
 public:
  /// Gives the arguments the team and this rank's device. Other ranks than 0 print nothing more.
  void join(const devices::MpiLaunch& launch, Arguments& arguments);
  /// After the command has ended well.
  void finish();
  /// Tells the others of this rank's failure. The first rank to exit ends the job, so this returns
  /// only when it is this one's turn, with what to tell the user.
  std::string fail(const std::exception& failure, const std::string& message, bool is_bad_input);

 private:
  std::shared_ptr<devices::MpiTeam> team_;
  double timeout_seconds_ = 0;
};

/// Whether any rank has caught a signal to stop. With ranks it is an exchange.
bool agrees_to_stop(const RunConfig& config);

}  // namespace overspill::cli
