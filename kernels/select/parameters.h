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
  u32 ignored_bits;  // The lowest of a key, at which the search of a held row stops.
  Integers lengths;
  /// Each slice of a row gives k results of its own.
  u32 slices;
  u32 slice_columns;
  const int* origins;  // If the scores are the results of slices, the index that each of them had. Otherwise null.
  u32 capacity;        // Of the list of candidates.
  u32 sample_rank;     // Of the sample that bounds the candidates of a whole slice.
  u32 parts;           // The thread blocks of a cluster, which stream a slice together. A power of 2.
  bool sorts;          // Whether a kernel that holds its row sorts the results, which it can with a lane for each.
  TopkResults out;
};

constexpr int short_row_threads = 128;
constexpr u32 most_row_threads = 512;

constexpr u32 streamed_run_bytes = 64;

/// How a kernel streams its rows.
struct RowStream {
  u32 threads;
  u32 stages;
  u32 most_parts;

  constexpr u32 stages_bytes() const { return stages * threads * streamed_run_bytes; }
};
/// A thread block's fixed costs grow with its warps, and a second stage pays only where no other could use its memory.
constexpr RowStream many_rows{256, 1, 1};
constexpr RowStream few_rows(bool hopper) { return hopper ? RowStream{1024, 2, 4} : RowStream{512, 2, 1}; }

constexpr u32 row_samples = 2048;
/// Of the neighbouring scores that the first sample takes from each place.
constexpr u32 sample_width_log2 = 3;
/// So many more samples than its rank may reach the bound.
constexpr u32 rank_slack(u32 rank) { return rank / 16 + 1; }
/// Enough for the variables that a kernel has in shared memory.
constexpr int team_bytes = 2048;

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
