// Top-k of a row that a warp or a thread block holds in registers. It searches for a bound that exactly k scores reach,
// or else for the k-th score. Each step compares floats as they are, two at a time in 16 bits, and counts.
#pragma once

#include "kernels/select/groups.cuh"
#include "kernels/select/scores.cuh"

namespace ziggs {

/// A thread's scores that are certainly among the k highest, and those that tie for the rest.
struct Chosen {
  u32 certain;
  u32 tied;
};

template <int count, class Group>
__forceinline__ Chosen choose(const Run<count>& run, Group& group, u32 k) {
  const u32 highest = group.highest(run.highest_key());
  u32 nans = 0;
  if (highest == Keys::nan) {
    nans = run.mask_of_nans();
    if (group.sum(static_cast<u32>(__popc(nans))) >= k) return {0, nans};
  }
  const auto reaching = [&](u32 bound) { return Run<count>::counted(group.sum(run.count_from(bound))); };

  // First the octave. Ever longer steps down from the top find it sooner than halving all the octaves would.
  const u32 top = highest / Keys::octave + 1;
  u32 low = 0;     // At least k reach it.
  u32 high = top;  // Fewer do.
  while (high - low > 1) {
    const u32 pivot = high - min(max(top - high, 1U), (high - low) / 2);
    (reaching(bound_of(pivot * Keys::octave)) >= k ? low : high) = pivot;
  }
  u32 bound = bound_of(low * Keys::octave);
  if (low == Keys::nan / Keys::octave) return {nans, run.mask_from(bound) & ~nans};

  // Then the fraction, from its highest bit. The bits of a negative number fall as it rises.
  const u32 unit = low < Keys::zero / Keys::octave ? -whole_word(1) : whole_word(1);
  bool exact = false;
#pragma unroll(word_scores == 2 && count <= 8 ? 10 : 1)
  for (u32 step = Keys::octave / 2; step != 0 && !exact; step /= 2) {
    const u32 pivot = bound + step * unit;
    const u32 reached = reaching(pivot);
    if (reached >= k) bound = pivot;
    exact = reached == k;
  }
  const u32 from_bound = run.mask_from(bound);
  if (exact) return {from_bound, 0};
  const u32 certain = run.mask_from(bound + unit);
  return {certain, from_bound & ~certain};
}

/// Lists the columns of the certain scores and of the first ties, in order.
template <class Group>
__forceinline__ void list_chosen(u16* list, Chosen chosen, Group& group, u32 first, u32 k) {
  auto [taken, tied] = chosen;
  const Tally tally = group.tally(__popc(taken) | __popc(tied) << 16);
  u32 position = tally.before & 0xffff;
  if (tally.all != k) {
    const u32 wanted = k - (tally.all & 0xffff);
    position += min(tally.before >> 16, wanted);
#pragma unroll 1
    for (u32 tie = tally.before >> 16; tie < wanted && tied != 0; ++tie, tied &= tied - 1) taken |= tied & -tied;
  }
  list_columns(list + position, taken, first);
  group.sync();
}

/// How many of the first lanes' keys come before this lane's: the higher ones, and equal ones in lower lanes.
__forceinline__ u32 place_among_lanes(u32 key, u32 lanes) {
  u32 place = __popc(__match_any_sync(ptx::all_lanes, key) & ((1U << threadIdx.x % 32) - 1));
#pragma unroll 8
  for (u32 other = 0; other < lanes; ++other) place += __shfl_sync(ptx::all_lanes, key, other) > key;
  return place;
}

/// Minus infinity stands past the row's end, where it loses every tie, and so is taken only to fill the row up.
template <int count, class Group>
__forceinline__ void topk_of_held_row(const TopkParameters& parameters, u32 task, Group group, u16* list) {
  const u32 k = parameters.k;
  const Slice slice(parameters, task, Group::whole_block);
  const ScoreRow& row = slice.row;
  const u32 first = group.thread() * count - (Group::whole_block ? row.skew() : 0);
  Run<count> run;
  run.load(row, first);
  Chosen chosen = choose(run, group, k);
  if constexpr (Group::whole_block) chosen.tied &= ~Run<count>::mask_before(0, first);
  list_chosen(list, chosen, group, first, k);

  struct Result {
    u32 bits;
    int index;
  };
  const auto result = [&](u32 at) {
    const u32 column = list[at];
    return column < row.length ? Result{row.bits(column), slice.index_of(column)} : Result{lowest_score, -1};
  };
  if (parameters.sorts) {
    if (group.thread() >= 32) return;
    const Result own = result(min(group.thread(), k - 1));
    const u32 at = place_among_lanes(Keys::key(own.bits), k);
    if (group.thread() < k) slice.store(at, own.bits, own.index);
    return;
  }
  // Few thread blocks share a multiprocessor, so they have several loads under way.
  constexpr u32 batch = Group::whole_block ? 2 : 1;
#pragma unroll 1
  for (u32 at = group.thread(); at < k; at += batch * group.threads()) {
    Result results[batch];
#pragma unroll
    for (u32 next = 0; next < batch; ++next) results[next] = result(next == 0 ? at : min(at + next * group.threads(), k - 1));
#pragma unroll
    for (u32 next = 0; next < batch; ++next) {
      const u32 own = at + next * group.threads();
      if (own < k) slice.store(own, results[next].bits, results[next].index);
    }
  }
}

}  // namespace ziggs
