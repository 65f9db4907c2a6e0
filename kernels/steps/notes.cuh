// The small kernels before and after the queries' pass of backward.
#pragma once

#include "kernels/steps/peaks.cuh"

namespace ziggs {

/// Writes the first notes on every query, but for their centres, and clears the peaks. A thread takes a query.
extern "C" __global__ void __launch_bounds__(note_threads) begin_notes(const NoteParameters parameters) {
  ptx::start_dependent_launch();
  const QueryPass& pass = parameters.query_pass;
  const u64 row = u64{blockIdx.x} * note_threads + threadIdx.x;
  if (row / 16 >= parameters.strips) return;
  const u64 plane = row / 16 / pass.estimates.strips;
  const u32 token = row - plane * pass.estimates.strips * 16;
  const u32 queries = pass.forward_out.tokens;
  const float total = token < queries ? parameters.log_sum_exp[plane * queries + token] : ptx::minus_infinity();
  const auto begin = [&, at = Notes::index(token % 16)](Notes& notes) {
    notes.offsets[at] = total != ptx::minus_infinity() ? total * ptx::log2_e : -total;
    notes.centres[at] = 0;
    notes.factors[at] = 1;
  };
  begin(pass.estimates.data[row / 16]);
  begin(pass.notes[row / 16]);
  pass.peaks[row] = {Peak::no_key};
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
