// Moves a warp's tile of a sparse operand between global memory and registers. records.h describes the tile lists.
#pragma once

#include "kernels/engines/engine.cuh"
#include "kernels/pipeline/block.cuh"
#include "kernels/steps/token_mask.cuh"

namespace ziggs {

/// The address of the first block of the task's pool.
template <class Element>
__forceinline__ Element* pool_blocks(const SparseOperand& sparse, const Origin& origin) {
  return reinterpret_cast<Element*>(sparse.data) + origin.item * sparse.item_elements +
         origin.first_block * (sparse.block * sparse.block);
}

/// The word of a tile list for one of the warp's pieces.
__forceinline__ u32 listed_piece(u32 list, Seat seat, int strip, u32 piece) {
  return ptx::load_shared_32(list + ((seat.first_strip + strip) * shape.key_pieces() + piece) * 4);
}

/// For `listed` shapes: calls `visit(strip, element, live, place)` for each of the lane's elements, with the place of a
/// live one in the pool's blocks.
template <class Visit>
__forceinline__ void for_each_listed(const SparseOperand& sparse, u32 list, Seat seat, const TokenMask& tokens,
                                     Visit visit) {
  const u32 lanes_before = (1U << ptx::lane()) - 1;
#pragma unroll
  for (int strip = 0; strip < strips; ++strip) {
    u32 next = listed_piece(list, seat, strip, 0);
#pragma unroll
    for (int element = 0; element < 8 * shape.key_pieces(); ++element) {
      const bool live = tokens.live(strip, element);
      const u32 lanes = __ballot_sync(ptx::all_lanes, live);
      visit(strip, element, live, live ? __ldg(sparse.listed_pairs + (next + __popc(lanes & lanes_before))) : 0);
      next += __popc(lanes);
    }
  }
}

/// The warp's own tiles in shared memory. Each piece lies there as it does in its block, even for a transposed product.
class Staging {
 public:
  static constexpr int row_bytes = shape.keys * element_bytes;
  static constexpr Panels panels{0, 16 * strips, shape.keys, row_bytes};

  __forceinline__ explicit Staging(Seat seat) : seat_(seat), tile_(first_tile()) {}

  /// Starts to copy a tile over the oldest one, with zeros for dead pieces that steps do not skip. A list of 0 only
  /// takes its turn.
  __forceinline__ void fetch(const SparseOperand& sparse, const ptx::Element* blocks, u32 list) {
    __syncwarp();
    if constexpr (shape.skips_pieces()) {
      const u32 piece = ptx::lane();
      const bool live = list != 0 && piece < shape.key_pieces() && listed_piece(list, seat_, 0, piece) != no_piece;
      live_pieces_ = live_pieces_ >> 8 | __ballot_sync(ptx::all_lanes, live) << 8 * (shape.tiles_ahead() - 1);
    }
    if (list != 0) {
      const u64 policy = ptx::cache_policy(sparse.read_once);
      for_each_chunk(ptx::remembered(first_chunk()), blocks, sparse.block, list,
                     [&](u32 staged, const ptx::Element* global, bool live) {
                       if (live || !shape.skips_pieces()) ptx::copy_async(staged, global, live, policy);
                     });
    }
    ptx::commit_copies();
    if constexpr (shape.tiles_ahead() > 1) {
      tile_ += shape.tile_bytes();
      if (tile_ == first_tile() + shape.staging_bytes()) tile_ -= shape.staging_bytes();
    }
  }

  /// Waits for the oldest tile, and reads it as a left operand. Returns a bit for each piece that it has read.
  template <class Left>
  __forceinline__ u32 read(Left& weights) const {
    const u32 pieces = shape.skips_pieces() ? live_pieces_ : ~0U;
    ptx::wait_for_groups<shape.tiles_ahead() - 1>();
    __syncwarp();
#pragma unroll
    for (int strip = 0; strip < strips; ++strip) {
#pragma unroll
      for (int piece = 0; piece < shape.key_pieces(); ++piece) {
        if ((pieces >> piece & 1) != 0) read_piece(weights[strip] + 4 * piece, strip, piece);
      }
    }
    return pieces;
  }

