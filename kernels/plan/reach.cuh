// What the lengths, causality and documents leave of each row, and the token masks at the edges of that.
#pragma once

#include "kernels/plan/parameters.h"
#include "kernels/ptx/warp.cuh"

namespace ziggs {

constexpr bool holds_keys = shape.step == StepKind::key_gradients;

__forceinline__ int held_tokens(const MaskSource& mask) { return holds_keys ? mask.keys : mask.queries; }
__forceinline__ int streamed_tokens(const MaskSource& mask) { return holds_keys ? mask.queries : mask.keys; }
__forceinline__ u32 first_token(const PlanParameters& plan, u32 row) { return row * plan.row_strips * 16; }
/// The streamed token that has a held token's position.
__forceinline__ int level_with(const MaskSource& mask, int token) {
  return holds_keys ? token - mask.query_offset : token + mask.query_offset;
}

/// The streamed tokens that a held one may pair with. It lies within the tensors, whatever the offsets hold.
__forceinline__ Range range_of(const MaskSource& mask, u32 item, int token) {
  Range range{0, token < held_tokens(mask) ? streamed_tokens(mask) : 0};
  if (mask.offsets != nullptr) {
    const int* offsets = mask.offsets + u64{item} * mask.width;
    u32 before = 0;
    for (u32 step = 1U << (31 - __clz(mask.width)); step > 0; step /= 2) {
      if (before + step <= mask.width && offsets[before + step - 1] <= token) before += step;
    }
    if (before == 0 || before == mask.width) return {0, 0};
    range = {max(offsets[before - 1], 0), min(offsets[before], range.end)};
  }
  if (mask.causal && holds_keys) range.begin = max(range.begin, level_with(mask, token));
  if (mask.causal && !holds_keys) range.end = min(range.end, level_with(mask, token) + 1);
  return range.begin < range.end ? range : Range{0, 0};
}

/// Names the token masks of a row.
class RowMasks {
 public:
  __forceinline__ RowMasks(const PlanParameters& plan, u32 row, const RowReach& reach)
      : near_(plan.diagonal_masks(shape)),
        first_(reach.first),
        last_(reach.end - 1),
        diagonal_(max(level_with(plan.mask, first_token(plan, row)), 0) / shape.keys) {}

  __forceinline__ int of_column(int column) const {
    if (column == first_ || column == last_) return near_ + (column == first_ ? 0 : 1);
    return column < diagonal_ ? near_ + 2 : column >= diagonal_ + near_ ? near_ + 3 : column - diagonal_;
  }
  /// One that has the mask, if any does.
  __forceinline__ int column_of(int index) const {
    return index < near_            ? diagonal_ + index
           : index % 2 == near_ % 2 ? first_ + (index - near_) / 2
                                    : last_ - (index - near_) / 2;
  }

 private:
  int near_;
  int first_;
  int last_;
  int diagonal_;
};

/// The bits of a token mask for the lane's first row, in the columns before a token.
__forceinline__ u32 columns_before(int token, int column) {
  const int within = max(min(max(token - column * shape.keys, 0), shape.keys) - fragment_column(ptx::lane(), 0), 0);
  return ((u64{1} << (within / 8 * 4 + min(within % 8, 2))) - 1) & 0x33333333;
}

/// A warp writes one row's reach and token masks.
__forceinline__ void write_reach(const PlanParameters& plan, u32 item, u32 row) {
  static_assert(shape.mask_words() == 1);
  constexpr int most = 0x7fffffff;
  const MaskSource& mask = plan.mask;
  const u32 lane = ptx::lane();
  Range ranges[2 * shape.strips()];
  Range any{most, 0};
  Range all{0, most};
#pragma unroll
  for (int half = 0; half < 2 * shape.strips(); ++half) {
    const u32 token = first_token(plan, row) + 8 * (half & (2 * plan.row_strips - 1)) + fragment_row(lane, 0);
    const Range range = ranges[half] = range_of(mask, item, token);
    if (range.end > 0) any = {min(any.begin, range.begin), max(any.end, range.end)};
    all = {max(all.begin, range.begin), min(all.end, range.end)};
  }
  any = {__reduce_min_sync(ptx::all_lanes, any.begin), __reduce_max_sync(ptx::all_lanes, any.end)};
  all = {__reduce_max_sync(ptx::all_lanes, all.begin), __reduce_min_sync(ptx::all_lanes, all.end)};
  if (any.end == 0) any.begin = 0;

  const auto down = [](int token) { return static_cast<u32>(token) / shape.keys; };
  const auto up = [&](int token) { return down(token + shape.keys - 1); };
  RowReach reach{down(any.begin), up(any.end), up(all.begin), down(all.end), any};
  // Some query attends every token of a document, and a load with nothing to zero is the faster kind.
  if (mask.offsets != nullptr) {
    const int* offsets = mask.offsets + u64{item} * mask.width;
    reach.kept = {max(offsets[0], 0), max(offsets[mask.width - 1], 0)};
  }
  if (reach.kept.end >= streamed_tokens(mask)) reach.kept.end = most;
  const u64 index = u64{item} * plan.rows + row;
  if (lane == 0) plan.reaches[index] = reach;

  const RowMasks masks(plan, row, reach);
  u32* words = plan.token_masks + index * plan.row_masks(shape) * token_mask_words(shape) + lane;
  for (u32 each = 0; each < plan.row_masks(shape); ++each) {
    const int column = masks.column_of(each);
    const auto bits = [&](Range range) {
      return columns_before(range.end, column) & ~columns_before(range.begin, column);
    };
#pragma unroll
    for (int strip = 0; strip < shape.strips(); ++strip, words += 32) {
      *words = bits(ranges[2 * strip]) | bits(ranges[2 * strip + 1]) << 2;
    }
  }
}

}  // namespace ziggs
