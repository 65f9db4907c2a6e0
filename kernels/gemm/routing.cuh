// Routing: a stable counting sort of the assignments by expert, the tile list, and the rows' way there and back.
#pragma once

#include "kernels/gemm/parameters.h"
#include "kernels/ptx/math.cuh"
#include "kernels/ptx/warp.cuh"

namespace ziggs::gemm {

/// The expert and the row of an assignment whose index is out of range.
constexpr u32 nowhere = ~0U;

/// In a band of about this height, a wave of thread blocks covers a square, and so reads the least from memory.
constexpr u32 band_tiles = 16;

__forceinline__ u32 tiles_of(u32 rows) { return (rows + tile_rows - 1) / tile_rows; }

__forceinline__ u32 expert_of(const Routing& routing, u32 assignment) {
  if (assignment >= routing.assignments) return nowhere;
  const u64 index = routing.wide_indices ? static_cast<const i64*>(routing.indices)[assignment]
                                         : static_cast<const int*>(routing.indices)[assignment];
  return index < routing.experts ? index : nowhere;
}

__forceinline__ u32 assignment_of_warp() { return blockIdx.x * (routing_threads / 32) + threadIdx.x / 32; }

__forceinline__ float weight_of(const RoutingWeights& weights, u32 token, u32 choice) {
  if (weights.data == nullptr) return 1;
  const i64 at = token * weights.token_stride + choice * weights.choice_stride;
  return weights.wide ? static_cast<float*>(weights.data)[at] : ptx::widen(static_cast<u16*>(weights.data)[at]);
}

__forceinline__ void set_weight(const RoutingWeights& weights, u32 token, u32 choice, float value) {
  const i64 at = token * weights.token_stride + choice * weights.choice_stride;
  if (weights.wide) {
    static_cast<float*>(weights.data)[at] = value;
  } else {
    ptx::narrow(static_cast<u16*>(weights.data)[at], value);
  }
}

/// The elements of 16 bytes of a row.
struct Eight {
  float values[8];

