// What the top-k kernels are told. The host and the device both include this file.
#pragma once

#include "kernels/records.h"

namespace ziggs {

/// An array of 32-bit or 64-bit integers, or null.
struct Integers {
  void* data;
  bool wide;

  constexpr i64 get(u64 index) const { return wide ? static_cast<i64*>(data)[index] : static_cast<int*>(data)[index]; }
  constexpr void set(u64 index, int value) const {
    if (wide) {
      static_cast<i64*>(data)[index] = value;
    } else {
      static_cast<int*>(data)[index] = value;
    }
  }
};

/// Contiguous [rows, k]. The values may be null.
struct TopkResults {
  char* values;
  Integers indices;
};

struct TopkParameters {
  const char* scores;
  i64 strides[4];
  u32 inner_rows[2];  // The lengths of the second and third axes, or zeros if the third numbers all rows.
  u32 rows;
  u32 columns;
  u32 k;
  Integers lengths;
  /// Each slice of a row gives k results of its own.
  u32 slices;
  u32 slice_columns;
  const int* origins;  // If the scores are the results of slices, the index that each of them had. Otherwise null.
  u32 capacity;        // Of the list of candidates.
  u32 prefetched_tiles;
  bool sorts;  // Whether a kernel that holds its row sorts the results, which it can if k is at most 32.
  TopkResults out;
};

constexpr int short_row_warps = 4;
constexpr u32 samples_per_thread = 4;
/// Enough for the shared memory that a long row's thread block has besides its list.
constexpr int team_bytes = 4096;

/// Whole numbers of standard deviations, without a root on the host that the device might round otherwise.
constexpr u32 rough_root(u32 value) {
  u32 root = 0;
  for (u32 bit = 64; bit != 0; bit /= 2) root += (root + bit) * (root + bit) <= value ? bit : 0;
  return root + 1;
}

/// How a sample of a row bounds its k highest scores from below.
struct SampleBound {
  u32 rank;      // Of the sample whose score is the bound. Fewer than k reach it about once in 100,000 rows.
  u32 slack;     // By which the rank may be passed.
  u64 expected;  // About so many scores reach the bound.
  u64 room;      // More than this reach it as rarely, unless many are equal.

  constexpr SampleBound(u32 k, u32 length, u32 samples) {
    const auto share =
        static_cast<u32>(static_cast<float>(k) / static_cast<float>(length) * static_cast<float>(samples));
    rank = share + 4 * rough_root(share) + 4;
    slack = rank / 16 + 1;
    expected = u64{rank} * (length / samples);
    room = u64{rank + slack + 5 * rough_root(rank)} * (length / samples + 1);
  }
};

/// Sorting works on runs of a power of two of entries, which are then merged in pairs.
constexpr u32 most_run_entries = 4096;
constexpr u32 thread_entries = 8;
constexpr int sort_smem_bytes(u32 threads) { return static_cast<int>(sizeof(u64) * (thread_entries + 1) * threads); }

struct SortParameters {
  TopkResults in;  // In the order of their indices.
  TopkResults out;
  u64 rows;
  u32 k;
  u32 run_log2;
  const u64* from;  // [rows, k], in sorted runs.
  u64* to;          // Null in the last launch, which writes `out`.
};

}  // namespace ziggs
