// The persistent product of packed weights and lifted tokens. The consumers' warpgroups come first, and then the
// loaders. weights/parameters.h has the map of a slot, and gemm/ring.cuh the barriers.
//
// The tensor cores take only their left operand sparse, so a tile is the transpose of the output: its rows are the
// weights' and its columns are tokens. The configuration's dtype is the output's.
#include "kernels/ptx/sparse_core.cuh"
#include "kernels/weights/output.cuh"

namespace ziggs::packed {

/// A thread's registers for one slot. In 16 bits one word of positions serves both steps, from different lanes.
struct Fragments {
  u32 positions[tile.slabs][slab_steps];
  u32 values[tile.slabs][slab_steps][4];  // `wgmma` reads them from the slot instead.

  __forceinline__ void read(const Ring& ring, u32 warp) {
    const u32 lane = ptx::kept_lane();
#pragma unroll
    for (u32 slab = 0; slab < tile.slabs; ++slab) {
      const u32 start = slab_in(ring, warp / 4 * tile.slabs + slab);
      const u32 own = start + slab_value_bytes + (warp % 4 * 32 + lane) * thread_position_bytes(weight_bytes);
      if constexpr (weight_bytes == 1) {
        const uint2 words = ptx::load_shared_64(own);
        positions[slab][0] = words.x;
        positions[slab][1] = words.y;
      } else {
        positions[slab][0] = positions[slab][1] = ptx::load_shared_32(own);
      }
      if constexpr (!hopper) {
#pragma unroll
        for (u32 step = 0; step < slab_steps; ++step) {
          ptx::load_matrices(values[slab][step],
                             start + swizzled(warp % 4 * 16 + lane % 16, step * 2 + lane / 16, slab_row_bytes));
        }
      }
    }
  }
};

constexpr int pair_for(int step) { return weight_bytes == 1 ? 0 : step; }

template <int step>
__forceinline__ void step_by_warpgroup(TileSums& sums, const Fragments& own, const Ring& ring, u32 warp, bool add) {
  const u64 tokens = ptx::describe_panels(ring.slot(), 0) + step * 4;
#pragma unroll
  for (u32 slab = 0; slab < tile.slabs; ++slab) {
    const u64 values = ptx::describe_half_panels(slab_in(ring, warp / 4 * tile.slabs + slab)) + step * 2;
    ptx::sparse_wgmma<tile.tokens, pair_for(step)>(sums[slab], values, tokens, own.positions[slab][step], add);
  }
}

template <int step>
__forceinline__ void step_by_warp(TileSums& sums, const Fragments& own, const Ring& ring) {
  const u32 first = ring.slot() + swizzled(ptx::kept_lane() % 8, step * 4 + ptx::kept_lane() / 8);
#pragma unroll
  for (u32 token = 0; token < tile.tokens; token += 8) {
    u32 inputs[4];
    ptx::load_matrices(inputs, first + token * panel_row_bytes);
#pragma unroll
    for (u32 slab = 0; slab < tile.slabs; ++slab) {
      ptx::sparse_mma<pair_for(step)>(sums[slab] + token / 2, own.values[slab][step], inputs,
                                      own.positions[slab][step]);
    }
  }
}

/// A slot's positions stay in their registers until its products are done, so slots alternate between two sets.
__forceinline__ void multiply_by_warpgroup(TileSums& sums, u32 slots, Ring& ring, u32 warp) {
  Ring previous = ring;
  const auto multiply = [&](Fragments& own, u32 slot) {
    ring.wait_until_landed();
    own.read(ring, warp);
    ptx::wgmma_fence();
    step_by_warpgroup<0>(sums, own, ring, warp, slot > 0);
    step_by_warpgroup<1>(sums, own, ring, warp, true);
    ptx::wgmma_commit();
    ptx::wgmma_wait<1>();
    if (slot > 0) previous.release();
    previous = ring;
    ring.advance();
  };
  Fragments even, odd;
#pragma unroll 1
  for (u32 slot = 0; slot < slots; slot += 2) {
    multiply(even, slot);
    if (slot + 1 == slots) break;
    multiply(odd, slot + 1);
  }
  ptx::wgmma_wait();
  previous.release();
#pragma unroll
  for (auto& of_slab : sums) ptx::pin(of_slab);
}

__forceinline__ void multiply_by_warp(TileSums& sums, u32 slots, Ring& ring, u32 warp) {
#pragma unroll
  for (u32 at = 0; at < tile.slabs * slab_sums; ++at) sums[at / slab_sums][at % slab_sums] = 0;
#pragma unroll 1
  for (u32 slot = 0; slot < slots; ++slot, ring.advance()) {
    ring.wait_until_landed();
    Fragments own;
    own.read(ring, warp);
    step_by_warp<0>(sums, own, ring);
    step_by_warp<1>(sums, own, ring);
    ring.release();
  }
}

__forceinline__ void multiply_tiles(const ProductParameters& product, u32 warp) {
  Ring ring;
  Stages stages{warp};
  Factors factors;
  for_each_turn(product, [&](const Turn& turn) {
    TileSums sums;
    if constexpr (hopper) {
      multiply_by_warpgroup(sums, turn.end_slot - turn.first_slot, ring, warp);
    } else {
      multiply_by_warp(sums, turn.end_slot - turn.first_slot, ring, warp);
    }
    factors.wait_until_landed();
    if (!turn.split || merge_pieces(product, turn, warp, sums)) store_tile(product, turn, sums, stages);
    factors.release();
    factors.advance();
  });
  Stages::drain();
}

#if ZIGGS_CLUSTER
#define ZIGGS_PRODUCT __launch_bounds__(tile.threads(), 1) __cluster_dims__(tile.cluster_blocks, 1, 1)
#else
#define ZIGGS_PRODUCT __launch_bounds__(tile.threads(), 1)
#endif

extern "C" __global__ void ZIGGS_PRODUCT packed_product(const __grid_constant__ ProductParameters product) {
  const u32 warp = ptx::uniform(threadIdx.x / 32);
  Ring::init_barriers(warp, hopper ? 2 : producer_warps, tile.consumer_warps());
  Factors::init_barriers(warp, 1, tile.consumer_warps());
  Ring::enter();
  ptx::start_dependent_launch();

  constexpr bool moves_registers = hopper && tile.slabs * slab_sums >= 128;
  if (warp >= tile.consumer_warps()) {
    if constexpr (moves_registers) ptx::give_up_registers<24>();
    if constexpr (!hopper) {
      load_by_threads(product);
    } else if (warp == tile.consumer_warps()) {
      load_slabs(product);
    } else if (warp == tile.consumer_warps() + 1) {
      load_panels(product);
    } else if (warp == tile.consumer_warps() + 2) {
      Factors factors;
      for_each_turn(product, [&](const Turn& turn) { load_factors(product, turn, factors); });
    }
  } else {
    if constexpr (moves_registers) ptx::take_registers<240>();
    multiply_tiles(product, warp);
  }
  Ring::leave();
}

}  // namespace ziggs::packed
