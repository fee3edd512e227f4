add_library(overspill_scheduler STATIC
  src/instructions.cpp
  src/overlap.cpp
  src/packer.cpp
  src/planner.cpp
  src/simulator.cpp
  src/sweep.cpp
  src/task_graph.cpp
  src/uses.cpp
  src/verifier.cpp)
target_include_directories(overspill_scheduler PUBLIC include)
target_link_libraries(overspill_scheduler PRIVATE TBB::tbb)
