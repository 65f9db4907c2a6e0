// What planning on the GPU reads and writes. The host and the device both include this file.
//
// A task gives each of its consumers one job, of neighbouring rows, and a load has one column. Neither a row nor a
// column crosses a cell of the mask. A job that is taller than a row stacks that row of several heads.
#pragma once

#include "kernels/parameters.h"

namespace ziggs {

/// A mask in device memory. A count of 1 broadcasts.
struct MaskSource {
  bool* cells;         // [items, heads, cell rows, cell columns]
  const int* indices;  // [items, heads, cell rows, width]. If they are there, planning fills the cells from them.
  const int* offsets;  // [items, width], for documents, which have no cells.
  bool* faults;        // For each list of indices, or of offsets.
  u32 items;
  u32 heads;
  u32 width;
  u32 block;
  u32 queries;
  u32 keys;
  int query_offset;
  bool causal;

  constexpr u32 cell_rows() const { return (queries + block - 1) / block; }
  constexpr u32 cell_columns() const { return (keys + block - 1) / block; }
  constexpr u64 lists() const { return u64{items} * heads * cell_rows(); }
  /// The first list of a tensor's item and query head.
  constexpr u64 first_list(u32 item, u32 head, u32 query_heads) const {
    return (u64{item % items} * heads + head / (query_heads / heads)) * cell_rows();
  }
};

/// The columns that one row of jobs may use, whatever the cells say.
struct RowReach {
  u32 first;
  u32 end;
  u32 first_full;  // These need no token mask.
  u32 end_full;
  Range kept;  // Streamed tokens outside it may hold NaN.
};

/// How the bytes of a page are spent.
struct PageBudget {
  KernelShape shape;

  /// A load's place, and its kept keys.
  constexpr int list_bytes() const { return 4 + (shape.key_pieces() + 1) / 2 * 4; }
  constexpr int load_bytes(int users) const { return 4 + list_bytes() + 8 * users; }
  constexpr int held_loads(int jobs) const { return (jobs + shape.jobs_per_slot() - 1) / shape.jobs_per_slot(); }
  constexpr int hold_bytes(int jobs) const { return 4 * held_loads(jobs) + (8 + 4 * shape.strips()) * jobs; }
  constexpr int store_bytes(int jobs) const { return 8 * (1 + shape.strips()) * jobs; }
  /// Less the header, padding to 8 bytes, and the turns.
  constexpr int room() const { return shape.page_bytes() - loads_offset(shape) - 4 - 8 * shape.consumers; }

  constexpr bool suffices() const {
    const int jobs = shape.consumers;
    return hold_bytes(jobs) <= room() && store_bytes(jobs) <= room() && held_loads(jobs) <= shape.page_loads();
  }
  /// The first page and the last may have no load.
  constexpr u64 most_pages(u64 loads, int jobs) const {
    const int fitting = room() / load_bytes(jobs);
    const int least = fitting < shape.page_loads() ? fitting : shape.page_loads();
    return 2 + (loads + least - 1) / least;
  }
};

/// Fewer would not pay for a part's results.
constexpr u32 least_part_pages = 2;
/// A task is split only if it has the pages for two parts and more.
constexpr u64 least_split_pages(u64 part_pages = least_part_pages) { return 2 * part_pages + least_part_pages; }

struct SplitCounts {
  u64 pages;  // Of all tasks.
  u32 merges;
};

/// Room for what split.cuh does.
struct Splitting {
  SplitCounts* counts;
  Merge* merges;
  float* partials;
  u32 most_parts;  // 0 if no task is split.
  u32 blocks;      // Each starts at an empty node.
};

struct PlanParameters {
  MaskSource mask;
  RowReach* reaches;  // [`reach_items`, rows]
  u32* token_masks;   // `row_masks` for each of those.
  char* pages;        // [sheets, tasks, `task_pages`]
  Work* work;         // [batch, pools, slices, tasks], between the nodes that splitting needs.
  u32* queue;
  Splitting splitting;
  u32 batch;
  u32 query_heads;
  u32 group;  // Query heads for each key/value head.
  u32 pools;
  u32 pooled_heads;
  u32 slices;
  u32 rows;
  u32 row_strips;  // A power of 2.
  u32 row_jobs;    // Over the pooled heads.
  u32 jobs;        // The most in a task.
  u32 tasks;       // Of a sheet.
  u32 task_pages;

  constexpr u32 task_nodes() const { return batch * pools * slices * tasks; }
  constexpr u32 queued_nodes() const { return splitting.blocks + splitting.most_parts + task_nodes(); }
  constexpr Work* task_work() const { return work + splitting.blocks + splitting.most_parts; }
  constexpr bool splits(const KernelShape& shape) const { return shape.splits_on_device() && splitting.most_parts > 0; }
  constexpr u32 reach_items() const { return mask.offsets != nullptr ? mask.items : 1; }
  constexpr u32 item_sheets() const { return mask.heads == 1 ? 1 : pools; }
  /// A row has a token mask for each column near the diagonal, for its first and last columns, and for all those
  /// between on either side.
  constexpr u32 diagonal_masks(const KernelShape& shape) const { return (row_strips * 16 - 1) / shape.keys + 2; }
  constexpr u32 row_masks(const KernelShape& shape) const { return diagonal_masks(shape) + 4; }
};

/// Fills the rows of a tensor that a faulty list was for. Strides count elements.
struct PoisonParameters {
  MaskSource mask;
  void* out;
  i64 shape[4];
  i64 strides[4];
};

constexpr int plan_warps = 4;
constexpr int most_task_warps = 8;

}  // namespace ziggs
