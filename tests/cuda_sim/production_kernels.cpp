#include "cuda_sim/dialect.hpp"

// A file that is missing here fails to link.
#include "kernels/cuda/grid.cu"
#include "kernels/cuda/neighbours.cu"
#include "kernels/cuda/reverse_neighbours.cu"
