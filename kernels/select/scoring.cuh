// The products of summaries, in fp32. A thread block keeps a few summaries of queries in shared memory, and reads those
// of 128 blocks of keys straight into registers. A quad of lanes shares the dims of four of them, 16 bytes to a lane.
#pragma once

#include "kernels/ptx/math.cuh"
#include "kernels/ptx/memory.cuh"
#include "kernels/ptx/warp.cuh"
#include "kernels/select/selection.h"

namespace ziggs {

/// The thread blocks that start while the queries are still being summarised.
constexpr u32 early_scorers = 256;

/// For pages it waits for the prior launch itself, once it has asked for the summaries in the cache.
template <class Element, u32 lines, bool paged>
__forceinline__ void score_tile(const SelectionParameters& parameters, float* queries) {
  constexpr u32 lane_dims = 16 / sizeof(Element);
  struct alignas(16) Vector {
    Element elements[lane_dims];
  };
  const u32 width = parameters.width();
  const u32 line_tiles = (parameters.lines() + lines - 1) / lines;
  const u32 column_tiles = (parameters.columns + scored_columns - 1) / scored_columns;
  const u32 first_line = blockIdx.x % line_tiles * lines;
  const u32 first_column = blockIdx.x / line_tiles % column_tiles * scored_columns;
  const u32 plane = blockIdx.x / line_tiles / column_tiles;
  const u32 item = plane / parameters.kv_heads;
  const u32 real_lines = min(static_cast<u32>(parameters.lines()) - first_line, lines);
  const u64 origin = plane * parameters.lines() + first_line;
  const auto scored = static_cast<u32>(parameters.reach(item, (first_line + real_lines - 1) / parameters.group).scored);
  if (first_column >= scored) return ptx::wait_for_prior_launch();

  const Vector* keys[4];
  const auto column_of = [&](u32 own) { return first_column + threadIdx.x / 32 * 32 + own * 8 + threadIdx.x % 32 / 4; };
#pragma unroll
  for (u32 own = 0; own < 4; ++own) {
    const u32 column = min(column_of(own), scored - 1);
    u64 summary = u64{plane} * parameters.columns + column;
    if constexpr (paged) {
      summary =
          u64{parameters.kv_heads} * max(parameters.requests.place(item, column), 0) + plane % parameters.kv_heads;
    }
    keys[own] =
        reinterpret_cast<const Vector*>(static_cast<const Element*>(parameters.key_summaries) + summary * width);
  }
  if constexpr (paged) {
    if (blockIdx.x < early_scorers) {
      for (u32 vector = threadIdx.x % 4 * 8; vector < width / lane_dims; vector += 32) {
        for (const Vector* key : keys) ptx::prefetch_to_l2(key + vector);
      }
    }
    ptx::wait_for_prior_launch();
  }
  const auto* from = reinterpret_cast<const float4*>(parameters.query_summaries + origin * width);
  for (u32 four = threadIdx.x; four < lines * width / 4; four += blockDim.x) {
    reinterpret_cast<float4*>(queries)[four] = four < real_lines * width / 4 ? from[four] : float4{};
  }
  __syncthreads();

  float sums[lines][4]{};
#pragma unroll(paged ? 4 : 2)
  for (u32 vector = threadIdx.x % 4; vector < width / lane_dims; vector += 4) {
    const Vector loaded[]{keys[0][vector], keys[1][vector], keys[2][vector], keys[3][vector]};
#pragma unroll
    for (u32 line = 0; line < lines; ++line) {
#pragma unroll
      for (u32 first = 0; first < lane_dims; first += 4) {
        const float4 query =
            reinterpret_cast<const float4*>(queries)[line * (width / 4) + (vector * lane_dims + first) / 4];
#pragma unroll
        for (u32 own = 0; own < 4; ++own) {
          const Element* key = loaded[own].elements + first;
          float& sum = sums[line][own];
          sum = fmaf(query.y, ptx::widen(key[1]), fmaf(query.x, ptx::widen(key[0]), sum));
          sum = fmaf(query.w, ptx::widen(key[3]), fmaf(query.z, ptx::widen(key[2]), sum));
        }
      }
    }
  }

  // Each lane of a quad ends with the whole sum for one of its columns.
  const u32 own = threadIdx.x % 4;
  const u32 column = column_of(own);
  // A page that the table cannot place ranks first, so that decode comes upon it and reports it.
  const bool lost = paged && column < scored && parameters.requests.place(item, column) < 0;
  const auto fold = [&](float lower, float upper, u32 bit) {
    return ((own & bit) != 0 ? upper : lower) + __shfl_xor_sync(ptx::all_lanes, (own & bit) != 0 ? lower : upper, bit);
  };
#pragma unroll
  for (u32 line = 0; line < lines; ++line) {
    const float even = fold(sums[line][0], sums[line][2], 2);
    const float score = fold(even, fold(sums[line][1], sums[line][3], 2), 1);
    if (line < real_lines && column < scored) {
      parameters.scores[(origin + line) * parameters.columns + column] = lost ? __int_as_float(0x7fffffff) : score;
    }
  }
}

}  // namespace ziggs
