// Top-k of a row that one warp holds in registers. It searches for a key that exactly k scores reach, or else for the
// k-th score's. Each step compares floats as they are, two at a time in 16 bits, and adds the lanes' counts at once.
#pragma once

#include "kernels/select/scores.cuh"

namespace ziggs {

/// A lane's scores that are certainly among the k highest, and those that tie for the rest.
struct Chosen {
  u32 certain;
  u32 tied;
};

/// Steps down from the highest score by one octave, then two, then four, and halves the range once it has one. That
/// skips the many keys near zero, and never takes more than 40 steps.
template <int count>
__forceinline__ Chosen choose(const Run<count>& run, u32 k) {
  u32 low = 0;                                                          // At least k reach it.
  u32 high = __reduce_max_sync(ptx::all_lanes, run.highest_key()) + 1;  // Fewer do.
  if (high > Keys::nan) {
    const u32 nans = run.mask_of_nans();
    if (__reduce_add_sync(ptx::all_lanes, __popc(nans)) >= k) return {0, nans};
    high = Keys::nan;
  }
  for (u32 step = Keys::octave; (step = min(step, (high - low) / 2)) != 0; step *= 2) {
    const u32 pivot = high - step;
    const u32 reached = run.count_in_warp(pivot);
    if (reached == k) return {run.mask_from(pivot), 0};
    (reached > k ? low : high) = pivot;
  }
  const u32 certain = high == Keys::nan ? run.mask_of_nans() : run.mask_from(high);
  return {certain, run.mask_from(low) & ~certain};
}

template <int count>
__forceinline__ void topk_of_short_rows(const TopkParameters& parameters) {
  __shared__ u16 lists[short_row_warps][32 * count];
  const u32 warp = ptx::uniform(threadIdx.x / 32);
  const u32 lane = threadIdx.x % 32;
  const u32 k = parameters.k;
  ptx::start_dependent_launch();
  ptx::wait_for_prior_launch();
  const u64 number = u64{blockIdx.x} * short_row_warps + warp;
  if (number >= parameters.rows) return;

  // The lowest scores that stand past the row's end lose every tie, so they are taken only to fill it up.
  const ScoreRow row(parameters, number);
  Run<count> run;
  run.load(row, lane * count);
  auto [taken, tied] = choose(run, k);

  const u32 counts = __popc(taken) | __popc(tied) << 16;
  const u32 through = ptx::sum_through_lane(counts);
  u32 position = (through - counts) & 0xffff;
  if (__any_sync(ptx::all_lanes, tied != 0)) {
    const u32 wanted = k - (__shfl_sync(ptx::all_lanes, through, 31) & 0xffff);
    const u32 ties_before = (through - counts) >> 16;
    position += min(ties_before, wanted);
#pragma unroll 1
    for (u32 tie = ties_before; tie < wanted && tied != 0; ++tie, tied &= tied - 1) taken |= tied & -tied;
  }
  list_columns(lists[warp] + position, taken, lane * count);
  __syncwarp();

#pragma unroll 1
  for (u32 at = lane; at < k; at += 32) {
    const u32 column = lists[warp][at];
    const bool real = column < row.length;
    int index = real ? static_cast<int>(column) : -1;
    if (parameters.origins != nullptr) index = parameters.origins[number * parameters.columns + column];
    store_result(parameters.out, number * k + at, real ? row.bits(column) : lowest_score, index);
  }
}

}  // namespace ziggs
