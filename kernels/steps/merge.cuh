// Sums the partial results of split rows and of parts, in a fixed order. A thread owns four neighbouring outputs of one
// row.
#pragma once

#include "kernels/ptx/warp.cuh"
#include "kernels/steps/peaks.cuh"

namespace ziggs {

extern "C" __global__ void __launch_bounds__(merge_threads) merge_partials(const MergeParameters parameters) {
  constexpr bool attention = shape.step == StepKind::attention;
  constexpr bool has_statistics = attention || shape.step == StepKind::query_gradients;
  constexpr u32 blocks_per_strip = merge_blocks_per_strip(shape);
  // Partials that are read at once. The time for a few split rows is all latency, but parts need many warps at work.
  constexpr u32 batch = shape.gathers ? 3 : 8;
  const Output& output = parameters.output;
  const Merge merge = parameters.merges[blockIdx.x / blocks_per_strip];
  const u32 element = (blockIdx.x % blocks_per_strip * merge_threads + threadIdx.x) * 4;
  const u32 row = element / shape.sums();
  const u32 column = element % shape.sums();
  const u32 token = token_at(output.held_order, merge.strip, row % 16);
  ptx::wait_for_prior_launch();
  if (row >= 16 || token >= output.held_tokens) return;

  // The queries' pass of backward has the sum of its scores' gradients in the place of the reference.
  float reference = attention ? ptx::minus_infinity() : 0;
  float sum = 0;
  float4 total{};
  for (u32 first = 0; first < merge.partials; first += batch) {
    u32 sources[batch];
    float2 statistics[batch];
    float4 outputs[batch];
#pragma unroll
    for (u32 index = 0; index < batch; ++index) {
      sources[index] = first + index < merge.partials ? (first + index) * 16 + row : no_partial;
      if (shape.gathers && parameters.sources != nullptr && sources[index] != no_partial) {
        sources[index] = __ldg(parameters.sources + merge.first_source + sources[index]);
      }
    }
#pragma unroll
    for (u32 index = 0; index < batch; ++index) {
      if (sources[index] == no_partial) continue;
      const Partial partial(output, merge.first_partial + sources[index] / 16);
      statistics[index] = has_statistics ? partial.statistics(sources[index] % 16) : float2{};
      outputs[index] = __ldcs(reinterpret_cast<const float4*>(partial.outputs(sources[index] % 16) + column));
    }
#pragma unroll
    for (u32 index = 0; index < batch; ++index) {
      if (sources[index] == no_partial) break;
      const float raised = fmaxf(reference, statistics[index].x);
      const float kept = attention ? ptx::exp2((reference - raised) * output.scale_log2) : 1;
      const float added = attention ? ptx::exp2((statistics[index].x - raised) * output.scale_log2) : 1;
      const float4 part = outputs[index];
      reference = attention ? raised : reference + statistics[index].x;
      sum = sum * kept + statistics[index].y * added;
      total = {total.x * kept + part.x * added, total.y * kept + part.y * added, total.z * kept + part.z * added,
               total.w * kept + part.w * added};
    }
  }

  const bool over_keys = shape.backward() && static_cast<int>(column) >= shape.value_sums();
  const Rows& out = over_keys ? output.key_out : output.out;
  const u32 first = merge.first_element + column - (over_keys ? shape.value_sums() : 0);
  const RowAt held{merge.item, merge.head, token};
  float sums[4] = {total.x, total.y, total.z, total.w};
  Finish finish{.factor = over_keys ? output.key_factor : output.factor};
  if constexpr (attention) {
    finish = finish_softmax(output, parameters.options, held, reference, sum, first == 0);
  } else if constexpr (shape.step == StepKind::query_gradients) {
    const QueryPass& pass = parameters.query_pass;
    const Notes& notes = pass.estimates.at(merge.item, merge.head, token / 16);
    const QuerySums query{notes.offsets[Notes::index(token % 16)], notes.centres[Notes::index(token % 16)], sum,
                          reference};
    const QueryFinish end(output, parameters.options, pass, held, query, true, first == 0);
    end.add_peak(sums[0], sums[1], first);
    end.add_peak(sums[2], sums[3], first + 2);
    finish = end.finish;
  } else if constexpr (!shape.attends()) {
    finish = finish_with_bias(output, token);
  }
  if constexpr (shape.dense_transposed) {
#pragma unroll
    for (u32 index = 0; index < 4 && first + index < out.tokens; ++index) {
      ptx::narrow(reinterpret_cast<ptx::Element*>(out.at(merge.item, merge.head, first + index))[token],
                  finish(sums[index]));
    }
  } else if (first < out.dim) {
    store_four(out.at(merge.item, merge.head, token) + first * element_bytes,
               {finish(sums[0]), finish(sums[1]), finish(sums[2]), finish(sums[3])});
  }
}

}  // namespace ziggs