  /// Rounds a tile to 16 bits, and writes its live pieces out.
  __forceinline__ void write(const Scores (&scores)[strips], u16* blocks, u32 block, u32 list) const {
    const u32 lane = ptx::lane();
    __syncwarp();
#pragma unroll
    for (int strip = 0; strip < strips; ++strip) {
#pragma unroll
      for (int piece = 0; piece < shape.key_pieces(); ++piece) {
        u32 pairs[4];
#pragma unroll
        for (int pair = 0; pair < 4; ++pair) {
          pairs[pair] = ptx::pack(scores[strip][8 * piece + 2 * pair], scores[strip][8 * piece + 2 * pair + 1]);
          if constexpr (!hopper) {
            ptx::store_shared_32(
                element_address(strip, piece, fragment_row(lane, 2 * pair), fragment_column(lane, 2 * pair)),
                pairs[pair]);
          }
        }
        if constexpr (hopper) {
          ptx::store_matrices(matrix_address<panels>(tile_ + down_first<panels>(lane), strip, piece), pairs);
        }
      }
    }
    __syncwarp();
    for_each_chunk(first_chunk(), blocks, block, list, [](u32 staged, u16* global, bool live) {
      const uint4 chunk = ptx::load_shared_128(staged);
      if (live) __stcs(reinterpret_cast<uint4*>(global), chunk);
    });
  }

 private:
  __forceinline__ u32 first_tile() const {
    return shared_address(shape.staging_offset()) + seat_.warp * shape.staging_bytes();
  }

  static constexpr int chunks = row_bytes / 16;

  __forceinline__ u32 first_chunk() const {
    const u32 lane = ptx::lane();
    return tile_ + panels.swizzled(lane / chunks, lane % chunks);
  }

  /// Lanes run along whole rows of the tile, so that they cover whole lines for any block size.
  template <class Element, class Visit>
  __forceinline__ void for_each_chunk(u32 first, Element* blocks, u32 block, u32 list, Visit visit) const {
    const u32 lane = ptx::lane();
    const u32 first_row = lane / chunks;
    const u32 column = lane % chunks * 16 / element_bytes;
#pragma unroll
    for (int strip = 0; strip < strips; ++strip) {
      const u32 piece = listed_piece(list, seat_, strip, column / 16);
      Element* global = blocks + (u64{piece} * 16 + (first_row * block + column % 16));
#pragma unroll
      for (int row = 0; row < 16; row += 32 / chunks, global += 32 / chunks * block) {
        const u32 down = panels.swizzled(16 * strip + row, 0);
        visit((first ^ down % row_bytes) + down / row_bytes * row_bytes, global, piece != no_piece);
      }
    }
  }

  __forceinline__ u32 element_address(int strip, int piece, u32 row, u32 column) const {
    const u32 bytes = (16 * piece + column) * element_bytes;
    return tile_ + panels.swizzled(16 * strip + row, bytes / 16) + bytes % 16;
  }

  __forceinline__ void read_piece(u32* pairs, int strip, int piece) const {
    const u32 lane = ptx::lane();
    if constexpr (shape.sparse_transposed) {
      ptx::load_matrices_transposed(pairs, matrix_address<panels>(tile_ + across_first<panels>(lane), strip, piece));
    } else {
      ptx::load_matrices(pairs, matrix_address<panels>(tile_ + down_first<panels>(lane), strip, piece));
    }
  }

  __forceinline__ void read_piece(float2* pairs, int strip, int piece) const {
#pragma unroll
    for (int pair = 0; pair < 4; ++pair) {
      const u32 row = fragment_row(ptx::lane(), 2 * pair);
      const u32 column = fragment_column(ptx::lane(), 2 * pair);
      const uint2 bits = shape.sparse_transposed
                             ? uint2{ptx::load_shared_32(element_address(strip, piece, column, row)),
                                     ptx::load_shared_32(element_address(strip, piece, column + 1, row))}
                             : ptx::load_shared_64(element_address(strip, piece, row, column));
      pairs[pair] = {__uint_as_float(bits.x), __uint_as_float(bits.y)};
    }
  }

  Seat seat_;
  u32 tile_;
  u32 live_pieces_ = 0;  // A byte for each tile on its way, from the oldest up.
};

/// What the jobs of a warp share in SDDMM and SpMM.
struct SparseConsumer {
  Seat seat;
  Engine engine;
  Staging staging{seat};
};

}  // namespace ziggs
