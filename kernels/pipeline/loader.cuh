// The loaders: warps that fill slots, by TMA where they can and by `cp.async` otherwise. Both write the same layout,
// and both write zeros for tokens and elements that lie outside the tensor.
#pragma once

#include "kernels/pipeline/gather.cuh"

namespace ziggs {

/// Calls `visit(unit, strip)` for each unit of a load, with the number of its first strip within the load.
template <bool held, class Visit>
__forceinline__ void for_each_unit(const Feed& feed, const Origin& origin, LoadRecord record, u32 list, u32 slot,
                                   Visit visit) {
  const u32 unit_strips = held ? feed.held_unit_strips : feed.streamed_unit_strips;
  const u32 units = held || shape.key_pieces() > 1 ? record.units() : 1;
#pragma unroll 1
  for (u32 index = 0, strip = 0; index < units; ++index, strip += unit_strips) {
    const Place place{ptx::load_shared_32(list + index * sizeof(Place))};
    visit(unit_at<held>(origin, place, slot, strip), strip);
  }
}

__forceinline__ const char* notes_of(const Feed& feed, const Unit& unit) {
  return reinterpret_cast<const char*>(&feed.notes.at(unit.item, unit.head, unit.token / 16));
}

template <Panels panels>
__forceinline__ void copy_boxes(const Operand& operand, const Unit& unit, u32 first_element, u32 barrier) {
#pragma unroll
  for (int panel = 0; panel < panels.count(); ++panel) {
    ptx::copy_box(unit.to + panels.offset + panel * panels.panel_bytes(), operand.map,
                  first_element + panel * panel_row_bytes / element_bytes, unit.token, unit.head, unit.item, barrier);
  }
}

__forceinline__ void load_by_tma(const Feed& feed, const Origin& origin, LoadRecord record, u32 list, LoadNumber load) {
  const u32 barrier = load.landed();
  const auto copy_notes = [&](const Unit& unit, u32 strip, u32 count) {
    ptx::copy_bulk(load.side() + strip * notes_bytes, notes_of(feed, unit), count * notes_bytes, barrier);
  };
  if (shape.head_dim > 0 && record.held()) {
    constexpr u32 bytes_per_strip = shape.held_bytes() / shape.strips() + holds_notes * notes_bytes;
    ptx::barrier_arrive_expecting(barrier, record.units() * feed.held_unit_strips * bytes_per_strip);
    for_each_unit<true>(feed, origin, record, list, load.slot(), [&](const Unit& unit, u32 strip) {
      copy_boxes<held_panels>(feed.held, unit, 0, barrier);
      copy_boxes<held_value_panels>(feed.held_values, unit, 0, barrier);
      if constexpr (holds_notes) copy_notes(unit, strip, feed.held_unit_strips);
    });
    return;
  }
  ptx::barrier_arrive_expecting(
      barrier, key_panels.bytes() + value_panels.bytes() + streams_notes * shape.key_pieces() * notes_bytes);
  for_each_unit<false>(feed, origin, record, list, load.slot(), [&](const Unit& unit, u32 strip) {
    if constexpr (streams_notes) copy_notes(unit, strip, feed.streamed_unit_strips);
    copy_boxes<key_panels>(feed.keys, unit, 0, barrier);
    if constexpr (shape.dense_transposed) {
      ptx::copy_box(unit.to, feed.values.map, unit.token, origin.first_element, unit.head, unit.item, barrier);
    } else {
      copy_boxes<value_panels>(feed.values, unit, first_loaded_element(origin), barrier);
    }
  });
}

/// Copies 16 rows, from `first_element` on. It zeroes the rows whose bit in `kept` is clear.
template <Panels panels>
__forceinline__ void copy_strip(const Rows& rows, const Unit& unit, u32 strip, u32 first_element, u32 kept) {
  constexpr int chunks = panels.row_bytes / 16;
  const u32 lane = ptx::lane();
  const u32 chunk = lane % chunks;
  const u32 first_row = lane / chunks;
  const u32 token = unit.token + strip * 16;
  const u32 element = first_element + chunk * 16 / element_bytes;
  const u32 to = unit.to + panels.offset + strip * 16 * panels.row_bytes;
  const char* from = rows.at(unit.item, unit.head, token + first_row) + element * element_bytes;
  kept &= token >= rows.tokens ? 0 : (1U << min(rows.tokens - token, 16U)) - 1;
  kept >>= first_row;
#pragma unroll
  for (int row = 0; row < 16; row += 32 / chunks, from += 32 / chunks * rows.token_bytes) {
#pragma unroll
    for (int panel = 0; panel < panels.count(); ++panel) {
      const bool inside = element + panel * panel_row_bytes / element_bytes < rows.dim;
      ptx::copy_async(to + panel * panels.panel_bytes() + panels.swizzled(first_row + row, chunk),
                      from + panel * panel_row_bytes, inside && (kept >> row & 1) != 0);
    }
  }
}

__forceinline__ void load_by_warp(const Feed& feed, const Origin& origin, LoadRecord record, u32 list, LoadNumber load,
                                  Range real) {
  const auto copy_notes = [&](const Unit& unit, u32 first_strip, u32 strip) {
    if (const u32 offset = ptx::lane() * 16; offset < notes_bytes) {
      ptx::copy_async(load.side() + (first_strip + strip) * notes_bytes + offset,
                      notes_of(feed, unit) + strip * notes_bytes + offset);
    }
  };
  if (shape.head_dim > 0 && record.held()) {
    for_each_unit<true>(feed, origin, record, list, load.slot(), [&](const Unit& unit, u32 first_strip) {
#pragma unroll 1
      for (u32 strip = 0; strip < feed.held_unit_strips; ++strip) {
        copy_strip<held_panels>(feed.held.rows, unit, strip, 0, all_rows);
        copy_strip<held_value_panels>(feed.held_values.rows, unit, strip, 0, all_rows);
        if constexpr (holds_notes) copy_notes(unit, first_strip, strip);
      }
    });
  } else if constexpr (shape.dense_transposed) {
    for_each_unit<false>(feed, origin, record, list, load.slot(), [&](const Unit& unit, u32) {
      const Unit slice{unit.item, unit.head, origin.first_element, unit.to};
#pragma unroll 1
      for (int strip = 0; strip < shape.value_steps(); ++strip) {
        copy_strip<value_panels>(feed.values.rows, slice, strip, unit.token, all_rows);
      }
    });
  } else {
    for_each_unit<false>(feed, origin, record, list, load.slot(), [&](const Unit& unit, u32 first_strip) {
#pragma unroll 1
      for (u32 strip = 0; strip < (shape.key_pieces() > 1 ? feed.streamed_unit_strips : 1); ++strip) {
        u32 kept = kept_rows(record, list, first_strip + strip);
        if constexpr (shape.features.padding) kept &= real.within(unit.token / 16 + strip);
        copy_strip<key_panels>(feed.keys.rows, unit, strip, 0, kept);
        copy_strip<value_panels>(feed.values.rows, unit, strip, first_loaded_element(origin), kept);
        if constexpr (streams_notes) copy_notes(unit, first_strip, strip);
      }
    });
  }
  if constexpr (shape.cores == Cores::tile) {
    // `wgmma` reads through the async proxy, and the fence covers only writes that are complete.
    ptx::wait_for_copies();
    ptx::fence_async_proxy();
  } else {
    ptx::barrier_track_copies(load.landed());
  }
  ptx::barrier_arrive(load.landed());
}

/// Waits until the slot is free, and writes the place of each strip beside it if the consumers need that.
__forceinline__ void claim_slot(LoadRecord record, LoadNumber load, LanePlace own) {
  load.wait_for_slot();
  ptx::barrier_discount(load.slot_free(), release_limit - record.releases());
  if constexpr (shape.has_places()) {
    if (own.inside)
      ptx::store_shared_32(load.side() + shape.places_offset() + ptx::lane() * sizeof(Place), own.place.bits);
    __syncwarp();
  }
}

__forceinline__ void fill_slot(const Feed& feed, const Origin& origin, LoadRecord record, u32 list, LoadNumber load,
                               Range real) {
  const LanePlace own = shape.has_places() || shape.gathers ? lane_place(feed, record, list) : LanePlace{};
  if constexpr (shape.gathers) {
    const LoadTokens tokens(record.held() ? feed.held_order : feed.streamed_order, record, list, own, real,
                            (shape.head_dim > 0 ? feed.keys : feed.values).rows.tokens);
    claim_slot(record, load, own);
    if (record.held()) return gather<true>(feed, origin, record, load, own, tokens);
    gather<false>(feed, origin, record, load, own, tokens);
  } else {
    claim_slot(record, load, own);
    if constexpr (hopper) {
      const bool padded = shape.features.padding && !record.held() &&
                          __any_sync(ptx::all_lanes, own.inside && real.within(own.place.strip()) != all_rows);
      if (feed.use_tensor_maps && !record.dirty() && !padded) return load_by_tma(feed, origin, record, list, load);
    }
    load_by_warp(feed, origin, record, list, load, real);
  }
}

__forceinline__ void run_loader(const Feed& feed, u32 loader) {
  PageCursor cursor;
  for (cursor.open(); !cursor.at_end(); cursor.turn()) {
    const Origin origin = cursor.origin();
    const Range real = real_tokens(feed.streamed_ranges, origin.item);
    const u32 page = cursor.page.records();
    const u32 lane = ptx::lane();
    const bool owned = (lane < cursor.loads()) & ((cursor.first_load + lane).index() % loader_warps == loader);
#pragma unroll 1
    for (u32 todo = __ballot_sync(ptx::all_lanes, owned); todo != 0; todo &= todo - 1) {
      const int index = __ffs(todo) - 1;
      const LoadRecord record{ptx::load_shared_32(page + loads_offset(shape) + index * sizeof(LoadRecord))};
      fill_slot(feed, origin, record, page + record.list_offset(), cursor.first_load + index, real);
    }
  }
  ptx::wait_for_copies();
}

}  // namespace ziggs
