// Top-k of a row that a group of threads holds in registers. It searches for a bound that exactly k scores reach,
// or else for the k-th score. Each step compares floats as they are, two at a time in 16 bits, and counts.
// A search that stops early lets the scores that it has not told apart tie.
#pragma once

#include "kernels/select/groups.cuh"
#include "kernels/select/runs.cuh"

namespace ziggs {

/// A thread's scores that are certainly among the k highest, and those that tie for the rest.
struct Chosen {
  u32 certain;
  u32 tied;
};

/// A group that has its answer goes on for the sake of the others in its warp, and its steps then change nothing.
template <int count, class Group>
__forceinline__ Chosen choose(const Run<count>& run, Group& group, u32 k, u32 ignored_bits) {
  const u32 highest = group.highest(run.highest_key());

  // First the octave. Ever longer steps down from the top find it sooner than halving all the octaves would.
  const u32 top = highest / Keys::octave + 1;
  u32 low = 0;     // At least k reach it.
  u32 high = top;  // Fewer do.
  do {
    const u32 pivot = high - min(max(top - high, 1U), (high - low + 1) / 2);
    (run.count_from(bound_of(pivot * Keys::octave), group) >= k ? low : high) = pivot;
  } while (group.any(high - low > 1));

  // Then the fraction, from its highest bit. Infinity has none, and the bits of a negative number fall as it rises.
  const bool infinite = low == Keys::nan / Keys::octave;
  const u32 unit = infinite ? 0 : low < Keys::zero / Keys::octave ? -whole_word(1) : whole_word(1);
  u32 bound = bound_of(low * Keys::octave);
  bool exact = false;
  const auto is_found_at = [&](u32 step) {
    const u32 pivot = bound + step * unit;
    const u32 reached = run.count_from(pivot, group);
    if (reached >= k) bound = pivot;
    exact |= reached == k;
    return !group.any(!exact);
  };
  constexpr u32 first_step = int8_scores ? 128 : Keys::octave / 2;
  const u32 last_step = 1U << ignored_bits;
  if (word_scores == 2 && count <= 16 && ignored_bits == 0) {
#pragma unroll
    for (u32 step = first_step; step != 0; step /= 2) {
      if (is_found_at(step)) break;
    }
  } else {
#pragma unroll 1
    for (u32 step = first_step; step >= last_step; step /= 2) {
      if (is_found_at(step)) break;
    }
  }

  const u32 from_bound = run.mask_from(bound);
  if (!group.any(!exact)) return {from_bound, 0};
  const u32 above = run.mask_from(bound + last_step * unit);
  if (group.any(infinite)) [[unlikely]] {
    const u32 nans = run.mask_of_nans();
    const bool only_nans = group.sum(static_cast<u32>(__popc(nans))) >= k;
    if (infinite) return only_nans ? Chosen{0, nans} : Chosen{nans, from_bound & ~nans};
  }
  return {above, from_bound & ~above};
}

/// Lists the columns of the certain scores and of the first ties, in order.
template <class Group>
__forceinline__ void list_chosen(u16* list, Chosen chosen, Group& group, u32 first, u32 k) {
  auto [taken, tied] = chosen;
  const Tally tally = group.tally(__popc(taken) | __popc(tied) << 16);
  const u32 wanted = k - (tally.all & 0xffff);
#pragma unroll 1
  for (u32 tie = tally.before >> 16; tie < wanted && tied != 0; ++tie, tied &= tied - 1) taken |= tied & -tied;
  u16* end = list + (tally.before & 0xffff) + min(tally.before >> 16, wanted) + __popc(taken);
  for_each_bit_downwards(taken, [&](u32 position) { *--end = first + position; });
  group.sync();
}

/// How many of a group's first keys come before this lane's: the higher ones, and equal ones in lower lanes.
template <u32 lanes>
__forceinline__ u32 place_among_lanes(u32 key, u32 keys) {
  const u32 equal = __match_any_sync(ptx::all_lanes, key) >> LaneGroup<lanes>::first_lane();
  u32 place = __popc(equal & ((1U << threadIdx.x % lanes) - 1));
#pragma unroll 8
  for (u32 other = 0; other < keys; ++other) place += __shfl_sync(ptx::all_lanes, key, other, lanes) > key;
  return place;
}

/// The lowest score stands past the row's end, where it loses every tie, and so is taken only to fill the row up.
template <int count, class Group>
__forceinline__ void topk_of_held_row(const TopkParameters& parameters, u32 task, Group group, Stage<count> stage,
                                      u16* list) {
  const u32 k = parameters.k;
  const Slice slice(parameters, task, Group::whole_block);
  const u32 first_run = group.thread() / Group::lanes * Group::lanes;
  const bool aligned =
      slice.row.stride == 1 && reinterpret_cast<u64>(slice.row.data) % (vector_scores * score_bytes) == 0;
  stage.from_run(first_run).template fill<Group::lanes>(slice.row, first_run * count, aligned);
  stage.wait();
  const Chosen chosen = choose(Run<count>(stage.from_run(group.thread())), group, k, parameters.ignored_bits);
  list_chosen(list, chosen, group, group.thread() * count, k);

  const auto index_of = [&](u32 column) { return column < slice.row.length ? slice.index_of(column) : -1; };
  if (parameters.sorts) {
    if (group.thread() >= 32) return;
    const u32 column = list[min(group.thread(), k - 1)];
    const u32 bits = stage.bits(column);
    const u32 at = place_among_lanes<Group::lanes>(Keys::key(bits), k);
    if (group.thread() < k) slice.store(at, bits, index_of(column));
    return;
  }
#pragma unroll 1
  for (u32 at = group.thread(); at < k; at += group.threads()) {
    const u32 column = list[at];
    slice.store(at, stage.bits(column), index_of(column));
  }
}

}  // namespace ziggs
