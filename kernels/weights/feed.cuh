// The order of the packed product's tiles, and the loaders that fill its ring of slots.
#pragma once

#include "kernels/gemm/ring.cuh"
#include "kernels/ptx/math.cuh"
#include "kernels/ptx/memory.cuh"
#include "kernels/weights/parameters.h"

namespace ziggs::packed {

constexpr TileShape tile{ZIGGS_TILE};
constexpr u32 bytes_of_slab = slab_bytes(weight_bytes);
constexpr u32 panel_elements = panel_row_bytes / 2;
constexpr SharedMap shared_map = map_shared_memory(tile, weight_bytes, element_bytes, smem_limit_bytes);
static_assert(shared_map.slots >= 2);
using Ring =
    gemm::SlotRing<shared_map.slots, tile.slot_bytes(weight_bytes), tile.cluster_blocks, shared_map.ring_offset>;

/// A ring of one slot, which is filled while the consumers multiply, so that they never wait for global memory.
struct Factors : gemm::SlotRing<1, tile.factors_bytes(), 1, shared_map.factors_offset> {
  static __forceinline__ u32 of_row(u32 row) { return start() + row * 8; }
  static __forceinline__ u32 of_token(u32 token) { return of_row(tile.block_slabs() * slab_rows) + token * 4; }
};

/// A thread block's tile, or its piece of a split one.
struct Turn {
  u32 first_slab;
  u32 first_token;
  u32 first_slot;
  u32 end_slot;
  bool split;
  u32 split_tile;
  u32 piece;
};

__forceinline__ u32 cluster_rank() { return blockIdx.x % tile.cluster_blocks; }

/// Like pieces of different tiles run side by side, so that they still share their operands in the L2.
template <class Visit>
__forceinline__ void for_each_turn(const ProductParameters& product, Visit visit) {
  const TileOrder& order = product.order;
#pragma unroll 1
  for (u32 number = blockIdx.x / tile.cluster_blocks; number < order.turns();
       number += gridDim.x / tile.cluster_blocks) {
    Turn turn{.end_slot = product.slots, .split = number >= order.whole_tiles};
    if (turn.split) {
      turn.split_tile = (number - order.whole_tiles) % order.split_tiles;
      turn.piece = (number - order.whole_tiles) / order.split_tiles;
      turn.first_slot = product.slots * turn.piece / order.pieces;
      turn.end_slot = product.slots * (turn.piece + 1) / order.pieces;
    }
    const u32 index = turn.split ? order.whole_tiles + turn.split_tile : number;
    const u32 band_start = index / (order.band_tiles * order.row_tiles) * order.band_tiles;
    const u32 within = index - band_start * order.row_tiles;
    const u32 width = min(order.band_tiles, order.token_tiles - band_start);
    turn.first_slab = (within / width * tile.cluster_blocks + cluster_rank()) * tile.block_slabs();
    turn.first_token = (band_start + within % width) * tile.tokens;
    visit(turn);
  }
}

template <class Load>
__forceinline__ void for_each_slot(const ProductParameters& product, Load load) {
  Ring ring;
  for_each_turn(product, [&](const Turn& turn) {
#pragma unroll 1
    for (u32 slot = turn.first_slot; slot < turn.end_slot; ++slot, ring.advance()) {
      ring.wait_until_free();
      load(turn, slot, ring);
    }
  });
}

/// Past the last rows, a tile takes them again. Those results are never stored.
__forceinline__ const char* slab_at(const ProductParameters& product, u32 slab, u32 slot) {
  return product.slabs +
         (u64{min(slab, (product.out.rows.dim - 1) / slab_rows)} * product.slots + slot) * bytes_of_slab;
}

__forceinline__ u32 slab_in(const Ring& ring, u32 slab) {
  return ring.slot() + tile.panel_bytes() + slab * bytes_of_slab;
}

/// One warp does this on Hopper. It never waits for the lift, so the ring is full of weights by the time that ends.
__forceinline__ void load_slabs(const ProductParameters& product) {
  const u64 policy = ptx::cache_policy(product.order.token_tiles == 1);
  for_each_slot(product, [&](const Turn& turn, u32 slot, const Ring& ring) {
    ptx::barrier_arrive_expecting(ring.landed(), tile.block_slabs() * bytes_of_slab);
#pragma unroll
    for (u32 slab = 0; slab < tile.block_slabs(); ++slab) {
      ptx::copy_bulk(slab_in(ring, slab), slab_at(product, turn.first_slab + slab, slot), bytes_of_slab, ring.landed(),
                     policy);
    }
  });
}

/// Another warp does this. Each block of a cluster multicasts its share of the tokens. A panel's rows past the last
/// token keep what they held, which reaches only sums that are never stored.
__forceinline__ void load_panels(const ProductParameters& product) {
  constexpr u32 share = tile.tokens / tile.cluster_blocks;
  const u32 own = cluster_rank() * share;
  const auto prefetch = [](const Windows& windows) {
    ptx::prefetch_tensor_map(windows.map);
    ptx::prefetch_tensor_map(windows.tail_map);
  };
  prefetch(product.plain);
  prefetch(product.extra);
  bool lifted = false;
  for_each_slot(product, [&](const Turn& turn, u32 slot, const Ring& ring) {
    const bool plain = slot < product.plain_slots;
    if (!lifted && (!plain || product.plain_is_lifted)) {
      ptx::wait_for_prior_launch();
      lifted = true;
    }
    const u32 tokens = min(product.out.rows.tokens - turn.first_token, tile.tokens);
    const Windows& windows = plain ? product.plain : product.extra;
    const TensorMap& map = own + share <= tokens ? windows.map : windows.tail_map;
    const u32 element = (plain ? slot : slot - product.plain_slots) * panel_elements;
    ptx::barrier_arrive_expecting(ring.landed(), tokens * panel_row_bytes);
    if constexpr (tile.cluster_blocks == 1) {
      ptx::copy_box(ring.slot(), map, element, turn.first_token, 0, 0, ring.landed());
    } else if (own < tokens) {
      ptx::multicast_box<tile.cluster_blocks>(ring.slot() + own * panel_row_bytes, map, element, turn.first_token + own,
                                              0, ring.landed());
    }
  });
}

__forceinline__ float bias_of(const ProductParameters& product, u32 row) {
  if (product.bias == nullptr) return 0;
  if (product.bias_bytes == 4) return static_cast<const float*>(product.bias)[row * product.bias_stride];
  const u16 bits = static_cast<const u16*>(product.bias)[row * product.bias_stride];
  return product.bias_is_fp16 ? ptx::widen_fp16(bits) : __uint_as_float(u32{bits} << 16);
}

/// One warp does this for each turn. Its wait for the lift also holds back the consumers' use of the workspace.
__forceinline__ void load_factors(const ProductParameters& product, const Turn& turn, Factors& factors) {
  const Rows& out = product.out.rows;
  factors.wait_until_free();
#pragma unroll 1
  for (u32 row = ptx::lane() * 2; row < tile.block_slabs() * slab_rows; row += slab_rows) {
    const u32 even = min(turn.first_slab * slab_rows + row, out.dim - 1);
    const u32 odd = min(even + 1, out.dim - 1);
    ptx::store_shared_128(Factors::of_row(row),
                          {__float_as_uint(product.row_scales[even]), __float_as_uint(product.row_scales[odd]),
                           __float_as_uint(bias_of(product, even)), __float_as_uint(bias_of(product, odd))});
  }
  ptx::wait_for_prior_launch();
  if constexpr (weight_bytes == 1) {
#pragma unroll
    for (u32 first = 0; first < tile.tokens; first += 32) {
      const u32 token = first + ptx::kept_lane();
      const float scale = product.token_scales[min(turn.first_token + token, out.tokens - 1)];
      if (token < tile.tokens) ptx::store_shared_32(Factors::of_token(token), __float_as_uint(scale));
    }
  }
  ptx::barrier_arrive(factors.landed());
  factors.advance();
}

/// Without TMA, all the loaders write the same layout by `cp.async`.
__forceinline__ void load_by_threads(const ProductParameters& product) {
  constexpr u32 threads = producer_warps * 32;
  const u32 thread = threadIdx.x - tile.consumer_warps() * 32;
  Factors factors;
  for_each_slot(product, [&](const Turn& turn, u32 slot, const Ring& ring) {
#pragma unroll
    for (u32 slab = 0; slab < tile.block_slabs(); ++slab) {
      const char* from = slab_at(product, turn.first_slab + slab, slot);
#pragma unroll
      for (u32 first = 0; first < bytes_of_slab; first += threads * 16) {
        const u32 offset = first + thread * 16;
        if (offset < bytes_of_slab) ptx::copy_async(slab_in(ring, slab) + offset, from + offset);
      }
    }
    const bool plain = slot < product.plain_slots;
    const Rows& from = plain ? product.plain.rows : product.extra.rows;
    const u32 element = (plain ? slot : slot - product.plain_slots) * panel_elements + thread % 8 * 8;
#pragma unroll
    for (u32 first = 0; first < tile.tokens; first += threads / 8) {
      const u32 token = turn.first_token + first + thread / 8;
      ptx::copy_async(ring.slot() + first * panel_row_bytes + swizzled(thread / 8, thread % 8),
                      from.at(0, 0, token) + u64{element} * 2, element < from.dim && token < from.tokens);
    }
    ptx::barrier_track_copies(ring.landed());
    ptx::barrier_arrive(ring.landed());
    if (slot + 1 == turn.end_slot && thread < 32) load_factors(product, turn, factors);
  });
  ptx::wait_for_copies();
}

}  // namespace ziggs::packed
