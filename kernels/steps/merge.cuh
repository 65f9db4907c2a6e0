// Sums the partial results of split rows and of parts, in a fixed order.
#pragma once

#include "kernels/ptx/warp.cuh"
#include "kernels/steps/peaks.cuh"

namespace ziggs {

/// A thread's share of one row.
class MergedRow {
 public:
  static constexpr u32 threads = merge_threads_per_row(shape);

  __forceinline__ MergedRow(const MergeParameters& parameters, const Merge& merge, u32 row, u32 thread)
      : parameters_(parameters), output_(parameters.output), merge_(merge), row_(row), thread_(thread) {}

  /// Adds the partial results from `first` on, and says how many it has taken.
  __forceinline__ u32 add(u32 first) {
    constexpr u32 batch = 8 / fours;
    u32 sources[batch];
    float2 statistics[batch];
    float4 outputs[batch][fours];
#pragma unroll
    for (u32 index = 0; index < batch; ++index) {
      sources[index] = first + index < merge_.partials ? (first + index) * 16 + row_ : no_partial;
      if (shape.gathers && parameters_.sources != nullptr && sources[index] != no_partial) {
        sources[index] = __ldg(parameters_.sources + merge_.first_source + sources[index]);
      }
    }
#pragma unroll
    for (u32 index = 0; index < batch; ++index) {
      const u32 source = sources[index] == no_partial ? 0 : sources[index];
      const Partial partial(output_, merge_.first_partial + source / 16);
      statistics[index] = has_statistics ? partial.statistics(source % 16) : float2{};
#pragma unroll
      for (u32 four = 0; four < fours; ++four) {
        outputs[index][four] = __ldcs(reinterpret_cast<const float4*>(partial.outputs(source % 16) + column(four)));
      }
    }
#pragma unroll
    for (u32 index = 0; index < batch; ++index) {
      if (sources[index] != no_partial) add(statistics[index], outputs[index]);
    }
    return batch;
  }

  __forceinline__ void store(u32 token) {
    const RowAt held{merge_.item, merge_.head, token};
    const bool leads = merge_.first_element == 0 && thread_ == 0;
    Finish finish;
    if constexpr (attention) {
      finish = finish_softmax(output_, parameters_.options, held, reference_, sum_, leads);
    } else if constexpr (shape.step == StepKind::query_gradients) {
      finish = finish_query(held, leads);
    } else if constexpr (!shape.attends()) {
      finish = finish_with_bias(output_, token);
    }
#pragma unroll
    for (u32 four = 0; four < fours; ++four) {
      const bool over_keys = shape.backward() && static_cast<int>(column(four)) >= shape.value_sums();
      if constexpr (shape.step == StepKind::key_gradients)
        finish.factor = over_keys ? output_.key_factor : output_.factor;
      const u32 first = merge_.first_element + column(four) - (over_keys ? shape.value_sums() : 0);
      const float4 total = totals_[four];
      write(over_keys ? output_.key_out : output_.out, token, first,
            {finish(total.x), finish(total.y), finish(total.z), finish(total.w)});
    }
  }

 private:
  static constexpr u32 fours = merged_fours(shape);
  static constexpr bool attention = shape.step == StepKind::attention;
  static constexpr bool has_statistics = attention || shape.step == StepKind::query_gradients;

  __forceinline__ u32 column(u32 four) const { return 4 * (four * threads + thread_); }

  __forceinline__ void add(float2 statistics, const float4 (&outputs)[fours]) {
    const float raised = fmaxf(reference_, statistics.x);
    const float kept = attention ? ptx::exp2((reference_ - raised) * output_.scale_log2) : 1;
    const float added = attention ? ptx::exp2((statistics.x - raised) * output_.scale_log2) : 1;
    reference_ = attention ? raised : reference_ + statistics.x;
    sum_ = sum_ * kept + statistics.y * added;
#pragma unroll
    for (u32 four = 0; four < fours; ++four) {
      float4& total = totals_[four];
      const float4 part = outputs[four];
      total = {total.x * kept + part.x * added, total.y * kept + part.y * added, total.z * kept + part.z * added,
               total.w * kept + part.w * added};
    }
  }

  __forceinline__ Finish finish_query(RowAt query, bool leads) {
    const QueryPass& pass = parameters_.query_pass;
    const Notes& notes = pass.estimates.at(query.item, query.head, query.token / 16);
    const u32 at = Notes::index(query.token % 16);
    const QueryFinish end(output_, parameters_.options, pass, query,
                          {notes.offsets[at], notes.centres[at], sum_, reference_}, true, leads);
#pragma unroll
    for (u32 four = 0; four < fours; ++four) {
      end.add_peak(totals_[four].x, totals_[four].y, merge_.first_element + column(four));
      end.add_peak(totals_[four].z, totals_[four].w, merge_.first_element + column(four) + 2);
    }
    return end.finish;
  }

  __forceinline__ void write(const Rows& out, u32 token, u32 first, float4 four) const {
    if constexpr (shape.dense_transposed) {
      const float results[4] = {four.x, four.y, four.z, four.w};
#pragma unroll
      for (u32 index = 0; index < 4; ++index) {
        if (first + index >= out.tokens) break;
        ptx::narrow(reinterpret_cast<ptx::Element*>(out.at(merge_.item, merge_.head, first + index))[token],
                    results[index]);
      }
    } else if (first < out.dim) {
      store_four(out.at(merge_.item, merge_.head, token) + first * element_bytes, four);
    }
  }

  const MergeParameters& parameters_;
  const Output& output_;
  Merge merge_;
  u32 row_;
  u32 thread_;
  // The queries' pass of backward has the sum of its scores' gradients in the place of the reference.
  float reference_ = attention ? ptx::minus_infinity() : 0;
  float sum_ = 0;
  float4 totals_[fours] = {};
};

__forceinline__ void merge_share(const MergeParameters& parameters, u64 thread) {
  const u64 strip = thread / (16 * MergedRow::threads);
  // Neighbouring lanes write neighbouring results, unless a row is so short that its reads matter more.
  constexpr bool rows_first = shape.dense_transposed && shape.sums() > 32;
  const u32 within = thread % (16 * MergedRow::threads);
  const u32 row = rows_first ? within % 16 : within / MergedRow::threads;
  const u32 share = rows_first ? within / 16 : within % MergedRow::threads;
  const Merge merge = parameters.merges[strip];
  const u32 token = token_at(parameters.output.held_order, merge.strip, row);
  ptx::wait_for_prior_launch();
  if (token >= parameters.output.held_tokens) return;
  MergedRow merged(parameters, merge, row, share);
  for (u32 first = 0; first < merge.partials;) first += merged.add(first);
  merged.store(token);
}

extern "C" __global__ void __launch_bounds__(merge_threads)
    merge_partials(const __grid_constant__ MergeParameters parameters) {
  // The host cannot size the grid for merges that the GPU plans.
  constexpr bool strides = shape.splits_on_device();
  const u64 count = strides && parameters.planned_count != nullptr ? *parameters.planned_count : parameters.count;
  for (u64 thread = u64{blockIdx.x} * merge_threads + threadIdx.x; thread < count * 16 * MergedRow::threads;
       thread += u64{gridDim.x} * merge_threads) {
    merge_share(parameters, thread);
    if (!strides) break;
  }
}

}  // namespace ziggs
