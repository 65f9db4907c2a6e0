// Warp-level control.
#pragma once

#include "config.h"
#include "kernels/records.h"

// Runs an instruction in one lane of the warp. A branch would do the same, but after one the compiler no longer knows
// that the warp is converged, and keeps the pipeline's bookkeeping out of the uniform registers.
#if ZIGGS_HOPPER
#define ZIGGS_IN_ONE_LANE(instruction) "{.reg .pred p; elect.sync _|p, 0xffffffff; @p " instruction "}"
#else
#define ZIGGS_IN_ONE_LANE(instruction) \
  "{.reg .pred p; .reg .u32 l; mov.u32 l, %%laneid; setp.eq.u32 p, l, 0; @p " instruction "}"
#endif

namespace ziggs::ptx {

constexpr u32 all_lanes = ~0U;

/// The lane, which the compiler may read once and derive values from up front.
__forceinline__ u32 kept_lane() {
  u32 result;
  asm("mov.u32 %0, %%laneid;" : "=r"(result));
  return result;
}

/// Volatile, so that the compiler does not fill scarce registers with all that it could derive from the lane up front.
__forceinline__ u32 lane() {
  u32 result;
  asm volatile("mov.u32 %0, %%laneid;" : "=r"(result));
  return result;
}

/// The same value, which the compiler can no longer work out again and so keeps in a register.
__forceinline__ u32 remembered(u32 value) { return __shfl_sync(all_lanes, value, lane()); }

/// The same value, which the compiler must have worked out by this point.
__forceinline__ u32 here(u32 value) {
  asm volatile("" : "+r"(value));
  return value;
}

__forceinline__ const char* here(const char* pointer) {
  asm volatile("" : "+l"(pointer));
  return pointer;
}

/// A choice that never becomes a branch.
__forceinline__ u32 select(bool condition, u32 if_true, u32 if_false) {
  u32 result;
  asm("{.reg .pred p; setp.ne.u32 p, %1, 0; selp.b32 %0, %2, %3, p;}"
      : "=r"(result)
      : "r"(u32{condition}), "r"(if_true), "r"(if_false));
  return result;
}

__forceinline__ u32 highest_bit(u32 bits) {
  u32 position;
  asm("bfind.u32 %0, %1;" : "=r"(position) : "r"(bits));
  return position;
}

/// Transposes 4 x 4 words among four neighbouring lanes. From the tensor cores' layout, that leaves each lane with
/// eight neighbouring columns, so a quad can write 64 bytes of a row at once.
__forceinline__ uint4 transpose_quad(u32 (&words)[4], u32 own_lane) {
#pragma unroll
  for (u32 bit = 1; bit <= 2; ++bit) {
    const bool upper = (own_lane & bit) != 0;
#pragma unroll
    for (u32 low = 0; low < 4; ++low) {
      if ((low & bit) != 0) continue;
      const u32 received = __shfl_xor_sync(all_lanes, upper ? words[low] : words[low + bit], bit);
      words[low] = upper ? received : words[low];
      words[low + bit] = upper ? words[low + bit] : received;
    }
  }
  return {words[0], words[1], words[2], words[3]};
}

/// Tells the compiler that every lane has the same value, so that it may use the uniform registers.
__forceinline__ u32 uniform(u32 value) { return __shfl_sync(all_lanes, value, 0); }

__forceinline__ float warp_sum(float value) {
#pragma unroll
  for (int bit = 1; bit < 32; bit *= 2) value += __shfl_xor_sync(all_lanes, value, bit);
  return value;
}

__forceinline__ float warp_maximum(float value) {
#pragma unroll
  for (int bit = 1; bit < 32; bit *= 2) value = fmaxf(value, __shfl_xor_sync(all_lanes, value, bit));
  return value;
}

/// The sum over this lane and those before it, within each group of so many lanes.
template <int lanes = 32>
__forceinline__ u32 sum_through_lane(u32 value) {
#pragma unroll
  for (int distance = 1; distance < lanes; distance *= 2) {
    asm volatile("{.reg .pred p; .reg .u32 v; shfl.sync.up.b32 v|p, %0, %1, %2, 0xffffffff; @p add.u32 %0, %0, v;}"
                 : "+r"(value)
                 : "r"(distance), "n"((32 - lanes) << 8));
  }
  return value;
}

/// Over the four lanes that share a row of the accumulators.
__forceinline__ float quad_sum(float part) {
  part += __shfl_xor_sync(all_lanes, part, 1);
  return part + __shfl_xor_sync(all_lanes, part, 2);
}

/// Counts once for the warp, from 0 to `last` and then from 0 again. Returns the count before.
__forceinline__ u32 take_ticket(u32* counter, u32 last) {
  u32 ticket = 0;
  asm volatile(ZIGGS_IN_ONE_LANE("atom.global.inc.u32 %0, [%1], %2;")
               : "+r"(ticket)
               : "l"(counter), "r"(last)
               : "memory");
  return __reduce_or_sync(all_lanes, ticket);
}

template <int count>
__forceinline__ void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(count));
}

template <int count>
__forceinline__ void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(count));
}

/// Lets the next launch of the stream get under way, if it was launched as a dependent.
__forceinline__ void start_dependent_launch() {
  if constexpr (hopper) asm volatile("griddepcontrol.launch_dependents;");
}

/// Waits until the launch that this one depends on has finished and its writes are visible.
__forceinline__ void wait_for_prior_launch() {
  if constexpr (hopper) asm volatile("griddepcontrol.wait;" ::: "memory");
}

/// In a chain of dependent launches, each kernel starts early and then waits for the one before, and so for them all.
__forceinline__ void follow_prior_launch() {
  start_dependent_launch();
  wait_for_prior_launch();
}

}  // namespace ziggs::ptx
