// Fills a slot with single tokens, in the program's own order, by `cp.async`.
#pragma once

#include "kernels/pipeline/loads.cuh"

namespace ziggs {

/// The tokens of a load's strips, a lane for each row of two strips. A read of global memory returns only after the
/// copies before it, so they are all read at once, before any copy.
class LoadTokens {
 public:
  __forceinline__ LoadTokens(const u32* order, LanePlace own) {
    const u32 lane = ptx::lane();
#pragma unroll
    for (int pair = 0; pair < pairs; ++pair) {
      const Place place{__shfl_sync(ptx::all_lanes, own.place.bits, 2 * pair + lane / 16)};
      tokens_[pair] = __ldg(order + (place.strip() * 16 + lane % 16));
    }
  }

  /// Moves the padding to the tensors' `end`, where rows are zero.
  __forceinline__ void keep_within(Range real, u32 end) {
#pragma unroll
    for (u32& token : tokens_) token = real.holds(token) ? token : end;
  }

  /// Strips must come in turn, with `next` after each.
  __forceinline__ u32 at(u32 strip, u32 row) const {
    return __shfl_sync(ptx::all_lanes, tokens_[0], strip % 2 * 16 + row);
  }
  __forceinline__ void next(u32 strip) {
#pragma unroll
    for (int pair = 1; pair < pairs; ++pair) tokens_[pair - 1] = strip % 2 == 1 ? tokens_[pair] : tokens_[pair - 1];
  }

 private:
  static constexpr int pairs = (shape.slot_strips() + 1) / 2;
  u32 tokens_[pairs];
};

/// Copies one token's row, or zeros. Eight lanes share it.
template <Panels panels>
__forceinline__ void gather_row(const Rows& rows, const Unit& unit, u32 row, u32 first_element, bool kept) {
  const u32 chunk = ptx::lane() % 8;
  const u32 element = first_element + chunk * 16 / element_bytes;
  const char* from = rows.at(unit.item, unit.head, unit.token) + element * element_bytes;
#pragma unroll
  for (int panel = 0; panel < panels.count(); ++panel) {
    const bool inside = unit.token < rows.tokens && element + panel * panel_row_bytes / element_bytes < rows.dim;
    ptx::copy_async(unit.to + panels.offset + panel * panels.panel_bytes() + panels.swizzled(row, chunk),
                    from + panel * panel_row_bytes, kept && inside);
  }
}

/// Notes lie in the tokens' own order. Each half of the warp has the strip's sixteen.
__forceinline__ void gather_notes(const Feed& feed, const Unit& unit, u32 to) {
  const u32 lane = ptx::lane();
  const float* from = feed.notes.at(unit.item, unit.head, unit.token / 16).offsets + Notes::index(unit.token % 16);
  for (u32 array = lane / 16; array < (element_bytes == 4 ? 3 : 2); array += 2) {
    ptx::copy_word_async(to + (array * 16 + Notes::index(lane % 16)) * 4, from + array * 16);
  }
}

template <bool held>
__forceinline__ void gather(const Feed& feed, const Origin& origin, LoadRecord record, u32 list, LoadNumber load,
                            LanePlace own, LoadTokens tokens) {
  const u32 strips = held ? record.units() * feed.held_unit_strips : shape.key_pieces();
#pragma unroll 1
  for (u32 strip = 0; strip < strips; tokens.next(strip++)) {
    Unit unit = unit_at<held>(origin, {__shfl_sync(ptx::all_lanes, own.place.bits, strip)}, load.slot(), strip);
    const u32 kept = kept_rows(record, list, strip);
#pragma unroll 2
    for (u32 first = 0; first < 16; first += 4) {
      const u32 row = first + ptx::lane() / 8;
      unit.token = tokens.at(strip, row);
      if constexpr (held) {
        gather_row<held_panels>(feed.held.rows, unit, row, 0, true);
        gather_row<held_value_panels>(feed.held_values.rows, unit, row, 0, true);
      } else {
        const bool live = (kept >> row & 1) != 0;
        gather_row<key_panels>(feed.keys.rows, unit, row, 0, live);
        gather_row<value_panels>(feed.values.rows, unit, row, first_loaded_element(origin), live);
      }
    }
    if constexpr (held ? holds_notes : streams_notes) {
      unit.token = tokens.at(strip, ptx::lane() % 16);
      gather_notes(feed, unit, load.side() + strip * notes_bytes);
    }
  }
  ptx::barrier_track_copies(load.landed());
  ptx::barrier_arrive(load.landed());
}

}  // namespace ziggs
