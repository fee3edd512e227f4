# Highway includes its user again for each instruction set, and the CUDA sources are large enough alone.
set(CMAKE_UNITY_BUILD OFF)

# What the kernels take, and the maths that both back ends share.
add_library(overspill_kernels INTERFACE)
target_include_directories(overspill_kernels INTERFACE include)

add_library(overspill_kernels_cpu STATIC
  cpu/attention.cpp
  cpu/chain.cpp
  cpu/conv_pieces.cpp
  cpu/convolution.cpp
  cpu/launcher.cpp
  cpu/matmul.cpp cpu/narrow_products.cpp
  cpu/neighbours.cpp
  cpu/reverse_neighbours.cpp
  cpu/sort.cpp
  cpu/winograd.cpp)
target_include_directories(overspill_kernels_cpu PRIVATE .)
target_link_libraries(overspill_kernels_cpu
  PUBLIC overspill_kernels
  PRIVATE hwy::hwy oneDNN::oneDNN OpenMP::OpenMP_CXX TBB::tbb)
# Vector types never cross a function call, so their calling convention is of no concern.
target_compile_options(overspill_kernels_cpu PRIVATE -fno-math-errno -fno-trapping-math -Wno-psabi)

# These link none of NVIDIA's libraries, so that the tests can give the same objects a stand-in.
if(OVERSPILL_HAS_CUDA)
  add_library(overspill_cuda_headers INTERFACE)
  target_include_directories(overspill_cuda_headers SYSTEM INTERFACE
    ${CUDAToolkit_INCLUDE_DIRS} ${CUDNN_INCLUDE_DIR} $<$<BOOL:${NCCL_INCLUDE_DIR}>:${NCCL_INCLUDE_DIR}>)
  target_link_libraries(overspill_cuda_headers INTERFACE overspill_kernels)

  add_library(overspill_cuda_host OBJECT cuda/convolution.cpp cuda/launcher.cpp cuda/products.cpp)
  target_link_libraries(overspill_cuda_host PRIVATE overspill_cuda_headers)

  file(GLOB kernel_sources CONFIGURE_DEPENDS cuda/*.cu)
  add_library(overspill_cuda_kernels OBJECT ${kernel_sources})
  target_link_libraries(overspill_cuda_kernels PRIVATE overspill_kernels)
  # A kernel that spills registers or keeps an array in local memory draws a warning.
  target_compile_options(overspill_cuda_kernels PRIVATE -Xptxas=-warn-spills,-warn-lmem-usage)
endif()
