// Top-k of a row that streams past a thread block.
//
// A sample gives a bound that a few more than k scores are likely to reach. One pass over the row lists those
// *candidates* in shared memory, in order, and the k highest are found among them. If fewer than k reach the bound, or
// more than the list holds, the same search runs on the row itself. So the sample decides the time, never the result.
#pragma once

#include "kernels/select/runs.cuh"
#include "kernels/select/team.cuh"

namespace ziggs {

class LongRow {
 public:
  __forceinline__ LongRow(const TopkParameters& parameters, Team::Shared& shared, char* memory)
      : parameters_(parameters),
        team_(shared),
        slice_(parameters, blockIdx.x, true),
        stages_{static_cast<u32>(__cvta_generic_to_shared(memory))},
        keys_(reinterpret_cast<u32*>(memory + parameters.stages * blockDim.x * LongStage::run_bytes)),
        columns_(keys_ + parameters.capacity) {}

  __forceinline__ void run() {
    const ScoreRow& row = slice_.row;
    const u32 k = min(parameters_.k, row.length);
#pragma unroll 1
    for (u32 at = k + threadIdx.x; at < parameters_.k; at += blockDim.x) slice_.store(at, lowest_score, -1);
    if (k == 0) return;

    Cut cut{0, 0, k};
    const u32 count = list_candidates(cut);
    if (count >= k && count <= parameters_.capacity) {
      cut.span = make_keys(count) - cut.low;
      const auto key = [&](u32 index) { return keys_[index]; };
      team_.for_each_taken(team_.narrow(cut, count, key), count, key, [&](u32 at, u32 index, u32 own) {
        const u32 column = columns_[index];
        // These two keys stand for several patterns of bits.
        slice_.store(at, own == Keys::zero || own == Keys::nan ? row.bits(column) : Keys::bits(own),
                     slice_.index_of(column));
      });
    } else {
      const auto key = [&](u32 column) { return row.key(column); };
      team_.for_each_taken(
          team_.narrow<8>({0, Keys::nan, k}, row.length, key), row.length, key,
          [&](u32 at, u32 column, u32) { slice_.store(at, row.bits(column), slice_.index_of(column)); });
    }
  }

 private:
  static constexpr int run_scores = streamed_run_bytes / element_bytes;
  using LongStage = Stage<run_scores>;

  /// One score from a scattered place in each equal part of the row, so that no period in the scores misleads.
  __forceinline__ void take_samples(u32 (&bits)[samples_per_thread]) const {
    const u32 part = 0x80000000U / samples_per_thread >> (30 - __clz(static_cast<int>(blockDim.x)));
#pragma unroll
    for (u32 turn = 0; turn < samples_per_thread; ++turn) {
      const u32 index = turn * blockDim.x + threadIdx.x;
      bits[turn] = slice_.row.bits(__umulhi(index * part + __umulhi(index * 0x9e3779b9U, part), slice_.row.length));
    }
  }

  /// A thread reads back only its own samples, so that needs no barrier.
  __forceinline__ u32 sampled_bound(u32 rank, const u32 (&bits)[samples_per_thread]) {
#pragma unroll
    for (u32 turn = 0; turn < samples_per_thread; ++turn)
      keys_[turn * blockDim.x + threadIdx.x] = Keys::key(bits[turn]);
    const auto key = [&](u32 index) { return keys_[index]; };
    const Cut cut = team_.narrow({0, Keys::nan, rank}, samples_per_thread * blockDim.x, key, rank_slack(rank));
    return min(cut.low, Keys::nan - 1);
  }

  __forceinline__ void prefetch(u32 column) const {
    const ScoreRow& row = slice_.row;
    if (row.stride == 1 && column < row.length) ptx::prefetch_to_l2(row.data + u64{column} * score_bytes);
  }

  /// Returns how many there are, or 0 or more than the capacity if it gives up. Sets the cut's low end to their bound.
  /// In the place of its key, each has its bits.
  __forceinline__ u32 list_candidates(Cut& cut) {
    const ScoreRow& row = slice_.row;
    const u32 samples = samples_per_thread * blockDim.x;
    // In a shorter row, k is a larger share.
    const u32 rank = __float2uint_rn(__fdividef(parameters_.slice_columns, row.length) * parameters_.sample_rank);
    if (row.length <= samples || rank >= samples) return 0;

    // Runs start at aligned addresses, so the first may start before the row.
    const u32 skew = row.stride == 1 ? reinterpret_cast<u64>(row.data) % 16 / score_bytes : 0;
    const u32 tile = blockDim.x * run_scores;
    const u32 end = row.length + skew;
    u32 first = threadIdx.x * run_scores - skew;
    u32 turn = 0;
    const auto fill = [&](u32 column) {
      stages_.from_run(turn + Team::warp() * 32).fill<32>(row, column - Team::lane() * run_scores);
    };
    u32 sampled[samples_per_thread];
    take_samples(sampled);
    fill(first);
    prefetch(first + tile);
    cut.low = sampled_bound(rank, sampled);

    u32 count = 0;
    for (u32 done = tile;; done += tile, first += tile) {
      LongStage::wait();
      const LongStage own = stages_.from_run(turn + threadIdx.x);
      turn ^= (parameters_.stages - 1) * blockDim.x;
      if (parameters_.stages == 2 && done < end) fill(first + tile);
      prefetch(first + 2 * tile);
      const auto before = [&](u32 column) {
        return __funnelshift_lc(~0U, 0, max(static_cast<int>(column - first), 0));
      };
      const u32 mask = Run<run_scores>(own).mask_from(bound_of(cut.low)) & before(row.length) & ~before(0);
      const Tally tally = team_.tally(__popc(mask));
      u32 next = count + tally.before + __popc(mask);
      count += tally.all;
      if (count > parameters_.capacity) break;
      for_each_bit_downwards(mask, [&](u32 position) {
        columns_[--next] = first + position;
        keys_[next] = own.own_bits(position);
      });
      if (done >= end) break;
      __syncwarp();
      if (parameters_.stages == 1) fill(first + tile);
    }
    LongStage::wait();
    return count;
  }

  /// Returns the highest.
  __forceinline__ u32 make_keys(u32 count) {
    __syncthreads();
    u32 highest = 0;
#pragma unroll 2
    for (u32 index = threadIdx.x; index < count; index += blockDim.x) {
      highest = max(highest, keys_[index] = Keys::key(keys_[index]));
    }
    return team_.highest(highest);
  }

  const TopkParameters& parameters_;
  Team team_;
  Slice slice_;
  LongStage stages_;
  u32* keys_;
  u32* columns_;
};

}  // namespace ziggs
