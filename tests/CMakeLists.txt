find_package(doctest REQUIRED)
find_package(JPEG REQUIRED)

set(CMAKE_UNITY_BUILD ON)

add_library(overspill_test_cases OBJECT
  cli/command_test.cpp
  cli/data_test.cpp
  cli/evaluation_test.cpp
  cli/mishap_test.cpp
  cli/plan_test.cpp
  cli/profile_test.cpp
  cli/ranks_test.cpp
  cli/resume_test.cpp
  cli/stored_versions_test.cpp
  cli/units_test.cpp
  io/data_set_test.cpp
  io/geometry_binary_test.cpp
  io/geometry_text_test.cpp
  io/image_test.cpp
  io/mixed_files_test.cpp
  io/prepare_clouds_test.cpp
  io/prepare_images_test.cpp
  io/safetensors_test.cpp
  io/sampling_test.cpp
  io/shard_test.cpp
  kernels/attention_cases.cpp
  kernels/conformance_test.cpp
  kernels/cpu_convolution_test.cpp
  kernels/depthwise_cases.cpp
  kernels/edge_conv_cases.cpp
  kernels/general_cases.cpp
  kernels/narrow_test.cpp
  kernels/norm_cases.cpp
  kernels/point_cases.cpp
  kernels/rig.cpp
  kernels/search_cases.cpp
  kernels/sequence_cases.cpp
  kernels/simple_cases.cpp
  kernels/window_cases.cpp
  runtime/checkpoint_test.cpp
  runtime/fit_test.cpp
  runtime/fusion_test.cpp
  runtime/gradient_test.cpp
  runtime/host_task_test.cpp
  runtime/import_test.cpp
  runtime/invariants_test.cpp
  runtime/measurement_test.cpp
  runtime/model_test.cpp
  runtime/options_test.cpp
  runtime/own_loss_test.cpp
  runtime/passes_test.cpp
  runtime/plan_cache_test.cpp
  runtime/plan_quality_test.cpp
  runtime/precision_test.cpp
  runtime/profile_test.cpp
  runtime/ranks_test.cpp
  runtime/runner_test.cpp
  runtime/slabs_test.cpp
  runtime/trainer_test.cpp
  scheduler/bound_test.cpp
  scheduler/collective_test.cpp
  scheduler/packer_test.cpp
  scheduler/planner_test.cpp
  scheduler/verifier_test.cpp
  scheduler/yield_test.cpp
  support/files.cpp
  support/main.cpp
  support/models.cpp
  ${PROJECT_SOURCE_DIR}/cli/units.cpp)
# Each folder's tests use other namespaces, so a unity build joins them by folder.
set_target_properties(overspill_test_cases PROPERTIES UNITY_BUILD_MODE GROUP)
set(folders scheduler kernels io runtime cli)
foreach(folder ${folders})
  file(GLOB sources ${folder}/*.cpp)
  set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${folder})
endforeach()
# Tests reach private headers too.
target_include_directories(overspill_test_cases PUBLIC . ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/runtime)
target_compile_definitions(overspill_test_cases PUBLIC DOCTEST_CONFIG_SUPER_FAST_ASSERTS)
# They do little arithmetic of their own, so they build for a quick compile.
target_compile_options(overspill_test_cases PUBLIC -O1)
target_link_libraries(overspill_test_cases PUBLIC
  Overspill::overspill overspill_io overspill_kernels_cpu overspill_scheduler overspill_hdf5
  doctest::doctest fmt::fmt JPEG::JPEG nlohmann_json::nlohmann_json TBB::tbb ZLIB::ZLIB)

add_executable(overspill-tests)
target_link_libraries(overspill-tests PRIVATE overspill_test_cases)
add_dependencies(overspill-tests overspill)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/share)
file(GLOB fixtures CONFIGURE_DEPENDS fixtures/*.tar.gz)
foreach(fixture ${fixtures})
  configure_file(${fixture} ${PROJECT_BINARY_DIR}/share/ COPYONLY)
endforeach()

add_executable(overspill-odd-names reports/odd_names.cpp)
target_link_libraries(overspill-odd-names PRIVATE Overspill::overspill)

# scripts/fuzz builds and runs this. It is here to be compiled and linted with the rest.
add_library(overspill_fuzz_targets OBJECT fuzz/readers.cpp)
target_include_directories(overspill_fuzz_targets PRIVATE . ${PROJECT_SOURCE_DIR})
target_compile_options(overspill_fuzz_targets PRIVATE -O0)
target_link_libraries(overspill_fuzz_targets PRIVATE overspill_io fmt::fmt)

# Each public header, as the only thing in a unit.
set(public_folders ${PROJECT_SOURCE_DIR}/runtime/include ${PROJECT_SOURCE_DIR}/io/public)
list(TRANSFORM public_folders APPEND /overspill/*.hpp OUTPUT_VARIABLE patterns)
file(GLOB public_headers CONFIGURE_DEPENDS ${patterns})
add_library(overspill_headers_alone OBJECT)
foreach(header ${public_headers})
  get_filename_component(name ${header} NAME_WE)
  file(CONFIGURE OUTPUT alone/${name}.cpp CONTENT "#include <overspill/${name}.hpp>\n")
  target_sources(overspill_headers_alone PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/alone/${name}.cpp)
endforeach()
target_include_directories(overspill_headers_alone PRIVATE ${public_folders})
set_target_properties(overspill_headers_alone PROPERTIES UNITY_BUILD OFF EXPORT_COMPILE_COMMANDS OFF)

foreach(folder ${folders})
  add_test(NAME ${folder} COMMAND overspill-tests "--source-file=*tests/${folder}/*")
  set_tests_properties(${folder} PROPERTIES FAIL_REGULAR_EXPRESSION "test cases: +0 ")
endforeach()

if(NOT OVERSPILL_SANITIZE)
  add_test(NAME installed COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/installed ${PROJECT_BINARY_DIR})
endif()

# ThreadSanitizer's runtime would clash with the stand-in's hooks, and it has one thread anyway.
if(OVERSPILL_HAS_CUDA AND NOT OVERSPILL_SANITIZE STREQUAL "thread")
  add_subdirectory(cuda_sim)
endif()
