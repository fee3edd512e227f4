# Sets OVERSPILL_HAS_CUDA. If it is true, enables the language and defines cuDNN::cuDNN.
set(OVERSPILL_HAS_CUDA FALSE)
if(NOT OVERSPILL_CUDA)
  return()
endif()

find_package(CUDAToolkit 12 QUIET)
find_path(CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
find_library(CUDNN_LIBRARY cudnn HINTS ${CUDAToolkit_LIBRARY_DIR})
find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})  # The library is opened at run time.

if(NOT CUDAToolkit_FOUND)
  set(missing "the CUDA Toolkit, 12 or later, was not found")
elseif(NOT CUDNN_INCLUDE_DIR OR NOT CUDNN_LIBRARY)
  set(missing "cuDNN 9 was not found")
endif()
if(missing AND OVERSPILL_CUDA STREQUAL "AUTO")
  message(NOTICE "Building for the CPU only: ${missing}.")
  return()
elseif(missing)
  message(FATAL_ERROR "The CUDA back end is required, but ${missing}.")
endif()

if(NOT NCCL_INCLUDE_DIR)
  message(NOTICE "Building for one card at a time: nccl.h was not found.")
endif()

# Machine code for every generation that the toolkit has, and PTX for any other from Hopper on.
# Ada (8.9) runs the code for 8.6.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(architectures 75-real 80-real 86-real 90)
  if(CUDAToolkit_VERSION VERSION_LESS 13)
    list(PREPEND architectures 60-real 61-real 70-real)
  endif()
  if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8)
    list(APPEND architectures 100-real 120-real)
  endif()
  set(CMAKE_CUDA_ARCHITECTURES ${architectures} CACHE STRING "CUDA architectures")
endif()
if(NOT CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
enable_language(CUDA)
# Before 3.25.2, CMake does not know that nvcc has C++20.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA_STANDARD 20)
add_compile_options($<$<COMPILE_LANGUAGE:CUDA>:-Wno-deprecated-gpu-targets>)

add_library(cuDNN::cuDNN UNKNOWN IMPORTED)
set_target_properties(cuDNN::cuDNN PROPERTIES
  IMPORTED_LOCATION "${CUDNN_LIBRARY}"
  INTERFACE_INCLUDE_DIRECTORIES "${CUDNN_INCLUDE_DIR}")
set(OVERSPILL_HAS_CUDA TRUE)
