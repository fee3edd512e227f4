add_executable(overspill-bench out_of_core.cpp)
target_link_libraries(overspill-bench PRIVATE Overspill::overspill CLI11::CLI11 fmt::fmt)
