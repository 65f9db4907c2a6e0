// The kernels of block and page selection: summaries, their products, and then the choice for each block row.
#include "kernels/select/choice.cuh"
#include "kernels/select/scoring.cuh"
#include "kernels/select/summaries.cuh"
#include "kernels/steps/copy.cuh"

namespace ziggs {
namespace {

extern __shared__ float4 selection_memory[];

/// Calls `visit(summary, first dim)` for this thread's chunks.
template <class Visit>
__forceinline__ void for_each_chunk(const SelectionParameters& parameters, u64 summaries, Visit visit) {
  ptx::follow_prior_launch();
  const u32 chunks = parameters.chunks();
  for (u64 index = u64{blockIdx.x} * blockDim.x + threadIdx.x; index < summaries * chunks;
       index += u64{gridDim.x} * blockDim.x) {
    visit(parameters, index / chunks, index % chunks * summary_chunk);
  }
}

}  // namespace

#define ZIGGS_SELECTION(name, threads) \
  extern "C" __global__ __launch_bounds__(threads, 1) void name(const __grid_constant__ SelectionParameters parameters)

ZIGGS_SELECTION(summarise_query_blocks, 256) {
  for_each_chunk(parameters, parameters.planes() * parameters.lines(), summarise_queries);
}

ZIGGS_SELECTION(summarise_key_blocks, 256) {
  for_each_chunk(parameters, parameters.planes() * parameters.columns, summarise_block);
}

ZIGGS_SELECTION(summarise_pages, 256) {
  for_each_chunk(parameters, parameters.planes() * parameters.new_pages(), summarise_page);
}

ZIGGS_SELECTION(round_summaries, 256) {
  ptx::follow_prior_launch();
  const u64 queries = parameters.planes() * parameters.lines();
  for (u64 index = (u64{blockIdx.x} * blockDim.x + threadIdx.x) / 32;
       index < queries + parameters.planes() * parameters.columns; index += u64{gridDim.x} * blockDim.x / 32) {
    round_summary(index < queries
                      ? parameters.query_summaries + index * parameters.width()
                      : static_cast<float*>(parameters.key_summaries) + (index - queries) * parameters.width(),
                  parameters.width());
  }
}

ZIGGS_SELECTION(score_blocks, 32 * scoring_warps) {
  ptx::follow_prior_launch();
  score_tile<float, scored_block_rows, false>(parameters, &selection_memory->x);
}

ZIGGS_SELECTION(score_pages, 32 * scoring_warps) {
  ptx::follow_prior_launch();
  score_tile<ptx::Element, scored_page_rows, true>(parameters, &selection_memory->x);
}

ZIGGS_SELECTION(choose_blocks, 1024) {
  __shared__ Team::Shared shared;
  ptx::follow_prior_launch();
  Chooser(parameters, shared, reinterpret_cast<u32*>(selection_memory)).run();
}

}  // namespace ziggs
