// Puts each row's results best first. An *entry* is a result's key above its inverted position, so no two are equal and
// the lowest index wins a tie. Runs of entries are sorted in shared memory, and further launches merge them in pairs.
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

/// A bitonic network. A warp's pairs lie in its own 64 entries, unless they are further apart than 32.
__forceinline__ void sort_tile(u64* entries, u32 tile_entries, u32 run_entries) {
  for (u32 size = 2; size <= run_entries; size *= 2) {
    for (u32 distance = size / 2; distance != 0; distance /= 2) {
      if (size > 64 && distance >= 32) __syncthreads();
      __syncwarp();
      for (u32 pair = threadIdx.x; pair < tile_entries / 2; pair += blockDim.x) {
        const u32 first = pair + (pair & -distance);
        const u32 second = first ^ (2 * distance == size ? size - 1 : distance);
        const u64 left = entries[first];
        const u64 right = entries[second];
        if (left < right) entries[first] = right, entries[second] = left;
      }
    }
  }
}

__forceinline__ void sort_runs(const SortParameters& parameters, u64* entries) {
  const u32 run_entries = 1U << parameters.run_log2;
  const u32 row_runs = (parameters.k + run_entries - 1) >> parameters.run_log2;
  const auto for_each_entry = [&](auto visit) {
    for (u32 index = threadIdx.x; index < parameters.tile_entries; index += blockDim.x) {
      const u64 run = (u64{blockIdx.x} * parameters.tile_entries + index) >> parameters.run_log2;
      const u64 row = row_runs == 1 ? run : run / row_runs;
      const u32 position = static_cast<u32>(run - row * row_runs) * run_entries + (index & (run_entries - 1));
      visit(entries[index], row, position, row < parameters.rows && position < parameters.k);
    }
  };
  for_each_entry([&](u64& entry, u64 row, u32 position, bool real) {
    entry =
        real ? u64{Keys::key(load_score(parameters.in.values, row * parameters.k + position))} << 32 | ~position : 0;
  });
  __syncthreads();
  sort_tile(entries, parameters.tile_entries, run_entries);
  __syncthreads();
  for_each_entry([&](u64 entry, u64 row, u32 position, bool real) {
    if (real) place_entry(parameters, row, position, entry);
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
