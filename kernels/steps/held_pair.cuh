// The two operands that a consumer of the backward pass holds: in registers, or parked in shared memory.
#pragma once

#include "kernels/engines/engine.cuh"
#include "kernels/pipeline/block.cuh"

namespace ziggs {

template <bool parks>
struct HeldPair {
  Held<held_panels> keys;
  Held<held_value_panels> values;

  __forceinline__ void take(const Use& hold, Seat seat) {
    Engine::read_held<held_panels>(keys, seat.address_in(hold));
    Engine::read_held<held_value_panels>(values, seat.address_in(hold));
  }
};

/// The rows leave their slot, since one that stayed would stop the ring.
template <>
struct HeldPair<true> {
  Parked<held_panels> keys;
  Parked<held_value_panels> values;

  __forceinline__ void take(const Use& hold, Seat seat) {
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
        ptx::store_shared_128(to + panel + chunk * 512, chunks[chunk]);
      }
    }
    ptx::fence_async_proxy();
    ptx::warpgroup_sync(1 + consumer);
  }
};

}  // namespace ziggs
