// Top-k of a row, or of a slice of one, by a thread block.
//
// A sample gives a bound that a few more than k scores are likely to reach. One pass over the row lists those
// *candidates* in shared memory, in order, and the k highest are found among them. If fewer than k reach the bound, or
// more than the list holds, the same search runs on the row itself. So the sample decides the time, never the result.
#pragma once

#include "kernels/select/scores.cuh"
#include "kernels/select/team.cuh"

namespace ziggs {

class LongRow {
 public:
  __forceinline__ LongRow(const TopkParameters& parameters, Team::Shared& shared, u32* list)
      : parameters_(parameters),
        team_(shared),
        row_(parameters, blockIdx.x / parameters.slices),
        keys_(list),
        columns_(list + parameters.capacity) {
    const u32 skipped = min(first_column(), row_.length);
    row_.data += skipped * row_.stride * score_bytes;
    row_.length = min(row_.length - skipped, parameters.slice_columns);
  }

  __forceinline__ void run() {
    const u32 k = min(parameters_.k, row_.length);
    for (u32 at = k + threadIdx.x; at < parameters_.k; at += blockDim.x) store(at, lowest_score, -1);
    if (k == 0) return;

    Cut cut{0, 0, k};
    const u32 count = list_candidates(cut);
    if (count >= k && count <= parameters_.capacity) {
      const auto key = [&](u32 index) { return keys_[index]; };
      team_.for_each_taken(team_.narrow(cut, count, key), count, key, [&](u32 at, u32 index, u32 own) {
        const u32 column = columns_[index];
        // These two keys stand for several patterns of bits.
        store(at, own == Keys::zero || own == Keys::nan ? row_.bits(column) : Keys::bits(own), index_of(column));
      });
    } else {
      const auto key = [&](u32 column) { return row_.key(column); };
      team_.for_each_taken(team_.narrow({0, Keys::nan, k}, row_.length, key), row_.length, key,
                           [&](u32 at, u32 column, u32) { store(at, row_.bits(column), index_of(column)); });
    }
  }

 private:
  static constexpr int run_scores = 16 * word_scores;

  __forceinline__ u32 first_column() const { return blockIdx.x % parameters_.slices * parameters_.slice_columns; }

  __forceinline__ int index_of(u32 column) const {
    if (parameters_.origins == nullptr) return static_cast<int>(first_column() + column);
    return parameters_.origins[u64{blockIdx.x} * parameters_.columns + column];
  }

  __forceinline__ void store(u32 at, u32 bits, int index) const {
    store_result(parameters_.out, u64{blockIdx.x} * parameters_.k + at, bits, index);
  }

  /// Takes one score from a scattered place in each equal part of the row, so that no period in the scores misleads it.
  __forceinline__ u32 sampled_bound(const SampleBound& bound, u32 samples) {
    const u32 part = 0x80000000U / samples * 2;
#pragma unroll
    for (u32 turn = 0; turn < samples_per_thread; ++turn) {
      const u32 index = turn * blockDim.x + threadIdx.x;
      keys_[index] = row_.key(__umulhi(index * part + __umulhi(index * 0x9e3779b9U, part), row_.length));
    }
    // A thread reads back only its own samples.
    const auto key = [&](u32 index) { return keys_[index]; };
    return min(team_.narrow({0, Keys::nan, bound.rank}, samples, key, bound.slack).low, Keys::nan - 1);
  }

  /// Returns how many there are, or 0 or more than the capacity if it gives up. Sets the cut's range to theirs.
  __forceinline__ u32 list_candidates(Cut& cut) {
    const u32 samples = samples_per_thread * blockDim.x;
    const SampleBound bound(cut.wanted, row_.length, samples);
    const bool lists_all = row_.length <= parameters_.capacity;
    if (!lists_all && (bound.rank >= samples || u64{bound.rank} * (row_.length / samples) > parameters_.capacity)) {
      return 0;
    }

    // Runs start at aligned addresses, so the first may start before the row.
    const u32 skew = row_.stride == 1 ? reinterpret_cast<u64>(row_.data) % 16 / score_bytes : 0;
    const u32 tile = blockDim.x * run_scores;
    u32 first = threadIdx.x * run_scores - skew;
    Run<run_scores> run;
    run.load(row_, first);
    if (!lists_all) cut.low = sampled_bound(bound, samples);

    u32 count = 0;
    u32 highest = 0;
    for (u32 done = 0; done < row_.length + skew; done += tile, first += tile) {
      const u32 mask = run.mask_from(cut.low) & run.mask_inside(row_, first);
      if (done + tile < row_.length + skew) run.load(row_, first + tile);
      const u32 through = ptx::sum_through_lane(__popc(mask));
      const Team::Sums sums = Team::sums(team_.exchange({through}).x);
      const u32 begin = count + sums.before;
      count += sums.all;
      if (count > parameters_.capacity) return count;
      list_columns(columns_ + begin + through - __popc(mask), mask, first);
      const u32 end = begin + __shfl_sync(ptx::all_lanes, through, 31);
      __syncwarp();
      // Registers cannot be indexed, but the cache still has these scores.
#pragma unroll 1
      for (u32 index = begin + Team::lane(); index < end; index += 32) {
        highest = max(highest, keys_[index] = row_.key(columns_[index]));
      }
    }
    cut.span = team_.highest(highest) - cut.low;
    return count;
  }

  const TopkParameters& parameters_;
  Team team_;
  ScoreRow row_;
  u32* keys_;
  u32* columns_;
};

}  // namespace ziggs
