// The running softmax of one strip. A lane has part of two rows, and shares each with the other lanes of its quad.
#pragma once

#include "kernels/engines/fragments.cuh"

namespace ziggs {

/// Each row's weights are exp2((score - reference) * scale). The reference trails the row's maximum. It is raised only
/// when a lane's weights sum to more than `slack`, so the usual step needs no maximum, no shuffle and no rescaling.
struct RunningSoftmax {
  static constexpr float slack = 256;
  /// Finite, so that a row with no live score yet gives zeros and not NaN.
  static constexpr float no_reference = -1e30F;

  float reference[2] = {no_reference, no_reference};
  float sum[2] = {};  // of this lane's weights
};

/// One step's weights for one strip, on trial until they are added to the running softmax.
struct StepWeights {
  float offsets[2];
  float sums[2];

  __forceinline__ void keep_references(const RunningSoftmax& softmax, float scale) {
    offsets[0] = softmax.reference[0] * scale;
    offsets[1] = softmax.reference[1] * scale;
  }

  /// Raises the references to the rows' maxima. `first` says that the outputs are still zero.
  __forceinline__ void raise_references(RunningSoftmax& softmax, Outputs& outputs, Scores& scores, float scale,
                                        bool first) {
    float factors[2];
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      float maximum = softmax.reference[row];
#pragma unroll
      for (int piece = 0; piece < shape.key_pieces(); ++piece) {
        const float* at = scores + 8 * piece + 2 * row;
        maximum = fmaxf(maximum, fmaxf(fmaxf(at[0], at[1]), fmaxf(at[4], at[5])));
      }
      maximum = fmaxf(maximum, __shfl_xor_sync(ptx::all_lanes, maximum, 1));
      maximum = fmaxf(maximum, __shfl_xor_sync(ptx::all_lanes, maximum, 2));
      factors[row] = ptx::exp2((softmax.reference[row] - maximum) * scale);
      softmax.reference[row] = maximum;
      softmax.sum[row] *= factors[row];
    }
    keep_references(softmax, scale);
    if (!first) {
#pragma unroll
      for (int element = 0; element < 8 * shape.value_steps(); ++element) outputs[element] *= factors[element / 2 % 2];
    }
    // The rounding of a large offset would show in the largest weight, or overflow it, so subtract before scaling.
    if (__any_sync(ptx::all_lanes, fmaxf(fabsf(offsets[0]), fabsf(offsets[1])) > 64)) {
#pragma unroll
      for (int element = 0; element < 8 * shape.key_pieces(); ++element) {
        scores[element] -= softmax.reference[element / 2 % 2];
      }
      offsets[0] = offsets[1] = 0;
    }
  }

  /// A weight that is not `kept` still counts in its row's sum.
  template <class Kept>
  __forceinline__ void exponentiate(Fragment<shape.key_pieces()>& weights, const Scores& scores, float scale,
                                    Kept kept) {
    sums[0] = sums[1] = -0.0F;
#pragma unroll
    for (int pair = 0; pair < 4 * shape.key_pieces(); ++pair) {
      const float low = ptx::exp2(fmaf(scores[2 * pair], scale, -offsets[pair % 2]));
      const float high = ptx::exp2(fmaf(scores[2 * pair + 1], scale, -offsets[pair % 2]));
      sums[pair % 2] += low + high;
      set_pair(weights[pair], kept(2 * pair) ? low : 0, kept(2 * pair + 1) ? high : 0);
    }
  }

  __forceinline__ bool too_large() const { return fmaxf(sums[0], sums[1]) > RunningSoftmax::slack; }

  __forceinline__ void add_to(RunningSoftmax& softmax) const {
    softmax.sum[0] += sums[0];
    softmax.sum[1] += sums[1];
  }
};

}  // namespace ziggs
