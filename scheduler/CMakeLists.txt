add_library(overspill_scheduler STATIC
  src/arena.cpp
  src/bound.cpp
  src/instructions.cpp
  src/miniature.cpp
  src/overlap.cpp
  src/packer.cpp
  src/placer.cpp
  src/planner.cpp
  src/prices.cpp
  src/search.cpp
  src/simulator.cpp
  src/sweep.cpp
  src/task_graph.cpp
  src/uses.cpp
  src/verifier.cpp
  src/victims.cpp)
target_include_directories(overspill_scheduler PUBLIC include)
target_link_libraries(overspill_scheduler PRIVATE TBB::tbb)
