// What a load's record means, for every way of filling a slot.
#pragma once

#include "kernels/pipeline/panels.cuh"
#include "kernels/pipeline/ring.cuh"

namespace ziggs {

constexpr u32 all_rows = 0xffff;

// Notes go with the queries.
constexpr bool holds_notes = shape.step == StepKind::query_gradients;
constexpr bool streams_notes = shape.step == StepKind::key_gradients;

__forceinline__ Range real_tokens(const Range* ranges, u32 item) {
  return shape.features.padding && ranges != nullptr ? ranges[item] : Range{0, 0x7fffffff};
}

/// A bit for each row of a strip of the program that is not padding.
__forceinline__ u32 real_rows(Range real, const u32* order, u32 strip) {
  if constexpr (!shape.gathers) return real.within(strip);
  u32 rows = 0;
#pragma unroll
  for (u32 row = 0; row < 16; row += 4) {
    const uint4 four = __ldg(reinterpret_cast<const uint4*>(order + (strip * 16 + row)));
    rows |= (real.holds(four.x) | real.holds(four.y) << 1 | real.holds(four.z) << 2 | real.holds(four.w) << 3) << row;
  }
  return rows;
}

/// The backward pass has whole rows in its slots, whatever its slice.
__forceinline__ u32 first_loaded_element(const Origin& origin) { return shape.backward() ? 0 : origin.first_element; }

/// A unit's first token in the tensors, and its first row in the slot's first panel.
struct Unit {
  u32 item;
  u32 head;
  u32 token;
  u32 to;
};

/// The unit that starts at a strip of a load.
template <bool held>
__forceinline__ Unit unit_at(const Origin& origin, Place place, u32 slot, u32 strip) {
  const u32 offset =
      held ? strip / shape.strips() * shape.held_bytes() + strip % shape.strips() * strip_bytes : strip * strip_bytes;
  const u32 head = held ? origin.first_head + place.head()
                        : origin.streamed_head + (shape.step == StepKind::key_gradients ? place.head() : 0);
  return {origin.item, head, place.strip() * 16, slot + offset};
}

/// A bit for each row of a strip that need not be zeroed.
__forceinline__ u32 kept_rows(LoadRecord record, u32 list, u32 strip) {
  return record.dirty() ? ptx::load_shared_16(list + record.units() * sizeof(Place) + strip * 2) : all_rows;
}

/// The place of the strip that has the lane's number, or of some other if the load has too few.
struct LanePlace {
  Place place;
  bool inside;
};

__forceinline__ LanePlace lane_place(const Feed& feed, LoadRecord record, u32 list) {
  const u32 strip = ptx::lane();
  const u32 unit_strips = record.held() ? feed.held_unit_strips : feed.streamed_unit_strips;
  const u32 unit = strip >> (__ffs(unit_strips) - 1);
  const bool inside = unit < record.units();
  return {{ptx::load_shared_32(list + (inside ? unit : 0) * sizeof(Place)) + (strip & (unit_strips - 1))}, inside};
}

}  // namespace ziggs
