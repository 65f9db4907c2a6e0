// The layouts and launch parameters of the packed weights' kernels. The host and the device both include this file.
#pragma once

#include "kernels/parameters.h"

namespace ziggs::packed {

/// The product takes a row's windows in two runs. Where groups are multiples of four columns, every other window is
/// *plain*: together those are the input as it lies, which needs no copy. The *extra* windows follow.
struct WindowOrder {
  u32 group;

  constexpr u32 plain() const { return group % 4 == 0 ? group / 4 : 0; }
  constexpr u32 extra() const { return group / 2 - 1 - plain(); }
  /// Which of a group's windows these are.
  constexpr u32 plain_window(u32 index) const { return 2 * index; }
  constexpr u32 extra_window(u32 index) const { return plain() > 0 ? 2 * index + 1 : index; }
};

/// A *slab* is the weights of 64 rows that meet one panel of lifted inputs, as they lie in shared memory: swizzled rows
/// of values, and then the positions of each thread of a warpgroup. It takes two steps of the tensor cores.
constexpr u32 slab_rows = 64;
constexpr u32 slab_row_bytes = panel_row_bytes / 2;
constexpr u32 slab_value_bytes = slab_rows * slab_row_bytes;
constexpr u32 slab_steps = 2;
constexpr u32 thread_position_bytes(u32 weight_bytes) { return 8 / weight_bytes; }
constexpr u32 slab_bytes(u32 weight_bytes) { return slab_value_bytes + 128 * thread_position_bytes(weight_bytes); }

/// What one thread block multiplies. A slot holds a panel of the tokens, and then the slabs.
struct TileShape {
  u32 warpgroups;
  u32 slabs;  // of each warpgroup
  u32 tokens;
  u32 cluster_blocks;  // They take the same tokens and neighbouring rows.

  constexpr u32 block_slabs() const { return warpgroups * slabs; }
  constexpr u32 cluster_rows() const { return cluster_blocks * block_slabs() * slab_rows; }
  constexpr u32 consumer_warps() const { return 4 * warpgroups; }
  constexpr u32 threads() const { return (consumer_warps() + producer_warps) * 32; }
  constexpr u32 panel_bytes() const { return tokens * panel_row_bytes; }
  /// A panel must start where the swizzle does.
  constexpr u32 slot_bytes(u32 weight_bytes) const {
    return (panel_bytes() + block_slabs() * slab_bytes(weight_bytes) + 1023) / 1024 * 1024;
  }
  /// Each row's scale and bias, and then each token's scale.
  constexpr u32 factors_bytes() const { return (2 * block_slabs() * slab_rows + tokens) * 4; }
  constexpr bool operator==(const TileShape&) const = default;
};

/// Shared memory holds two stages for each warpgroup, the ring with its barriers, and then a tile's factors with
/// theirs.
struct SharedMap {
  u32 stage_tokens;  // Results leave through a stage, for so many tokens at a time.
  u32 ring_offset;
  u32 slots;
  u32 factors_offset;
  u32 bytes;
};

constexpr SharedMap map_shared_memory(const TileShape& tile, u32 weight_bytes, u32 out_bytes, u32 limit_bytes) {
  constexpr u32 barriers_bytes = 16;
  const u32 token_bytes = 2 * tile.block_slabs() * slab_rows * out_bytes;
  u32 stage_tokens = tile.tokens;
  while (stage_tokens > 8 && (tile.tokens % stage_tokens != 0 || stage_tokens * token_bytes > limit_bytes / 4))
    stage_tokens -= 8;
  const u32 stages_bytes = stage_tokens * token_bytes;
  const u32 slot_bytes = tile.slot_bytes(weight_bytes) + barriers_bytes;
  const u32 factors_bytes = tile.factors_bytes() + barriers_bytes;
  const u32 slots = (limit_bytes - stages_bytes - factors_bytes) / slot_bytes;
  return {stage_tokens, stages_bytes, slots, stages_bytes + slots * slot_bytes,
          stages_bytes + slots * slot_bytes + factors_bytes};
}

constexpr u32 max_lift_threads = 1024;
/// What a thread of the lift keeps of its token between finding the scale and applying it.
constexpr u32 lift_held_bytes = 64;

struct LiftParameters {
  const char* x;
  i64 token_stride;
  i64 column_stride;
  bool aligned;  // Rows are contiguous and start at multiples of 16 bytes.
  u32 columns;
  u32 groups;  // With enough groups of zeros that lifted rows are whole chunks.
  Rows plain;  // Null if the product reads x itself.
  Rows extra;
  float* scales;
  u32* arrivals;  // The product's, which the lift sets to zero.
  u32 arrival_count;
};

/// Clusters take the tiles in turn. Each of the last few, which would leave some clusters idle, is split along the
/// depth into pieces.
struct TileOrder {
  u32 row_tiles;
  u32 token_tiles;
  u32 band_tiles;  // The order goes across so many tiles of tokens, then down the rows, and then to the next band.
  u32 whole_tiles;
  u32 split_tiles;
  u32 pieces;

  constexpr u32 turns() const { return whole_tiles + split_tiles * pieces; }
};

/// A run of each token's windows. It counts its elements in 16 bits, whatever it holds.
struct Windows : Operand {
  /// Its box ends at the last token. TMA is slow over rows that it has to make up.
  TensorMap tail_map;
};

struct ProductParameters {
  Windows plain;
  Windows extra;
  bool plain_is_lifted;
  u32 plain_slots;
  u32 slots;
  const char* slabs;  // [slabs down the rows, slots]
  const float* row_scales;
  const float* token_scales;
  const void* bias;  // or null
  i64 bias_stride;
  u32 bias_bytes;
  bool bias_is_fp16;
  Operand out;
  i64 out_element_bytes;  // From one of a token's results to the next.
  bool out_is_aligned;
  TileOrder order;
  void* partials;  // [split tiles, warpgroups of a cluster, pieces, a warpgroup's sums]
  u32* arrivals;   // [split tiles, warpgroups of a cluster]
};

}  // namespace ziggs::packed
