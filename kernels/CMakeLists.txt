# What the kernels take, and the maths that both back ends share.
add_library(overspill_kernels INTERFACE)
target_include_directories(overspill_kernels INTERFACE include)

add_library(overspill_kernels_cpu STATIC
  cpu/conv_pieces.cpp
  cpu/convolution.cpp
  cpu/launcher.cpp
  cpu/matmul.cpp
  cpu/neighbours.cpp)
target_link_libraries(overspill_kernels_cpu
  PUBLIC overspill_kernels
  PRIVATE oneDNN::oneDNN OpenMP::OpenMP_CXX TBB::tbb)
# Vector types never cross a function call, so their calling convention is of no concern.
target_compile_options(overspill_kernels_cpu PRIVATE -fno-math-errno -Wno-psabi)

if(OVERSPILL_HAS_CUDA)
  add_library(overspill_kernels_cuda STATIC
    cuda/convolution.cpp
    cuda/grid.cu
    cuda/launcher.cpp
    cuda/neighbours.cu
    cuda/products.cpp)
  target_link_libraries(overspill_kernels_cuda
    PUBLIC overspill_kernels CUDA::cudart_static
    PRIVATE CUDA::cublas cuDNN::cuDNN)
endif()
