// Fills a slot with single tokens, in the program's own order, by `cp.async`.
#pragma once

#include "kernels/pipeline/loads.cuh"

namespace ziggs {

/// The tokens of a load's strips, a lane for each row of two strips. A read of global memory returns only after the
/// copies before it, so they are all read at once, before any copy.
class LoadTokens {
 public:
  /// A row that must be zeroed gets the token `end`, which lies past the tensors'.
  __forceinline__ LoadTokens(const u32* order, LoadRecord record, u32 list, LanePlace own, Range real, u32 end) {
    const u32 lane = ptx::lane();
#pragma unroll
    for (int pair = 0; pair < pairs; ++pair) {
      const Place place{__shfl_sync(ptx::all_lanes, own.place.bits, 2 * pair + lane / 16)};
      tokens_[pair] = __ldg(order + (place.strip() * 16 + lane % 16));
    }
    if (record.held() || !(shape.features.padding || record.dirty())) return;
#pragma unroll
    for (int pair = 0; pair < (shape.key_pieces() + 1) / 2; ++pair) {
      const bool kept = (kept_rows(record, list, (2 * pair + lane / 16) % shape.key_pieces()) >> lane % 16 & 1) != 0;
      if (!kept || !real.holds(tokens_[pair])) tokens_[pair] = end;
    }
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

/// Copies rows of one head, or zeros. Eight lanes share a row.
template <Panels panels>
class RowCopier {
 public:
  __forceinline__ RowCopier(const Rows& rows, const Unit& unit, u32 first_element)
      : rows_(rows), element_(first_element + ptx::kept_lane() % 8 * 16 / element_bytes) {
    if constexpr (panels.count() > 0) first_ = ptx::here(rows.at(unit.item, unit.head, 0) + element_ * element_bytes);
  }

  __forceinline__ void copy(u32 to, u32 token) const {
#pragma unroll
    for (int panel = 0; panel < panels.count(); ++panel) {
      const bool inside = token < rows_.tokens && element_ + panel * panel_row_bytes / element_bytes < rows_.dim;
      ptx::copy_async(to + panels.offset + panel * panels.panel_bytes(),
                      first_ + token * rows_.token_bytes + panel * panel_row_bytes, inside);
    }
  }

 private:
  const Rows& rows_;
  u32 element_;
  const char* first_;
};

/// Notes lie in the tokens' own order. Each half of the warp has the strip's sixteen.
__forceinline__ void gather_notes(const Feed& feed, const Unit& unit, u32 to) {
  const u32 lane = ptx::lane();
  const float* from = feed.notes.at(unit.item, unit.head, unit.token / 16).offsets + Notes::index(unit.token % 16);
  for (u32 array = lane / 16; array < (element_bytes == 4 ? 3 : 2); array += 2) {
    ptx::copy_word_async(to + (array * 16 + Notes::index(lane % 16)) * 4, from + array * 16);
  }
}

template <bool held>
__forceinline__ void gather(const Feed& feed, const Origin& origin, LoadRecord record, LoadNumber load, LanePlace own,
                            LoadTokens tokens) {
  const u32 strips = held ? record.units() * feed.held_unit_strips : shape.key_pieces();
#pragma unroll 1
  for (u32 strip = 0; strip < strips; tokens.next(strip++)) {
    Unit unit = unit_at<held>(origin, {__shfl_sync(ptx::all_lanes, own.place.bits, strip)}, load.slot(), strip);
    const RowCopier<held ? held_panels : key_panels> keys(held ? feed.held.rows : feed.keys.rows, unit, 0);
    const RowCopier<held ? held_value_panels : value_panels> values(held ? feed.held_values.rows : feed.values.rows,
                                                                    unit, first_loaded_element(origin));
    const u32 lane = ptx::lane();
    const u32 first_to = unit.to + swizzled(lane / 8, lane % 8);
#pragma unroll
    for (u32 row = 0; row < 16; row += 4) {
      const u32 token = tokens.at(strip, row + lane / 8);
      const u32 to = (first_to ^ swizzled(row, 0) % panel_row_bytes) + row * panel_row_bytes;
      keys.copy(to, token);
      values.copy(to, token);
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
