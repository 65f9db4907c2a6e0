// A lane's share of a warp's strips. `fragment_row` and `fragment_column` give the layout.
#pragma once

#include "kernels/pipeline/panels.cuh"
#include "kernels/ptx/math.cuh"
#include "kernels/ptx/memory.cuh"

namespace ziggs {

constexpr int strips = shape.warp_strips();

template <Cores>
struct PairOf {
  using Type = u32;
};
template <>
struct PairOf<Cores::scalar> {
  using Type = float2;
};
/// Two neighbouring elements of a left operand.
using Pair = PairOf<shape.cores>::Type;

__forceinline__ void set_pair(u32& pair, float low, float high) { pair = ptx::pack(low, high); }
__forceinline__ void set_pair(float2& pair, float low, float high) { pair = {low, high}; }

/// One strip of a left operand, and of sums, that is so many sixteens of columns wide. A step may lack either dim.
template <int sixteens>
using Fragment = Pair[sixteens > 0 ? 4 * sixteens : 1];
template <int sixteens>
using Sums = float[sixteens > 0 ? 8 * sixteens : 1];

using Scores = Sums<shape.key_pieces()>;
using Outputs = Sums<shape.value_sums() / 16>;
using KeyOutputs = Sums<shape.key_sums() / 16>;
template <Panels panels>
using Held = Fragment<panels.dim / 16>[strips];
using Weights = Fragment<shape.key_pieces()>[strips];

template <class Visit>
__forceinline__ void for_each_score(Visit visit) {
#pragma unroll
  for (int strip = 0; strip < strips; ++strip) {
#pragma unroll
    for (int element = 0; element < 8 * shape.key_pieces(); ++element) visit(strip, element);
  }
}

/// The offset of a lane's row for `ldmatrix`, within 16 x 16 elements whose four matrices go down and then across, or
/// the reverse.
template <Panels panels>
__forceinline__ u32 down_first(u32 lane) {
  return panels.swizzled(lane % 16, lane / 16);
}
template <Panels panels>
__forceinline__ u32 across_first(u32 lane) {
  return panels.swizzled(lane % 8 + lane / 16 * 8, lane / 8 % 2);
}

/// Moves such a row on to the 16-bit elements at (16 * strip, 16 * step).
template <Panels panels>
__forceinline__ u32 matrix_address(u32 row, int strip, int step) {
  return panels.along(row, step * 32) + strip * 16 * panels.row_bytes;
}

}  // namespace ziggs
