// Clusters of thread blocks, which only Hopper has. Elsewhere a thread block is a cluster of one.
#pragma once

#include "kernels/parameters.h"
#include "kernels/ptx/warp.cuh"

namespace ziggs::ptx {

/// Waits for every thread of the cluster. The whole warp calls it.
__forceinline__ void cluster_sync() {
#if ZIGGS_HOPPER
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
#else
  __syncthreads();
#endif
}

/// The same place in the shared memory of another of the cluster's thread blocks.
template <class T>
__forceinline__ T* in_cluster_block(T* own, u32 block) {
#if ZIGGS_HOPPER
  return static_cast<T*>(__cluster_map_shared_rank(own, block));
#else
  return own;
#endif
}

/// One arrival for the warp, on the barrier at this address in each of the cluster's thread blocks.
template <u32 blocks>
__forceinline__ void barrier_arrive_in_cluster(u32 barrier) {
  asm volatile(
      "{.reg .pred p; .reg .u32 a; setp.lt.u32 p, %1, %2; @p mapa.shared::cluster.u32 a, %0, %1;"
      " @p mbarrier.arrive.shared::cluster.b64 _, [a];}" ::"r"(barrier),
      "r"(kept_lane()), "n"(blocks)
      : "memory");
}

/// Like `copy_box`, but to the same address and barrier in each of the cluster's thread blocks.
template <u32 blocks>
__forceinline__ void multicast_box(u32 to, const TensorMap& map, u32 element, u32 token, u32 head, u32 barrier) {
  asm volatile(ZIGGS_IN_ONE_LANE("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
                                 ".multicast::cluster [%0], [%1, {%2, %3, %4, 0}], [%5], %6;")::"r"(to),
               "l"(&map), "r"(element), "r"(token), "r"(head), "r"(barrier), "h"(u16{(1 << blocks) - 1})
               : "memory");
}

}  // namespace ziggs::ptx
