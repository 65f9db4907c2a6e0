// Top-k of a row that streams past a thread block, or in parts past the thread blocks of a cluster.
//
// A sample gives a bound that a few more than k scores are likely to reach. One pass over the row lists those
// *candidates* in shared memory, in order, and the k highest are found among them. If fewer than k reach the bound, or
// more than the list holds, the same search runs on the row itself. So the sample decides the time, never the result.
#pragma once

#include "kernels/ptx/cluster.cuh"
#include "kernels/select/runs.cuh"
#include "kernels/select/team.cuh"

namespace ziggs {

template <RowStream stream>
class LongRow {
 public:
  __forceinline__ LongRow(const TopkParameters& parameters, Team::Shared& shared, char* memory)
      : parameters_(parameters),
        team_(shared),
        slice_(parameters, blockIdx.x / parts(), true),
        stages_{static_cast<u32>(__cvta_generic_to_shared(memory))},
        keys_(reinterpret_cast<u32*>(memory + stream.stages_bytes())),
        columns_(keys_ + parameters.capacity) {}

  __forceinline__ void run() {
    const ScoreRow& row = slice_.row;
    const u32 k = min(parameters_.k, row.length);
#pragma unroll 1
    for (u32 at = k + threadIdx.x; at < parameters_.k; at += threads) slice_.store(at, lowest_score, -1);
    if (k == 0) return;

    Cut cut{0, 0, k};
    u32 count;
    const auto suffices = [&] { return count >= k && count <= parameters_.capacity; };
    // Where neighbouring scores are alike, a sample of neighbours misleads more often. One of single scores follows it.
    for (u32 width_log2 = sample_width_log2;; width_log2 = 0) {
      count = gather(list_candidates(cut, width_log2));
      if (suffices() || width_log2 == 0) break;
      __syncthreads();
    }
    if (part() != 0) return;
    if (suffices()) return select_from_list(cut, count);
    const auto key = [&](u32 column) { return row.key(column); };
    team_.for_each_taken(team_.narrow<8>({0, Keys::nan, k}, row.length, key), row.length, key,
                         [&](u32 at, u32 column, u32) { slice_.store(at, row.bits(column), slice_.index_of(column)); });
  }

 private:
  static constexpr u32 threads = stream.threads;
  static constexpr u32 stages = stream.stages;
  static constexpr int run_scores = streamed_run_bytes / element_bytes;
  static constexpr u32 thread_samples = row_samples / threads;
  using LongStage = Stage<run_scores>;

  __forceinline__ u32 parts() const { return stream.most_parts > 1 ? parameters_.parts : 1; }
  __forceinline__ u32 part() const { return blockIdx.x & (parts() - 1); }

  /// Some neighbouring scores from a scattered place in each equal part of the row, so that no period in the scores
  /// misleads.
  __forceinline__ void take_samples(u32 (&bits)[thread_samples], u32 width_log2) const {
    const u32 spacing = 0x80000000U / (row_samples / 2) << width_log2;
    const u32 low_bits = (1U << width_log2) - 1;
#pragma unroll
    for (u32 turn = 0; turn < thread_samples; ++turn) {
      const u32 place = (turn * threads + threadIdx.x) >> width_log2;
      const u32 share = place * spacing + __umulhi(place * 0x9e3779b9U, spacing);
      bits[turn] =
          slice_.row.bits((__umulhi(share, slice_.row.length & ~low_bits) & ~low_bits) | (threadIdx.x & low_bits));
    }
  }

  /// A thread reads back only its own samples, so that needs no barrier.
  __forceinline__ u32 sampled_bound(u32 rank, const u32 (&bits)[thread_samples]) {
#pragma unroll
    for (u32 turn = 0; turn < thread_samples; ++turn) keys_[turn * threads + threadIdx.x] = Keys::key(bits[turn]);
    const auto key = [&](u32 index) { return keys_[index]; };
    return min(team_.narrow({0, Keys::nan, rank}, row_samples, key, rank_slack(rank)).low, Keys::nan - 1);
  }

