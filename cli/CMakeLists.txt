add_library(overspill_commands OBJECT
  arguments.cpp
  budget_sweep.cpp
  commands.cpp
  job.cpp
  main.cpp
  plan_report.cpp
  profile_report.cpp
  progress.cpp
  report.cpp
  run_folder.cpp
  units.cpp)
target_compile_definitions(overspill_commands PRIVATE OVERSPILL_VERSION="${PROJECT_VERSION}")
target_link_libraries(overspill_commands
  PUBLIC Overspill::overspill fmt::fmt
  PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)

add_executable(overspill)
target_link_libraries(overspill PRIVATE overspill_commands)
if(OVERSPILL_HAS_CUDA)
  add_dependencies(overspill overspill_cuda)
endif()
