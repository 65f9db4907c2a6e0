// The kernels of row-wise top-k. Those that select leave their results in the order of their indices.
#include "kernels/select/held_rows.cuh"
#include "kernels/select/long_rows.cuh"
#include "kernels/select/sort.cuh"

namespace ziggs {

extern __shared__ __align__(128) char topk_memory[];

/// Shared memory has a run for each thread, and then a list of k columns for each group.
template <int count, class Group>
__forceinline__ void hold_row(const TopkParameters& parameters, u32 task, Group group, u32 number, u32 threads) {
  const Stage<count> stage{static_cast<u32>(__cvta_generic_to_shared(topk_memory))};
  u16* lists = reinterpret_cast<u16*>(topk_memory + threads * stage.run_bytes);
  ptx::follow_prior_launch();
  topk_of_held_row<count>(parameters, task, group, stage.from_run(number * Group::lanes),
                          lists + number * parameters.k);
}

/// Groups past the last row repeat it, and so write the same results again.
template <u32 lanes, int count>
__forceinline__ void topk_by_lanes(const TopkParameters& parameters) {
  const u32 number = lanes == 32 ? ptx::uniform(threadIdx.x / 32) : threadIdx.x / lanes;
  const u32 row = min(blockIdx.x * (short_row_threads / lanes) + number, parameters.rows - 1);
  hold_row<count>(parameters, row, LaneGroup<lanes>(), number, short_row_threads);
}

template <int count>
__forceinline__ void topk_by_block(const TopkParameters& parameters) {
  __shared__ BlockGroup::Shared shared;
  hold_row<count>(parameters, blockIdx.x, BlockGroup(shared), 0, blockDim.x);
}

template <RowStream stream>
__forceinline__ void topk_of_long_row(const TopkParameters& parameters) {
  __shared__ Team::Shared shared;
  static_assert(sizeof shared < team_bytes);
  __builtin_assume(blockDim.x == stream.threads);
  ptx::follow_prior_launch();
  LongRow<stream>(parameters, shared, topk_memory).run();
}

#define ZIGGS_TOPK(name, Parameters, ...) \
  extern "C" __global__ __launch_bounds__(__VA_ARGS__) void name(const __grid_constant__ Parameters parameters)

// A name gives the threads of a row, and the scores that each holds.
ZIGGS_TOPK(topk_by_8_8, TopkParameters, short_row_threads) { topk_by_lanes<8, 8>(parameters); }
ZIGGS_TOPK(topk_by_8_16, TopkParameters, short_row_threads) { topk_by_lanes<8, 16>(parameters); }
ZIGGS_TOPK(topk_by_16_16, TopkParameters, short_row_threads) { topk_by_lanes<16, 16>(parameters); }
ZIGGS_TOPK(topk_by_32_8, TopkParameters, short_row_threads) { topk_by_lanes<32, 8>(parameters); }
ZIGGS_TOPK(topk_by_32_16, TopkParameters, short_row_threads) { topk_by_lanes<32, 16>(parameters); }
ZIGGS_TOPK(topk_by_32_24, TopkParameters, short_row_threads) { topk_by_lanes<32, 24>(parameters); }
ZIGGS_TOPK(topk_by_32_32, TopkParameters, short_row_threads) { topk_by_lanes<32, 32>(parameters); }
ZIGGS_TOPK(topk_by_block_16, TopkParameters, most_row_threads, 2) { topk_by_block<16>(parameters); }
ZIGGS_TOPK(topk_by_block_32, TopkParameters, most_row_threads, 2) { topk_by_block<32>(parameters); }

ZIGGS_TOPK(topk_of_many_rows, TopkParameters, many_rows.threads, 4) { topk_of_long_row<many_rows>(parameters); }
ZIGGS_TOPK(topk_of_few_rows, TopkParameters, few_rows(hopper).threads, 1) {
  topk_of_long_row<few_rows(hopper)>(parameters);
}

ZIGGS_TOPK(topk_sort_runs, SortParameters, most_run_entries / thread_entries, 2) {
  ptx::wait_for_prior_launch();
  sort_runs(parameters, reinterpret_cast<RunEntry*>(topk_memory));
}

ZIGGS_TOPK(topk_merge_runs, SortParameters, 256) { merge_runs(parameters); }

}  // namespace ziggs
