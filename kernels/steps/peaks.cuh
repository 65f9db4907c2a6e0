// Ends a query of the backward pass, for the consumers and the merge alike.
//
// The queries' pass works from an estimate of each centre: the output times its gradient. The output was rounded, and
// where one weight holds most of a row, that error would swamp the small true gradient. But the gradients of a row's
// scores have a known sum, so the pass leaves such a *peak* out, and gives it whatever the others lack of that sum. The
// same sums give the exact centre, for the keys' pass.
#pragma once

#include "kernels/steps/output.cuh"

namespace ziggs {

/// Above a half, so that no rounding gives a row two.
constexpr float least_peak = 0.6F;

struct QuerySums {
  float offset;
  float centre;
  float weights = 0;
  float changes = 0;  // The gradients of the scores but the peak's.

  __forceinline__ bool attends() const { return offset != -ptx::minus_infinity(); }
};

__forceinline__ Peak& peak_of(const QueryPass& pass, RowAt query) {
  return pass.peaks[pass.estimates.index(query.item, query.head, query.token / 16) * 16 + query.token % 16];
}

/// A lane's share of its quad's estimate. It reads nothing for a query with no key, which may hold NaN.
__forceinline__ float quarter_of_centre(const QueryPass& pass, const Rows& to_out, RowAt query, bool attends) {
  constexpr u32 chunk_elements = 16 / element_bytes;
  const u32 first = ptx::lane() % 4;
  const auto* outs = reinterpret_cast<const uint4*>(pass.forward_out.at(query.item, query.head, query.token)) + first;
  const auto* to_outs = reinterpret_cast<const uint4*>(to_out.at(query.item, query.head, query.token)) + first;
  const u32 chunks = attends ? to_out.dim / chunk_elements : 0;
  float sum = 0;
#pragma unroll
  for (u32 chunk = 0; chunk < shape.value_dim / chunk_elements; chunk += 4) {
    const uint4 out = first + chunk < chunks ? __ldcs(outs + chunk) : uint4{};
    const uint4 change = first + chunk < chunks ? __ldg(to_outs + chunk) : uint4{};
#pragma unroll
    for (u32 element = 0; element < chunk_elements; element += 2) {
      const float2 left = ptx::widen_pair(reinterpret_cast<const ptx::Element*>(&out) + element);
      const float2 right = ptx::widen_pair(reinterpret_cast<const ptx::Element*>(&change) + element);
      sum = fmaf(left.y, right.y, fmaf(left.x, right.x, sum));
    }
  }
  return sum;
}

class QueryFinish {
 public:
  Finish finish;

  /// Of all who share the query, in any slice, one `leads` and writes its notes.
  __forceinline__ QueryFinish(const Output& output, const Options& options, const QueryPass& pass, RowAt query,
                              const QuerySums& sums, bool may_peak, bool leads)
      : dim_(pass.keys.dim) {
    const bool attends = sums.attends();
    const float sink =
        shape.features.sinks ? ptx::exp2(options.sink_logits[query.head] * ptx::log2_e - sums.offset) : 0;
    const float weights = sums.weights + sink;
    const float others = sums.changes - sink * sums.centre;
    const float factor = normaliser(weights);
    const float wanted = attends && pass.to_log_sum_exp != nullptr ? pass.to_log_sum_exp[query.index(output)] : 0;
    const Peak peak = may_peak ? peak_of(pass, query) : Peak{Peak::no_key};
    if (leads && attends) {
      Notes& notes = pass.notes[pass.estimates.index(query.item, query.head, query.token / 16)];
      notes.centres[Notes::index(query.token % 16)] = sums.centre + ((others + peak.change) * factor - wanted);
      notes.factors[Notes::index(query.token % 16)] = factor;
    }
    finish.factor = factor * output.key_factor;
    if (peak.key == Peak::no_key) return;
    key_ = reinterpret_cast<const ptx::Element*>(pass.keys.at(query.item, query.head / pass.head_group, peak.key));
    change_ = (wanted * weights - others) * peak.slope;
  }

  /// To two neighbouring sums.
  __forceinline__ void add_peak(float& low, float& high, u32 column) const {
    if (key_ == nullptr || column >= dim_) return;
    const float2 key = ptx::widen_pair(key_ + column);
    low = fmaf(change_, key.x, low);
    high = fmaf(change_, key.y, high);
  }

 private:
  u32 dim_;
  const ptx::Element* key_ = nullptr;
  float change_ = 0;
};

}  // namespace ziggs
