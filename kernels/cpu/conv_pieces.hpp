#pragma once

#include <vector>

#include "kernels/products.hpp"

namespace overspill::kernels::cpu {

/// A part of a convolution that is itself a dense convolution: whole images, or a band of one.
struct ConvPiece {
  ConvShape shape;
  Index input_offset;  ///< In elements.
  Index output_offset;
};

/// Cuts a pass into at most `most` pieces, whose results do not overlap. The pieces of a weight
/// gradient are the exception: each gives a term of the sum.
std::vector<ConvPiece> cut_convolution(ConvPass pass, const ConvShape& shape, Index most);

}  // namespace overspill::kernels::cpu
