// A persistent grouped product. Eight consumer warps come first, and then the loaders. parameters.h has the map of
// shared memory, and ring.cuh the barriers.
#pragma once

#include "kernels/gemm/feed.cuh"
#include "kernels/ptx/wide_wgmma.cuh"

namespace ziggs::gemm {

// A warp owns some strips of 16 rows, and the same columns of both halves, so a gate and its value meet in one thread.
constexpr u32 warp_strips = hopper ? 1 : 2;
constexpr u32 warps_down = tile_rows / 16 / warp_strips;
constexpr u32 warp_columns = tiling.half_columns * warps_down / consumer_warps;
constexpr u32 half_sums = warp_columns / 2;
constexpr u32 box_bytes = box_rows * panel_row_bytes;
using TileSums = float[warp_strips][2 * half_sums];

/// Where a warp's share starts, within the tile's rows and within each half.
struct Corner {
  u32 row;
  u32 column;
};

template <Form form>
__forceinline__ void multiply_by_warpgroup(TileSums& sums, Corner corner, u32 slots, Ring& ring) {
  const auto describe = [&](bool transposed, u32 offset, u32 step) {
    const u32 step_bytes = transposed ? 16 * panel_row_bytes : 32;
    return ptx::describe_panels(ring.slot() + offset, transposed ? box_bytes : 0) + step * step_bytes / 16;
  };
  const auto start = [&](bool add) {
    ring.wait_until_landed();
    ptx::wgmma_fence();
#pragma unroll
    for (u32 step = 0; step < 4; ++step) {
      ptx::wide_wgmma<left_transposed(form), right_transposed(form)>(
          sums[0], describe(left_transposed(form), corner.row / box_rows * box_bytes, step),
          describe(right_transposed(form), tiling.half_offset(0), step), add || step > 0);
    }
    ptx::wgmma_commit();
  };
  start(false);
#pragma unroll 1
  for (u32 slot = 1; slot < slots; ++slot) {
    const Ring previous = ring;
    ring.advance();
    start(true);
    ptx::wgmma_wait<1>();
    previous.release();
  }
  ptx::wgmma_wait();
  ring.release();
  ring.advance();
  ptx::pin(sums[0]);
}

/// Reads an operand's fragments of 16 x 16, from a warp's `first` row or column on.
template <bool transposed>
struct FragmentReader {
  u32 lane_offset;

  /// The lane addresses a row of the 8 x 8 matrix that is `along` the rows or columns, and so `deep`. Both are 0 or 1.
  __forceinline__ FragmentReader(u32 first, u32 along, u32 deep) {
    const u32 row = ptx::kept_lane() % 8;
    lane_offset = transposed ? first / box_rows * box_bytes + swizzled(deep * 8 + row, first % box_rows / 8 + along)
                             : swizzled(first + along * 8 + row, deep);
  }

