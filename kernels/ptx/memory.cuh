// Shared-memory accesses by 32-bit address, and copies into shared memory.
#pragma once

#include "kernels/parameters.h"
#include "kernels/ptx/warp.cuh"

namespace ziggs::ptx {

__forceinline__ u32 load_shared_16(u32 address) {
  u32 value;
  asm volatile("ld.shared.u16 %0, [%1];" : "=r"(value) : "r"(address) : "memory");
  return value;
}

__forceinline__ u32 load_shared_32(u32 address) {
  u32 value;
  asm volatile("ld.shared.u32 %0, [%1];" : "=r"(value) : "r"(address) : "memory");
  return value;
}

__forceinline__ uint2 load_shared_64(u32 address) {
  uint2 value;
  asm volatile("ld.shared.v2.u32 {%0, %1}, [%2];" : "=r"(value.x), "=r"(value.y) : "r"(address) : "memory");
  return value;
}

__forceinline__ uint4 load_shared_128(u32 address) {
  uint4 value;
  asm volatile("ld.shared.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(value.x), "=r"(value.y), "=r"(value.z), "=r"(value.w)
               : "r"(address)
               : "memory");
  return value;
}

/// Four 8 x 8 matrices. Lanes 8m to 8m + 7 give the addresses of matrix m's rows.
__forceinline__ void load_matrices(u32* matrices, u32 row_address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(matrices[0]), "=r"(matrices[1]), "=r"(matrices[2]), "=r"(matrices[3])
               : "r"(row_address)
               : "memory");
}

__forceinline__ void load_matrices_transposed(u32* matrices, u32 row_address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(matrices[0]), "=r"(matrices[1]), "=r"(matrices[2]), "=r"(matrices[3])
               : "r"(row_address)
               : "memory");
}

/// The reverse of `load_matrices`. It needs sm_90.
__forceinline__ void store_matrices(u32 row_address, const u32* matrices) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row_address), "r"(matrices[0]),
               "r"(matrices[1]), "r"(matrices[2]), "r"(matrices[3])
               : "memory");
}

__forceinline__ void store_shared_32(u32 address, u32 value) {
  asm volatile("st.shared.u32 [%0], %1;" ::"r"(address), "r"(value) : "memory");
}

__forceinline__ void store_shared_128(u32 address, uint4 value) {
  asm volatile("st.shared.v4.u32 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(value.x), "r"(value.y), "r"(value.z),
               "r"(value.w)
               : "memory");
}

__forceinline__ float4 load_shared_floats(u32 address) {
  const uint4 bits = load_shared_128(address);
  return {__uint_as_float(bits.x), __uint_as_float(bits.y), __uint_as_float(bits.z), __uint_as_float(bits.w)};
}

/// Copies 16 bytes, or writes 16 zeros and reads nothing.
__forceinline__ void copy_async(u32 to, const void* from, bool read = true) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(read ? 16 : 0) : "memory");
}

__forceinline__ void copy_word_async(u32 to, const void* from) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(to), "l"(from) : "memory");
}

/// Asks the L2 to evict lines first if they are used `once`, so that they do not push out what is shared.
__forceinline__ u64 cache_policy(bool once) {
  u64 first;
  u64 unchanged;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(first));
  asm("createpolicy.fractional.L2::evict_unchanged.b64 %0;" : "=l"(unchanged));
  return once ? first : unchanged;
}

/// `to` must come from `remembered`, give or take constants. If ptxas 13.0 can split a warp-uniform term off it, it
/// emits an illegal instruction for this form.
__forceinline__ void copy_async(u32 to, const void* from, bool read, u64 policy) {
  asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2, %3;" ::"r"(to), "l"(from),
               "r"(read ? 16 : 0), "l"(policy)
               : "memory");
}

/// Closes a group of this thread's copies, which may be empty.
__forceinline__ void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Waits for all groups but the latest few.
template <int pending>
__forceinline__ void wait_for_groups() {
  asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory");
}

__forceinline__ void wait_for_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

/// Copies the map's box by TMA, once for the warp. What lies outside the tensor arrives as zeros.
__forceinline__ void copy_box(u32 to, const TensorMap& map, u32 element, u32 token, u32 head, u32 item, u32 barrier) {
  asm volatile(ZIGGS_IN_ONE_LANE("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
                                 " [%0], [%1, {%2, %3, %4, %5}], [%6];")::"r"(to),
               "l"(&map), "r"(element), "r"(token), "r"(head), "r"(item), "r"(barrier)
               : "memory");
}

/// Copies a run of whole 16-byte chunks by TMA, once for the warp.
__forceinline__ void copy_bulk(u32 to, const void* from, u32 bytes, u32 barrier) {
  asm volatile(ZIGGS_IN_ONE_LANE(
                   "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];")::"r"(to),
               "l"(from), "r"(bytes), "r"(barrier)
               : "memory");
}

__forceinline__ void copy_bulk(u32 to, const void* from, u32 bytes, u32 barrier, u64 policy) {
  asm volatile(ZIGGS_IN_ONE_LANE("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
                                 " [%0], [%1], %2, [%3], %4;")::"r"(to),
               "l"(from), "r"(bytes), "r"(barrier), "l"(policy)
               : "memory");
}

__forceinline__ void prefetch_to_l2(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

__forceinline__ void prefetch_tensor_map(const TensorMap& map) {
  asm volatile(ZIGGS_IN_ONE_LANE("prefetch.tensormap [%0];")::"l"(&map) : "memory");
}

}  // namespace ziggs::ptx
