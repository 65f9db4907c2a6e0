// The kernels of block and page selection: summaries, their products, and then the choice for each block row.
#include "kernels/select/choice.cuh"
#include "kernels/select/scoring.cuh"
#include "kernels/select/summaries.cuh"
#include "kernels/steps/copy.cuh"

namespace ziggs {
namespace {

extern __shared__ float4 selection_memory[];

/// Calls `visit(number)` for this warp's turns among so many warps.
template <class Visit>
__forceinline__ void for_each_warp(u64 warps, Visit visit) {
  // In this order, every later launch may read all that came before this one without waiting. The chooser reads the
  // requests' lengths that way.
  ptx::wait_for_prior_launch();
  ptx::start_dependent_launch();
  for (u64 warp = (u64{blockIdx.x} * blockDim.x + threadIdx.x) / 32; warp < warps;
       warp += u64{gridDim.x} * blockDim.x / 32)
    visit(warp);
}

}  // namespace

#define ZIGGS_SELECTION(name, threads) \
  extern "C" __global__ __launch_bounds__(threads, 1) void name(const __grid_constant__ SelectionParameters parameters)

ZIGGS_SELECTION(summarise_blocks, 256) {
  const u64 query_warps = parameters.summarising_warps(parameters.query_summary_count());
  for_each_warp(query_warps + parameters.summarising_warps(parameters.block_summary_count()), [&](u64 warp) {
    if (warp < query_warps)
      return summarise_queries(parameters, ChunkTask::of(parameters, warp, parameters.query_summary_count()));
    summarise_block(parameters, ChunkTask::of(parameters, warp - query_warps, parameters.block_summary_count()));
  });
}

ZIGGS_SELECTION(summarise_pages, 256) {
  const u64 summaries = parameters.planes() * parameters.new_pages();
  for_each_warp(parameters.summarising_warps(summaries),
                [&](u64 warp) { summarise_page(parameters, ChunkTask::of(parameters, warp, summaries)); });
}

ZIGGS_SELECTION(round_summaries, 256) {
  const u64 queries = parameters.query_summary_count();
  for_each_warp(queries + parameters.block_summary_count(), [&](u64 index) {
    round_summary(index < queries
                      ? parameters.query_summaries + index * parameters.width()
                      : static_cast<float*>(parameters.key_summaries) + (index - queries) * parameters.width(),
                  parameters.width());
  });
}

ZIGGS_SELECTION(score_blocks, 32 * scoring_warps) {
  ptx::follow_prior_launch();
  score_tile<float, scored_block_rows, false>(parameters, &selection_memory->x);
}

ZIGGS_SELECTION(score_pages, 32 * scoring_warps) {
  ptx::start_dependent_launch();
  score_tile<ptx::Element, scored_page_rows, true>(parameters, &selection_memory->x);
}

ZIGGS_SELECTION(choose_blocks, 1024) {
  __shared__ Chooser::Shared shared;
  ptx::start_dependent_launch();
  Chooser(parameters, shared, reinterpret_cast<u32*>(selection_memory)).run();
}

}  // namespace ziggs
