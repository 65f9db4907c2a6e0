// The kernels of row-wise top-k. Those that select leave their results in the order of their indices.
#include "kernels/select/held_rows.cuh"
#include "kernels/select/long_rows.cuh"
#include "kernels/select/sort.cuh"

namespace ziggs {

extern __shared__ u64 topk_memory[];

template <int count>
__forceinline__ void topk_by_warps(const TopkParameters& parameters) {
  __shared__ u16 lists[short_row_warps][32 * count];
  const u32 warp = ptx::uniform(threadIdx.x / 32);
  const u32 row = blockIdx.x * short_row_warps + warp;
  ptx::follow_prior_launch();
  if (row < parameters.rows) topk_of_held_row<count>(parameters, row, WarpGroup(), lists[warp]);
}

template <int count>
__forceinline__ void topk_by_block(const TopkParameters& parameters) {
  __shared__ BlockGroup::Shared shared;
  ptx::follow_prior_launch();
  topk_of_held_row<count>(parameters, blockIdx.x, BlockGroup(shared), reinterpret_cast<u16*>(topk_memory));
}

#define ZIGGS_TOPK(name, Parameters, ...) \
  extern "C" __global__ __launch_bounds__(__VA_ARGS__) void name(const __grid_constant__ Parameters parameters)

// A name ends in the number of scores that a thread holds.
ZIGGS_TOPK(topk_by_warps_4, TopkParameters, 32 * short_row_warps) { topk_by_warps<4>(parameters); }
ZIGGS_TOPK(topk_by_warps_8, TopkParameters, 32 * short_row_warps) { topk_by_warps<8>(parameters); }
ZIGGS_TOPK(topk_by_warps_16, TopkParameters, 32 * short_row_warps) { topk_by_warps<16>(parameters); }
ZIGGS_TOPK(topk_by_warps_24, TopkParameters, 32 * short_row_warps) { topk_by_warps<24>(parameters); }
ZIGGS_TOPK(topk_by_warps_32, TopkParameters, 32 * short_row_warps) { topk_by_warps<32>(parameters); }
ZIGGS_TOPK(topk_by_block_8, TopkParameters, 1024, 1) { topk_by_block<8>(parameters); }
ZIGGS_TOPK(topk_by_block_32, TopkParameters, 1024, 1) { topk_by_block<32>(parameters); }

ZIGGS_TOPK(topk_of_long_rows, TopkParameters, 1024, 1) {
  __shared__ Team::Shared shared;
  static_assert(sizeof shared <= team_bytes);
  ptx::follow_prior_launch();
  LongRow(parameters, shared, reinterpret_cast<u32*>(topk_memory)).run();
}

ZIGGS_TOPK(topk_sort_runs, SortParameters, most_run_entries / thread_entries) {
  ptx::wait_for_prior_launch();
  sort_runs(parameters, reinterpret_cast<RunEntry*>(topk_memory));
}

ZIGGS_TOPK(topk_merge_runs, SortParameters, 256) { merge_runs(parameters); }

}  // namespace ziggs
