#include "cuda_sim/dialect.hpp"

// A file that is missing here fails to link.
#include "kernels/cuda/attention.cu"
#include "kernels/cuda/chain.cu"
#include "kernels/cuda/grid.cu"
#include "kernels/cuda/neighbours.cu"
#include "kernels/cuda/reverse_neighbours.cu"
#include "kernels/cuda/rows.cu"
#include "kernels/cuda/sort.cu"
#include "kernels/cuda/transpose.cu"
#include "kernels/cuda/tree.cu"
