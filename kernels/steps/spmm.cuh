// SpMM, plain or transposed. Consumers hold sums, and rows of the dense operand stream through the slots. Each tile of
// the sparse operand is used once, so it bypasses the ring: a warp fetches its own, some steps ahead.
#pragma once

#include "kernels/steps/output.cuh"
#include "kernels/steps/sparse_tile.cuh"

namespace ziggs {

class SpmmJob {
 public:
  using Shared = SparseConsumer;

  __forceinline__ SpmmJob(const ProgramParameters& parameters, Shared& shared, const EntryStream& entries,
                          const Use& hold)
      : parameters_(parameters),
        shared_(shared),
        blocks_(pool_blocks<const ptx::Element>(parameters.sparse, entries.origin())) {
    if (shape.listed || hold.entry.payload == 0) return;
    // The last task may have filled buffers that it never read.
    ptx::wait_for_groups<0>();
#pragma unroll 1
    for (int tile = 0; tile < shape.tiles_ahead(); ++tile) {
      shared.staging.fetch(parameters.sparse, blocks_, entries.list(hold.entry) + tile * shape.tile_list_words() * 4);
    }
  }

  __forceinline__ Use step(const Use& use, EntryStream& entries, bool /*first*/) {
    const TokenMask tokens(parameters_.token_masks, use.entry, shared_.seat.first_strip);
    Weights weights;
    u32 live_keys;
    if constexpr (shape.listed) {
      live_keys = tokens.live_keys();
      for_each_listed(parameters_.sparse, entries.list(use.entry), shared_.seat, tokens,
                      [&](int strip, int element, bool live, u32 place) {
                        insert(weights[strip][element / 2], element % 2, live ? __ldg(blocks_ + place) : 0);
                      });
    } else {
      live_keys = shared_.staging.read(weights);
      shared_.staging.fetch(parameters_.sparse, blocks_, use.entry.payload == 0 ? 0 : entries.list(use.entry));
      if (use.entry.token_mask() != 0) zero_dead(weights, tokens);
    }
    use.wait();
    shared_.engine.start_accumulating<value_panels>(outputs_, weights, use.slot, live_keys);
    const Use next = entries.fetch();
    Engine::finish(outputs_);
    use.release();
    return next;
  }

  __forceinline__ void store(Entry entry, const EntryStream& entries) {
    const Output& output = parameters_.output;
    StripResult results[strips];
#pragma unroll
    for (int strip = 0; strip < strips; ++strip) {
      StripResult& result = results[strip] =
          StripResult::at(output, entries.destination(entry, shared_.seat.first_strip + strip));
#pragma unroll
      for (int half = 0; half < 2; ++half) result.finish[half] = finish_with_bias(output, result.tokens[half]);
    }
    store_job(output, output.out, entries.origin(), results, outputs_);
  }

 private:
  /// The low element comes first.
  static __forceinline__ void insert(u32& pair, int high, u16 element) {
    pair = high != 0 ? pair | u32{element} << 16 : element;
  }
  static __forceinline__ void insert(float2& pair, int high, ptx::Element element) {
    (high != 0 ? pair.y : pair.x) = ptx::widen(element);
  }

  static __forceinline__ void keep(u32& pair, bool low, bool high) {
    pair &= (low ? 0xffffU : 0) | (high ? 0xffff0000U : 0);
  }
  static __forceinline__ void keep(float2& pair, bool low, bool high) { pair = {low ? pair.x : 0, high ? pair.y : 0}; }

  static __forceinline__ void zero_dead(Weights& weights, const TokenMask& tokens) {
#pragma unroll
    for (int strip = 0; strip < strips; ++strip) {
#pragma unroll
      for (int pair = 0; pair < 4 * shape.key_pieces(); ++pair) {
        keep(weights[strip][pair], tokens.live(strip, 2 * pair), tokens.live(strip, 2 * pair + 1));
      }
    }
  }

  const ProgramParameters& parameters_;
  Shared& shared_;
  const ptx::Element* blocks_;
  Outputs outputs_[strips] = {};
};

}  // namespace ziggs
