add_executable(overspill-bench budgets.cpp main.cpp packing.cpp predictions.cpp workload.cpp)
target_compile_options(overspill-bench PRIVATE -O1)  # It only calls the library, and compiles sooner.
target_link_libraries(overspill-bench PRIVATE
  Overspill::overspill overspill_scheduler CLI11::CLI11 fmt::fmt)
