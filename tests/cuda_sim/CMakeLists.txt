# Our CUDA back end against the stand-in. Its host code is the very objects that the real module
# links; its kernels are the same sources, compiled for the host.
add_library(overspill_sim_kernels OBJECT production_kernels.cpp)
add_library(overspill_sim_probes OBJECT probe_kernels.cpp)
foreach(target overspill_sim_kernels overspill_sim_probes)
  target_include_directories(${target} PRIVATE .. ${PROJECT_SOURCE_DIR})
  target_link_libraries(${target} PRIVATE overspill_cuda_headers)
  # See access_hooks.cpp. At -O1 each access is still the one that the source makes.
  target_compile_options(${target} PRIVATE
    -O1 -fno-sanitize=address -fsanitize=thread,alignment -fsanitize-recover=alignment
    -Wno-unknown-pragmas -Wno-maybe-uninitialized)
endforeach()

add_library(overspill_sim OBJECT
  access_hooks.cpp
  card.cpp
  cublas.cpp
  cudart.cpp
  cudnn.cpp
  fibres.cpp
  memory.cpp
  streams.cpp
  traffic.cpp)
if(NCCL_INCLUDE_DIR)
  target_sources(overspill_sim PRIVATE nccl.cpp)
endif()
set_target_properties(overspill_sim PROPERTIES UNITY_BUILD OFF)  # Each library has its own `call`.
target_include_directories(overspill_sim PRIVATE .. ${PROJECT_SOURCE_DIR}/runtime)
target_link_libraries(overspill_sim PUBLIC overspill_cuda_headers cuDNN::cuDNN ${CMAKE_DL_LIBS})
set(stand_in overspill_sim overspill_sim_kernels overspill_cuda_host overspill_cuda_device)

add_executable(overspill-cuda-sim banner.cpp)
target_link_libraries(overspill-cuda-sim PRIVATE overspill_commands ${stand_in})

add_executable(overspill-trace-step trace_step.cpp)
target_include_directories(overspill-trace-step PRIVATE .. ${PROJECT_SOURCE_DIR}/runtime)
target_compile_options(overspill-trace-step PRIVATE -O1)
target_link_libraries(overspill-trace-step PRIVATE
  Overspill::overspill overspill_scheduler nlohmann_json::nlohmann_json ${stand_in})

# nvcc's own list of our kernels, to hold the tests to.
get_target_property(kernel_sources overspill_cuda_kernels SOURCES)
add_library(overspill_sim_ptx OBJECT ${kernel_sources})
set_target_properties(overspill_sim_ptx PROPERTIES
  UNITY_BUILD OFF CUDA_PTX_COMPILATION ON CUDA_ARCHITECTURES 75-virtual)
target_link_libraries(overspill_sim_ptx PRIVATE overspill_kernels)
set(ptx_list ${CMAKE_CURRENT_BINARY_DIR}/ptx_files.txt)
file(GENERATE OUTPUT ${ptx_list} CONTENT "$<JOIN:$<TARGET_OBJECTS:overspill_sim_ptx>,\n>\n")

add_executable(overspill-sim-tests
  coverage_test.cpp engines_test.cpp faults_test.cpp harness_test.cpp training_test.cpp)
if(NCCL_INCLUDE_DIR)
  target_sources(overspill-sim-tests PRIVATE nccl_test.cpp)
endif()
target_compile_definitions(overspill-sim-tests PRIVATE OVERSPILL_PTX_LIST="${ptx_list}")
target_link_libraries(overspill-sim-tests PRIVATE overspill_test_cases overspill_sim_probes ${stand_in})
add_dependencies(overspill-sim-tests overspill-cuda-sim overspill_sim_ptx)

add_test(NAME cuda_sim COMMAND overspill-sim-tests "--source-file=*tests/cuda_sim/*")
add_test(NAME runtime_on_cuda_sim COMMAND overspill-sim-tests "--source-file=*tests/runtime/*")
set_tests_properties(cuda_sim runtime_on_cuda_sim PROPERTIES
  ENVIRONMENT OVERSPILL_TEST_DEVICE=cuda
  FAIL_REGULAR_EXPRESSION "test cases: +0 ")
