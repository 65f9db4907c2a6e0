// The two rings of a thread block: pages of records, and slots of operands. kernels/shape.h has the memory map.
//
//   Barrier      One for each  Signalled by                               Awaited by
//   page_ready   page          the reader, once the page has landed       loaders and consumers
//   page_free    page          every loader and consumer warp             the reader
//   landed       load          the load's loader, and its copies          the load's users
//   slot_free    slot          the load's users; its loader for the rest  the slot's loader
//
// A wait names only a phase's parity, so it is right only if the phase before has completed. Everyone waits for every
// page, and one loader owns each slot, so that holds for all but `landed`, where a consumer skips the loads of others.
// There it holds because a page arrives only when the page `resident_pages` before it is free. Each load has a user in
// its own page, so every load of that page and earlier ones has landed, and there are as many `landed` barriers as the
// resident pages can have loads.
#pragma once

#include "kernels/ptx/barrier.cuh"
#include "kernels/ptx/memory.cuh"
#include "kernels/ptx/warp.cuh"

namespace ziggs {

extern __shared__ __align__(1024) char shared_memory[];

__forceinline__ u32 shared_address(int offset) { return __cvta_generic_to_shared(shared_memory) + offset; }

/// The number of a page within the thread block's run.
struct PageNumber {
  u32 value = 0;

  __forceinline__ u32 index() const { return value % resident_pages; }
  __forceinline__ u32 parity() const { return value / resident_pages % 2; }
  __forceinline__ u32 records() const { return shared_address(shape.pages_offset()) + index() * shape.page_bytes(); }
  __forceinline__ u32 origin() const { return shared_address(shape.origins_offset()) + index() * sizeof(Origin); }
  __forceinline__ u32 ready() const { return shared_address(shape.page_ready_offset()) + index() * 8; }
  __forceinline__ u32 free() const { return shared_address(shape.page_free_offset()) + index() * 8; }
};

/// The number of a load within the thread block's run, give or take whole periods of its slot, barriers and parities.
struct LoadNumber {
  static constexpr u32 period = 2 * shape.slots * shape.landed_barriers();
  u32 value = period;

  __forceinline__ LoadNumber operator+(int loads) const { return {value + loads}; }
  __forceinline__ u32 index() const { return value % shape.slots; }
  __forceinline__ u32 slot() const { return shared_address(0) + index() * shape.slot_bytes(); }
  __forceinline__ u32 side() const { return shared_address(shape.sides_offset()) + index() * shape.side_bytes(); }
  __forceinline__ u32 slot_free() const { return shared_address(shape.slot_free_offset()) + index() * 8; }
  __forceinline__ u32 landed() const {
    return shared_address(shape.landed_offset()) + value % shape.landed_barriers() * 8;
  }
  __forceinline__ u32 landed_parity() const { return value / shape.landed_barriers() % 2; }

  __forceinline__ void wait_for_slot() const { ptx::barrier_wait(slot_free(), (value / shape.slots + 1) % 2); }
};

/// A loader's or a consumer's place among the pages. The reader ends the run with a page whose origin has no item.
struct PageCursor {
  PageNumber page;
  LoadNumber first_load;

  __forceinline__ void open() const { ptx::barrier_wait(page.ready(), page.parity()); }
  __forceinline__ bool at_end() const { return ptx::load_shared_32(page.origin()) == no_item; }
  __forceinline__ u32 loads() const { return ptx::load_shared_16(page.records()); }

  __forceinline__ Origin origin() const {
    const uint4 words = ptx::load_shared_128(page.origin());
    const uint4 more = ptx::load_shared_128(page.origin() + 16);
    return {words.x, words.y, words.z, words.w, more.x, u64{more.w} << 32 | more.z};
  }

  __forceinline__ void turn() {
    first_load.value += loads();
    if (first_load.value >= 2 * LoadNumber::period) first_load.value -= LoadNumber::period;
    ptx::barrier_arrive(page.free());
    ++page.value;
    open();
  }
};

/// A warp initialises one barrier at a time, so all the warps take a share.
__forceinline__ void init_barriers(u32 warp) {
  constexpr u32 warps = shape.threads() / 32;
#pragma unroll 1
  for (u32 load = warp; load < shape.landed_barriers(); load += warps) ptx::barrier_init(LoadNumber{load}.landed(), 1);
#pragma unroll 1
  for (u32 load = warp; load < shape.slots; load += warps)
    ptx::barrier_init(LoadNumber{load}.slot_free(), release_limit);
  if (warp < resident_pages) {
    ptx::barrier_init(PageNumber{warp}.ready(), 1);
    ptx::barrier_init(PageNumber{warp}.free(), loader_warps + shape.consumer_warps());
  }
  if constexpr (hopper) ptx::fence_async_proxy();
  __syncthreads();
}

}  // namespace ziggs
