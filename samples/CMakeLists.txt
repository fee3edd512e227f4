# This builds with the project, or on its own against an installed Overspill:
#   cmake -S samples -B build-samples -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build-samples
cmake_minimum_required(VERSION 3.22)
project(OverspillSamples LANGUAGES CXX)
if(NOT TARGET Overspill::overspill)
  find_package(Overspill REQUIRED)
endif()

add_executable(overspill-sample-own-model own_model.cpp)
target_link_libraries(overspill-sample-own-model PRIVATE Overspill::overspill)
add_test(NAME sample COMMAND overspill-sample-own-model)
