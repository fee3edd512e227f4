add_library(overspill_commands OBJECT
  arguments.cpp
  config_file.cpp
  console.cpp
  data_commands.cpp
  data_flags.cpp
  doctor_command.cpp
  evaluation_commands.cpp
  flags.cpp
  launcher.cpp
  main.cpp
  membership.cpp
  metrics_report.cpp
  plan_command.cpp
  plan_report.cpp
  profile_report.cpp
  progress.cpp
  report.cpp
  training_commands.cpp
  units.cpp)
target_compile_definitions(overspill_commands PRIVATE OVERSPILL_VERSION="${PROJECT_VERSION}")
target_include_directories(overspill_commands PRIVATE ${PROJECT_SOURCE_DIR}/runtime)
target_link_libraries(overspill_commands
  PUBLIC Overspill::overspill fmt::fmt
  PRIVATE overspill_io overspill_kernels overspill_scheduler CLI11::CLI11 nlohmann_json::nlohmann_json tomlplusplus::tomlplusplus)
# It only parses and prints, and so builds for a quick compile.
target_compile_options(overspill_commands PRIVATE -O1)

add_executable(overspill)
target_link_libraries(overspill PRIVATE overspill_commands)
if(OVERSPILL_HAS_CUDA)
  add_dependencies(overspill overspill_cuda)
endif()
