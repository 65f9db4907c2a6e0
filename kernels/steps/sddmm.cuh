// SDDMM. Consumers hold rows of the left operand in registers, and rows of the right one stream through the slots.
// Each step writes its own tile of the result.
#pragma once

#include "kernels/steps/sparse_tile.cuh"

namespace ziggs {

using Result = ptx::Storage<shape.float_sums ? 4 : 2>::Type;

class SddmmJob {
 public:
  using Shared = SparseConsumer;

  __forceinline__ SddmmJob(const ProgramParameters& parameters, const Shared& shared, const EntryStream& entries,
                           const Use& hold)
      : parameters_(parameters), shared_(shared), blocks_(pool_blocks<Result>(parameters.sparse, entries.origin())) {
    hold.wait();
    Engine::read_held<held_panels>(held_, shared.seat.address_in(hold));
    hold.release();
  }

  __forceinline__ Use step(const Use& use, EntryStream& entries, bool /*first*/) {
    const TokenMask tokens(parameters_.token_masks, use.entry, shared_.seat.first_strip);
    Scores scores[strips];
    use.wait();
    shared_.engine.start_scoring<key_panels>(scores, held_, use.slot, tokens.live_keys());
    Engine::finish(scores);
    use.release();
    if (const float scale = parameters_.sparse.scale; scale != 1) {
#pragma unroll
      for (int element = 0; element < strips * 8 * shape.key_pieces(); ++element) {
        scores[element % strips][element / strips] *= scale;
      }
    }
    const u32 list = entries.list(use.entry);
    if constexpr (shape.listed) {
      for_each_listed(
          parameters_.sparse, list, shared_.seat, tokens, [&](int strip, int element, bool live, u32 place) {
            if (!live) return;
            const float before = shape.float_sums && parameters_.sparse.add ? ptx::widen(blocks_[place]) : 0;
            ptx::narrow(blocks_[place], before + scores[strip][element]);
          });
    } else {
      if (use.entry.token_mask() != 0) tokens.fill_dead(scores, 0);
      write(scores, blocks_, list);
    }
    return entries.fetch();
  }

  __forceinline__ void store(Entry, const EntryStream&) {}

 private:
  __forceinline__ void write(const Scores (&scores)[strips], u16* blocks, u32 list) const {
    shared_.staging.write(scores, blocks, parameters_.sparse.block, list);
  }

  /// A quad's pairs of floats fill a sector as they are.
  __forceinline__ void write(const Scores (&scores)[strips], float* blocks, u32 list) const {
    const u32 block = parameters_.sparse.block;
    blocks += fragment_row(ptx::lane(), 0) * block + fragment_column(ptx::lane(), 0);
#pragma unroll
    for (int index = 0; index < strips * shape.key_pieces(); ++index) {
      const int strip = index / shape.key_pieces();
      const int piece = index % shape.key_pieces();
      const u32 place = listed_piece(list, shared_.seat, strip, piece);
      if (place == no_piece) continue;
#pragma unroll
      for (int element = 0; element < 8; element += 2) {
        float* to = blocks + u64{place} * 16 + fragment_row(0, element) * block + fragment_column(0, element);
        float2& pair = *reinterpret_cast<float2*>(to);
        const float2 before = parameters_.sparse.add ? pair : float2{};
        pair = {before.x + scores[strip][8 * piece + element], before.y + scores[strip][8 * piece + element + 1]};
      }
    }
  }

  const ProgramParameters& parameters_;
  const Shared& shared_;
  Result* blocks_;
  Held<held_panels> held_;
};

/// No step visits a dead piece of a live block. `places` count elements. A thread zeroes 16 bytes.
extern "C" __global__ void zero_pieces(Result* blocks, u32 block, const u64* places, u64 count) {
  constexpr u32 row_chunks = sizeof(Result);
  for (u64 index = u64{blockIdx.x} * blockDim.x + threadIdx.x; index < count * 16 * row_chunks;
       index += u64{gridDim.x} * blockDim.x) {
    Result* row = blocks + places[index / (16 * row_chunks)] + index / row_chunks % 16 * block;
    reinterpret_cast<uint4*>(row)[index % row_chunks] = {};
  }
}

/// Rounds the sums of an inner dim that took several passes.
extern "C" __global__ void narrow_sums(const float* sums, ptx::Element* out, u64 count) {
  for (u64 index = u64{blockIdx.x} * blockDim.x + threadIdx.x; index < count; index += u64{gridDim.x} * blockDim.x) {
    ptx::narrow(out[index], sums[index]);
  }
}

}  // namespace ziggs