  __forceinline__ void read(u32* fragment, u32 operand, u32 past_first, u32 step) const {
    if constexpr (transposed) {
      ptx::load_matrices_transposed(fragment, operand + (lane_offset ^ past_first * 2) + step * 16 * panel_row_bytes);
    } else {
      ptx::load_matrices(fragment, operand + (lane_offset ^ step * 32) + past_first * panel_row_bytes);
    }
  }
};

template <Form form>
__forceinline__ void multiply_by_warp(TileSums& sums, Corner corner, u32 slots, Ring& ring) {
  const u32 matrix = ptx::kept_lane() / 8;
  const FragmentReader<left_transposed(form)> rows(corner.row, matrix % 2, matrix / 2);
  const FragmentReader<right_transposed(form)> columns(corner.column, matrix / 2, matrix % 2);
#pragma unroll 1
  for (u32 slot = 0; slot < slots; ++slot, ring.advance()) {
    ring.wait_until_landed();
#pragma unroll
    for (u32 step = 0; step < 4; ++step) {
      u32 left[warp_strips][4];
#pragma unroll
      for (u32 strip = 0; strip < warp_strips; ++strip) rows.read(left[strip], ring.slot(), strip * 16, step);
#pragma unroll
      for (u32 column = 0; column < 2 * warp_columns; column += 16) {
        u32 right[4];
        columns.read(right, ring.slot() + tiling.half_offset(column / warp_columns), column % warp_columns, step);
#pragma unroll
        for (u32 strip = 0; strip < warp_strips; ++strip) {
          ptx::mma(sums[strip] + column / 2, left[strip], right);
          ptx::mma(sums[strip] + column / 2 + 4, left[strip], right + 2);
        }
      }
    }
    ring.release();
  }
}

template <Form form, class Finish>
__forceinline__ void store_tile(const Rows& to, u32 head, const OutputTile& tile, Corner corner, const TileSums& sums,
                                Finish finish) {
#pragma unroll
  for (u32 eight = 0; eight < 2 * warp_strips; ++eight) {
    const u32 row = corner.row + eight * 8 + ptx::kept_lane() / 4;
    const u32 first_column = tile.first_columns[0] + corner.column + ptx::kept_lane() % 4 * 8;
    u16* out = reinterpret_cast<u16*>(to.at(0, head, tile.first_row + row)) + first_column;
#pragma unroll
    for (u32 column = 0; column < (form == Form::paired ? 1 : 2) * warp_columns; column += 32) {
      u32 words[4];
#pragma unroll
      for (u32 word = 0; word < 4; ++word) {
        const float* sum = sums[eight / 2] + column / 2 + word * 4 + eight % 2 * 2;
        words[word] = ptx::pack(finish(sum), finish(sum + 1));
      }
      const uint4 elements = ptx::transpose_quad(words, ptx::kept_lane());
      const u32 offset = column / warp_columns * tiling.half_columns + column % warp_columns;
      if (row < tile.rows && first_column + offset < to.dim) *reinterpret_cast<uint4*>(out + offset) = elements;
    }
  }
}

template <Form form, class Epilogue>
__forceinline__ void multiply_tiles(const Product& product, u32 warp, Epilogue epilogue) {
  const Corner corner{warp % warps_down * warp_strips * 16, warp / warps_down * warp_columns};
  Ring ring;
  for_each_tile<form>(product, [&](const OutputTile& tile) {
    // Warps with no rows only pass the slots on. A warpgroup must decide as one.
    if ((hopper ? corner.row / box_rows * box_rows : corner.row) >= tile.rows) {
      for (u32 slot = 0; slot < tile.slots(); ++slot, ring.advance()) {
        ring.wait_until_landed();
        ring.release();
      }
      return;
    }
    TileSums sums = {};
    if constexpr (!hopper) {
      multiply_by_warp<form>(sums, corner, tile.slots(), ring);
    } else if (form != Form::to_weights || tile.slots() > 0) {
      multiply_by_warpgroup<form>(sums, corner, tile.slots(), ring);
    }
    epilogue([&](const Rows& to, u32 part, auto finish) {
      store_tile<form>(to, form == Form::to_weights ? tile.expert : part, tile, corner, sums, finish);
    });
  });
}

/// For each tile, `epilogue(store)` calls `store(to, part, finish)` for each output. `finish(sum)` makes an element of
/// `*sum`. If the form is paired, it may also take `sum[half_sums]`, which is the same column of the second half.
/// Otherwise the second half continues the first.
template <Form form, class Epilogue>
__forceinline__ void run_product(const Product& product, Epilogue epilogue) {
  const u32 warp = ptx::uniform(threadIdx.x / 32);
  Ring::init_barriers(warp, hopper ? 1 : producer_warps, consumer_warps);
  Ring::enter();
  ptx::follow_prior_launch();

  if (warp >= consumer_warps) {
    if constexpr (hopper) ptx::give_up_registers<40>();
    if (!hopper || warp == consumer_warps) load_tiles<form>(product);
  } else {
    if constexpr (hopper) ptx::take_registers<232>();
    multiply_tiles<form>(product, warp, epilogue);
  }
  Ring::leave();
}

}  // namespace ziggs::gemm
