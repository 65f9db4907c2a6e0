// The ring of slots of a persistent product. The slots start at an offset in shared memory, and their barriers follow
// them.
//
//   Barrier  One for each  Signalled by                                      Awaited by
//   landed   slot          the loaders, and the copies of the whole cluster  the consumers
//   free     slot          every consumer warp of the cluster                the loaders
#pragma once

#include "kernels/ptx/barrier.cuh"
#include "kernels/ptx/cluster.cuh"

namespace ziggs::gemm {

extern __shared__ __align__(1024) char ring_memory[];

/// A warp's place in the ring.
template <u32 slots, u32 slot_bytes, u32 cluster_blocks, u32 offset = 0>
struct SlotRing {
  u32 index = 0;
  u32 parity = 0;

  static __forceinline__ void init_barriers(u32 warp, u32 loading_warps, u32 consuming_warps) {
    for (u32 own = warp; own < slots; own += blockDim.x / 32) {
      ptx::barrier_init(SlotRing{own}.landed(), loading_warps);
      ptx::barrier_init(SlotRing{own}.free(), consuming_warps * cluster_blocks);
    }
  }
  /// Every thread of the cluster calls this before it uses any ring.
  static __forceinline__ void enter() {
    if constexpr (hopper) ptx::fence_async_proxy();
    if constexpr (cluster_blocks > 1) {
      ptx::cluster_sync();
    } else {
      __syncthreads();
    }
  }
  /// And this last, since a block must outlive its partner's arrivals on its barriers.
  static __forceinline__ void leave() {
    if constexpr (cluster_blocks > 1) ptx::cluster_sync();
  }

  static __forceinline__ u32 start() { return __cvta_generic_to_shared(ring_memory) + offset; }
  __forceinline__ u32 slot() const { return start() + index * slot_bytes; }
  __forceinline__ u32 landed() const { return start() + slots * slot_bytes + index * 16; }
  __forceinline__ u32 free() const { return landed() + 8; }

  __forceinline__ void wait_until_landed() const { ptx::barrier_wait(landed(), parity); }
  __forceinline__ void wait_until_free() const { ptx::barrier_wait(free(), parity ^ 1); }
  __forceinline__ void release() const {
    if constexpr (cluster_blocks > 1) {
      ptx::barrier_arrive_in_cluster<cluster_blocks>(free());
    } else {
      ptx::barrier_arrive(free());
    }
  }
  __forceinline__ void advance() {
    index = index + 1 == slots ? 0 : index + 1;
    parity ^= index == 0;
  }
};

}  // namespace ziggs::gemm
