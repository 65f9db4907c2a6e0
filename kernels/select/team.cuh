// A thread block that finds the highest of some keys together. All its threads call each function, with equal keys.
#pragma once

#include "kernels/select/groups.cuh"

namespace ziggs {

/// The highest keys are those above `low + span`, and the first `wanted` from `low` to there.
struct Cut {
  u32 low;
  u32 span;
  u32 wanted;

  __forceinline__ bool above(u32 key) const { return key > low + span; }
  __forceinline__ bool within(u32 key) const { return key - low <= span; }
};

class Team : public BlockGroup {
 public:
  static constexpr u32 bins = 256;

  struct alignas(16) Shared {
    u32 histogram[bins];  // From the highest bin down. It is all zeros between passes.
    BlockGroup::Shared of_warps;
    Cut cut;
    u32 excess;  // Of the keys within that cut, those that are not wanted.
  };

  __forceinline__ explicit Team(Shared& shared) : BlockGroup(shared.of_warps), shared_(shared) {
    if (warp() == 0) clear_histogram();
    __syncthreads();
  }

  /// Narrows a cut by 8 bits a pass, until at most `slack` keys within it are not wanted, or all within it are equal.
  /// At least the wanted number must lie within it. Each key counts as its `weight(index)`. A thread reads
  /// `batch` keys at once, which pays where they lie in global memory.
  template <u32 batch = 1, class Key, class Weight>
  __forceinline__ Cut narrow(Cut cut, u32 count, Key key, Weight weight, u32 slack = 0) {
    while (cut.span != 0) {
      const u32 shift = max(24 - __clz(static_cast<int>(cut.span)), 0);
#pragma unroll(batch == 1 ? 2 : 1)
      for (u32 first = threadIdx.x; first < count; first += batch * blockDim.x) {
        u32 keys[batch];
#pragma unroll
        for (u32 turn = 0; turn < batch; ++turn)
          keys[turn] = key(turn == 0 ? first : min(first + turn * blockDim.x, count - 1));
#pragma unroll
        for (u32 turn = 0; turn < batch; ++turn) {
          const u32 index = first + turn * blockDim.x;
          if (index >= count || !cut.within(keys[turn])) continue;
          atomicAdd(shared_.histogram + (bins - 1 - ((keys[turn] - cut.low) >> shift)), weight(index));
        }
      }
      __syncthreads();
      if (ptx::uniform(warp()) == 0) find_bin(cut, shift);
      __syncthreads();
      cut = shared_.cut;
      if (shared_.excess <= slack) break;
    }
    return cut;
  }

  template <u32 batch = 1, class Key>
  __forceinline__ Cut narrow(Cut cut, u32 count, Key key, u32 slack = 0) {
    return narrow<batch>(
        cut, count, key, [](u32) { return 1U; }, slack);
  }

  /// Calls `visit(position, index, key)` for each key that the cut takes, where positions rise with indices.
  template <class Key, class Visit>
  __forceinline__ void for_each_taken(const Cut& cut, u32 count, Key key, Visit visit) {
    const u32 share = (count + blockDim.x - 1) / blockDim.x * 32;
    const u32 begin = min(ptx::uniform(warp()) * share, count);
    const u32 end = min(begin + share, count);
    u32 above = 0;
    u32 reached = 0;
#pragma unroll 2
    for (u32 index = begin + lane(); index < end; index += 32) {
      const u32 found = key(index);
      if (cut.above(found)) ++above;
      if (found >= cut.low) ++reached;
    }
    const u32 ties = WarpGroup::sum(reached - above);
    const u32 above_before = tally_warps(WarpGroup::sum(above)).before;
    const u32 ties_before = min(tally_warps(ties).before, cut.wanted);

    // Ties are taken up to here. At most one warp has to look for the place.
    const u32 wanted = cut.wanted - ties_before;
    const u32 ties_end = wanted == 0 ? begin : wanted >= ties ? end : after_ties(cut, begin, end, key, wanted);
    u32 position = above_before + ties_before;
#pragma unroll 2
    for (u32 first = begin; first < end; first += 32) {
      const u32 index = first + lane();
      const u32 found = key(min(index, end - 1));
      const bool taken = index < end && found >= (index < ties_end ? cut.low : cut.low + cut.span + 1);
      const u32 taken_lanes = __ballot_sync(ptx::all_lanes, taken);
      if (taken) visit(position + __popc(taken_lanes & lower_lanes()), index, found);
      position += __popc(taken_lanes);
    }
  }

 private:
  __forceinline__ static u32 lower_lanes() { return (1U << lane()) - 1; }

  /// The index of a warp's next tie after the wanted ones. There must be one.
  template <class Key>
  __forceinline__ static u32 after_ties(const Cut& cut, u32 first, u32 end, Key key, u32 wanted) {
#pragma unroll 1
    for (;; first += 32) {
      const bool tied = first + lane() < end && cut.within(key(first + lane()));
      const u32 tied_lanes = __ballot_sync(ptx::all_lanes, tied);
      if (__popc(tied_lanes) > wanted) {
        return first + ptx::highest_bit(__ballot_sync(ptx::all_lanes, __popc(tied_lanes & lower_lanes()) <= wanted));
      }
      wanted -= __popc(tied_lanes);
    }
  }

  /// The first lane by which the counts add up to `wanted`, which loses the counts before it.
  template <int lanes>
  __forceinline__ static u32 find_lane(u32 count, u32& wanted) {
    const u32 through = ptx::sum_through_lane<lanes>(count);
    const u32 found = __ffs(static_cast<int>(__ballot_sync(ptx::all_lanes, through >= wanted))) - 1;
    wanted -= __shfl_sync(ptx::all_lanes, through - count, found);
    return found;
  }

  /// One warp narrows the cut to the bin that holds its last wanted key.
  __forceinline__ void find_bin(Cut cut, u32 shift) {
    const u32* histogram = shared_.histogram;
    const uint4 first = reinterpret_cast<const uint4*>(histogram)[2 * lane()];
    const uint4 second = reinterpret_cast<const uint4*>(histogram)[2 * lane() + 1];
    const u32 eight =
        find_lane<32>(first.x + first.y + first.z + first.w + second.x + second.y + second.z + second.w, cut.wanted);
    const u32 bin = 8 * eight + find_lane<8>(histogram[8 * eight + lane() % 8], cut.wanted);
    const u32 skipped = (bins - 1 - bin) << shift;
    if (lane() == 0) {
      shared_.cut = {cut.low + skipped, min(cut.span - skipped, (1U << shift) - 1), cut.wanted};
      shared_.excess = histogram[bin] - cut.wanted;
    }
    __syncwarp();
    clear_histogram();
  }

  __forceinline__ void clear_histogram() {
    reinterpret_cast<uint4*>(shared_.histogram)[lane()] = reinterpret_cast<uint4*>(shared_.histogram)[32 + lane()] = {};
  }

  Shared& shared_;
};

}  // namespace ziggs
