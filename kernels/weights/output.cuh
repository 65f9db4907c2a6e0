// What becomes of a tile's sums: the pieces of a split tile are added up, and then come the scales, the bias and the
// store. Each warpgroup works alone.
#pragma once

#include "kernels/ptx/store.cuh"
#include "kernels/weights/feed.cuh"

namespace ziggs::packed {

/// Of each slab, a thread has two neighbouring rows, and two neighbouring tokens of every eight.
constexpr u32 slab_sums = tile.tokens / 2;
using TileSums = u32[tile.slabs][slab_sums];

__forceinline__ u32 barrier_of(u32 warp) { return 1 + warp / 4; }

__forceinline__ u32 add_sums(u32 one, u32 other) {
  return integer_sums ? one + other : __float_as_uint(__uint_as_float(one) + __uint_as_float(other));
}

/// Returns true, with the whole sums, to the warpgroup that is last to finish its piece. None waits for another, and
/// the pieces are added in their own order, so the bits do not depend on which is last.
__forceinline__ bool merge_pieces(const ProductParameters& product, const Turn& turn, u32 warp, TileSums& sums) {
  constexpr u32 chunks = tile.slabs * slab_sums / 4;
  const u32 pieces = product.order.pieces;
  const u32 place = (turn.split_tile * tile.cluster_blocks + cluster_rank()) * tile.warpgroups + warp / 4;
  uint4* partials = static_cast<uint4*>(product.partials) + u64{place} * pieces * chunks * 128 + threadIdx.x % 128;
  const auto four = [&](u32 chunk) { return &sums[chunk * 4 / slab_sums][chunk * 4 % slab_sums]; };
#pragma unroll
  for (u32 chunk = 0; chunk < chunks; ++chunk) {
    u32* own = four(chunk);
    __stcg(partials + turn.piece * chunks * 128 + chunk * 128, uint4{own[0], own[1], own[2], own[3]});
  }
  ptx::warpgroup_sync(barrier_of(warp));
  const bool last = threadIdx.x % 128 == 0 && ptx::count_arrival(product.arrivals + place) == pieces - 1;
  if (!ptx::warpgroup_any(barrier_of(warp), last)) return false;
  // A piece need not be read back if it may as well be added first.
  const u32 kept = integer_sums || turn.piece < 2 ? turn.piece : pieces;
#pragma unroll
  for (u32 at = 0; at < 4 * chunks; ++at)
    four(at / 4)[at % 4] = integer_sums || turn.piece < 2 ? four(at / 4)[at % 4] : 0;
  // Loads of several small pieces share one trip to the L2.
  constexpr u32 batch = chunks <= 4 ? 6 : chunks <= 8 ? 3 : 1;
#pragma unroll 1
  for (u32 first = 0; first < pieces; first += batch, partials += batch * chunks * 128) {
    if (batch == 1 && first == kept) continue;
#pragma unroll
    for (u32 chunk = 0; chunk < batch * chunks; ++chunk) {
      const u32 piece = first + chunk / chunks;
      const uint4 part = batch == 1 || (piece < pieces && piece != kept) ? __ldcg(partials + chunk * 128) : uint4{};
      u32* own = four(chunk % chunks);
      own[0] = add_sums(own[0], part.x);
      own[1] = add_sums(own[1], part.y);
      own[2] = add_sums(own[2], part.z);
      own[3] = add_sums(own[3], part.w);
    }
  }
  return true;
}

/// Results pass through shared memory, and so leave in whole lines. A warpgroup has two stages
/// of swizzled panels, which it takes in turn.
struct Stages {
  static constexpr u32 panel_rows = panel_row_bytes / element_bytes;
  static constexpr u32 panel_bytes = shared_map.stage_tokens * panel_row_bytes;
  static constexpr u32 panels = tile.slabs * slab_rows / panel_rows;

  u32 warp;
  u32 index = 0;

  __forceinline__ u32 start() const {
    return Ring::start() - shared_map.ring_offset + (warp / 4 * 2 + index) * panels * panel_bytes;
  }

  /// Where a thread's two results of the first slab go.
  __forceinline__ u32 offset_of(u32 token, u32 lane) const {
    const u32 byte = (warp % 4 * 16 + lane / 4 * 2) * element_bytes;
    return byte / panel_row_bytes * panel_bytes + swizzled(token, byte % panel_row_bytes / 16) + byte % 16;
  }

  __forceinline__ void write(u32 offset, u32 slab, float low, float high) const {
    const u32 to = start() + offset + slab * (slab_rows / panel_rows) * panel_bytes;
    if constexpr (element_bytes == 2) {
      ptx::store_shared_32(to, ptx::pack(low, high));
    } else {
      ptx::store_shared_32(to, __float_as_uint(low));
      ptx::store_shared_32(to + 4, __float_as_uint(high));
    }
  }

