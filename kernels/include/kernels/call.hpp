#pragma once

#include <functional>
#include <variant>

#include "kernels/attention.hpp"
#include "kernels/batch_norm.hpp"
#include "kernels/chain.hpp"
#include "kernels/ctc.hpp"
#include "kernels/depthwise.hpp"
#include "kernels/edge_conv.hpp"
#include "kernels/elementwise.hpp"
#include "kernels/functions.hpp"
#include "kernels/lookup.hpp"
#include "kernels/loss.hpp"
#include "kernels/many.hpp"
#include "kernels/movement.hpp"
#include "kernels/neighbours.hpp"
#include "kernels/optimizers.hpp"
#include "kernels/pooling.hpp"
#include "kernels/products.hpp"
#include "kernels/ranks.hpp"
#include "kernels/recurrent.hpp"
#include "kernels/reduction.hpp"
#include "kernels/row_norms.hpp"
#include "kernels/sampling.hpp"
#include "kernels/sorting.hpp"
#include "kernels/strided.hpp"

namespace overspill::kernels {

/// The registry of kernels. Each back end visits it, so one that lacks a kernel does not compile.
using Call = std::variant<
    Rectify, RectifyGradient, Add, AddBias, Dropout, CopyColumns, RepeatRows, SumRows,
    MaxRows<DenseRows>, MaxRows<EdgeRows>, MaxRowsGradient, Moments<DenseRows>, Moments<EdgeRows>,
    SumColumns, Many<SumRows>, NormCoefficients, Many<UpdateRunningMoments>, Normalize,
    NormGradientSums, EdgeGradientSums, NormGradient, PooledNormGradient<MaxRowsGradient>,
    PooledNormGradient<MaxPoolGradient>, MaxPool, MaxPoolGradient, AdaptiveMeanPool,
    AdaptiveMeanPoolGradient, MatMul, Convolve, Unfold, Fold, NearestNeighbours, ReverseNeighbours,
    EdgeFeatures, EdgeFeaturesGradient, EdgeWeights, EdgeValues, GatherEdges, GatherWinningEdges,
    EdgeNormGradient, CrossEntropy, ClipFactor, Many<SgdUpdate>, Many<AdamUpdate>, Rearrange, Chain,
    Fill, RowTotals, Attention, AttentionGradient, NormalizeRows, NormalizeRowsGradient, Convert,
    CombineIntegers, ReduceIntegers, ToIndices, Lookup, LookupGradient, MixRows, Depthwise,
    DepthwiseInputGradient, DepthwiseWeightParts, RecurrentCell, RecurrentCellGradient, Ctc,
    FarthestPoints, BallQuery, Sort, JoinRows, Uniform, Assign, GroupCoefficients, CopyBytes,
    JoinRanks>;

/// A kernel whose maths both back ends share; see lanes.hpp.
template <class Kernel>
concept GridKernel = requires(const Kernel& kernel) {
  kernel.grid();
};

/// A grid kernel that is plain scalar code says so in a member `kOneLane`.
template <class Kernel>
concept OneLaneKernel = Kernel::kOneLane;

/// Runs calls in the order given, now or later.
class Launcher {
 public:
  virtual ~Launcher() = default;
  virtual void launch(const Call& call) = 0;
};

/// Runs nothing, but shows the convolutions among the calls to a function.
class Rehearsal final : public Launcher {
 public:
  explicit Rehearsal(std::function<void(const Convolve&)> show) : show_(std::move(show)) {}
  void launch(const Call& call) override {
    if (const auto* convolution = std::get_if<Convolve>(&call)) show_(*convolution);
  }

 private:
  std::function<void(const Convolve&)> show_;
};

}  // namespace overspill::kernels
