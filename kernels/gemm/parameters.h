// The constants and launch parameters of the experts' kernels. The host and the device both include this file.
//
// An assignment is one of a token's k choices. Sorted by expert, the assignments are the rows of the products.
#pragma once

#include "kernels/parameters.h"

namespace ziggs::gemm {

constexpr u32 tile_rows = 128;
/// TMA copies a tile's rows in two boxes, one for each warpgroup of consumers.
constexpr u32 box_rows = tile_rows / 2;
/// The elements in a row of one panel.
constexpr u32 slot_depth = panel_row_bytes / 2;
constexpr int consumer_warps = 8;
constexpr int product_threads = (consumer_warps + producer_warps) * 32;

/// A slot holds one panel of a tile's rows, and then one of each half of its columns. An operand that is transposed
/// takes the same room, as square boxes whose rows run down the depth.
struct Tiling {
  u32 half_columns;
  u32 slots;
  u32 cluster_blocks;

  constexpr u32 half_offset(u32 half) const { return (tile_rows + half * half_columns) * panel_row_bytes; }
  constexpr u32 slot_bytes() const { return half_offset(2); }
  constexpr u32 barriers_offset() const { return slots * slot_bytes(); }
  constexpr int smem_bytes() const { return barriers_offset() + slots * 16; }
};

constexpr Tiling tiling_for(bool on_hopper) { return on_hopper ? Tiling{128, 4, 2} : Tiling{64, 3, 1}; }

/// Some neighbouring row tiles of one expert. The tile list gives each row tile's band.
struct alignas(16) Band {
  u32 expert;
  u32 first_tile;
  u32 first_row;
  u32 rows;
};

constexpr u32 max_experts = 1024;
constexpr u32 routing_threads = 256;
constexpr u32 max_chunks = 64;

/// The sort counts the assignments in chunks, one for each thread block.
struct Routing {
  const void* indices;
  bool wide_indices;
  u32 experts;
  u32 top_k;
  u32 assignments;
  u32 chunk_assignments;
  u32 chunks;
  u32* positions;   // [assignments]: at first the rank within the chunk and the expert, and then the row
  u32* counts;      // [chunks, experts]: at first the expert's assignments in the chunk, and then those before it
  u32* first_rows;  // [experts + 1]
  Band* tiles;
  u32* tile_count;
};

/// Rows go between a tensor of tokens and a contiguous one of sorted assignments.
struct Exchange {
  Rows tokens;
  char* sorted;
  u32 row_bytes;
};

struct RoutingWeights {
  void* data;  // or null, for ones
  i64 token_stride;
  i64 choice_stride;
  bool wide;
};

/// What a product multiplies.
enum class Form {
  /// out [rows, width] = left [rows, depth] times the transposed right [experts, width, depth] of each row's expert.
  forward,
  /// The same with both right operands, whose results meet in one thread.
  paired,
  /// out [rows, width] = the sum over the parts of left [parts, rows, depth] times right[part] [experts, depth, width].
  to_rows,
  /// out [experts, height, width] = the transposed left [rows, height] times right [rows, width], over each expert's
  /// rows. Both come as windows: [rows, slot_depth, dim], where window w starts at row w. A box that starts above a
  /// window is filled with zeros there, so it can hold an expert's last few rows and none of the next one's.
  to_weights,
};

struct Product {
  Operand left;
  Operand right[2];  // the gate and the up weights, or the same operand twice
  Rows out;
  Rows projections;  // where the up product keeps its sums, unless null
  const Band* tiles;
  const u32* tile_count;
  const u32* first_rows;
  u32 experts;
  u32 parts;
};

/// The backward pass of the activation. Each tensor has sorted rows.
struct Slopes {
  Rows projections;     // [parts, rows, hidden dim]
  Rows to_projections;  // their gradients, which may replace them
  Rows hidden;          // at first its gradient over the routing weight, and then itself times the routing weight
  RoutingWeights weights;
  RoutingWeights to_weights;
};

}  // namespace ziggs::gemm
