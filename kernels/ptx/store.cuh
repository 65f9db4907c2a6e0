// Results on their way out: stores by TMA, and handing partial results to another thread block.
#pragma once

#include "kernels/parameters.h"
#include "kernels/ptx/warp.cuh"

namespace ziggs::ptx {

/// Stores the map's box by TMA, once for the warp, as a group of its own. What lies outside the tensor is dropped.
__forceinline__ void store_box(const TensorMap& map, u32 element, u32 token, u32 from) {
  asm volatile(ZIGGS_IN_ONE_LANE("cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%1, %2, 0, 0}], [%3];")
               "cp.async.bulk.commit_group;" ::"l"(&map), "r"(element), "r"(token), "r"(from)
               : "memory");
}

/// Waits until all but the warp's latest few stores have read their shared memory.
template <int pending>
__forceinline__ void wait_for_stores_to_read() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(pending) : "memory");
}

/// Adds one, and returns the count from before. What was written before each earlier arrival is then visible.
__forceinline__ u32 count_arrival(u32* counter) {
  u32 earlier;
  asm volatile("atom.acq_rel.gpu.global.add.u32 %0, [%1], 1;" : "=r"(earlier) : "l"(counter) : "memory");
  return earlier;
}

/// Like `warpgroup_sync`, and tells every thread whether any of them voted.
__forceinline__ bool warpgroup_any(u32 number, bool vote) {
  u32 result;
  asm volatile("{.reg .pred p; setp.ne.u32 p, %2, 0; bar.red.or.pred p, %1, 128, p; selp.u32 %0, 1, 0, p;}"
               : "=r"(result)
               : "r"(number), "r"(u32{vote})
               : "memory");
  return result != 0;
}

}  // namespace ziggs::ptx
