// The small kernels before and after the queries' pass of backward.
#pragma once

#include "kernels/steps/peaks.cuh"

namespace ziggs {

/// Writes the first notes on every query, and clears the peaks. A warp takes a strip, and eight lanes share a row.
extern "C" __global__ void __launch_bounds__(estimate_threads) estimate_notes(const EstimateParameters parameters) {
  constexpr u32 chunk_elements = 16 / element_bytes;
  constexpr u32 turns = (shape.value_dim + 8 * chunk_elements - 1) / (8 * chunk_elements);
  const QueryPass& pass = parameters.query_pass;
  const u64 index = (u64{blockIdx.x} * estimate_threads + threadIdx.x) / 32;
  if (index >= parameters.strips) return;
  const u64 plane = index / pass.estimates.strips;
  const u32 first_token = (index - plane * pass.estimates.strips) * 16;
  const u32 item = plane / pass.estimates.heads;
  const u32 head = plane - u64{item} * pass.estimates.heads;
  const u32 lane = threadIdx.x % 32;
  const u32 queries = parameters.out.tokens;

  const u32 row = lane / 8 + lane % 4 * 4;
  const u64 at = plane * queries + first_token + row;
  const float total = first_token + row < queries ? parameters.log_sum_exp[at] : ptx::minus_infinity();
  float centre = 0;
#pragma unroll
  for (u32 quarter = 0; quarter < 4; ++quarter) {
    const u32 token = first_token + lane / 8 + quarter * 4;
    float sum = 0;
#pragma unroll
    for (u32 turn = 0; turn < turns; ++turn) {
      const u32 chunk = turn * 8 + lane % 8;
      const bool inside = token < queries && chunk * chunk_elements < parameters.out.dim;
      const auto* outs = reinterpret_cast<const uint4*>(parameters.out.at(item, head, token));
      const auto* to_outs = reinterpret_cast<const uint4*>(parameters.to_out.at(item, head, token));
      const uint4 out = inside ? __ldcs(outs + chunk) : uint4{};
      const uint4 to_out = inside ? __ldg(to_outs + chunk) : uint4{};
#pragma unroll
      for (u32 element = 0; element < chunk_elements; element += 2) {
        const float2 left = ptx::widen_pair(reinterpret_cast<const ptx::Element*>(&out) + element);
        const float2 right = ptx::widen_pair(reinterpret_cast<const ptx::Element*>(&to_out) + element);
        sum = fmaf(left.y, right.y, fmaf(left.x, right.x, sum));
      }
    }
    sum = quad_sum(sum + __shfl_xor_sync(ptx::all_lanes, sum, 4));
    if (quarter == lane % 4) centre = sum;
  }

  const bool attends = total != ptx::minus_infinity();
  if (attends && pass.to_log_sum_exp != nullptr) centre -= pass.to_log_sum_exp[at];
  Notes& notes = (lane % 8 < 4 ? pass.estimates.data : pass.notes)[index];
  notes.offsets[Notes::index(row)] = attends ? total * ptx::log2_e : -total;
  notes.centres[Notes::index(row)] = attends ? centre : 0;
  notes.factors[Notes::index(row)] = 1;
  if (lane < 16) pass.peaks[index * 16 + lane] = {Peak::no_key};
}

/// A thread block sums the gradient of one head's sink, in a fixed order.
extern "C" __global__ void __launch_bounds__(sink_threads)
    sum_sink_gradients(const NoteArray notes, u32 batch, const float* logits, float* gradients) {
  __shared__ double parts[sink_threads];
  const float logit = logits == nullptr ? ptx::minus_infinity() : logits[blockIdx.x] * ptx::log2_e;
  double sum = 0;
  for (u32 item = 0; item < batch; ++item) {
    for (u32 row = threadIdx.x; row < notes.strips * 16; row += sink_threads) {
      const Notes& strip = notes.at(item, blockIdx.x, row / 16);
      sum -= ptx::exp2(logit - strip.offsets[row % 16]) * strip.factors[row % 16] * strip.centres[row % 16];
    }
  }
  for (u32 half = sink_threads / 2; half > 0; half /= 2) {
    parts[threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.x < half) sum += parts[threadIdx.x + half];
    __syncthreads();
  }
  if (threadIdx.x == 0) gradients[blockIdx.x] = static_cast<float>(sum);
}

}  // namespace ziggs
