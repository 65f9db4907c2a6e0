// mbarrier. Barriers are named by their shared-memory addresses. The whole warp calls each of these.
#pragma once

#include "kernels/ptx/warp.cuh"

namespace ziggs::ptx {

__forceinline__ void barrier_init(u32 barrier, u32 arrivals) {
  asm volatile(ZIGGS_IN_ONE_LANE("mbarrier.init.shared.b64 [%0], %1;")::"r"(barrier), "r"(arrivals) : "memory");
}

/// One arrival for the warp, after the accesses of all its lanes.
__forceinline__ void barrier_arrive(u32 barrier) {
  __syncwarp();
  asm volatile(ZIGGS_IN_ONE_LANE("mbarrier.arrive.shared.b64 _, [%0];")::"r"(barrier) : "memory");
}

/// Counts several arrivals, which must not complete the phase.
__forceinline__ void barrier_discount(u32 barrier, u32 arrivals) {
  asm volatile(ZIGGS_IN_ONE_LANE("mbarrier.arrive.noComplete.shared.b64 _, [%0], %1;")::"r"(barrier), "r"(arrivals)
               : "memory");
}

/// Arrives, and keeps the phase open until bulk copies have delivered this many bytes.
__forceinline__ void barrier_arrive_expecting(u32 barrier, u32 bytes) {
  asm volatile(ZIGGS_IN_ONE_LANE("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;")::"r"(barrier), "r"(bytes)
               : "memory");
}

/// Keeps the phase open until the warp's `cp.async` copies so far have landed. It counts as no arrival.
__forceinline__ void barrier_track_copies(u32 barrier) {
  asm volatile("cp.async.mbarrier.arrive.shared.b64 [%0];" ::"r"(barrier) : "memory");
}

/// Returns once the barrier's current phase has the other parity.
__forceinline__ void barrier_wait(u32 barrier, u32 parity) {
  if constexpr (hopper) {
    asm volatile(
        "{.reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra again;}" ::"r"(barrier),
        "r"(parity)
        : "memory");
  } else {
    // test_wait never suspends, so the pause leaves the issue slots to the warps that have work. The vote keeps the
    // warp converged.
    asm volatile(
        "{.reg .pred p; again: mbarrier.test_wait.parity.shared.b64 p, [%0], %1; vote.sync.all.pred p, p, 0xffffffff;"
        " @p bra.uni done; nanosleep.u32 20; bra.uni again; done:}" ::"r"(barrier),
        "r"(parity)
        : "memory");
  }
}

/// Waits for a warpgroup. Each needs a number of its own, from 1 to 15.
__forceinline__ void warpgroup_sync(u32 number) { asm volatile("bar.sync %0, 128;" ::"r"(number) : "memory"); }

/// Orders ordinary accesses to shared memory before those of TMA and `wgmma`.
__forceinline__ void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

}  // namespace ziggs::ptx
