// What a consumer of attention or its backward pass holds: in registers, or parked in shared memory.
#pragma once

#include "kernels/engines/engine.cuh"
#include "kernels/pipeline/block.cuh"

namespace ziggs {

/// Multiplies by -1 or 0.
__forceinline__ u32 with_sign(u32 pair, int sign) { return sign == 0 ? 0 : pair ^ 0x80008000; }
__forceinline__ float2 with_sign(float2 pair, int sign) { return sign == 0 ? float2{} : float2{-pair.x, -pair.y}; }

/// The rows that multiply a slot's keys, and in the backward pass those that multiply its values. The forward pass
/// gives them the sign of its scale.
template <bool parks>
struct HeldRows {
  Held<held_panels> keys;
  Held<held_value_panels> values;

  __forceinline__ void take(const Use& hold, Seat seat, int sign = 1) {
    Engine::read_held<held_panels>(keys, seat.address_in(hold));
    Engine::read_held<held_value_panels>(values, seat.address_in(hold));
    if (sign > 0) return;
#pragma unroll
    for (int pair = 0; pair < strips * 4 * shape.head_steps(); ++pair) {
      keys[pair % strips][pair / strips] = with_sign(keys[pair % strips][pair / strips], sign);
    }
  }
};

/// The rows leave their slot, since one that stayed would stop the ring.
template <>
struct HeldRows<true> {
  Parked<held_panels> keys;
  Parked<held_value_panels> values;

  __forceinline__ void take(const Use& hold, Seat seat, int sign = 1) {
    const u32 consumer = seat.warp / shape.warps;
    keys.address = values.address = shared_address(shape.staging_offset()) + consumer * shape.held_bytes();
    const u32 from = seat.address_in(hold) + ptx::lane() * 16;
    const u32 to = keys.address + seat.first_strip * strip_bytes + ptx::lane() * 16;
    ptx::warpgroup_sync(1 + consumer);
#pragma unroll
    for (int panel = 0; panel < shape.held_bytes(); panel += held_panels.panel_bytes()) {
      uint4 chunks[strip_bytes / 512];
#pragma unroll
      for (int chunk = 0; chunk < strip_bytes / 512; ++chunk) {
        chunks[chunk] = ptx::load_shared_128(from + panel + chunk * 512);
      }
#pragma unroll
      for (int chunk = 0; chunk < strip_bytes / 512; ++chunk) {
        auto& [x, y, z, w] = chunks[chunk];
        if (sign <= 0) x = with_sign(x, sign), y = with_sign(y, sign), z = with_sign(z, sign), w = with_sign(w, sign);
        ptx::store_shared_128(to + panel + chunk * 512, chunks[chunk]);
      }
    }
    ptx::fence_async_proxy();
    ptx::warpgroup_sync(1 + consumer);
  }
};

}  // namespace ziggs
