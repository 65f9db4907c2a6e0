// The kernels of row-wise top-k. Those that select leave their results in the order of their indices.
#include "kernels/select/long_rows.cuh"
#include "kernels/select/short_rows.cuh"
#include "kernels/select/sort.cuh"

namespace ziggs {

extern __shared__ u64 topk_memory[];

#define ZIGGS_SHORT_ROWS(columns)                                                       \
  extern "C" __global__ __launch_bounds__(32 * short_row_warps) void topk_of_##columns( \
      const __grid_constant__ TopkParameters parameters) {                              \
    topk_of_short_rows<(columns) / 32>(parameters);                                     \
  }
ZIGGS_SHORT_ROWS(128)
ZIGGS_SHORT_ROWS(256)
ZIGGS_SHORT_ROWS(512)
ZIGGS_SHORT_ROWS(768)
ZIGGS_SHORT_ROWS(1024)

extern "C" __global__ __launch_bounds__(1024) void topk_of_long_rows(
    const __grid_constant__ TopkParameters parameters) {
  __shared__ Team::Shared shared;
  static_assert(sizeof shared <= team_bytes);
  ptx::start_dependent_launch();
  ptx::wait_for_prior_launch();
  LongRow(parameters, shared, reinterpret_cast<u32*>(topk_memory)).run();
}

extern "C" __global__ __launch_bounds__(1024) void topk_sort_runs(const __grid_constant__ SortParameters parameters) {
  ptx::wait_for_prior_launch();
  sort_runs(parameters, topk_memory);
}

extern "C" __global__ void topk_merge_runs(const __grid_constant__ SortParameters parameters) {
  ptx::wait_for_prior_launch();
  merge_runs(parameters);
}

}  // namespace ziggs
