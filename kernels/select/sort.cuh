// Puts each row's results best first. An *entry* is a result's key above its inverted position, so no two are equal and
// the lowest index wins a tie. Runs of entries are sorted by a thread block, and further launches merge them in pairs.
#pragma once

#include "kernels/select/scores.cuh"

namespace ziggs {

__forceinline__ void place_entry(const SortParameters& parameters, u64 row, u32 position, u64 entry) {
  const u64 first = row * parameters.k;
  if (parameters.to != nullptr) {
    parameters.to[first + position] = entry;
  } else {
    const u64 from = first + ~static_cast<u32>(entry);
    store_result(parameters.out, first + position, load_score(parameters.in.values, from),
                 static_cast<int>(parameters.in.indices.get(from)));
  }
}

/// Within a run, a narrow key and its position fit in one word.
template <bool narrow>
struct RunEntryOf {
  using Type = u64;
};
template <>
struct RunEntryOf<true> {
  using Type = u32;
};
using RunEntry = RunEntryOf<word_scores == 2>::Type;
constexpr int position_bits = 4 * sizeof(RunEntry);

/// A bitonic network, over neighbouring entries in each thread's registers.
class RunSorter {
 public:
  /// A gap after each thread's entries spreads them over the banks.
  __forceinline__ static u32 spaced(u32 index) { return index + index / thread_entries; }

  __forceinline__ explicit RunSorter(RunEntry* tile) : tile_(tile) {
    for_each([&](u32 index) { own_[index] = of_thread(threadIdx.x)[index]; });
  }

  /// Leaves the sorted runs in the tile.
  __forceinline__ void sort(u32 run_threads) {
#pragma unroll
    for (u32 size = 2; size <= thread_entries; size *= 2) {
      order_within(size - 1);
      finish_within(size / 4);
    }
    for (u32 size = 2; size <= run_threads; size *= 2) {
      order_across<thread_entries - 1>(size - 1, size / 2);
      for (u32 distance = size / 4; distance != 0; distance /= 2) order_across<0>(distance, distance);
      finish_within(thread_entries / 2);
    }
    publish();
  }

 private:
  template <class Visit>
  __forceinline__ static void for_each(Visit visit) {
#pragma unroll
    for (u32 index = 0; index < thread_entries; ++index) visit(index);
  }

  __forceinline__ RunEntry* of_thread(u32 thread) const { return tile_ + spaced(thread * thread_entries); }

  __forceinline__ void publish() const {
    __syncthreads();
    for_each([&](u32 index) { of_thread(threadIdx.x)[index] = own_[index]; });
    __syncthreads();
  }

  /// Orders the pairs whose indices differ in these bits.
  __forceinline__ void order_within(u32 flipped) {
    for_each([&](u32 index) {
      if (index > (index ^ flipped)) return;
      const RunEntry lower = min(own_[index], own_[index ^ flipped]);
      own_[index] = max(own_[index], own_[index ^ flipped]);
      own_[index ^ flipped] = lower;
    });
  }

  __forceinline__ void finish_within(u32 first_distance) {
#pragma unroll
    for (u32 distance = thread_entries / 2; distance != 0; distance /= 2) {
      if (distance <= first_distance) order_within(distance);
    }
  }

  /// The same for pairs in two threads, of which the one with `upper_bit` takes the lower entries.
  template <u32 flipped>
  __forceinline__ void order_across(u32 flipped_threads, u32 upper_bit) {
    RunEntry others[thread_entries];
    if (flipped_threads < 32) {
      for_each(
          [&](u32 index) { others[index] = __shfl_xor_sync(ptx::all_lanes, own_[index ^ flipped], flipped_threads); });
    } else {
      publish();
      for_each([&](u32 index) { others[index] = of_thread(threadIdx.x ^ flipped_threads)[index ^ flipped]; });
    }
    const bool upper = (threadIdx.x & upper_bit) != 0;
    for_each([&](u32 index) { own_[index] = (others[index] < own_[index]) == upper ? others[index] : own_[index]; });
  }

  RunEntry* tile_;
  RunEntry own_[thread_entries];
};

__forceinline__ void sort_runs(const SortParameters& parameters, RunEntry* tile) {
  const u32 last = (1U << parameters.run_log2) - 1;
  const u32 row_runs = (parameters.k + last) >> parameters.run_log2;
  // A thread block has some whole rows, or one run of a row.
  const u32 rows = blockDim.x * thread_entries >> parameters.run_log2;
  const u32 first_row = blockIdx.x / row_runs * rows;
  const u32 first = blockIdx.x % row_runs << parameters.run_log2;
  const auto for_each_entry = [&](auto visit) {
#pragma unroll 4
    for (u32 turn = 0; turn < thread_entries; ++turn) {
      const u32 index = turn * blockDim.x + threadIdx.x;
      const u32 row = first_row + (index >> parameters.run_log2);
      visit(tile[RunSorter::spaced(index)], row, index & last,
            row < parameters.rows && first + (index & last) < parameters.k);
    }
  };
  for_each_entry([&](RunEntry& entry, u64 row, u32 position, bool real) {
    const u32 bits = real ? load_score(parameters.in.values, row * parameters.k + first + position) : Keys::bits(0);
    entry = RunEntry{Keys::key(bits)} << position_bits | (last - position);
  });
  __syncthreads();
  RunSorter(tile).sort((last + 1) / thread_entries);
  for_each_entry([&](RunEntry entry, u64 row, u32 position, bool real) {
    const u32 origin = first + last - static_cast<u16>(entry);
    if (real) place_entry(parameters, row, first + position, u64{entry >> position_bits} << 32 | ~origin);
  });
}

/// An entry moves back by the number of higher ones in the other run of its pair.
__forceinline__ void merge_runs(const SortParameters& parameters) {
  const u32 run_entries = 1U << parameters.run_log2;
  const u64 threads = u64{gridDim.x} * blockDim.x;
  for (u64 index = u64{blockIdx.x} * blockDim.x + threadIdx.x; index < parameters.rows * parameters.k;
       index += threads) {
    const u64 row = index / parameters.k;
    const u32 position = index % parameters.k;
    const u64 entry = parameters.from[index];
    const u32 other = min((position & -run_entries) ^ run_entries, parameters.k);
    u32 low = other;
    u32 high = min(other + run_entries, parameters.k);
    while (low < high) {
      const u32 middle = (low + high) / 2;
      if (parameters.from[row * parameters.k + middle] > entry) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    place_entry(parameters, row, (position & ~run_entries) + low - other, entry);
  }
}

}  // namespace ziggs
