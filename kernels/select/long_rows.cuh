// Top-k of a row that streams past a thread block.
//
// A sample gives a bound that a few more than k scores are likely to reach. One pass over the row lists those
// *candidates* in shared memory, in order, and the k highest are found among them. If fewer than k reach the bound, or
// more than the list holds, the same search runs on the row itself. So the sample decides the time, never the result.
#pragma once

#include "kernels/ptx/memory.cuh"
#include "kernels/select/scores.cuh"
#include "kernels/select/team.cuh"

namespace ziggs {

class LongRow {
 public:
  __forceinline__ LongRow(const TopkParameters& parameters, Team::Shared& shared, u32* list)
      : parameters_(parameters),
        team_(shared),
        slice_(parameters, blockIdx.x, true),
        keys_(list),
        columns_(list + parameters.capacity) {}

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
        slice_.store(at, own == Keys::zero || own == Keys::nan ? row.bits(column) : Keys::bits(own), slice_.index_of(column));
      });
    } else {
      const auto key = [&](u32 column) { return row.key(column); };
      team_.for_each_taken(team_.narrow({0, Keys::nan, k}, row.length, key), row.length, key,
                           [&](u32 at, u32 column, u32) { slice_.store(at, row.bits(column), slice_.index_of(column)); });
    }
  }

 private:
  static constexpr int run_scores = 16 * word_scores;
  using LongRun = Run<run_scores>;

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
  __forceinline__ u32 sampled_bound(const SampleBound& bound, const u32 (&bits)[samples_per_thread]) {
#pragma unroll
    for (u32 turn = 0; turn < samples_per_thread; ++turn) keys_[turn * blockDim.x + threadIdx.x] = Keys::key(bits[turn]);
    const auto key = [&](u32 index) { return keys_[index]; };
    const Cut cut = team_.narrow({0, Keys::nan, bound.rank}, samples_per_thread * blockDim.x, key, bound.slack);
    return min(cut.low, Keys::nan - 1);
  }

  __forceinline__ void prefetch(u32 column) const {
    const ScoreRow& row = slice_.row;
    if (row.stride == 1 && column < row.length) ptx::prefetch_to_l2(row.data + u64{column} * score_bytes);
  }

  /// Returns how many there are, or 0 or more than the capacity if it gives up. Sets the cut's low end to their bound.
  /// In the place of its key, each has the word that held it.
  __forceinline__ u32 list_candidates(Cut& cut) {
    const ScoreRow& row = slice_.row;
    const u32 samples = samples_per_thread * blockDim.x;
    const SampleBound bound(cut.wanted, row.length, samples);
    if (row.length <= samples || bound.rank >= samples || bound.expected > parameters_.capacity) return 0;

    const u32 tile = blockDim.x * run_scores;
    const u32 end = row.length + row.skew();
    u32 first = threadIdx.x * run_scores - row.skew();
    u32 sampled[samples_per_thread];
    take_samples(sampled);
    LongRun next;
    next.load(row, first);
#pragma unroll 1
    for (u32 ahead = 1; ahead <= parameters_.prefetched_tiles; ++ahead) prefetch(first + ahead * tile);
    cut.low = sampled_bound(bound, sampled);

    u32 count = 0;
    for (u32 done = 0; done < end; done += tile, first += tile) {
      const LongRun run = next;
      if (done + tile < end) next.load(row, first + tile);
      if (parameters_.prefetched_tiles != 0) prefetch(first + (parameters_.prefetched_tiles + 1) * tile);
      const u32 inside = LongRun::mask_before(row.length, first) & ~LongRun::mask_before(0, first);
      const u32 mask = run.mask_from(bound_of(cut.low)) & inside;
      const Tally tally = team_.tally(__popc(mask));
      const u32 position = count + tally.before;
      count += tally.all;
      if (count > parameters_.capacity) break;
      run.list_words(keys_ + position, mask);
      list_columns(columns_ + position, mask, first);
    }
    return count;
  }

  /// Returns the highest.
  __forceinline__ u32 make_keys(u32 count) {
    __syncthreads();
    u32 highest = 0;
#pragma unroll 2
    for (u32 index = threadIdx.x; index < count; index += blockDim.x) {
      const u32 half = (columns_[index] + slice_.row.skew()) % word_scores;
      highest = max(highest, keys_[index] = Keys::key(keys_[index] >> 16 * half));
    }
    return team_.highest(highest);
  }

  const TopkParameters& parameters_;
  Team team_;
  Slice slice_;
  u32* keys_;
  u32* columns_;
};

}  // namespace ziggs