  static __forceinline__ Eight load(const char* from) {
    const uint4 loaded = *reinterpret_cast<const uint4*>(from);
    const u32 pairs[4] = {loaded.x, loaded.y, loaded.z, loaded.w};
    Eight result;
#pragma unroll
    for (int at = 0; at < 8; ++at) result[at] = ptx::widen(static_cast<u16>(pairs[at / 2] >> at % 2 * 16));
    return result;
  }
  __forceinline__ void store(char* to) const {
    *reinterpret_cast<uint4*>(to) = {ptx::pack(values[0], values[1]), ptx::pack(values[2], values[3]),
                                     ptx::pack(values[4], values[5]), ptx::pack(values[6], values[7])};
  }
  __forceinline__ float& operator[](int at) { return values[at]; }
};

/// A thread block for each chunk. Its warps count in turn, which makes the sort stable.
extern "C" __global__ void rank_assignments(const Routing routing) {
  __shared__ u32 counts[max_experts];
  ptx::follow_prior_launch();
  for (u32 expert = threadIdx.x; expert < routing.experts; expert += routing_threads) counts[expert] = 0;
  __syncthreads();
  for (u32 offset = threadIdx.x; offset < routing.chunk_assignments; offset += routing_threads) {
    const u32 assignment = blockIdx.x * routing.chunk_assignments + offset;
    const u32 expert = expert_of(routing, assignment);
    const u32 peers = __match_any_sync(ptx::all_lanes, expert);
    const u32 rank = __popc(peers & ((1U << ptx::lane()) - 1));
    u32 before = 0;
    for (u32 turn = 0; turn < routing_threads / 32; ++turn) {
      if (turn == threadIdx.x / 32 && rank == 0 && expert != nowhere) {
        before = counts[expert];
        counts[expert] = before + __popc(peers);
      }
      __syncthreads();
    }
    before = __shfl_sync(ptx::all_lanes, before, __ffs(peers) - 1);
    if (expert != nowhere) routing.positions[assignment] = before + rank;
  }
  for (u32 expert = threadIdx.x; expert < routing.experts; expert += routing_threads) {
    routing.counts[blockIdx.x * routing.experts + expert] = counts[expert];
  }
}

/// One thread block, with a thread for each expert.
extern "C" __global__ void __launch_bounds__(max_experts) list_tiles(const Routing routing) {
  __shared__ u32 totals[max_experts];
  ptx::follow_prior_launch();
  const u32 expert = threadIdx.x;
  u32 rows = 0;
  constexpr u32 batch = 16;  // loads in flight
  for (u32 first = 0; first < routing.chunks; first += batch) {
    u32* column = routing.counts + first * routing.experts + expert;
    u32 counts[batch];
#pragma unroll
    for (u32 at = 0; at < batch; ++at) counts[at] = first + at < routing.chunks ? column[at * routing.experts] : 0;
#pragma unroll
    for (u32 at = 0; at < batch; rows += counts[at++]) {
      if (first + at < routing.chunks) column[at * routing.experts] = rows;
    }
  }
  totals[expert] = rows;
  __syncthreads();

  u32 row = 0;
  u32 tile = 0;
  for (u32 earlier = 0; earlier < expert; ++earlier) {
    row += totals[earlier];
    tile += tiles_of(totals[earlier]);
  }
  routing.first_rows[expert] = row;
  for (u32 bands = (tiles_of(rows) + band_tiles / 2) / band_tiles; rows > 0; --bands) {
    const Band band{expert, tile, row, bands > 1 ? tiles_of(rows) / bands * tile_rows : rows};
    while (tile < band.first_tile + tiles_of(band.rows)) routing.tiles[tile++] = band;
    row += band.rows;
    rows -= band.rows;
  }
  if (expert == routing.experts - 1) {
    routing.first_rows[routing.experts] = row;
    *routing.tile_count = tile;
  }
}

/// A warp for each assignment copies its token to its row, in both exchanges. The second may have rows of no bytes.
extern "C" __global__ void gather_rows(const Routing routing, const Exchange first, const Exchange second) {
  ptx::follow_prior_launch();
  const u32 assignment = assignment_of_warp();
  if (assignment >= routing.assignments) return;
  const u32 expert = expert_of(routing, assignment);
  u32 row = nowhere;
  if (expert != nowhere) {
    const u32 chunk = assignment / routing.chunk_assignments;
    row = routing.first_rows[expert] + routing.counts[chunk * routing.experts + expert] + routing.positions[assignment];
  }
  __syncwarp();
  if (ptx::lane() == 0) routing.positions[assignment] = row;
  if (row == nowhere) return;
  const auto copy = [&](const Exchange& exchange) {
    const auto* from = reinterpret_cast<const uint4*>(exchange.tokens.at(0, 0, assignment / routing.top_k));
    auto* to = reinterpret_cast<uint4*>(exchange.sorted + u64{row} * exchange.row_bytes);
#pragma unroll 4
    for (u32 at = ptx::lane(); at < exchange.row_bytes / 16; at += 32) to[at] = __ldg(from + at);
  };
  copy(first);
  copy(second);
}

/// A thread block for each token adds up its rows, in the order of its choices.
extern "C" __global__ void combine_rows(const Routing routing, const Exchange exchange, const RoutingWeights weights) {
  ptx::follow_prior_launch();
  const u32 token = blockIdx.x;
  for (u32 offset = threadIdx.x * 16; offset < exchange.row_bytes; offset += routing_threads * 16) {
    Eight sums{};
#pragma unroll 4
    for (u32 choice = 0; choice < routing.top_k; ++choice) {
      const u32 row = routing.positions[token * routing.top_k + choice];
      if (row == nowhere) continue;
      const float weight = weight_of(weights, token, choice);
      Eight loaded = Eight::load(exchange.sorted + u64{row} * exchange.row_bytes + offset);
#pragma unroll
      for (int at = 0; at < 8; ++at) sums[at] += weight * loaded[at];
    }
    sums.store(exchange.tokens.at(0, 0, token) + offset);
  }
}

}  // namespace ziggs::gemm
