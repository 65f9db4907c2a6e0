// The threads that work on one row: a warp, or a whole thread block. All of them call each function.
#pragma once

#include "kernels/ptx/warp.cuh"

namespace ziggs {

/// Of a number from each thread.
struct Tally {
  u32 before;  // this thread
  u32 all;
};

struct WarpGroup {
  static constexpr bool whole_block = false;

  __forceinline__ static u32 thread() { return threadIdx.x % 32; }
  __forceinline__ static u32 threads() { return 32; }
  __forceinline__ static void sync() { __syncwarp(); }

  __forceinline__ static u32 sum(u32 value) { return __reduce_add_sync(ptx::all_lanes, value); }
  __forceinline__ static u32 highest(u32 value) { return __reduce_max_sync(ptx::all_lanes, value); }
  __forceinline__ static Tally tally(u32 value) { return {ptx::sum_through_lane(value) - value, sum(value)}; }
};

/// Each of its sums is a barrier. They take turns with two arrays, so one barrier is enough: an array is written only
/// after a barrier that all threads reached when they had read its last use.
class BlockGroup {
 public:
  static constexpr bool whole_block = true;
  using Shared = u32[2][32];

  __forceinline__ explicit BlockGroup(Shared& shared) : shared_(shared[0]) {}

  __forceinline__ static u32 thread() { return threadIdx.x; }
  __forceinline__ static u32 threads() { return blockDim.x; }
  __forceinline__ static void sync() { __syncthreads(); }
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
