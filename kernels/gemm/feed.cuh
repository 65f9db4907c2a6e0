// The order of a grouped product's tiles, and the loaders that fill its ring of slots.
#pragma once

#include "kernels/gemm/ring.cuh"
#include "kernels/gemm/routing.cuh"
#include "kernels/ptx/memory.cuh"

namespace ziggs::gemm {

constexpr Tiling tiling = tiling_for(hopper);
using Ring = SlotRing<tiling.slots, tiling.slot_bytes(), tiling.cluster_blocks>;

constexpr bool left_transposed(Form form) { return form == Form::to_weights; }
constexpr bool right_transposed(Form form) { return form == Form::to_rows || form == Form::to_weights; }

/// A band, and the stretch of the depth that its tiles add up.
struct DeepBand : Band {
  u32 depth_begin;
  u32 depth_end;
};

/// The band of a row tile. All experts' weights are equally high, so theirs need no list.
template <Form form>
__forceinline__ DeepBand band_of(const Product& product, u32 tile) {
  if constexpr (form != Form::to_weights) return {product.tiles[tile], 0, product.left.rows.dim};
  const u32 expert = tile / tiles_of(product.out.tokens);
  const u32 within = tile % tiles_of(product.out.tokens);
  const u32 first_row = within / band_tiles * band_tiles * tile_rows;
  return {{expert, tile - within % band_tiles, first_row, min(product.out.tokens - first_row, band_tiles * tile_rows)},
          product.first_rows[expert],
          product.first_rows[expert + 1]};
}

struct OutputTile {
  u32 expert;
  u32 first_row;
  u32 rows;
  u32 first_columns[2];  // of each half
  bool shares_right;     // with the cluster's other block, which otherwise has the same rows
  u32 depth_begin;
  u32 depth_end;
  u32 parts;

  __forceinline__ u32 slots() const { return (depth_end - depth_begin + slot_depth - 1) / slot_depth * parts; }
};

/// Visits the thread block's tiles. The order goes down a band, then across it, and then to the next band. A cluster
/// takes two tiles one above the other where it can, since weights are the larger operand to share. It takes a band's
/// odd or half-empty tiles side by side. Columns come in pairs of tiles, so the last may lie outside the output.
template <Form form, class Visit>
__forceinline__ void for_each_tile(const Product& product, Visit visit) {
  constexpr u32 columns = form == Form::paired ? tiling.half_columns : 2 * tiling.half_columns;
  const u32 across = (product.out.dim - 1) / (columns * tiling.cluster_blocks) + 1;
  const u32 end =
      (form == Form::to_weights ? product.experts * tiles_of(product.out.tokens) : *product.tile_count) * across;
  u32 number = blockIdx.x / tiling.cluster_blocks;
  if (number >= end) return;
  DeepBand next = band_of<form>(product, number / across);
  while (number < end) {
    const DeepBand band = next;
    const u32 within = number - band.first_tile * across;
    number += gridDim.x / tiling.cluster_blocks;
    // This load has a whole tile's time to arrive.
    next = band_of<form>(product, min(number, end - 1) / across);
    const u32 down = within % tiles_of(band.rows);
    const u32 rank = blockIdx.x % tiling.cluster_blocks;
    const bool stacked = hopper && (down | 1) * tile_rows + box_rows < band.rows;
    const u32 row = (stacked ? down / 2 * 2 + rank : down) * tile_rows;
    const u32 column = (within / tiles_of(band.rows) * tiling.cluster_blocks + (stacked ? down % 2 : rank)) * columns;
    visit(OutputTile{band.expert,
                     band.first_row + row,
                     min(band.rows - row, tile_rows),
                     {column, column + columns - tiling.half_columns},
                     stacked,
                     band.depth_begin,
                     band.depth_end,
                     form == Form::to_rows ? product.parts : 1});
  }
}

/// Some rows of one panel of an operand. What lies outside the operand arrives as zeros.
struct Box {
  u32 head;
  int first_row;
  u32 first_element;
};

/// On Hopper one warp does this, and of an operand that the cluster shares, each block multicasts one half. Otherwise
/// all the loaders write the same layout by `cp.async`.
template <u32 rows>
__forceinline__ void load_box(const Operand& from, Box box, const Ring& ring, u32 offset, bool shared, u32 half) {
  const u32 to = ring.slot() + offset;
  if constexpr (!hopper) {
    const u32 own_row = threadIdx.x / 8 - consumer_warps * 4;
    const u32 element = box.first_element + threadIdx.x % 8 * 8;
    const int first_row = box.first_row + own_row;
    const char* start = from.rows.at(0, box.head, 0) + first_row * from.rows.token_bytes + element * 2;
#pragma unroll
    for (u32 row = 0; row < rows; row += producer_warps * 4) {
      ptx::copy_async(to + row * panel_row_bytes + swizzled(own_row, threadIdx.x % 8),
                      start + row * from.rows.token_bytes,
                      element < from.rows.dim && first_row + row < from.rows.tokens);
    }
  } else if (!shared) {
    ptx::copy_box(to, from.map, box.first_element, box.first_row, box.head, 0, ring.landed());
  } else if (half == blockIdx.x % tiling.cluster_blocks) {
    ptx::multicast_box<tiling.cluster_blocks>(to, from.map, box.first_element, box.first_row, box.head, ring.landed());
  }
}

/// A box of the left operand may run on into the next expert's rows, whose results are never stored.
template <Form form>
__forceinline__ void load_slot(const Product& product, const OutputTile& tile, u32 part, u32 depth, const Ring& ring) {
  const auto box = [&](bool transposed, u32 head, u32 first) -> Box {
    if (form == Form::to_weights) return {depth, int(min(tile.depth_end - depth, slot_depth) - slot_depth), first};
    return transposed ? Box{head, int(depth), first} : Box{head, int(first), depth};
  };
  if constexpr (hopper) {
    const u32 unused_rows = tile.rows <= box_rows ? box_rows : 0;
    ptx::barrier_arrive_expecting(ring.landed(), tiling.slot_bytes() - unused_rows * panel_row_bytes);
  }
#pragma unroll
  for (u32 half = 0; half < 2; ++half) {
    constexpr u32 columns = right_transposed(form) ? box_rows : tiling.half_columns;
#pragma unroll
    for (u32 column = 0; column < tiling.half_columns; column += columns) {
      load_box<columns>(product.right[form == Form::paired ? half : part],
                        box(right_transposed(form), tile.expert, tile.first_columns[half] + column), ring,
                        tiling.half_offset(half) + column * panel_row_bytes, tile.shares_right, half);
    }
    if (const u32 row = half * box_rows; row < tile.rows) {
      load_box<box_rows>(product.left, box(left_transposed(form), part, tile.first_row + row), ring,
                         row * panel_row_bytes, !tile.shares_right, half);
    }
  }
  if constexpr (!hopper) {
    ptx::barrier_track_copies(ring.landed());
    ptx::barrier_arrive(ring.landed());
  }
}

template <Form form>
__forceinline__ void load_tiles(const Product& product) {
  Ring ring;
  for_each_tile<form>(product, [&](const OutputTile& tile) {
#pragma unroll 1
    for (u32 part = 0; part < tile.parts; ++part) {
#pragma unroll 1
      for (u32 depth = tile.depth_begin; depth < tile.depth_end; depth += slot_depth, ring.advance()) {
        ring.wait_until_free();
        load_slot<form>(product, tile, part, depth, ring);
      }
    }
  });
  if constexpr (!hopper) ptx::wait_for_copies();
}

}  // namespace ziggs::gemm
