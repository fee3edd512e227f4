add_library(overspill_runtime STATIC
  devices/cpu_device.cpp
  devices/cuda_module.cpp
  devices/mpi_library.cpp
  devices/mpi_team.cpp
  devices/selection.cpp
  devices/team.cpp
  devices/work_queue.cpp
  execution/compiler.cpp
  execution/costs.cpp
  execution/counts.cpp
  execution/executor.cpp
  execution/floors.cpp
  execution/machines.cpp
  execution/measurement.cpp
  execution/plan_cache.cpp
  execution/summary.cpp
  importing/model_file.cpp
  importing/read_graph.cpp
  importing/version1.cpp
  ir/graph.cpp
  ir/print.cpp
  models/builtin.cpp
  models/dgcnn.cpp
  models/plain_cnns.cpp
  models/resnet.cpp
  models/layers.cpp
  models/model.cpp
  ops/activation.cpp
  ops/add.cpp
  ops/assign.cpp
  ops/attention.cpp
  ops/batch_norm.cpp
  ops/chain.cpp
  ops/combine.cpp
  ops/concat.cpp
  ops/conv2d.cpp
  ops/convert.cpp
  ops/convolution.cpp
  ops/copy.cpp
  ops/ctc.cpp
  ops/depthwise.cpp
  ops/dropout.cpp
  ops/edge_conv.cpp
  ops/edge_features.cpp
  ops/exchange.cpp
  ops/function.cpp
  ops/halo.cpp
  ops/host.cpp
  ops/instance_norm.cpp
  ops/linear.cpp
  ops/lookup.cpp
  ops/loss.cpp
  ops/matmul.cpp
  ops/max.cpp
  ops/max_pool.cpp
  ops/mean_pool.cpp
  ops/neighbours.cpp
  ops/normalize_rows.cpp
  ops/operator.cpp
  ops/recurrent.cpp
  ops/region.cpp
  ops/registry.cpp
  ops/resample.cpp
  ops/reshape.cpp
  ops/sampling.cpp
  ops/sort.cpp
  ops/strided.cpp
  ops/strided_region.cpp
  ops/sum.cpp
  ops/update.cpp
  ops/yield.cpp
  passes/attention.cpp
  passes/autodiff.cpp
  passes/bundling.cpp
  passes/cast.cpp
  passes/chaining.cpp
  passes/decompose.cpp
  passes/fusion.cpp
  passes/guard.cpp
  passes/hand_back.cpp
  passes/host_layout.cpp
  passes/host_slots.cpp
  passes/layout.cpp
  passes/locality.cpp
  passes/loss.cpp
  passes/optimiser.cpp
  passes/ordering.cpp
  passes/outputs.cpp
  passes/pipeline.cpp
  passes/ranks.cpp
  passes/rewriting.cpp
  passes/slab_axes.cpp
  passes/slab_store.cpp
  passes/slabs.cpp
  passes/slicing.cpp
  passes/tiling.cpp
  passes/yield.cpp
  profiling/analysis.cpp
  profiling/memory_use.cpp
  profiling/profile.cpp
  profiling/report.cpp
  profiling/timeline.cpp
  profiling/trace.cpp
  profiling/what_if.cpp
  training/agreement.cpp
  training/card_room.cpp
  training/checkpoint.cpp
  training/cost_cache.cpp
  training/data.cpp
  training/doctor.cpp
  training/doctor_ranks.cpp
  training/engine.cpp
  training/evaluate.cpp
  training/feeder.cpp
  training/fit.cpp
  training/freezing.cpp
  training/initial_weights.cpp
  training/measured_costs.cpp
  training/plan_text.cpp
  training/runner.cpp
  training/self_test.cpp
  training/shares.cpp
  training/state_dict.cpp
  training/step_plans.cpp
  training/trainer.cpp
  training/job.cpp
  training/resuming.cpp
  training/run_config.cpp
  training/run_folder.cpp
  training/run_logs.cpp
  training/run_settings.cpp
  training/run_state.cpp
  training/training_run.cpp)
