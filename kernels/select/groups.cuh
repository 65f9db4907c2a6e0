// The threads that work on one row: some lanes of a warp, or a whole thread block. Every thread of the warp, or of the
// thread block, calls each function.
#pragma once

#include "kernels/ptx/warp.cuh"

namespace ziggs {

/// Of a number from each thread.
struct Tally {
  u32 before;  // this thread
  u32 all;
};

template <u32 size>
struct LaneGroup {
  static constexpr bool whole_block = false;
  static constexpr u32 lanes = size;

  __forceinline__ static u32 thread() { return threadIdx.x % lanes; }
  __forceinline__ static u32 threads() { return lanes; }
  __forceinline__ static u32 first_lane() { return threadIdx.x % 32 / lanes * lanes; }
  __forceinline__ static void sync() { __syncwarp(); }

  /// Whether something holds for any of the groups that must branch together.
  __forceinline__ static bool any(bool holds) { return lanes == 32 ? holds : __any_sync(ptx::all_lanes, holds); }

  /// The sum must fit in as many bits as the group has lanes.
  __forceinline__ static u32 sum(u32 value) {
    const u32 sums = __reduce_add_sync(ptx::all_lanes, value * (1U << first_lane()));
    return lanes == 32
               ? sums
               : __byte_perm(sums, 0, (lanes == 8 ? 0x4440 : 0x4410) + first_lane() / 8 * (lanes == 8 ? 1 : 0x11));
  }

  __forceinline__ static u32 highest(u32 value) {
    if constexpr (lanes == 32) {
      return __reduce_max_sync(ptx::all_lanes, value);
    } else {
#pragma unroll
      for (u32 bit = 1; bit < lanes; bit *= 2) value = max(value, __shfl_xor_sync(ptx::all_lanes, value, bit));
      return value;
    }
  }

  __forceinline__ static Tally tally(u32 value) {
    const u32 through = ptx::sum_through_lane<lanes>(value);
    return {through - value, __shfl_sync(ptx::all_lanes, through, lanes - 1, lanes)};
  }
};

using WarpGroup = LaneGroup<32>;

/// Each of its sums is a barrier. They take turns with two arrays, so one barrier is enough: an array is written only
/// after a barrier that all threads reached when they had read its last use.
class BlockGroup {
 public:
  static constexpr bool whole_block = true;
  static constexpr u32 lanes = 32;
  using Shared = u32[2][32];

  __forceinline__ explicit BlockGroup(Shared& shared) : shared_(shared[0]) {}

  __forceinline__ static u32 thread() { return threadIdx.x; }
  __forceinline__ static u32 threads() { return blockDim.x; }
  __forceinline__ static void sync() { __syncthreads(); }
  __forceinline__ static bool any(bool holds) { return holds; }
  __forceinline__ static u32 warp() { return threadIdx.x / 32; }
  __forceinline__ static u32 lane() { return threadIdx.x % 32; }

  __forceinline__ u32 sum(u32 value) { return WarpGroup::sum(exchange(WarpGroup::sum(value))); }
  __forceinline__ float sum(float value) {
    return ptx::warp_sum(__uint_as_float(exchange(__float_as_uint(ptx::warp_sum(value)))));
  }
  __forceinline__ u32 highest(u32 value) { return WarpGroup::highest(exchange(WarpGroup::highest(value))); }

  /// Of a number from each warp's last lane.
  __forceinline__ Tally tally_warps(u32 value) {
    const u32 of_warp = exchange(value);
    return {WarpGroup::sum(lane() < warp() ? of_warp : 0), WarpGroup::sum(of_warp)};
  }
  __forceinline__ Tally tally(u32 value) {
    const u32 through = ptx::sum_through_lane(value);
    const Tally warps = tally_warps(through);
    return {warps.before + through - value, warps.all};
  }

 private:
  /// Gives lane w what warp w's last lane has, and the other lanes 0.
  __forceinline__ u32 exchange(u32 value) {
    turn_ ^= 32;
    if (lane() == 31) shared_[turn_ + warp()] = value;
    __syncthreads();
    return lane() < blockDim.x / 32 ? shared_[turn_ + lane()] : 0;
  }

  u32* shared_;
  u32 turn_ = 0;
};

}  // namespace ziggs
