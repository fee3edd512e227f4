add_executable(overspill-bench budgets.cpp main.cpp packing.cpp predictions.cpp profiling.cpp scaling.cpp workload.cpp
  ${PROJECT_SOURCE_DIR}/cli/units.cpp)
target_include_directories(overspill-bench PRIVATE ${PROJECT_SOURCE_DIR})
target_compile_options(overspill-bench PRIVATE -O1)  # It only calls the library, and compiles sooner.
set_target_properties(overspill-bench PROPERTIES UNITY_BUILD ON)
target_link_libraries(overspill-bench PRIVATE
  Overspill::overspill overspill_scheduler CLI11::CLI11 fmt::fmt)