add_library(Overspill::overspill ALIAS overspill_runtime)
# The stand-in for CUDA replaces this object when it links.
set_source_files_properties(devices/cuda_module.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_compile_definitions(overspill_runtime PRIVATE OVERSPILL_VERSION="${PROJECT_VERSION}")
target_compile_features(overspill_runtime PUBLIC cxx_std_20)
target_include_directories(overspill_runtime PUBLIC include ../io/public PRIVATE .)
target_link_libraries(overspill_runtime PRIVATE
  overspill_io overspill_kernels_cpu overspill_scheduler
  fmt::fmt nlohmann_json::nlohmann_json TBB::tbb Threads::Threads ${CMAKE_DL_LIBS})

# The report's page is built into the library, with its style and scripts inlined.
function(embed_report_page)
  foreach(part report.css charts.js timeline.js report.js report.html)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS profiling/page/${part})
    file(READ profiling/page/${part} ${part})
  endforeach()
  string(CONFIGURE "${report.html}" page @ONLY)
  file(CONFIGURE OUTPUT generated/report_page.hpp @ONLY
    CONTENT "#pragma once\n#include <string_view>\nconstexpr std::string_view kReportPage = R\"page(@page@)page\";\n")
endfunction()
embed_report_page()

# A stored plan serves only a planner with the same source, built the same way.
function(write_planner_version)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ../scheduler/*pp execution/plan_cache.cpp)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${sources})
  set(hash "${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION} ${CMAKE_CXX_FLAGS} ${CMAKE_SYSTEM_PROCESSOR}")
  foreach(source ${sources})
    file(SHA256 ${source} own)
    string(SHA256 hash "${hash}${own}")
  endforeach()
  string(SUBSTRING ${hash} 0 16 hash)
  file(CONFIGURE OUTPUT generated/planner_version.hpp @ONLY
    CONTENT "#pragma once\n#include <cstdint>\nconstexpr std::uint64_t kPlannerVersion = 0x@hash@;\n")
endfunction()
write_planner_version()
# Only these name the build folder, so ccache can share the others' objects between builds.
set_source_files_properties(execution/plan_cache.cpp profiling/report.cpp PROPERTIES
  COMPILE_OPTIONS "-isystem;${CMAKE_CURRENT_BINARY_DIR}/generated")

if(OVERSPILL_HAS_CUDA)
  add_library(overspill_cuda_device OBJECT
    devices/cuda/device.cpp
    devices/cuda/host_arena.cpp
    devices/cuda/staging_ring.cpp
    devices/cuda/startup.cpp
    devices/cuda/stopwatch.cpp)
  target_include_directories(overspill_cuda_device PRIVATE .)
  target_link_libraries(overspill_cuda_device PRIVATE overspill_cuda_headers)

  add_library(overspill_cuda MODULE)
  target_link_libraries(overspill_cuda PRIVATE
    overspill_cuda_device overspill_cuda_host overspill_cuda_kernels
    CUDA::cudart_static CUDA::cublas cuDNN::cuDNN ${CMAKE_DL_LIBS})
  if(NCCL_INCLUDE_DIR)
    target_sources(overspill_cuda_device PRIVATE devices/cuda/nccl.cpp)
    target_sources(overspill_cuda PRIVATE devices/cuda/nccl_library.cpp)  # The stand-in has its own.
    target_include_directories(overspill_cuda PRIVATE .)
    target_link_libraries(overspill_cuda PRIVATE overspill_cuda_headers Threads::Threads)
  else()
    target_sources(overspill_cuda_device PRIVATE devices/cuda/without_nccl.cpp)
  endif()
  target_link_options(overspill_cuda PRIVATE LINKER:--no-undefined LINKER:--exclude-libs,ALL)
endif()