  /// Returns how many there are, or 0 or more than the capacity if it gives up. Sets the cut's low end to their bound.
  /// In the place of its key, each has its bits.
  __forceinline__ u32 list_candidates(Cut& cut, u32 width_log2) {
    ScoreRow row = slice_.row;
    // In a shorter row, k is a larger share.
    const u32 rank = __float2uint_rn(__fdividef(parameters_.slice_columns, row.length) * parameters_.sample_rank);
    if (row.length <= row_samples || rank >= row_samples) return 0;
    const u32 share = (row.length + 64 * parts() - 1) / (64 * parts()) * 64;
    const u32 skipped = part() * share;
    if (parts() > 1) row = row.part(skipped, share);

    // Runs start at aligned addresses, so the first may start before the row.
    const bool dense = row.stride == 1;
    const u32 skew = dense ? reinterpret_cast<u64>(row.data) % 16 / score_bytes : 0;
    constexpr u32 tile = threads * run_scores;
    const u32 end = row.length + skew;
    u32 first = threadIdx.x * run_scores - skew;
    u32 turn = 0;
    const auto fill = [&](u32 column) {
      stages_.from_run(turn + Team::warp() * 32).template fill<32>(row, column - Team::lane() * run_scores, dense);
    };
    const auto prefetch = [&](u32 column) {
      if (dense && column < row.length) ptx::prefetch_to_l2(row.data + u64{column} * score_bytes);
    };
    u32 sampled[thread_samples];
    take_samples(sampled, width_log2);
    fill(first);
    prefetch(first + tile);
    cut.low = sampled_bound(rank, sampled);

    const u32 bound = bound_of(cut.low);
    const auto keys = static_cast<u32>(__cvta_generic_to_shared(keys_));
    u32 count = 0;
    for (u32 done = tile;; done += tile, first += tile) {
      LongStage::wait();
      const LongStage own = stages_.from_run(turn + threadIdx.x);
      turn ^= (stages - 1) * threads;
      if (stages == 2 && done < end) fill(first + tile);
      prefetch(first + 2 * tile);
      const auto before = [&](u32 column) {
        return __funnelshift_lc(~0U, 0, max(static_cast<int>(column - first), 0));
      };
      const u32 mask = Run<run_scores>(own).mask_from(bound) & before(row.length) & ~before(0);
      const Tally tally = team_.tally(__popc(mask));
      u32 next = keys + sizeof(u32) * (count + tally.before + __popc(mask));
      count += tally.all;
      if (count > parameters_.capacity) break;
      for_each_bit_downwards(mask, [&](u32 position) {
        next -= sizeof(u32);
        ptx::store_shared_32(next + sizeof(u32) * parameters_.capacity, skipped + first + position);
        ptx::store_shared_32(next, own.own_bits(position));
      });
      if (done >= end) break;
      __syncwarp();
      if (stages == 1) fill(first + tile);
    }
    LongStage::wait();
    return count;
  }

  /// Joins the lists of a cluster in its first thread block, if they fit. Returns their length.
  __forceinline__ u32 gather(u32 count) {
    if (parts() == 1) return count;
    __shared__ u32 published;
    if (threadIdx.x == 0) published = count;
    ptx::cluster_sync();
    const u32 of_part = Team::lane() < parts() ? *ptx::in_cluster_block(&published, Team::lane()) : 0;
    const u32 before = WarpGroup::sum(Team::lane() < part() ? of_part : 0);
    const u32 all = WarpGroup::sum(of_part);
    if (part() != 0 && all <= parameters_.capacity) {
      for (u32 index = threadIdx.x; index < count; index += threads) {
        ptx::in_cluster_block(keys_, 0)[before + index] = keys_[index];
        ptx::in_cluster_block(columns_, 0)[before + index] = columns_[index];
      }
    }
    ptx::cluster_sync();
    return all;
  }

  __forceinline__ void select_from_list(Cut cut, u32 count) {
    __syncthreads();
    u32 highest = 0;
#pragma unroll 2
    for (u32 index = threadIdx.x; index < count; index += threads) {
      highest = max(highest, keys_[index] = Keys::key(keys_[index]));
    }
    highest = team_.highest(highest);
    cut.span = highest - cut.low;
    const auto key = [&](u32 index) { return keys_[index]; };
    cut = team_.narrow(cut, count, key);

    // Zero's key and NaN's stand for several patterns of bits. Without them, nothing need be read again.
    const bool only_unique = highest != Keys::nan && (cut.low > Keys::zero || highest < Keys::zero);
    if (only_unique && parameters_.origins == nullptr) {
      const TopkResults out = slice_.results();
      team_.for_each_taken(cut, count, key, [&](u32 at, u32 index, u32 own) {
        store_result(out, at, Keys::bits(own), static_cast<int>(slice_.first_column + columns_[index]));
      });
    } else {
      team_.for_each_taken(cut, count, key, [&](u32 at, u32 index, u32 own) {
        const u32 column = columns_[index];
        slice_.store(at, own == Keys::zero || own == Keys::nan ? slice_.row.bits(column) : Keys::bits(own),
                     slice_.index_of(column));
      });
    }
  }

  const TopkParameters& parameters_;
  Team team_;
  Slice slice_;
  LongStage stages_;
  u32* keys_;
  u32* columns_;
};

}  // namespace ziggs