  __forceinline__ void store_by_threads(const ProductParameters& product, u32 first_row, u32 first_token,
                                        u32 token) const {
    const u32 thread = threadIdx.x % 128;
    const Rows& out = product.out.rows;
    if (first_token + token >= out.tokens) return;
    char* to = out.at(0, 0, first_token + token);
    u32 from = start() + swizzled(token, thread % 8);
    const u32 end = min(first_row + panels * panel_rows, out.dim);
#pragma unroll 1
    for (u32 row = first_row + thread % 8 * (16 / element_bytes); row < end; row += panel_rows, from += panel_bytes) {
      if (!hopper && product.out_is_aligned) {
        *reinterpret_cast<uint4*>(to + u64{row} * element_bytes) = ptx::load_shared_128(from);
        continue;
      }
#pragma unroll 1
      for (u32 at = 0; at < min(16 / element_bytes, end - row); ++at) {
        char* element = to + (row + at) * product.out_element_bytes;
        if constexpr (element_bytes == 2) {
          *reinterpret_cast<u16*>(element) = ptx::load_shared_16(from + at * 2);
        } else {
          *reinterpret_cast<u32*>(element) = ptx::load_shared_32(from + at * 4);
        }
      }
    }
  }

  /// The one barrier says both that this stage is written and that the next one has been read.
  __forceinline__ void store(const ProductParameters& product, u32 first_row, u32 first_token) {
    if constexpr (hopper) {
      ptx::fence_async_proxy();
      ptx::wait_for_stores_to_read<0>();
    }
    ptx::warpgroup_sync(barrier_of(warp));
    if (!hopper || !product.out_is_aligned) {
#pragma unroll 1
      for (u32 token = threadIdx.x % 128 / 8; token < shared_map.stage_tokens; token += 16) {
        store_by_threads(product, first_row, first_token, token);
      }
    } else if constexpr (hopper) {
      if (const u32 panel = warp % 4; panel < panels) {
        ptx::store_box(product.out.map, first_row + panel * panel_rows, first_token, start() + panel * panel_bytes);
      }
    }
    index ^= 1;
  }

  /// Shared memory must outlive the copies from it.
  static __forceinline__ void drain() {
    if constexpr (hopper) ptx::wait_for_stores_to_read<0>();
  }
};

__forceinline__ void store_tile(const ProductParameters& product, const Turn& turn, const TileSums& sums,
                                Stages& stages) {
  const u32 lane = ptx::lane();
  const u32 own_slab = stages.warp / 4 * tile.slabs;
  float4 of_rows[tile.slabs];  // Two scales, and then two biases.
#pragma unroll
  for (u32 slab = 0; slab < tile.slabs; ++slab) {
    of_rows[slab] =
        ptx::load_shared_floats(Factors::of_row((own_slab + slab) * slab_rows + stages.warp % 4 * 16 + lane / 4 * 2));
  }
  const u32 offsets[2] = {stages.offset_of(lane % 4 * 2, lane), stages.offset_of(lane % 4 * 2 + 1, lane)};
  const auto scales_of = [&](u32 first) {
    return weight_bytes == 1 && first < tile.tokens ? ptx::load_shared_64(Factors::of_token(first + lane % 4 * 2))
                                                    : uint2{};
  };
  uint2 next_scales = scales_of(0);
#pragma unroll
  for (u32 first = 0; first < tile.tokens; first += 8) {
    // Loads and stores of shared memory keep their order, so the scales are asked for one step ahead.
    const uint2 token_scales = next_scales;
    next_scales = scales_of(first + 8);
#pragma unroll
    for (u32 at = 0; at < 2 * tile.slabs; ++at) {
      const u32 slab = at / 2;
      const u32 odd = at % 2;
      const auto result = [&](u32 bits, float scale, float bias) {
        const float sum = integer_sums ? static_cast<float>(static_cast<int>(bits)) : __uint_as_float(bits);
        if constexpr (weight_bytes != 1) return fmaf(sum, scale, bias);
        return fmaf(sum * scale, __uint_as_float(odd ? token_scales.y : token_scales.x), bias);
      };
      const u32* own = sums[slab] + first / 2 + odd;
      stages.write(offsets[odd] + first % shared_map.stage_tokens * panel_row_bytes, slab,
                   result(own[0], of_rows[slab].x, of_rows[slab].z), result(own[2], of_rows[slab].y, of_rows[slab].w));
    }
    if ((first + 8) % shared_map.stage_tokens == 0) {
      stages.store(product, (turn.first_slab + own_slab) * slab_rows,
                   turn.first_token + first + 8 - shared_map.stage_tokens);
    }
  }
}

}  // namespace ziggs::packed
